package test

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// Each deployment starts the gateway with its own arguments and configuration. Only addresses and paths are replaced.
func TestDeploymentCommandsStartAWorkingGateway(t *testing.T) {
	t.Parallel()
	deployed := func(path string) string { return readTextFile(t, h.GetProjectRoot(), "docs", "deploy", path) }
	issuer, db := h.NewIssuer(t), h.StartSampleDB(t)
	for _, way := range []struct{ file, arguments, config string }{
		{"docker/Dockerfile", `CMD \[(.*)\]`, "docker/guardian.yaml"},
		{"kubernetes/gateway.yaml", `args: \[(.*)\]`, "kubernetes/guardian.yaml"},
		{"systemd/mcp-guardian.service", `ExecStart=\S+ (.*)`, "docker/guardian.yaml"},
	} {
		dir := t.TempDir()
		local := strings.NewReplacer(
			"/etc/mcp-guardian", dir, "/run/secrets/mcp-guardian", dir, "/var/lib/mcp-guardian", filepath.Join(dir, "state"),
			"0.0.0.0:8080", "127.0.0.1:0", "0.0.0.0:8081", "127.0.0.1:0", "https://login.example.com/realms/corp", issuer.URL,
			"http://db-tools:3001/mcp", db, "https://es.example.com:9200", h.StartHTTPServer(t, http.NotFound))
		h.WriteFile(t, dir, "key", strings.Repeat("k", 32))
		h.WriteFile(t, dir, "es-api-key", "id:key\n")
		h.WriteFile(t, dir, "guardian.yaml", local.Replace(deployed(way.config)))
		line := regexp.MustCompile(way.arguments).FindStringSubmatch(deployed(way.file))[1]
		cmd := exec.Command(h.GetBinaryPath("mcp-guardian"), regexp.MustCompile(`[^\s",]+`).FindAllString(local.Replace(line), -1)...)
		cmd.Dir = dir
		g := &h.Gateway{Process: h.StartProcess(t, cmd)}
		match := g.WaitForLog(`ready\W+url\W+([\w:/.]+)\W+admin\W+([\w:/.]+)`)
		g.URL, g.AdminURL = match[1], match[2]

		for _, probe := range regexp.MustCompile(`path: (\S+)\s+port: (\w+)`).FindAllStringSubmatch(deployed(way.file), -1) {
			listener := map[string]string{"mcp": g.URL, "admin": g.AdminURL}[probe[2]]
			if r := h.DoRequest(t, http.MethodGet, listener+probe[1], ""); r.Status != http.StatusOK {
				t.Errorf("%s: the probe %s got %v", way.file, probe[1], r)
			}
		}
		query := func(token, sql string) *h.Reply {
			return g.CallTool("db-tools", token, "query_db", `{"sql":"`+sql+`"}`)
		}
		ana := issuer.IssueToken("ana")
		stranger, rows, drop := query("", "SELECT 1"), query(ana, "SELECT email FROM users"), query(ana, "DROP TABLE users")
		if stranger.Status != http.StatusUnauthorized || !strings.Contains(rows.Text(), h.Marker) || drop.ErrorCode() != -32602 {
			t.Errorf("%s: a stranger got %v, a SELECT %v and a DROP %v", way.file, stranger, rows, drop)
		}
		if code := g.Stop(); code != 0 {
			t.Errorf("%s: SIGTERM ended it with %d", way.file, code)
		}
	}
}
