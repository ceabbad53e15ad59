package chain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A Chain runs calls through its stages. A call starts with Begin and ends, on the same
// Chain, with exactly one of FinishWithResponse, FinishWithRefusal and FinishWithoutResponse.
type Chain struct {
	stages []Interceptor
	log    *slog.Logger
}

// New returns a chain of stages, given in request order.
func New(log *slog.Logger, stages ...Interceptor) *Chain { return &Chain{stages, log} }

// Begin calls every stage's Begin.
func (c *Chain) Begin(call *Call) {
	for _, stage := range c.stages {
		// runStep logs a panic; Begin cannot refuse a call.
		_ = c.runStep(stage, func() error { stage.Begin(call); return nil })
	}
}

// ProcessRequest calls each stage's Request. It returns nil if call.Message may be forwarded.
func (c *Chain) ProcessRequest(ctx context.Context, call *Call) *Refusal {
	for _, stage := range c.stages {
		if r := c.runTimedStep(stage, call, false, func() error { return stage.Request(ctx, call) }); r != nil {
			return r
		}
	}
	if call.NeedsApproval() {
		return NewDenial(call.Decision.Rule, call.Decision.Reason)
	}
	call.Forwarded = time.Now()
	return nil
}

// ProcessReply calls each stage's Reply, in reverse order, for a message to the client.
// If it returns a refusal, msg must be withheld.
func (c *Chain) ProcessReply(ctx context.Context, call *Call, msg *jsonrpc.Message) *Refusal {
	for _, stage := range slices.Backward(c.stages) {
		if r := c.runTimedStep(stage, call, true, func() error { return stage.Reply(ctx, call, msg) }); r != nil {
			return r
		}
	}
	return nil
}

// ProcessText runs a server's free text, such as an SSE comment or an error page, through
// the stages as a log notification. It returns the redacted text, or "(withheld)".
func (c *Chain) ProcessText(ctx context.Context, call *Call, text string) string {
	msg := jsonrpc.NewRequest(nil, mcp.Log, fmt.Appendf(nil, `{"data":%s}`, rawjson.Quote(text)))
	if c.ProcessReply(ctx, call, msg) != nil || msg.CommitEdits() != nil {
		return "(withheld)"
	}
	return msg.Params.Get("data").Str()
}

// FinishWithResponse ends call with the server's response. It returns msg, or an error
// response if a stage withholds msg.
func (c *Chain) FinishWithResponse(ctx context.Context, call *Call, msg *jsonrpc.Message) *jsonrpc.Message {
	call.MarkAnswered()
	call.AnsweredAt, call.ReplySize = time.Now(), len(msg.Root.Raw())
	if r := c.ProcessReply(ctx, call, msg); r != nil {
		return c.FinishWithRefusal(ctx, call, msg.ID.Bytes(), r)
	}
	call.ErrorCode = msg.ErrorCode()
	switch {
	case !msg.IsError() && string(msg.Result.Get("isError").Raw()) != "true":
		call.Outcome = Succeeded
	case call.CancelRequested: // an error after a cancellation only confirms it
		call.Outcome = Cancelled
	default:
		call.Outcome = Errored
	}
	call.Response = msg
	defer func() { call.Response = nil }() // the message's buffer returns to a pool
	if r := c.finishStages(call); r != nil {
		call.Refusal = r
		return r.BuildResponse(msg.ID.Bytes(), call)
	}
	return msg
}

// FinishWithRefusal ends call with r, and returns the error response for id.
func (c *Chain) FinishWithRefusal(ctx context.Context, call *Call, id []byte, r *Refusal) *jsonrpc.Message {
	call.Refusal, call.Outcome, call.ErrorCode = r, r.Outcome, r.Code
	msg := r.BuildResponse(id, call)
	if !r.IsVerbatim && c.ProcessReply(context.WithoutCancel(ctx), call, msg) != nil {
		generic := *r
		generic.Message = "The gateway withheld the reason for this error."
		msg = generic.BuildResponse(id, call)
	}
	_ = c.finishStages(call) // a refusal discloses no data, so it is sent even if the audit write fails
	return msg
}

// FinishWithoutResponse ends a call that has no response.
func (c *Chain) FinishWithoutResponse(call *Call, outcome Outcome) {
	call.Outcome = outcome
	_ = c.finishStages(call) // there is no response to withhold
}

// finishStages calls every stage's Finish, and returns the first refusal.
func (c *Chain) finishStages(call *Call) (first *Refusal) {
	if !call.IsWritten() {
		call.Forwarded = time.Time{}
	}
	for _, stage := range c.stages {
		if r := c.runStep(stage, func() error { return stage.Finish(call) }); first == nil {
			first = r
		}
	}
	return first
}

// runTimedStep calls runStep, and appends to call.Timings if the call is timed.
func (c *Chain) runTimedStep(stage Interceptor, call *Call, reply bool, step func() error) *Refusal {
	if call.Trace.Timed && len(call.Timings) < maxTimings {
		defer func(start time.Time) {
			call.Timings = append(call.Timings, StageTiming{stage.Name(), reply, start, time.Now()})
		}(time.Now())
	}
	return c.runStep(stage, step)
}

// maxTimings bounds Call.Timings for a call with many notifications.
const maxTimings = 64

// runStep calls step, and converts its error or panic to a refusal.
func (c *Chain) runStep(stage Interceptor, step func() error) (refusal *Refusal) {
	defer func() {
		if p := recover(); p != nil {
			// Only the type is logged, because the value may quote a payload.
			c.log.Error("a stage panicked", "stage", stage.Name(), "type", fmt.Sprintf("%T", p), "stack", string(debug.Stack()))
			refusal = newStageFailure(stage)
		}
	}()
	err := step()
	if err == nil {
		return nil
	}
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r
	}
	c.log.Error("a stage failed", "stage", stage.Name(), "error", err)
	return newStageFailure(stage)
}

func newStageFailure(stage Interceptor) *Refusal {
	return &Refusal{
		Outcome: Failed, Code: CodeInternal, Status: http.StatusInternalServerError,
		Message: "The gateway's " + stage.Name() + " stage failed, so the message was not passed on.",
	}
}
