package upstream

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// A connection is a bidirectional message stream: a stdio process, or an HTTP+SSE stream.
type connection interface {
	writeMessage(ctx context.Context, req *Request) error
	// readEvents blocks until messages arrive. The caller owns them. An error is final, and gives the reason why the
	// connection ended.
	readEvents() ([]Event, error)
	// close closes the connection, and returns after its process, if any, has exited.
	close()
}

// A duplexTransport implements sessions on top of connections. Under isolation session, each session has its own
// connection, and each user has one more for the revisions without sessions. pool.go implements the other isolation
// levels.
//
// A session id contains the initialize params, so a session needs no stored state: after an idle timeout, a crash or
// a gateway restart, the next message opens a new connection and the handshake is replayed. state_loss.go reports
// the loss of the previous connection's state to the caller.
type duplexTransport struct {
	*Resources
	cfg  *config.Server
	dial func(ctx context.Context, req *Request) (connection, error)

	endedSessions       *lru.Cache[string, struct{}] // sessions that their client has deleted
	isRetired, isClosed atomic.Bool
	readers             sync.WaitGroup

	poolUser *chain.User // the quota account of a shared pool

	mu            sync.Mutex
	sessions      map[sessionKey]*duplexSession
	poolIndexes   *lru.Cache[string, int] // each user's member of a shared pool
	nextPoolIndex int
}

// A sessionKey identifies a duplexSession: a client's session, or a pool member.
type sessionKey struct {
	user, session string
	revision      string // set only for a pool member
	poolIndex     int
}

func (k sessionKey) isPooled() bool { return k.revision != "" }

func (r *Request) getClientKey() sessionKey { return sessionKey{user: r.User.Key, session: r.Session} }

const maxEndedSessions = 10_000

func newDuplexTransport(
	cfg *config.Server, resources *Resources, dial func(context.Context, *Request) (connection, error),
) *duplexTransport {
	ended, _ := lru.New[string, struct{}](maxEndedSessions) // fails only for a size below 1
	poolIndexes, _ := lru.New[string, int](maxPoolUsers)
	return &duplexTransport{
		Resources: resources, cfg: cfg, dial: dial, sessions: map[sessionKey]*duplexSession{}, endedSessions: ended,
		poolUser: &chain.User{Key: "shared pool"}, poolIndexes: poolIndexes,
	}
}

func (d *duplexTransport) sendMessage(ctx context.Context, req *Request) (*Response, error) {
	if d.shouldStripRoots() && !stripRoots(req.Message) {
		return newEmptyResponse(http.StatusAccepted), nil
	}
	if err := req.Message.CommitEdits(); err != nil {
		return nil, err
	}
	switch m := req.Message; {
	case req.Session != "":
		return d.sendInSession(ctx, req)
	case m.Method == mcp.Initialize && m.Kind == jsonrpc.Request:
		req.Session, req.isNewSession = newSessionID(m.Params), true
		resp, err := d.routeMessage(ctx, req)
		if err == nil {
			resp.Session = req.Session
		}
		return resp, err
	case m.Method != mcp.Cancelled && mcp.GetRevision(m) == "" &&
		req.Header.Get(mcp.HeaderVersion) < mcp.FirstRevisionWithoutSessions:
		return nil, errNoSession
	}
	resp, err := sendAliasedRequest(ctx, req, d.routeMessage)
	if err == nil && req.Message.Kind == jsonrpc.Request {
		resp.Stream = statusStream{resp.Stream, req.Message}
	}
	return resp, err
}

func (d *duplexTransport) shouldStripRoots() bool {
	return d.cfg.Isolation.IsPooled() || d.cfg.Transport == config.Stdio && !d.cfg.ForwardRoots
}

// A statusStream sets the HTTP status of the final event, which a connection does not transmit.
type statusStream struct {
	Stream
	request *jsonrpc.Message
}

func (s statusStream) Next() (Event, error) {
	ev, err := s.Stream.Next()
	if ev.Final && ev.Message != nil {
		ev.Status = mcp.GetHTTPStatus(s.request, ev.Message)
	}
	return ev, err
}

// routeMessage sends req through the client's session or, under a pooled isolation level, through a pool member.
func (d *duplexTransport) routeMessage(ctx context.Context, req *Request) (*Response, error) {
	key, user := req.getClientKey(), req.User
	if d.cfg.Isolation.IsPooled() {
		key, user = d.selectPoolMember(req)
	}
	c, err := d.acquireSession(key, user, req.IsForEndpoint)
	if err != nil {
		return nil, err
	}
	return c.sendMessage(ctx, req)
}

func (d *duplexTransport) openStream(ctx context.Context, req *Request) (*Response, error) {
	if req.Session == "" {
		return newEmptyResponse(http.StatusMethodNotAllowed), nil
	}
	c, err := d.acquireSession(req.getClientKey(), req.User, req.IsForEndpoint)
	if err != nil {
		return nil, err
	}
	return &Response{Status: http.StatusOK, Streamed: true, Stream: c.openListener(ctx)}, nil
}

func (d *duplexTransport) endSession(_ context.Context, req *Request) (*Response, error) {
	if req.Session == "" {
		return newEmptyResponse(http.StatusMethodNotAllowed), nil
	}
	c, err := d.acquireSession(req.getClientKey(), req.User, req.IsForEndpoint)
	if err != nil {
		return nil, err
	}
	d.endedSessions.Add(req.Session, struct{}{})
	c.terminateSession(NewFailure("The session was ended while the call ran."))
	c.releaseReference()
	if d.cfg.Isolation.IsPooled() {
		d.removeSubscriptions(req)
	}
	return newEmptyResponse(http.StatusOK), nil
}

func (d *duplexTransport) isSessionGone(session string) bool {
	return extractHandshake(session) == nil || d.endedSessions.Contains(session)
}

// acquireSession returns the session for key and adds a reference, which the caller must release. A new session
// counts against user's limits.sessions quota.
func (d *duplexTransport) acquireSession(key sessionKey, user *chain.User, isForEndpoint bool) (*duplexSession, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.sessions[key]
	switch {
	case d.isClosed.Load():
		return nil, errClosed
	case key.session != "" && d.isSessionGone(key.session):
		return nil, ErrSessionGone
	case c == nil:
		account := d.Sessions.GetAccount(user)
		if isForEndpoint {
			account = d.MemberSessions.GetAccount(user)
		}
		if !account.TryAcquire(1) {
			d.logRefusal("limits.sessions or limits.sessions-per-user is reached", d.cfg.ID, nil)
			return nil, NewLimitError("sessions", "sessions")
		}
		c = newDuplexSession(d, key, user)
		c.account, d.sessions[key] = account, c
	}
	c.referenceCount++
	return c, nil
}

// releaseReference removes one reference. The last one removes c from its transport and releases its quota.
func (c *duplexSession) releaseReference() {
	d := c.transport
	d.mu.Lock()
	defer d.mu.Unlock()
	c.referenceCount--
	if c.referenceCount == 0 {
		delete(d.sessions, c.key)
		c.account.Release(1)
	}
}

func (c *duplexSession) addReference() {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	c.referenceCount++
}

func (d *duplexTransport) listSessions() []*duplexSession {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.sessions))
}

func (d *duplexTransport) closeWhenIdle() {
	d.isRetired.Store(true)
	for _, c := range d.listSessions() {
		c.disconnectIfIdle()
	}
}

func (d *duplexTransport) close() {
	d.isClosed.Store(true) // before the sessions are listed, so that none is added afterwards
	for _, c := range d.listSessions() {
		c.terminateSession(errClosed)
	}
	d.readers.Wait()
}
