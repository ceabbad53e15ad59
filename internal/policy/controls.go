package policy

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/source"
)

// Requirements lists the controls that a policy's rules use.
type Requirements struct {
	Approvals, Labels, Limits, Rewrites bool

	Responses            bool // there is a response rule
	ResponseFindings     bool // one can read input.response.findings
	HandwrittenResponses bool // one is written in Rego
}

// Requirements returns the controls that this policy's rules use.
func (s *Stage) Requirements() Requirements { return s.requirements }

// Detectors maps the name of each DLP detector to its group, or to "" if it has none.
func (s *Stage) Detectors() map[string]string { return s.set.Detectors }

// ListFindingNames returns the names of the DLP detectors and of their groups.
func (s *Stage) ListFindingNames() []string { return s.set.ListFindingNames() }

func findRequirements(set *source.CompiledPolicy, r InputDependencies) Requirements {
	requirements := Requirements{Labels: r.Facts&FactLabels != 0}
	generatedCount, handwrittenCount := set.CountSources(source.Rewrites, "rewrite")
	requirements.Rewrites = generatedCount+handwrittenCount > 0
	generatedCount, handwrittenCount = set.CountSources(source.ResponseObjections, "deny_response")
	requirements.Responses, requirements.HandwrittenResponses = generatedCount+handwrittenCount > 0, handwrittenCount > 0
	requirements.ResponseFindings = slices.ContainsFunc(set.ResponseRules, canReadResponseFindings)
	for _, rule := range set.Consulted {
		name := rule.Head.Ref().String()
		requirements.Approvals = requirements.Approvals || name == "approve"
		requirements.Limits = requirements.Limits || name == "rate_limit"
		if rule.Head.Key == nil {
			continue
		}
		if fromYAML, ok := rule.Head.Key.Value.(ast.Object); ok {
			requirements.Approvals = requirements.Approvals ||
				newStringTerm(string(config.Approve)).Equal(fromYAML.Get(newStringTerm("action")))
			requirements.Limits = requirements.Limits || name == "limits"
		}
	}
	return requirements
}

var responseFindingsRef = ast.MustParseRef("input.response.findings")

func canReadResponseFindings(rule *ast.Rule) (canRead bool) {
	ast.WalkRefs(rule, func(ref ast.Ref) bool {
		prefix := ref.GroundPrefix()
		canRead = canRead || prefix.HasPrefix(responseFindingsRef) || responseFindingsRef.HasPrefix(prefix)
		return canRead
	})
	return canRead
}

// HidesTool reports whether tool, whose lock file state is pin, is denied to call.User for all arguments.
func (s *Stage) HidesTool(ctx context.Context, call *chain.Call, tool string, pin chain.PinState) bool {
	caller := &Request{server: call.Server, user: call.User, Pin: pin}
	v, _ := s.DecideRequest(ctx, caller.newAccessRequest(requestTarget{FactTool, tool}), time.Now())
	if v.Action != config.Deny || v.Rule == rules.PinRule || v.Failure != nil {
		return v.Action == config.Deny
	}
	hidden, isComplete := s.isItemHidden(ctx, caller, listType{kind: FactTool}, tool)
	return hidden || !isComplete
}

// dependsOnLabels reports whether the action, the enforced rate limits or the enforced rewrites for r can depend on input.labels.
func (s *Stage) dependsOnLabels(ctx context.Context, r *Request) bool {
	if !s.requirements.Labels {
		return false
	}
	for part := range r.Subrequests() {
		p := s.newPartialEvaluation(part, FactLabels.InputRefs())
		p.evaluatesNondeterministic = true
		switch action := s.decidePartial(ctx, p); {
		case action == config.Deny:
			return false
		case action == "", s.requirements.Limits && s.dependsOnUnknowns(ctx, s.limited, p):
			return true
		case s.requirements.Rewrites && rules.IsRewritable(r.method) && s.dependsOnUnknowns(ctx, s.rewritten, p):
			return true
		}
	}
	return false
}

// addLimits returns v with the rate limits that match ev.input. As in evaluateVerdict, a failure denies the request
// unless a rule in shadow mode caused it.
func (e *engine) addLimits(ctx context.Context, ev *evaluation, v Verdict) Verdict {
	var failure *Failure
	v.Limits, failure = e.evaluateLimits(ctx, e.limits, ev)
	if failure != nil && e.enforcedLimits != nil {
		retry := *ev
		retry.deadline, v.Failure = time.Now().Add(e.timeout), failure
		v.Limits, failure = e.evaluateLimits(ctx, e.enforcedLimits, &retry)
	}
	if failure != nil {
		return newFailureVerdict(failure, rules.ErrorRule)
	}
	return v
}

// mergeLimits appends the elements of more that are not in limits, so that a limit counts once for all URI forms.
func mergeLimits(limits, more []chain.Limit) []chain.Limit {
	if limits == nil {
		return more
	}
	for _, limit := range more {
		if !slices.ContainsFunc(limits, func(l chain.Limit) bool { return reflect.DeepEqual(l, limit) }) {
			limits = append(limits, limit)
		}
	}
	return limits
}

func (e *engine) evaluateLimits(ctx context.Context, query ast.Body, ev *evaluation) (limits []chain.Limit, _ *Failure) {
	value, failure := e.evaluateQuery(ctx, query, ev)
	set, ok := value.(ast.Set)
	if !ok || failure != nil {
		return nil, failure
	}
	for _, term := range set.Slice() {
		limit, ok := parseLimit(term)
		if !ok {
			return nil, &Failure{Code: "a rate_limit of the rule " + limit.Rule + ` is not like {"calls": 60, "seconds": 60, "by": ["user"]}`}
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

func parseLimit(term *ast.Term) (l chain.Limit, valid bool) {
	object, valid := term.Value.(ast.Object)
	if !valid {
		return l, false
	}
	object.Foreach(func(key, value *ast.Term) {
		number, _ := value.Value.(ast.Number) // another type is read as 0
		switch formatValue(key.Value) {
		case "rule":
			l.Rule = formatValue(value.Value)
		case "mode":
			l.Shadow = formatValue(value.Value) == string(config.Shadow)
		case "message":
			l.Message = formatValue(value.Value)
		case "calls":
			l.Calls, _ = number.Int()
		case "seconds":
			l.Seconds, _ = number.Float64()
		case "by":
			keys, isList := value.Value.(interface{ Foreach(func(*ast.Term)) })
			valid = valid && isList
			if isList {
				keys.Foreach(func(by *ast.Term) { l.By = append(l.By, formatValue(by.Value)) })
			}
		default:
			valid = false
		}
	})
	unknown := func(by string) bool { return !slices.Contains(config.LimitKey("").Choices(), by) }
	return l, valid && config.IsValidRateLimit(l.Calls, l.Seconds) && !slices.ContainsFunc(l.By, unknown)
}
