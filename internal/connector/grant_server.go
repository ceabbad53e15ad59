package connector

import (
	"context"
	"errors"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential"
	"mcp-guardian/internal/credential/grant"
	"mcp-guardian/internal/credential/oauthclient"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/upstream"
)

const (
	// watchInterval is how long a stream or process may outlive a grant that another replica has revoked.
	watchInterval = 10 * time.Second
	// freshTokenAge is the age below which a token that an HTTP+SSE server rejects is not refreshed.
	freshTokenAge = 10 * time.Second
	// bestEffortTimeout bounds the wait for the grant of a message whose result is ignored.
	bestEffortTimeout = 15 * time.Second
)

var (
	errForbidden = upstream.NewFailure("The server denied your account access (HTTP status 403).")
	errRetry     = &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUpstream, Status: http.StatusBadGateway,
		Message: "The server rejected your token for it, which the gateway has now refreshed.", RetryHint: "Try again.",
	}
)

// A GrantServer is an upstream server whose credential has the type oauth. It sends each message with the grant of
// its user, and answers for the server while that user has none.
type GrantServer struct {
	server   *upstream.Server
	cfg      *config.Server
	grants   *grant.Manager
	sessions *sessionOpener
}

// UseGrants sets c.GrantServer, through which all messages must then be sent.
func (c *Connector) UseGrants(grants *grant.Manager, records state.Records, keys seal.Keys) {
	c.GrantServer = &GrantServer{c.Server, c.Config, grants, newSessionOpener(c.Server, records, keys)}
}

// Transport returns the server's transport.
func (s *GrantServer) Transport() config.Transport { return s.server.Transport() }

// ObserveTimeout records that a call timed out.
func (s *GrantServer) ObserveTimeout() { s.server.ObserveTimeout() }

// A sendFunc is a method of upstream.Server.
type sendFunc func(context.Context, *upstream.Request) (*upstream.Response, error)

// A grantCall is one request on its way to the server.
type grantCall struct {
	*GrantServer
	req     *upstream.Request
	session session
	grant   *grant.Grant // of the latest attempt, or nil
}

func (s *GrantServer) newCall(req *upstream.Request) *grantCall {
	return &grantCall{GrantServer: s, req: req, session: decodeSession(req.Session)}
}

// SendMessage delivers one message. It sends it a second time only after a 401, which means that it has not run.
func (s *GrantServer) SendMessage(ctx context.Context, req *upstream.Request) (*upstream.Response, error) {
	msg := req.Message
	if mcp.GetRevision(msg) != "" && msg.Kind == jsonrpc.Request && msg.Method != mcp.Discover {
		return s.newCall(req).sendMessage(ctx, s.server.SendAcrossRevisions)
	}
	return s.newCall(req).sendMessage(ctx, s.server.SendMessage)
}

// SendSessionless delivers the message of a client that performs no handshake.
func (s *GrantServer) SendSessionless(ctx context.Context, req *upstream.Request) (*upstream.Response, error) {
	send := func(ctx context.Context, attempt *upstream.Request) (*upstream.Response, error) {
		defer func() { req.Session = attempt.Session }()
		return s.server.SendSessionless(ctx, attempt)
	}
	return s.newCall(req).sendMessage(ctx, send)
}

// SendBestEffort sends a notification or a response, and ignores the result.
func (s *GrantServer) SendBestEffort(req *upstream.Request) {
	upstream.SendAndDiscard(s.SendMessage, req, bestEffortTimeout)
}

// EndSessionBestEffort ends the session of req, if it has one, and ignores the result.
func (s *GrantServer) EndSessionBestEffort(req *upstream.Request) {
	if req.Session != "" {
		upstream.SendAndDiscard(s.EndSession, req, bestEffortTimeout)
	}
}

// EndSession ends a session.
func (s *GrantServer) EndSession(ctx context.Context, req *upstream.Request) (*upstream.Response, error) {
	resp, err := s.newCall(req).sendWithGrant(ctx, s.server.EndSession)
	if isConsentError(err) {
		return upstream.NewLocalResponse(http.StatusOK, nil), nil
	}
	return resp, err
}

func isConsentError(err error) bool {
	_, ok := errors.AsType[*grant.ConsentError](err)
	return ok
}

func (c *grantCall) sendMessage(ctx context.Context, send sendFunc) (*upstream.Response, error) {
	msg := c.req.Message
	switch {
	case msg.Method == mcp.Listen && msg.Kind == jsonrpc.Request:
		return c.openStream(ctx, send)
	case msg.Method == mcp.Initialized && c.session.isDeferred():
		return upstream.NewLocalResponse(http.StatusAccepted, nil), nil // the deferred handshake includes it
	case msg.Method == mcp.Initialize:
		c.session = session{acceptsURLs: acceptsURLsInSession(msg.Params)}
	}
	if err := removeInputResponse(msg); err != nil {
		return nil, err
	}
	sendRequest := c.sendWithGrant
	if isConnectCall(msg) {
		sendRequest = c.sendConnectCall
	}
	resp, err := sendRequest(ctx, send)
	if reason, needsConsent := errors.AsType[*grant.ConsentError](err); needsConsent {
		return c.answerWithoutGrant(reason)
	}
	if err == nil && c.server.Transport() == config.SSE {
		resp.Stream = &rejectableStream{resp.Stream, ctx, c}
	}
	return resp, err
}

