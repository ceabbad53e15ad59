package harness

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
)

// A Gateway is a running "mcp-guardian serve".
type Gateway struct {
	*Process
	URL, AdminURL string
	Dir           string   // holds guardian.yaml, and the data-dir "data"
	Env           []string // added to the environment at each start
}

// StartGateway runs a gateway. The configuration is what goes under "guardian:", at any
// indentation and with tabs for two spaces. Unless it sets them, it gets free ports and a data-dir.
func StartGateway(t testing.TB, config string, env ...string) *Gateway {
	t.Helper()
	return StartGatewayIn(t, t.TempDir(), config, env...)
}

// StartGatewayIn is Start in a directory that already holds files.
func StartGatewayIn(t testing.TB, dir, config string, env ...string) *Gateway {
	t.Helper()
	g := &Gateway{Process: &Process{t: t}, Dir: dir, Env: env}
	g.WriteConfig(config)
	// With port 0, another test's listener could be assigned the same port during Restart.
	g.startProcess(FindFreeAddress(t), FindFreeAddress(t))
	return g
}

// WriteConfig replaces the configuration file.
func (g *Gateway) WriteConfig(config string) {
	g.t.Helper()
	if err := os.Rename(WriteFile(g.t, g.Dir, "guardian.new", FormatConfig(config)), filepath.Join(g.Dir, "guardian.yaml")); err != nil {
		g.t.Fatal(err)
	}
}

// FormatConfig returns the whole file for a configuration as Start takes it.
func FormatConfig(config string) string {
	config = strings.TrimLeft(strings.ReplaceAll(config, "\t", "  "), "\n")
	indent := config[:len(config)-len(strings.TrimLeft(config, " "))]
	config = regexp.MustCompile("(?m)^"+indent).ReplaceAllString(config, "")
	for _, line := range []string{`listen: "${LISTEN:127.0.0.1:0}"`, `admin: {listen: "${ADMIN_LISTEN:127.0.0.1:0}"}`, "data-dir: data"} {
		if key, _, _ := strings.Cut(line, " "); !strings.Contains("\n"+config, "\n"+key) {
			config += "\n" + line
		}
	}
	return "guardian:\n  " + strings.ReplaceAll(config, "\n", "\n  ") + "\n"
}

func (g *Gateway) startProcess(listen, admin string) {
	g.t.Helper()
	cmd := exec.Command(GetBinaryPath("mcp-guardian"), "serve")
	cmd.Dir, cmd.Env = g.Dir, slices.Concat(os.Environ(), g.Env, []string{"LISTEN=" + listen, "ADMIN_LISTEN=" + admin})
	g.Process = StartProcess(g.t, cmd)
	match := g.WaitForLog(`msg=ready url=(\S+) admin=(\S+)`)
	g.URL, g.AdminURL = match[1], match[2]
}

// Restart stops the gateway, if it still runs, and starts it again on the same ports.
func (g *Gateway) Restart() {
	g.t.Helper()
	g.Stop()
	httpClient.CloseIdleConnections()
	host := func(url string) string { return url[strings.LastIndex(url, "/")+1:] }
	g.startProcess(host(g.URL), host(g.AdminURL))
}

// Reload sends SIGHUP, waits for the outcome, and reports whether the files were accepted.
func (g *Gateway) Reload() bool {
	g.t.Helper()
	seen := len(g.Log())
	g.Signal(syscall.SIGHUP)
	outcome := regexp.MustCompile(`msg="?(reloaded|reload failed)[^\n]* cause=signal`)
	var match []string
	WaitUntil(g.t, "the reload", func() bool { match = outcome.FindStringSubmatch(g.Log()[seen:]); return match != nil })
	return match[1] == "reloaded"
}

// DataDir returns the data-dir that Start gives a gateway.
func (g *Gateway) DataDir() string { return filepath.Join(g.Dir, "data") }

// Endpoint returns a server's Streamable HTTP address.
func (g *Gateway) Endpoint(server string) string { return g.URL + "/mcp/" + server }

// CallTool makes a single tools/call, as curl would. The token may be "".
func (g *Gateway) CallTool(server, token, tool, arguments string) *Reply {
	g.t.Helper()
	return PostMessage(g.t, g.Endpoint(server)+"/message", FormatToolCall("1", tool, arguments), FormatBearerHeader(token)...)
}

// Run runs another command on the gateway's configuration.
func (g *Gateway) Run(stdin string, args ...string) CommandResult {
	g.t.Helper()
	return Run(g.t, g.Dir, stdin, args...)
}

// AdminToken returns the credential of the admin listener.
func (g *Gateway) AdminToken() string {
	g.t.Helper()
	token, err := os.ReadFile(filepath.Join(g.DataDir(), "admin-token"))
	if err != nil {
		g.t.Fatal(err)
	}
	return strings.TrimSpace(string(token))
}

// GetAdmin gets a path of the admin listener, with the admin token.
func (g *Gateway) GetAdmin(path string) *Reply {
	g.t.Helper()
	return DoRequest(g.t, http.MethodGet, g.AdminURL+path, "", FormatBearerHeader(g.AdminToken())...)
}

// ReadRecords returns the audit log as it is on disk.
func (g *Gateway) ReadRecords() (records []audit.Record) {
	g.t.Helper()
	for record, err := range query.SearchRecords(query.Filter{}, g.DataDir()) {
		if err != nil {
			g.t.Fatal(err)
		}
		records = append(records, *record)
	}
	return records
}

// WaitForRecord waits for a record that matches.
func (g *Gateway) WaitForRecord(what string, matches func(audit.Record) bool) (found audit.Record) {
	g.t.Helper()
	WaitUntil(g.t, "the audit record of "+what, func() bool {
		records := g.ReadRecords()
		i := slices.IndexFunc(records, matches)
		if i >= 0 {
			found = records[i]
		}
		return i >= 0
	})
	return found
}

// FormatAuthConfig returns the configuration that trusts an issuer, as one line.
func FormatAuthConfig(i *Issuer) string {
	return "auth: {oidc: {issuer: '" + i.URL + "', audience: " + Audience + "}}"
}

// DropRule is a one-line policy that denies the keyword "drop" except to the role admin.
const DropRule = `policy: {rules: [{name: no-drop, description: "Only administrators may drop", ` +
	`action: DENY, methods: tools/call, keywords: drop, exempt-roles: admin}]}`

// Marker is the placeholder with which DLP replaces a secret.
const Marker = "[REDACTED_BY_GUARDIAN]"
