package test

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/console"
	"mcp-guardian/internal/control/approval"
	"mcp-guardian/internal/policy"
	h "mcp-guardian/test/harness"
)

func TestActivityIncludesCallsFromBeforeARestart(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+h.StartSampleDB(t)+"}}\n"+h.DropRule)
	sendCalls := func() {
		g.CallTool("db", "", "query_db", `{"sql":"SELECT email FROM users WHERE id < 2"}`)
		g.CallTool("db", "", "query_db", `{"sql":"DROP TABLE users"}`)
	}
	sendCalls()
	g.Restart()
	sendCalls()
	var history console.ActivityHistory
	h.WaitUntil(t, "the complete counts", func() bool {
		history = decodeAdminResponse[console.ActivityHistory](t, g.GetAdmin("/api/activity?window=15m"))
		return history.Incomplete == ""
	})
	expected := make([]console.CallCounts, len(history.Steps))
	for _, record := range g.ReadRecords() {
		step := &expected[int(record.Timestamp.Sub(history.Start).Seconds()/history.StepSeconds)]
		step.Calls++
		if record.PolicyBlocked {
			step.Denied++
		}
		for _, finding := range record.ReplyFindings {
			step.Findings += finding.Count
		}
	}
	if !slices.Equal(history.Steps, expected) || fmt.Sprint(history.Rules, history.Detectors) != "[{no-drop 2}] [{email 4}]" {
		t.Errorf("got %+v, expected the steps %v", history, expected)
	}
}

func TestDryRunAnswersAsTheGatewayDoes(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Streamable)
	config := h.FormatAuthConfig(issuer) + "\napprovals: {max-size: 1KiB, wait: 1ms}\n" +
		"servers: {a: {" + server.Keys + "}, scoped: {" + server.Keys + ", required-scopes: write}, disabled: {" + server.Keys + ", enabled: false}}\n" +
		"policy: {rules: [{name: review, action: APPROVE, tools: echo}]}"
	g := h.StartGateway(t, config)
	explainCall := func(server, user, arguments string) policy.Explanation {
		body := fmt.Sprintf(`{"server":%q,"tool":"echo","arguments":%s,"user":%s}`, server, arguments, user)
		return decodeAdminResponse[policy.Explanation](t, postDryRun(t, g, body))
	}
	token, largeArguments := issuer.IssueToken("ana"), `{"text":"`+strings.Repeat("a ", 600)+`"}`
	for _, c := range []struct{ server, user, token, arguments, rule string }{
		{"a", `{}`, "", `{}`, "sign-in"},
		{"scoped", `{"id":"ana"}`, token, `{}`, "sign-in"},
		{"disabled", `{"id":"ana"}`, token, `{}`, "disabled-server"},
		{"a", `{"id":"ana"}`, token, largeArguments, "review"},
	} {
		x, reply := explainCall(c.server, c.user, c.arguments), g.CallTool(c.server, c.token, "echo", c.arguments)
		if x.Action != "DENY" || x.Rule != c.rule || x.Message == "" || !strings.Contains(reply.Body, x.Message) {
			t.Errorf("%s as %s: the dry run says %+v, and the gateway %v", c.server, c.user, x.Verdict, reply)
		}
	}
	if x := explainCall("scoped", `{"id":"ana","scopes":["write"]}`, `{}`); x.Action != "APPROVE" {
		t.Errorf("with the scope: got %+v", x.Verdict)
	}
	g.WriteConfig(config + "\nobserve-only: true")
	g.Restart()
	if x := explainCall("a", `{"id":"ana"}`, `{}`); x.Action != "ALLOW" || !slices.Equal(x.WouldDeny, []string{"review"}) {
		t.Errorf("with observe-only: got %+v", x.Verdict)
	}
}

