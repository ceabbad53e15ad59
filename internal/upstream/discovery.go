package upstream

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// discoverEndpoint probes the conventional paths of a server whose url is a base address, and sets the transport.
// The probes are separate messages, so that req is sent only once.
func (s *Server) discoverEndpoint(ctx context.Context, req *Request) (transport, error) {
	select {
	case s.discoveryLock <- struct{}{}:
		defer func() { <-s.discoveryLock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t, _ := s.getTransport(); t != nil {
		return t, nil
	}
	for _, candidate := range []struct {
		path string
		kind config.Transport
	}{
		{"/mcp", config.Streamable},
		{"/sse", config.SSE},
		{"/message", config.Streamable},
		{"/", config.Streamable},
		{"/", config.SSE},
	} {
		endpoint := s.cfg.URL.Parsed()
		endpoint.Path = candidate.path
		err := s.probeEndpoint(ctx, candidate.kind, endpoint, req)
		switch {
		case err == nil:
			s.Log.Info("found the server's endpoint", "server", s.cfg.ID, "path", candidate.path, "transport",
				candidate.kind)
			return s.setTransport(candidate.kind, endpoint), nil
		case !errors.Is(err, errNotMCP) && candidate.kind == config.Streamable:
			return nil, err
		}
	}
	return nil, NewFailure("The server has no MCP endpoint at /mcp, /sse, /message or /. Set its url to the full endpoint URL.")
}

// probeEndpoint returns nil if endpoint serves MCP over the transport kind, within limits.connect-timeout.
func (s *Server) probeEndpoint(ctx context.Context, kind config.Transport, endpoint *url.URL, client *Request) error {
	ctx, cancel := context.WithTimeoutCause(chain.UntrackDelivery(ctx), s.Limits.ConnectTimeout, errNotMCP)
	defer cancel()
	req := &Request{User: client.User, Header: removeProtocolHeaders(client.Header.Clone())}
	if kind == config.SSE {
		conn, err := s.client.dialSSE(ctx, endpoint, req)
		if err == nil {
			conn.close()
			_, _ = conn.readEvents() // releases the connection's buffer
		}
		return err
	}
	candidate := &streamableTransport{s.client, endpoint}
	resp, err := candidate.sendMessage(ctx, req.cloneWithMessage(s.newInitializeRequest()))
	if err != nil {
		return err
	}
	if _, err := readFinalMessage(resp); err != nil || resp.Status == http.StatusMethodNotAllowed {
		return errNotMCP
	}
	req.Session = resp.Session
	if req.Session != "" {
		sendBestEffort(candidate.endSession, req)
	}
	return nil
}
