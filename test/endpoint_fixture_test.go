package test

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	h "mcp-guardian/test/harness"
)

// startFilteringProxy relays to server, and answers with the status that selectStatus returns unless that is 0.
func startFilteringProxy(t *testing.T, server *h.Server, selectStatus func(r *http.Request, body string) int) (keys string) {
	t.Helper()
	target, _ := url.Parse(strings.TrimSuffix(server.URL, "/mcp"))
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	return "url: " + h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if status := selectStatus(r, string(body)); status != 0 {
			w.WriteHeader(status)
			return
		}
		proxy.ServeHTTP(w, r)
	}) + "/mcp"
}

// startSingleRevisionServer starts a server that accepts only the revision of mode.
func startSingleRevisionServer(t *testing.T, mode h.ClientMode) *h.Server {
	t.Helper()
	server := h.NewServer(t, h.Streamable)
	server.Keys = restrictRevision(t, server, mode)
	return server
}

func restrictRevision(t *testing.T, server *h.Server, mode h.ClientMode) (keys string) {
	t.Helper()
	return startFilteringProxy(t, server, func(r *http.Request, _ string) int {
		if isSessionless := r.Header.Get("Mcp-Protocol-Version") == string(h.Stateless); isSessionless != (mode == h.Stateless) {
			return http.StatusBadRequest
		}
		return 0
	})
}

// startScriptedMember starts a server with one revision that answers each method with results[method], and others with -32601.
func startScriptedMember(t *testing.T, results map[string]string) (keys string) {
	t.Helper()
	return "url: " + h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, err := jsonrpc.Parse(body, rawjson.Limits{})
		if err != nil || m.Kind != jsonrpc.Request {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		result, isKnown := results[m.Method+m.Params.Get("cursor").Str()]
		if !isKnown {
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no such method"}}`, m.ID.Raw())
			return
		}
		received := fmt.Sprintf("%s %s %s", m.Params.Raw(), r.Header["Mcp-Name"], r.Header["Mcp-Param-Region"])
		fmt.Fprint(w, h.FormatResponse(m, strings.ReplaceAll(result, "$received", h.EncodeJSON(received))))
	}) + "/mcp"
}

const (
	initializeResult = `{"protocolVersion":"2025-11-25","capabilities":{}}`
	discoverResult   = `{"supportedVersions":["2026-07-28"],"capabilities":{}}`
	receivedResult   = `{"content":[{"type":"text","text":$received}]}`
)

// An endpointClient posts raw requests in a session.
type endpointClient struct {
	t       *testing.T
	url     string
	headers []string
}

func openEndpoint(t *testing.T, url, token string) *endpointClient {
	t.Helper()
	headers := append(h.FormatBearerHeader(token), "Mcp-Protocol-Version: 2025-11-25")
	return &endpointClient{t, url, h.OpenSession(t, url, headers...)}
}

func (c *endpointClient) sendRequest(method, params string) *h.Reply {
	c.t.Helper()
	return h.PostMessage(c.t, c.url, h.FormatRequest("1", method, params), c.headers...)
}

func (c *endpointClient) callTool(name, arguments string) *h.Reply {
	c.t.Helper()
	return h.PostMessage(c.t, c.url, h.FormatToolCall("1", name, arguments), c.headers...)
}

// listToolNames returns the names in tools/list, separated by spaces.
func (c *endpointClient) listToolNames() string {
	c.t.Helper()
	var names []string
	for tool := range c.sendRequest("tools/list", "{}").Result.Get("tools").Elements() {
		names = append(names, tool.Get("name").Str())
	}
	return strings.Join(names, " ")
}

// postSessionless posts a request of revision 2026-07-28. members is "" or JSON members of params that end in a comma.
func postSessionless(t *testing.T, url, method, name, members string) *h.Reply {
	t.Helper()
	const meta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	return h.PostMessage(t, url, h.FormatRequest("1", method, "{"+members+meta+"}"),
		"Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: "+method, "Mcp-Name: "+name)
}

func assertBodyContains(t *testing.T, reply *h.Reply, expected ...string) {
	t.Helper()
	for _, text := range expected {
		if !strings.Contains(reply.Body, text) {
			t.Errorf("expected %s in %d %s", text, reply.Status, reply.Body)
		}
	}
}
