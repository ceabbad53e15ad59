package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/source"
)

// An engine evaluates queries with OPA. It calls package topdown directly, because package rego starts a goroutine and
// converts the result for each query.
type engine struct {
	compiler      *ast.Compiler
	store         storage.Store
	txn           storage.Transaction // never closed, because the store is read-only
	timeout       time.Duration
	allowsNetwork bool

	fastPath         decisionBranch
	decision         ast.Body
	enforcedDecision ast.Body // the decision without the hand-written rules in shadow mode, or nil
	allowances       ast.Body

	limits, enforcedLimits ast.Body

	// These queries are compiled only if the policy has such rules.
	rewrites, responseObjections shadowedQuery
	responseObjectionFields      shadowedQuery // binds a variable for each field of a response objection
	rewritten                    ast.Body      // has a result if the request has an enforced rewrite

	// These queries have a result if, respectively, the request is denied, needs approval, is allowed unless a rule
	// objects, has an enforced rate limit, or matches a rule in shadow mode.
	denied, needsApproval, admitted, limited, shadowed ast.Body
}

const resultVar = ast.Var("result")

func (e *engine) prepareQueries(set *source.CompiledPolicy, cfg *config.Config, requirements Requirements) (err error) {
	e.compiler, e.timeout, e.allowsNetwork = set.Compiler, cfg.Limits.PolicyTimeout, len(cfg.Policy.AllowNetwork) > 0
	e.store = inmem.NewFromObjectWithOpts(set.Data, inmem.OptReturnASTValuesOnRead(true))
	e.txn, err = e.store.NewTransaction(context.Background())
	if err != nil {
		return err
	}
	compile := func(query string) ast.Body {
		body, failure := e.compiler.QueryCompiler().Compile(ast.MustParseBody(query))
		if failure != nil {
			err = cfg.Policy.Errorf("package guardian lacks a rule that \"policy compile\" generates: %v", failure)
		}
		return body
	}
	const objection = `data.guardian.objections[{"rule": result, "action": %q, "mode": "enforce", "message": _, "position": _}]`
	e.decision, e.allowances = compile("result = "+source.Decision), compile("result = "+source.Allowances)
	e.denied, e.needsApproval = compile(fmt.Sprintf(objection, config.Deny)), compile(fmt.Sprintf(objection, config.Approve))
	e.shadowed = compile(`data.guardian.objections[{"rule": result, "action": _, "mode": "shadow", "message": _, "position": _}]`)
	e.admitted, e.fastPath = compile("data.guardian.admitted"), extractFirstBranch(e.compiler)
	e.limits, e.limited = compile("result = "+source.Limits), compile(source.Limits+`[_].mode == "enforce"`)
	overrides := buildShadowOverrides(set)
	if overrides != "" {
		e.enforcedDecision = compile("result = " + source.Decision + overrides)
		e.enforcedLimits = compile("result = " + source.Limits + overrides)
	}
	compileBoth := func(query string) (both shadowedQuery) {
		both.all = compile(query)
		if overrides != "" {
			both.enforced = compile(query + overrides)
		}
		return both
	}
	if requirements.Rewrites {
		e.rewrites = compileBoth("result = " + source.Rewrites)
		e.rewritten = compile(source.Rewrites + `[{"rule": _, "mode": "enforce", "changes": _}]`)
	}
	if requirements.Responses {
		e.responseObjections = compileBoth("result = " + source.ResponseObjections)
		e.responseObjectionFields = compileBoth(source.ResponseObjections +
			`[{"rule": rule, "action": _, "mode": mode, "message": message, "position": position}]`)
	}
	return err
}

// buildShadowOverrides returns the "with" modifiers that disable the hand-written rules in shadow mode, or "".
func buildShadowOverrides(set *source.CompiledPolicy) (modifiers string) {
	emptyValues := map[string]string{
		"deny": "set()", "approve": "set()", "rate_limit": "set()", "rewrite": "set()", "deny_response": "set()",
		"allow": "false",
	}
	seen := map[string]bool{}
	for _, rule := range set.Consulted {
		name := source.GetRuleName(rule.Module)
		if name == "" || !set.Settings.IsShadowRule(name) {
			continue
		}
		emptyValue := emptyValues[rule.Head.Ref().String()]
		if ref := rule.Ref().String(); emptyValue != "" && !seen[ref] {
			seen[ref], modifiers = true, modifiers+" with "+ref+" as "+emptyValue
		}
	}
	return modifiers
}

// An evaluation holds the parameters of one OPA query.
type evaluation struct {
	input        *lazyObject
	now          time.Time // the result of time.now_ns
	deadline     time.Time
	tracer       topdown.QueryTracer
	virtualCache topdown.VirtualCache // rule values cached by earlier queries with this input, or nil
}

