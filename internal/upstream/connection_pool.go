package upstream

import (
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// keepAliveMargin is how long before a server's announced timeout an idle connection is closed.
// It covers the latency of the last response and of the next request.
const keepAliveMargin = time.Second

// A connectionPool is an http.RoundTripper that closes an idle connection before its server does.
// A POST that races with the server's close fails, and must not be sent again.
type connectionPool struct {
	transport atomic.Pointer[http.Transport]
}

func newConnectionPool(transport *http.Transport) *connectionPool {
	pool := new(connectionPool)
	pool.transport.Store(transport)
	return pool
}

// RoundTrip implements http.RoundTripper.
func (p *connectionPool) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := p.transport.Load().RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if timeout, found := parseKeepAliveTimeout(resp.Header["Keep-Alive"]); found {
		p.lowerIdleTimeout(max(timeout-keepAliveMargin, timeout/2, time.Millisecond))
	}
	return resp, nil
}

// CloseIdleConnections closes the connections that are not in use.
func (p *connectionPool) CloseIdleConnections() { p.transport.Load().CloseIdleConnections() }

// lowerIdleTimeout replaces the transport if its idle timeout is above timeout.
// The fields of an http.Transport must not change while it is in use.
func (p *connectionPool) lowerIdleTimeout(timeout time.Duration) {
	for current := p.transport.Load(); timeout < current.IdleConnTimeout; current = p.transport.Load() {
		replacement := current.Clone()
		replacement.IdleConnTimeout = timeout
		if p.transport.CompareAndSwap(current, replacement) {
			current.CloseIdleConnections()
		}
	}
}

// parseKeepAliveTimeout returns the timeout parameter of Keep-Alive fields such as "timeout=5, max=100".
func parseKeepAliveTimeout(fields []string) (time.Duration, bool) {
	for _, field := range fields {
		for parameter := range strings.SplitSeq(field, ",") {
			name, value, _ := strings.Cut(parameter, "=")
			if strings.EqualFold(strings.TrimSpace(name), "timeout") {
				seconds, err := strconv.ParseUint(strings.Trim(value, ` "`), 10, 32)
				return time.Duration(seconds) * time.Second, err == nil
			}
		}
	}
	return 0, false
}
