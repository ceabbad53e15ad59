package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rogpeppe/go-internal/testscript"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestPolicyCommands(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/policy", Setup: func(env *testscript.Env) error {
		env.Setenv("PATH", h.GetBinaryPath("")+string(os.PathListSeparator)+env.Getenv("PATH"))
		return nil
	}})
}

func TestEveryExamplePolicyPassesItsTests(t *testing.T) {
	t.Parallel()
	examples, _ := filepath.Glob(filepath.Join(h.GetProjectRoot(), "policies", "examples", "*"))
	if len(examples) < 6 {
		t.Errorf("found only %q", examples)
	}
	for _, dir := range examples {
		if r := h.Run(t, dir, "", "policy", "test", "--threshold", "100"); r.Code != 0 || r.Stderr != "" || strings.Contains(r.Stdout, "No case") {
			t.Errorf("%s: %+v", filepath.Base(dir), r)
		}
	}
}

func TestEveryKeywordCaseGivesItsResultThroughTheGateway(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult("ran")))
	})
	rules := strings.TrimSpace(readTextFile(t, h.GetProjectRoot(), "internal", "policy", "testdata", "keyword_rules.yaml"))
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\npolicy: {rules: "+rules+"}")
	for line := range strings.Lines(readTextFile(t, filepath.Join(h.GetProjectRoot(), "internal", "policy", "testdata", "keywords.jsonl"))) {
		var c struct {
			Tool, DeniedBy string
			Arguments      json.RawMessage
		}
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		r := g.CallTool("db", "", c.Tool, string(c.Arguments))
		if r.Error.Get("data", "rule").Str() != c.DeniedBy || (r.ErrorCode() == -32602) == (r.Text() == "ran") {
			t.Errorf("%s got %v", line, r)
		}
	}
}

const policyForLists = `
policy:
	rules:
		- {name: admins-only, action: DENY, tools: [secret, "e*v"], exempt-roles: admin}
		- {name: small, action: DENY, tools: big, arguments: {path: size, above: 100}}
		- {name: notes, action: DENY, resources: "test://*", exempt-roles: admin}`

func TestListsAreFilteredByUserPermissions(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	for _, kind := range []h.ServerKind{h.Streamable, h.SSE, h.Stdio} {
		server := h.NewServer(t, kind)
		g := h.StartGateway(t, "servers: {s: {"+server.Keys+"}}\n"+h.FormatAuthConfig(issuer)+policyForLists)
		for _, clientMode := range []h.ClientMode{h.Legacy, h.Sessions, h.Stateless} {
			if kind == h.SSE && clientMode == h.Stateless {
				continue // that transport is older than the revision
			}
			for _, admin := range []bool{false, true} {
				token := map[bool]string{false: issuer.IssueToken("alice"), true: issuer.IssueToken("root", "admin")}[admin]
				session := h.ConnectClient(t, clientMode, g.Endpoint("s"), token, nil)
				tools, err := session.ListTools(t.Context(), nil)
				if err != nil {
					t.Fatal(err)
				}
				listed := h.EncodeJSON(tools.Tools)
				if strings.Contains(listed, `"secret"`) != admin || strings.Contains(listed, `"env"`) != admin || !strings.Contains(listed, `"big"`) {
					t.Errorf("%s, %s, admin %t: the tools are %s", kind, clientMode, admin, listed)
				}
				if resources, err := session.ListResources(t.Context(), nil); err != nil || (len(resources.Resources) == 1) != admin {
					t.Errorf("%s, %s, admin %t: the resources are %s, %v", kind, clientMode, admin, h.EncodeJSON(resources), err)
				}
				_, hidden := h.CallTool(t.Context(), session, "secret", `{}`)
				_, unread := session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: h.NotesURI})
				_, small := h.CallTool(t.Context(), session, "big", `{"size":100}`)
				_, large := h.CallTool(t.Context(), session, "big", `{"size":101}`)
				if (hidden == nil) != admin || (unread == nil) != admin || small != nil || large == nil {
					t.Errorf("%s, %s, admin %t: got %v; %v; %v; %v", kind, clientMode, admin, hidden, unread, small, large)
				}
			}
		}
	}
}

func TestListIsFilteredInEveryResponseFormat(t *testing.T) {
	t.Parallel()
	const note = `data: {"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"soon"}}` + "\n\n"
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		reply := h.FormatResponse(m, `{"tools":[{"name":"secret"},{"name":"big"},{"name":"env"}],"nextCursor":"next","cacheScope":"public"}`)
		switch m.Params.Get("cursor").Str() {
		case "created":
			w.WriteHeader(http.StatusCreated)
		case "interleaved":
			w.Header().Set("Content-Type", "text/event-stream")
			reply = note + "data: " + reply + "\n\n"
		case "split":
			w.Header().Set("Content-Type", "text/event-stream")
			reply = "data: " + strings.ReplaceAll(reply, ",", ",\ndata: ") + "\n\n"
		}
		fmt.Fprint(w, reply)
	})
	g := h.StartGateway(t, "servers: {s: {url: "+url+"}}"+policyForLists)
	for _, page := range []string{"plain", "created", "interleaved", "split"} {
		r := h.PostMessage(t, g.Endpoint("s"), h.FormatRequest("1", "tools/list", `{"cursor":"`+page+`"}`))
		if got := strings.ReplaceAll(string(r.Result.Raw()), "\n", ""); got != `{"tools":[{"name":"big"}],"nextCursor":"next","cacheScope":"private"}` {
			t.Errorf("%s: got %v", page, r)
		}
	}
}