// sendWithGrant sends the request with the user's token, and after a 401 once more with a new one.
func (c *grantCall) sendWithGrant(ctx context.Context, send sendFunc) (resp *upstream.Response, err error) {
	if c.grant, err = c.grants.GetFreshGrant(ctx, c.req.User, c.cfg); err != nil {
		return nil, err
	}
	resp, err = c.sendAttempt(ctx, send)
	if isUnauthorized(err) {
		if err := c.replaceToken(ctx); err != nil {
			return nil, err
		}
		resp, err = c.sendAttempt(ctx, send)
	}
	if err != nil {
		return nil, c.convertRejection(ctx, err)
	}
	if c.req.Message != nil && resp.Status == http.StatusOK && c.server.Transport() != config.SSE {
		c.grants.MarkAccepted(ctx, c.grant)
	}
	return resp, nil
}

func isUnauthorized(err error) bool {
	rejection, ok := errors.AsType[*upstream.RejectionError](err)
	return ok && rejection.Status == http.StatusUnauthorized
}

func (c *grantCall) replaceToken(ctx context.Context) error {
	next, err := c.grants.ReplaceRejectedToken(ctx, c.cfg, c.grant)
	if err == nil {
		c.grant = next
	}
	return err
}

// sendAttempt sends the request once with c.grant, in the server's own session.
func (c *grantCall) sendAttempt(ctx context.Context, send sendFunc) (*upstream.Response, error) {
	attempt, user, grantID := *c.req, c.req.User, c.grant.ID
	grants, cfg := c.grants, c.cfg // the closure may live as long as a process, so it must not retain the message
	attempt.Grant = &upstream.Grant{ID: grantID, WaitForEnd: func(ctx context.Context) bool {
		return grants.WaitForChange(ctx, user, cfg, grantID, watchInterval)
	}}
	credential.SetToken(attempt.Header, cfg.Credential, c.grant.Tokens.Access)
	if c.session.isDeferred() {
		if err := c.sessions.resolveSession(ctx, &c.session, &attempt); err != nil {
			return nil, err
		}
	}
	attempt.Session = c.session.upstreamID
	resp, err := send(ctx, &attempt)
	if err != nil {
		return nil, err
	}
	switch isInitialize := c.req.Message != nil && c.req.Message.Method == mcp.Initialize; {
	case isInitialize && (resp.Session != "" || c.session.acceptsURLs && resp.Status == http.StatusOK):
		resp.Session = session{acceptsURLs: c.session.acceptsURLs, grantID: grantID, upstreamID: resp.Session}.encodeID()
	case resp.Session == "":
	case resp.Session == c.session.upstreamID || c.session.isDeferred():
		resp.Session = c.req.Session
	default:
		next := c.session
		next.upstreamID = resp.Session
		resp.Session = next.encodeID()
	}
	return resp, nil
}

// convertRejection returns what a server's final 401 or 403 means for the user. It returns any other err unchanged.
func (c *grantCall) convertRejection(ctx context.Context, err error) error {
	rejection, isRejection := errors.AsType[*upstream.RejectionError](err)
	if !isRejection {
		return err
	}
	switch challenge := oauthclient.ParseChallenge(rejection.Challenges); {
	case rejection.Status == http.StatusUnauthorized:
		return c.grants.MarkRejected(ctx, c.grant)
	case challenge.Code == "insufficient_scope":
		return c.grants.RequireScopes(ctx, c.cfg, c.grant, challenge.Scopes)
	case c.session.upstreamID != "" && c.session.grantID != "" && c.session.grantID != c.grant.ID:
		return upstream.ErrSessionGone // the session belongs to the account that was connected before
	}
	return errForbidden
}

// A rejectableStream handles the 401 or 403 of an HTTP+SSE server, which arrives after SendMessage has returned.
type rejectableStream struct {
	upstream.Stream
	ctx  context.Context
	call *grantCall
}

func (s *rejectableStream) Next() (upstream.Event, error) {
	ev, err := s.Stream.Next()
	switch {
	case err == nil:
		s.call.grants.MarkAccepted(s.ctx, s.call.grant)
		return ev, nil
	case !isUnauthorized(err) || time.Since(s.call.grant.Tokens.IssuedAt) < freshTokenAge:
		err = s.call.convertRejection(s.ctx, err)
	default:
		if err = s.call.replaceToken(s.ctx); err == nil {
			err = errRetry
		}
	}
	if reason, needsConsent := errors.AsType[*grant.ConsentError](err); needsConsent {
		return ev, s.call.newConsentRefusal(reason)
	}
	return ev, err
}

// sendInternalRequest sends a request that the gateway originates for user, and returns the response.
func (s *GrantServer) sendInternalRequest(
	ctx context.Context, user *chain.User, header http.Header, method string, params []byte,
) (*jsonrpc.Message, error) {
	req := &upstream.Request{User: user, Header: header, Message: jsonrpc.NewRequest([]byte("1"), method, params)}
	resp, err := s.newCall(req).sendWithGrant(ctx, s.server.SendSessionless)
	if err != nil {
		return nil, err
	}
	return s.server.ReadResponse(ctx, resp)
}
