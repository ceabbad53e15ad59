package policy

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/quota"
)

// A decideFunc returns the verdict for a request without rewriting it, and the subrequest that produced it.
type decideFunc func(*Request) (Verdict, *Request)

// rewriteAndDecide applies the policy's rewrites to r, whose verdict v is not DENY, and passes the rewritten request to
// decide. It returns the stricter verdict and its request.
func (s *Stage) rewriteAndDecide(ctx context.Context, r *Request, v Verdict, now time.Time, decide decideFunc) (Verdict, *Request) {
	input := wrapInput(s.BuildInput(r, s.dependencies.Facts))
	ev := &evaluation{input: input, now: now, deadline: time.Now().Add(s.timeout)}
	elements, denial := s.evaluateSet(ctx, s.rewrites, ev, &v)
	if denial != nil {
		return *denial, r
	}
	all, invalid, failure := parseRewrites(elements)
	if failure != nil {
		return newFailureVerdict(failure, rules.ErrorRule), r
	}
	v.WouldDeny = mergeNames(v.WouldDeny, invalid...)
	enforced := slices.DeleteFunc(slices.Clone(all), func(w rewrite) bool { return w.isShadow })
	decisive := r
	if len(enforced) > 0 {
		v, decisive = s.enforceRewrites(r, enforced, v, decide)
	}
	if len(all) > len(enforced) && v.Action != config.Deny {
		s.observeRewrites(r, all, &v, decide)
	}
	return v, decisive
}

func (s *Stage) enforceRewrites(r *Request, rewrites []rewrite, v Verdict, decide decideFunc) (Verdict, *Request) {
	result, err := s.applyRewrites(r, rewrites)
	switch {
	case err != nil && err.isUndetermined:
		return Verdict{}, r
	case err != nil:
		message := "The request cannot be rewritten as the policy requires: " + err.reason
		return Verdict{Action: config.Deny, Rule: err.rule, Message: message, WouldDeny: v.WouldDeny}, r
	case result.changingRules == nil:
		v.rewriter = result
		return v, r
	}
	second, decisive := decide(r.cloneWithParams(result.params))
	second.WouldDeny, second.Failure = mergeNames(second.WouldDeny, v.WouldDeny...), cmp.Or(second.Failure, v.Failure)
	second.Rewrites, second.rewriter = result.changingRules, result
	if second.Action == config.Deny || second.Action == "" {
		return second, decisive
	}
	second.Limits = mergeLimits(v.Limits, second.Limits)
	if second.Action == config.Allow {
		second.Action, second.Rule, second.Message = v.Action, v.Rule, v.Message
		return second, r
	}
	return second, decisive
}

// observeRewrites records in v what the rewrites in shadow mode would do, together with the enforced ones.
func (s *Stage) observeRewrites(r *Request, all []rewrite, v *Verdict, decide decideFunc) {
	var shadowRules []string
	for _, w := range all {
		if w.isShadow {
			shadowRules = mergeNames(shadowRules, w.rule)
		}
	}
	result, err := s.applyRewrites(r, all)
	switch {
	case err == nil:
	case err.isUndetermined:
		return
	case slices.Contains(shadowRules, err.rule):
		v.WouldDeny = mergeNames(v.WouldDeny, err.rule)
		return
	default: // a conflict that was reported for the enforced rule
		v.WouldDeny = mergeNames(v.WouldDeny, shadowRules...)
		return
	}
	for _, rule := range result.changingRules {
		if slices.Contains(shadowRules, rule) {
			v.WouldRewrite = append(v.WouldRewrite, rule)
		}
	}
	if v.WouldRewrite == nil {
		return
	}
	if second, _ := decide(r.cloneWithParams(result.params)); second.Action == config.Deny {
		v.WouldDeny = mergeNames(v.WouldDeny, v.WouldRewrite...)
	}
}

