package upstream

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/state"
)

// The reasons why a connection ended. They appear in the state loss error and in its audit record.
const (
	reasonIdle       = "it was idle for idle-timeout"
	reasonEvicted    = "it was idle and was evicted at limits.processes"
	reasonReload     = "a reload changed the server's settings"
	reasonCredential = "its credential was refreshed, changed or revoked"
	reasonExited     = "it exited or closed its stream"
	reasonUnknown    = "the gateway restarted or the caller moved between replicas"
)

const (
	// noOwner is the owner of a key for which no process holds state.
	noOwner = "-"
	// maxEndReasons bounds the ended connections whose reason is remembered.
	maxEndReasons = 10_000
	// lossReportDelay delays the error for a tool call, so that the calls that were sent with it arrive before it.
	lossReportDelay = 100 * time.Millisecond
	// maxReportedMethods bounds pendingLoss.reportedMethods. Further methods get the error each time.
	maxReportedMethods = 16
)

// stateOwnership records the owner keys whose state a session's current connection holds.
type stateOwnership struct {
	connectionID  string
	servedKeys    map[state.OwnerKey]struct{}
	pendingLosses map[state.OwnerKey]*pendingLoss
}

func (o *stateOwnership) hasCallers() bool { return len(o.servedKeys)+len(o.pendingLosses) > 0 }

// A pendingLoss is a loss of state that no tool call has received yet. An error for another method does not end it,
// because hosts read resources and prompts without showing the model the result.
type pendingLoss struct {
	reason          string
	reportedMethods []string
}

// A lossReport is the error that a tool call received. A call that started before reportedAt gets it too.
type lossReport struct {
	reason     string
	reportedAt time.Time
}

func newStateOwnership() stateOwnership {
	return stateOwnership{
		connectionID: rand.Text(),
		servedKeys:   map[state.OwnerKey]struct{}{}, pendingLosses: map[state.OwnerKey]*pendingLoss{},
	}
}

// isStatefulCall reports whether m may create or depend on state in a process. Pings, lists
// and completions do not: clients send them in the background and would discard the error.
func isStatefulCall(m *jsonrpc.Message) bool {
	isBackground := mcp.IsControlMethod(m.Method) || m.Method == mcp.Listen || m.Method == mcp.Complete
	return m.Kind == jsonrpc.Request && !isBackground && !strings.HasSuffix(m.Method, "/list")
}

// buildOwnerKey returns the key of the calls that share state with req. Without a client session, those are the
// calls of one user and OAuth client, so the key stays the same across restarts and replicas.
func (c *duplexSession) buildOwnerKey(req *Request) state.OwnerKey {
	prefix := c.transport.cfg.ID + "\x00" + req.User.Key + "\x00"
	switch {
	case req.Session == "":
		return state.OwnerKey{Name: prefix + "sessionless\x00" + req.User.ClientID}
	case req.isSingleCall:
		return state.OwnerKey{Name: prefix + "single\x00" + req.User.ClientID}
	}
	return state.OwnerKey{Name: prefix + "session\x00" + req.Session, IsSession: true}
}

// checkOwner records conn as the owner of the state of req's caller. If another process owned it, checkOwner returns
// a chain.CodeStateLost refusal. startTime is when the gateway received req. c.connectLock must be held.
func (c *duplexSession) checkOwner(ctx context.Context, conn connection, req *Request, startTime time.Time) error {
	owners := c.transport.Owners
	switch {
	case owners == nil:
		return nil
	case req.Message.Method == mcp.Initialize && req.isNewSession:
		// After a failed write the session is unknown, which counts as lost state.
		_, _ = owners.SwapOwner(ctx, c.buildOwnerKey(req), noOwner)
		return nil
	case !isStatefulCall(req.Message):
		return nil
	}
	key := c.buildOwnerKey(req)
	if report, exists := c.transport.lossReports.Peek(key); exists && startTime.Before(report.reportedAt) {
		return newStateLossError(report.reason)
	}
	c.mu.Lock()
	owned := c.ownership // only the holder of c.connectLock replaces or changes it
	c.mu.Unlock()
	if loss := owned.pendingLosses[key]; loss != nil {
		return c.reportLoss(ctx, key, loss, req.Message.Method)
	}
	_, hasServed := owned.servedKeys[key]

	previous, err := owners.SwapOwner(ctx, key, owned.connectionID)
	switch {
	case hasServed && (err != nil || previous == ""):
		return nil // the process that has the state is still running
	case err != nil:
		c.transport.logRefusal("the owner of the process state cannot be stored", c.transport.cfg.ID, err)
		return state.NewUnavailableError("the server's process cannot be checked for lost state")
	case previous == owned.connectionID, !hasServed && (previous == noOwner || previous == "" && !key.IsSession):
		c.mu.Lock()
		owned.servedKeys[key] = struct{}{}
		c.mu.Unlock()
		return nil
	}
	// The stored owner is now conn, so the loss is detected again if conn ends before it is reported.
	loss := &pendingLoss{reason: c.transport.recordLoss(req.User, previous)}
	c.mu.Lock()
	owned.pendingLosses[key] = loss
	c.mu.Unlock()
	if hasServed {
		c.dropConnection(conn, errClosed) // another replica has served the caller since, so the state in conn is stale
	}
	return c.reportLoss(ctx, key, loss, req.Message.Method)
}

// reportLoss returns the error for a call of method while loss is pending, or nil if method has received it already.
func (c *duplexSession) reportLoss(ctx context.Context, key state.OwnerKey, loss *pendingLoss, method string) error {
	if method != mcp.CallTool {
		if slices.Contains(loss.reportedMethods, method) {
			return nil
		}
		if len(loss.reportedMethods) < maxReportedMethods {
			loss.reportedMethods = append(loss.reportedMethods, strings.Clone(method))
		}
		return newStateLossError(loss.reason)
	}
	select {
	case <-time.After(lossReportDelay):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// If this write fails, the loss may be reported a second time.
	_, _ = c.transport.Owners.SwapOwner(ctx, key, noOwner)
	c.mu.Lock()
	delete(c.ownership.pendingLosses, key)
	c.mu.Unlock()
	c.transport.lossReports.Add(key, lossReport{loss.reason, time.Now()})
	return newStateLossError(loss.reason)
}

// recordLoss logs and audits that the state of user in previousOwner is lost, and returns the reason.
func (d *duplexTransport) recordLoss(user *chain.User, previousOwner string) string {
	reason, isKnown := d.endReasons.Get(previousOwner)
	if !isKnown {
		reason = reasonUnknown
	}
	d.Log.Warn("a server process was replaced and its state is lost; "+
		"set isolation: user if the server keeps no state between calls", "server", d.cfg.ID, "reason", reason)
	if d.OnReplace != nil {
		d.OnReplace(d.cfg.ID, user, reason)
	}
	return reason
}

func newStateLossError(reason string) error {
	// The HTTP status is 200, because an automatic retry of a 5xx would hide the error.
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeStateLost,
		Message:   fmt.Sprintf("The server restarted (%s), and its state, such as an open transaction, is lost.", reason),
		RetryHint: "Later calls go to a new process: first repeat the steps that this call depends on.",
	}
}

// recordEndReason keeps the first reason given for the end of the current connection. c.mu must be held.
func (c *duplexSession) recordEndReason(reason string) {
	if c.conn != nil && c.ownership.hasCallers() {
		c.transport.endReasons.ContainsOrAdd(c.ownership.connectionID, reason)
	}
}
