package source

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"

	"mcp-guardian/internal/config"
)

// checkDataTypes rejects Rego that uses a value from a data file as the wrong type. OPA's type checker does not cover
// data, and its comparisons accept any operands: every number is less than every string.
func (s *CompiledPolicy) checkDataTypes() error {
	data, err := ast.InterfaceToValue(s.Data)
	if err != nil {
		return err
	}
	resolver := &valueResolver{compiler: s.Compiler, data: data, scopes: map[*ast.Rule]*ruleScope{}}
	var errs config.ErrorList
	for _, rule := range s.Consulted {
		if (&Module{Module: rule.Module}).IsCore() {
			continue
		}
		checker := typeChecker{resolver, resolver.getScope(rule), &errs}
		ast.WalkExprs(rule, func(expr *ast.Expr) bool {
			if expr.IsCall() {
				checker.checkCall(toPosition(cmp.Or(expr.Location, rule.Location)), expr)
			}
			return false
		})
	}
	return errs.Join()
}

// A typeChecker checks the calls of built-ins in one rule.
type typeChecker struct {
	resolver *valueResolver
	scope    *ruleScope
	errors   *config.ErrorList
}

// guardedType is the typeName of an operand whose type the rule tests itself.
const guardedType = "guarded"

var (
	orderingOperators = []string{ast.GreaterThan.Name, ast.GreaterThanEq.Name, ast.LessThan.Name, ast.LessThanEq.Name}
	equalityOperators = []string{ast.Equal.Name, ast.NotEqual.Name, ast.Equality.Name}

	// quantityPattern matches a string that was meant as a number, such as "1000", "1,000" or "10 MB", and no date or time.
	quantityPattern = regexp.MustCompile(`^\s*[-+$]?\d[\d,_. ]*([eE][-+]?\d+)?\s*[A-Za-z%]*\s*$`)
)

func (c typeChecker) checkCall(position config.Pos, expr *ast.Expr) {
	name := expr.Operator().String()
	builtin := ast.BuiltinMap[name]
	if builtin == nil {
		return
	}
	parameters := builtin.Decl.FuncArgs().Args
	var operands []operand
	for _, term := range expr.Operands()[:min(len(parameters), len(expr.Operands()))] {
		resolved := c.resolver.resolveTerm(c.scope, term, 0)
		if c.scope.hasTypeGuard(term) {
			resolved = operand{typeName: guardedType}
		}
		operands = append(operands, resolved)
	}
	for i, current := range operands {
		switch {
		case slices.Contains(orderingOperators, name):
			c.checkOrdering(position, builtin.Infix, current, operands[1-i])
		case slices.Contains(equalityOperators, name):
			c.checkEquality(position, builtin.Infix, current, operands[1-i])
		case current.source != nil && !current.hasType(func(name string) bool { return acceptsType(parameters[i], name) }):
			c.errors.Add(position.Errorf("%s, and operand %d of %s must be %s; correct the data file",
				current.describeValue(current.values[0]), i+1, cmp.Or(builtin.Infix, name), types.Sprint(unwrapType(parameters[i]))))
		}
	}
}

// checkOrdering checks the operand current of <, <=, > or >=.
func (c typeChecker) checkOrdering(position config.Pos, operator string, current, other operand) {
	otherType := other.getTypeName()
	if otherType == guardedType {
		return
	}
	for _, value := range current.values {
		valueType := ast.ValueName(value)
		text, isString := value.(ast.String)
		isValid := valueType == otherType ||
			otherType == "" && (valueType == "number" || isString && !quantityPattern.MatchString(string(text)))
		// Of two constants, the one that is not a number is reported. Other types may be filtered out of a collection.
		if isValid || valueType == "number" && other.values != nil || len(current.values) > 1 && !isString {
			continue
		}
		c.errors.Add(position.Errorf("%s, so %s would order the operands by type and not by value; "+
			"write a number without quotes or units, or convert it with to_number", current.describeValue(value), operator))
		return
	}
}

func (c typeChecker) checkEquality(position config.Pos, operator string, current, other operand) {
	otherType := other.getTypeName()
	isScalar := func(name string) bool { return name == "string" || name == "number" || name == "boolean" }
	if current.source == nil || !isScalar(otherType) || !isScalar(current.getTypeName()) {
		return
	}
	if current.getTypeName() != otherType {
		c.errors.Add(position.Errorf("%s, and %s compares it with a %s, which it never equals; correct the data file",
			current.describeValue(current.values[0]), operator, otherType))
	}
}

func unwrapType(t types.Type) types.Type {
	if named, ok := t.(*types.NamedType); ok {
		return named.Type
	}
	return t
}

// getTypeName returns the name that ast.ValueName gives to values of t, or "" if t is a union.
func getTypeName(t types.Type) string {
	if _, isUnion := unwrapType(t).(types.Any); isUnion || t == nil {
		return ""
	}
	text := unwrapType(t).String()
	return text[:strings.IndexAny(text+"[", "[<(")]
}

func acceptsType(parameter types.Type, typeName string) bool {
	if union, isUnion := unwrapType(parameter).(types.Any); isUnion {
		return len(union) == 0 || slices.ContainsFunc(union, func(member types.Type) bool {
			return acceptsType(member, typeName)
		})
	}
	return getTypeName(parameter) == typeName
}
