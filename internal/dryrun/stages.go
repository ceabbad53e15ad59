package dryrun

import (
	"cmp"
	"context"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/protocol/mcp"
)

// A factStage replaces the label and pin stages, which read the state store and list the server's tools.
// It takes the facts from the request. Without a pin state there, it assumes that the server matches lock.
type factStage struct {
	chain.NopInterceptor
	request *Request
	lock    *pin.Lock // may be nil
}

// Name implements chain.Interceptor.
func (*factStage) Name() string { return "facts" }

// Request implements chain.Interceptor.
func (s *factStage) Request(_ context.Context, call *chain.Call) error {
	call.Facts.Labels = s.request.Labels
	call.Facts.Pin = chain.PinState(s.request.Pin)
	if call.Method == mcp.CallTool {
		call.Facts.Pin = cmp.Or(call.Facts.Pin, s.lock.GetLockedState(call.Server, call.Tool))
	}
	return nil
}

// An explainStage runs the policy at evaluationTime, and stores the result instead of refusing the call.
type explainStage struct {
	chain.NopInterceptor
	policy         *policy.Stage
	evaluationTime time.Time
	response       *policy.ResponseFacts // may be nil

	explanation *policy.Explanation
	err         error
}

// Name implements chain.Interceptor.
func (*explainStage) Name() string { return "policy" }

// Request implements chain.Interceptor.
func (s *explainStage) Request(ctx context.Context, call *chain.Call) error {
	s.explanation, s.err = s.policy.ExplainCall(ctx, call, s.response, s.evaluationTime)
	return nil
}
