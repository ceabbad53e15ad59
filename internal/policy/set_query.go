package policy

import (
	"context"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A shadowedQuery is a query in two forms, so that a failing rule in shadow mode denies nothing.
type shadowedQuery struct {
	all      ast.Body
	enforced ast.Body // without the hand-written rules in shadow mode, or nil if there are none
}

// runWithShadowRetry calls run with query.all and, if that fails, with query.enforced. It returns the denial for a
// failure of the last call. If only the first call fails, it records the failure and its rule in v.
func (e *engine) runWithShadowRetry(
	query shadowedQuery, ev *evaluation, v *Verdict, run func(ast.Body, *evaluation) *Failure,
) (denial *Verdict) {
	failure := run(query.all, ev)
	if failure == nil {
		return nil
	}
	first := e.toVerdict(nil, failure)
	if query.enforced == nil {
		return &first
	}
	retry := *ev
	retry.deadline = time.Now().Add(e.timeout)
	failure = run(query.enforced, &retry)
	if failure != nil {
		return new(e.toVerdict(nil, failure))
	}
	v.Failure, v.WouldDeny = first.Failure, mergeNames(v.WouldDeny, first.Rule)
	return nil
}

// evaluateSet returns the elements of the set that query binds to resultVar. See runWithShadowRetry for v and denial.
func (e *engine) evaluateSet(
	ctx context.Context, query shadowedQuery, ev *evaluation, v *Verdict,
) (elements []*ast.Term, denial *Verdict) {
	denial = e.runWithShadowRetry(query, ev, v, func(body ast.Body, ev *evaluation) *Failure {
		value, failure := e.evaluateQuery(ctx, body, ev)
		if set, isSet := value.(ast.Set); isSet && failure == nil {
			elements = set.Slice()
		}
		return failure
	})
	return elements, denial
}
