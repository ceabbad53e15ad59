package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestChangingListenKeepsTheDefaultDataDir(t *testing.T) {
	t.Parallel()
	directory, stateHome := t.TempDir(), t.TempDir()
	servers := "\n  admin: {listen: '127.0.0.1:0'}\n  servers: {db: {url: '" + startAcceptingServer(t) + "'}}\n"
	// runUntilReady starts the gateway with settings, stops it, and returns its log.
	runUntilReady := func(settings string) string {
		h.WriteFile(t, directory, "guardian.yaml", "guardian:\n  "+settings+servers)
		cmd := exec.Command(h.GetBinaryPath("mcp-guardian"), "serve")
		cmd.Dir, cmd.Env = directory, append(os.Environ(), "XDG_STATE_HOME="+stateHome)
		process := h.StartProcess(t, cmd)
		h.WaitUntil(t, "the banner or the exit", func() bool {
			return process.HasExited() || strings.Contains(process.Log(), "MCP Guardian is ready")
		})
		process.Stop()
		return process.Log()
	}
	keepDataDir := "data-dir: " + filepath.Join(stateHome, "mcp-guardian", "127.0.0.1-0")
	for _, step := range []struct{ settings, expected string }{
		{"listen: 127.0.0.1:0", "msg=ready"},
		{"listen: 127.0.0.1:0", "msg=ready"},
		{"listen: localhost:0", `set "` + keepDataDir + `"`},
		{"listen: localhost:0\n  " + keepDataDir, "msg=ready"},
	} {
		if log := runUntilReady(step.settings); !strings.Contains(log, step.expected) {
			t.Fatalf("with %q, expected %q in:\n%s", step.settings, step.expected, log)
		}
	}
}
