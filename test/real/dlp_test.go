//go:build real

package real_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestTheTypeScriptClientAcceptsRedactedStructuredContent(t *testing.T) {
	results := map[string]string{
		"initialize": `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"crm","version":"1"}}`,
		"tools/list": `{"tools":[{"name":"customer","inputSchema":{"type":"object"},"outputSchema":{"type":"object","properties":{` +
			`"email":{"type":"string","format":"email"},"card":{"$ref":"#/$defs/card"},"phone":{"type":"integer"},"age":{"type":"integer"}},` +
			`"$defs":{"card":{"type":"string","pattern":"^[0-9]{16}$","maxLength":16}},"additionalProperties":false}}]}`,
		"tools/call": `{"content":[],"structuredContent":{"email":"` + h.Secret + `","card":"4111111111111111","phone":13912340001,"age":30}}`,
	}
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		if m == nil || m.Kind != jsonrpc.Request {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(h.FormatResponse(m, results[m.Method])))
	})
	for action, expected := range map[string]string{"redact": `"phone":"` + h.Marker + `","age":30`, "mask": `"phone":"139****0001"`, "tokenize": `"phone":"[PHONE_CN_`} {
		g := h.StartGateway(t, "servers: {crm: {url: '"+url+"'}}\ndlp: {action: "+action+"}")
		if r := h.RunCommand(t, h.NewNodeCommand(t, "dlp.mjs", g.Endpoint("crm"), `[["customer",{}]]`)); !strings.Contains(r.Stdout, expected) || strings.Contains(r.Stdout, h.Secret) {
			t.Errorf("%s: got %+v", action, r)
		}
	}
}

func TestFileEditCannotOverwriteRedactedSecret(t *testing.T) {
	dir := t.TempDir()
	path := h.WriteFile(t, dir, "app.env", "PORT=1\nDB_PASSWORD=hunter2\n")
	const shown = "PORT=1\nDB_PASSWORD=" + h.Marker + "\n"
	g := h.StartGateway(t, fmt.Sprintf("servers: {files: {command: %s}}", h.FormatFilesystemCommand(t, dir)))
	calls := fmt.Sprintf(`[["read_text_file",{"path":%[1]s}],["read_media_file",{"path":%[1]s}],["write_file",{"path":%[1]s,"content":%[2]s}],`+
		`["edit_file",{"path":%[1]s,"edits":[{"oldText":"PORT=1","newText":"PORT=2"}]}]]`, h.EncodeJSON(path), h.EncodeJSON(shown))
	r := h.RunCommand(t, h.NewNodeCommand(t, "dlp.mjs", g.Endpoint("files"), calls))
	lines := strings.Split(r.Stdout, "\n")
	for i, expected := range []string{h.EncodeJSON(shown), base64.StdEncoding.EncodeToString([]byte(shown)), "edit around it", "+PORT=2"} {
		if i >= len(lines) || !strings.Contains(lines[i], expected) || strings.Contains(lines[i], "hunter2") {
			t.Fatalf("call %d: expected %s in %+v", i, expected, r)
		}
	}
	if data, err := os.ReadFile(path); string(data) != "PORT=2\nDB_PASSWORD=hunter2\n" {
		t.Errorf("the file holds %q, %v", data, err)
	}
}
