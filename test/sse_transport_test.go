package test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	h "mcp-guardian/test/harness"
)

// openSSESession opens an HTTP+SSE session and returns its stream and message endpoint.
func openSSESession(t *testing.T, g *h.Gateway) (stream *h.Stream, endpoint string) {
	t.Helper()
	stream = h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "")
	endpoint = g.URL + stream.Next().Data
	h.PostMessage(t, endpoint, h.InitializeRequest)
	stream.NextMessage()
	h.PostMessage(t, endpoint, h.Initialized)
	return stream, endpoint
}

func TestARefusedNotificationIsNotAnsweredOnTheStream(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Streamable).Keys+"}}\n"+h.DropRule)
	stream, endpoint := openSSESession(t, g)
	if r := h.PostMessage(t, endpoint, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"drop"}}`); r.Status != http.StatusBadRequest || r.ErrorCode() != -32602 {
		t.Errorf("the POST got %v", r)
	}
	h.PostMessage(t, endpoint, h.FormatRequest("1", "ping", "{}"))
	if e := stream.NextMessage(); !e.Result.Exists() {
		t.Errorf("the stream got %s", e.Data)
	}
}

func TestInterruptedSSECallReceivesAnError(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\nlimits: {drain-timeout: 10ms}")
	stream, endpoint := openSSESession(t, g)
	h.PostMessage(t, endpoint, h.FormatToolCall("1", "wait", `{"text":"x"}`))
	server.WaitForReceivedText(t, "waiting: x")
	g.Stop()
	if e := stream.NextMessage(); e.ErrorCode() != -31006 {
		t.Errorf("got %s", e.Data)
	}
}

func TestNonReadingSSEClientGetsBackpressure(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Streamable).Keys+"}}\n"+h.DropRule+
		"\nlimits: {request-size: 1MiB, message-size: 1MiB, bytes-in-flight: 1MiB}")
	stream, endpoint := openSSESession(t, g)
	ids := []string{"1", `"` + strings.Repeat("x", 200<<10) + `"`} // the long one soon fills the socket
	for i, held := 0, false; !held; i++ {
		if i == 1000 {
			t.Fatal("the gateway takes on ever more answers that it cannot deliver")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err := h.TryRequest(ctx, http.MethodPost, endpoint, h.FormatToolCall(ids[i%2], "drop", `{}`))
		cancel()
		held = err != nil
	}
	stream.Close()
	h.WaitUntil(t, "the bytes to be released", func() bool { return strings.Contains(g.GetAdmin("/api/status").Body, `"bytesInFlight":0,`) })
}
