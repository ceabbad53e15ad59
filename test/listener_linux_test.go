package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	h "mcp-guardian/test/harness"
)

// shutDownListener makes accept fail on the listening socket that g has bound for url.
func shutDownListener(t *testing.T, g *h.Gateway, url string) {
	t.Helper()
	process, err := unix.PidfdOpen(g.Cmd.Process.Pid, 0)
	if err != nil {
		t.Skipf("pidfd_open is unavailable: %v", err)
	}
	defer unix.Close(process)
	const maxDescriptor = 128
	for descriptor := range maxDescriptor {
		socket, err := unix.PidfdGetfd(process, descriptor, 0)
		if errors.Is(err, unix.EBADF) {
			continue
		} else if err != nil {
			t.Skipf("pidfd_getfd is unavailable: %v", err)
		}
		defer unix.Close(socket)
		address, _ := unix.Getsockname(socket)
		listening, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		if inet, ok := address.(*unix.SockaddrInet4); ok && listening == 1 && strings.HasSuffix(url, fmt.Sprint(":", inet.Port)) {
			if err := unix.Shutdown(socket, unix.SHUT_RD); err != nil {
				t.Fatal(err)
			}
			return
		}
	}
	t.Fatalf("the gateway has no listening socket for %s", url)
}

func TestTheGatewayExitsWhenAListenerFails(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.PlainJSON).Keys+"}}")
	shutDownListener(t, g, g.URL)
	if exitCode := g.Wait(); exitCode <= 0 || !strings.Contains(g.Log(), "the listener on 127.0.0.1:") {
		t.Errorf("exit code %d, expected a failure that names the listener", exitCode)
	}
}
