package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// startUpload sends the headers of a sessionless POST of contentLength bytes to the server "db".
func startUpload(t *testing.T, g *h.Gateway, contentLength int) net.Conn {
	t.Helper()
	endpoint, _ := url.Parse(g.Endpoint("db") + "/message")
	conn, err := net.Dial("tcp", endpoint.Host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n", endpoint.Path, endpoint.Host, contentLength)
	return conn
}

func TestOverlappingUploadsStillRunInParallel(t *testing.T) {
	t.Parallel()
	const uploadCount, minConcurrency = 40, 4
	var runningCount atomic.Int32
	serverURL := h.StartMockServer(t, func(_ http.ResponseWriter, _ *http.Request, _ *jsonrpc.Message) {
		runningCount.Add(1)
		<-t.Context().Done()
	})
	g := h.StartGateway(t, "servers: {db: {url: "+serverURL+"}}\n"+
		"limits: {request-size: 1MiB, message-size: 1MiB, bytes-in-flight: 16MiB, values: 1000}")
	body := h.FormatToolCall("1", "load", `{"text":"`+strings.Repeat("word ", 80_000)+`"}`)
	resume := make(chan struct{})
	for range uploadCount {
		conn := startUpload(t, g, len(body))
		go func() {
			_, _ = io.WriteString(conn, body[:len(body)-1])
			<-resume
			_, _ = io.WriteString(conn, body[len(body)-1:])
		}()
	}
	h.WaitUntil(t, "the uploads to fill the budget", func() bool { return getBytesInFlight(g) > 8<<20 })
	close(resume)
	h.WaitUntil(t, "several calls to run at once", func() bool { return runningCount.Load() >= minConcurrency })
}

func TestUploadThatSendsSingleBytesTimesOut(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+startAcceptingServer(t)+"}}\nlimits: {client-timeout: 500ms}")
	conn := startUpload(t, g, 1<<20)
	h.WaitUntil(t, "the gateway to respond", func() bool {
		_, _ = io.WriteString(conn, " ")
		_ = conn.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
		byteCount, _ := conn.Read(make([]byte, 1))
		return byteCount > 0
	})
}

func TestListenRequestThatNeedsALargeLeaseIsRefused(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+startAcceptingServer(t)+"}}")
	params := `{"notifications":{},"_meta":{` + statelessMeta + `}` + strings.Repeat(" ", 200<<10) + `}`
	reply := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "subscriptions/listen", params))
	if reply.ErrorCode() != -31003 || !strings.Contains(reply.Body, "Split it") {
		t.Errorf("got %v", reply)
	}
}
