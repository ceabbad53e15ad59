package upstream

import (
	"context"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"mcp-guardian/internal/config"
)

// A Server is one configured MCP server.
type Server struct {
	*Resources
	cfg              *config.Server
	certificates     string
	client           *httpClient
	health           healthState
	handshakes       *handshakeCache
	revisionProbe    atomic.Pointer[revisionProbe]
	stopHealthChecks context.CancelFunc

	discoveryLock chan struct{} // held during discoverEndpoint
	mu            sync.Mutex
	transport     transport
	kind          config.Transport
}

// New returns a server, and starts its health checks. It connects only when it is used.
func New(cfg *config.Server, resources *Resources) (*Server, error) {
	client, err := newHTTPClient(cfg, resources)
	if err != nil {
		return nil, err
	}
	s := &Server{
		Resources: resources, cfg: cfg, certificates: readCertificateFiles(cfg.TLS), client: client,
		discoveryLock: make(chan struct{}, 1), handshakes: newHandshakeCache(resources.Limits.Sessions),
	}
	if cfg.Transport != "" {
		s.setTransport(cfg.Transport, cfg.URL.Parsed())
	}
	var ctx context.Context
	ctx, s.stopHealthChecks = context.WithCancel(context.Background())
	if cfg.HealthCheckURL != "" {
		go s.pollHealth(ctx)
	}
	return s, nil
}

func (s *Server) setTransport(kind config.Transport, endpoint *url.URL) transport {
	var t transport = &streamableTransport{s.client, endpoint}
	switch kind {
	case config.SSE:
		t = newDuplexTransport(s.cfg, s.Resources, func(ctx context.Context, req *Request) (connection, error) {
			return s.client.dialSSE(ctx, endpoint, req)
		})
	case config.Stdio:
		output := newProcessLog(s.Resources, s.cfg.ID)
		t = newDuplexTransport(s.cfg, s.Resources, func(_ context.Context, req *Request) (connection, error) {
			return s.spawnProcess(s.cfg, req, output)
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transport, s.kind = t, kind
	return t
}

func (s *Server) getTransport() (transport, config.Transport) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transport, s.kind
}

// Transport returns the server's transport, or "" until its endpoint has been discovered.
func (s *Server) Transport() config.Transport {
	_, kind := s.getTransport()
	return kind
}

// isPooled reports whether several sessions share the server's connections.
func (s *Server) isPooled() bool {
	return s.cfg.Isolation.IsPooled() && s.Transport() != config.Streamable
}

// MatchesConfig reports whether cfg describes the same connection, so that a reload can keep s.
func (s *Server) MatchesConfig(cfg *config.Server) bool {
	return s.cfg.HasSameConnection(cfg) && s.certificates == readCertificateFiles(cfg.TLS)
}

// readCertificateFiles returns the contents of tls.ca and tls.cert, so that a reload detects renewed certificates.
func readCertificateFiles(t *config.ClientTLS) string {
	if t == nil {
		return ""
	}
	ca, _ := os.ReadFile(string(t.CA)) // either may be unset; New reports one that is unreadable
	cert, _ := os.ReadFile(string(t.Cert))
	return string(ca) + string(cert)
}

// SendMessage delivers one message. It is never sent twice.
func (s *Server) SendMessage(ctx context.Context, req *Request) (*Response, error) {
	return s.callTransport(ctx, req, transport.sendMessage)
}

// OpenStream opens a session's stream of server-initiated messages, or resumes a stream.
func (s *Server) OpenStream(ctx context.Context, req *Request) (*Response, error) {
	return s.callTransport(ctx, req, transport.openStream)
}

// EndSession ends a session.
func (s *Server) EndSession(ctx context.Context, req *Request) (*Response, error) {
	return s.callTransport(ctx, req, transport.endSession)
}

// SendBestEffort sends a notification or a response that the gateway created, and ignores the result.
func (s *Server) SendBestEffort(req *Request) { sendBestEffort(s.SendMessage, req) }

// EndSessionBestEffort ends the session of req, if it has one, and ignores the result.
func (s *Server) EndSessionBestEffort(req *Request) {
	if req.Session != "" {
		sendBestEffort(s.EndSession, req)
	}
}

// callTransport calls method on the server's transport, which it discovers if necessary, and updates the server's
// health from the result.
func (s *Server) callTransport(
	ctx context.Context, req *Request, method func(transport, context.Context, *Request) (*Response, error),
) (*Response, error) {
	if err := s.health.checkAvailability(); err != nil {
		return nil, err
	}
	if strings.HasPrefix(req.Session, GrantSessionPrefix) {
		return nil, ErrSessionGone
	}
	t, _ := s.getTransport()
	if t == nil {
		var err error
		if t, err = s.discoverEndpoint(ctx, req); err != nil {
			return nil, s.observeError(err)
		}
	}
	resp, err := method(t, ctx, req)
	if err != nil {
		return nil, s.observeError(err)
	}
	s.observeResponse(req, resp)
	return resp, nil
}

// StopBackgroundWork stops the health checks of a server that a reload has replaced, and closes each of its processes and
// connections once no request is pending on it.
func (s *Server) StopBackgroundWork() {
	s.stopHealthChecks()
	if t, _ := s.getTransport(); t != nil {
		t.closeWhenIdle()
	}
}

// IsUnused reports whether the server has no stdio or HTTP+SSE session left.
func (s *Server) IsUnused() bool {
	t, _ := s.getTransport()
	d, ok := t.(*duplexTransport)
	return !ok || len(d.listSessions()) == 0
}

// Close fails the pending stdio and HTTP+SSE requests, and returns after the server's processes have exited.
func (s *Server) Close() {
	s.stopHealthChecks()
	if t, _ := s.getTransport(); t != nil {
		t.close()
	}
}
