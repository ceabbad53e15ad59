package chain

import (
	"slices"
	"testing"
)

func TestListShadowDenialsMergesWithoutModifyingDecision(t *testing.T) {
	policyRules := []string{"a", "spare capacity"}
	call := &Call{Decision: Decision{WouldDeny: policyRules[:1]}}
	call.Facts.RateLimit.WouldDeny = []string{"a", "b", "b"}
	if actual := call.ListShadowDenials(); !slices.Equal(actual, []string{"a", "b"}) || policyRules[1] == "b" {
		t.Errorf("got %q, and the policy's slice is %q", actual, policyRules)
	}
}
