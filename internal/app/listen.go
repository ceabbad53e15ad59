package app

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/gateway"
)

const (
	maxHeaderBytes = 128 << 10
	// idleTimeout is longer than that of common load balancers, so that they close first.
	idleTimeout = 15 * time.Minute
	// closeTimeout bounds the listener's shutdown, after every call has ended.
	closeTimeout = time.Second
)

// ListenerErrors returns a channel that receives the error of a listener that has stopped
// accepting connections. The caller must then stop the gateway, so that its supervisor restarts it.
func (a *App) ListenerErrors() <-chan error { return a.listenerErrors }

func (a *App) startListeners() (err error) {
	const listenerCount = 2
	a.listenerErrors = make(chan error, listenerCount)
	adminHandler := a.newConsole() // before the first call, because it notes where the earlier records end
	if a.URL, err = a.startListener(a.cfg.At("listen"), a.cfg.Listen, a.cfg.TLS, a.gateway); err != nil {
		return err
	}
	admin := &a.cfg.Admin
	a.AdminURL, err = a.startListener(admin.At("listen"), admin.Listen, admin.TLS, adminHandler)
	if err == nil && a.login != nil {
		a.login.SetConsoleURL(cmp.Or(admin.PublicURL, config.URL(a.AdminURL)))
	}
	return err
}

// startListener serves handler on address, and returns its URL. Errors are reported at the position at.
func (a *App) startListener(at config.Pos, address string, certificate *config.ListenerTLS, handler http.Handler) (string, error) {
	server := &http.Server{
		Handler: a.withBodyReadTimeout(handler), MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: a.cfg.Limits.ClientTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn), ConnContext: gateway.AddConnToContext,
	}
	scheme, run := "http", func(l net.Listener) error { return server.Serve(gateway.CoalesceWrites(l)) }
	if certificate != nil {
		first, err := certificate.LoadConfig()
		if err != nil {
			return "", err
		}
		server.TLSConfig = &tls.Config{GetCertificate: a.newCertificateReloader(certificate, &first.Certificates[0])}
		scheme, run = "https", func(l net.Listener) error { return server.ServeTLS(l, "", "") }
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", at.Errorf("cannot %v; stop what is using the address, or choose another", err)
	}
	go func() {
		if err := run(listener); !errors.Is(err, http.ErrServerClosed) {
			a.listenerErrors <- fmt.Errorf("the listener on %s failed: %w", listener.Addr(), err)
		}
	}()
	a.addCloser(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
	bound := listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		return scheme + "://localhost:" + strconv.Itoa(bound.Port), nil
	}
	return scheme + "://" + bound.String(), nil
}

// withBodyReadTimeout sets a read deadline for a body that next does not read, which
// net/http would otherwise discard without a timeout before it responds. The deadline
// is half of limits.client-timeout, leaving the other half for the response.
func (a *App) withBodyReadTimeout(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(a.cfg.Limits.ClientTimeout / 2))
		}
		next.ServeHTTP(w, r)
	})
}

// certificateReloadInterval is how long a listener's certificate is used before its files are read again.
const certificateReloadInterval = time.Minute

// newCertificateReloader returns a GetCertificate function that reads files again every
// certificateReloadInterval. If that fails, it keeps the last valid certificate.
func (a *App) newCertificateReloader(files *config.ListenerTLS, first *tls.Certificate) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	var (
		current       atomic.Pointer[tls.Certificate]
		reloadLimiter = rate.Sometimes{Interval: certificateReloadInterval}
	)
	current.Store(first)
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		reloadLimiter.Do(func() {
			if c, err := files.LoadConfig(); err != nil {
				a.Log.Error("a listener's certificate cannot be read", "error", err)
			} else {
				current.Store(&c.Certificates[0])
			}
		})
		return current.Load(), nil
	}
}
