package test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestConsoleDryRunUsesTheLoadedLockFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "tools.lock.json", `{"version":1,"servers":{"db":{"add":{"name":"add"}}}}`)
	g := h.StartGatewayIn(t, dir, "servers: {db: {url: 'http://localhost:1/mcp'}}")
	assertDecisions := func(lockState string) {
		t.Helper()
		for tool, expected := range map[string]string{"add": `"action":"ALLOW"`, "zip": `"rule":"pinned-tools"`} {
			reply := h.PostMessage(t, g.AdminURL+"/api/policy/try", `{"tool":"`+tool+`"}`, h.FormatBearerHeader(g.AdminToken())...)
			if reply.Status != http.StatusOK || !strings.Contains(reply.Body, expected) {
				t.Errorf("lock file %s, tool %s: got %v, expected %s", lockState, tool, reply, expected)
			}
		}
	}
	assertDecisions("intact")
	h.WriteFile(t, dir, "tools.lock.json", "{")
	assertDecisions("malformed")
	if err := os.Remove(filepath.Join(dir, "tools.lock.json")); err != nil {
		t.Fatal(err)
	}
	assertDecisions("deleted")
}
