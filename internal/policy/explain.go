package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/source"
)

// An Explanation is a verdict with its input and the location of its rule. For ALLOW, Rule is a matching ALLOW rule,
// or else default-action or protocol-upkeep.
type Explanation struct {
	Verdict
	File     string          `json:"file,omitempty"` // the file that defines Rule
	Line     int             `json:"line,omitempty"`
	Revision string          `json:"revision"`
	Input    json.RawMessage `json:"input"` // with every fact, and not redacted

	RewrittenArguments json.RawMessage `json:"rewrittenArguments,omitempty"`
	Notice             string          `json:"notice,omitempty"`   // the text block that a rewrite adds to the result
	IsWithheld         bool            `json:"withheld,omitempty"` // the call runs, and the denial is of its response
	Rules              []RuleResult    `json:"rules,omitempty"`    // for Input
}

// controlMethodRule is Explanation.Rule for a control method, which is allowed without a rule.
const controlMethodRule = "protocol-upkeep"

// ExplainCall decides call as Stage.Request would at time now and then, unless it is nil, a response with the facts in
// response. It does not modify call.
func (s *Stage) ExplainCall(ctx context.Context, call *chain.Call, response *ResponseFacts, now time.Time) (*Explanation, error) {
	v, part := s.DecideRequest(ctx, newCallRequest(call), now)
	s.explainDefaultDenial(ctx, &v, part, now)
	exits := &exitTracer{}
	input := s.BuildInput(part, allFacts)
	ev := &evaluation{input: wrapInput(input), now: now, deadline: time.Now().Add(s.timeout), tracer: exits}
	x := &Explanation{Verdict: v, Revision: s.Revision()}
	if v.Action == config.Allow {
		x.Rule = s.findAllowingRule(ctx, ev)
	} else if v.Failure == nil {
		s.evaluateVerdict(ctx, ev)
	}
	if v.Rewrites != nil {
		x.RewrittenArguments, x.Notice = v.rewriter.params.Get("arguments").Raw(), strings.Join(v.rewriter.notices, " ")
	}
	if response != nil && v.Action != config.Deny && rules.HasDataResponse(call.Method) {
		input.Value.(ast.Object).Insert(newStringTerm("response"), response.toTerm())
		s.explainResponse(ctx, call, response, ev, x)
	}
	x.File, x.Line = s.locateRule(x, exits.rules)
	x.Rules = s.listRuleResults(ctx, input, now)
	var err error
	x.Input, err = encodeTerm(input)
	return x, err
}

// explainResponse adds the verdict of the response rules to x. ev traces the rules that match.
func (s *Stage) explainResponse(ctx context.Context, call *chain.Call, response *ResponseFacts, ev *evaluation, x *Explanation) {
	if !s.requirements.Responses {
		return
	}
	r, unknown := newReplyRequest(call)
	if x.rewriter != nil {
		r = r.cloneWithParams(x.rewriter.params)
	}
	v, _ := s.DecideResponse(ctx, r, response, unknown, ev.now)
	x.WouldDeny, x.Failure = mergeNames(x.WouldDeny, v.WouldDeny...), cmp.Or(v.Failure, x.Failure)
	if v.Action == config.Deny {
		x.Action, x.Rule, x.Message, x.IsWithheld = v.Action, v.Rule, v.Message, true
		s.evaluateSet(ctx, s.responseObjections, ev, &v)
	}
}

func (s *Stage) findAllowingRule(ctx context.Context, ev *evaluation) string {
	settings := &s.set.Settings
	if settings.DefaultAction == config.DefaultAction(config.Allow) {
		return rules.DefaultRule
	}
	allowances, _ := s.evaluateQuery(ctx, s.allowances, ev)
	if all := formatSetElements(allowances); len(all) > 0 {
		return all[0]
	}
	if s.evaluatePartial(ctx, s.admitted, &partialEvaluation{evaluation: *ev, unknowns: []*ast.Term{}}) == alwaysTrue {
		return controlMethodRule
	}
	return rules.DefaultRule
}