func TestShadowModeFindingsAndMessagesThroughTheGateway(t *testing.T) {
	t.Parallel()
	dir, server := t.TempDir(), h.NewServer(t, h.Streamable)
	h.WriteFile(t, dir, "rego/quote.rego", "package guardian.rules.quote\ndeny contains sprintf(\"not %s\", [input.arguments.text]) if input.tool == \"env\"")
	g := h.StartGatewayIn(t, dir, "servers: {s: {"+server.Keys+`}}
policy:
	paths: rego
	rules:
		- {name: trial, action: DENY, mode: shadow, tools: echo}
		- {name: no-secrets, action: DENY, findings: secrets}`)
	if r := g.CallTool("s", "", "echo", `{"text":"hello"}`); r.Text() != "hello" {
		t.Errorf("a rule in shadow mode gave %v", r)
	}
	record := g.WaitForRecord("the echo", func(r audit.Record) bool { return r.Tool == "echo" })
	if record.PolicyBlocked || fmt.Sprint(record.WouldDeny) != "[trial]" || len(record.PolicyRevision) != 12 {
		t.Errorf("the record is %s", record.Line)
	}
	if r := g.CallTool("s", "", "echo", `{"text":"postgres://app:Tr0ub4dor@db.example.com/app"}`); r.Error.Get("data", "rule").Str() != "no-secrets" {
		t.Errorf("a secret gave %v", r)
	}
	if r := g.CallTool("s", "", "env", `{"text":"`+h.Secret+`"}`); r.Error.Get("message").Str() != "not "+h.Marker {
		t.Errorf("a denial that quotes an argument gave %v", r)
	}
	if seen := server.ReceivedText(); strings.Contains(seen, "Tr0ub4dor") || strings.Contains(seen, h.Secret) {
		t.Error("a denied call reached the server")
	}
}

func TestReplayReportsCandidatePolicyDecisions(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	// Only the candidate declares the SQL argument, so the records with incomplete params have no SQL facts.
	url := h.StartSampleDB(t)
	servers := "servers: {db: {url: " + url + ", sql: {argument: sql, dialect: sqlite}}}\n"
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\n"+h.FormatAuthConfig(issuer)+"\n"+h.DropRule)
	for _, c := range [][2]string{
		{"alice", "SELECT 1"},
		{"alice", "SELECT 'drop me'"},
		{"bob", "DELETE FROM users WHERE id = 1 -- \"\\\x1b\u2028😀: #"},
		{"bob", "DELETE FROM users WHERE id = 1 -- \"\\\x1b\u2028😀: #"},
		{"carol", "SELECT id FROM users WHERE email = '" + h.Secret + "'"},
		{"dave", "SELECT '" + strings.Repeat("long ", 4000) + "'"},
	} {
		g.CallTool("db", issuer.IssueToken(c[0]), "query_db", h.EncodeJSON(map[string]string{"sql": c[1]}))
	}
	g.CallTool("db", "", "query_db", `{}`)
	g.Stop()
	if r := g.Run("", "policy", "replay", "--strict"); r.Code != 0 || r.Stdout != "6 calls: 0 changed, 6 the same, 0 cannot be decided exactly\n1 more never reached the policy\n" {
		t.Errorf("against the same policy: %+v", r)
	}

	g.WriteConfig(servers + "policy: {rules: {name: read-only, action: DENY, sql: {not-statements: SELECT}}}")
	r := g.Run("", "policy", "replay", "--save", "saved_test.yaml")
	var rows []string
	for line := range strings.Lines(r.Stdout) {
		rows = append(rows, strings.Join(strings.Fields(line)[:6], " "))
	}
	expected := `CALLS WAS NOW RULE TOOL USER
2 ALLOW DENY read-only query_db bob
1 DENY ALLOW no-drop query_db alice
1 ALLOW INEXACT - query_db carol
1 ALLOW INEXACT - query_db dave
6 calls: 3 changed, 1 the
1 more never reached the policy`
	if r.Code != 1 || strings.Join(rows, "\n") != expected {
		t.Errorf("against the candidate: %+v", r)
	}
	if r := g.Run("", "policy", "test"); r.Code != 0 || r.Stdout != "2 passed, 0 failed\n" {
		t.Errorf("the saved cases: %+v\n%s", r, readTextFile(t, filepath.Join(g.Dir, "saved_test.yaml")))
	}
	for code, args := range [][]string{{"--user", "carol"}, {"--user", "carol", "--strict"}, {"--save", "saved_test.yaml"}} {
		if r := g.Run("", append([]string{"policy", "replay"}, args...)...); r.Code != code {
			t.Errorf("%q: %+v", args, r)
		}
	}
}
