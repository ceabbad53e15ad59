package test

import (
	"context"
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export/elastic/elastictest"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

func startAuditedGateway(t *testing.T, more string) (*harness.Gateway, *harness.Server) {
	t.Helper()
	t.Parallel()
	server := harness.NewServer(t, harness.PlainJSON)
	return harness.StartGateway(t, "servers: {db: {"+server.Keys+"}}\n"+harness.DropRule+"\n"+more), server
}

// startBlockedCall starts a call that blocks in the server until ReleaseCalls(name).
func startBlockedCall(ctx context.Context, t *testing.T, url string, server *harness.Server, name string, headers ...string) <-chan *harness.Reply {
	t.Helper()
	replies := make(chan *harness.Reply, 1)
	go func() {
		r, _ := harness.TryRequest(ctx, http.MethodPost, url, harness.FormatToolCall(harness.EncodeJSON(name), "wait", `{"text":"`+name+`"}`), headers...)
		replies <- r
	}()
	server.WaitForReceivedText(t, "waiting: "+name)
	return replies
}

func assertAuditCommand(t *testing.T, g *harness.Gateway, code int, output string, args ...string) string {
	t.Helper()
	r := g.Run("", append([]string{"audit"}, args...)...)
	if r.Code != code || !strings.Contains(r.Stdout+r.Stderr, output) {
		t.Errorf("audit %q: expected exit %d and %q, got %+v", args, code, output, r)
	}
	return r.Stdout
}

func TestEveryCallOutcomeIsAudited(t *testing.T) {
	g, server := startAuditedGateway(t, "limits: {drain-timeout: 100ms}")
	single, session := g.Endpoint("db")+"/message", harness.OpenSession(t, g.Endpoint("db"))
	g.CallTool("db", "", "echo", `{"text":"success"}`)
	g.CallTool("db", "", "absent", `{"text":"error"}`)
	g.CallTool("db", "", "drop", `{"text":"denied"}`)

	ctx, leave := context.WithCancel(t.Context())
	startBlockedCall(ctx, t, single, server, "disconnected")
	leave()
	cancelled := startBlockedCall(t.Context(), t, g.Endpoint("db"), server, "cancelled", session...)
	harness.PostMessage(t, g.Endpoint("db"), `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"cancelled"}}`, session...)
	harness.ReceiveValue(t, cancelled)
	g.WaitForRecord("the disconnect", func(r audit.Record) bool { return r.Outcome == chain.Disconnected })

	startBlockedCall(t.Context(), t, single, server, "unknown")
	g.Kill()
	g.Restart()
	startBlockedCall(t.Context(), t, single, server, "shutdown")
	g.Restart()
	g.WriteConfig("servers: {db: {" + server.Keys + "}}\nlimits: {silence-timeout: 1s}")
	g.Restart()
	harness.ReceiveValue(t, startBlockedCall(t.Context(), t, single, server, "timeout"))
	g.Reload()
	harness.DoRequest(t, http.MethodPost, g.AdminURL+"/api/reload", "", harness.FormatBearerHeader(g.AdminToken())...)

	var got []string
	for _, r := range g.ReadRecords() {
		if r.Tool != "" && !strings.Contains(r.ParamsSummary, `"`+string(r.Outcome)+`"`) {
			t.Errorf("the wrong outcome: %s", r.Line)
		}
		if r.Tool != "" {
			got = append(got, string(r.Outcome))
		}
	}
	if slices.Sort(got); strings.Join(got, " ") != "cancelled denied disconnected error shutdown success timeout unknown" {
		t.Errorf("the outcomes are %v", got)
	}
	for _, who := range []string{"signal", "admin"} {
		assertAuditCommand(t, g, 0, who, "search", "--kind", "reload")
	}
	assertAuditCommand(t, g, 0, "are intact", "verify")
}

func TestAuditRecordContainsVerifiedIdentity(t *testing.T) {
	issuer := harness.NewIssuer(t)
	g, _ := startAuditedGateway(t, harness.FormatAuthConfig(issuer)+"\naudit: {replica: east-1}")
	harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatToolCall("1", "secret", "{}"),
		append(harness.FormatBearerHeader(issuer.IssueToken("alice", "dba")), "X-User-Id: mallory", "X-Session-Id: session-001")...)
	r := g.ReadRecords()[0]
	got := fmt.Sprintln(r.UserID, r.UserVerified, r.Subject, r.Roles, r.SessionID, r.ClientAddress, r.Replica, r.DLPRedacted, r.ReplyFindings)
	if got != "alice true alice [dba] session-001 127.0.0.1 east-1 true [{email 1}]\n" || r.Issuer != issuer.URL ||
		r.PolicyRevision == "" || r.ReplySize == 0 || !strings.Contains(r.ResultSummary, harness.Marker) {
		t.Errorf("%s", r.Line)
	}
	if body := g.GetAdmin("/api/audit?user=alice").Body; !strings.Contains(body, r.Hash) {
		t.Errorf("the admin API has %s", body)
	}
}

