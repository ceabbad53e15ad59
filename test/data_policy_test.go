package test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

const (
	tenantRule = `{name: own-tenant, action: REWRITE, tools: export, rewrite: {arguments: {tenant: {claim: tenant_id}, limit: {max: 10}}}}`
	bulkRule   = `{name: bulk-email, action: DENY, tools: people, response: {findings: {email: {above: 3}}}}`
)

// startDataServer returns the configuration of a server whose tool "people" returns arguments.count distinct
// addresses, each twice, at once or as a task. Every other tool returns its arguments.
func startDataServer(t *testing.T) string {
	formatPeople := func(countText string) string {
		count, _ := strconv.Atoi(countText)
		var text strings.Builder
		for index := range 2 * count {
			fmt.Fprintf(&text, "person%d@northwind-traders.com\n", index/2)
		}
		return h.FormatTextResult(text.String())
	}
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		count := string(m.Params.Get("arguments", "count").Raw())
		result := h.FormatTextResult(string(m.Params.Get("arguments").Raw()))
		switch {
		case m.Method == "tools/list":
			result = `{"tools":[{"name":"export","inputSchema":{"type":"object"}},{"name":"people","inputSchema":{"type":"object"}}]}`
		case m.Method == "tasks/result":
			result = formatPeople(m.Params.Get("taskId").Str())
		case m.Params.Get("task").Exists():
			result = `{"task":{"taskId":"` + count + `","status":"working"}}`
		case m.Params.Get("name").EqualsString("people"):
			result = formatPeople(count)
		}
		fmt.Fprint(w, h.FormatResponse(m, result))
	})
	return "servers: {db: {url: " + url + "}}\n"
}

func TestApproverSeesAndRecordHoldsRewrittenCall(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, startDataServer(t)+h.FormatAuthConfig(issuer)+"\napprovals: {wait: 1ms}\n"+
		"policy: {rules: ["+tenantRule+", {name: review, action: APPROVE, arguments: {path: tenant, equals: acme}}]}")
	token := issuer.IssueTokenWithClaims(h.Claims{"tenant_id": "acme"})
	arguments := `{"tenant":"globex","limit":500,"note":"` + h.Secret + `"}`
	g.CallTool("db", token, "export", arguments)
	id := waitForApprovalRequest(t, g)
	if shown := g.GetAdmin("/api/approvals").Body; !strings.Contains(shown, "acme") || strings.Contains(shown, "globex") {
		t.Errorf("the approver sees %s", shown)
	}
	approveRequest(t, g, g.AdminToken(), id)
	r := g.CallTool("db", token, "export", arguments)
	if !strings.HasPrefix(r.Text(), `{"tenant":"acme","limit":10,`) || !strings.Contains(r.Body, `limited the argument \"limit\" to 10`) {
		t.Errorf("the approved call got %v", r)
	}
	record := g.WaitForRecord("the approved call", func(r audit.Record) bool { return r.Tool == "export" && r.Forwarded })
	if !strings.Contains(record.ParamsSummary, `"tenant":"globex","limit":500`) || fmt.Sprint(record.Rewrites) != "[own-tenant]" ||
		!strings.Contains(record.RewrittenParams, `"tenant":"acme","limit":10,"note":"`+h.Marker) ||
		strings.Contains(string(record.Line), h.Secret) {
		t.Errorf("the record is %s", record.Line)
	}
}

