package upstream

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/quota"
)

// A duplexSession is one client session of a duplexTransport, or one member of its pool. It opens at most one
// connection at a time, on demand, and routes the connection's events to the pending requests and the listener.
type duplexSession struct {
	transport      *duplexTransport
	key            sessionKey
	user           *chain.User
	account        quota.Account // holds one unit for the session
	referenceCount int           // open streams, connections and senders; guarded by transport.mu
	connectLock    chan struct{} // held during the dial, the handshake and the ownership check
	// senderCount is the number of sendMessage calls in progress. The connection is not evicted while it is above
	// zero.
	senderCount        atomic.Int32
	asyncResponseCount atomic.Int32 // goroutines of sendResponseAsync

	mu                      sync.Mutex
	conn                    connection
	header                  http.Header                // of the latest request; used for responses that the gateway sends
	requests                map[string]*pendingRequest // by jsonrpc.BuildIDKey of the id
	newestRequest           *pendingRequest            // head of the doubly linked list of requests
	listener                *eventQueue
	backlog                 []Event // events that arrived while no listener was open
	idleTimer               *time.Timer
	lastUsed                time.Time
	hasSubscriptionsOrTasks bool // a new connection would not have them
	isTerminated            bool

	ownership stateOwnership // under isolation session
	pool      poolState      // under isolation user and shared
}

// A pendingRequest is a request that has no response yet, with the queue of its events.
type pendingRequest struct {
	*eventQueue
	id, progressToken, method string
	client                    sessionKey // the user and session that sent it
	older, newer              *pendingRequest
	pendingWrite              sync.WaitGroup
}

var errConnectionClosed = NewFailure("The connection to the server closed before the request was sent.")

func newDuplexSession(d *duplexTransport, key sessionKey, user *chain.User) *duplexSession {
	return &duplexSession{
		transport: d, key: key, user: user,
		connectLock: make(chan struct{}, 1), requests: map[string]*pendingRequest{},
	}
}

// sendMessage sends req, and opens a connection first if there is none. It releases the caller's reference to c.
func (c *duplexSession) sendMessage(ctx context.Context, req *Request) (*Response, error) {
	defer c.releaseReference()
	for {
		resp, err := c.trySendMessage(ctx, req)
		if !errors.Is(err, errTokenChanged) {
			return resp, err
		}
		if err := c.closeProcessWithOtherToken(ctx, req); err != nil {
			return nil, err
		}
	}
}

// trySendMessage returns errTokenChanged, without sending req, if the current process must not serve it.
func (c *duplexSession) trySendMessage(ctx context.Context, req *Request) (*Response, error) {
	c.senderCount.Add(1)
	defer c.senderCount.Add(-1)
	startTime := chain.GetStartTime(ctx)
	select {
	case c.connectLock <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	conn, err := c.getOrOpenConnection(ctx, req)
	if conn != nil && !c.key.isPooled() {
		err = c.checkOwner(ctx, conn, req, startTime)
	}
	<-c.connectLock
	rejected, isRejected := errors.AsType[handshakeError](err)
	switch {
	case isRejected && req.Message.Method == mcp.Initialize:
		return newLocalResponse(rejected.response), nil
	case isRejected:
		return nil, ErrSessionGone
	case err != nil:
		return nil, err
	case conn == nil:
		return newEmptyResponse(http.StatusAccepted), nil
	case c.key.isPooled():
		return c.postPooledMessage(ctx, conn, req)
	}
	return c.postMessage(ctx, conn, req)
}

// getOrOpenConnection returns the current connection, or opens one and replays the handshake. Without a connection
// it returns nil for a response or a cancellation, which refers to a request of an earlier connection. c.connectLock
// must be held.
func (c *duplexSession) getOrOpenConnection(ctx context.Context, req *Request) (connection, error) {
	c.mu.Lock()
	conn := c.conn
	c.header = req.Header.Clone()
	c.resetIdleTimer()
	c.mu.Unlock()
	if hasOtherToken(conn, req) {
		return nil, errTokenChanged
	}
	if conn != nil || req.Message.Kind == jsonrpc.Response || req.Message.Method == mcp.Cancelled {
		return conn, nil
	}
	conn, err := c.dialWithEviction(ctx, req.cloneWithMessage(nil))
	if err != nil {
		return nil, err
	}
	if !c.attachConnection(conn, req.Grant) {
		conn.close()
		return nil, errClosed
	}
	if params := c.buildHandshake(req); params != nil {
		if err := c.replayHandshake(chain.UntrackDelivery(ctx), conn, req, params); err != nil {
			c.dropConnection(conn, errClosed)
			return nil, err
		}
	}
	return conn, nil
}

// attachConnection makes conn the current connection, and starts its idle timer and its reader goroutine. It returns
// false if the session is terminated.
func (c *duplexSession) attachConnection(conn connection, grant *Grant) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isTerminated {
		return false
	}
	c.conn, c.hasSubscriptionsOrTasks, c.lastUsed = conn, false, time.Now()
	c.ownership, c.pool = newStateOwnership(), poolState{soleUser: c.key.user}
	if c.transport.cfg.Transport == config.Stdio {
		c.transport.runningProcesses.Store(conn, c)
	}
	c.idleTimer = time.AfterFunc(c.transport.cfg.IdleTimeout, c.disconnectIfIdle)
	c.addReference()
	c.transport.readers.Go(func() {
		defer c.releaseReference()
		defer c.transport.runningProcesses.Delete(conn)
		defer conn.close()
		defer c.watchGrant(conn, grant)()
		for {
			events, err := conn.readEvents()
			if err != nil {
				c.dropConnection(conn, err)
				return
			}
			for _, ev := range events {
				if queue := c.dispatchEvent(conn, ev); queue != nil {
					queue.waitUntilDrained(c.transport.Limits.SilenceTimeout)
				}
			}
		}
	})
	return true
}

