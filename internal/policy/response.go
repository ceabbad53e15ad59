package policy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// withheldPrefix starts the message of a response rule's denial.
const withheldPrefix = "The response was withheld: "

// ResponseFacts is input.response. The JSON keys are also a stored format, in ReplayMetadata.
type ResponseFacts struct {
	Bytes    int            `json:"bytes"`
	IsError  bool           `json:"is_error,omitzero"`
	Findings map[string]int `json:"findings,omitempty"` // the count of distinct values, by detector and by group
}

func (f *ResponseFacts) toTerm() *ast.Term {
	if f == nil {
		return nil
	}
	findings := ast.NewObject()
	for name, count := range f.Findings {
		findings.Insert(newStringTerm(name), ast.IntNumberTerm(count))
	}
	return ast.ObjectTerm(
		ast.Item(newStringTerm("bytes"), ast.IntNumberTerm(f.Bytes)),
		ast.Item(newStringTerm("is_error"), ast.InternedTerm(f.IsError)),
		ast.Item(newStringTerm("findings"), ast.NewTerm(findings)),
	)
}

// AddGroupCounts sets the count of each group that f lacks to the sum of the counts of its detectors.
func (s *Stage) AddGroupCounts(f *ResponseFacts) {
	sums := map[string]int{}
	for name, count := range f.Findings {
		if group := s.detectorGroups[name]; group != "" && f.Findings[group] == 0 {
			sums[group] += count
		}
	}
	maps.Copy(f.Findings, sums)
}

// A responseStage withholds the responses that a response rule denies.
type responseStage struct {
	chain.NopInterceptor
	policy *Stage
}

// NewResponseStage returns the stage that applies the response rules, or nil if the policy has none. It must precede
// the DLP stage, so that it gets each reply after the scan.
func (s *Stage) NewResponseStage() chain.Interceptor {
	if !s.requirements.Responses {
		return nil
	}
	return &responseStage{policy: s}
}

// Name implements chain.Interceptor.
func (*responseStage) Name() string { return "response-policy" }

// Reply implements chain.Interceptor.
func (s *responseStage) Reply(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) error {
	facts := ResponseFacts{Bytes: call.ReplySize, Findings: call.Scan.Distinct}
	switch {
	case isTaskNotification(msg):
		facts.Bytes = len(msg.Root.Raw())
	case msg.Kind != jsonrpc.Response, call.Refusal != nil, !call.Resumed && !rules.HasDataResponse(call.Method):
		return nil
	}
	facts.IsError = isErrorReply(msg)
	r, unknown := newReplyRequest(call)
	if msg.Kind != jsonrpc.Response && unknown&FactTool == 0 {
		r, unknown = newUnknownRequest(call, mcp.CallTool) // the task may belong to another call
	}
	if msg.Budget != nil && s.policy.responseFacts&perCallFacts != 0 {
		size, err := s.policy.reserveMemory(ctx, msg.Budget, r)
		if err != nil {
			return err
		}
		defer msg.Budget.Release(size)
	}
	v, _ := s.policy.DecideResponse(ctx, r, &facts, unknown, time.Now())
	s.policy.logFailure(call, v.Failure)
	d := &call.Decision
	d.Revision, d.WouldDeny = s.policy.Revision(), mergeNames(d.WouldDeny, v.WouldDeny...)
	if msg.Kind == jsonrpc.Response {
		d.Replay = s.policy.appendResponseMetadata(d.Replay, &facts, unknown&FactTool != 0, v.Action == config.Deny)
	}
	if v.Action != config.Deny {
		return nil
	}
	if msg.Kind == jsonrpc.Response {
		d.Blocked, d.Rule = true, v.Rule
	}
	return chain.NewDenial(v.Rule, v.Message)
}

func isTaskNotification(msg *jsonrpc.Message) bool {
	return msg.Kind == jsonrpc.Notification && strings.HasPrefix(msg.Method, "notifications/tasks")
}

// isErrorReply reports whether msg, or the task outcome in it, is an error or a result with isError.
func isErrorReply(msg *jsonrpc.Message) bool {
	body := msg.Result
	if msg.Kind != jsonrpc.Response {
		body = msg.Params
	}
	return msg.IsError() || string(body.Get("isError").Raw()) == "true" ||
		string(body.Get("result", "isError").Raw()) == "true" ||
		body.Get("taskId").Exists() && body.Get("status").EqualsString("failed")
}

// RequestFacts are the facts that are unknown for a reply that could answer any request.
const RequestFacts = perCallFacts&^FactLabels | FactMethod | FactTool | FactPrompt | FactResource | FactPin | FactAnnotations

// newReplyRequest returns the request that a reply in call answers, and the facts of it that are unknown.
func newReplyRequest(call *chain.Call) (r *Request, unknown FactSet) {
	switch {
	case call.Resumed || call.Message == nil:
		return newUnknownRequest(call, "")
	case call.MayReplyForAnyTool():
		return newUnknownRequest(call, mcp.CallTool) // only a tool call creates a task on a server
	case call.Facts.LabelState == chain.LabelsUnknown:
		unknown = FactLabels
	}
	return newCallRequest(call), unknown
}

