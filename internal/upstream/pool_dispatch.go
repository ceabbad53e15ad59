package upstream

import (
	"bytes"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// maxServerRequests bounds the unanswered requests of the server on one pooled connection.
const maxServerRequests = 1024

// dispatchPooledEvent delivers a server's request or notification to the client that caused it. If that client is
// ambiguous, a notification is dropped and a request gets an error response. c.mu must be held.
func (c *duplexSession) dispatchPooledEvent(conn connection, ev Event) {
	m := ev.Message
	switch {
	case m == nil:
		if ev.Dropped != nil && ev.Dropped.ID != nil {
			c.sendResponseAsync(conn,
				jsonrpc.NewError(ev.Dropped.ID, ev.Dropped.Refusal.Code, ev.Dropped.Refusal.Message, nil))
		}
	case m.Kind == jsonrpc.Request:
		c.dispatchPooledRequest(conn, ev)
	case m.Params.Get("_meta", mcp.MetaSubscription).Exists():
		if call := c.requests[jsonrpc.BuildIDKey(m.Params.Get("_meta", mcp.MetaSubscription))]; call != nil {
			call.pushEvent(ev)
		}
	case m.Method == mcp.Progress:
		if token := jsonrpc.BuildIDKey(m.Params.Get("progressToken")); token != "" && c.requests[token] != nil {
			c.requests[token].pushEvent(ev) // sendAliasedRequest uses one alias for the id and the token
		}
	case m.Method == "notifications/resources/updated":
		c.transport.notifyListeners(c.pool.subscriptions.findSubscribers(m.Params.Get("uri")), m)
	case strings.HasSuffix(m.Method, "/list_changed"):
		c.transport.notifyListeners(c.listSoleUserSessions(), m)
	default:
		if call := c.findOriginatingRequest(); call != nil {
			call.pushEvent(ev)
		}
	}
}

func (c *duplexSession) dispatchPooledRequest(conn connection, ev Event) {
	id := ev.Message.ID
	call := c.findOriginatingRequest()
	switch {
	case ev.Message.Method == mcp.Ping:
		c.sendResponseAsync(conn, jsonrpc.NewResult(id.Raw(), []byte("{}")))
	case call == nil:
		c.sendResponseAsync(conn, jsonrpc.NewError(id.Raw(), chain.CodeInvalidRequest,
			"The gateway cannot attribute this request to one client under isolation: "+string(c.transport.cfg.Isolation)+".", nil))
	case len(c.pool.serverRequests) >= maxServerRequests:
		c.sendResponseAsync(conn,
			jsonrpc.NewError(id.Raw(), chain.CodeLimit, "Too many requests of the server are unanswered.", nil))
	default:
		if c.pool.serverRequests == nil {
			c.pool.serverRequests = map[string]*pendingRequest{}
		}
		c.pool.serverRequests[jsonrpc.BuildIDKey(id)] = call
		call.pushEvent(ev)
	}
}

// findOriginatingRequest returns the pending request for a message that identifies none, or nil if several clients
// could have caused the message. That is always the case on a connection that has served several users, because a
// server's work can continue after its response.
func (c *duplexSession) findOriginatingRequest() (newest *pendingRequest) {
	if c.pool.isMultiUser {
		return nil
	}
	for call := c.newestRequest; call != nil; call = call.older {
		switch {
		case call.method == mcp.Listen || call.method == mcp.Initialize:
		case newest == nil:
			newest = call
		case call.client != newest.client || call.client.session == "":
			return nil
		}
	}
	return newest
}

// listSoleUserSessions returns the open sessions that use c, if it has served only one user.
func (c *duplexSession) listSoleUserSessions() (sessions []sessionKey) {
	if c.pool.isMultiUser {
		return nil
	}
	for _, other := range c.transport.listSessions() {
		key := other.key
		if key.user == c.pool.soleUser && key.session != "" && selectRevision(key.session) == c.key.revision {
			sessions = append(sessions, key)
		}
	}
	return sessions
}

// findListener returns the queue of a session's listener, or nil if none is open.
func (d *duplexTransport) findListener(session sessionKey) *eventQueue {
	d.mu.Lock()
	c := d.sessions[session]
	d.mu.Unlock()
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listener
}

// notifyListeners gives each session its own copy of m, since the chain edits a message for its user.
func (d *duplexTransport) notifyListeners(sessions []sessionKey, m *jsonrpc.Message) {
	for _, session := range sessions {
		listener := d.findListener(session)
		if listener == nil {
			continue
		}
		if clone, err := jsonrpc.Parse(bytes.Clone(m.Root.Raw()), rawjson.Limits{}); err == nil {
			listener.pushEvent(Event{Message: clone})
		}
	}
}

// hasListener reports whether a client waits for notifications from c's connection. c.mu must be held.
func (c *duplexSession) hasListener() bool {
	for session := range c.pool.subscriptions.urisBySession {
		if c.transport.findListener(session) != nil {
			return true
		}
	}
	return c.listener != nil
}
