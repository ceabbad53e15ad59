//go:build real

package real_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// formatRealMembers returns the entries of servers for server-everything, server-filesystem over directory, server-memory and dbhub.
func formatRealMembers(t *testing.T, directory string) string {
	t.Helper()
	dbhub := h.NewNodeCommand(t, h.GetToolPath(t, "npm", "node_modules", "@bytebase", "dbhub", "dist", "index.js"),
		"--transport", "stdio", "--dsn", "sqlite://"+filepath.Join(t.TempDir(), "bank.db"))
	return fmt.Sprintf("all: {%s}, files: {command: %s}, db: {command: %s}, memory: {command: %s, env: {MEMORY_FILE_PATH: %q}}",
		startEverythingServer(t, "streamableHttp"), h.FormatFilesystemCommand(t, directory), h.EncodeJSON(dbhub.Args),
		h.EncodeJSON(h.NewNodeCommand(t, h.FindPackageScript(t, "server-memory")).Args), filepath.Join(t.TempDir(), "graph.jsonl"))
}

// startSessionlessServer starts a server on the Go SDK that refuses every revision but 2026-07-28.
func startSessionlessServer(t *testing.T) (url string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "sessionless", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "greet"}, greetCaller)
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
	return h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Protocol-Version") != string(h.Stateless) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		handler.ServeHTTP(w, r)
	}) + "/mcp"
}

func greetCaller(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "greetings " + h.Secret}}}, nil, nil
}

// A memberCall is a call to one member of the endpoint, and a text that its result contains.
type memberCall struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	expected  string
}