func TestClosedApprovalsRanExpiredOrWereLost(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Streamable)
	config := h.FormatAuthConfig(issuer) + "\nservers: {a: {" + server.Keys + "}}\npolicy: {rules: [{name: review, action: APPROVE, tools: echo}]}\n"
	g := h.StartGateway(t, config+"approvals: {roles: checker, wait: 1ms}")
	caller, checker := issuer.IssueToken("ana", "checker"), h.FormatBearerHeader(issuer.IssueToken("bo", "checker"))
	createRequest := func() string {
		g.CallTool("a", caller, "echo", `{"text":"a"}`)
		records := g.ReadRecords()
		return records[len(records)-1].ApprovalID
	}
	getOutcome := func(id string) console.ApprovalOutcome {
		return decodeAdminResponse[console.ApprovalOutcome](t, h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/approvals/"+id+"/outcome", "", checker...))
	}
	postComment := func(path, comment string) *h.Reply {
		return h.PostMessage(t, g.AdminURL+"/api/approvals/"+path, h.EncodeJSON(map[string]string{"comment": comment}), checker...)
	}

	id := createRequest()
	if r := postComment(id+"/approve", strings.Repeat("删", 501)); !strings.Contains(r.Body, "at most 500 characters") {
		t.Errorf("a comment of 501 characters got %v", r)
	}
	if r := postComment("preview", "ask "+h.Secret); !strings.Contains(r.Body, "ask "+h.Marker) {
		t.Errorf("the preview is %v", r)
	}
	if view := decodeAdminResponse[approval.RequestView](t, postComment(id+"/approve", strings.Repeat("删", 500))); !view.CanWithdraw {
		t.Errorf("the approver sees %+v", view)
	}
	own := decodeAdminResponse[approval.RequestView](t, h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/approvals/"+id, "", h.FormatBearerHeader(caller)...))
	if own.CanWithdraw || getOutcome(id).State != "open" {
		t.Errorf("the caller sees %+v, and the outcome is %+v", own, getOutcome(id))
	}
	g.CallTool("a", caller, "echo", `{"text":"a"}`)
	h.WaitUntil(t, "the call's end", func() bool { return getOutcome(id).State != "running" })
	if outcome := getOutcome(id); outcome.State != "ran" || outcome.DecidedBy != "bo" || outcome.CallOutcome != "success" {
		t.Errorf("after the call: got %+v", outcome)
	}

	id = createRequest()
	postComment(id+"/approve", "")
	g.Restart()
	if outcome := getOutcome(id); outcome != (console.ApprovalOutcome{State: "lost", Decision: approval.Approved, DecidedBy: "bo"}) {
		t.Errorf("after a restart: got %+v", outcome)
	}

	g.WriteConfig(config + "approvals: {roles: checker, wait: 1ms, expiry: 1s}")
	g.Restart()
	id = createRequest()
	h.WaitUntil(t, "the expiry", func() bool { return getOutcome(id).State != "open" })
	if outcome, missing := getOutcome(id), getOutcome("aaaaaaaaaa"); outcome.State != "expired" || missing.State != "unknown" {
		t.Errorf("after the expiry: got %+v, and for an unknown ID %+v", outcome, missing)
	}
}

func TestAccessMatrixShowsPolicyBesideUsage(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, h.FormatAuthConfig(issuer)+"\nservers: {db: {url: "+h.StartSampleDB(t)+"}}\n"+`policy: {default-action: deny, rules: [
		{name: read, action: ALLOW, tools: query_db, roles: [analyst, dba, intern]},
		{name: no-drop, action: DENY, keywords: drop, only-roles: analyst},
		{name: review, action: APPROVE, tools: query_db, only-roles: intern}]}`)
	for _, sql := range []string{"SELECT 1", "DROP TABLE users"} {
		g.CallTool("db", issuer.IssueToken("ana", "analyst"), "query_db", `{"sql":"`+sql+`"}`)
	}
	g.CallTool("db", issuer.IssueToken("bo"), "query_db", `{"sql":"SELECT 1"}`)
	matrix := decodeAdminResponse[console.AccessMatrix](t, g.GetAdmin("/api/access"))
	matrix.Rows = slices.DeleteFunc(matrix.Rows, func(row console.AccessRow) bool { return row.Tool != "query_db" })
	expected := []console.AccessRow{{Server: "db", Tool: "query_db", Cells: []console.AccessCell{
		{Policy: "DENY", Calls: 1, Denials: 1}, {Policy: "CONDITIONAL", Calls: 2, Denials: 1}, {Policy: "ALLOW"}, {Policy: "APPROVE"},
	}}}
	if !slices.Equal(matrix.Roles, []string{"", "analyst", "dba", "intern"}) || !reflect.DeepEqual(matrix.Rows, expected) {
		t.Fatalf("got %+v", matrix)
	}
	for i, role := range matrix.Roles {
		filter := url.Values{"role": {role}, "server": {"db"}, "tool": {"query_db"}, "since": {matrix.Since.Format(time.RFC3339Nano)}}
		if n := len(decodeAdminResponse[[]struct{}](t, g.GetAdmin("/api/audit/search?"+filter.Encode()))); n != expected[0].Cells[i].Calls {
			t.Errorf("the cell of role %q leads to %d calls", role, n)
		}
	}
}

