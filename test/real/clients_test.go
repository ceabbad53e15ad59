//go:build real

package real_test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// startEverythingServer starts server-everything in one of its modes, and returns its keys for the configuration.
func startEverythingServer(t *testing.T, mode string) string {
	t.Helper()
	cmd := h.NewNodeCommand(t, h.FindPackageScript(t, "server-everything"), mode)
	if mode == "stdio" {
		return "command: " + h.EncodeJSON(cmd.Args)
	}
	address := h.FindFreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	cmd.Env = append(cmd.Env, "PORT="+port)
	h.StartProcess(t, cmd)
	h.WaitForListener(t, address)
	return "url: http://" + address
}

func runInspector(t *testing.T, url string, args ...string) h.CommandResult {
	t.Helper()
	transport := "http"
	if strings.HasSuffix(url, "/sse") {
		transport = "sse"
	}
	cmd := h.NewNodeCommand(t, h.GetToolPath(t, "npm", "node_modules", ".bin", "mcp-inspector"), append([]string{"--cli", url, "--transport", transport}, args...)...)
	cmd.Env = append(cmd.Env, "HOME="+t.TempDir())
	return h.RunCommand(t, cmd)
}

func TestTheTypeScriptClientAndTheInspectorWithServerEverything(t *testing.T) {
	const expected = `{"progress":1,"echo":"Echo: ` + h.Marker + `","denied":-32602,"image":true,"structured":true,"sampling":true,` +
		`"elicitation":true,"prompt":1,"resource":1,"subscription":true,"task":"result","tasksListed":1}` + "\n"
	for _, mode := range []string{"stdio", "sse", "streamableHttp"} {
		for _, suffix := range []string{"", "/sse"} {
			t.Run(mode+suffix, func(t *testing.T) {
				t.Parallel()
				url := h.StartGateway(t, "servers: {all: {"+startEverythingServer(t, mode)+"}}\n"+h.DropRule).Endpoint("all") + suffix
				if r := h.RunCommand(t, h.NewNodeCommand(t, "everything.mjs", url)); r.Stdout != expected {
					t.Errorf("the client saw\n%swant\n%s%s", r.Stdout, expected, r.Stderr)
				}
				if r := runInspector(t, url, "--method", "tools/list"); !strings.Contains(r.Stdout, `"get-tiny-image"`) {
					t.Errorf("the inspector listed %+v", r)
				}
				if r := runInspector(t, url, "--method", "tools/call", "--tool-name", "echo", "--tool-arg", "message="+h.Secret); !strings.Contains(r.Stdout, "Echo: "+h.Marker) {
					t.Errorf("the inspector got %+v", r)
				}
			})
		}
	}
}

func TestClientRootsDoNotExtendFilesystemAccess(t *testing.T) {
	allowed, outside := t.TempDir(), t.TempDir()
	h.WriteFile(t, allowed, "note.txt", "ask "+h.Secret)
	private := h.WriteFile(t, outside, "private.txt", "the crown jewels")
	g := h.StartGateway(t, fmt.Sprintf("servers: {files: {command: %s}, trusting: {command: %[1]s, forward-roots: true}}", h.FormatFilesystemCommand(t, allowed)))
	for server, expected := range map[string]string{"files": "Access denied", "trusting": "the crown jewels"} {
		if r := h.RunCommand(t, h.NewNodeCommand(t, "roots.mjs", g.Endpoint(server), outside, private)); !strings.Contains(r.Stdout, expected) {
			t.Errorf("%s: got %+v, expected %q", server, r, expected)
		}
	}
	r := runInspector(t, g.Endpoint("files"), "--method", "tools/call", "--tool-name", "read_text_file", "--tool-arg", "path="+filepath.Join(allowed, "note.txt"))
	if !strings.Contains(r.Stdout, "ask "+h.Marker) || strings.Contains(r.Stdout, h.Secret) {
		t.Errorf("the inspector got %+v", r)
	}
}
