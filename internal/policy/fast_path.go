package policy

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"mcp-guardian/internal/policy/source"
)

// A decisionBranch is one body of the rule data.guardian.decision, with the constant that it returns.
type decisionBranch struct {
	body     ast.Body
	value    ast.Value
	setTests []*setTest // one for each of the leading expressions of body
}

// A setTest is a sufficient condition for an expression: that a set is empty, or that it is not. The former is also
// necessary.
type setTest struct {
	ref          ast.Ref
	index        ast.RuleIndex // of the rules that add elements to the set
	expectsEmpty bool
}

// maxSeparateQueries is the number of rules up to which a query for each body is faster than one for their set.
const maxSeparateQueries = 4

// extractFirstBranch returns the first branch of the decision, which allows most requests. Evaluating its body as a
// query takes half the time of evaluating the rule. The result is zero unless the decision is a single rule whose
// first value is a constant.
func extractFirstBranch(c *ast.Compiler) (first decisionBranch) {
	found := c.GetRulesWithPrefix(ast.MustParseRef(source.Decision))
	if len(found) != 1 || len(found[0].Head.Ref()) > 1 || len(found[0].Head.Args) > 0 ||
		found[0].Head.Value == nil || !ast.IsConstant(found[0].Head.Value.Value) {
		return first
	}
	for _, expr := range found[0].Body {
		definitions := listTrueDefinitions(c, expr)
		if slices.ContainsFunc(definitions, isUnconditional) {
			continue
		}
		if test := findSetTest(c, expr, definitions); test != nil && len(first.setTests) == len(first.body) {
			first.setTests = append(first.setTests, test)
		}
		first.body.Append(expr.Copy())
	}
	first.value = found[0].Head.Value.Value
	return first
}

// evaluateFastPath reports whether the body of e.fastPath holds. If not, ev.virtualCache has the rule values that it
// computed.
func (e *engine) evaluateFastPath(ctx context.Context, ev *evaluation) (holds bool, _ *Failure) {
	branch, passedCount := &e.fastPath, 0
	sets := make([][]*ast.Term, 0, 2)
	for _, test := range branch.setTests {
		elements, isComputed := e.computeSet(ctx, test.index, ev)
		if !isComputed {
			break
		}
		sets = append(sets, elements)
		if (len(elements) == 0) != test.expectsEmpty {
			break
		}
		passedCount++
	}
	if passedCount == len(branch.body) {
		if deadlineCanceller(ev.deadline).Cancelled() { // no query has checked it if the index selected no rule
			return false, &Failure{Code: codeTimeout}
		}
		return true, nil
	}
	ev.virtualCache = topdown.NewVirtualCache()
	for i, elements := range sets {
		ev.virtualCache.Put(branch.setTests[i].ref, ast.SetTerm(elements...))
	}
	if passedCount < len(sets) && branch.setTests[passedCount].expectsEmpty {
		return false, nil
	}
	value, failure := e.evaluateQuery(ctx, branch.body[passedCount:], ev)
	return value != nil, failure
}

// computeSet returns the elements of the set that the rules in index define. As OPA would, it evaluates the body of
// each rule that index selects, but without the cost of a query for the set.
//
// isComputed is false if that query is needed: for an element that is not a constant, for a tracer, which expects
// events of rules, and to report a failure.
func (e *engine) computeSet(ctx context.Context, index ast.RuleIndex, ev *evaluation) (elements []*ast.Term, isComputed bool) {
	selected, err := index.Lookup(ev.input)
	if err != nil {
		return nil, false
	}
	defer ast.IndexResultPool.Put(selected)
	if ev.tracer != nil || len(selected.Rules) > maxSeparateQueries || slices.ContainsFunc(selected.Rules, hasVariableElement) {
		return nil, false
	}
	for _, rule := range selected.Rules {
		value, failure := e.evaluateQuery(ctx, rule.Body, ev)
		if failure != nil {
			return nil, false
		}
		if value != nil {
			elements = append(elements, rule.Head.Key)
		}
	}
	return elements, true
}

// findSetTest returns the test for expr if it compares a set with set(), or if one of its definitions (see
// listTrueDefinitions) only requires a set to have an element. Otherwise it returns nil.
func findSetTest(c *ast.Compiler, expr *ast.Expr, definitions []*ast.Rule) *setTest {
	if isPlainEquality(expr) && expr.Operand(1).Equal(ast.SetTerm()) {
		ref, _ := expr.Operand(0).Value.(ast.Ref)
		return newSetTest(c, ref, true)
	}
	for _, rule := range definitions {
		// The compiler rewrites "some _ in set" to: value = set[key].
		if len(rule.Body) != 1 || !isPlainEquality(rule.Body[0]) || !isVariable(rule.Body[0].Operand(0)) {
			continue
		}
		if ref, isRef := rule.Body[0].Operand(1).Value.(ast.Ref); isRef && isVariable(ref[len(ref)-1]) {
			return newSetTest(c, ref[:len(ref)-1], false)
		}
	}
	return nil
}

// newSetTest returns nil unless ref is a set that only "contains" rules define.
func newSetTest(c *ast.Compiler, ref ast.Ref, expectsEmpty bool) *setTest {
	if !ref.HasPrefix(ast.DefaultRootRef) || !ref.IsGround() || c.RuleIndex(ref) == nil {
		return nil
	}
	for _, rule := range c.GetRulesWithPrefix(ref) {
		if rule.Head.RuleKind() != ast.MultiValue || !rule.Ref().Equal(ref) {
			return nil
		}
	}
	return &setTest{ref, c.RuleIndex(ref), expectsEmpty}
}

// hasVariableElement reports whether the element that rule adds is not a constant. The compiler replaces each reference
// and call in a rule's head with a variable.
func hasVariableElement(rule *ast.Rule) bool { return !rule.Head.Key.IsGround() }

func isPlainEquality(expr *ast.Expr) bool {
	return expr.IsEquality() && !expr.Negated && len(expr.With) == 0
}

func isVariable(term *ast.Term) bool {
	_, isVar := term.Value.(ast.Var)
	return isVar
}

// listTrueDefinitions returns the definitions of the rule that expr references, if it has no value other than true.
// expr then holds if the body of one of them does.
func listTrueDefinitions(c *ast.Compiler, expr *ast.Expr) []*ast.Rule {
	term, _ := expr.Terms.(*ast.Term)
	if term == nil || expr.Negated || len(expr.With) > 0 {
		return nil
	}
	ref, _ := term.Value.(ast.Ref)
	definitions := c.GetRulesExact(ref)
	for _, rule := range definitions {
		if !ast.InternedTerm(true).Equal(rule.Head.Value) || rule.Else != nil {
			return nil
		}
	}
	return definitions
}

func isUnconditional(rule *ast.Rule) bool {
	return rule.Body.Equal(ast.NewBody(ast.NewExpr(ast.InternedTerm(true))))
}
