package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mcp-guardian/test/harness"
)

// writeConfigDirectory returns a temporary directory that contains the formatted configuration file.
func writeConfigDirectory(t *testing.T, format string, args ...any) string {
	t.Helper()
	return filepath.Dir(harness.WriteFile(t, t.TempDir(), "guardian.yaml", harness.FormatConfig(fmt.Sprintf(format, args...))))
}

func assertCheckOutput(t *testing.T, got harness.CommandResult, code int, lines ...string) {
	t.Helper()
	missing := slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(got.Stdout+got.Stderr, line) })
	if got.Code != code || len(missing) > 0 {
		t.Errorf("expected exit code %d and %q; got %d and\n%s%s", code, missing, got.Code, got.Stdout, got.Stderr)
	}
}

func TestCheckProbesAllDependenciesWithoutSideEffects(t *testing.T) {
	t.Parallel()
	issuer := harness.NewIssuer(t)
	demanding := harness.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	dir := writeConfigDirectory(t, `
		%s
		%s
		servers:
			web: {%s}
			old: {%s}
			local: {command: [%q, -stdio]}
			off: {command: no-such-program, enabled: false}
			github: {url: %q, credential: {type: user-token, from-header: X-GitHub-Token}}`,
		harness.FormatAuthConfig(issuer), harness.DropRule, harness.NewServer(t, harness.Streamable).Keys, harness.NewServer(t, harness.SSE).Keys,
		harness.GetBinaryPath("sample-db"), demanding)
	assertCheckOutput(t, harness.Run(t, dir, "", "check"), 0, "no-drop", "ok    issuer "+issuer.URL+": 1 signing key", "registered client ID",
		"ok    server web: harness", "ok    server old: harness", "ok    server local: sample-db", "skip  server off", "skip  server github: it can be reached")
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("check left %v", files)
	}
}

func TestCheckReportsEachFailingComponent(t *testing.T) {
	t.Parallel()
	issuer := harness.NewIssuer(t)
	broken := harness.StartHTTPServer(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	answering := func(status int) string {
		return harness.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
	}
	dir := writeConfigDirectory(t, `
		auth: {oidc: {issuer: %[1]s/, audience: guardian}}
		audit: {elasticsearch: {urls: %[3]q}}
		servers:
			broken: {url: %[2]s/mcp}
			locked: {url: %[3]q}
			website: {url: %[4]q}
			sick: {%[5]s, health-check-url: %[4]q}
			missing: {command: no-such-program}
			crashing: {command: [sh, -c, "printf 'no licence for %[6]s\\033[2J' >&2; exit 3"]}
			ungranted: {%[5]s, credential: {type: client-credentials, token-url: %[3]q, client-id: gw}}`,
		issuer.URL, broken, answering(http.StatusUnauthorized), answering(http.StatusNotFound), harness.NewServer(t, harness.Streamable).Keys, harness.Secret)
	assertCheckOutput(t, harness.Run(t, dir, "", "check"), 1,
		fmt.Sprintf("discovery document has the issuer %q", issuer.URL), "FAIL  elasticsearch", "FAIL  server broken", "url: "+broken+"/mcp", "locked: The server refused the gateway's credential",
		"website: The server has no MCP endpoint", "sick: health-check-url", "missing: The server's command did not start",
		"no licence for "+harness.Marker+`\x1b[2J`, "ungranted: The gateway could not get a token")
	assertCheckOutput(t, harness.Run(t, dir, "", "check", "--offline"), 0, "ok    policy")
}

func TestCheckExitsWith2WhereServeWouldNotStart(t *testing.T) {
	t.Parallel()
	for settings, expected := range map[string]string{
		"listen: 0.0.0.0:8080":                                          "guardian.yaml:2: other machines can reach",
		"auth: {oidc: {isuer: x}}":                                      `did you mean "issuer"?`,
		"tls: {cert: absent.pem, key: absent.pem}":                      "absent.pem",
		"servers: {a: {url: 'https://127.0.0.1', tls: {ca: none.pem}}}": "none.pem",
		"dlp: {custom: [{name: bad, pattern: '('}]}":                    "guardian.yaml:2:",
		"policy: {paths: bad.rego}":                                     "bad.rego:",
	} {
		dir := writeConfigDirectory(t, "%s", settings)
		harness.WriteFile(t, dir, "bad.rego", "package guardian.rules.bad\n\ndeny contains if {")
		assertCheckOutput(t, harness.Run(t, dir, "", "check", "--offline"), 2, expected)
	}
}

func TestCheckExplainsAToken(t *testing.T) {
	t.Parallel()
	issuer, server := harness.NewIssuer(t), harness.NewServer(t, harness.Streamable)
	dir := writeConfigDirectory(t, "%s\nservers: {db: {%s, identity-headers: true}, hr: {%[2]s, required-scopes: hr}}", harness.FormatAuthConfig(issuer), server.Keys)
	token := issuer.IssueToken("alice", "dba", "admin")
	for _, typed := range []string{token, "\uFEFF" + token + "\r\n\r\n", "Authorization: bearer " + token, `"` + token + "\"\n", token[:70] + "\n" + token[70:]} {
		got := harness.Run(t, dir, typed, "check")
		assertCheckOutput(t, got, 0, "ok    token", "user:    alice", "roles:   admin, dba", "warn  token for hr: the token lacks the scope hr")
		if strings.Contains(got.Stdout+got.Stderr+server.ReceivedText(), token) {
			t.Error("the token was shown or sent on")
		}
	}
	if !strings.Contains(server.ReceivedText(), "X-Guardian-User: alice") {
		t.Error("the server was not reached as the token's user")
	}
	for refused, expected := range map[string]string{
		issuer.IssueTokenWithClaims(harness.Claims{"aud": "account"}):                         `its aud is ["account"], expected one of ["guardian"]`,
		issuer.IssueTokenWithClaims(harness.Claims{"exp": time.Now().Add(-time.Hour).Unix()}): "has expired; that was 1h0m",
		issuer.IssueTokenWithClaims(harness.Claims{"iss": issuer.URL + "/"}):                  "must equal auth.oidc.issuer exactly",
		"opaque": "not a signed JWT",
	} {
		assertCheckOutput(t, harness.Run(t, dir, refused, "check", "--token"), 1, "FAIL  token", expected)
	}
	assertCheckOutput(t, harness.Run(t, dir, "\n", "check", "--token"), 2, "needs an access token")

	var report struct {
		OK      bool
		Results []struct{ User *struct{ Roles []string } }
	}
	out := harness.Run(t, dir, token, "check", "--json").Stdout
	if err := json.Unmarshal([]byte(out), &report); err != nil || !report.OK || len(report.Results[len(report.Results)-2].User.Roles) != 2 {
		t.Errorf("%v in %s", err, out)
	}
}

func TestCheckDoesNotHangOnAnIdleStandardInput(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), harness.GetBinaryPath("mcp-guardian"), "check")
	cmd.Dir = writeConfigDirectory(t, "%s", harness.FormatAuthConfig(harness.NewIssuer(t)))
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	assertCheckOutput(t, harness.RunCommand(t, cmd), 0, "No token came", "ok    issuer")
}
