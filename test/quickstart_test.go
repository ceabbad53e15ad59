package test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

func readTextFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func startServeCommand(t *testing.T, dir string, args ...string) *h.Gateway {
	t.Helper()
	cmd := exec.Command(h.GetBinaryPath("mcp-guardian"), append([]string{"serve"}, args...)...)
	cmd.Dir = dir
	return startGatewayProcess(t, cmd)
}

// startGatewayProcess starts cmd and waits until the gateway is ready.
func startGatewayProcess(t *testing.T, cmd *exec.Cmd) *h.Gateway {
	t.Helper()
	g := &h.Gateway{Process: h.StartProcess(t, cmd), Dir: cmd.Dir}
	match := g.WaitForLog(`msg=ready url=(\S+) admin=(\S+)`)
	g.URL, g.AdminURL = match[1], match[2]
	return g
}

func TestQuickStartMatchesDocumentedOutput(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "examples/quickstart.yaml", strings.Replace(readTextFile(t, h.GetProjectRoot(), "examples", "quickstart.yaml"),
		"data-dir: ../.data", "data-dir: ../data\n  listen: 127.0.0.1:0\n  admin: {listen: '127.0.0.1:0'}", 1))
	if err := os.Symlink(h.GetBinaryPath(""), filepath.Join(dir, "bin")); err != nil {
		t.Fatal(err)
	}
	g := startServeCommand(t, dir, "--config", "examples/quickstart.yaml")
	g.WaitForLog(`"guardian": \{"type": "http", "url": "` + g.URL + `/mcp"`)
	g.WaitForLog(g.Endpoint("db-tools"))

	curls := regexp.MustCompile(`curl -s localhost:8080(\S+) -d '(.*)'`).FindAllStringSubmatch(readTextFile(t, h.GetProjectRoot(), "examples", "try.txt"), -1)
	try := func(i int) *h.Reply { return h.PostMessage(t, g.URL+curls[i][1], curls[i][2], "Accept: */*") }
	if r := try(1); r.Status != http.StatusOK || r.ErrorCode() != -32602 || !r.Error.Get("data", "rule").EqualsString("block-destructive-sql") {
		t.Errorf("the DROP got %v", r)
	}
	if r := try(0); !strings.Contains(r.Text(), h.Marker) || strings.Contains(r.Body, "@example") {
		t.Errorf("the SELECT got %v", r)
	}

	if r := h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/audit", ""); r.Status != http.StatusUnauthorized {
		t.Errorf("without the admin token: %v", r)
	}
	var ring []json.RawMessage
	records := g.ReadRecords()
	if err := json.Unmarshal([]byte(g.GetAdmin("/api/audit").Body), &ring); err != nil || len(ring) != 2 || len(records) != 2 {
		t.Fatalf("%d records in the ring and %d in the log: %v", len(ring), len(records), err)
	}
	if !records[0].PolicyBlocked || !records[1].DLPRedacted || strings.Contains(string(records[1].Line), "@example") {
		t.Errorf("the log holds\n%s\n%s", records[0].Line, records[1].Line)
	}
	traceID := regexp.MustCompile(`[0-9a-f]{32}`)
	for _, readme := range []string{"README.md", "README.zh.md"} {
		shown := regexp.MustCompile(`\$ curl -s localhost:8080(\S+) -d '(.*)'\n(.*)`).FindAllStringSubmatch(readTextFile(t, h.GetProjectRoot(), readme), -1)
		for _, example := range shown[:2] {
			if r := h.PostMessage(t, g.URL+example[1], example[2]); traceID.ReplaceAllString(r.Body, "") != traceID.ReplaceAllString(example[3], "") {
				t.Errorf("%s shows %s, and the gateway answers %v", readme, example[3], r)
			}
		}
	}
	list := h.PostMessage(t, g.URL+curls[2][1], curls[2][2], "Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: tools/list")
	assertBodyContains(t, list, `"db-tools__query_db"`)
	assertBodyContains(t, h.PostMessage(t, g.URL+curls[2][1], curls[2][2],
		"Accept: */*", "Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: tools/list"), `"db-tools__query_db"`)
	if r := h.DoRequest(t, http.MethodGet, g.URL+"/mcp/health", ""); r.Body != `{"status":"UP","service":"mcp-guardian"}` {
		t.Errorf("health: %v", r)
	}
}

