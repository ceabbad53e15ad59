package test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	neturl "net/url"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	h "mcp-guardian/test/harness"
)

func TestEndpointIsDiscoveredFromBaseURL(t *testing.T) {
	t.Parallel()
	base := func(kind h.ServerKind) string {
		url := h.NewServer(t, kind).URL
		base, _, _ := strings.CutLast(url, "/")
		return base
	}
	// This server does not support initialize, and responds in the body of each POST.
	plain := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch m, err := jsonrpc.Parse(body, rawjson.Limits{}); {
		case err != nil || r.URL.Path != "/message":
			http.NotFound(w, r)
		case m.Method == "tools/call":
			fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult("hi")))
		default:
			_, _ = w.Write(jsonrpc.NewError(m.ID.Raw(), -32601, "no such method", nil).Bytes())
		}
	})
	g := h.StartGateway(t, fmt.Sprintf("servers: {mcp: {url: %s}, sse: {url: %s/}, message: {url: %s}, none: {url: %s}}",
		base(h.Streamable), base(h.SSE), plain, h.StartHTTPServer(t, http.NotFound)))
	for _, id := range []string{"mcp", "sse", "message"} {
		if r := g.CallTool(id, "", "echo", `{"text":"hi"}`); r.Text() != "hi" {
			t.Errorf("%s: %v", id, r)
		}
		g.WaitForLog("server=" + id + " path=/" + id)
	}
	if r := g.CallTool("none", "", "echo", `{}`); !strings.Contains(r.Body, "no MCP endpoint") {
		t.Errorf("got %v", r)
	}
}

func TestUnreachableServerFailsOnlyItsOwnCalls(t *testing.T) {
	t.Parallel()
	dead := "http://" + h.FindFreeAddress(t)
	g := h.StartGateway(t, fmt.Sprintf("servers: {up: {%s}, http: {url: %s/mcp}, sse: {url: %[2]s/sse}, base: {url: %[2]s}, cmd: {command: no-such-program}}",
		h.NewServer(t, h.Streamable).Keys, dead))
	for id, says := range map[string]string{"http": "refused", "sse": "refused", "base": "refused", "cmd": "did not start"} {
		for _, r := range []*h.Reply{g.CallTool(id, "", "echo", `{}`), h.PostMessage(t, g.Endpoint(id), h.InitializeRequest)} {
			if r.ErrorCode() != -31004 || !strings.Contains(r.Body, says) || strings.Contains(r.Body, "127.0.0.1") {
				t.Errorf("%s: %v", id, r)
			}
		}
		g.WaitForRecord(id, func(r audit.Record) bool { return r.ServerID == id && r.Tool == "echo" && r.Outcome == "failed" })
	}
	if r := g.CallTool("up", "", "echo", `{"text":"hi"}`); r.Text() != "hi" {
		t.Errorf("got %v", r)
	}
}

func TestAFailingHealthCheckStopsCallsUntilItPasses(t *testing.T) {
	t.Parallel()
	var status atomic.Int32
	status.Store(http.StatusServiceUnavailable)
	health := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != "" {
			t.Error("the server's secret went to another origin")
		}
		w.WriteHeader(int(status.Load()))
	})
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+", headers: {X-Key: k}, health-check-url: "+health+", health-check-interval: 20ms}}")
	await := func(state string) {
		h.WaitUntil(t, state, func() bool { return strings.Contains(g.GetAdmin("/api/servers").Body, `"state":"`+state+`"`) })
	}
	await("DOWN")
	if r := g.CallTool("db", "", "echo", `{}`); r.Status != http.StatusServiceUnavailable || !strings.Contains(r.Body, "is down") || server.ReceivedText() != "" {
		t.Errorf("got %v, and the server saw %q", r, server.ReceivedText())
	}
	status.Store(http.StatusOK)
	await("UP")
	if r := g.CallTool("db", "", "echo", `{"text":"hi"}`); r.Text() != "hi" {
		t.Errorf("got %v", r)
	}
}

func TestPossiblyExecutedCallIsNotRetried(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		if m.Params.Get("name").EqualsString("hang up") {
			calls.Add(1)
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, h.FormatResponse(m, `{}`))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}")
	for _, endpoint := range []string{g.Endpoint("db"), g.Endpoint("db") + "/message"} {
		h.PostMessage(t, endpoint, h.FormatToolCall("1", "warm the connection", `{}`))
		r := h.PostMessage(t, endpoint, h.FormatToolCall("2", "hang up", `{}`), "Idempotency-Key: 1")
		if n := calls.Swap(0); n != 1 || !strings.Contains(r.Body, "may or may not have run") {
			t.Errorf("sent %d times: %v", n, r)
		}
	}
}

func TestATokenThatTheServerRefusesIsReplaced(t *testing.T) {
	t.Parallel()
	var issued atomic.Int32
	provider := h.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":3600}`, issued.Add(1))
	})
	url := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, m *jsonrpc.Message) {
		if r.Header.Get("Authorization") == "Bearer token-1" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, h.FormatResponse(m, `{}`))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+", credential: {type: client-credentials, token-url: "+provider+", client-id: gw, client-secret: s}}}")
	h.WaitUntil(t, "a call to succeed", func() bool { return !g.CallTool("db", "", "echo", `{}`).IsError() })
	if issued.Load() != 2 {
		t.Errorf("%d tokens were fetched", issued.Load())
	}
}

