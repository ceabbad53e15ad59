package aggregate

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/http"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/upstream"
)

const (
	// suspendedStatePrefix starts the requestState of a suspended call. It is not a valid server id.
	suspendedStatePrefix = "~"
	inputKey             = "input"
	// suspendedCallOverhead is charged to bytes-in-flight for the goroutine and buffers of a suspended call.
	suspendedCallOverhead = 32 << 10
)

var errNoSuspendedCall = upstream.NewFailure("The requestState belongs to no waiting call: the call has ended, " +
	"has waited for limits.silence-timeout, or runs on another replica.")

// A suspendedCall is a call to a member with sessions that outlives the request of a client without
// sessions. The member waits for a response to its own request, which the client's next request carries.
type suspendedCall struct {
	ms     *memberSession
	method string
	value  string // target.value
	cancel context.CancelCauseFunc

	messages chan *jsonrpc.Message // closed after outcome and cause are set
	consumed chan struct{}         // releases the bytes of the latest message
	outcome  ChildOutcome
	cause    error // why the call was cancelled, if it was

	requestID   []byte // of the member's pending request
	lease       quota.Lease
	stopWaiting context.CancelFunc
	size        int
}

// needsSuspension reports whether the member may send a request that the client can take only as a result.
func (c *memberCall) needsSuspension() bool {
	profile, method := c.session.profile, c.Message.Method
	return profile.isSessionless() && !c.ms.isSessionless() && profile.capabilities != "{}" &&
		(method == mcp.CallTool || method == mcp.GetPrompt || method == mcp.ReadResource)
}

// startSuspendableCall is relayCall for a call that needsSuspension.
func (c *memberCall) startSuspendableCall(ctx context.Context, child *ChildCall, id []byte) (*jsonrpc.Message, ChildOutcome) {
	childContext, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	call := &suspendedCall{
		ms: c.ms, method: c.Message.Method, value: c.target.value, cancel: cancel,
		messages: make(chan *jsonrpc.Message), consumed: make(chan struct{}), size: suspendedCallOverhead + 2*len(child.Data),
	}
	child.OnEvent = func(msg *jsonrpc.Message) error {
		select {
		case call.messages <- msg:
			<-call.consumed
			return nil
		case <-childContext.Done():
			return nil
		}
	}
	child.OnResponse = func(msg *jsonrpc.Message) { _ = child.OnEvent(msg) }
	caller := c.Caller
	go func() {
		defer cancel(nil)
		call.outcome = call.ms.relayCancellableCall(childContext, caller, child, id)
		call.cause = context.Cause(childContext)
		close(call.messages)
	}()
	return c.relaySuspendableCall(ctx, call)
}

// relaySuspendableCall forwards the messages of call until it ends or is suspended.
func (c *memberCall) relaySuspendableCall(ctx context.Context, call *suspendedCall) (errorResponse *jsonrpc.Message, _ ChildOutcome) {
	stop := context.AfterFunc(ctx, func() { call.cancel(nil) })
	defer stop()
	isAnswered := false
	for msg := range call.messages {
		isSuspended := false
		switch {
		case msg.Kind == jsonrpc.Response:
			errorResponse, isAnswered = c.handleResponse(ctx, msg), true
		case msg.Kind == jsonrpc.Request && c.session.profile.acceptsRequest(msg.Method):
			isSuspended = c.suspendCall(call, msg, stop)
			if !isSuspended {
				c.ms.sendLocalResponse(ctx, c.Caller, msg)
			}
		default:
			if err := c.forwardEvent(ctx, msg); err != nil {
				call.cancel(err)
			}
		}
		call.consumed <- struct{}{}
		if isSuspended {
			return nil, ChildOutcome{}
		}
	}
	if !isAnswered && ctx.Err() == nil {
		c.sendError(convertError(call.cause), chain.MaybeReceived)
	}
	return errorResponse, call.outcome
}

// suspendCall stores call, and answers the client with request. It returns false if the
// memory budget is exhausted, or if detach reports that the client has disconnected.
func (c *memberCall) suspendCall(call *suspendedCall, request *jsonrpc.Message, detach func() bool) bool {
	a, s := c.aggregator, c.session
	call.lease = a.resources.Bytes.NewLease(c.Caller.GetUser(), quota.Request, 0)
	if !call.lease.TryAcquire(call.size) || !detach() {
		call.lease.ReleaseAll()
		return false
	}
	requestState := suspendedStatePrefix + rand.Text()
	response := jsonrpc.NewResult(c.Message.ID.Raw(), buildInputRequired(request, requestState))
	call.requestID = bytes.Clone(request.ID.Raw())
	ctx, stopWaiting := context.WithTimeoutCause(a.background, a.limits.SilenceTimeout,
		newTimeout("The client sent no input within limits.silence-timeout (%v).", a.limits.SilenceTimeout))
	call.stopWaiting = stopWaiting
	s.mu.Lock()
	if s.inputs.suspendedCalls == nil {
		s.inputs.suspendedCalls = map[string]*suspendedCall{}
	}
	s.inputs.suspendedCalls[requestState] = call
	s.mu.Unlock()
	context.AfterFunc(ctx, func() {
		if s.removeSuspendedCall(requestState) != nil {
			call.cancel(context.Cause(ctx))
		}
	})
	c.Responder.SendResponse(response, http.StatusOK)
	return true
}

func (s *session) removeSuspendedCall(requestState string) *suspendedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	call := s.inputs.suspendedCalls[requestState]
	if call != nil {
		delete(s.inputs.suspendedCalls, requestState)
		call.stopWaiting()
		call.lease.ReleaseAll()
	}
	return call
}

// takeSuspendedCall reports whether params continue a suspended call, and returns that call if it still waits.
func (s *session) takeSuspendedCall(params rawjson.Value) (call *suspendedCall, isResumed bool) {
	requestState := params.Get("requestState").Str()
	if !strings.HasPrefix(requestState, suspendedStatePrefix) {
		return nil, false
	}
	return s.removeSuspendedCall(requestState), true
}

// resumeCall sends the client's input to the member, and relays the rest of call, which may be nil.
func (c *memberCall) resumeCall(ctx context.Context, call *suspendedCall) *chain.Refusal {
	if call == nil {
		c.sendError(errNoSuspendedCall, chain.MaybeReceived)
		return nil
	}
	c.ms = call.ms
	member := c.target.member
	if member.ID != call.ms.member.ID || c.Message.Method != call.method || c.target.value != call.value ||
		!c.Caller.IsAuthorized(member) {
		call.cancel(nil)
		return errForeignState
	}
	response := jsonrpc.NewError(call.requestID, chain.CodeInternal, "The client sent no input.", nil)
	if input := c.params.Get("inputResponses", inputKey); input.Exists() {
		response = jsonrpc.NewResult(call.requestID, input.Raw())
	}
	answer := c.ms.newChildCall(response.Bytes())
	answer.OnResponse = func(refused *jsonrpc.Message) { call.cancel(convertErrorResponse(refused)) }
	go c.Caller.RelayCall(context.WithoutCancel(ctx), answer) // the member may send events before it accepts the answer
	if errorResponse, _ := c.relaySuspendableCall(ctx, call); errorResponse != nil {
		c.sendResponse(ctx, errorResponse)
	}
	return nil
}
