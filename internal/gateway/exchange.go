package gateway

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/upstream"
)

// callOverhead is charged to bytes-in-flight for the goroutines and buffers of a call.
const callOverhead = 32 << 10

// An exchange is the state of one client message, from Chain.Begin to the end of its call.
type exchange struct {
	relay    *relay
	pipeline pipeline
	in       clientMessage
	target   replyTarget

	operation     *operation
	entry         requestEntry
	silenceTimer  *time.Timer // cancels operation after limits.silence-timeout
	isCancelled   atomic.Bool // the client sent notifications/cancelled
	isAccepted    bool        // the server answered with a 2xx status
	isResumable   bool        // the client can get the response on another stream
	isSessionLost bool        // the server no longer knows the session

	mu         sync.Mutex // held while the chain processes call, which a resumed stream may finish
	call       *chain.Call
	isFinished bool
}

// relayMessage resolves the route of client.serverID, runs in through the chain, forwards
// it upstream and writes the replies to target. It returns when the call has finished,
// or has been detached for resumption.
func (r *relay) relayMessage(ctx context.Context, client *clientContext, in clientMessage, target replyTarget) {
	isCall := in.refusal == nil && in.id != nil && in.msg.Method != mcp.Listen
	ctx, op := r.operations.beginOperation(ctx, client, isCall)
	defer op.endOperation()
	x := &exchange{relay: r, pipeline: r.resolvePipeline(client), in: in, target: target, operation: op}
	x.call = x.pipeline.beginCall(in.msg)
	if in.refusal != nil {
		x.finishWithRefusal(ctx, in.refusal)
	} else if err := x.forwardMessage(ctx); err != nil {
		x.handleError(ctx, err)
	}
	r.requests.unregisterUnlessDetached(x)
	if owner := x.pipeline.client.session.owner; owner != nil && x.isSessionLost {
		owner.handleSessionLost()
	}
}

// forwardMessage admits the message, sends it and relays the response. If it returns nil, the call has finished.
func (x *exchange) forwardMessage(ctx context.Context) error {
	if refusal := x.registerMessage(); refusal != nil {
		return refusal
	}
	if x.pipeline.route.Interceptor != nil {
		if isAnswered, err := x.interceptMessage(ctx); isAnswered {
			return err
		}
	}
	req, err := x.admitMessage(ctx)
	if err != nil {
		return err
	}
	if x.isCancelled.Load() {
		return context.Canceled // the cancellation was forwarded first, so the server would ignore it
	}
	x.silenceTimer = time.AfterFunc(x.relay.limits.SilenceTimeout, func() { x.operation.cancel(errSilenceTimeout) })
	defer x.silenceTimer.Stop()
	resp, err := x.sendRequest(chain.TrackDelivery(ctx, x.call), req)
	if err != nil {
		return err
	}
	defer resp.Close()
	return x.relayResponse(ctx, resp)
}

// admitMessage runs the message through the chain, and returns the upstream request.
func (x *exchange) admitMessage(ctx context.Context) (*upstream.Request, error) {
	p, msg := &x.pipeline, x.in.msg
	originalArguments := msg.Params.Get("arguments")
	x.mu.Lock()
	refusal := p.chain.ProcessRequest(ctx, x.call)
	x.mu.Unlock()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if refusal = cmp.Or(refusal, x.in.refusalAfterChain); refusal != nil {
		return nil, refusal
	}
	if msg.Method == mcp.Cancelled {
		x.relay.requests.cancelRequest(p.client.session.scope, jsonrpc.BuildIDKey(msg.Params.Get("requestId")))
	}

	req, err := p.newUpstreamRequest(ctx)
	req.Message, req.Resumes = msg, x.canClientResume()
	if x.call.Protocol >= mcp.FirstRevisionWithoutSessions {
		mcp.SetMessageHeaders(req.Header, msg)
		mcp.CopyParamHeaders(req.Header, p.client.header, originalArguments, msg.Params.Get("arguments"))
	}
	trace := &x.call.Trace
	for _, h := range [][2]string{{"Traceparent", trace.Parent}, {"Tracestate", trace.State}, {"Baggage", trace.Baggage}} {
		if h[1] != "" && httpguts.ValidHeaderFieldValue(h[1]) {
			req.Header[h[0]] = []string{h[1]}
		}
	}
	return req, err
}

// registerMessage runs the checks that precede the chain, and reserves the request's id
// and, for a subscription, one unit of the stream quota.
func (x *exchange) registerMessage() *chain.Refusal {
	if x.operation.beganDuringDrain && x.in.id != nil {
		return errDraining
	}
	if refusal := x.relay.checkAccess(&x.pipeline); refusal != nil {
		return refusal
	}
	if refusal := x.validateMessage(); refusal != nil {
		return refusal
	}
	if x.in.msg.Method == mcp.Listen && !x.operation.markLongLived() {
		return errStreamLimit
	}
	if !x.relay.requests.registerRequest(x) {
		return upstream.ErrDuplicateID
	}
	return nil
}

// sendRequest sends req. A sessionless call then adopts the session that upstream chose
// for it, because the server expects the responses to its own requests there.
func (x *exchange) sendRequest(ctx context.Context, req *upstream.Request) (*upstream.Response, error) {
	server := x.pipeline.route.Server
	if x.target.mode != modeSessionless {
		return server.SendMessage(ctx, req)
	}
	resp, err := server.SendSessionless(ctx, req)
	session := &x.pipeline.client.session
	session.upstreamID, session.version = req.Session, req.Header.Get(mcp.HeaderVersion)
	return resp, err
}

// canClientResume reports whether the client receives the server's event ids.
func (x *exchange) canClientResume() bool { return x.isPassthrough() && x.target.sink.acceptsEvents() }

func (x *exchange) isPassthrough() bool { return x.target.mode == modePassthrough }
