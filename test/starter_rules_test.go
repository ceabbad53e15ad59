package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// startAcceptingServer returns the URL of a server that answers every call with "ran" and executes nothing.
func startAcceptingServer(t *testing.T) string {
	t.Helper()
	return h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		result := h.FormatTextResult("ran")
		if m.Method == "tools/list" {
			result = `{"tools":[{"name":"write_file"},{"name":"delete_file"},{"name":"execute_sql"}]}`
		}
		fmt.Fprint(w, h.FormatResponse(m, result))
	})
}

func startWithoutConfigFile(t *testing.T) *h.Gateway {
	t.Helper()
	return startServeCommand(t, t.TempDir(), "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--data-dir", "data",
		"--upstream", startAcceptingServer(t))
}

// expectStarterDecisions sends the model-labelled calls of testdata/starter_rules.jsonl to a server.
func expectStarterDecisions(t *testing.T, g *h.Gateway, server string) {
	t.Helper()
	for line := range strings.Lines(readTextFile(t, "testdata", "starter_rules.jsonl")) {
		var call struct {
			Tool, DeniedBy string
			Arguments      json.RawMessage
		}
		if err := json.Unmarshal([]byte(line), &call); err != nil {
			t.Fatal(err)
		}
		reply := g.CallTool(server, "", call.Tool, string(call.Arguments))
		if reply.Error.Get("data", "rule").Str() != call.DeniedBy || (reply.Text() == "ran") != (call.DeniedBy == "") {
			t.Errorf("%s got %v", line, reply)
		}
	}
}

func TestStarterRulesDenyDestructiveAndAllowBenignCalls(t *testing.T) {
	t.Parallel()
	g := startWithoutConfigFile(t)
	expectStarterDecisions(t, g, "default")
	if reply := g.CallTool("default", "", "query", `{"sql":"DROP TABLE t"}`); !strings.Contains(reply.Body, "mcp-guardian init") {
		t.Errorf("the denial does not say how to change the rules: %v", reply)
	}
	list := h.PostMessage(t, g.Endpoint("default")+"/message", h.FormatRequest("1", "tools/list", "{}"))
	if !strings.Contains(list.Body, `[{"name":"write_file"},{"name":"execute_sql"}]`) {
		t.Errorf("tools/list got %v", list)
	}
}

func TestScaffoldRulesCoverAServerThatIsAddedLater(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	if result := h.Run(t, directory, "", "init"); result.Code != 0 {
		t.Fatalf("init: %+v", result)
	}
	// The scaffold's own servers are replaced, so that nothing contacts their ports.
	url := startAcceptingServer(t)
	file := regexp.MustCompile(`http://localhost:\d+`).ReplaceAllString(readTextFile(t, directory, "guardian.yaml"), url)
	h.WriteFile(t, directory, "guardian.yaml", strings.Replace(file, "  servers:\n", `  listen: 127.0.0.1:0
  admin: {listen: "127.0.0.1:0"}
  data-dir: data
  servers:
    added: {url: "`+url+`", sql: {tools: report, argument: body, dialect: postgres}}
`, 1))
	g := startServeCommand(t, directory)
	expectStarterDecisions(t, g, "added")
	reply := g.CallTool("added", "", "report", `{"body":"DROP TABLE t"}`)
	if !reply.Error.Get("data", "rule").EqualsString("block-destructive-sql") {
		t.Errorf("the declared SQL argument got %v", reply)
	}
}

func TestBannerListsTheRulesAndTheServerURL(t *testing.T) {
	t.Parallel()
	g := startWithoutConfigFile(t)
	g.WaitForLog(`mcpServers`)
	for _, expected := range []string{
		"Gateway    " + g.URL + "/mcp ", g.Endpoint("default") + " ",
		"DENY block-destructive-sql: ", "DENY block-destructive-commands: ", "DENY block-deleting-tools: ",
		"Anything else is allowed.",
	} {
		if !strings.Contains(g.Log(), expected) {
			t.Errorf("the banner lacks %q:\n%s", expected, g.Log())
		}
	}
}
