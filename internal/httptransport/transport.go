// Package httptransport builds the transport of every outbound HTTP client, so that
// all of them honour the proxy environment variables and bound the time to connect.
package httptransport

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"syscall"
	"time"
)

// The defaults equal those of http.DefaultTransport.
const (
	defaultDialTimeout         = 30 * time.Second
	defaultTLSHandshakeTimeout = 10 * time.Second
	defaultIdleTimeout         = 90 * time.Second
)

// Options configures a transport. The zero value is valid.
type Options struct {
	// TLS is the client's TLS configuration. If nil, the system's root certificates are used.
	TLS *tls.Config
	// ConnectTimeout bounds the TCP dial and, separately, the TLS handshake. If zero, they are 30s and 10s.
	ConnectTimeout time.Duration
	// ResponseHeaderTimeout bounds the time from the end of a request to its response header. If zero, there is none.
	ResponseHeaderTimeout time.Duration
	// IdleTimeout is the time after which an unused connection is closed. If zero, it is 90s.
	IdleTimeout time.Duration
	// MaxIdleConnectionsPerHost is the size of each host's connection pool. If zero, net/http's default applies.
	MaxIdleConnectionsPerHost int
	// MaxResponseHeaderBytes bounds the size of a response header. If zero, net/http's default applies.
	MaxResponseHeaderBytes int64
	// Control is net.Dialer.Control: it gets each resolved address, and its error prevents the connection.
	// If the request uses a proxy, the address is the proxy's.
	Control func(network, address string, conn syscall.RawConn) error

	DisableKeepAlives  bool // use each connection for one request
	DisableCompression bool // do not request gzip, and do not decompress a response
	DisableHTTP2       bool // use HTTP/1.1 even if the server offers HTTP/2
}

// New returns a transport with its own connection pool. It does not modify options.TLS.
func New(options Options) *http.Transport {
	dialer := &net.Dialer{Timeout: cmp.Or(options.ConnectTimeout, defaultDialTimeout), Control: options.Control}
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dialer.DialContext,
		TLSClientConfig:        options.TLS.Clone(), // net/http adds "h2" to its NextProtos
		TLSHandshakeTimeout:    cmp.Or(options.ConnectTimeout, defaultTLSHandshakeTimeout),
		ResponseHeaderTimeout:  options.ResponseHeaderTimeout,
		IdleConnTimeout:        cmp.Or(options.IdleTimeout, defaultIdleTimeout),
		MaxIdleConnsPerHost:    options.MaxIdleConnectionsPerHost,
		MaxResponseHeaderBytes: options.MaxResponseHeaderBytes,
		DisableKeepAlives:      options.DisableKeepAlives,
		DisableCompression:     options.DisableCompression,
		ForceAttemptHTTP2:      !options.DisableHTTP2,
	}
}

// RefuseRedirect is an http.Client.CheckRedirect function that returns the 3xx response to the caller.
// A client with secret headers needs it, because a redirect could send them to another host.
func RefuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
