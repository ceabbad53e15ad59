package test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func compressGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	fmt.Fprint(w, text)
	w.Close()
	return out.String()
}

func TestEveryUpstreamResponseFormatIsInspected(t *testing.T) {
	t.Parallel()
	const (
		reply  = `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"` + h.Secret + `"}]}}`
		events = "text/event-stream"
		failed = "-31004"
	)
	cases := map[string]struct {
		status              int
		contentType, coding string
		body                string
		expectedStatus      int
		expected            string
	}{
		"charset":        {200, "application/json;charset=UTF-8", "", reply, 200, h.Marker},
		"letter case":    {200, "Application/JSON", "", reply, 200, h.Marker},
		"mislabelled":    {200, "text/plain", "", reply, 200, h.Marker},
		"created":        {201, "application/json", "", reply, 201, h.Marker},
		"BOM":            {200, "application/json", "", "\uFEFF" + reply, 200, h.Marker},
		"as a batch":     {200, "application/json", "", "[" + reply + "]", 200, h.Marker},
		"endless batch":  {200, "application/json", "", "[" + strings.Repeat("0,", 100) + reply + "]", 200, "messages in a batch"},
		"lone surrogate": {200, "application/json", "", strings.Replace(reply, `"text":"`, `"text":"\ud83d `, 1), 200, `\ud83d ` + h.Marker},
		"gzip":           {200, "application/json", "gzip", compressGzip(reply), 200, h.Marker},
		"gzip bomb":      {200, "application/json", "gzip", compressGzip(strings.Repeat(" ", 2<<20) + reply), 200, "limits.message-size"},
		"brotli":         {200, "application/json", "br", reply, 200, failed},
		"too deep":       {200, "application/json", "", `{"id":1,"result":` + strings.Repeat("[", 300), 200, "nesting"},
		"NaN":            {200, events, "", `data: {"id":1,"result":{"x":NaN,"y":"` + h.Secret + "\"}}\n\n", 200, failed},
		"events as JSON": {200, "application/json", "", "data: " + reply + "\n\n", 200, failed},
		"JSON as events": {200, events, "", reply, 200, failed},
		"another's id":   {200, "application/json", "", strings.Replace(reply, `"id":1`, `"id":2`, 1), 200, failed},
		"split data":     {200, "Text/Event-Stream; charset=utf-8", "", "data:" + strings.Replace(reply, ",", ",\r\ndata:", 2) + "\r\r", 200, h.Marker},
		"priming event":  {200, events, "", "id: e1\nretry: 70\ndata:\n\nid: e2\ndata: " + reply + "\n\n", 200, "id: e1\nretry: 70\ndata: \n\nevent: message\nid: e2\n"},
		"comment":        {200, events, "", ": for " + h.Secret + "\n\ndata: " + reply + "\n\n", 200, ": for " + h.Marker + "\n"},
		"other event":    {200, events, "", "event: note\ndata: " + h.Secret + "\n\ndata: " + reply + "\n\n", 200, "event: note\ndata: " + h.Marker},
		"404 page":       {404, "text/html", "", "<p>" + h.Secret, 404, "<p>" + h.Marker},
		"empty 405":      {405, "", "", "", 405, ""},
		"empty gzip":     {405, "", "gzip", "", 405, ""},
		"400 error":      {400, "application/json", "", `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"` + h.Secret + `"}}`, 400, h.Marker},
		"500 page":       {500, "application/json", "", `{"error":"` + h.Secret + `"}`, 200, h.Marker},
		"challenge":      {401, "text/plain", "", h.Secret, 200, "refused the gateway's credential"},
	}
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		c := cases[m.Params.Get("name").Str()]
		for name, value := range map[string]string{
			"Content-Type": c.contentType, "Content-Encoding": c.coding, "Content-Length": strconv.Itoa(len(c.body)),
			"WWW-Authenticate": "Bearer", "Set-Cookie": "a=b", "X-Debug": h.Secret,
		} {
			w.Header().Set(name, value)
		}
		w.WriteHeader(c.status)
		fmt.Fprint(w, c.body)
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\nlimits: {message-size: 1MiB}")
	for name, c := range cases {
		r := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", name, `{}`))
		if r.Status != c.expectedStatus || !strings.Contains(r.Body, c.expected) || strings.Contains(r.Body, h.Secret) {
			t.Errorf("%s: got %v, expected %d with %q", name, r, c.expectedStatus, c.expected)
		}
		for _, header := range []string{"WWW-Authenticate", "Set-Cookie", "X-Debug", "Content-Encoding"} {
			if r.Header.Get(header) != "" {
				t.Errorf("%s: the server's %s reached the client", name, header)
			}
		}
		g.WaitForRecord(name, func(r audit.Record) bool { return r.Tool == name })
	}
}

