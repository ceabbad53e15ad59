package policy

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/policy/policytest"
)

// listVisibleTools returns the tools among names that user's tools/list keeps.
func listVisibleTools(t *testing.T, s *Stage, user *chain.User, names ...string) (visible []string) {
	t.Helper()
	reply := policytest.ParseMessage(`{"id":1,"result":{"tools":[{"name":"` + strings.Join(names, `"},{"name":"`) + `"}]}}`)
	if err := s.Reply(t.Context(), policytest.NewCall(user, "tools/list", `{}`), reply); err != nil {
		t.Fatal(err)
	}
	for tool := range policytest.ParseMessage(string(reply.Bytes())).Result.Get("tools").Elements() {
		visible = append(visible, tool.Get("name").Str())
	}
	return visible
}

// recompileStage returns the stage for the output of "policy compile" for s.
func recompileStage(t *testing.T, s *Stage) *Stage {
	t.Helper()
	exported, err := s.ExportFiles()
	if err != nil {
		t.Fatal(err)
	}
	var files []string
	for _, file := range exported {
		files = append(files, "build/"+file.Name, file.Text)
	}
	return newStage(t, "paths: build", files...)
}

const explainedPolicy = `default-action: DENY, rules: [
	{name: payroll, action: ALLOW, only-roles: hr, tools: [query, export], arguments: {path: secret_flag, equals: true}},
	{name: finance, action: ALLOW, claims: {department: finance}, tools: export, arguments: {path: ledger, equals: main}},
	{name: trial, action: ALLOW, mode: shadow, tools: export, arguments: {path: unreleased, equals: true}},
	{name: search, action: ALLOW, only-roles: analyst, tools: search},
	{name: exports, action: ALLOW, only-roles: analyst, tools: export, arguments: {path: limit, max: 1000}},
	{name: inserts, action: ALLOW, only-roles: analyst, tools: query, sql: {statements: INSERT}},
	{name: reads, action: ALLOW, only-roles: analyst, tools: query, 
		sql: {statements: SELECT, not-functions: "pg_*", tables: [orders, employees], not-columns: [employees.salary]}},
	{name: no-drop, action: DENY, keywords: drop}]`

func TestDenialNamesFailedConditionOfNearestApplicableRule(t *testing.T) {
	source := newStage(t, explainedPolicy)
	for _, s := range []*Stage{source, recompileStage(t, source)} {
		for _, c := range []struct {
			user                      *chain.User
			tool, arguments, expected string
		}{
			{alice, "export", `{"limit":5000}`, `: it is allowed only if every value of "limit" is at most 1000`},
			{alice, "other", `{}`, `: tool "other" is not allowed`},
			{alice, "query", `{"sql":"select abs(1), lower('a'), pg_sleep(1), upper('a')"}`, ": function pg_sleep is not allowed"},
			{alice, "query", `{"sql":"select 1 from orders, payments"}`, ": table payments is not allowed"},
			{alice, "query", `{"sql":"select id, name, salary from employees"}`, ": column employees.salary is not allowed"},
			{alice, "query", `{"sql":"select e from employees e"}`, ": column employees.salary is not allowed; name the columns instead of *"},
			{alice, "query", `{"sql":"select query_to_xml('a', true, true, '')"}`, ": the tables that the SQL reads cannot be determined"},
			{alice, "query", `{"sql":"delete from t"}`, ": statement DELETE is not allowed"},
			{alice, "query", `{"sql":"select 'open"}`, ": it is allowed only if the request has SQL that the gateway can parse"},
			{policytest.NewUser("bob"), "export", `{}`, ""},
			{newUserWithClaims(`{"department":"finance"}`), "export", `{}`, `: it is allowed only if every value of "ledger" is "main"`},
		} {
			err := s.Request(t.Context(), policytest.NewToolCall(c.user, c.tool, c.arguments))
			if expected := "No rule allows this request" + c.expected; err == nil || err.Error() != expected {
				t.Errorf("%s %s: got %v, expected %s", c.tool, c.arguments, err, expected)
			}
		}
	}
}

func TestExplanationListsFailedConditionOfEachRule(t *testing.T) {
	x, err := newStage(t, explainedPolicy).ExplainCall(t.Context(), policytest.NewToolCall(alice, "export", `{"limit":1}`), nil, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	var actual []string
	for _, result := range x.Rules {
		actual = append(actual, result.Rule+":"+result.Condition)
	}
	const expected = "[payroll:only-roles finance:claims trial:arguments search:tools exports: inserts:tools reads:tools no-drop:keywords]"
	if fmt.Sprint(actual) != expected || x.Rules[7].Reason != `it matches only if it holds the keyword "drop"` {
		t.Errorf("the results are %+v", x.Rules)
	}
}

func TestClaimsClientAndAnnotationsDecideCallsAndLists(t *testing.T) {
	s := newStage(t, `default-action: DENY, paths: r.rego, rules: [
		{name: team, action: ALLOW, tools: report, claims: {department: [finance, sales], verified: true}},
		{name: desktop, action: ALLOW, tools: deploy, clients: "desktop-*"}]`,
		"r.rego", "package guardian.rules.r\nallow if input.annotations.readOnlyHint == true")
	s.SetLock(&pin.Lock{Servers: map[string]pin.Tools{"db": {
		"read":  jsontext.Value(`{"name":"read","annotations":{"readOnlyHint":true}}`),
		"write": jsontext.Value(`{"name":"write","annotations":{"readOnlyHint":false}}`),
	}}})
	desktop := newUserWithClaims(`{}`)
	desktop.ClientID = "desktop-1"
	tools := []string{"report", "deploy", "read", "write", "unlocked"}
	for user, expected := range map[*chain.User]string{
		newUserWithClaims(`{}`): "[read]",
		desktop:                 "[deploy read]",
		newUserWithClaims(`{"department":["it","sales"],"verified":true}`): "[report read]",
		newUserWithClaims(`{"department":"sales","verified":false}`):       "[read]",
	} {
		var allowed []string
		for _, tool := range tools {
			call := policytest.NewCall(user, "tools/call", fmt.Sprintf(`{"name":%q,"annotations":{"readOnlyHint":true}}`, tool))
			if policytest.GetOutcome(t, s, call) == "allow" {
				allowed = append(allowed, tool)
			}
		}
		if visible := listVisibleTools(t, s, user, tools...); fmt.Sprint(allowed) != expected || fmt.Sprint(visible) != expected {
			t.Errorf("%s: %v are allowed and %v visible, expected %s", user.Claims, allowed, visible, expected)
		}
	}
}