func TestUnverifiedUserIDMayBeAnEmailAddress(t *testing.T) {
	g, _ := startAuditedGateway(t, "")
	harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatToolCall("1", "echo", "{}"), "X-User-Id: "+harness.Secret, "X-Session-Id: chat of "+harness.Secret)
	if r := g.ReadRecords()[0]; r.UserID != harness.Secret || r.SessionID != "chat of "+harness.Marker {
		t.Errorf("%s", r.Line)
	}
}

func TestReloadUpdatesAuditCapture(t *testing.T) {
	g, server := startAuditedGateway(t, "")
	g.CallTool("db", "", "echo", `{"text":"first"}`)
	g.WriteConfig("servers: {db: {capture: none, " + server.Keys + "}}")
	g.Reload()
	g.CallTool("db", "", "echo", `{"text":"second"}`)
	if files := audittest.ReadLogFiles(t, g); !strings.Contains(files, "first") || strings.Contains(files, "second") {
		t.Error(files)
	}
}

func TestASecondGatewayOnADataDirIsRefused(t *testing.T) {
	g, _ := startAuditedGateway(t, "")
	if r := g.Run("", "serve"); r.Code != 2 || !strings.Contains(r.Stderr, "another gateway is using the data-dir") {
		t.Errorf("%+v", r)
	}
}

func TestSecretIsNeverPersisted(t *testing.T) {
	t.Parallel()
	var cluster elastictest.Cluster
	collector := audittest.NewCollector(t, "http/protobuf")
	g := harness.StartGateway(t, fmt.Sprintf("servers: {db: {url: %q}}\naudit: {stdout: true, elasticsearch: {urls: %q}}\n%s",
		audittest.StartEchoServer(t), harness.StartHTTPServer(t, cluster.ServeHTTP), harness.DropRule), collector.Env...)
	calls := audittest.SendSecret(t, g)
	places := map[string]string{"metrics": g.GetAdmin("/metrics").Body, "admin API": g.GetAdmin("/api/audit").Body, "journal": audittest.ReadLogFiles(t, g)}
	g.Stop()
	documents := cluster.State().Documents
	places["log"], places["standard output"], places["spans"] = g.Log(), g.Stdout(), collector.Text()
	places["files"], places["documents"] = audittest.ReadLogFiles(t, g), fmt.Sprint(documents)
	for place, text := range places {
		if text == "" || audittest.ContainsSecret(text) {
			t.Errorf("%s: empty or leaking, at %d bytes", place, len(text))
		}
	}
	records := g.ReadRecords()
	if len(records) != calls || len(documents) != calls || strings.Count(g.Stdout(), "\n") != calls {
		t.Errorf("%d calls, %d records, %d documents", calls, len(records), len(documents))
	}
	if !slices.ContainsFunc(records, func(r audit.Record) bool { return r.ParamsTruncated && len(r.ResultSummary) < r.ReplySize/2 }) {
		t.Error("no summary was cut, so Plant needs longer texts")
	}
}

func TestVerifyReportsModifiedRecord(t *testing.T) {
	g, _ := startAuditedGateway(t, "")
	for _, tool := range []string{"echo", "drop", "echo"} {
		g.CallTool("db", "", tool, "{}")
	}
	g.Stop()
	assertAuditCommand(t, g, 0, "Records 1 to 3 are intact", "verify")
	if r := harness.Run(t, t.TempDir(), "", "audit", "verify", g.DataDir()); r.Code != 0 {
		t.Errorf("with no configuration: %+v", r)
	}

	segment := filepath.Join(g.DataDir(), "audit", "0000000000000001.jsonl")
	data, err := os.ReadFile(segment)
	if err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, "", segment, strings.Replace(string(data), `"policyBlocked":true`, `"policyBlocked":false`, 1))
	assertAuditCommand(t, g, 1, "0001.jsonl:2: record 2 was edited", "verify")
	assertAuditCommand(t, g, 1, `"problem":"edited","seq":2`, "verify", "--json")
	assertAuditCommand(t, g, 0, "Records 3 to 3 are intact", "verify", "--from", "3")
}