func TestToolListAndRulesFollowTheLockInForce(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+h.StartSampleDB(t)+"}}")
	describeTool := func() string {
		tools := decodeAdminResponse[console.ToolList](t, g.GetAdmin("/api/tools")).Tools
		index := slices.IndexFunc(tools, func(tool *console.Tool) bool { return tool.Name == "query_db" })
		if index < 0 {
			return "absent"
		}
		return fmt.Sprintf("%s checked=%t calls=%d", tools[index].Pin, !tools[index].PinCheckedAt.IsZero(), tools[index].Calls)
	}
	states := []string{describeTool()}
	if r := g.Run("", "tools", "lock"); r.Code != 0 {
		t.Fatalf("tools lock: %+v", r)
	}
	lock := readTextFile(t, g.Dir, "tools.lock.json")
	h.WriteFile(t, g.Dir, "tools.lock.json", strings.Replace(lock, "Runs SQL", "Ran SQL", 1))
	g.Restart()
	states = append(states, describeTool())
	g.CallTool("db", "", "query_db", `{"sql":"SELECT 1"}`)
	states = append(states, describeTool())
	h.WriteFile(t, g.Dir, "tools.lock.json", lock)
	g.Reload()
	states = append(states, describeTool())
	expected := []string{" checked=false calls=0", "changed checked=true calls=0", "changed checked=true calls=1", "locked checked=true calls=1"}
	if !slices.Equal(states, expected) {
		t.Errorf("got %q, expected %q", states, expected)
	}
	if err := os.Remove(filepath.Join(g.Dir, "tools.lock.json")); err != nil {
		t.Fatal(err)
	}
	if rules := decodeAdminResponse[console.Policy](t, g.GetAdmin("/api/policy")).Rules; !strings.Contains(fmt.Sprint(rules), "pinned-tools") {
		t.Errorf("without the file, the rules in force are %v", rules)
	}
}

func TestToolListSaysWhichServersCannotBeListed(t *testing.T) {
	t.Parallel()
	issuer, url := h.NewIssuer(t), h.StartSampleDB(t)
	g := h.StartGateway(t, h.FormatAuthConfig(issuer)+"\nservers: {db: {url: "+url+"}, personal: {url: "+url+", identity-headers: true},"+
		" disabled: {url: "+url+", enabled: false}}")
	g.CallTool("personal", issuer.IssueToken("ana"), "query_db", `{"sql":"SELECT 1"}`)
	list := decodeAdminResponse[console.ToolList](t, g.GetAdmin("/api/tools"))
	var tools []string
	for _, tool := range list.Tools {
		tools = append(tools, fmt.Sprint(tool.Server, ".", tool.Name, " ", tool.Calls))
	}
	expectedErrors := map[string]string{
		"disabled": "the server is disabled", "personal": "the server needs a user's identity or credential",
	}
	if !slices.Contains(tools, "db.query_db 0") || tools[len(tools)-1] != "personal.query_db 1" ||
		!reflect.DeepEqual(list.ListingErrors, expectedErrors) {
		t.Errorf("got %q and %q", tools, list.ListingErrors)
	}
}

func TestExportHoldsTheMatchingRecordsAsText(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+h.StartSampleDB(t)+"}}\n"+h.DropRule)
	g.CallTool("db", "", "=1+1;@SUM(A1)", `{"sql":"SELECT 'Müller'"}`)
	g.CallTool("db", "", "query_db", `{"sql":"DROP TABLE users"}`)
	if r := g.GetAdmin("/api/audit/export?outcome=denied"); r.Body != string(g.ReadRecords()[1].Line)+"\n" {
		t.Errorf("the JSON export is %v", r)
	}
	text, hasBOM := strings.CutPrefix(g.GetAdmin("/api/audit/export?format=csv&kind=call&-outcome=denied").Body, "\uFEFF")
	rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil || !hasBOM || len(rows) != 2 || rows[1][slices.Index(rows[0], "tool")] != "'=1+1;'@SUM(A1)" {
		t.Errorf("the CSV export is %q: %v", text, err)
	}
	if last := g.ReadRecords()[3]; last.Method != "export" || last.Detail != "format csv, record count 1" {
		t.Errorf("the export was recorded as %s", last.Line)
	}
	for _, parameters := range []string{"format=xml", "limit=1", "found=emial"} {
		if r := g.GetAdmin("/api/audit/export?" + parameters); r.Status != http.StatusBadRequest {
			t.Errorf("%s: got %v", parameters, r)
		}
	}
}