func TestResponseRuleWithholdsResultsAndTaskResults(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, startDataServer(t)+"policy: {rules: ["+bulkRule+"]}")
	runTask := func(arguments string) *h.Reply {
		created := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "tools/call", `{"name":"people","task":{},"arguments":`+arguments+`}`))
		id := created.Result.Get("task", "taskId").Raw()
		return h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("2", "tasks/result", fmt.Sprintf(`{"taskId":%s}`, id)))
	}
	runCall := func(arguments string) *h.Reply { return g.CallTool("db", "", "people", arguments) }
	for method, run := range map[string]func(string) *h.Reply{"tools/call": runCall, "tasks/result": runTask} {
		if r := run(`{"count":3}`); strings.Count(r.Text(), h.Marker) != 6 {
			t.Errorf("%s: 3 addresses gave %v", method, r)
		}
		r := run(`{"count":4}`)
		if r.ErrorCode() != -32602 || !r.Error.Get("data", "callStatus").EqualsString("ran") ||
			r.Error.Get("message").Str() != "The response was withheld: Denied by the rule bulk-email. The call has run." {
			t.Errorf("%s: 4 addresses gave %v", method, r)
		}
		record := g.WaitForRecord("the denial", func(r audit.Record) bool { return r.Method == method && r.Outcome == "denied" })
		if !record.Forwarded || !record.PolicyBlocked || record.PolicyRule != "bulk-email" {
			t.Errorf("the record is %s", record.Line)
		}
	}
}

func TestDataRulesApplyOnAggregatedEndpoint(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, startDataServer(t)+h.FormatAuthConfig(issuer)+"\npolicy: {rules: ["+tenantRule+", "+bulkRule+"]}")
	session := h.ConnectClient(t, h.Sessions, g.URL+"/mcp", issuer.IssueTokenWithClaims(h.Claims{"tenant_id": "acme"}), nil)
	if text, err := h.CallTool(t.Context(), session, "db__export", `{"limit":1,"tenant":"globex"}`); text != `{"limit":1,"tenant":"acme"}` {
		t.Errorf("the export gave %q and the error %v", text, err)
	}
	if text, err := h.CallTool(t.Context(), session, "db__people", `{"count":4}`); !strings.Contains(fmt.Sprint(err), "bulk-email") {
		t.Errorf("4 addresses gave %q and the error %v", text, err)
	}
}

func TestDataRulesWorkWithTokensAndClearRoles(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, startDataServer(t)+h.FormatAuthConfig(issuer)+"\ndlp: {action: tokenize, clear-roles: officer}\n"+
		"policy: {rules: ["+tenantRule+", "+bulkRule+"]}")
	if r := g.CallTool("db", issuer.IssueToken("olga", "officer"), "people", `{"count":4}`); r.ErrorCode() != -32602 {
		t.Errorf("a role that sees clear values got %v", r)
	}
	token := issuer.IssueTokenWithClaims(h.Claims{"tenant_id": "acme"})
	address, _, _ := strings.Cut(g.CallTool("db", token, "people", `{"count":1}`).Text(), "\n")
	g.CallTool("db", token, "export", `{"to":`+h.EncodeJSON(address)+`}`)
	record := g.WaitForRecord("the export", func(r audit.Record) bool { return r.Tool == "export" })
	if !strings.Contains(record.RewrittenParams, `"to":"`+h.Marker) || strings.Contains(string(record.Line), "northwind") ||
		len(record.RequestFindings) != 1 {
		t.Errorf("the record is %s", record.Line)
	}
}

func TestResponseRuleWithholdsResultOnResumedStream(t *testing.T) {
	t.Parallel()
	for _, restarts := range []bool{false, true} {
		g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Streamable).Keys+"}}\n"+
			"policy: {rules: {name: no-pii, action: DENY, tools: poll, response: {findings: {pii: {above: 0}, secrets: {above: 0}}}}}")
		session := append(h.OpenSession(t, g.Endpoint("db")), "MCP-Protocol-Version: 2025-11-25")
		first := h.OpenStream(t, http.MethodPost, g.Endpoint("db"), h.FormatToolCall("1", "poll", `{}`), session...)
		lastID := first.Next().Fields.ID
		for first.Next() != nil { //nolint:revive // the server closes the stream without a result
		}
		if restarts {
			g.Restart()
		}
		e := h.OpenStream(t, http.MethodGet, g.Endpoint("db"), "", append(session, "Last-Event-ID: "+lastID)...).NextMessage()
		if !e.Error.Get("data", "rule").EqualsString("no-pii") || strings.Contains(e.Data, "polled") {
			t.Errorf("restarts %v: %+v", restarts, e)
		}
	}
}

