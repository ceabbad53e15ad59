package state

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"mcp-guardian/internal/config"
)

func newRedisClient(cfg *config.Redis) (*redis.Client, error) {
	options, err := redis.ParseURL(string(cfg.URL))
	if err != nil {
		return nil, cfg.At("url").Errorf("%v", err)
	}
	if options.TLSConfig != nil {
		tlsConfig, err := cfg.TLS.LoadConfig()
		if err != nil {
			return nil, err
		}
		tlsConfig.ServerName = cmp.Or(tlsConfig.ServerName, options.TLSConfig.ServerName)
		dialer := &tls.Dialer{Config: tlsConfig, NetDialer: &net.Dialer{Timeout: cfg.Timeout}}
		options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &inspectableTLSConn{conn, conn.(*tls.Conn).NetConn().(syscall.Conn)}, nil
		}
	}
	// RESP2 has no push messages, so the pool discards an idle connection that is readable and never reads from it.
	options.Protocol = 2
	// An operation whose reply was lost may have run, so the client repeats none by itself.
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = -1, 1, true
	options.DialTimeout, options.ReadTimeout = cfg.Timeout, cfg.Timeout
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	logging.Disable()
	return redis.NewClient(options), nil
}

// An inspectableTLSConn exposes its socket. The pool detects that the server has
// closed an idle connection only if it implements syscall.Conn, which tls.Conn does not.
type inspectableTLSConn struct {
	net.Conn
	socket syscall.Conn
}

func (c *inspectableTLSConn) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }

// retryOnClosedConnection wraps an operation that is safe to repeat. It covers what the pool cannot
// detect: a connection that closes as it is used, or that a proxy has dropped without notice.
func retryOnClosedConnection[T any](client *redis.Client, operation redisOperation[T]) redisOperation[T] {
	return func(ctx context.Context) (result T, err error) {
		for range client.Options().PoolSize + 1 {
			result, err = operation(ctx)
			if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
				break
			}
		}
		return result, err
	}
}
