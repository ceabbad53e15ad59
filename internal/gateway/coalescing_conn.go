package gateway

import (
	"context"
	"net"
)

// serverBufferSize is the size of the write buffer that net/http has for each HTTP/1 connection.
const serverBufferSize = 4 << 10

// A coalescingConn sends a response's header and body with one system call. For a body above serverBufferSize,
// net/http writes its full buffer and then the rest, and the second write costs about as much as the first.
type coalescingConn struct {
	*net.TCPConn
	held []byte // not nil while coalesceWrites runs
}

type coalescingListener struct{ net.Listener }

// CoalesceWrites returns a listener for plain HTTP/1, on whose connections a Gateway needs fewer system calls.
// The server's ConnContext must be AddConnToContext.
func CoalesceWrites(listener net.Listener) net.Listener { return coalescingListener{listener} }

func (l coalescingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, isTCP := conn.(*net.TCPConn); isTCP {
		return &coalescingConn{TCPConn: tcp}, nil
	}
	return conn, err
}

type connKey struct{}

// AddConnToContext is an http.Server.ConnContext function for a listener that CoalesceWrites returned.
func AddConnToContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// findCoalescingConn returns the connection of the request that ctx belongs to, or nil if it does not coalesce.
func findCoalescingConn(ctx context.Context) *coalescingConn {
	conn, _ := ctx.Value(connKey{}).(*coalescingConn)
	return conn
}

// coalesceWrites calls write, and meanwhile holds each write that fits in buf until one does not. Nothing is held when
// it returns. No other goroutine may write to c during the call.
func (c *coalescingConn) coalesceWrites(buf []byte, write func() error) error {
	c.held = buf[:0]
	err := write()
	held := c.held
	c.held = nil
	if err == nil && len(held) > 0 {
		if _, err = c.TCPConn.Write(held); err != nil {
			_ = c.Close() // net/http took those bytes as written, so it would continue after a gap
		}
	}
	return err
}

func (c *coalescingConn) Write(p []byte) (int, error) {
	heldSize := len(c.held)
	switch {
	case len(p) <= cap(c.held)-heldSize:
		c.held = append(c.held, p...)
		return len(p), nil
	case heldSize == 0:
		return c.TCPConn.Write(p)
	}
	buffers := net.Buffers{c.held, p}
	c.held = c.held[:0]
	n, err := buffers.WriteTo(c.TCPConn)
	return max(int(n)-heldSize, 0), err
}