func TestRequestIDsArePreservedExactly(t *testing.T) {
	t.Parallel()
	// Like JavaScript, this server reads every number as a float.
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, strings.Replace(h.FormatResponse(m, `{}`), "9007199254740993", "9007199254740992", 1))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}, cmd: {"+h.NewServer(t, h.Stdio).Keys+"}}\n"+h.DropRule)
	for _, id := range []string{`0`, `"0"`, `9007199254740993`, `-1.0`, `"` + h.Secret + `"`} {
		for _, endpoint := range []string{g.Endpoint("db"), g.Endpoint("db") + "/message", g.Endpoint("cmd") + "/message"} {
			for text, denied := range map[string]bool{"keep": false, "drop": true} {
				r := h.PostMessage(t, endpoint, h.FormatToolCall(id, "echo", `{"text":"`+text+`"}`))
				if string(r.ID.Raw()) != id || r.IsError() != denied || r.Status != http.StatusOK {
					t.Errorf("%s at %s: %v", id, endpoint, r)
				}
			}
		}
	}
}

func TestInvalidRequestIsRejectedAuditedAndNotForwarded(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		reached.Add(1)
		fmt.Fprint(w, h.FormatResponse(m, `{}`))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}, off: {url: "+url+", enabled: false}}\n"+h.DropRule)
	call := func(arguments string) string { return h.FormatToolCall("7", "echo", arguments) }
	modern := h.FormatRequest("7", "tools/call", `{"name":"echo","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}`)
	const version = "MCP-Protocol-Version: 2026-07-28"
	for i, c := range []struct {
		server, body string
		headers      []string
		status, code int
		id, says     string
	}{
		{"db", `{"jsonrpc":`, nil, 400, -32700, "null", "byte 11"},
		{"db", ``, nil, 400, -32700, "null", "expected a value"},
		{"db", `[]`, nil, 400, -32600, "null", "empty"},
		{"db", call(`{"a":"x","a":"drop"}`), nil, 400, -32600, "7", "twice"},
		{"db", call(`{"sql":"x","SQL":"y"}`), nil, 400, -32600, "7", "letter case"},
		{"db", call(`"{}"`), nil, 400, -32600, "7", "object"},
		{"db", h.FormatRequest("7", "tools/call", `{"name":"a","Name":"b"}`), nil, 400, -32600, "7", `"name"`},
		{"db", h.FormatRequest("7", "tools/call", `{"name":["a"]}`), nil, 400, -32600, "7", "string"},
		{"db", h.FormatRequest("7", "Tools/Call ", `{"name":"drop"}`), nil, 400, -32600, "7", `"tools/call"`},
		{"db", call(`{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`), nil, 400, -31003, "7", "nesting"},
		{"db", call(`{"a":[` + strings.Repeat("{},", 200_000) + `0]}`), nil, 400, -31003, "7", "values"},
		{"db", call(`{"a":1e999999}`), nil, 400, -31003, "7", "exponent"},
		{"db", call(`{"a":` + strings.Repeat("9", 101) + `}`), nil, 400, -31003, "7", "digits"},
		{"db", "[" + strings.Repeat(call(`{}`)+",", 100) + call(`{}`) + "]", nil, 400, -31003, "null", "batch"},
		{"db", `{"method":"ping","params":{"a":"` + strings.Repeat("x", 16<<20) + `"},"jsonrpc":"2.0","id":7}`, nil, 413, -31003, "7", "16 MiB"},
		{"db", compressGzip(call(`{}`)), []string{"Content-Encoding: gzip"}, 415, -32600, "null", "compressed"},
		{"db", call(`{"a":"drop"}`), []string{"Content-Type: text/plain"}, 200, -32602, "7", "administrators"},
		{"db", "\uFEFF" + call(`{"a":"drop"}`) + "\r\n", []string{"Content-Type: application/x-www-form-urlencoded"}, 200, -32602, "7", "administrators"},
		{"db", modern, []string{version, "Mcp-Method: tools/call", "Mcp-Name: other"}, 400, -32020, "7", "Mcp-Name"},
		{"db", modern, []string{version, "Mcp-Method: ping", "Mcp-Name: echo"}, 400, -32020, "7", "Mcp-Method"},
		{"db", modern, []string{"Mcp-Method: tools/call", "Mcp-Name: =?base64?ZWNobw==?="}, 400, -32020, "7", "Version"},
		{"off", call(`{}`), nil, 404, -31002, "7", "no server"},
		{"nowhere/message", call(`{}`), nil, 404, -31002, "7", "no server"},
	} {
		r := h.PostMessage(t, g.Endpoint(c.server), c.body, c.headers...)
		if r.Status != c.status || r.ErrorCode() != c.code || string(r.ID.Raw()) != c.id || !strings.Contains(r.Error.Get("message").Str(), c.says) {
			t.Errorf("%.80s: got %v", c.body, r)
		}
		if records := g.ReadRecords(); len(records) != i+1 || records[i].TraceID != r.Error.Get("data", "traceId").Str() {
			t.Fatalf("%.80s: it is not the last of %d records", c.body, len(records))
		}
	}
	if r := h.PostMessage(t, g.Endpoint("db"), call(`{}`)); r.IsError() || reached.Load() != 1 {
		t.Errorf("afterwards %v, and the server got %d requests", r, reached.Load())
	}
}

