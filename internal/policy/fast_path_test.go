package policy

import (
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/policytest"
)

func TestFastPathGivesTheValueOfTheDecisionRule(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newStage(t, policytest.DrawPolicy(rt))
		for range 20 {
			call := policytest.DrawCall(rt).Call
			input := s.BuildInput(newCallRequest(call), s.dependencies.Facts)
			ev := evaluation{input: wrapInput(input), now: time.Now(), deadline: time.Now().Add(time.Minute)}
			expected, _ := s.evaluateQuery(t.Context(), s.decision, &ev)
			ev.input = s.newLazyInput(newCallRequest(call))
			if actual, failure := s.evaluateDecision(t.Context(), ev); failure != nil || actual.Compare(expected) != 0 {
				rt.Fatalf("for %v: got %v (%v), expected %v", input, actual, failure, expected)
			}
		}
	})
}

func TestFailingAllowRuleDeniesAlthoughAnotherMatches(t *testing.T) {
	s := newStage(t, "paths: r.rego, "+allowList, "r.rego", "package guardian.rules.broken\nallow if 1 / input.arguments.n > 0")
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "query", `{"n":1}`), "allow")
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "query", `{"n":0}`), "deny broken")
}

func TestSetIsQueriedOnlyIfItsRulesCannotBeEvaluatedSeparately(t *testing.T) {
	const adminRule = "{name: r, action: DENY, tools: 'admin_*', exempt-roles: analyst}"
	for _, c := range []struct {
		policy, tool string
		isQueried    bool
	}{
		{"rules: " + adminRule, "query", false},
		{"rules: " + adminRule, "admin_reset", false},
		{allowList, "query", false},
		{"paths: rego", "query", true},
	} {
		s := newStage(t, c.policy, "rego/exports.rego", exportsRego)
		input := s.BuildInput(newCallRequest(policytest.NewToolCall(alice, c.tool, "{}")), s.dependencies.Facts)
		ev := evaluation{input: wrapInput(input), now: time.Now(), deadline: time.Now().Add(time.Minute)}
		holds, failure := s.evaluateFastPath(t.Context(), &ev)
		if isQueried := ev.virtualCache != nil; !holds || failure != nil || isQueried != c.isQueried {
			t.Errorf("%s, %s: got holds=%v, failure=%v and isQueried=%v", c.policy, c.tool, holds, failure, isQueried)
		}
	}
}

// The subrequests of one request share a deadline, which bounds their number.
func TestExpiredDeadlineDeniesAlthoughNoRuleIsSelected(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, resources: 'file:///etc/*'}")
	s.timeout = -time.Second
	call := policytest.NewCall(alice, "subscriptions/listen", `{"notifications":{"resourceSubscriptions":["a:1","a:2"]}}`)
	v, _ := s.DecideRequest(t.Context(), newCallRequest(call), time.Now())
	if v.Action != config.Deny || v.Failure == nil || v.Failure.Code != codeTimeout {
		t.Errorf("got %+v, expected a denial for the timeout", v)
	}
}

func TestFastPathGivesTheVerdictOfTheDecisionRuleWithHandwrittenRules(t *testing.T) {
	const policy = "paths: r.rego, default-action: DENY, rules: [{name: a, action: ALLOW, tools: [query, reset]}, " +
		"{name: d, action: DENY, tools: reset}, {name: s, action: DENY, mode: shadow, arguments: {path: n, below: 0}}]"
	for _, rego := range []string{
		`deny contains "no" if { some n in [1, input.arguments.n]; 1 / n > 0 }`,
		`approve contains "no" if count(data.guardian.allowances) == 0`,
		`allow if 1 / input.arguments.n > 0`,
		"allow := true if input.tool\nallow := false if input.arguments.n == 0", // a conflict
		`allow if count(data.guardian.objections) > 0`,
		`allow if count(data.guardian.objections) > 0 with input.tool as "reset"`,
	} {
		s := newStage(t, policy, "r.rego", "package guardian.rules.hand\n"+rego)
		for _, tool := range []string{"query", "reset", "export"} {
			for _, arguments := range []string{`{}`, `{"n":0}`, `{"n":1}`, `{"n":-1}`} {
				request := newCallRequest(policytest.NewToolCall(alice, tool, arguments))
				input := s.BuildInput(request, s.dependencies.Facts)
				ev := evaluation{input: wrapInput(input), now: time.Now(), deadline: time.Now().Add(time.Minute)}
				expected := s.toVerdict(s.evaluateQuery(t.Context(), s.decision, &ev))
				if actual := s.toVerdict(s.evaluateDecision(t.Context(), ev)); !reflect.DeepEqual(actual, expected) {
					t.Errorf("%s, for %v: got %+v, expected %+v", rego, input, actual, expected)
				}
			}
		}
	}
}
