package aggregate

import (
	"bytes"
	"context"
	"net/http"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/upstream"
)

// A memberCall is a client's request on its way to one member.
type memberCall struct {
	*exchange
	target *routeTarget
	params rawjson.Value // the client's; read-only
	ms     *memberSession

	round inputRound // for a member without sessions that asks a client with sessions for input
}

// callMember sends the request with params to t, and relays the replies. If the member's session has expired,
// it sends the request again in a new one, unless the client had state there.
func (x *exchange) callMember(ctx context.Context, t *routeTarget, params rawjson.Value) *chain.Refusal {
	c := &memberCall{exchange: x, target: t, params: params}
	if suspended, isResumed := x.session.takeSuspendedCall(params); isResumed {
		return c.resumeCall(ctx, suspended)
	}
	for canRetry := true; ; {
		refusal := c.openSession(ctx)
		child, childID, err := c.buildChildCall()
		if err != nil {
			return convertError(err)
		}
		child.Refusal = refusal
		var errorResponse *jsonrpc.Message
		var outcome ChildOutcome
		if refusal == nil && c.needsSuspension() {
			errorResponse, outcome = c.startSuspendableCall(ctx, child, childID)
		} else {
			errorResponse, outcome = c.relayCall(ctx, child, childID)
		}
		// A denial by the chain replaces errStateLost, which the next call must then get.
		if refusal == errStateLost && errorResponse != nil && errorResponse.ErrorCode() == chain.CodeStateLost {
			c.session.clearStateLoss(t.member.ID)
		}
		if outcome.IsSessionLost {
			c.ms.owner.dropMember(c.ms)
		}
		switch {
		case outcome.IsSessionLost && canRetry:
			canRetry = false
		case errorResponse != nil:
			c.sendResponse(ctx, errorResponse)
			return nil
		case c.round.result.Exists():
			if !c.collectInput(ctx) {
				return nil
			}
		default:
			return nil
		}
	}
}

// openSession sets c.ms, and returns the refusal for a call that must cross the chain without being forwarded.
func (c *memberCall) openSession(ctx context.Context) *chain.Refusal {
	s, member := c.session, c.target.member
	refusal := c.target.refusal
	if !c.Caller.IsAuthorized(member) {
		refusal = errUnauthorized
	}
	isStateful := c.Message.Method != mcp.Complete // clients send completions in the background
	switch {
	case refusal != nil:
	case isStateful && s.hasStateLoss(member.ID):
		refusal = errStateLost
	case isStateful:
		c.ms, refusal = s.openForCall(ctx, c.Caller, member)
		if refusal == nil && s.hasStateLoss(member.ID) { // a reload has replaced the member
			refusal = errStateLost
		} else if refusal == nil {
			refusal = s.storeMember(c.ms)
		}
	default:
		c.ms, refusal = s.openForList(ctx, c.Caller, member)
	}
	if refusal != nil {
		c.ms = &memberSession{owner: s, member: member, Version: s.profile.version}
		return refusal
	}
	c.ms.applyLogLevel(ctx, c.Caller, c.getLogLevel())
	return nil
}

func (c *memberCall) getLogLevel() string {
	if c.session.profile.isSessionless() {
		return c.params.Get("_meta", metaLogLevel).Str()
	}
	return c.session.getLogLevel()
}

// buildChildCall splices the member's own names and a new id into a copy of the client's request.
func (c *memberCall) buildChildCall() (child *ChildCall, id []byte, err error) {
	params, err := rawjson.Parse(c.params.Raw(), rawjson.Limits{})
	if err != nil {
		return nil, nil, err
	}
	t := c.target
	params.Get(t.path...).Replace(rawjson.Quote(t.value))
	if !unqualifyID(t.member.ID, params.Get("requestState")) || !unqualifyID(t.member.ID, getRelatedTaskID(params)) {
		return nil, nil, errForeignState
	}
	id = c.aggregator.newRequestID()
	if c.sharesProgressTokens() {
		params.Get("_meta", "progressToken").Replace(id)
	}
	c.session.translateParams(c.ms, params)
	c.round.addResponses(params)

	data := make([]byte, 0, params.MaxEditedSize()+len(c.Message.Method)+96)
	data = append(append(data, `{"jsonrpc":"2.0","id":`...), id...)
	data = rawjson.AppendQuoted(append(data, `,"method":`...), c.Message.Method)
	data = append(params.Append(append(data, `,"params":`...)), '}')
	child = c.ms.newChildCall(data)
	child.SessionDigest = c.session.digest
	if c.ms.isSessionless() {
		child.ParamHeaders = mcp.BuildParamHeaders(t.bindings, c.params.Get("arguments"))
	}
	return child, id, nil
}

