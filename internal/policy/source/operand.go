package source

import (
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// An operand is the static information about a term: its possible values or its type.
type operand struct {
	values   []ast.Value // the constants that it can be, or nil if they are unknown
	source   ast.Ref     // the path of values in the data, or nil for a literal
	typeName string      // set if values is nil; "" if the type is also unknown
}

// getTypeName returns the type that o always has, or "".
func (o operand) getTypeName() string {
	if o.values == nil {
		return o.typeName
	}
	first := ast.ValueName(o.values[0])
	if o.hasType(func(name string) bool { return name != first }) {
		return ""
	}
	return first
}

// hasType reports whether the type of one of the values satisfies accepts.
func (o operand) hasType(accepts func(typeName string) bool) bool {
	return slices.ContainsFunc(o.values, func(value ast.Value) bool { return accepts(ast.ValueName(value)) })
}

func (o operand) describeValue(value ast.Value) string {
	subject := "an operand"
	if o.source != nil {
		subject = o.source.String()
	}
	if _, isNull := value.(ast.Null); isNull {
		return subject + " is null"
	}
	return fmt.Sprintf("%s is the %s %.60s", subject, ast.ValueName(value), value.String())
}

// selectKey returns the children of o under key, or all its children if key is not a constant.
func (o operand) selectKey(key *ast.Term) (selected operand) {
	isConstant := ast.IsConstant(key.Value)
	for _, value := range o.values {
		if isConstant {
			if child, err := value.Find(ast.Ref{key}); err == nil {
				selected.values = append(selected.values, child)
			}
			continue
		}
		switch collection := value.(type) {
		case ast.Object:
			collection.Foreach(func(_, child *ast.Term) { selected.values = append(selected.values, child.Value) })
		case *ast.Array:
			collection.Foreach(func(child *ast.Term) { selected.values = append(selected.values, child.Value) })
		}
	}
	if !isConstant {
		key = ast.VarTerm(ast.Wildcard.String())
	}
	if o.source != nil && selected.values != nil {
		selected.source = o.source.Append(key)
	}
	return selected
}

// A ruleScope holds the definitions of the variables in one compiled rule.
type ruleScope struct {
	terms   map[ast.Var]*ast.Term // x = term
	calls   map[ast.Var]*ast.Expr // f(..., x)
	guarded []*ast.Term           // the operands of type tests such as is_string
}

// getDefinition follows variables to the term that defines term.
func (s *ruleScope) getDefinition(term *ast.Term) *ast.Term {
	for range maxResolutionDepth {
		name, isVariable := term.Value.(ast.Var)
		if !isVariable || s.terms[name] == nil {
			break
		}
		term = s.terms[name]
	}
	return term
}

// hasTypeGuard reports whether the rule tests term for a type other than number, and so handles that type itself.
func (s *ruleScope) hasTypeGuard(term *ast.Term) bool {
	definition := s.getDefinition(term)
	return slices.ContainsFunc(s.guarded, func(guarded *ast.Term) bool { return s.getDefinition(guarded).Equal(definition) })
}

// maxResolutionDepth bounds the variables and rules that are followed from one term.
const maxResolutionDepth = 16

// A valueResolver follows terms through variables, object.get and rules with one definition to the data files.
type valueResolver struct {
	compiler *ast.Compiler
	data     ast.Value
	scopes   map[*ast.Rule]*ruleScope
}

func (r *valueResolver) getScope(rule *ast.Rule) *ruleScope {
	if scope := r.scopes[rule]; scope != nil {
		return scope
	}
	scope := &ruleScope{terms: map[ast.Var]*ast.Term{}, calls: map[ast.Var]*ast.Expr{}}
	r.scopes[rule] = scope
	ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
		if every, isEvery := expr.Terms.(*ast.Every); isEvery {
			if name, isVariable := every.Value.Value.(ast.Var); isVariable {
				scope.terms[name] = ast.RefTerm(every.Domain, ast.Wildcard)
			}
		} else if expr.IsCall() && len(expr.Operands()) > 0 {
			scope.addCall(expr)
		}
		return false
	})
	return scope
}

func (s *ruleScope) addCall(expr *ast.Expr) {
	operands, operator := expr.Operands(), expr.Operator().String()
	isUndefined := func(term *ast.Term) (ast.Var, bool) {
		name, isVariable := term.Value.(ast.Var)
		return name, isVariable && !expr.Negated && s.terms[name] == nil && s.calls[name] == nil
	}
	builtin := ast.BuiltinMap[operator]
	switch {
	case expr.IsEquality():
		if name, ok := isUndefined(operands[0]); ok {
			s.terms[name] = operands[1]
		} else if name, ok := isUndefined(operands[1]); ok {
			s.terms[name] = operands[0]
		}
	case builtin == nil:
	case builtin == ast.TypeNameBuiltin, strings.HasPrefix(operator, "is_") && builtin != ast.IsNumber:
		s.guarded = append(s.guarded, operands[0])
	case len(operands) > builtin.Decl.Arity():
		if name, ok := isUndefined(operands[len(operands)-1]); ok {
			s.calls[name] = expr
		}
	}
}

func (r *valueResolver) resolveTerm(scope *ruleScope, term *ast.Term, depth int) operand {
	if depth > maxResolutionDepth {
		return operand{}
	}
	switch value := scope.getDefinition(term).Value.(type) {
	case ast.String, ast.Number, ast.Boolean:
		return operand{values: []ast.Value{value}}
	case ast.Ref:
		return r.resolveRef(scope, value, depth)
	case ast.Var:
		call := scope.calls[value]
		if call == nil {
			break
		}
		builtin := ast.BuiltinMap[call.Operator().String()]
		if builtin == ast.ObjectGet {
			key := scope.getDefinition(call.Operand(1))
			return r.resolveTerm(scope, call.Operand(0), depth+1).selectKey(key)
		}
		return operand{typeName: getTypeName(builtin.Decl.Result())}
	}
	return operand{}
}

func (r *valueResolver) resolveRef(scope *ruleScope, ref ast.Ref, depth int) operand {
	var resolved operand
	keys := ref[1:]
	switch {
	case ref.HasPrefix(ast.InputRootRef):
		return operand{typeName: getTypeName(r.compiler.TypeEnv.GetByRef(ref))}
	case !ref.HasPrefix(ast.DefaultRootRef):
		resolved = r.resolveTerm(scope, ref[0], depth+1)
	default:
		resolved = operand{values: []ast.Value{r.data}, source: ast.DefaultRootRef}
		if rules := r.compiler.GetRulesForVirtualDocument(ref.GroundPrefix()); len(rules) > 0 {
			rule := rules[0]
			if len(rules) > 1 || rule.Else != nil || rule.Head.Value == nil || !rule.Ref().IsGround() {
				return operand{}
			}
			resolved = r.resolveTerm(r.getScope(rule), rule.Head.Value, depth+1)
			keys = ref[min(len(rule.Ref()), len(ref)):]
		}
	}
	for _, key := range keys {
		resolved = resolved.selectKey(key)
	}
	return resolved
}