// locateRule returns the position of x.Rule, from the configuration or from the Rego rules that matched.
func (s *Stage) locateRule(x *Explanation, matched []matchedRule) (file string, line int) {
	p := &s.cfg.Policy
	if x.Failure != nil && x.Action == config.Deny {
		return x.Failure.File, x.Failure.Line
	}
	if x.Rule == rules.DefaultRule && p.Has("default-action") {
		return p.File, p.At("default-action").Line
	}
	for _, rule := range p.Rules {
		if rule.Name == x.Rule {
			return rule.File, rule.Line
		}
	}
	verdict := map[config.Action]string{config.Allow: "allow", config.Deny: "deny", config.Approve: "approve"}[x.Action]
	if x.IsWithheld {
		verdict = "deny_response"
	}
	for _, rule := range matched {
		compiled := strings.HasSuffix(filepath.ToSlash(rule.Location.File), source.GeneratedModuleName) && rule.key == x.Rule
		if compiled || source.GetRuleName(rule.Module) == x.Rule && rule.Head.Ref().String() == verdict &&
			(rule.key == "" || rule.key == strings.TrimPrefix(x.Message, withheldPrefix)) {
			return rule.Location.File, rule.Location.Row
		}
	}
	return "", 0
}

// DescribeRules returns one English sentence for each rule, followed by one for the default action.
func (s *Stage) DescribeRules() []string {
	var all []string
	for i := range s.cfg.Policy.Rules {
		all = append(all, rules.DescribeRule(&s.cfg.Policy.Rules[i], &s.cfg.Policy))
	}
	settings := &s.set.Settings
	for _, m := range s.set.Modules {
		name := source.GetRuleName(m.Module)
		switch {
		case strings.HasSuffix(filepath.ToSlash(m.Path), source.GeneratedModuleName) && len(all) == 0 && len(m.Rules) > 1:
			all = append(all, fmt.Sprintf("The rules that were written in YAML are compiled into %s.", m.Path))
		case name == "":
		case settings.IsShadowRule(name):
			all = append(all, fmt.Sprintf("Rule %q is in shadow mode, and is written in Rego in %s.", name, m.Path))
		default:
			all = append(all, fmt.Sprintf("Rule %q is written in Rego in %s.", name, m.Path))
		}
	}
	if s.lock != nil {
		verb := "denies"
		if settings.IsShadowRule(rules.PinRule) {
			verb = "is in shadow mode; enforced, it denies"
		}
		all = append(all, fmt.Sprintf("Rule %q %s any call to a pinned server's tool that differs from the lock file.", rules.PinRule, verb))
	}
	switch {
	case settings.DefaultAction == config.DefaultAction(config.Allow):
		return append(all, "Anything else is allowed.")
	case settings.Mode == config.Shadow:
		return append(all, "Anything else is allowed in shadow mode; enforced, it is denied, apart from control methods.")
	}
	return append(all, "Anything else is denied, apart from control methods.")
}

// An exitTracer records the rules whose bodies evaluated to true.
type exitTracer struct{ rules []matchedRule }

type matchedRule struct {
	*ast.Rule
	key string // the element that the rule added to its set: a message, or a YAML rule's name
}

func (*exitTracer) Enabled() bool               { return true }
func (*exitTracer) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (t *exitTracer) TraceEvent(event topdown.Event) {
	rule, ok := event.Node.(*ast.Rule)
	if !ok || event.Op != topdown.ExitOp || len(rule.Head.Args) > 0 {
		return
	}
	var key ast.Value
	if rule.Head.Key != nil {
		key = event.Plug(rule.Head.Key).Value
	}
	if object, ok := key.(ast.Object); ok && object.Get(newStringTerm("rule")) != nil {
		key = object.Get(newStringTerm("rule")).Value
	}
	t.rules = append(t.rules, matchedRule{rule, formatValue(key)})
}
