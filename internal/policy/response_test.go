package policy

import (
	"errors"
	"fmt"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/policytest"
)

const emptyResult = `{"jsonrpc":"2.0","id":1,"result":{}}`

// getReplyOutcome passes reply, with emailCount distinct addresses, to the response stage of s. It returns the rule
// that withholds it, or "relay", followed by the rules in shadow mode that matched.
func getReplyOutcome(t *testing.T, s *Stage, call *chain.Call, reply string, emailCount int) string {
	t.Helper()
	call.ReplySize, call.Scan.Distinct = len(reply), map[string]int{"email": emailCount, "pii": emailCount}
	outcome := "relay"
	err := s.NewResponseStage().Reply(t.Context(), call, policytest.ParseMessage(reply))
	if refusal, isRefusal := errors.AsType[*chain.Refusal](err); isRefusal && refusal.Code == chain.CodeDenied {
		outcome = refusal.Rule
	} else if err != nil {
		t.Fatal(err)
	}
	if call.Decision.WouldDeny != nil {
		outcome += fmt.Sprint(" ", call.Decision.WouldDeny)
	}
	return outcome
}

func TestResponseRulesApplyToEveryKindOfResult(t *testing.T) {
	stages := map[string]*Stage{
		"YAML": newStage(t, `rules: [
			{name: bulk, action: DENY, tools: query, exempt-roles: dba, response: {findings: {email: {above: 100}}}},
			{name: files, action: DENY, resources: "file:///hr/*", response: {findings: {pii: {above: 200}}}}]`),
		"Rego": newStage(t, "paths: p", "p/bulk.rego", `package guardian.rules.bulk
deny_response contains sprintf("too many from %s", [input.tool]) if {
	input.tool == "query"
	not "dba" in input.user.roles
	input.response.findings.email > 100
}`, "p/files.rego", `package guardian.rules.files
deny_response contains "too many" if { startswith(input.resource, "file:///hr/"); input.response.findings.pii > 200 }`),
	}
	dba := policytest.NewUser("dana", "dba")
	resume := func(call *chain.Call) *chain.Call { call.Resumed = true; return call }
	const taskUpdate = `{"jsonrpc":"2.0","method":"notifications/tasks","params":{"taskId":"a","result":{}}}`
	for name, s := range stages {
		for i, c := range []struct {
			call       *chain.Call
			reply      string
			emailCount int
			expected   string
		}{
			{policytest.NewToolCall(alice, "query", `{}`), emptyResult, 100, "relay"},
			{policytest.NewToolCall(alice, "query", `{}`), emptyResult, 101, "bulk"},
			{policytest.NewToolCall(alice, "other", `{}`), emptyResult, 999, "relay"},
			{policytest.NewToolCall(dba, "query", `{}`), emptyResult, 999, "relay"},
			{policytest.NewCall(alice, "resources/read", `{"uri":"file:///tmp/../hr/a"}`), emptyResult, 201, "files"},
			{policytest.NewCall(alice, "resources/read", `{"uri":"file:///tmp/a"}`), emptyResult, 201, "relay"},
			{policytest.NewCall(alice, "tools/list", `{}`), emptyResult, 999, "relay"},
			{policytest.NewCall(alice, "tasks/result", `{"taskId":"a"}`), emptyResult, 101, "bulk"},
			{policytest.NewCall(alice, "tasks/get", `{"taskId":"a"}`), emptyResult, 100, "relay"},
			{policytest.NewCall(dba, "tasks/get", `{"taskId":"a"}`), emptyResult, 999, "relay"},
			{policytest.NewToolCall(alice, "other", `{}`), taskUpdate, 101, "bulk"},
			{resume(policytest.NewToolCall(alice, "other", `{}`)), emptyResult, 101, "bulk"},
			{resume(policytest.NewCall(dba, "ping", `{}`)), emptyResult, 201, "files"},
			{resume(&chain.Call{Server: "db", User: alice}), emptyResult, 101, "bulk"},
			{resume(&chain.Call{Server: "db", User: alice}), emptyResult, 100, "relay"},
		} {
			if actual := getReplyOutcome(t, s, c.call, c.reply, c.emailCount); actual != c.expected {
				t.Errorf("%s, case %d: got %q, expected %q", name, i, actual, c.expected)
			}
		}
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "query", `{}`), "allow")
		if actual := fmt.Sprint(listVisibleTools(t, s, alice, "query")); actual != "[query]" {
			t.Errorf("%s: the visible tools are %s", name, actual)
		}
	}
}

func TestResponseSizeAndErrorConditions(t *testing.T) {
	s := newStage(t, `rules: {name: trace, action: DENY, response: {is-error: true, bytes: {above: 60}}}`)
	const padding = `"0123456789012345678901234567890123456789"`
	for body, expected := range map[string]string{
		`"error":{"message":` + padding + `}`:           "trace",
		`"result":{"isError":true,"a":` + padding + `}`: "trace",
		`"result":{"a":` + padding + `}`:                "relay",
		`"result":{"isError":true}`:                     "relay",
	} {
		if actual := getReplyOutcome(t, s, policytest.NewToolCall(alice, "t", `{}`), `{"id":1,`+body+`}`, 0); actual != expected {
			t.Errorf("%s: got %q, expected %q", body, actual, expected)
		}
	}
	if s.Requirements().ResponseFindings {
		t.Error("the policy requires distinct counts that no rule reads")
	}
}

func TestFailingResponseRuleWithholdsUnlessInShadowMode(t *testing.T) {
	const rego = "package guardian.rules.r\ndeny_response contains \"no\" if input.response.bytes / 0 > 1"
	const trial = `rules: {name: trial, action: DENY, mode: shadow, response: {bytes: {above: 1}}}`
	for policy, expected := range map[string]string{
		"paths: r.rego": "r", "paths: r.rego, shadow-rules: r, " + trial: "relay [r trial]",
	} {
		s := newStage(t, policy, "r.rego", rego)
		for _, method := range []string{"tools/call", "tasks/result"} {
			if actual := getReplyOutcome(t, s, policytest.NewCall(alice, method, `{"name":"t"}`), emptyResult, 0); actual != expected {
				t.Errorf("%s, %s: got %q, expected %q", policy, method, actual, expected)
			}
		}
	}
}

func TestPolicyWithoutDataRulesRequiresNothingMore(t *testing.T) {
	s := newStage(t, "paths: r.rego, rules: "+keywordRules, "r.rego", "package guardian.rules.r\ndeny contains \"no\" if input.tool == \"t\"")
	if s.Requirements() != (Requirements{}) || s.NewResponseStage() != nil || s.set.Settings.Format != 1 ||
		s.dependencies.Facts&(FactClaims|FactClient|FactAnnotations|FactResponse) != 0 {
		t.Errorf("the requirements are %+v, the facts %b and the format %d", s.Requirements(), s.dependencies.Facts, s.set.Settings.Format)
	}
}
