package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

// handleError handles a call that got no response. It finishes the call unless the client
// can resume it, and keeps the id reserved if the server may still respond.
func (x *exchange) handleError(ctx context.Context, err error) {
	r, isSent := convertToRefusal(err), x.call.Delivery() != chain.NotSent
	if r == errShutdown && !isSent {
		r = errDraining
	} else if r == upstream.ErrCredential {
		x.pipeline.route.Credential.ReportRejection(x.pipeline.client.header)
	}
	isStreamLost := r == nil || r.Code == chain.CodeUpstream
	switch {
	case x.isCancelled.Load() && isStreamLost:
		x.finishWithoutResponse(chain.Cancelled)
		if x.isPassthrough() {
			x.target.http.scheduleEventStream(true) // a cancelled request gets an empty stream
		}
	case errors.Is(err, errSilenceTimeout):
		x.handleSilenceTimeout(ctx, isSent)
	case x.isResumable && isStreamLost:
		// The call stays open for the client to resume.
	case r != nil:
		x.finishWithRefusal(ctx, r)
		if !x.isAccepted {
			return
		}
	case x.call.Protocol >= mcp.FirstRevisionWithoutSessions:
		x.finishWithoutResponse(chain.Cancelled) // in these revisions a client cancels by disconnecting
	default:
		x.finishWithoutResponse(chain.Disconnected)
	}
	if isSent {
		x.relay.requests.detachRequest(x)
	}
}

// handleSilenceTimeout cancels the request upstream, and finishes the call with a timeout error.
func (x *exchange) handleSilenceTimeout(ctx context.Context, isSent bool) {
	p := &x.pipeline
	p.route.Server.ObserveTimeout()
	if isSent && p.client.session.scope != "" && p.client.session.upstreamID != "" && x.in.id != nil {
		p.sendUpstreamAsync(upstream.NewCancellation(x.in.id))
	}
	x.finishWithRefusal(ctx, &chain.Refusal{
		Outcome: chain.TimedOut, Code: chain.CodeTimeout, Status: http.StatusGatewayTimeout,
		Message: fmt.Sprintf("Upstream %q sent no message within limits.silence-timeout (%v).",
			p.client.serverID, x.relay.limits.SilenceTimeout),
	})
}

// finishWithRefusal finishes the call with r, and writes the error response.
func (x *exchange) finishWithRefusal(ctx context.Context, r *chain.Refusal) {
	var msg *jsonrpc.Message
	x.finishCallOnce(func() { msg = x.pipeline.chain.FinishWithRefusal(ctx, x.call, x.in.id, r) })
	if msg == nil {
		return
	}
	isSessionGone := r == upstream.ErrSessionGone
	x.isSessionLost = x.isSessionLost || isSessionGone
	if responder := x.target.http; responder != nil {
		responder.addHeaders(r.Header)
		// Go clients start a new session only after a 404 that holds no JSON-RPC error.
		if isSessionGone && x.target.mode != modeMultiplexed && responder.writeText(r.Status, r.FormatMessage(x.call)) {
			return
		}
	}
	x.target.sink.writeResponse(sse.Event{}, msg, x.selectStatus(r), x.isPassthrough())
}

// selectStatus returns the HTTP status for r.
func (x *exchange) selectStatus(r *chain.Refusal) int {
	isTransient := r.Status >= http.StatusInternalServerError || r.Status == http.StatusTooManyRequests
	switch {
	case x.in.id == nil:
		return cmp.Or(r.Status, http.StatusBadRequest)
	case x.isPassthrough() && isTransient && r != errDraining:
		// MCP clients show an agent the error's message only if the status is 200.
		return http.StatusOK
	case r.Status == http.StatusTooManyRequests && x.call.Delivery() != chain.NotSent:
		return http.StatusBadGateway // HTTP clients retry a 429 automatically
	}
	return cmp.Or(r.Status, http.StatusOK)
}
