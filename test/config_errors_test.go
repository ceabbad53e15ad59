package test

import (
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// runOfflineCheck runs "check --offline" on a whole configuration file.
func runOfflineCheck(t *testing.T, directory, file string) h.CommandResult {
	t.Helper()
	h.WriteFile(t, directory, "guardian.yaml", file)
	return h.Run(t, directory, "", "check", "--offline")
}

func TestEnvPrefixExpandsToTheEnvironmentVariable(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, m *jsonrpc.Message) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(h.FormatResponse(m, h.FormatTextResult(r.Header.Get("X-Team")+" "+r.Header.Get("X-Region")))))
	})
	g := h.StartGateway(t, `servers: {api: {url: "`+url+`", headers: `+
		`{X-Team: "${env:SERVICE_TEAM}", X-Region: "${env:UNSET_REGION:north}"}}}`, "SERVICE_TEAM=billing")
	if reply := g.CallTool("api", "", "echo", "{}"); reply.Text() != "billing north" {
		t.Errorf("the server received the headers %v", reply)
	}
}

func TestVariablePrefixOfAnotherToolIsAnError(t *testing.T) {
	t.Parallel()
	for reference, expected := range map[string]string{
		"${input:key}":           `the prefix "input:" is not supported`,
		"${localEnv:KEY}":        `the prefix "localEnv:" is not supported`,
		"${vault:secret/api}":    `the prefix "vault:" is not supported`,
		"${user_config.api_key}": "${user_config.api_key} is another tool's syntax",
		"${env:UNSET_KEY}":       "the environment variable UNSET_KEY is not set",
	} {
		result := runOfflineCheck(t, t.TempDir(),
			h.FormatConfig(`servers: {api: {url: "http://localhost:1", headers: {X-Api-Key: "`+reference+`"}}}`))
		if result.Code != 2 || !strings.Contains(result.Stderr, "guardian.yaml:2: X-Api-Key: "+expected) {
			t.Errorf("%s: got %+v, expected %q", reference, result, expected)
		}
	}
}

func TestAllConfigurationErrorsAreReportedInOneRun(t *testing.T) {
	t.Parallel()
	result := runOfflineCheck(t, t.TempDir(), `server.port: 8080
mcpServers: {}
guardian:
  servers:
    files:
      command: npx
      args: [-y, server]
      type: stdio
      colour: red
    db:
      name: Database
  polcy: {}
  limits:
    request-size: large
`)
	expected := []string{
		`guardian.yaml:1: unknown key "server.port" in the file; the address is guardian.listen`,
		`guardian.yaml:2: unknown key "mcpServers" in the file; servers go under guardian.servers`,
		`guardian.yaml:7: unknown key "args" in files; arguments are items of "command"`,
		`guardian.yaml:8: unknown key "type" in files; remove it, or set "transport"`,
		`guardian.yaml:9: unknown key "colour" in files; the choices are `,
		`guardian.yaml:10: a server needs url or command`,
		`guardian.yaml:12: unknown key "polcy" in guardian; did you mean "policy"?`,
		`guardian.yaml:14: request-size: "large" is not a size`,
	}
	lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
	if result.Code != 2 || len(lines) != len(expected) || strings.Count(result.Stderr, "did you mean") != 1 {
		t.Fatalf("got %+v", result)
	}
	for i, line := range lines {
		if !strings.Contains(line, expected[i]) {
			t.Errorf("got %q, expected %q", line, expected[i])
		}
	}
}