// evaluateVerdict returns the verdict for ev.input. An evaluation failure denies the request, unless a second
// evaluation without the rules in shadow mode succeeds.
func (e *engine) evaluateVerdict(ctx context.Context, ev *evaluation) Verdict {
	v := e.toVerdict(e.evaluateDecision(ctx, *ev))
	if v.Failure == nil || e.enforcedDecision == nil {
		return v
	}
	retry := *ev
	retry.deadline = time.Now().Add(e.timeout)
	enforced := e.toVerdict(e.evaluateQuery(ctx, e.enforcedDecision, &retry))
	if enforced.Failure == nil {
		enforced.Failure, enforced.WouldDeny = v.Failure, append(enforced.WouldDeny, v.Rule)
	}
	return enforced
}

// evaluateDecision returns the value of data.guardian.decision. It tries the fast path first.
func (e *engine) evaluateDecision(ctx context.Context, ev evaluation) (ast.Value, *Failure) {
	if e.fastPath.body != nil {
		if holds, failure := e.evaluateFastPath(ctx, &ev); holds || failure != nil {
			return e.fastPath.value, failure
		}
	}
	return e.evaluateQuery(ctx, e.decision, &ev)
}

func (e *engine) toVerdict(value ast.Value, failure *Failure) Verdict {
	if failure != nil {
		rule := rules.ErrorRule
		if m := e.compiler.Modules[failure.File]; m != nil && source.GetRuleName(m) != "" {
			rule = source.GetRuleName(m)
		}
		return newFailureVerdict(failure, rule)
	}
	return parseVerdict(value)
}

// evaluateQuery returns the value that query binds to resultVar, true if query succeeds without binding it, or nil if
// query is undefined.
func (e *engine) evaluateQuery(ctx context.Context, query ast.Body, ev *evaluation) (value ast.Value, failure *Failure) {
	failure = e.runQuery(ctx, query, ev, func(ctx context.Context, q *topdown.Query) error {
		return q.Iter(ctx, func(bindings topdown.QueryResult) error {
			value = cmp.Or(bindings[resultVar], ast.InternedTerm(true)).Value
			return nil
		})
	})
	return value, failure
}

// runQuery builds a topdown.Query from query and ev and passes it to execute. It converts an error, a panic or an
// expired ev.deadline to a Failure.
func (e *engine) runQuery(
	ctx context.Context, query ast.Body, ev *evaluation, execute func(context.Context, *topdown.Query) error,
) (failure *Failure) {
	cancel := deadlineCanceller(ev.deadline)
	if e.allowsNetwork {
		var stop context.CancelFunc
		ctx, stop = context.WithDeadline(ctx, ev.deadline)
		defer stop()
	}
	defer func() {
		if recover() != nil {
			failure = &Failure{Code: "eval_internal_error"}
		}
	}()
	// Without strict errors, a failing built-in would make a deny rule undefined, which allows the request.
	q := topdown.NewQuery(query).WithCompiler(e.compiler).WithStore(e.store).WithTransaction(e.txn).
		WithInput(ev.input.getTerm()).WithTime(ev.now).WithCancel(cancel).WithMetrics(metrics.NoOp()).WithBaseCache(nopBaseCache{}).
		WithVirtualCache(ev.virtualCache).WithStrictBuiltinErrors(true)
	if ev.tracer != nil {
		q = q.WithQueryTracer(ev.tracer)
	}
	err := execute(ctx, q)
	if cancel.Cancelled() {
		return &Failure{Code: codeTimeout}
	} else if err == nil {
		return nil
	}
	failure = &Failure{Code: "eval_internal_error"}
	if cause, ok := errors.AsType[*topdown.Error](err); ok {
		failure.Code = cause.Code
		if cause.Location != nil {
			failure.File, failure.Line = cause.Location.File, cause.Location.Row
		}
	}
	return failure
}

const codeTimeout = "it took longer than limits.policy-timeout"

// A deadlineCanceller implements topdown.Cancel. OPA polls it before each expression, which is cheaper than a timer.
type deadlineCanceller time.Time

func (deadlineCanceller) Cancel()           {}
func (d deadlineCanceller) Cancelled() bool { return time.Until(time.Time(d)) <= 0 }

// nopBaseCache disables OPA's cache of converted data, because the store already holds AST values.
type nopBaseCache struct{}

func (nopBaseCache) Get(ast.Ref) ast.Value  { return nil }
func (nopBaseCache) Put(ast.Ref, ast.Value) {}
