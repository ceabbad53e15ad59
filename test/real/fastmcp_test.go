//go:build real

package real_test

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	h "mcp-guardian/test/harness"
)

func getFastMCPCommand(t *testing.T) []string {
	t.Helper()
	return []string{h.GetToolPath(t, "fastmcp", "bin", "python"), filepath.Join(h.GetProjectRoot(), "test", "real", "scripts", "fastmcp_server.py")}
}

// startFastMCP starts the FastMCP server with Streamable HTTP on address.
func startFastMCP(t *testing.T, address string) *h.Process {
	t.Helper()
	_, port, _ := net.SplitHostPort(address)
	command := getFastMCPCommand(t)
	cmd := exec.Command(command[0], command[1], port)
	cmd.Env = append(os.Environ(), "FASTMCP_CHECK_FOR_UPDATES=off")
	process := h.StartProcess(t, cmd)
	h.WaitForListener(t, address)
	return process
}

func assertFastMCPSession(t *testing.T, clientMode h.ClientMode, endpoint string) {
	t.Helper()
	progress := make(chan string, 1)
	session := h.ConnectClient(t, clientMode, endpoint, "", &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			progress <- req.Params.Message
		},
	})
	if list, err := session.ListTools(t.Context(), nil); err != nil || len(list.Tools) != 2 {
		t.Errorf("tools/list: %s, %v", h.EncodeJSON(list), err)
	}
	if text, err := h.CallTool(t.Context(), session, "echo_text", `{"text":"hello"}`); text != "hello" {
		t.Errorf("echo_text: %q, %v", text, err)
	}
	if message := h.ReceiveValue(t, progress); message != "asking "+h.Marker {
		t.Errorf("the progress message is %q", message)
	}
	if _, err := h.CallTool(t.Context(), session, "echo_text", `{"text":"drop"}`); err == nil || !strings.Contains(err.Error(), "may drop") {
		t.Errorf("expected a denial, got %v", err)
	}
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "get_customer", Arguments: map[string]int{"customer_id": 7}})
	if err != nil || h.EncodeJSON(result.StructuredContent) != `{"email":"`+h.Marker+`","id":7}` || strings.Contains(h.EncodeJSON(result), h.Secret) {
		t.Errorf("get_customer: %s, %v", h.EncodeJSON(result), err)
	}
	resource, err := session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: h.NotesURI})
	if err != nil || resource.Contents[0].Text != "ask "+h.Marker {
		t.Errorf("resources/read: %s, %v", h.EncodeJSON(resource), err)
	}
}

func TestFastMCPOverStdioAndStreamableHTTP(t *testing.T) {
	address := h.FindFreeAddress(t)
	startFastMCP(t, address)
	for transport, keys := range map[string]string{
		"stdio":           "command: " + h.EncodeJSON(getFastMCPCommand(t)) + `, env: {FASTMCP_CHECK_FOR_UPDATES: "off"}`,
		"streamable-http": "url: http://" + address,
	} {
		t.Run(transport, func(t *testing.T) {
			g := h.StartGateway(t, "servers: {python: {"+keys+"}}\n"+h.DropRule)
			assertFastMCPSession(t, h.Sessions, g.Endpoint("python"))
			assertFastMCPSession(t, h.Legacy, g.Endpoint("python"))
			if reply := g.CallTool("python", "", "echo_text", `{"text":"hello"}`); reply.Text() != "hello" {
				t.Errorf("a single call: %v", reply)
			}
		})
	}
}

func TestARestartOfFastMCPEndsItsSessions(t *testing.T) {
	address := h.FindFreeAddress(t)
	server := startFastMCP(t, address)
	g := h.StartGateway(t, "servers: {python: {url: http://"+address+"/mcp}}")
	session := h.OpenSession(t, g.Endpoint("python"))
	g.CallTool("python", "", "echo_text", `{"text":"before"}`)
	server.Kill()
	startFastMCP(t, address)
	if reply := h.PostMessage(t, g.Endpoint("python"), h.FormatRequest("1", "tools/list", `{}`), session...); reply.Status != http.StatusNotFound {
		t.Errorf("the old session: %v", reply)
	}
	if reply := g.CallTool("python", "", "echo_text", `{"text":"after"}`); reply.Text() != "after" {
		t.Errorf("a single call: %v", reply)
	}
}
