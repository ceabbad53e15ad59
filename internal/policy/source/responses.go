package source

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
)

var (
	responseRef         = ast.MustParseRef("input.response")
	responseFindingsRef = ast.MustParseRef("input.response.findings")
)

// CountSources returns how many consulted rules add to the set at root, such as Rewrites: those generated from YAML,
// and the hand-written ones named verdict.
func (s *CompiledPolicy) CountSources(root, verdict string) (generatedCount, handwrittenCount int) {
	sources := s.Compiler.GetRulesExact(ast.MustParseRef(root))
	for _, rule := range sources {
		if rule.Head.Key != nil && ast.IsConstant(rule.Head.Key.Value) {
			generatedCount++
		}
	}
	for _, rule := range s.Consulted {
		if sources != nil && GetRuleName(rule.Module) != "" && rule.Head.Ref().String() == verdict {
			handwrittenCount++
		}
	}
	return generatedCount, handwrittenCount
}

// selectFormat returns the lowest format version, from version up, of a gateway that enforces every rule of s.
func (s *CompiledPolicy) selectFormat(version int) int {
	isDataRule := func(rule config.Rule) bool { return rule.Rewrite != nil || rule.Response != nil }
	hasDataRule := slices.ContainsFunc(s.cfg.Policy.Rules, isDataRule)
	for _, m := range s.Modules {
		for _, rule := range m.Rules {
			hasDataRule = hasDataRule || GetRuleName(m.Module) != "" && isDataVerdict(rule.Head.Ref()[0].String())
		}
	}
	if hasDataRule {
		return max(version, rules.DataRulesFormat)
	}
	return version
}

// checkResponseRefs rejects a read of input.response before the call has run, and a detector name that
// input.response.findings never has.
func (s *CompiledPolicy) checkResponseRefs() (err error) {
	known := s.ListFindingNames()
	checkName := func(pos config.Pos, name string) {
		if err == nil && !slices.Contains(known, name) {
			err = pos.Errorf("%q is neither a DLP detector nor a group of them; %s", name, config.SuggestName(name, known))
		}
	}
	for _, rule := range s.cfg.Policy.Rules {
		if rule.Response != nil {
			for _, name := range slices.Sorted(maps.Keys(rule.Response.Findings)) {
				checkName(rule.Response.At("findings"), name)
			}
		}
	}
	for _, rule := range s.Consulted {
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if ref.HasPrefix(responseRef) && s.requestRules[rule] && err == nil {
				err = toPosition(rule.Location).Errorf("input.response is undefined until the call has run; only deny_response can read it")
			}
			if len(ref) > len(responseFindingsRef) && ref.HasPrefix(responseFindingsRef) {
				if name, isString := ref[len(responseFindingsRef)].Value.(ast.String); isString {
					checkName(toPosition(rule.Location), string(name))
				}
			}
			return false
		})
	}
	return err
}
