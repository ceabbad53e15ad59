package upstream

import (
	"context"
	"io"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// Limits of a session's backlog: the number of events, and the size of each in bytes.
const (
	maxBacklogLength    = 64
	maxBacklogEventSize = 16 << 10
)

// dispatchEvent queues an event from conn on its stream. It never blocks, so a slow client does not delay the other
// requests on the connection. It returns the queue for which the caller must call waitUntilDrained, or nil.
func (c *duplexSession) dispatchEvent(conn connection, ev Event) *eventQueue {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != conn {
		return nil
	}
	c.resetIdleTimer()
	switch m := ev.Message; {
	case ev.Dropped != nil && !ev.Dropped.Request:
		id, _ := rawjson.Parse(ev.Dropped.ID, rawjson.Limits{})
		c.deliverResponse(id, ev)
	case m != nil && m.Kind == jsonrpc.Response:
		c.deliverResponse(m.ID, ev)
	case m != nil && m.Method == mcp.ListRoots && m.Kind == jsonrpc.Request && c.transport.shouldStripRoots():
		c.sendResponseAsync(conn, jsonrpc.NewError(m.ID.Raw(), mcp.CodeMethodNotFound, "Roots are not available.", nil))
	case c.key.isPooled():
		c.dispatchPooledEvent(conn, ev)
	default:
		if queue := c.selectQueue(m); queue != nil {
			queue.pushEvent(ev)
			return queue
		} else if c.key.session != "" && len(c.backlog) < maxBacklogLength && estimateEventSize(ev) <= maxBacklogEventSize {
			c.backlog = append(c.backlog, ev)
		}
	}
	return nil
}

// maxAsyncResponses bounds the gateway's responses that wait for a server to read them.
const maxAsyncResponses = 256

// sendResponseAsync sends the gateway's response to a request of the server, or drops it above maxAsyncResponses.
// c.mu must be held.
func (c *duplexSession) sendResponseAsync(conn connection, response *jsonrpc.Message) {
	if c.asyncResponseCount.Load() >= maxAsyncResponses {
		return
	}
	c.asyncResponseCount.Add(1)
	req := &Request{User: c.user, Header: c.header.Clone(), Message: response}
	go func() {
		defer c.asyncResponseCount.Add(-1)
		ctx, cancel := context.WithTimeout(context.Background(), c.transport.Limits.ConnectTimeout)
		defer cancel()
		_ = conn.writeMessage(ctx, req) // the reader goroutine reports a failed connection
	}()
}

// deliverResponse ends the pending request with this id with ev. c.mu must be held.
func (c *duplexSession) deliverResponse(id rawjson.Value, ev Event) {
	key := jsonrpc.BuildIDKey(id)
	call := c.requests[key]
	if key == "" && len(c.requests) == 1 && !c.pool.isMultiUser {
		call = c.newestRequest // an error without an id belongs to the only pending request
	}
	if call == nil {
		return
	}
	ev.Final = true
	call.pushEvent(ev)
	call.endWithError(io.EOF)
	c.unregisterRequest(call)
	isHandshake := call.method == mcp.Initialize || call.method == mcp.Discover
	isUnused := len(c.requests) == 0 && !c.ownership.hasCallers() && !c.key.isPooled()
	if isHandshake && isUnused && (ev.Message == nil || ev.Message.IsError()) {
		c.closeConnection(errClosed) // the handshake failed, so the connection stays unused
	}
}

// selectQueue returns the queue for a server's request or notification, or nil if there is none. A log message or a
// sampling request does not identify the request that caused it. It goes to the newest pending request, so that it
// precedes that request's result.
func (c *duplexSession) selectQueue(m *jsonrpc.Message) *eventQueue {
	isServerNotification := false // as opposed to a message that concerns one request
	if m != nil {
		if id := m.Params.Get("_meta", mcp.MetaSubscription); id.Exists() {
			if call := c.requests[jsonrpc.BuildIDKey(id)]; call != nil {
				return call.eventQueue
			}
			return c.listener
		}
		if m.Method == mcp.Progress {
			return c.findQueueByProgressToken(jsonrpc.BuildIDKey(m.Params.Get("progressToken")))
		}
		isServerNotification = m.Kind == jsonrpc.Notification && m.Method != mcp.Log
	}
	if isServerNotification && (c.listener != nil || c.key.session == "") {
		return c.listener
	}
	for call := c.newestRequest; call != nil; call = call.older {
		if call.method != mcp.Listen && call.method != mcp.Initialize {
			return call.eventQueue
		}
	}
	return c.listener
}

// findQueueByProgressToken returns the queue of the request with this token, or else the listener's.
func (c *duplexSession) findQueueByProgressToken(token string) *eventQueue {
	for call := c.newestRequest; call != nil; call = call.older {
		if call.progressToken == token {
			return call.eventQueue
		}
	}
	return c.listener
}
