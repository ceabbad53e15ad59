package chain

import (
	"context"
	"errors"
	"slices"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// An observeOnlyStage runs a stage without any effect on the traffic.
type observeOnlyStage struct{ Interceptor }

// NewObserver returns an interceptor that runs stage on a copy of each message and discards its edits. The stage's
// denials, approvals and rate limits are recorded as shadow denials and not enforced. Its other errors still stop
// the message.
func NewObserver(stage Interceptor) Interceptor { return observeOnlyStage{stage} }

// Request implements Interceptor.
func (o observeOnlyStage) Request(ctx context.Context, call *Call) error {
	original := call.Message
	defer func() { call.Message = original }()
	err := runOnCopy(ctx, original, func(msg *jsonrpc.Message) error {
		call.Message = msg
		return o.Interceptor.Request(ctx, call)
	})
	decision := &call.Decision
	if decision.Approval {
		call.addObservedDenial(decision.Rule)
	}
	decision.Rule, decision.Reason, decision.Blocked, decision.Approval = "", "", false, false
	decision.WouldRewrite = slices.Concat(decision.WouldRewrite, decision.Rewrites)
	decision.Rewrites, decision.OriginalParams, decision.Notice = nil, nil, ""
	decision.Limits = slices.Clone(decision.Limits)
	for index := range decision.Limits {
		decision.Limits[index].Shadow = true
	}
	return call.observeDenial(err)
}

// Reply implements Interceptor.
func (o observeOnlyStage) Reply(ctx context.Context, call *Call, msg *jsonrpc.Message) error {
	err := runOnCopy(ctx, msg, func(msg *jsonrpc.Message) error { return o.Interceptor.Reply(ctx, call, msg) })
	call.Scan.Changed = false
	call.Decision.Rule, call.Decision.Blocked = "", false
	return call.observeDenial(err)
}

// runOnCopy calls step with a second index of the bytes of msg, whose edits do not affect msg.
func runOnCopy(ctx context.Context, msg *jsonrpc.Message, step func(*jsonrpc.Message) error) error {
	clone, err := jsonrpc.Parse(msg.Bytes(), rawjson.Limits{})
	if err != nil {
		return err
	}
	if clone.Budget = msg.Budget; clone.Budget != nil {
		// The charge lasts as long as msg, because an aborted step may already have released the whole budget.
		if err := clone.Budget.Acquire(ctx, clone.Root.IndexMemory()); err != nil {
			return &Refusal{
				Outcome: Failed, Code: CodeUnavailable, RetryHint: RetryLater,
				Message: "The gateway has no memory to inspect the message (limits.bytes-in-flight).",
			}
		}
	}
	return step(clone)
}

// observeDenial records err and returns nil if err is a denial. Otherwise it returns err.
func (c *Call) observeDenial(err error) error {
	refusal, isRefusal := errors.AsType[*Refusal](err)
	if !isRefusal || refusal.Outcome != Denied {
		return err
	}
	c.addObservedDenial(refusal.Rule)
	return nil
}

func (c *Call) addObservedDenial(rule string) {
	if !slices.Contains(c.Facts.ObservedDenials, rule) {
		c.Facts.ObservedDenials = append(c.Facts.ObservedDenials, rule)
	}
}
