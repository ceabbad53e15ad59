package source

import (
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
)

func isVerdict(name string) bool {
	return name == "deny" || name == "approve" || name == "allow" || name == "rate_limit" || isDataVerdict(name)
}

// dataVerdictRoots maps the verdicts that rules.DataRulesFormat added to the documents that collect them.
var dataVerdictRoots = map[string]string{"rewrite": Rewrites, "deny_response": ResponseObjections}

func isDataVerdict(name string) bool { return dataVerdictRoots[name] != "" }

// checkVerdicts rejects a verdict that the decision would ignore, and warns about a module that the decision does not
// depend on.
func (s *CompiledPolicy) checkVerdicts() error {
	consulted := map[*ast.Rule]bool{}
	for _, rule := range s.Consulted {
		consulted[rule] = true
	}
	for _, m := range s.Modules {
		if m.IsCore() {
			continue
		}
		used := false
		for _, rule := range s.Compiler.Modules[m.Path].Rules {
			used = used || consulted[rule]
			if err := s.checkVerdict(rule, consulted[rule]); err != nil {
				return err
			}
		}
		if !used {
			s.addWarning(toPosition(m.Package.Location), "the decision does not depend on %v; "+
				"a rule is a deny, approve or allow in package guardian.rules.<name>", m.Package)
		}
	}
	for _, m := range s.Tests {
		if i := slices.IndexFunc(m.Rules, func(rule *ast.Rule) bool { return isVerdictLike(rule.Head) }); i >= 0 {
			s.addWarning(toPosition(m.Rules[i].Location),
				"this verdict is ignored, because a file or package whose name ends in _test is a test")
		}
	}
	return s.checkRuleNames()
}

func (s *CompiledPolicy) checkVerdict(rule *ast.Rule, consulted bool) error {
	pos, head := toPosition(rule.Location), rule.Head.Ref()
	name := head[0].String()
	if isDataVerdict(name) && s.Compiler.GetRulesExact(ast.MustParseRef(dataVerdictRoots[name])) == nil {
		if consulted {
			return nil // a helper of another rule
		}
		return pos.Errorf("%s would be ignored, because an earlier release compiled the policy; compile it again", name)
	}
	if GetRuleName(rule.Module) == "" || !isVerdict(name) {
		misplaced := GetRuleName(rule.Module) == "" && rule.Module.Package.Path.HasPrefix(customRulesRef)
		if isVerdictLike(rule.Head) && (misplaced || !consulted) {
			return pos.Errorf("%v in %v would be ignored; "+
				"the verdicts are deny, approve and allow, directly in package guardian.rules.<name>, "+
				"as are rate_limit, rewrite and deny_response", head, rule.Module.Package)
		}
		return nil
	}
	kind := s.Compiler.TypeEnv.GetByRef(rule.Module.Package.Path.Append(ast.StringTerm(name)))
	if name == "rate_limit" && !isSet(kind) {
		return pos.Errorf(`rate_limit must be a set; write rate_limit contains {"calls": 60, "seconds": 60} if { ... }`)
	}
	if name == "rewrite" && !isSet(kind) {
		return pos.Errorf(`rewrite must be a set; write rewrite contains {"max_rows": 100} if { ... }, or rename the rule`)
	}
	if name != "allow" {
		if !isSet(kind) {
			return pos.Errorf("%s must be a set; write %[1]s contains \"the reason\" if { ... }", name)
		}
		return nil
	}
	if _, ok := kind.(types.Boolean); !ok {
		return pos.Errorf("allow must be true or false; write allow if { ... }")
	}
	if s.Settings.DefaultAction == config.DefaultAction(config.Allow) && !rule.Default {
		s.addWarning(pos, "this allow has no effect while default-action is ALLOW; set it to DENY, or write a deny")
	}
	return nil
}

// isVerdictLike reports whether head has the name of a verdict or of a Conftest rule (deny_*, violation*).
func isVerdictLike(head *ast.Head) bool {
	path := head.Ref().GroundPrefix()
	name := strings.ToLower(strings.Trim(path[len(path)-1].String(), `"`))
	stem, _, _ := strings.Cut(name, "_")
	return len(head.Args) == 0 && (isVerdict(name) || head.RuleKind() == ast.MultiValue && (stem == "deny" || stem == "violation"))
}

func isSet(kind types.Type) bool {
	if union, ok := kind.(types.Any); ok {
		return len(union) > 0 && !slices.ContainsFunc(union, func(member types.Type) bool { return !isSet(member) })
	}
	_, ok := kind.(*types.Set)
	return ok
}

func (s *CompiledPolicy) checkRuleNames() error {
	inYAML := func(name string) bool {
		return slices.ContainsFunc(s.cfg.Policy.Rules, func(r config.Rule) bool { return r.Name == name })
	}
	names := []string{rules.PinRule}
	for _, m := range s.Modules {
		name := GetRuleName(m.Module)
		if name == "" {
			continue
		}
		names = append(names, name)
		if rules.IsReservedName(name) || inYAML(name) {
			return toPosition(m.Package.Location).Errorf("another rule is also named %q; rename one", name)
		}
	}
	for _, name := range s.cfg.Policy.ShadowRules {
		switch pos := s.cfg.Policy.At("shadow-rules"); {
		case inYAML(name):
			return pos.Errorf(`the rule %q is written in YAML, so give it "mode: shadow" and remove it here`, name)
		case !slices.Contains(names, name):
			return pos.Errorf("there is no package guardian.rules.%s; %s", name, config.SuggestName(name, names))
		}
	}
	return nil
}