// replayHandshake sends initialize with params on a new connection, then notifications/initialized unless next is
// that notification. It returns a handshakeError if the server responds with an error.
func (c *duplexSession) replayHandshake(ctx context.Context, conn connection, next *Request, params []byte) error {
	initialize := jsonrpc.NewRequest([]byte(`"mcp-guardian"`), mcp.Initialize, params)
	resp, err := c.postMessage(ctx, conn, next.cloneWithMessage(initialize))
	if err != nil {
		return err
	}
	response, err := readFinalMessage(resp)
	switch {
	case err != nil:
		return err
	case response.IsError():
		return handshakeError{response}
	case c.key.isPooled():
		c.mu.Lock()
		c.pool.initializeResult = response.Result.Raw()
		c.mu.Unlock()
	case next.Message.Method == mcp.Initialized:
		return nil
	}
	return conn.writeMessage(ctx, next.cloneWithMessage(jsonrpc.NewRequest(nil, mcp.Initialized, nil)))
}

// postMessage writes req to conn. For a request it returns without waiting for the write, whose error ends the
// stream.
func (c *duplexSession) postMessage(ctx context.Context, conn connection, req *Request) (*Response, error) {
	if req.Message.Kind != jsonrpc.Request {
		if err := conn.writeMessage(ctx, req); err != nil {
			return nil, err
		}
		return newEmptyResponse(http.StatusAccepted), nil
	}
	call, err := c.registerRequest(ctx, conn, req)
	if err != nil {
		return nil, err
	}
	// Some HTTP+SSE servers respond to the POST only after the request has run, and send messages before that.
	call.pendingWrite.Go(func() {
		if err := conn.writeMessage(ctx, req); err != nil {
			call.endWithError(err)
		}
	})
	return &Response{Status: http.StatusOK, Stream: call}, nil
}

// registerRequest adds req to the pending requests. It returns errConnectionClosed if conn is no longer the current
// connection, and ErrDuplicateID if a request with the same id is pending.
func (c *duplexSession) registerRequest(ctx context.Context, conn connection, req *Request) (*pendingRequest, error) {
	m := req.Message
	call := &pendingRequest{
		id: jsonrpc.BuildIDKey(m.ID), progressToken: jsonrpc.BuildIDKey(m.Params.Get("_meta", "progressToken")),
		method: m.Method,
	}
	call.client = req.getClientKey()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.conn != conn:
		return nil, errConnectionClosed
	case c.requests[call.id] != nil:
		return nil, ErrDuplicateID
	}
	c.addReference()
	overflow := c.transport.selectOverflowAction(m.Method != mcp.Listen)
	call.eventQueue = c.transport.newEventQueue(ctx, req.User, overflow, func() {
		call.pendingWrite.Wait()
		c.mu.Lock()
		if call.method == mcp.Initialize && len(c.requests) == 1 && c.newestRequest == call {
			c.closeConnection(errClosed) // a client that cancels initialize never uses the session
		}
		c.unregisterRequest(call)
		c.mu.Unlock()
		if c.transport.isRetired.Load() {
			c.disconnectIfIdle()
		}
		c.releaseReference()
	})
	call.older = c.newestRequest
	if c.newestRequest != nil {
		c.newestRequest.newer = call
	}
	c.requests[call.id], c.newestRequest = call, call
	c.hasSubscriptionsOrTasks = c.hasSubscriptionsOrTasks || m.Method == mcp.Subscribe || m.Params.Get("task").Exists()
	return call, nil
}

