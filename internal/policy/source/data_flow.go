package source

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/config"
)

// findUnknownLiteral returns the position and value of a string that the policy compares with the elements of list, a
// reference below input, and that is not in known. The position is nil if there is none. It tracks values through
// variables, constants, data and function parameters.
func (s *CompiledPolicy) findUnknownLiteral(list string, known []string) (*config.Pos, string) {
	ref := ast.MustParseRef(list)
	tested := map[string][]int{} // by function, the indexes of the parameters compared with the elements
	for changed := true; changed; {
		changed = false
		for _, rule := range s.Consulted {
			f := dataFlow{set: s, list: ref, comparedParameters: tested, taintedVars: ast.NewVarSet()}
			f.analyzeRule(rule)
			for i, arg := range rule.Head.Args {
				if name := rule.Ref().String(); f.isTainted(arg) && !slices.Contains(tested[name], i) {
					tested[name], changed = append(tested[name], i), true
				}
			}
			for _, t := range f.literals {
				if !slices.Contains(known, t.text) {
					return &t.pos, t.text
				}
			}
		}
	}
	return nil, ""
}

// A dataFlow is a taint analysis of one compiled rule: a term is tainted if it is bound to or compared with an element
// of list. It does not distinguish a collection from its elements.
type dataFlow struct {
	set                *CompiledPolicy
	list               ast.Ref
	comparedParameters map[string][]int
	taintedVars        ast.VarSet
	literals           []stringLiteral
}

type stringLiteral struct {
	pos  config.Pos
	text string
}

var comparisonOperators = []string{ast.Equality.Name, ast.Equal.Name, ast.NotEqual.Name, ast.Member.Name, ast.And.Name}

func (f *dataFlow) analyzeRule(rule *ast.Rule) {
	for before := -1; before != len(f.taintedVars); {
		before, f.literals = len(f.taintedVars), nil
		ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
			if every, ok := expr.Terms.(*ast.Every); ok {
				f.propagateTaint(expr, every.Domain, every.Value)
			} else if term, ok := expr.Terms.(*ast.Term); ok {
				if ref, ok := term.Value.(ast.Ref); ok && f.isTainted(ref[len(ref)-1]) {
					f.taintTerm(expr, term) // set[item]
				}
			} else if expr.IsCall() {
				name := expr.Operator().String()
				if slices.Contains(comparisonOperators, name) {
					f.propagateTaint(expr, expr.Operand(0), expr.Operand(1))
				}
				for _, i := range f.comparedParameters[name] {
					f.taintTerm(expr, expr.Operand(i))
				}
			}
			return false
		})
	}
}

func (f *dataFlow) propagateTaint(expr *ast.Expr, a, b *ast.Term) {
	if f.isTainted(a) || f.isTainted(b) {
		f.taintTerm(expr, a)
		f.taintTerm(expr, b)
	}
}

func (f *dataFlow) isTainted(term *ast.Term) bool {
	switch v := term.Value.(type) {
	case ast.Var:
		return f.taintedVars.Contains(v)
	case ast.Ref:
		return v.HasPrefix(f.list) || len(v) == 2 && !v[1].IsGround() && f.isTainted(v[0])
	}
	return false
}

func (f *dataFlow) taintTerm(expr *ast.Expr, term *ast.Term) {
	switch v := term.Value.(type) {
	case ast.Var:
		f.taintedVars.Add(v)
	case ast.String:
		f.literals = append(f.literals, stringLiteral{toPosition(expr.Location), string(v)})
	case *ast.Array:
		v.Foreach(func(item *ast.Term) { f.taintTerm(expr, item) })
	case ast.Set:
		v.Foreach(func(item *ast.Term) { f.taintTerm(expr, item) })
	case ast.Ref:
		prefix := v.GroundPrefix()
		switch {
		case len(v) > len(prefix)+1 || v.HasPrefix(ast.InputRootRef):
		case v.HasPrefix(ast.DefaultRootRef):
			f.taintConstant(expr, prefix)
		case len(prefix) == 1:
			f.taintTerm(expr, v[0])
		}
	}
}

// taintConstant taints the value at ref, which is defined by a constant rule or a data file.
func (f *dataFlow) taintConstant(expr *ast.Expr, ref ast.Ref) {
	for _, rule := range f.set.Compiler.GetRulesExact(ref) {
		for _, term := range []*ast.Term{rule.Head.Key, rule.Head.Value} {
			if term != nil && ast.IsConstant(term.Value) {
				f.taintTerm(expr, term)
			}
		}
	}
	var value any = f.set.Data
	for _, key := range ref[1:] {
		object, _ := value.(map[string]any)
		name, _ := key.Value.(ast.String)
		value = object[string(name)]
	}
	if converted, err := ast.InterfaceToValue(value); err == nil {
		f.taintTerm(expr, ast.NewTerm(converted))
	}
}
