package replay

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/policytest"
)

var alice = policytest.NewUser("alice", "analyst")

func newStage(t *testing.T, section string, files ...string) *policy.Stage {
	t.Helper()
	cfg, err := policytest.ParseConfig(t, section, files...)
	if err != nil {
		t.Fatal(err)
	}
	stage, err := policy.Load(t.Context(), cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return stage
}

func newRecordedCall(call *chain.Call, tool string) *RecordedCall {
	return &RecordedCall{
		Time: time.Date(2027, 1, 3, 12, 0, 0, 0, time.UTC), Server: call.Server, Method: call.Method, Tool: tool, User: call.User,
		Params: call.Scan.Params, Truncated: call.Scan.ParamsTruncated, Redacted: call.Scan.ParamsRedacted,
		Findings: call.Scan.Request, Facts: call.Facts, Blocked: call.Decision.Blocked, Metadata: []byte(call.Decision.Replay),
	}
}

func newRedactedQueryCall() *chain.Call {
	call := policytest.NewToolCall(alice, "query", `{"sql":"UPDATE users SET a = 1 WHERE email = 'li@example.com'"}`)
	call.Scan.Params, call.Scan.ParamsRedacted = strings.Replace(string(call.Message.Params.Raw()), "li@example.com", "[REDACTED_BY_GUARDIAN]", 1), true
	return call
}

const recordingPolicy = "rules: [{name: k, action: DENY, keywords: [drop, users], exempt-roles: analyst}, {name: s, action: DENY, sql: {statements: DROP}}]"

func TestRedactedCallGetsVerdictOnlyIfDetermined(t *testing.T) {
	call := newRedactedQueryCall()
	policytest.ExpectOutcome(t, newStage(t, recordingPolicy), call, "allow")
	for _, c := range []struct{ policy, rego, expected string }{
		{recordingPolicy, "", "ALLOW "},
		{"rules: {name: r, action: DENY, tools: query}", "", "DENY r"},
		{"rules: {name: r, action: DENY, keywords: [drop, users]}", "", "DENY r"},
		{"rules: {name: r, action: DENY, keywords: update}", "", "DENY r"},
		{"rules: {name: r, action: APPROVE, sql: {statements: UPDATE}}", "", "APPROVE r"},
		{"default-action: DENY, rules: {name: r, action: ALLOW, sql: {statements: SELECT}}", "", "DENY default-action"},
		{"rules: {name: r, action: DENY, tools: export, arguments: {path: n, min: 1}}", "", "ALLOW "},
		{"rules: {name: r, action: DENY, sql: {tables: orders}}", "", " "},
		{"rules: {name: r, action: DENY, sql: {not-columns: users.a}}", "", " "},
		{"paths: r.rego", `deny contains "no" if { input.sql.has_where; input.sql.statement_count == 1 }`, "DENY r"},
		{"rules: {name: r, action: DENY, keywords: example}", "", " "},
		{"rules: {name: r, action: DENY, keywords: redacted}", "", " "},
		{"rules: {name: r, action: DENY, arguments: {path: sql, regex: '@'}}", "", " "},
		{"paths: r.rego", `deny contains "no" if input.user.claims.team == "a"`, " "},
		{"paths: r.rego", `deny contains "no" if { input.tool == "export"; input.user.claims.team == "a" }`, "ALLOW "},
		{"paths: r.rego", `deny contains "no" if time.weekday(time.now_ns()) == "Sunday"`, "DENY r"},
		{"paths: r.rego", `deny contains "no" if { time.weekday(time.now_ns()) == "Monday"; input.arguments.a }`, "ALLOW "},
		{"paths: r.rego", `deny contains "no" if rand.intn("a", 2) == 1`, " "},
	} {
		s := newStage(t, c.policy, "r.rego", "package guardian.rules.r\n"+c.rego)
		if recorded, replayed := New(s, nil).ReplayCall(t.Context(), newRecordedCall(call, "query")); recorded != "ALLOW" || string(replayed.Action)+" "+replayed.Rule != c.expected {
			t.Errorf("%s %s: was %s, now %+v; expected %q", c.policy, c.rego, recorded, replayed, c.expected)
		}
	}
}

// Later releases replay old audit logs, so this format must not change.
func TestMetadataFormatIsStableAndOmitsPayload(t *testing.T) {
	call := newRedactedQueryCall()
	policytest.ExpectOutcome(t, newStage(t, recordingPolicy), call, "allow")
	const expected = `{"v":1,"action":"ALLOW","searched":"51c2aad9b64fdcae","keywords":["users"],"read":"1cf05a10791b8c24","statements":["UPDATE"],"count":1,"tables":true,"where":true}`
	if call.Decision.Replay != expected {
		t.Errorf("got %s", call.Decision.Replay)
	}
}

func TestSQLFactsAbsentFromOlderMetadataAreUnknown(t *testing.T) {
	call := newRedactedQueryCall()
	call.Decision.Replay = `{"v":1,"action":"ALLOW","read":"1cf05a10791b8c24","statements":["UPDATE"]}`
	for condition, expected := range map[string]config.Action{
		`"UPDATE" in input.sql.statements`: config.Deny,
		`input.sql.has_where`:              "",
		`"users" in input.sql.tables`:      "",
	} {
		s := newStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\ndeny contains \"no\" if "+condition)
		if _, replayed := New(s, nil).ReplayCall(t.Context(), newRecordedCall(call, "query")); replayed.Action != expected {
			t.Errorf("%s: got %q, expected %q", condition, replayed.Action, expected)
		}
	}
}

