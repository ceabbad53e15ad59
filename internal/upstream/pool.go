package upstream

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/quota"
)

// Under isolation user and shared, a pool member owns the connection and carries the requests of many client
// sessions. The duplexSession of a client then holds only its listener.

const (
	// maxSharedPoolSize bounds the processes of one shared server for one protocol revision.
	maxSharedPoolSize = 4
	// processesPerPoolMember divides limits.processes to give the size of a shared pool.
	processesPerPoolMember = 32
	// maxPoolUsers bounds the users whose member of a shared pool is remembered.
	maxPoolUsers = 100_000
	// pooledCapabilities omits roots, which a server would apply to every session.
	pooledCapabilities = `{"sampling":{},"elicitation":{"form":{},"url":{}}}`
)

// poolState is the state of a pool member's current connection.
type poolState struct {
	initializeResult []byte
	soleUser         string                     // the key of the first user whose message the connection carried
	isMultiUser      bool                       // it has carried a message of another user too
	serverRequests   map[string]*pendingRequest // unanswered, by id key: the call whose client may answer
	subscriptions    subscriptionTable
}

// selectRevision returns the protocol revision of the process that serves a session, or calls without one.
func selectRevision(session string) string {
	if session == "" {
		return mcp.FirstRevisionWithoutSessions
	}
	params, _ := rawjson.Parse(extractHandshake(session), rawjson.Limits{})
	return SelectRevision(params)
}

// SelectRevision returns the revision with which the gateway answers the params of an initialize.
func SelectRevision(params rawjson.Value) string {
	requested := params.Get("protocolVersion").Str()
	if slices.Contains([]string{"2024-11-05", "2025-03-26", mcp.FirstRevisionWithoutBatches}, requested) {
		return requested
	}
	return mcp.LastRevisionWithSessions
}

// selectPoolMember returns the key of the pool member for req, and the user whose quota it counts against. A user
// always gets the same member of a shared pool, which has their tasks and subscriptions.
func (d *duplexTransport) selectPoolMember(req *Request) (sessionKey, *chain.User) {
	revision := selectRevision(req.Session)
	if d.cfg.Isolation == config.IsolationUser {
		return sessionKey{user: req.User.Key, revision: revision}, req.User
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	index, isAssigned := d.poolIndexes.Get(req.User.Key)
	if !isAssigned {
		poolSize := min(max(d.Limits.Processes/processesPerPoolMember, 1), maxSharedPoolSize)
		index = d.nextPoolIndex
		d.nextPoolIndex = (index + 1) % poolSize
		d.poolIndexes.Add(req.User.Key, index)
	}
	return sessionKey{revision: revision, poolIndex: index}, d.poolUser
}

// sendInSession sends a message of a client session.
func (d *duplexTransport) sendInSession(ctx context.Context, req *Request) (*Response, error) {
	switch {
	case !d.cfg.Isolation.IsPooled():
		return d.routeMessage(ctx, req)
	case d.isSessionGone(req.Session):
		return nil, ErrSessionGone
	}
	return sendAliasedRequest(ctx, req, d.routeMessage)
}

// buildHandshake returns the initialize params for a new connection of c, or nil if next needs none before it.
func (c *duplexSession) buildHandshake(next *Request) []byte {
	switch {
	case c.key.isPooled() && c.key.revision != mcp.FirstRevisionWithoutSessions:
		return fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":%s,"clientInfo":%s}`,
			c.key.revision, pooledCapabilities, c.transport.marshalClientInfo())
	case next.Message.Method == mcp.Initialize:
		return nil
	}
	return extractHandshake(c.key.session)
}

// A handshakeError is a server's error response to the gateway's initialize.
type handshakeError struct{ response *jsonrpc.Message }

func (handshakeError) Error() string { return "the server refused initialize" }

// postPooledMessage sends req on a pooled connection, unless it would affect other sessions.
func (c *duplexSession) postPooledMessage(ctx context.Context, conn connection, req *Request) (*Response, error) {
	isShared := c.transport.cfg.Isolation == config.IsolationShared
	if isShared && isStatefulCall(req.Message) && c.transport.Bytes.IsReplyLimitExceeded(req.User) {
		return nil, quota.ErrTimeout // its reply could be dropped
	}
	c.mu.Lock()
	if c.conn != conn {
		c.mu.Unlock()
		return nil, errConnectionClosed
	}
	resp, err := c.interceptMessage(req)
	if resp == nil && err == nil {
		if c.pool.soleUser == "" {
			c.pool.soleUser = req.User.Key
		}
		c.pool.isMultiUser = c.pool.isMultiUser || c.pool.soleUser != req.User.Key
	}
	c.mu.Unlock()
	if resp != nil || err != nil {
		return resp, err
	}
	return c.postMessage(ctx, conn, req)
}

// interceptMessage returns the gateway's own response to req, or nil if the server must get req. c.mu must be held.
func (c *duplexSession) interceptMessage(req *Request) (*Response, error) {
	m, client := req.Message, req.getClientKey()
	switch {
	case m.Kind == jsonrpc.Response:
		id := jsonrpc.BuildIDKey(m.ID)
		if call := c.pool.serverRequests[id]; call == nil || call.client != client {
			return newEmptyResponse(http.StatusAccepted), nil // only the request's recipient may respond
		}
		delete(c.pool.serverRequests, id)
	case m.Kind == jsonrpc.Notification:
		// sendAliasedRequest drops a client's cancellation, so this one is the gateway's.
		if m.Method != mcp.Cancelled && mcp.IsControlMethod(m.Method) {
			return newEmptyResponse(http.StatusAccepted), nil
		}
	case req.Session == "":
	case m.Method == mcp.Initialize:
		return newLocalResponse(jsonrpc.NewResult(m.ID.Raw(), c.pool.initializeResult)), nil
	case m.Method == mcp.Subscribe:
		return nil, c.pool.subscriptions.addSubscription(client, m.Params.Get("uri"), c.transport.findListener)
	case m.Method == mcp.Unsubscribe:
		c.pool.subscriptions.removeSubscription(client, m.Params.Get("uri"))
		if len(c.pool.subscriptions.findSubscribers(m.Params.Get("uri"))) > 0 {
			return newLocalResponse(jsonrpc.NewResult(m.ID.Raw(), []byte("{}"))), nil
		}
	}
	return nil, nil
}

// A localStream yields one response that the gateway built or cached.
type localStream struct {
	response *jsonrpc.Message
	isLocal  bool
}

func newLocalResponse(response *jsonrpc.Message) *Response {
	return &Response{Status: http.StatusOK, Stream: &localStream{response: response}}
}

func (s *localStream) Next() (Event, error) {
	if s.response == nil {
		return Event{}, io.EOF
	}
	event := Event{Message: s.response, Final: true, IsLocal: s.isLocal}
	s.response = nil
	return event, nil
}

func (*localStream) Close() {}
