package upstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"net/url"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/protocol/sse"
)

// A streamableTransport is the transport of a Streamable HTTP server, including one that only responds to POST with
// a JSON body.
type streamableTransport struct {
	*httpClient
	endpoint *url.URL
}

// All POSTs share these header values.
var postContentType, postAccept = []string{"application/json"}, []string{"application/json, " + sse.ContentType}

func setPostHeaders(header http.Header) {
	header["Content-Type"], header["Accept"] = postContentType, postAccept
}

func (s *streamableTransport) sendMessage(ctx context.Context, req *Request) (*Response, error) {
	setPostHeaders(req.Header)
	resp, err := s.sendInSession(ctx, http.MethodPost, req, req.Message.Bytes())
	if err == nil && resp.Streamed && !req.Resumes {
		resp.Stream = &resumingStream{
			Stream: resp.Stream, ctx: ctx, transport: s,
			req: req, session: cmp.Or(req.Session, resp.Session),
		}
	}
	return resp, err
}

func (s *streamableTransport) openStream(ctx context.Context, req *Request) (*Response, error) {
	req.Header["Accept"] = []string{sse.ContentType}
	return s.sendInSession(ctx, http.MethodGet, req, nil)
}

func (s *streamableTransport) endSession(ctx context.Context, req *Request) (*Response, error) {
	return s.sendInSession(ctx, http.MethodDelete, req, nil)
}

func (s *streamableTransport) closeWhenIdle() { s.transport.CloseIdleConnections() }
func (s *streamableTransport) close()         { s.closeWhenIdle() }

// sendInSession makes one HTTP request. It returns ErrSessionGone for a 400 that means an unknown session, because
// clients start a new session only after a 404.
func (s *streamableTransport) sendInSession(
	ctx context.Context, method string, req *Request, body []byte,
) (*Response, error) {
	resp, err := s.roundTrip(ctx, method, req, body)
	if err == nil && resp.Status == http.StatusBadRequest && req.Session != "" && s.isSessionUnknown(ctx, req) {
		resp.Close()
		return nil, ErrSessionGone
	}
	return resp, err
}

// isSessionUnknown reports whether the server answers even a ping in the session of req with 400.
// The wording of that error differs between servers, and a 400 may also concern only req's own message.
// The ping goes both with and without req's protocol version, since a server may refuse or require that.
func (s *streamableTransport) isSessionUnknown(ctx context.Context, req *Request) bool {
	ctx, cancel := context.WithTimeout(chain.UntrackDelivery(ctx), s.Limits.ConnectTimeout)
	defer cancel()
	version := req.Header.Get(mcp.HeaderVersion)
	return s.isPingRefused(ctx, req, version) && (version == "" || s.isPingRefused(ctx, req, ""))
}

func (s *streamableTransport) isPingRefused(ctx context.Context, req *Request, version string) bool {
	ping := req.cloneWithMessage(jsonrpc.NewRequest(rawjson.Quote(rand.Text()), mcp.Ping, nil))
	setPostHeaders(removeProtocolHeaders(ping.Header))
	if version != "" {
		ping.Header.Set(mcp.HeaderVersion, version)
	}
	resp, err := s.roundTrip(ctx, http.MethodPost, ping, ping.Message.Bytes())
	if err != nil {
		return false
	}
	response, err := readFinalMessage(resp)
	return resp.Status == http.StatusBadRequest && (err != nil || response.ErrorCode() != mcp.CodeMethodNotFound)
}

func (s *streamableTransport) roundTrip(ctx context.Context, method string, req *Request, body []byte) (*Response, error) {
	serverSessionID, cookies := s.cookies.loadCookies(req)
	if serverSessionID != "" {
		req.Header[mcp.HeaderSession] = []string{serverSessionID}
	}
	resp, err := s.sendRequest(ctx, method, s.endpoint, s.addCookies(req.Header, cookies), body) //nolint:bodyclose // the stream closes it
	if err != nil {
		return nil, err
	}
	stream := s.newBodyStream(ctx, resp, s.newReplyBuffer(req.User))
	stream.buf.tokens = newTokenFilter(s.credential, req.Header)
	if req.Message != nil && req.Message.Kind == jsonrpc.Request {
		stream.requestIDKey = jsonrpc.BuildIDKey(req.Message.ID)
	}
	session := s.cookies.updateCookies(req, resp.Header, resp.Header.Get(mcp.HeaderSession))
	return &Response{
		Status: resp.StatusCode, Session: session, Header: resp.Header,
		Streamed: stream.events != nil, Stream: stream,
	}, nil
}
