package policy

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
)

// A partialResult is the truth value of a query over all values of the unknowns.
type partialResult uint8

const (
	undetermined partialResult = iota
	alwaysFalse
	alwaysTrue
)

// A partialEvaluation is an evaluation in which parts of input are unknown.
//
// The input values of two unknowns are lower bounds: the request contains at least input.keywords, and its resource
// URI starts with input.resource.
type partialEvaluation struct {
	evaluation
	unknowns                  []*ast.Term
	evaluatesNondeterministic bool // evaluate time.now_ns and other nondeterministic built-ins

	timedOut bool
	rule     string // a rule that matches for all values of the unknowns
}

// DecideWithUnknowns returns the verdict for input at time now that holds for every value of unknowns, which are
// references below input. Its Action is "" if there is no such verdict or partial evaluation cannot prove one.
func (s *Stage) DecideWithUnknowns(ctx context.Context, input *ast.Term, unknowns []*ast.Term, now time.Time) Verdict {
	p := &partialEvaluation{
		input: wrapInput(input), now: now, deadline: time.Now().Add(s.timeout),
		unknowns:                  append([]*ast.Term{}, unknowns...), // OPA reads nil as "all of input is unknown"
		evaluatesNondeterministic: !s.dependencies.Nondeterministic,
	}
	v := Verdict{Action: s.decidePartial(ctx, p)}
	if v.Action == config.Deny || v.Action == config.Approve {
		v.Rule = cmp.Or(p.rule, rules.DefaultRule)
	} else if v.Action == config.Allow && s.evaluatePartial(ctx, s.shadowed, p) == alwaysTrue {
		v.WouldDeny = []string{p.rule}
	}
	return v
}

// decidePartial returns the policy's action for all values of p.unknowns, or "" if the action depends on them or
// cannot be proved.
func (s *Stage) decidePartial(ctx context.Context, p *partialEvaluation) config.Action {
	denied := s.evaluatePartial(ctx, s.denied, p)
	if denied == alwaysTrue {
		return config.Deny
	}
	needsApproval, admitted := s.evaluatePartial(ctx, s.needsApproval, p), alwaysTrue
	if needsApproval != alwaysTrue && s.set.Settings.Mode != config.Shadow {
		admitted = s.evaluatePartial(ctx, s.admitted, p)
	}
	switch {
	case needsApproval == alwaysFalse && admitted == alwaysFalse:
		return config.Deny
	case denied == alwaysFalse && needsApproval == alwaysTrue:
		return config.Approve
	case denied == alwaysFalse && needsApproval == alwaysFalse && admitted == alwaysTrue:
		return config.Allow
	}
	return ""
}

// computeResidual evaluates a query partially, and returns the conditions under which it holds.
func (e *engine) computeResidual(ctx context.Context, query ast.Body, p *partialEvaluation) (conditions []ast.Body, failure *Failure) {
	failure = e.runQuery(ctx, query, &p.evaluation, func(ctx context.Context, q *topdown.Query) (err error) {
		conditions, _, err = q.WithUnknowns(p.unknowns).WithDisableInlining(nonInlinedRefs).
			WithNondeterministicBuiltins(p.evaluatesNondeterministic).PartialRun(ctx)
		return err
	})
	return conditions, failure
}

// dependsOnUnknowns reports whether a query's results may differ for other values of the unknowns.
// A reference to data that is left in a condition counts, because it may be a rule that reads them.
func (e *engine) dependsOnUnknowns(ctx context.Context, query ast.Body, p *partialEvaluation) bool {
	conditions, failure := e.computeResidual(ctx, query, p)
	depends := failure != nil
	for _, condition := range conditions {
		ast.WalkVars(condition, func(v ast.Var) bool {
			depends = depends || v.Equal(ast.InputRootDocument.Value) || v.Equal(ast.DefaultRootDocument.Value)
			return depends
		})
	}
	return depends
}

