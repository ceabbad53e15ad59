package upstream

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
)

// The states of a server.
const (
	Unknown = "UNKNOWN" // it has no health check, and has not been used
	Up      = "UP"
	Down    = "DOWN"
)

// Health is a server's state, from its health check if it has one, else from the latest call.
type Health struct {
	State  string    `json:"state"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`

	isFromHealthCheck bool
}

type healthState struct{ atomic.Pointer[Health] }

// downCheckInterval is the maximum interval between health checks of a server that is down.
const downCheckInterval = time.Second

// Health returns the server's state.
func (s *Server) Health() Health {
	if h := s.health.Load(); h != nil {
		return *h
	}
	return Health{State: Unknown}
}

// checkAvailability returns a 503 refusal if the health check reports the server as down. A failed call has no such
// effect, because without a health check nothing would detect the recovery.
func (h *healthState) checkAvailability() error {
	state := h.Load()
	if state == nil || state.State != Down || !state.isFromHealthCheck {
		return nil
	}
	r := NewFailure("The server is down. %s", state.Reason)
	r.Status, r.RetryAfter = http.StatusServiceUnavailable, downCheckInterval
	return r
}

// A statusError is the refusal for an HTTP status of the server that cannot be relayed.
type statusError struct {
	status  int
	refusal *chain.Refusal
}

func (e statusError) Error() string { return e.refusal.Error() }
func (e statusError) Unwrap() error { return e.refusal }

// observeError updates the health of a server without a health check from the error of a call, and returns err.
// A 4xx concerns one request or credential, and shows that the server is up.
func (s *Server) observeError(err error) error {
	refusal, _ := errors.AsType[*chain.Refusal](err)
	if refusal == nil || refusal.Code != chain.CodeUpstream || s.cfg.HealthCheckURL != "" {
		return err
	}
	if statusErr, _ := errors.AsType[statusError](err); statusErr.status/100 == 4 || errors.Is(err, ErrCredential) {
		s.setHealth(nil, false)
	} else {
		s.setHealth(err, false)
	}
	return err
}

var errTimeout = NewFailure("A call timed out (limits.silence-timeout).")

// ObserveTimeout marks a server without a health check as down, until it answers a request.
func (s *Server) ObserveTimeout() { _ = s.observeError(errTimeout) }

// observeResponse updates the health of a server without a health check from its response to req.
// Only an answer to a request marks it as up: a hung server still accepts messages and opens streams.
func (s *Server) observeResponse(req *Request, resp *Response) {
	if s.cfg.HealthCheckURL != "" {
		return
	}
	switch {
	case resp.Status >= http.StatusBadGateway && resp.Status <= http.StatusGatewayTimeout:
		s.setHealth(NewFailure("It responded with HTTP status %d.", resp.Status), false)
	case resp.Status/100 == 4 && req.Message != nil:
		s.setHealth(nil, false)
	case req.Message != nil && req.Message.Kind == jsonrpc.Request && s.Health().State != Up:
		resp.Stream = &healthStream{Stream: resp.Stream, server: s}
	}
}

// A healthStream updates its server's health at the first message or error.
type healthStream struct {
	Stream
	server     *Server
	isObserved bool
}

func (s *healthStream) Next() (Event, error) {
	event, err := s.Stream.Next()
	switch {
	case s.isObserved:
	case err != nil:
		return event, s.server.observeError(err)
	case event.Message != nil || event.Final:
		s.isObserved = true
		s.server.setHealth(nil, false)
	}
	return event, err
}

// setHealth sets the state to Up for a nil cause and to Down otherwise, and logs a change.
func (s *Server) setHealth(cause error, isFromHealthCheck bool) {
	state, reason := Up, ""
	if cause != nil {
		state, reason = Down, cause.Error()
	}
	old := s.health.Load()
	if old != nil && old.State == state ||
		!s.health.CompareAndSwap(old, &Health{state, reason, time.Now(), isFromHealthCheck}) {
		return
	}
	if cause != nil {
		s.Log.Warn("a server is down", "server", s.cfg.ID, "reason", reason)
	} else if old != nil {
		s.Log.Info("a server is up again", "server", s.cfg.ID)
	}
}

func (s *Server) pollHealth(ctx context.Context) {
	for {
		err := s.CheckHealth(ctx)
		if ctx.Err() != nil {
			return
		}
		s.setHealth(err, true)
		interval := s.cfg.HealthInterval
		if err != nil {
			interval = min(interval, downCheckInterval)
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}

// CheckHealth sends one GET request to health-check-url, which must be configured. It returns an error unless the
// status is 2xx.
func (s *Server) CheckHealth(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.Limits.ConnectTimeout, NewFailure("Its health check timed out."))
	defer cancel()
	target, client := s.cfg.HealthCheckURL.Parsed(), *s.client
	if !isSameOrigin(target, s.cfg.URL.Parsed()) {
		client.headers = nil // they may hold the server's secret
	}
	resp, err := client.sendRequest(ctx, http.MethodGet, target, http.Header{}, nil)
	if err != nil {
		return err
	}
	resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return NewFailure("Its health check responded with HTTP status %d.", resp.StatusCode)
	}
	return nil
}