func TestDataRulesAreOnlyRecordedInShadowModeAndObserveOnly(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	rules := "rules: [" + tenantRule + ", " + bulkRule + "]}"
	for _, settings := range []string{"policy: {mode: shadow, " + rules, "observe-only: true\npolicy: {" + rules} {
		g := h.StartGateway(t, startDataServer(t)+h.FormatAuthConfig(issuer)+"\n"+settings)
		token := issuer.IssueTokenWithClaims(h.Claims{"tenant_id": "acme"})
		if r := g.CallTool("db", token, "export", `{"tenant":"globex"}`); r.Text() != `{"tenant":"globex"}` || strings.Contains(r.Body, "gateway") {
			t.Errorf("%s: the export gave %v", settings, r)
		}
		if r := g.CallTool("db", token, "people", `{"count":4}`); strings.Count(r.Text(), "\n") != 8 {
			t.Errorf("%s: 4 addresses gave %v", settings, r)
		}
		export := g.WaitForRecord("the export", func(r audit.Record) bool { return r.Tool == "export" })
		people := g.WaitForRecord("the addresses", func(r audit.Record) bool { return r.Tool == "people" })
		if fmt.Sprint(export.WouldRewrite, export.Rewrites, people.WouldDeny) != "[own-tenant] [] [bulk-email]" ||
			export.RewrittenParams != "" || people.PolicyBlocked {
			t.Errorf("%s: the records are\n%s\n%s", settings, export.Line, people.Line)
		}
	}
}

func TestReplayDecidesRewritesAndResponseRules(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	servers := startDataServer(t) + h.FormatAuthConfig(issuer) + "\n"
	recordCalls := func(rules string) *h.Gateway {
		g := h.StartGateway(t, servers+"policy: {rules: ["+rules+"]}")
		token := issuer.IssueTokenWithClaims(h.Claims{"tenant_id": "acme"})
		for _, call := range [][2]string{
			{"export", `{"tenant":"globex"}`},
			{"export", `{"tenant":"acme","limit":1}`},
			{"people", `{"count":1}`},
			{"people", `{"count":3}`},
			{"people", `{"count":4}`},
		} {
			g.CallTool("db", token, call[0], call[1])
		}
		g.Stop()
		return g
	}
	withRules, withoutRules := recordCalls(tenantRule+", "+bulkRule), recordCalls("{name: other, action: DENY, tools: other}")
	const noAcme = `{name: no-acme, action: DENY, arguments: {path: tenant, equals: acme}}`
	for _, c := range []struct {
		g               *h.Gateway
		rules, expected string
	}{
		{withRules, tenantRule + ", " + bulkRule, "0 changed, 5 the same, 0 cannot"},
		{withRules, tenantRule, "1 changed, 4 the same, 0 cannot"},
		{withRules, strings.Replace(bulkRule, "3", "2", 1), "1 changed, 4 the same, 0 cannot"},
		{withRules, tenantRule + ", " + bulkRule + ", " + noAcme, "2 changed, 3 the same, 0 cannot"},
		// These records have neither the claim nor distinct counts, but 2 matches cannot be 4 values.
		{withoutRules, tenantRule + ", " + bulkRule, "0 changed, 1 the same, 4 cannot"},
		{withoutRules, `{name: big, action: DENY, response: {bytes: {above: 200}}}`, "2 changed, 3 the same, 0 cannot"},
	} {
		c.g.WriteConfig(servers + "policy: {rules: [" + c.rules + "]}")
		if r := c.g.Run("", "policy", "replay"); !strings.Contains(r.Stdout, "5 calls: "+c.expected) {
			t.Errorf("%s: expected %s, got %+v", c.rules, c.expected, r)
		}
	}
}