// evaluatePartial returns whether query is true for all values of p.unknowns or for none. Otherwise, and on an
// evaluation failure, it returns undetermined.
func (e *engine) evaluatePartial(ctx context.Context, query ast.Body, p *partialEvaluation) partialResult {
	conditions, failure := e.computeResidual(ctx, query, p)
	switch {
	case failure != nil:
		p.timedOut = p.timedOut || failure.Code == codeTimeout
		return undetermined
	case len(conditions) == 0:
		return alwaysFalse
	case slices.ContainsFunc(conditions, func(c ast.Body) bool { return e.holdsForAllUnknowns(ctx, c, p) }):
		return alwaysTrue
	}
	return undetermined
}

// nonInlinedRefs excludes guardian.match from inlining: its functions depend only on the unknown arguments.
var nonInlinedRefs = []ast.Ref{ast.MustParseRef("data.guardian.match")}

// holdsForAllUnknowns reports whether condition is true for p.input and stays true with more keywords or a longer
// resource URI. It sets p.rule if condition binds resultVar.
func (e *engine) holdsForAllUnknowns(ctx context.Context, condition ast.Body, p *partialEvaluation) bool {
	if slices.ContainsFunc(condition, func(expr *ast.Expr) bool { return !isMonotone(expr) }) {
		return false
	}
	if slices.ContainsFunc(condition, func(expr *ast.Expr) bool { return !isAssignment(expr) }) {
		var err error
		condition, err = e.compiler.QueryCompiler().Compile(condition)
		if err != nil {
			return false
		}
	}
	holds := false
	failure := e.runQuery(ctx, condition, &p.evaluation, func(ctx context.Context, q *topdown.Query) error {
		return q.Iter(ctx, func(bindings topdown.QueryResult) error {
			holds = true
			if bindings[resultVar] != nil {
				p.rule = formatValue(bindings[resultVar].Value)
			}
			return nil
		})
	})
	return failure == nil && holds
}

var (
	keywordsRef     = FactKeywords.InputRefs()[0]
	firstKeywordRef = ast.MustParseTerm("input.keywords[0]")
	resourceRef     = FactResource.InputRefs()[0]
)

// isAssignment reports whether expr only binds a variable to a constant, and so needs no compilation.
func isAssignment(expr *ast.Expr) bool {
	return expr.IsEquality() && ast.IsConstant(expr.Operand(1).Value) && !ast.ContainsRefs(expr.Operand(0))
}

func isMonotone(expr *ast.Expr) bool {
	if expr.Negated || len(expr.With) > 0 {
		return false
	}
	if term, ok := expr.Terms.(*ast.Term); ok {
		return isStableTerm(term) || term.Equal(firstKeywordRef)
	}
	operands := expr.Operands()
	if len(operands) == 3 && expr.Operator().String() == ast.GlobMatch.Name {
		pattern, _ := operands[0].Value.(ast.String)
		openEnded := strings.HasSuffix(string(pattern), "*") && !strings.HasSuffix(string(pattern), `\*`)
		return openEnded && operands[1].Equal(ast.InternedNullTerm) && operands[2].Equal(resourceRef)
	}
	if len(operands) != 2 {
		return false
	}
	a, b := operands[0], operands[1]
	switch expr.Operator().String() {
	case ast.Member.Name:
		return isStableTerm(a) && (isStableTerm(b) || b.Equal(keywordsRef))
	case ast.Equality.Name, ast.Equal.Name:
		return isStableTerm(a) && isStableTerm(b)
	case ast.StartsWith.Name, ast.AnyPrefixMatch.Name:
		return (isStableTerm(a) || a.Equal(resourceRef)) && isStableTerm(b)
	}
	return false
}

// isStableTerm reports whether term is a variable, input.keywords[_], or free of references and closures.
func isStableTerm(term *ast.Term) bool {
	if ref, ok := term.Value.(ast.Ref); ok {
		if len(ref) != 3 {
			return false
		}
		_, anyIndex := ref[2].Value.(ast.Var)
		return anyIndex && ref[:2].Equal(keywordsRef.Value)
	}
	return !ast.ContainsRefs(term) && !ast.ContainsClosures(term)
}
