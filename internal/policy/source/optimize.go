package source

import (
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// optimizeModules returns s.Modules by path, with two embedded modules rewritten to equivalent forms that evaluate
// faster.
func (s *CompiledPolicy) optimizeModules() map[string]*ast.Module {
	modules := IndexModulesByPath(s.Modules)
	for path, rewrite := range map[string]func(*ast.Module){
		"guardian/handwritten.rego": s.removeUnusedAggregationRules,
		"guardian/protocol.rego":    inlineControlMethods,
	} {
		if m := modules[path]; m != nil {
			m = m.Copy()
			m.Annotations, m.Comments = nil, nil
			for _, rule := range m.Rules {
				rule.Annotations = nil
			}
			rewrite(m)
			modules[path] = m
		}
	}
	return modules
}

// removeUnusedAggregationRules removes the rules of aggregation that collect a verdict, such as approve, which no
// hand-written package defines.
func (s *CompiledPolicy) removeUnusedAggregationRules(aggregation *ast.Module) {
	defined := map[string]bool{}
	for _, m := range s.Modules {
		for _, rule := range m.Rules {
			if m.Path != aggregation.Package.Location.File {
				defined[rule.Head.Ref()[0].String()] = true
			}
		}
	}
	aggregation.Rules = slices.DeleteFunc(aggregation.Rules, func(rule *ast.Rule) bool {
		isUnused := false
		ast.WalkRefs(rule.Body, func(ref ast.Ref) bool {
			if len(ref) > 4 && ref.HasPrefix(customRulesRef) {
				isUnused = !defined[strings.Trim(ref[4].String(), `"`)]
			}
			return false
		})
		return isUnused && defined[rule.Head.Ref()[0].String()] // another module must still define the set
	})
}

// inlineControlMethods replaces each use of the set upkeep with its literal, because OPA indexes only literals.
func inlineControlMethods(protocol *ast.Module) {
	name := ast.VarTerm("upkeep")
	for _, definition := range protocol.RuleSet("upkeep") {
		ast.WalkExprs(protocol, func(expr *ast.Expr) bool {
			if name.Equal(expr.Operand(1)) {
				expr.Operands()[1] = definition.Head.Value.Copy()
			}
			return false
		})
	}
}
