package source

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/policies"
)

// The documents that the gateway queries.
const (
	Decision   = "data.guardian.decision"
	Allowances = "data.guardian.allowances"
	Limits     = "data.guardian.limits"
	Rewrites   = "data.guardian.rewrites"

	ResponseObjections = "data.guardian.response_objections"
)

var networkBuiltins = []string{ast.HTTPSend.Name, ast.NetLookupIPAddr.Name}

func newCapabilities(hosts []string) *ast.Capabilities {
	c := ast.CapabilitiesForThisVersion()
	c.AllowNet = append([]string{}, hosts...) // nil would allow every host
	if len(hosts) == 0 {
		c.Builtins = slices.DeleteFunc(c.Builtins, func(b *ast.Builtin) bool { return slices.Contains(networkBuiltins, b.Name) })
	}
	return c
}

// NewCompiler returns a compiler with the built-ins that the policy may use.
func (s *CompiledPolicy) NewCompiler() *ast.Compiler {
	return ast.NewCompiler().WithCapabilities(s.capabilities)
}

func (s *CompiledPolicy) compileModules() error {
	var schema any
	if err := json.Unmarshal([]byte(policies.InputSchema), &schema); err != nil {
		return err
	}
	schemas := ast.NewSchemaSet()
	schemas.Put(ast.SchemaRootRef, schema)
	s.Compiler = s.NewCompiler().WithSchemas(schemas).WithPathConflictsCheck(s.hasData)
	s.Compiler.Compile(s.optimizeModules())
	if s.Compiler.Failed() {
		return toPositionedError(s.cfg.File, s.Compiler.Errors)
	}
	s.requestRules = s.findReachableRules(Decision, Allowances, Limits, Rewrites)
	consulted := s.findReachableRules(ResponseObjections)
	s.ResponseRules = slices.Collect(maps.Keys(consulted))
	maps.Copy(consulted, s.requestRules)
	s.Consulted = slices.SortedFunc(maps.Keys(consulted), func(a, b *ast.Rule) int { return a.Location.Compare(b.Location) })
	return nil
}

// findReachableRules returns the compiled rules that the documents at roots depend on.
func (s *CompiledPolicy) findReachableRules(roots ...string) map[*ast.Rule]bool {
	seen := map[*ast.Rule]bool{}
	var visit func(*ast.Rule)
	visit = func(rule *ast.Rule) {
		if rule == nil || seen[rule] {
			return
		}
		seen[rule] = true
		for dependency := range s.Compiler.Graph.Dependencies(rule) {
			visit(dependency.(*ast.Rule))
		}
		visit(rule.Else)
	}
	for _, root := range roots {
		for _, rule := range s.Compiler.GetRulesExact(ast.MustParseRef(root)) {
			visit(rule)
		}
	}
	return seen
}

var customRulesRef = ast.MustParseRef("data.guardian.rules")

// IndexModulesByPath returns the parsed modules keyed by path, as OPA's compiler requires.
func IndexModulesByPath(modules []*Module) map[string]*ast.Module {
	all := map[string]*ast.Module{}
	for _, m := range modules {
		all[m.Path] = m.Module
	}
	return all
}

// hasData reports whether a data file defines path or a non-object prefix of it, which conflicts with a rule at path.
func (s *CompiledPolicy) hasData(path []string) (bool, error) {
	object := s.Data
	for _, key := range path {
		value, found := object[key]
		object, _ = value.(map[string]any)
		if !found || object == nil {
			return found, nil
		}
	}
	return true, nil
}