// RewriteWithUnknowns continues v, the result of DecideWithUnknowns for r, with the policy's rewrites. decide must
// return the verdict for a rewritten request. The result's Action is "" if it depends on the facts in unknown.
func (s *Stage) RewriteWithUnknowns(
	ctx context.Context, r *Request, unknown FactSet, v Verdict, now time.Time, decide func(*Request) Verdict,
) Verdict {
	if !s.canRewrite(r, &v) {
		return v
	}
	p := s.newPartialEvaluation(r, append([]*ast.Term{}, unknown.InputRefs()...))
	p.now, p.evaluatesNondeterministic = now, !s.dependencies.Nondeterministic
	switch {
	case s.evaluatePartial(ctx, s.rewritten, p) == alwaysFalse && unknown&FactParams != 0:
		return v
	case unknown&FactParams != 0, s.dependencies.Nondeterministic, s.dependsOnUnknowns(ctx, s.rewritten, p):
		return Verdict{}
	}
	v, _ = s.rewriteAndDecide(ctx, r, v, now, func(rewritten *Request) (Verdict, *Request) { return decide(rewritten), rewritten })
	return v
}

func (s *Stage) canRewrite(r *Request, v *Verdict) bool {
	return s.requirements.Rewrites && (v.Action == config.Allow || v.Action == config.Approve) && rules.IsRewritable(r.method)
}

// commitRewrite replaces the arguments of call with those of result.
func commitRewrite(ctx context.Context, call *chain.Call, result *rewriter) error {
	msg := call.Message
	call.Decision.OriginalParams = slices.Clone(msg.Params.Raw())
	call.Decision.Notice = strings.Join(result.notices, " ")
	msg.Params.Set("arguments", result.params.Get("arguments").Raw())
	return commitMessage(ctx, msg, 2*len(msg.Params.Raw()))
}

// commitMessage charges the copy of msg and extraSize bytes to msg.Budget, and commits the edits of msg.
func commitMessage(ctx context.Context, msg *jsonrpc.Message, extraSize int) error {
	if msg.Budget != nil {
		err := msg.Budget.Acquire(ctx, msg.Root.MaxEditedSize()+msg.Root.IndexMemory()+extraSize)
		if err != nil {
			return quota.ToRefusal(err)
		}
	}
	return msg.CommitEdits()
}

// addRewriteNotice appends a text block to the tool result in msg, if any, that says how its call was rewritten.
func (s *Stage) addRewriteNotice(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) error {
	result := findToolResult(msg)
	if !result.Exists() {
		return nil
	}
	notice := call.Decision.Notice
	if notice == "" && call.MayReplyForAnyTool() {
		notice = s.describePossibleRewrites(ctx, call)
	}
	if notice == "" {
		return nil
	}
	block := slices.Concat([]byte(`{"type":"text","text":`), rawjson.Quote(notice), []byte("}"))
	content := result.Get("content")
	if content.Kind() != rawjson.Array {
		result.Set("content", slices.Concat([]byte("["), block, []byte("]")))
		return commitMessage(ctx, msg, 0)
	}
	for range content.Elements() {
		block = slices.Insert(block, 0, ',')
		break
	}
	end := len(content.Raw()) - len("]")
	content.Splice(end, end, block)
	return commitMessage(ctx, msg, 0)
}

// findToolResult returns the tool result in a response, in the response to tasks/get, or in a task's notification.
func findToolResult(msg *jsonrpc.Message) rawjson.Value {
	candidates := [...]rawjson.Value{msg.Result, msg.Result.Get("result"), {}}
	if isTaskNotification(msg) {
		candidates[2] = msg.Params.Get("result")
	}
	for _, result := range candidates {
		if result.Get("content").Kind() == rawjson.Array || result.Get("structuredContent").Exists() {
			return result
		}
	}
	return rawjson.Value{}
}

// describePossibleRewrites returns the notice for a result whose call is unknown, or "" if no enforced rewrite can
// apply to the user on that server.
func (s *Stage) describePossibleRewrites(ctx context.Context, call *chain.Call) string {
	r, unknown := newReplyRequest(call)
	if s.evaluatePartial(ctx, s.rewritten, s.newPartialEvaluation(r, unknown.InputRefs())) == alwaysFalse {
		return ""
	}
	return "The gateway's policy may have changed the arguments of this call or limited its rows, so the result may be incomplete."
}