func TestOnlyProtocolHeadersAreForwarded(t *testing.T) {
	t.Parallel()
	got := make(chan http.Header, 1)
	url := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, m *jsonrpc.Message) {
		got <- r.Header
		fmt.Fprint(w, h.FormatResponse(m, `{}`))
	})
	dir := t.TempDir()
	h.WriteFile(t, dir, "token.txt", "from-file\r\n")
	g := h.StartGatewayIn(t, dir, "servers: {db: {url: "+url+`, headers: {X-Key: "${KEY}", Authorization: "Bearer ${file:token.txt}"}}}`, "KEY=from-env")
	h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "tools/call", `{"name":"é","arguments":{"region":"eu"},"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}`),
		"Authorization: Bearer mine", "Cookie: a=b", "X-Key: forged", "X-Forwarded-User: root", "Mcp-Session-Id: stale",
		"MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: =?base64?w6k=?=", "Mcp-Param-Region: eu")
	header := h.ReceiveValue(t, got)
	for _, varies := range []string{"Traceparent", "Content-Length", "User-Agent"} {
		header.Del(varies)
	}
	expected := "map[Accept:[application/json, text/event-stream] Authorization:[Bearer from-file] Content-Type:[application/json] " +
		"Mcp-Method:[tools/call] Mcp-Name:[=?base64?w6k=?=] Mcp-Param-Region:[eu] Mcp-Protocol-Version:[2026-07-28] X-Key:[from-env]]"
	if fmt.Sprint(header) != expected {
		t.Errorf("got  %v\nwant %s", header, expected)
	}
}

func TestEndpointEventIsRewrittenToGatewayURL(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.SSE)
	for setting, expected := range map[string]string{"": "/mcp/db/message?", "public-url: https://gateway.example.com/tools/": "/tools/mcp/db/message?"} {
		g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\nlimits: {keep-alive: 30ms, client-timeout: 1s}\n"+setting)
		stream := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "")
		e := stream.Next()
		if e.Fields.Type != "endpoint" || !strings.HasPrefix(e.Data, expected) {
			t.Fatalf("got %+v, expected %s", e, expected)
		}
		for range 40 { // longer than client-timeout
			if next := stream.Next(); next == nil || !next.Fields.HasComment {
				t.Fatalf("an idle stream gave %+v", next)
			}
		}
		if r := h.PostMessage(t, g.URL+e.Data, h.InitializeRequest); r.Status != http.StatusAccepted || r.Body != "" {
			t.Errorf("the POST got %v", r)
		}
		if answer := stream.NextMessage(); answer.Fields.Type != "message" || !answer.Result.Exists() {
			t.Errorf("the stream got %+v", answer)
		}
	}
}

func TestTooManyOrTooLongHeadersAreRefused(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+h.StartSampleDB(t)+"}}")
	for _, c := range []struct{ count, size, expected int }{
		{490, 1, http.StatusOK},
		{501, 1, http.StatusRequestHeaderFieldsTooLarge},
		{1, 127 << 10, http.StatusOK},
		{1, 136 << 10, http.StatusRequestHeaderFieldsTooLarge},
	} {
		var headers []string
		for i := range c.count {
			headers = append(headers, fmt.Sprintf("X-%d: %s", i, strings.Repeat("a", c.size)))
		}
		if r := h.DoRequest(t, http.MethodGet, g.URL+"/mcp/health", "", headers...); r.Status != c.expected {
			t.Errorf("%d headers of %d bytes got status %d, expected %d", c.count, c.size, r.Status, c.expected)
		}
	}
}
