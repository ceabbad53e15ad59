package gateway

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

func openCoalescingConn(t *testing.T) (server *coalescingConn, client net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if client, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	accepted, err := CoalesceWrites(listener).Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { accepted.Close() })
	return findCoalescingConn(AddConnToContext(t.Context(), accepted)), client
}

func TestCoalescedWritesArriveInOrderWithoutAFurtherWrite(t *testing.T) {
	server, client := openCoalescingConn(t)
	random := rand.NewChaCha8([32]byte{})
	for _, sizes := range [][]int{{}, {5}, {8}, {9}, {8, 1}, {3, 3, 3}, {8, 100, 2}, {100, 100}, {0, 8, 0}} {
		var expected []byte
		err := server.coalesceWrites(make([]byte, 8), func() error {
			for _, size := range sizes {
				p := make([]byte, size)
				_, _ = random.Read(p)
				expected = append(expected, p...)
				if n, err := server.Write(p); n != size || err != nil {
					t.Fatalf("wrote %d of %d bytes: %v", n, size, err)
				}
			}
			return nil
		})
		actual := make([]byte, len(expected))
		if _, readErr := io.ReadFull(client, actual); err != nil || readErr != nil || !bytes.Equal(actual, expected) {
			t.Fatalf("%v: got %x (%v, %v), expected %x", sizes, actual, err, readErr, expected)
		}
	}
}

func TestFailureToSendHeldBytesClosesTheConnection(t *testing.T) {
	server, client := openCoalescingConn(t)
	_ = server.SetWriteDeadline(time.Unix(1, 0))
	err := server.coalesceWrites(make([]byte, 8), func() error {
		_, err := server.Write([]byte("held"))
		return err
	})
	if received, readErr := io.ReadAll(client); err == nil || len(received) > 0 || readErr != nil {
		t.Errorf("got the error %v, and the client read %q (%v)", err, received, readErr)
	}
}
