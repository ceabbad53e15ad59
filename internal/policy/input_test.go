package policy

import (
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"pgregory.net/rapid"

	"mcp-guardian/internal/policy/policytest"
)

func TestLazyInputResolvesReferencesLikeTheConvertedInput(t *testing.T) {
	refs := allFacts.InputRefs()
	for _, text := range []string{"input.user", "input.missing", "input[0]", "input.tool.name", "input.user.roles[0]"} {
		refs = append(refs, ast.MustParseTerm(text))
	}
	refs = append(refs, ast.NewTerm(ast.InputRootRef))
	rapid.Check(t, func(rt *rapid.T) {
		s, call := newStage(t, policytest.DrawPolicy(rt)), policytest.DrawCall(rt).Call
		converted, lazy := s.BuildInput(newCallRequest(call), s.dependencies.Facts), s.newLazyInput(newCallRequest(call))
		for _, term := range rapid.Permutation(refs).Draw(rt, "refs") {
			ref := term.Value.(ast.Ref)
			expected := findValue(converted, ref[1:])
			actual, err := lazy.Resolve(ref)
			if err != nil || (actual == nil) != (expected == nil) || actual != nil && actual.Compare(expected) != 0 {
				rt.Fatalf("%v: got %v (%v), expected %v", ref, actual, err, expected)
			}
		}
	})
}

func TestInputIsConvertedOnlyIfARuleIsSelected(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, tools: 'admin_*', exempt-roles: analyst}")
	for tool, expected := range map[string]bool{"query": false, "admin_reset": true} {
		input := s.newLazyInput(newCallRequest(policytest.NewToolCall(alice, tool, "{}")))
		s.evaluateVerdict(t.Context(), &evaluation{input: input, deadline: time.Now().Add(time.Minute)})
		if isConverted := input.term != nil; isConverted != expected {
			t.Errorf("%s: isConverted is %v, expected %v", tool, isConverted, expected)
		}
	}
}
