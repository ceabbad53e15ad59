package upstream

import (
	"context"
	"errors"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// drainPollInterval is how often a request with a new token checks whether the old process has finished its calls.
const drainPollInterval = 20 * time.Millisecond

var (
	errTokenChanged = errors.New("the process has another token than the request")
	errGrantEnded   = NewFailure("Your authorization for the server was revoked or replaced, so its connection was closed.")
)

// hasOtherToken reports whether conn is a process that must not serve req, because it was started with another
// token. Responses and notifications concern what that process already runs, so it gets them.
func hasOtherToken(conn connection, req *Request) bool {
	process, isProcess := conn.(*stdioProcess)
	return isProcess && process.tokens != nil && req.Message.Kind == jsonrpc.Request &&
		process.token != getToken(process.tokens.settings, req.Header)
}

// closeProcessWithOtherToken waits until the current process has finished its calls, and closes it.
func (c *duplexSession) closeProcessWithOtherToken(ctx context.Context, req *Request) error {
	for !c.tryCloseProcessWithOtherToken(req) {
		select {
		case <-time.After(drainPollInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (c *duplexSession) tryCloseProcessWithOtherToken(req *Request) (isDone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !hasOtherToken(c.conn, req) {
		return true
	}
	for _, call := range c.requests {
		if call.method != mcp.Listen {
			return false
		}
	}
	if c.senderCount.Load() > 0 {
		return false
	}
	c.recordEndReason(reasonCredential)
	c.closeConnection(errClosed)
	return true
}

// watchGrant closes conn when grant, which may be nil, ends. The caller must call stop when conn has ended.
func (c *duplexSession) watchGrant(conn connection, grant *Grant) (stop func()) {
	if grant == nil {
		return func() {}
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		if !grant.WaitForEnd(ctx) {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.conn == conn {
			c.recordEndReason(reasonCredential)
			c.closeConnection(errGrantEnded)
		}
	}()
	return stop
}
