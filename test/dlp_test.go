package test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// buildResponsesByTool maps tool names to responses that contain text in different fields.
func buildResponsesByTool(text string) map[string]string {
	const start = `{"jsonrpc":"2.0","id":1,`
	return map[string]string{
		"text":       start + `"result":` + h.FormatTextResult(text) + `}`,
		"nested":     start + `"result":` + h.FormatTextResult(`{"out":`+h.EncodeJSON(text)+`}`) + `}`,
		"structured": start + `"result":{"content":[],"structuredContent":{"id":[` + h.EncodeJSON(text) + `]}}}`,
		"error":      start + `"error":{"code":-32000,"message":` + h.EncodeJSON(text) + `,"data":{"detail":` + h.EncodeJSON(text) + `}}}`,
	}
}

// startDLPEchoServer starts a server whose tools answer with their argument "text".
func startDLPEchoServer(t *testing.T) string {
	return h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(buildResponsesByTool(m.Params.Get("arguments", "text").Str())[m.Params.Get("name").Str()]))
	})
}

func TestEachDLPCaseThroughTheGatewayAndTheCommand(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile(filepath.Join(h.GetProjectRoot(), "internal", "dlp", "testdata", "cases.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	g := h.StartGateway(t, "servers: {echo: {url: '"+startDLPEchoServer(t)+"'}}\ndlp: {allow-marker: true}")
	for line := range strings.Lines(string(data)) {
		var c struct{ Text, Want string }
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		for place, expected := range buildResponsesByTool(c.Want) {
			if r := h.PostMessage(t, g.Endpoint("echo"), h.FormatToolCall("1", place, `{"text":`+h.EncodeJSON(c.Text)+`}`)); r.Body != expected {
				t.Errorf("the gateway made %s of %q, expected %s", r, c.Text, expected)
			}
		}
		if r := h.Run(t, t.TempDir(), c.Text, "redact"); r.Stdout != c.Want {
			t.Errorf("redact made %+v of %q, expected %q", r, c.Text, c.Want)
		}
	}
}

func TestDLPTokenIsRestoredUpstreamAndRedactedInAuditLog(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		answer := h.Secret
		if m.Params.Get("arguments", "email").EqualsString(h.Secret) {
			answer = "found"
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(h.FormatResponse(m, h.FormatTextResult(answer))))
	})
	g := h.StartGateway(t, "servers: {crm: {url: '"+url+"'}}\ndlp: {action: tokenize}")
	token := h.PostMessage(t, g.Endpoint("crm"), h.FormatToolCall("1", "list", `{}`)).Text()
	g.Restart()
	if r := h.PostMessage(t, g.Endpoint("crm"), h.FormatToolCall("2", "find", `{"email":"`+token+`"}`)); !strings.HasPrefix(token, "[EMAIL_") || r.Text() != "found" {
		t.Errorf("%s gave %s", token, r)
	}
	if log := h.EncodeJSON(g.ReadRecords()); strings.Contains(log, h.Secret) || strings.Count(log, h.Marker) < 2 {
		t.Errorf("the log holds %s", log)
	}
}

func TestRedactListsFindingsWithoutTheirValues(t *testing.T) {
	t.Parallel()
	const expected = `{"detector":"email","line":2,"column":3,"start":9,"end":27}` + "\n"
	if r := h.Run(t, t.TempDir(), "a\r\n邮箱"+h.Secret, "redact", "--json"); r.Stdout != expected {
		t.Errorf("got %+v, expected %s", r, expected)
	}
}
