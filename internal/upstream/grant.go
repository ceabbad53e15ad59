package upstream

import (
	"context"
	"errors"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// legacyProbeTTL is how long a server that did not answer server/discover is assumed to need a session.
const legacyProbeTTL = 10 * time.Minute

// GrantSessionPrefix starts a session id that wraps the server's own, which cannot contain it. A Server gets one
// only after a reload has removed its credential of the type oauth, and treats that session as gone.
const GrantSessionPrefix = "\x01"

// A Grant identifies the user's authorization that a request's token comes from.
type Grant struct {
	ID string
	// WaitForEnd returns true when the grant has been revoked or replaced, and false when ctx ends.
	WaitForEnd func(ctx context.Context) bool
}

func (g *Grant) getID() string {
	if g == nil {
		return ""
	}
	return g.ID
}

// A RejectionError is a server's 401 or 403. It wraps ErrCredential.
type RejectionError struct {
	Status     int
	Challenges []string // the values of WWW-Authenticate
}

func (*RejectionError) Error() string { return ErrCredential.Error() }
func (*RejectionError) Unwrap() error { return ErrCredential }

// NewLocalResponse returns the gateway's own answer to a request. If response is nil, the body is empty.
func NewLocalResponse(status int, response *jsonrpc.Message) *Response {
	return &Response{Status: status, Stream: &localStream{response: response, isLocal: true}}
}

// EncodeHandshake returns a unique string that holds the params of an initialize, for OpenSession.
func EncodeHandshake(params rawjson.Value) string { return newSessionID(params) }

// OpenSession performs the handshake in encodedHandshake with the user and headers of req. It returns
// ErrSessionGone if the server does not accept it.
func (s *Server) OpenSession(ctx context.Context, req *Request, encodedHandshake string) (session, version string, err error) {
	h := handshake{params: extractHandshake(encodedHandshake)}
	err = s.negotiateRevision(chain.UntrackDelivery(ctx), &h, req.cloneWithoutSession())
	if err == nil && (h.version == "" || h.version >= mcp.FirstRevisionWithoutSessions) {
		err = ErrSessionGone
	}
	return h.session, h.version, err
}

// cloneWithoutSession returns a request with the user and credential of r, for a handshake.
func (r *Request) cloneWithoutSession() *Request {
	clone := r.cloneWithMessage(nil)
	clone.Session, clone.isSingleCall = "", false
	removeProtocolHeaders(clone.Header)
	return clone
}

// A revisionProbe is the result of the gateway's own server/discover.
type revisionProbe struct {
	needsSession bool
	probedAt     time.Time
}

// SendAcrossRevisions sends a request of a revision without sessions, from a client whose server/discover the
// gateway may have answered itself. If the server has only earlier revisions, it gets the request in a session
// that the gateway keeps for the user, and cannot send the client requests.
func (s *Server) SendAcrossRevisions(ctx context.Context, req *Request) (*Response, error) {
	needsSession, err := s.probeRevision(ctx, req)
	if err != nil {
		return nil, err
	}
	if !needsSession {
		return s.SendMessage(ctx, req)
	}
	translated := req.cloneWithoutSession()
	if translated.Message, err = jsonrpc.Parse(req.Message.Bytes(), rawjson.Limits{}); err != nil {
		return nil, err
	}
	for _, key := range []string{mcp.MetaVersion, mcp.MetaCapabilities, mcp.MetaClientInfo} {
		translated.Message.Params.Get("_meta", key).Remove()
	}
	if err := translated.Message.CommitEdits(); err != nil {
		return nil, err
	}
	resp, err := s.SendSessionless(ctx, translated)
	if err == nil {
		resp.Stream = translatingStream{resp.Stream, req.Message.Method}
	}
	return resp, err
}

// probeRevision reports whether the server lacks the revisions without sessions.
func (s *Server) probeRevision(ctx context.Context, req *Request) (needsSession bool, err error) {
	if known := s.revisionProbe.Load(); known != nil && (!known.needsSession || time.Since(known.probedAt) < legacyProbeTTL) {
		return known.needsSession, nil
	}
	probeCtx, cancel := context.WithTimeoutCause(chain.UntrackDelivery(ctx), s.Limits.ConnectTimeout, errNotMCP)
	defer cancel()
	var h handshake
	status, err := s.sendDiscover(probeCtx, &h, req.cloneWithoutSession())
	if err != nil && !errors.Is(err, errNotMCP) { // some servers never answer an unknown method
		return false, err
	}
	if status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		return false, nil
	}
	s.revisionProbe.Store(&revisionProbe{h.version == "", time.Now()})
	return h.version == "", nil
}

// A translatingStream adds to a result the members that a revision without sessions requires.
type translatingStream struct {
	Stream
	method string
}

func (s translatingStream) Next() (Event, error) {
	ev, err := s.Stream.Next()
	if !ev.Final || ev.Message == nil || ev.Message.Result.Kind() != rawjson.Object {
		return ev, err
	}
	ev.Message.Result.Set("resultType", []byte(`"complete"`))
	if s.method == mcp.ReadResource || mcp.IsControlMethod(s.method) {
		ev.Message.Result.Set("ttlMs", []byte("0"))
		ev.Message.Result.Set("cacheScope", []byte(`"private"`))
	}
	return ev, ev.Message.CommitEdits()
}
