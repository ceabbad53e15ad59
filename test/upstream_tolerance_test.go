package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/test/audittest"
	h "mcp-guardian/test/harness"
)

// readRequestMessage returns the JSON-RPC message in the body of r, or an empty one.
func readRequestMessage(r *http.Request) *jsonrpc.Message {
	body, _ := io.ReadAll(r.Body)
	message, err := jsonrpc.Parse(body, rawjson.Limits{})
	if err != nil {
		return new(jsonrpc.Message)
	}
	return message
}

// startSingleSessionSSEServer starts an HTTP+SSE server for one session, which sets the cookie replica=a on its stream.
// getEvents returns the text that it sends on that stream for a request.
func startSingleSessionSSEServer(t *testing.T, getEvents func(r *http.Request, request *jsonrpc.Message) string) string {
	t.Helper()
	events := make(chan string, 1)
	return h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			if message := readRequestMessage(r); message.Kind == jsonrpc.Request {
				events <- getEvents(r, message)
			}
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Set-Cookie", "replica=a")
		for next := "event: endpoint\ndata: /message\n\n"; r.Context().Err() == nil; {
			fmt.Fprint(w, next)
			w.(http.Flusher).Flush()
			select {
			case next = <-events:
			case <-r.Context().Done():
			}
		}
	}) + "/sse"
}

func TestHeartbeatEventsAreDropped(t *testing.T) {
	t.Parallel()
	getEvents := func(_ *http.Request, request *jsonrpc.Message) string {
		return "data: {\"type\":\"heartbeat\"}\n\ndata: ping\n\nevent: message\ndata: {\"type\":\"heartbeat\",\"id\":1}\n\n" +
			"data: [PING]\n\ndata: " + h.FormatResponse(request, h.FormatTextResult("done")) + "\n\n"
	}
	streamableURL := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, request *jsonrpc.Message) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, getEvents(r, request))
	})
	g := h.StartGateway(t, fmt.Sprintf("servers: {streamable: {url: %s}, sse: {url: %s}}", streamableURL, startSingleSessionSSEServer(t, getEvents)))
	for _, reply := range []*h.Reply{
		h.PostMessage(t, g.Endpoint("streamable"), h.FormatToolCall("1", "pay", `{}`)),
		g.CallTool("streamable", "", "pay", `{}`),
		g.CallTool("sse", "", "pay", `{}`),
	} {
		if reply.Text() != "done" || strings.Count(reply.Body, "data:") > 1 {
			t.Errorf("got %v, expected only the result", reply)
		}
	}
}

func TestAStreamableReplyWithAStringIDIsMatched(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, request *jsonrpc.Message) {
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":"%s","result":%s}`, request.ID.Raw(), h.FormatTextResult("done"))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}")
	if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("7", "pay", `{}`)); reply.Text() != "done" || string(reply.ID.Raw()) != "7" {
		t.Errorf("got %v, expected the result with the id 7", reply)
	}
}

func TestA400ForAnUnknownSessionBecomes404(t *testing.T) {
	t.Parallel()
	var restartCount atomic.Int32
	url := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		sessionID := fmt.Sprint("session-", restartCount.Load())
		switch message := readRequestMessage(r); {
		case message.Method == "initialize":
			w.Header().Set("Mcp-Session-Id", sessionID)
			fmt.Fprint(w, h.FormatResponse(message, `{"protocolVersion":"2025-11-25"}`))
		case r.Header.Get("Mcp-Session-Id") != sessionID:
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No valid session ID provided"}}`)
		case message.Params.Get("name").EqualsString("malformed"):
			http.Error(w, "session argument is malformed", http.StatusBadRequest)
		case message.Kind == jsonrpc.Request:
			fmt.Fprint(w, h.FormatResponse(message, h.FormatTextResult("done")))
		}
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"/mcp}}")
	endpoint := g.Endpoint("db")
	session := h.OpenSession(t, endpoint)
	g.CallTool("db", "", "echo", `{}`)
	if reply := h.PostMessage(t, endpoint, h.FormatToolCall("1", "malformed", `{}`), session...); reply.Status != http.StatusBadRequest {
		t.Errorf("a 400 in a live session became %v", reply)
	}
	restartCount.Add(1)
	for method, body := range map[string]string{http.MethodPost: h.FormatToolCall("2", "echo", `{}`), http.MethodGet: "", http.MethodDelete: ""} {
		// Go clients start a new session only if the 404 holds no JSON-RPC error.
		if reply := h.DoRequest(t, method, endpoint, body, session...); reply.Status != http.StatusNotFound || reply.IsError() {
			t.Errorf("%s after the restart: %v", method, reply)
		}
	}
	if reply := g.CallTool("db", "", "echo", `{}`); reply.Text() != "done" {
		t.Errorf("a single call after the restart: %v", reply)
	}
}

// startIdleTimeoutServer starts a server that drops a request on a connection that was idle for idleTimeout,
// which is what a client sees when its request races with the server's close.
func startIdleTimeoutServer(t *testing.T, idleTimeout time.Duration, keepAlive string) string {
	t.Helper()
	type lastUseKey struct{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lastUse := r.Context().Value(lastUseKey{}).(*time.Time)
		if !lastUse.IsZero() && time.Since(*lastUse) >= idleTimeout {
			panic(http.ErrAbortHandler)
		}
		*lastUse = time.Now()
		if keepAlive != "" {
			w.Header().Set("Keep-Alive", keepAlive)
		}
		fmt.Fprint(w, h.FormatResponse(readRequestMessage(r), h.FormatTextResult("done")))
	}))
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, lastUseKey{}, new(time.Time))
	}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL + "/mcp"
}

func TestAnIdleConnectionIsNotReusedAfterTheServersTimeout(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		idleTimeout         time.Duration
		keepAlive, settings string
	}{
		"hint":    {time.Second, "timeout=1, max=100", ""},
		"default": {2 * time.Second, "", ""},
		"setting": {time.Second, "", ", connection-idle-timeout: 100ms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := h.StartGateway(t, "servers: {db: {url: "+startIdleTimeoutServer(t, c.idleTimeout, c.keepAlive)+c.settings+"}}")
			for _, idleTime := range []time.Duration{0, 0, c.idleTimeout} {
				time.Sleep(idleTime) // the idle time is the input of this test
				if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "pay", `{}`)); reply.Text() != "done" {
					t.Errorf("after %v idle: %v", idleTime, reply)
				}
			}
		})
	}
}

func TestTimeoutsAreAnOutageAndA4xxIsNot(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, request *jsonrpc.Message) {
		switch request.Params.Get("name").Str() {
		case "forbidden":
			w.WriteHeader(http.StatusForbidden)
		case "unavailable":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "hang":
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			fmt.Fprint(w, h.FormatResponse(request, `{}`))
		}
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\nlimits: {silence-timeout: 1s}")
	for _, step := range []struct {
		request    string
		expectedUp float64
	}{
		{h.FormatToolCall("1", "echo", `{}`), 1},
		{h.FormatToolCall("2", "forbidden", `{}`), 1},
		{h.FormatToolCall("3", "hang", `{}`), 0},
		{h.Initialized, 0}, // accepting a notification is not an answer
		{h.FormatToolCall("4", "echo", `{}`), 1},
		{h.FormatToolCall("5", "unavailable", `{}`), 0},
	} {
		h.PostMessage(t, g.Endpoint("db"), step.request)
		if up := audittest.GetMetric(g, `guardian_upstream_up{server="db"}`); up != step.expectedUp {
			t.Errorf("guardian_upstream_up is %v after %s, expected %v", up, step.request, step.expectedUp)
		}
	}
}
