package gateway

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"mcp-guardian/internal/aggregate"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/quota"
)

// serveEndpoint serves a Streamable HTTP request on an aggregated endpoint.
func (g *Gateway) serveEndpoint(rc *requestContext, endpoint *aggregate.Endpoint) {
	client := &rc.client
	client.endpointPath = endpoint.Path
	user, refusal := g.verifier.AuthenticateEndpointRequest(rc.request, endpoint.Path, endpoint.Servers)
	if user != nil {
		client.user = user
	}
	if refusal == nil && !mcp.IsValidVersion(client.session.version) {
		refusal = errInvalidVersion
	}
	if refusal != nil {
		rc.rejectUnread(refusal)
		return
	}
	template := aggregate.Request{
		Endpoint: endpoint, SessionID: client.header.Get(mcp.HeaderSession), Version: client.session.version,
	}
	if template.SessionID != "" && template.Version < mcp.FirstRevisionWithoutSessions {
		client.session.scope = client.user.Key + "\x00" + endpoint.Path + "\x00" + template.SessionID
		rc.relay.operations.extendTokenExpiry(client.session.scope, client.user)
	}
	template.Caller = newEndpointCaller(rc.relay, client)
	template.Responder = &endpointResponder{rc: rc}
	switch ctx := rc.request.Context(); rc.request.Method {
	case http.MethodGet:
		rc.writer.canStream = true
		g.aggregator.HandleGet(ctx, &template)
	case http.MethodDelete:
		g.aggregator.HandleDelete(ctx, &template)
		rc.writer.writeText(http.StatusOK, "") // unless the request was refused
	default:
		g.handleEndpointPost(rc, template)
	}
}

func (g *Gateway) handleEndpointPost(rc *requestContext, template aggregate.Request) {
	body := rc.readBody(nil)
	defer body.releaseMemory()
	rc.checkHeaders(body, true)
	body.acquireChildMemory()
	rc.writer.canStream = acceptsEventStream(rc.request)
	if body.isBatch && slices.ContainsFunc(body.messages, clientMessage.expectsResponse) {
		rc.writer.beginBatchResponse()
	}
	handleMessage := func(in clientMessage) {
		responder := &endpointResponder{rc: rc, in: in, isBatch: body.isBatch}
		ctx, op := rc.relay.operations.beginOperation(rc.request.Context(), &rc.client, in.id != nil && !in.isListen())
		defer op.endOperation()
		switch {
		case in.refusal != nil:
			responder.SendRefusal(ctx, in.refusal)
		case op.beganDuringDrain && in.id != nil:
			responder.SendRefusal(ctx, errDraining)
		default:
			req := template
			req.Message, req.Responder = in.msg, responder
			g.aggregator.HandleMessage(ctx, &req)
			if in.id != nil && !responder.isAnswered {
				rc.writer.scheduleEventStream(true) // a cancelled request gets an empty stream
			}
		}
	}
	var calls sync.WaitGroup
	for _, in := range body.messages {
		if body.isBatch && in.id != nil {
			calls.Go(func() { handleMessage(in) })
		} else {
			handleMessage(in)
		}
	}
	calls.Wait()
}

// acquireChildMemory charges the body's lease for the child call that each message becomes: a copy, indexed twice.
func (body *requestBody) acquireChildMemory() {
	for i, m := range body.messages {
		if m.refusal != nil {
			continue
		}
		if err := body.buf.Acquire(len(m.msg.Root.Raw()) + 2*m.msg.Root.IndexMemory()); err != nil {
			body.messages[i].refusal = quota.ToRefusal(err)
		}
	}
}

func (m clientMessage) isListen() bool { return m.msg != nil && m.msg.Method == mcp.Listen }

// An endpointResponder implements aggregate.Responder for one message of an HTTP request.
type endpointResponder struct {
	rc         *requestContext
	in         clientMessage
	isBatch    bool
	isAnswered bool
}

func (r *endpointResponder) SetSessionID(id string) {
	r.rc.writer.addHeaders(http.Header{mcp.HeaderSession: {id}})
}

func (r *endpointResponder) AcceptsEvents() bool { return r.rc.writer.acceptsEvents() }

func (r *endpointResponder) ScheduleKeepAlive() { r.rc.writer.scheduleEventStream(false) }

func (r *endpointResponder) SendEvent(msg *jsonrpc.Message) error {
	return r.rc.writer.writeMessageEvent(sse.Event{}, msg)
}

func (r *endpointResponder) SendResponse(msg *jsonrpc.Message, status int) {
	r.isAnswered = true
	r.rc.writer.writeResponse(sse.Event{}, msg, status, !r.isBatch)
}

func (r *endpointResponder) SendRefusal(ctx context.Context, refusal *chain.Refusal) {
	mode := modePassthrough
	if r.isBatch {
		mode = modeMultiplexed
	}
	in := r.in
	in.refusal, r.isAnswered = refusal, true
	r.rc.relay.relayMessage(ctx, &r.rc.client, in, r.rc.writer.newReplyTarget(mode))
}

func (r *endpointResponder) RecordSuccess() {
	p := r.rc.relay.resolvePipeline(&r.rc.client)
	p.chain.FinishWithoutResponse(p.beginCall(r.in.msg), chain.Succeeded)
}

func (r *endpointResponder) ServeStream(ctx context.Context, run func(context.Context)) {
	ctx, op := r.rc.relay.operations.beginOperation(ctx, &r.rc.client, false)
	defer op.endOperation()
	switch {
	case op.beganDuringDrain:
		r.SendRefusal(ctx, errDraining)
	case !op.markLongLived():
		r.SendRefusal(ctx, errStreamLimit)
	default:
		run(ctx)
	}
}

func (r *endpointResponder) BeginStream() {
	r.rc.writer.scheduleEventStream(true)
	if r.rc.writer.canStream {
		r.rc.writer.sendKeepAlive()
	}
}
