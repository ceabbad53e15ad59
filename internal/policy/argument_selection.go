package policy

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/protocol/rawjson"
)

// An argumentSelection is the set of top-level arguments that a policy can read.
// Only those are converted to OPA terms. A nil selection holds every argument.
type argumentSelection struct {
	isAll bool
	// foldedNames is case-folded, because guardian.match also reads a name in another letter case.
	foldedNames map[string]bool
}

var (
	argumentsKey = ast.StringTerm("arguments")
	paramsKey    = ast.StringTerm("params")
	// pathFunctions read their first operand only at the paths in their second.
	pathFunctions = []string{
		"data.guardian.match.some_value", "data.guardian.match.every_value", "data.guardian.match.unclear",
	}
)

// selectArguments returns the selection for an input with these facts.
func (s *Stage) selectArguments(facts FactSet) *argumentSelection {
	if facts == allFacts || s.dependencies.arguments.isAll {
		return nil
	}
	return &s.dependencies.arguments
}

// addRule adds the arguments that a compiled rule can read. Any use that it does not recognize selects all.
func (s *argumentSelection) addRule(rule *ast.Rule) {
	recognized := map[*ast.Term]bool{}
	ast.WalkExprs(rule, func(expr *ast.Expr) bool {
		// The compiler rewrites f(input.arguments, paths) to: local = input.arguments; f(local, paths).
		if expr.IsEquality() && len(expr.Operands()) == 2 {
			local, isVar := expr.Operand(0).Value.(ast.Var)
			if isVar && local.IsGenerated() && isArgumentsRef(expr.Operand(1)) && s.addPathCall(rule, local) {
				recognized[expr.Operand(1)] = true
			}
		}
		return false
	})
	ast.WalkTerms(rule, func(t *ast.Term) bool {
		if ref, isRef := t.Value.(ast.Ref); isRef && ref.HasPrefix(ast.InputRootRef) && !recognized[t] {
			s.addInputPath(ref[1:])
		}
		return false
	})
}

func isArgumentsRef(t *ast.Term) bool {
	ref, _ := t.Value.(ast.Ref)
	return len(ref) == 2 && ref.HasPrefix(ast.InputRootRef) && ref[1].Equal(argumentsKey)
}

// addInputPath adds the arguments that a reference to a path below input can read.
func (s *argumentSelection) addInputPath(path ast.Ref) {
	if len(path) > 0 && path[0].Equal(paramsKey) {
		path = path[1:]
	}
	switch {
	case len(path) == 0 || !ast.IsScalar(path[0].Value):
		s.isAll = true
	case !path[0].Equal(argumentsKey):
	case len(path) == 1 || !s.addName(path[1]):
		s.isAll = true
	}
}

// addName adds name and returns true if it is a string constant.
func (s *argumentSelection) addName(name *ast.Term) bool {
	value, isString := name.Value.(ast.String)
	if !isString {
		return false
	}
	if s.foldedNames == nil {
		s.foldedNames = map[string]bool{}
	}
	s.foldedNames[string(foldCase([]byte(value)))] = true
	return true
}

// addPathCall adds the first key of each path, and returns true, if rule
// uses local only as the first operand of one of pathFunctions with constant paths.
func (s *argumentSelection) addPathCall(rule *ast.Rule, local ast.Var) bool {
	useCount := 0
	ast.WalkVars(rule, func(v ast.Var) bool {
		if v == local {
			useCount++
		}
		return false
	})
	var paths *ast.Array
	ast.WalkExprs(rule, func(expr *ast.Expr) bool {
		isPathCall := expr.IsCall() && len(expr.With) == 0 && slices.Contains(pathFunctions, expr.Operator().String())
		if isPathCall && expr.Operand(0).Value.Compare(local) == 0 {
			paths, _ = expr.Operand(1).Value.(*ast.Array)
		}
		return false
	})
	if useCount != 2 || paths == nil { // its assignment and the call
		return false
	}
	return !paths.Until(func(element *ast.Term) bool {
		path, isArray := element.Value.(*ast.Array)
		return !isArray || path.Len() == 0 || !s.addName(path.Elem(0))
	})
}

func (s *argumentSelection) hasKey(key rawjson.Value) bool {
	name := key.Text()
	if slices.ContainsFunc(name, func(c byte) bool { return c >= 'A' && c <= 'Z' || c >= 0x80 }) {
		name = foldCase(name)
	}
	return s.foldedNames[string(name)]
}

// convertArguments returns the selected members of arguments as an object.
func (s *argumentSelection) convertArguments(arguments rawjson.Value) *ast.Term {
	if s == nil {
		return convertObject(arguments)
	}
	items := make([][2]*ast.Term, 0, 8)
	for key, value := range arguments.Members() {
		if s.hasKey(key) {
			items = append(items, ast.Item(convertValue(key), convertValue(value)))
		}
	}
	return ast.ObjectTerm(items...)
}

// estimateMemory returns an upper bound on the bytes that convertArguments allocates for the members of arguments.
func (s *argumentSelection) estimateMemory(arguments rawjson.Value) int {
	size := 0
	for key, value := range arguments.Members() {
		if s == nil || s.hasKey(key) {
			size += estimateTermMemory(key) + estimateTermMemory(value)
		}
	}
	return size
}