// startEndpointWithRealMembers starts a gateway over six working members, one that is down and one that hangs.
// It returns a call for each working member.
func startEndpointWithRealMembers(t *testing.T) (*h.Gateway, []memberCall) {
	directory, address := t.TempDir(), h.FindFreeAddress(t)
	startFastMCP(t, address)
	hanging := h.StartHTTPServer(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {%s, python: {url: http://%s/mcp}, new: {url: %s}, down: {url: http://%s/mcp}, hanging: {url: %s/mcp}}
		auth: {oidc: {issuer: %q, audience: guardian, required-scopes: mcp}}`,
		formatRealMembers(t, directory), address, startSessionlessServer(t), h.FindFreeAddress(t), hanging, startProvider(t)))
	path := h.WriteFile(t, directory, "a.txt", "ask "+h.Secret)
	return g, []memberCall{
		{"all__echo", []byte(`{"message":"` + h.Secret + `"}`), "Echo: " + h.Marker},
		{"files__read_text_file", []byte(`{"path":` + h.EncodeJSON(path) + `}`), "ask " + h.Marker},
		{"memory__read_graph", []byte("{}"), "relations"},
		{"db__execute_sql", []byte(`{"sql":"SELECT 1000000 + 234567 AS total"}`), "1234567"},
		{"python__echo_text", []byte(`{"text":"hello python"}`), "hello python"},
		{"new__greet", []byte("{}"), "greetings " + h.Marker},
	}
}

func TestRealClientsCallEveryMemberWithOneSignIn(t *testing.T) {
	g, calls := startEndpointWithRealMembers(t)
	for name, runClient := range map[string]func(*signInClient){
		"go-sessions":    func(c *signInClient) { c.runGoClient("2025-11-25") },
		"go-sessionless": func(c *signInClient) { c.runGoClient("2026-07-28") },
		"typescript":     (*signInClient).runTypeScriptClient,
		"python":         (*signInClient).runPythonClient,
		"inspector":      (*signInClient).runInspectorCommands,
		"mcp-remote":     (*signInClient).runMCPRemote,
	} {
		t.Run(name, func(t *testing.T) {
			c := &signInClient{t: t, url: g.URL + "/mcp", login: name, calls: calls, home: t.TempDir()}
			runClient(c)
			if c.signInCount != 1 {
				t.Errorf("the client signed in %d times, expected once", c.signInCount)
			}
			for _, call := range calls {
				if output := c.output.String(); !strings.Contains(output, call.expected) || !strings.Contains(output, call.Name) {
					t.Fatalf("expected the name %s and the result %q in\n%s", call.Name, call.expected, output)
				}
				g.WaitForRecord(call.Name, func(r audit.Record) bool {
					return r.UserID == name && r.Endpoint == "/mcp" && r.ServerID+"__"+r.Tool == call.Name && r.Outcome == chain.Succeeded
				})
			}
		})
	}
}

func TestEndpointSessionMovesBetweenReplicas(t *testing.T) {
	address, server := h.FindFreeAddress(t), h.NewServer(t, h.PlainJSON)
	startValkey(t, address, t.TempDir())
	config := fmt.Sprintf(`
		servers: {crm: {%s, labels: confidential}, local: {%s}}
		keys: [%s]
		state: {redis: {url: "redis://:sesame@%s", timeout: 10s}}
		limits: {member-timeout: 30s}
		policy:
			rules:
				- {name: no-leak, action: DENY, servers: local, tools: echo, labels: confidential}
				- {name: twice, action: LIMIT, servers: crm, tools: echo, limit: {calls: 2, per: 100h}}`,
		server.Keys, h.NewServer(t, h.Stdio).Keys, oldKey, address)
	urls := [2]string{h.StartGateway(t, config).URL + "/mcp", h.StartGateway(t, config).URL + "/mcp"}
	session := h.OpenSession(t, urls[0])
	for _, step := range []struct {
		replicaIndex   int
		tool, expected string
	}{
		{0, "local__echo", "hello"},
		{0, "crm__echo", "hello"},
		{1, "local__echo", "no-leak"},
		{1, "local__pid", "-31009"}, // the process is on the other replica
		{1, "crm__echo", "hello"},
		{0, "crm__echo", "-31008"},
	} {
		reply := h.PostMessage(t, urls[step.replicaIndex], h.FormatToolCall("1", step.tool, `{"text":"hello"}`), session...)
		if !strings.Contains(reply.Body, step.expected) {
			t.Fatalf("%+v: got %v", step, reply)
		}
	}
	callSessions := regexp.MustCompile(`Mcp-Session-Id: (\w+)[^{]*\{[^\n]*"tools/call"`).FindAllStringSubmatch(server.ReceivedText(), -1)
	if len(callSessions) != 2 || callSessions[0][1] != callSessions[1][1] {
		t.Errorf("expected two calls in one session of the server, got %q", callSessions)
	}

	deleted := h.OpenSession(t, urls[0])
	h.DoRequest(t, http.MethodDelete, urls[0], "", deleted...)
	if reply := h.PostMessage(t, urls[1], h.FormatRequest("1", "ping", "{}"), deleted...); reply.Status != http.StatusNotFound {
		t.Errorf("a deleted session on the other replica: got %v", reply)
	}
}

func TestTypeScriptClientUsesEveryFeatureThroughOneEndpoint(t *testing.T) {
	const expected = `{"progress":1,"echo":"Echo: ` + h.Marker + `","denied":-32602,"image":true,"structured":true,"sampling":true,` +
		`"elicitation":true,"prompt":1,"resource":1,"subscription":true,"task":"result","tasksListed":1}` + "\n"
	for _, mode := range []string{"stdio", "streamableHttp"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			g := h.StartGateway(t, "servers: {all: {"+startEverythingServer(t, mode)+"}}\nlimits: {member-timeout: 30s}\n"+h.DropRule)
			if r := h.RunCommand(t, h.NewNodeCommand(t, "everything.mjs", g.URL+"/mcp", "all__")); r.Stdout != expected {
				t.Errorf("got\n%sexpected\n%s%s", r.Stdout, expected, r.Stderr)
			}
		})
	}
}

func TestSearchRanksTheLabelledToolInTheFirstFive(t *testing.T) {
	playwright := h.NewNodeCommand(t, h.GetToolPath(t, "npm", "node_modules", ".bin", "playwright-mcp"), "--headless")
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {%s, web: {command: %s}}
		virtual-servers: {search: {servers: [all, files, db, memory, web], tool-search: true}}
		limits: {member-timeout: 30s}`, formatRealMembers(t, t.TempDir()), h.EncodeJSON(playwright.Args)))
	queries, err := os.ReadFile(filepath.Join("testdata", "search_queries.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	session, hitCount, queryCount := h.OpenSession(t, g.Endpoint("search")), 0, 0
	for line := range strings.Lines(string(queries)) {
		tool, query, isQuery := strings.Cut(strings.TrimSpace(line), "\t")
		if !isQuery {
			continue
		}
		queryCount++
		reply := h.PostMessage(t, g.Endpoint("search"), h.FormatToolCall("1", "search_tools", `{"query":`+h.EncodeJSON(query)+`}`), session...)
		if strings.Contains(reply.Text(), `"`+tool+`"`) {
			hitCount++
		} else {
			t.Logf("%q does not find %s", query, tool)
		}
	}
	t.Logf("%d of %d queries find their tool", hitCount, queryCount)
	if queryCount != 100 || hitCount < 90 {
		t.Error("expected at least 90 of 100")
	}
}