// sharesProgressTokens reports whether other clients use the member session, whose tokens could collide.
func (c *memberCall) sharesProgressTokens() bool {
	return c.ms.ID != "" && (c.session.profile.isSessionless() || c.ms.owner != c.session)
}

// relayCall runs child and forwards its result. It returns an error response instead
// of forwarding it, because the outcome may show that the call can be sent again.
func (c *memberCall) relayCall(ctx context.Context, child *ChildCall, id []byte) (errorResponse *jsonrpc.Message, _ ChildOutcome) {
	child.OnEvent = func(msg *jsonrpc.Message) error { return c.forwardEvent(ctx, msg) }
	child.OnResponse = func(response *jsonrpc.Message) { errorResponse = c.handleResponse(ctx, response) }
	outcome := c.ms.relayCancellableCall(ctx, c.Caller, child, id)
	return errorResponse, outcome
}

// relayCancellableCall runs child. When ctx ends, it cancels the request as the member's revision requires.
func (ms *memberSession) relayCancellableCall(ctx context.Context, caller Caller, child *ChildCall, id []byte) ChildOutcome {
	if ms.isSessionless() || child.Refusal != nil {
		return caller.RelayCall(ctx, child)
	}
	childContext, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	stop := context.AfterFunc(ctx, func() {
		// In a revision with sessions, a disconnect is not a cancellation.
		if ms.owner.profile.isSessionless() || isCancelledByClient(ctx) {
			ms.sendMessage(ctx, caller, upstream.NewCancellation(id))
		}
		cancel(context.Cause(ctx))
	})
	defer stop()
	return caller.RelayCall(childContext, child)
}

// handleResponse forwards a result, or returns a copy of an error response.
func (c *memberCall) handleResponse(ctx context.Context, response *jsonrpc.Message) *jsonrpc.Message {
	if response.IsError() {
		errorResponse, _ := jsonrpc.Parse(bytes.Clone(response.Bytes()), rawjson.Limits{}) // edits keep it valid
		return errorResponse
	}
	if !c.session.profile.isSessionless() && response.Result.Get("resultType").EqualsString("input_required") {
		c.round.result, _ = rawjson.Parse(bytes.Clone(response.Result.Bytes()), rawjson.Limits{})
		return nil
	}
	c.sendResponse(ctx, response)
	return nil
}

// sendResponse translates a member's response, and sends it under the client's id.
func (c *memberCall) sendResponse(ctx context.Context, response *jsonrpc.Message) {
	if err := qualifyMessage(ctx, c.target.member.ID, response); err != nil {
		c.sendError(convertError(err), chain.Answered)
		return
	}
	if !response.IsError() {
		c.session.translateResult(c.ms, c.Message.Method, response.Result)
	}
	response.Root.Set("id", c.Message.ID.Raw())
	c.Responder.SendResponse(response, c.session.selectStatus(response))
}

// sendError answers a call that has reached its member, and so has an audit record already.
func (c *memberCall) sendError(refusal *chain.Refusal, delivery chain.Delivery) {
	call := new(chain.Call)
	chain.BeginWrite(chain.TrackDelivery(context.Background(), call))
	if delivery == chain.Answered {
		call.MarkAnswered()
	}
	c.Responder.SendResponse(refusal.BuildResponse(c.Message.ID.Raw(), call), http.StatusOK)
}

// forwardEvent relays a member's notification or request that arrives during the call.
func (c *memberCall) forwardEvent(ctx context.Context, msg *jsonrpc.Message) error {
	isSessionless := c.session.profile.isSessionless()
	switch {
	case msg.Kind == jsonrpc.Request && (isSessionless || msg.Method == mcp.Ping || !c.Responder.AcceptsEvents()):
		c.ms.sendLocalResponse(ctx, c.Caller, msg)
		return nil
	case msg.Method == mcp.Progress && c.sharesProgressTokens():
		token := c.params.Get("_meta", "progressToken")
		if !token.Exists() {
			return nil
		}
		msg.Params.Get("progressToken").Replace(token.Raw())
	case msg.Method == mcp.Progress:
	case msg.Method == mcp.Log && isSessionless && !c.ms.isSessionless():
		if !isLogRequested(c.getLogLevel(), msg) {
			return nil
		}
	case isSessionless && !c.ms.isSessionless():
		c.ms.handleSessionEvent(ctx, c.Caller, msg)
		return nil
	}
	if err := c.ms.qualifyEvent(ctx, msg); err != nil {
		return err
	}
	_ = c.Responder.SendEvent(msg) // a disconnect ends ctx, which ends the call
	return nil
}