func TestUnresponsiveCallTimesOutAndIsCancelled(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\nlimits: {silence-timeout: 2s}")
	r := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "wait", `{"text":"x"}`), h.OpenSession(t, g.Endpoint("db"))...)
	if r.ErrorCode() != -31005 {
		t.Errorf("got %v", r)
	}
	server.WaitForReceivedText(t, "cancelled: x")
	g.WaitForRecord("the timeout", func(r audit.Record) bool { return r.Outcome == "timeout" })
}

func TestUpstreamRequestsAreRestrictedToServerOrigin(t *testing.T) {
	t.Parallel()
	elsewhere := h.StartHTTPServer(t, func(http.ResponseWriter, *http.Request) { t.Error("the gateway went to another origin") })
	url := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/away":
			http.Redirect(w, r, elsewhere, http.StatusTemporaryRedirect)
		case "/near":
			http.Redirect(w, r, "/near/", http.StatusTemporaryRedirect)
		case "/sse":
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "event: endpoint\ndata: %s/message\n\n", elsewhere)
		default:
			fmt.Fprint(w, `{"jsonrpc":"2.0","id":"hello","result":{}}`)
		}
	})
	g := h.StartGateway(t, fmt.Sprintf("servers: {away: {url: %s/away}, near: {url: %[1]s/near}, sse: {url: %[1]s/sse}}", url))
	for id, expected := range map[string]string{"away": "redirect", "near": `"result"`, "sse": "another origin"} {
		if r := h.PostMessage(t, g.Endpoint(id), h.InitializeRequest); !strings.Contains(r.Body, expected) {
			t.Errorf("%s: %v", id, r)
		}
	}
}

func TestListenerAndUpstreamTLS(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"hello","result":{}}`)
	}))
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	dir := t.TempDir()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	h.WriteFile(t, dir, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	h.WriteFile(t, dir, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	g := h.StartGatewayIn(t, dir, fmt.Sprintf(`
		tls: {cert: cert.pem, key: key.pem}
		admin: {listen: "127.0.0.1:0", tls: {cert: cert.pem, key: key.pem}}
		servers:
			mutual: {url: %s/mcp, tls: {ca: cert.pem, cert: cert.pem, key: key.pem}}
			nameless: {url: %[1]s/mcp, tls: {ca: cert.pem}}
			untrusted: {url: %[1]s/mcp}`, server.URL))
	h.WriteFile(t, dir, "key.pem", "half renewed") // the last valid certificate stays in use
	for url, expected := range map[string]string{
		g.Endpoint("mutual"): `"result"`, g.Endpoint("nameless"): "-31004", g.Endpoint("untrusted"): "not trusted", g.AdminURL + "/api/reload": "Bearer",
	} {
		resp, err := server.Client().Post(url, "application/json", strings.NewReader(h.InitializeRequest))
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		if resp.Body.Close(); resp.TLS == nil || !strings.Contains(string(body), expected) {
			t.Errorf("%s: %s, expected %s", url, body, expected)
		}
	}
}

func TestASingleCallWorksWithAServerOfTheNewestRevisionOnly(t *testing.T) {
	t.Parallel()
	modern := h.NewServer(t, h.Streamable)
	target, _ := neturl.Parse(modern.URL)
	proxy := httputil.NewSingleHostReverseProxy(&neturl.URL{Scheme: "http", Host: target.Host})
	url := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Protocol-Version") != "2026-07-28" {
			http.Error(w, "unsupported", http.StatusBadRequest)
			return
		}
		proxy.ServeHTTP(w, r)
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"/mcp}}")
	if r := g.CallTool("db", "", "secret", `{}`); r.Text() != "mail "+h.Marker {
		t.Errorf("got %v", r)
	}
	if r := h.PostMessage(t, g.Endpoint("db")+"/message", `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`); !r.Result.Get("tools").Exists() {
		t.Errorf("got %v", r)
	}
}

func TestProgressIsForwardedBeforeUpstreamAcknowledges(t *testing.T) {
	t.Parallel()
	events, release := make(chan string), make(chan struct{})
	url := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch m, err := jsonrpc.Parse(body, rawjson.Limits{}); {
		case err != nil:
			w.Header().Set("Content-Type", "text/event-stream")
			for next := "/message\nevent: endpoint"; r.Context().Err() == nil; {
				fmt.Fprintf(w, "data: %s\n\n", next)
				w.(http.Flusher).Flush()
				select {
				case next = <-events:
				case <-r.Context().Done():
				}
			}
		case m.Method == "tools/call":
			events <- `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":7,"progress":1}}`
			select {
			case <-release:
				events <- h.FormatResponse(m, h.FormatTextResult("done"))
			case <-r.Context().Done():
			}
		case m.Kind == jsonrpc.Request:
			events <- h.FormatResponse(m, `{}`)
		}
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"/sse}}\nlimits: {silence-timeout: 10s}")
	call := h.FormatRequest("1", "tools/call", `{"name":"x","_meta":{"progressToken":7}}`)
	stream := h.OpenStream(t, http.MethodPost, g.Endpoint("db"), call, h.OpenSession(t, g.Endpoint("db"))...)
	if e := stream.NextMessage(); e.Method != "notifications/progress" {
		t.Fatalf("first came %s", e.Data)
	}
	close(release)
	if e := stream.NextMessage(); !strings.Contains(e.Data, "done") {
		t.Errorf("then came %s", e.Data)
	}
}