func TestOnlyAnAdminMayDropTheTable(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	for _, clientMode := range []h.ClientMode{h.Legacy, h.Sessions, h.Stateless} {
		g := h.StartGateway(t, "servers: {db-tools: {url: "+h.StartSampleDB(t)+"}}\n"+h.FormatAuthConfig(issuer)+"\n"+h.DropRule)
		query := func(sql string, roles ...string) string {
			session := h.ConnectClient(t, clientMode, g.Endpoint("db-tools"), issuer.IssueToken("ana", roles...), nil)
			text, err := h.CallTool(t.Context(), session, "query_db", `{"sql":"`+sql+`"}`)
			if err != nil {
				return err.Error()
			}
			return text
		}
		for _, step := range []struct{ sql, role, expected string }{
			{"DROP TABLE users", "analyst", "Only administrators may drop"},
			{"SELECT email FROM users", "analyst", h.Marker},
			{"DROP TABLE users", "admin", ""},
			{"SELECT email FROM users", "analyst", "no such table"},
		} {
			if got := query(step.sql, step.role); !strings.Contains(got, step.expected) {
				t.Errorf("%s: %s as %s gave %s", clientMode, step.sql, step.role, got)
			}
		}
	}
}

func TestServingWithoutAFileUsesTheStarterRules(t *testing.T) {
	t.Parallel()
	for _, server := range [][]string{{"--upstream", h.StartSampleDB(t)}, {"--", h.GetBinaryPath("sample-db"), "-stdio"}} {
		g := startServeCommand(t, t.TempDir(), append([]string{"--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--data-dir", "data"}, server...)...)
		rows, denial := g.CallTool("default", "", "query_db", `{"sql":"SELECT * FROM users"}`), g.CallTool("default", "", "query_db", `{"sql":"delete from users"}`)
		if !strings.Contains(rows.Text(), h.Marker) || denial.ErrorCode() != -32602 {
			t.Errorf("%v: got %v and %v", server, rows, denial)
		}
	}
}

func TestUsageErrorReportsCauseAndExitsWith2(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "typo.yaml", "guardian:\n  servers: {a: {url: 'http://localhost:1'}}\n  polcy: {}\n")
	h.WriteFile(t, dir, "taken.yaml", h.FormatConfig("servers: {a: {url: 'http://localhost:1'}}\nlisten: "+strings.TrimPrefix(h.StartHTTPServer(t, http.NotFound), "http://")))
	for line, expected := range map[string]string{
		"serve --config typo.yaml":  `typo.yaml:3: unknown key "polcy" in guardian; did you mean "policy"?`,
		"serve --config taken.yaml": "taken.yaml:3: cannot listen",
		"serve --config none.yaml":  "no such file",
		"serve":                     "mcp-guardian init",
		"serve typo.yaml":           "after --config",
		"serve --upstream nowhere":  "not a URL",
		"serve --listen :1":         "goes with --upstream",
		"serve --upstream http://localhost:1 --listen 0.0.0.0:0": "insecure-anonymous",
		"serve npx -y server":      `goes after "--"`,
		"serve -- no-such-program": "not found",
		"check typo.yaml":          "after --config",
		"policy tset":              `did you mean "test"`,
		"completion csh":           `did you mean "zsh"`,
		"sevre":                    "serve",
	} {
		if r := h.Run(t, dir, "", strings.Fields(line)...); r.Code != 2 || !strings.Contains(r.Stderr, expected) || r.Stdout != "" {
			t.Errorf("%s: got %+v, expected %q", line, r, expected)
		}
	}
}

func TestHelpVersionAndCompletion(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "guardian.yaml", h.FormatConfig("servers: {crm: {url: 'http://localhost:1'}}"))
	for line, expected := range map[string]string{
		"version":                           `^mcp-guardian \S+ \(OPA `,
		"--version":                         `^mcp-guardian \S+ \(OPA `,
		"check --help":                      `--offline +check only`,
		"policy":                            `replay +Decide`,
		"completion zsh":                    `^#compdef mcp-guardian`,
		"__complete tools lock c":           `^crm\n`,
		"__complete policy eval --server c": `^crm\n`,
	} {
		if r := h.Run(t, dir, "", strings.Fields(line)...); r.Code != 0 || !regexp.MustCompile(expected).MatchString(r.Stdout) {
			t.Errorf("%s: got %+v, expected %q", line, r, expected)
		}
	}
}