// newUnknownRequest returns a request of which only the server, the user and method, unless it is "", are known.
func newUnknownRequest(call *chain.Call, method string) (r *Request, unknown FactSet) {
	r = &Request{server: call.Server, user: call.User, method: method, Facts: call.Facts}
	unknown = RequestFacts
	if method != "" {
		unknown &^= FactMethod | FactPrompt | FactResource
	}
	if call.Facts.LabelState != chain.LabelsKnown {
		unknown |= FactLabels
	}
	return r, unknown
}

// DecideResponse returns the verdict of the response rules for the response to r. A rule counts as matching if some
// value of the facts in unknown might make it match; isCertain is false if the verdict's action rests on that.
func (s *Stage) DecideResponse(
	ctx context.Context, r *Request, facts *ResponseFacts, unknown FactSet, now time.Time,
) (v Verdict, isCertain bool) {
	v.Action, isCertain = config.Allow, true
	var objections []responseObjection
	answered := *r
	answered.response = facts
	forms := slices.Values([]*Request{&answered})
	if unknown&FactResource == 0 {
		forms = func(yield func(*Request) bool) { answered.yieldURIForms(yield) }
	}
	for form := range forms {
		input := wrapInput(s.BuildInput(form, s.responseFacts&^unknown))
		ev := evaluation{input: input, now: now, deadline: time.Now().Add(s.timeout)}
		found, denial := s.findResponseObjections(ctx, ev, unknown&s.responseFacts, &v)
		if denial == nil && form.err != nil {
			denial = new(newFailureVerdict(&Failure{Code: form.err.Error()}, rules.ErrorRule))
		}
		if denial != nil {
			return *denial, unknown&s.responseFacts == 0
		}
		objections = append(objections, found...)
	}
	slices.SortStableFunc(objections, compareObjections)
	for _, o := range objections {
		switch {
		case o.isShadow:
			v.WouldDeny = mergeNames(v.WouldDeny, o.rule)
		case v.Action == config.Allow:
			v.Action, v.Rule, v.Message = config.Deny, o.rule, withheldPrefix+o.message
			isCertain = !o.isConditional
		}
	}
	return v, isCertain
}

// A responseObjection is an element of data.guardian.response_objections.
type responseObjection struct {
	rule, message string
	position      ast.Value
	isShadow      bool
	isConditional bool // the rule matches only for some values of the unknowns
}

// compareObjections puts unconditional objections first, and then follows the order of the rules.
func compareObjections(a, b responseObjection) int {
	switch {
	case a.isConditional == b.isConditional:
		return a.position.Compare(b.position)
	case a.isConditional:
		return 1
	}
	return -1
}

// newResponseObjection reads an objection with getField, which returns nil for a field that is unknown.
func newResponseObjection(getField func(key string) ast.Value) responseObjection {
	rule := cmp.Or(formatValue(getField("rule")), rules.ErrorRule)
	return responseObjection{
		rule:     rule,
		message:  cmp.Or(formatValue(getField("message")), "Denied by the rule "+rule),
		position: cmp.Or[ast.Value](getField("position"), ast.String(rule)),
		isShadow: formatValue(getField("mode")) == string(config.Shadow),
	}
}

// findResponseObjections returns the objections to ev.input, or the denial for a failure. Like evaluateSet, it records
// the failure of a rule in shadow mode in v.
func (s *Stage) findResponseObjections(
	ctx context.Context, ev evaluation, unknown FactSet, v *Verdict,
) (objections []responseObjection, denial *Verdict) {
	if unknown == 0 {
		elements, denial := s.evaluateSet(ctx, s.responseObjections, &ev, v)
		for _, element := range elements {
			objections = append(objections, newResponseObjection(func(key string) ast.Value { return getMember(element.Value, key) }))
		}
		return objections, denial
	}
	var conditions []ast.Body
	denial = s.runWithShadowRetry(s.responseObjectionFields, &ev, v, func(query ast.Body, ev *evaluation) (failure *Failure) {
		p := &partialEvaluation{evaluation: *ev, unknowns: unknown.InputRefs(), evaluatesNondeterministic: true}
		conditions, failure = s.computeResidual(ctx, query, p)
		return failure
	})
	for _, condition := range conditions {
		objection := newResponseObjection(func(key string) ast.Value { return findAssignedValue(condition, ast.Var(key)) })
		objection.isConditional = slices.ContainsFunc(condition, func(expr *ast.Expr) bool { return !isAssignment(expr) })
		objections = append(objections, objection)
	}
	return objections, denial
}

// findAssignedValue returns the constant that condition binds to variable, or nil.
func findAssignedValue(condition ast.Body, variable ast.Var) ast.Value {
	for _, expr := range condition {
		if isAssignment(expr) && !expr.Negated && variable.Equal(expr.Operand(0).Value) {
			return expr.Operand(1).Value
		}
	}
	return nil
}