// unregisterRequest removes call from the pending requests, if it is one. c.mu must be held.
func (c *duplexSession) unregisterRequest(call *pendingRequest) {
	if c.requests[call.id] != call {
		return
	}
	delete(c.requests, call.id)
	maps.DeleteFunc(c.pool.serverRequests, func(_ string, pending *pendingRequest) bool { return pending == call })
	if call.older != nil {
		call.older.newer = call.newer
	}
	if call.newer != nil {
		call.newer.older = call.older
	} else {
		c.newestRequest = call.older
	}
	c.resetIdleTimer()
}

// openListener returns the stream of server-initiated messages, starting with the backlog, and ends the previous
// listener. Closing the stream releases the caller's reference to c.
func (c *duplexSession) openListener(ctx context.Context) Stream {
	var queue *eventQueue
	queue = c.transport.newEventQueue(ctx, c.user, c.transport.selectOverflowAction(false), func() {
		c.mu.Lock()
		if c.listener == queue {
			c.listener = nil
		}
		c.mu.Unlock()
		c.releaseReference()
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeListener()
	for _, ev := range c.backlog {
		queue.pushEvent(ev)
	}
	c.listener, c.backlog = queue, nil
	return queue
}

// closeListener ends the listener's stream, if there is one, with io.EOF. c.mu must be held.
func (c *duplexSession) closeListener() {
	if c.listener != nil {
		c.listener.endWithError(io.EOF)
		c.listener = nil
	}
}

// resetIdleTimer restarts the connection's idle timeout. c.mu must be held.
func (c *duplexSession) resetIdleTimer() {
	if c.conn != nil {
		c.idleTimer.Reset(c.transport.cfg.IdleTimeout)
		c.lastUsed = time.Now()
	}
}

// disconnectIfIdle closes the connection unless a request is pending, or a listener waits for subscriptions or
// tasks. If a reload replaced the server, only pending requests count, and the listener is closed so that the client
// reconnects.
func (c *duplexSession) disconnectIfIdle() {
	retired := c.transport.isRetired.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.requests) > 0 || !retired && c.hasSubscriptionsOrTasks && c.hasListener() {
		c.resetIdleTimer()
		return
	}
	reason := reasonIdle
	if retired {
		reason = reasonReload
		c.closeListener()
	}
	c.recordEndReason(reason)
	c.closeConnection(errClosed)
}

// dropConnection closes conn and fails its pending requests with cause, if conn is still the current connection.
func (c *duplexSession) dropConnection(conn connection, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == conn {
		c.recordEndReason(reasonExited)
		c.closeConnection(cause)
	}
}

// terminateSession closes the connection and the listener, and prevents new connections.
func (c *duplexSession) terminateSession(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isTerminated = true
	c.closeConnection(cause)
	c.closeListener()
}

// closeConnection fails the pending requests with cause and closes the connection asynchronously. c.mu must be held.
func (c *duplexSession) closeConnection(cause error) {
	if c.conn == nil {
		return
	}
	for _, call := range c.requests {
		call.endWithError(cause)
	}
	clear(c.requests)
	c.idleTimer.Stop()
	go c.conn.close()
	c.conn, c.newestRequest, c.backlog = nil, nil, nil
	for session := range c.pool.subscriptions.urisBySession {
		if listener := c.transport.findListener(session); listener != nil {
			listener.endWithError(io.EOF) // the next connection does not have its subscriptions
		}
	}
	c.pool = poolState{}
}
