package policy

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/policytest"
)

func TestRequirementsListOnlyUsedControls(t *testing.T) {
	for rules, expected := range map[string]Requirements{
		"{name: r, action: DENY, keywords: APPROVE}":           {},
		"{name: r, action: APPROVE, tools: pay}":               {Approvals: true},
		"{name: r, action: DENY, labels: pii}":                 {Labels: true},
		"{name: r, action: LIMIT, limit: {calls: 1, per: 1s}}": {Limits: true},
	} {
		if actual := newStage(t, "rules: "+rules).Requirements(); actual != expected {
			t.Errorf("%s needs %+v", rules, actual)
		}
	}
}

func TestUnknownLabelsGiveSameVerdictOrRefusal(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := newStage(t, policytest.DrawPolicy(r))
		for range 10 {
			c := policytest.DrawCall(r)
			c.Scan.Params = string(c.Message.Params.Raw())
			blind := chain.Call{
				Server: c.Server, User: c.User, Message: c.Message, Method: c.Method, Tool: c.Tool,
				Scan: c.Scan, Facts: c.Facts,
			}
			blind.Facts.Labels, blind.Facts.LabelState = nil, chain.LabelsUnknown
			_ = s.Request(t.Context(), c.Call)
			if refusal, _ := errors.AsType[*chain.Refusal](s.Request(t.Context(), &blind)); refusal != nil && refusal.Code == chain.CodeUnavailable {
				continue
			}
			if actual, expected := blind.Decision, c.Decision; actual.Blocked != expected.Blocked || actual.Approval != expected.Approval {
				r.Fatalf("%s: got %+v, expected %+v", c.Message.Root.Raw(), actual, expected)
			}
		}
	})
}

func TestUnknownLabelsRefuseOnlyLimitsThatReadThem(t *testing.T) {
	s := newStage(t, `rules: [{name: all, action: LIMIT, limit: {calls: 9, per: 1m}},
  {name: tainted, action: LIMIT, tools: send, labels: pii, limit: {calls: 1, per: 1m}}]`)
	for tool, expectedRefusal := range map[string]bool{"query": false, "send": true} {
		call := policytest.NewToolCall(alice, tool, `{}`)
		call.Facts.LabelState = chain.LabelsUnknown
		if err := s.Request(t.Context(), call); (err != nil) != expectedRefusal {
			t.Errorf("%s gave %v", tool, err)
		}
	}
}

func TestLimitCountsResourceOnceAcrossURIForms(t *testing.T) {
	s := newStage(t, `rules: {name: r, action: LIMIT, resources: "db://crm/*", limit: {calls: 1, per: 1m}}`)
	for _, uri := range []string{"db://crm/1", "DB://crm/1", "db://crm/%31"} {
		call := policytest.NewCall(alice, "resources/read", `{"uri":"`+uri+`"}`)
		if policytest.ExpectOutcome(t, s, call, "allow"); len(call.Decision.Limits) != 1 {
			t.Errorf("%s has the limits %+v", uri, call.Decision.Limits)
		}
	}
}