func TestRecordedResponseDecidesOnlyTheArgumentsThatWereForwarded(t *testing.T) {
	const (
		params       = `{"name":"query","arguments":{"sql":"SELECT a FROM t"}}`
		cappedParams = `{"name":"query","arguments":{"sql":"SELECT a FROM t LIMIT 10"}}`
		noRewrite    = "arguments: {sql: {value: SELECT a FROM t}}"
	)
	for _, c := range []struct {
		rewrittenParams string
		replySize       int
		rewrite         string
		expected        config.Action
	}{
		{"", 2000, noRewrite, config.Deny},
		{"", 2000, "max-rows: 10", ""},
		{"", 500, "max-rows: 10", config.Allow},
		{"", 500, "arguments: {verbose: {value: true}}", ""},
		{cappedParams, 2000, "max-rows: 10", config.Deny},
		{cappedParams, 500, "max-rows: 10", config.Allow},
		{cappedParams, 500, "max-rows: 1000", ""},
		{cappedParams, 500, noRewrite, ""},
	} {
		s := newStage(t, "rules: [{name: w, action: REWRITE, rewrite: {"+c.rewrite+"}}, "+
			"{name: large, action: DENY, response: {bytes: {above: 1KiB}}}]")
		call := &RecordedCall{
			Server: "db", Method: "tools/call", Tool: "query", User: alice,
			Params: params, RewrittenParams: c.rewrittenParams, ReplySize: c.replySize,
		}
		if _, replayed := New(s, nil).ReplayCall(t.Context(), call); replayed.Action != c.expected {
			t.Errorf("%+v: got %q", c, replayed.Action)
		}
	}
}

func TestRedactedCallReportsShadowRule(t *testing.T) {
	call := newRedactedQueryCall()
	policytest.ExpectOutcome(t, newStage(t, recordingPolicy), call, "allow")
	s := newStage(t, "rules: {name: r, action: DENY, mode: shadow, keywords: update}")
	if _, replayed := New(s, nil).ReplayCall(t.Context(), newRecordedCall(call, "query")); replayed.Action != "ALLOW" || !slices.Equal(replayed.WouldDeny, []string{"r"}) {
		t.Errorf("got %+v", replayed)
	}
}

