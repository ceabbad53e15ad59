package upstream

import (
	"context"
	"errors"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// A handshakeCache holds, for each user, the handshake that the gateway performed for their sessionless calls.
type handshakeCache struct {
	byUser *lru.Cache[string, *handshake]
}

func newHandshakeCache(size int) *handshakeCache {
	byUser, _ := lru.New[string, *handshake](size) // fails only for a size below 1
	return &handshakeCache{byUser}
}

// SendSessionless sends the message of a client that performs no handshake, such as curl. It uses a session that the
// gateway keeps for the user, and sets req.Session to its id. If that session has expired, it opens another and
// retries once. The caller restores the id of the final response.
func (s *Server) SendSessionless(ctx context.Context, req *Request) (*Response, error) {
	switch m := req.Message; {
	case mcp.GetRevision(m) != "":
		mcp.SetMessageHeaders(req.Header, m)
		return s.SendMessage(ctx, req)
	case m.Method == mcp.Initialize:
		resp, err := s.SendMessage(ctx, req)
		if err == nil {
			session := &Request{User: req.User, Session: resp.Session, Header: req.Header.Clone()}
			resp.Stream = sessionClosingStream{resp.Stream, s, session}
		}
		return resp, err
	}
	resp, h, err := s.sendInUserSession(ctx, req)
	if !isSessionExpired(req, resp, err) {
		return resp, err
	}
	if err == nil {
		resp.Close()
	}
	s.handshakes.removeHandshake(req.User, h)
	resp, _, err = s.sendInUserSession(ctx, req)
	return resp, err
}

// A sessionClosingStream ends a session when the stream of its initialize response is closed.
type sessionClosingStream struct {
	Stream
	server  *Server
	session *Request
}

func (s sessionClosingStream) Close() {
	s.Stream.Close()
	go s.server.EndSessionBestEffort(s.session)
}

func (s *Server) sendInUserSession(ctx context.Context, req *Request) (*Response, *handshake, error) {
	h, err := s.getOrStartHandshake(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	req.Session, req.isSingleCall = h.session, true
	if h.version >= mcp.FirstRevisionWithoutSessions {
		if err := s.addClientMeta(req.Message); err != nil {
			return nil, nil, err
		}
		mcp.SetMessageHeaders(req.Header, req.Message)
	} else if h.version != "" {
		req.Header.Set(mcp.HeaderVersion, h.version)
	}
	var resp *Response
	if h.session == "" || s.isPooled() {
		resp, err = s.SendMessage(ctx, req) // a pool replaces ids itself
	} else {
		resp, err = sendAliasedRequest(ctx, req, s.SendMessage)
	}
	return resp, h, err
}

// isSessionExpired reports whether the server rejected req without running it, because its session no longer exists.
func isSessionExpired(req *Request, resp *Response, err error) bool {
	if req.Session == "" || err != nil {
		return errors.Is(err, ErrSessionGone)
	}
	return resp.Status == http.StatusNotFound
}

func (c *handshakeCache) removeHandshake(user *chain.User, h *handshake) {
	if current, _ := c.byUser.Peek(user.Key); current == h {
		c.byUser.Remove(user.Key)
	}
}

func (s *Server) getOrStartHandshake(ctx context.Context, req *Request) (*handshake, error) {
	h, known := s.handshakes.byUser.Get(req.User.Key)
	if known && h.grantID != req.Grant.getID() { // its session may belong to another account
		s.handshakes.removeHandshake(req.User, h)
		known = false
	}
	if !known {
		h = &handshake{grantID: req.Grant.getID(), done: make(chan struct{})}
		other, exists, _ := s.handshakes.byUser.PeekOrAdd(req.User.Key, h)
		if exists {
			h = other
		} else {
			// Other calls may wait for this handshake, so it does not use ctx.
			go s.runHandshake(h, req.cloneWithoutSession())
		}
	}
	select {
	case <-h.done:
		return h, h.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// runHandshake fills in h and closes h.done. It removes a failed handshake from the cache, so that the next call
// retries.
func (s *Server) runHandshake(h *handshake, req *Request) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), s.Limits.SilenceTimeout,
		NewFailure("The server did not answer initialize within %v (limits.silence-timeout).", s.Limits.SilenceTimeout))
	defer cancel()
	h.err = s.negotiateRevision(ctx, h, req)
	if h.err != nil || h.version == "" && h.serverInfo == "" {
		s.handshakes.removeHandshake(req.User, h)
	}
	close(h.done)
}

// SendInternalRequest sends a request that the gateway itself originates, and returns the response.
func (s *Server) SendInternalRequest(
	ctx context.Context, user *chain.User, header http.Header, method string, params []byte,
) (*jsonrpc.Message, error) {
	message := jsonrpc.NewRequest([]byte("1"), method, params)
	resp, err := s.SendSessionless(ctx, &Request{User: user, Header: header, Message: message})
	if err != nil {
		return nil, err
	}
	return s.ReadResponse(ctx, resp)
}

// ReadResponse returns a copy of the final message of resp, which it closes.
func (s *Server) ReadResponse(ctx context.Context, resp *Response) (*jsonrpc.Message, error) {
	response, err := readFinalMessage(resp)
	if err != nil {
		return nil, s.translateNetworkError(ctx, err)
	}
	return response, nil
}