func TestDataDirKeyIsTrustedOnlyWhenConfigured(t *testing.T) {
	const key = "a-configured-key-of-sufficient-length"
	g, server := startAuditedGateway(t, "")
	g.CallTool("db", "", "echo", "{}")
	old, err := os.ReadFile(filepath.Join(g.DataDir(), "key"))
	if err != nil {
		t.Fatal(err)
	}
	servers := "servers: {db: {" + server.Keys + "}}\n"
	g.Stop()
	g.WriteConfig(servers + "keys: " + key)
	g.Restart()
	g.CallTool("db", "", "echo", "{}")
	g.Stop()
	assertAuditCommand(t, g, 1, "record 1 is signed with a key that is not configured", "verify")
	g.WriteConfig(servers + "keys: [" + key + ", " + strings.TrimSpace(string(old)) + "]")
	assertAuditCommand(t, g, 0, "Records 1 to 2 are intact", "verify")
}

func TestSearchFiltersAndEscapesCallerText(t *testing.T) {
	g, _ := startAuditedGateway(t, "")
	g.CallTool("db", "", "drop", "{}")
	for _, tool := range []string{"=1+1", " @SUM(A1)", "a;-2", "\x1b[2J\r\n\u009b\u202e", "中文"} {
		harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatToolCall("1", tool, "{}"), "X-User-Id: +alice")
	}
	for _, format := range []string{"--json", "--csv", "--since=1h"} {
		out := assertAuditCommand(t, g, 0, "中文", "search", "--user", "+alice", format)
		if strings.Contains(out, "no-drop") || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s: %q", format, out)
		}
	}
	rows, err := csv.NewReader(strings.NewReader(assertAuditCommand(t, g, 0, "", "search", "--csv", "--outcome", "error"))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	var tools []string
	for _, row := range rows {
		tools = append(tools, row[slices.Index(rows[0], "tool")])
	}
	if expected := []string{"tool", "'=1+1", "' @SUM(A1)", "a;'-2", `\x1b[2J\r\n\u009b\u202e`, "中文"}; !slices.Equal(tools, expected) {
		t.Errorf("the tools are %q", tools)
	}
	denial, err := rawjson.Parse([]byte(assertAuditCommand(t, g, 0, "", "search", "--json", "--server", "db", "--tool", "drop")), rawjson.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	assertAuditCommand(t, g, 0, "rule no-drop", "search", "--trace", denial.Get("traceId").Str())
	assertAuditCommand(t, g, 0, "+alice?", "tail", "-n", "1")
	assertAuditCommand(t, g, 0, "No record matches", "search", "--until", "1h")
	assertAuditCommand(t, g, 2, `did you mean "denied"`, "search", "--outcome", "deny")
	assertAuditCommand(t, g, 2, "there is no audit log", "search", t.TempDir())
	assertAuditCommand(t, g, 1, "guardian.yaml:1: this line is not an audit record", "search", "guardian.yaml")
}

func TestTailFollowsAcrossARestart(t *testing.T) {
	g, _ := startAuditedGateway(t, "audit: {segment-size: 1, sync-interval: 10ms}")
	g.CallTool("db", "", "drop_first", "{}")
	cmd := exec.Command(harness.GetBinaryPath("mcp-guardian"), "audit", "tail", "-f", "--outcome", "denied")
	cmd.Dir = g.Dir
	tail := harness.StartProcess(t, cmd)
	for _, tool := range []string{"drop_second", "drop_third"} {
		g.CallTool("db", "", "echo", "{}")
		g.CallTool("db", "", tool, "{}")
		harness.WaitUntil(t, tool, func() bool { return strings.Contains(tail.Stdout(), tool) })
		g.Restart()
	}
	if out := tail.Stdout(); strings.Count(out, "\n") != 4 || !strings.Contains(out, "drop_first") {
		t.Error(out)
	}
}