func TestFactsRecordedUnderDifferentConfigAreUnknown(t *testing.T) {
	stage := func(rule string, change func(*config.Config)) *policy.Stage {
		cfg, err := policytest.ParseConfig(t, "rules: {name: r, action: DENY, "+rule+"}")
		if err != nil {
			t.Fatal(err)
		}
		change(cfg)
		s, err := policy.Load(t.Context(), cfg, nil)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	same := func(*config.Config) {}
	for _, c := range []struct {
		rule     string
		change   func(*config.Config)
		expected config.Action
	}{
		{"findings: pii", same, config.Allow},
		{"findings: pii", func(c *config.Config) { c.DLP.Disable = []string{"email"} }, ""},
		{"findings: pii", func(c *config.Config) { c.Servers["db"].DLP.Fields = []string{"salary"} }, ""},
		{"findings: pii", func(c *config.Config) { c.Servers["files"].DLP.Fields = []string{"salary"} }, config.Allow},
		{"findings: pii", func(c *config.Config) { c.DLP.Action = config.Mask }, config.Allow},
		{"labels: pii", same, config.Allow},
		{"labels: pii", func(c *config.Config) { c.Servers["files"].Labels = []config.Label{"pii"} }, ""},
		{"tools: export", func(c *config.Config) { c.DLP.Disable = []string{"email"} }, config.Allow},
	} {
		for _, redacted := range []bool{true, false} {
			candidate := stage(c.rule, c.change)
			replayer := New(candidate, func(context.Context, *RecordedCall) ([]chain.Finding, bool) { return nil, false })
			for recorder, expected := range map[*policy.Stage]config.Action{stage(c.rule, same): c.expected, candidate: config.Allow} {
				call := newRedactedQueryCall()
				call.Facts.LabelState, call.Scan.ParamsRedacted = chain.LabelsKnown, redacted
				policytest.ExpectOutcome(t, recorder, call, "allow")
				if _, replayed := replayer.ReplayCall(t.Context(), newRecordedCall(call, "query")); replayed.Action != expected {
					t.Errorf("%s with the metadata %s: got %q, expected %q", c.rule, call.Decision.Replay, replayed.Action, expected)
				}
			}
		}
	}
}

func TestRequestOverLimitIsNotReplayedAsAllowed(t *testing.T) {
	call := policytest.NewCall(alice, "resources/read", `{"uri":"db://`+strings.Repeat("@:", 600)+`a/1"}`)
	call.Scan.Params = string(call.Message.Params.Raw())
	s := newStage(t, "rules: {name: r, action: DENY, tools: mail, labels: pii}")
	policytest.ExpectOutcome(t, s, call, "deny policy-error")
	if _, replayed := New(s, nil).ReplayCall(t.Context(), newRecordedCall(call, "")); replayed.Action == config.Allow {
		t.Errorf("got %+v", replayed)
	}
}

func TestReplayTreatsUnrecordedLabelsAsUnknown(t *testing.T) {
	call := policytest.NewToolCall(alice, "query", `{}`)
	call.Scan.Params = string(call.Message.Params.Raw())
	_ = newStage(t, "default-action: ALLOW").Request(t.Context(), call)
	if _, replayed := New(newStage(t, "rules: {name: r, action: DENY, labels: pii}"), nil).ReplayCall(t.Context(), newRecordedCall(call, "query")); replayed.Action != "" {
		t.Errorf("got %+v", replayed)
	}
}

func TestReplayVerdictMatchesLiveVerdictOrIsEmpty(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		old := newStage(t, policytest.DrawPolicy(r))
		candidate := old
		if policytest.DrawElement(r, true, false) {
			candidate = newStage(t, policytest.DrawPolicy(r))
		}
		replayer := New(candidate, nil)
		for range 15 {
			c := policytest.DrawCall(r)
			fullParams := string(c.Message.Params.Raw())
			c.Scan.Params = policytest.DrawElement(r, fullParams, fullParams[:len(fullParams)/2], strings.NewReplacer(`"a drop"`, `"a [REDACTED_BY_GUARDIAN]"`, `"/etc"`, `"[REDACTED_BY_GUARDIAN]"`, "SELECT 1", "[REDACTED_BY_GUARDIAN]").Replace(fullParams))
			c.Scan.ParamsTruncated, c.Scan.ParamsRedacted = c.Scan.Params == fullParams[:len(fullParams)/2], strings.Contains(c.Scan.Params, "[REDACTED_BY_GUARDIAN]")
			before := policytest.GetOutcome(t, old, c.Call)
			recorded, replayed := replayer.ReplayCall(t.Context(), newRecordedCall(c.Call, c.Tool))
			expected := policytest.GetOutcome(t, candidate, c.Call)
			if !strings.HasPrefix(before, strings.ToLower(string(recorded))) || !strings.HasPrefix(expected, strings.ToLower(string(replayed.Action))) || replayed.Action == "" && c.Scan.Params == fullParams {
				r.Fatalf("%s as %s: replayed %q -> %q, expected %q -> %q", fullParams, c.Scan.Params, recorded, replayed.Action, before, expected)
			}
		}
	})
}

func TestCachedVerdictsDoNotChangeAReplay(t *testing.T) {
	for _, rego := range []string{
		`deny contains "no" if input.arguments.n == 1`,
		`deny contains "no" if "users" in input.sql.tables`,
		`deny contains "no" if time.weekday(time.now_ns()) == "Sunday"`,
	} {
		stage := newStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\n"+rego)
		shared, deniedCount := New(stage, nil), 0
		for i, arguments := range slices.Repeat([]string{`{"n":1,"sql":"SELECT 1"}`, `{"n":"1","sql":"SELECT 1 FROM users"}`}, 4) {
			call := policytest.NewToolCall(alice, "query", arguments)
			call.Scan.Params = string(call.Message.Params.Raw())
			recorded := newRecordedCall(call, "query")
			recorded.Time = recorded.Time.AddDate(0, 0, i/4)
			_, expected := New(stage, nil).ReplayCall(t.Context(), recorded)
			if _, actual := shared.ReplayCall(t.Context(), recorded); actual.Action != expected.Action {
				t.Errorf("%s, call %d: got %s, expected %s", rego, i, actual.Action, expected.Action)
			}
			if expected.Action == config.Deny {
				deniedCount++
			}
		}
		if deniedCount != 4 {
			t.Errorf("%s denies %d calls, expected 4", rego, deniedCount)
		}
	}
}
