package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

const (
	// streamCloseTimeout is how long a stream may stay open after its response. A stream
	// that ends within it leaves its connection reusable.
	streamCloseTimeout = 20 * time.Millisecond
	// maxQuotedBodySize is the size of the largest non-MCP body that an error message quotes.
	maxQuotedBodySize = 2 << 10
)

// relayResponse relays the events of resp, up to and including the final one.
func (x *exchange) relayResponse(ctx context.Context, resp *upstream.Response) error {
	hasSession := x.pipeline.client.session.upstreamID != ""
	x.isAccepted = resp.Status/100 == 2
	x.isSessionLost = resp.Status == http.StatusNotFound && hasSession
	if x.in.id == nil && x.isAccepted {
		x.finishWithoutResponse(chain.Succeeded)
		return nil
	}
	if x.isPassthrough() {
		x.relayHeaders(resp)
	}
	isLongLived := x.operation.isLongLived.Load()
	if isLongLived {
		x.silenceTimer.Stop()
	}
	for {
		ev, err := resp.Next()
		switch {
		case errors.Is(err, io.EOF) && !x.isAccepted:
			x.handleNonMCPResponse(ctx, resp.Status, nil)
			return nil
		case err != nil:
			return err
		case ev.Final:
			x.handleFinalEvent(ctx, resp, ev)
			return nil
		}
		x.isResumable = x.isResumable || ev.HasID && hasSession && x.canClientResume()
		if ev.Message != nil && !x.isCancelled.Load() && !isLongLived {
			x.silenceTimer.Reset(x.relay.limits.SilenceTimeout)
		}
		if err := x.relayEvent(ctx, ev); err != nil {
			return err
		}
	}
}

// relayHeaders applies the session id, framing and error headers of resp to the client's response.
func (x *exchange) relayHeaders(resp *upstream.Response) {
	client, responder := &x.pipeline.client, x.target.http
	switch {
	case resp.Session == "" || x.call.Protocol >= mcp.FirstRevisionWithoutSessions:
	case resp.Session == client.session.upstreamID:
		// Sealing it again after a key rotation would give the client a different id.
		responder.addHeaders(http.Header{mcp.HeaderSession: client.header[mcp.HeaderSession]})
	default:
		responder.addHeaders(http.Header{mcp.HeaderSession: {x.relay.sealSessionID(client, resp.Session)}})
	}
	switch resp.Status {
	case http.StatusOK, http.StatusCreated:
		// For a stdio or HTTP+SSE server, the framing is not known until its first message.
		if resp.Streamed || x.pipeline.route.Server.Transport() != config.Streamable {
			responder.scheduleEventStream(resp.Streamed)
		}
	case http.StatusAccepted:
		x.isResumable = client.session.upstreamID != ""
	default:
		responder.addHeaders(selectErrorHeaders(resp))
	}
}

// selectErrorHeaders returns the headers of a server's error response that are relayed to the client.
func selectErrorHeaders(resp *upstream.Response) http.Header {
	header := http.Header{}
	for _, name := range []string{"Allow", "Retry-After"} {
		if values := resp.Header[name]; values != nil {
			header[name] = values
		}
	}
	return header
}

// relayEvent inspects and forwards an event that does not end the call.
func (x *exchange) relayEvent(ctx context.Context, ev upstream.Event) error {
	if !x.isPassthrough() {
		ev.Event, ev.Text = sse.Event{}, nil
	}
	if ev.Message != nil && ev.Message.Kind == jsonrpc.Response {
		ev.Message, ev.HasData = nil, false // it has the id of another request
	}
	p := x.pipeline
	if x.operation.isLongLived.Load() {
		p.chain = x.relay.state.Load().Chain // a subscription is an open stream, so it follows reloads
	}
	x.mu.Lock()
	if x.isFinished {
		x.mu.Unlock()
		return context.Canceled
	}
	ev = p.inspectEvent(ctx, x.call, ev, x.target.sink.acceptsEvents())
	x.mu.Unlock()
	return x.target.sink.forwardEvent(ev)
}

// handleFinalEvent finishes the call with the server's last event, and writes the response.
func (x *exchange) handleFinalEvent(ctx context.Context, resp *upstream.Response, ev upstream.Event) {
	owner := x.pipeline.client.session.owner
	switch {
	case ev.Dropped != nil:
		if x.isAccepted && ev.Dropped.ID != nil && !ev.Dropped.Request {
			x.call.MarkAnswered()
		}
		x.finishWithRefusal(ctx, ev.Dropped.Refusal)
		return
	case ev.Message == nil:
		x.handleNonMCPResponse(ctx, resp.Status, ev.Text)
		return
	case owner != nil && x.in.msg.Method == mcp.Initialize && !ev.Message.IsError():
		owner.handleInitialized(resp.Session, ev.Message.Result.Get("protocolVersion").Str())
	}
	if !x.isPassthrough() {
		ev.Event = sse.Event{}
	}
	x.relay.beforeReply.YieldIfSmall(len(ev.Message.Root.Raw()))
	msg := x.finishWithResponse(ctx, &ev, false)
	if msg != nil {
		x.target.sink.writeResponse(ev.Event, msg, cmp.Or(ev.Status, resp.Status), x.isPassthrough())
	}
	if resp.Streamed {
		x.silenceTimer.Reset(streamCloseTimeout)
		for err := error(nil); err == nil; {
			_, err = resp.Next()
		}
	}
}

// finishWithResponse runs ev.Message through the chain, and returns the message for the
// client. It returns nil if the call has already finished.
func (x *exchange) finishWithResponse(ctx context.Context, ev *upstream.Event, isResumed bool) (msg *jsonrpc.Message) {
	x.finishCallOnce(func() {
		if ev.IsLocal {
			x.pipeline.chain.FinishWithoutResponse(x.call, chain.Succeeded)
			msg = ev.Message
			return
		}
		if x.in.id != nil && !bytes.Equal(ev.Message.ID.Raw(), x.in.id) {
			ev.Message.Root.Set("id", x.in.id)
		}
		x.call.Resumed, x.call.CancelRequested = isResumed, x.isCancelled.Load()
		x.pipeline.redactEventFields(ctx, x.call, &ev.Event)
		msg = x.pipeline.chain.FinishWithResponse(ctx, x.call, ev.Message)
	})
	return msg
}

func (x *exchange) finishWithoutResponse(outcome chain.Outcome) {
	x.finishCallOnce(func() { x.pipeline.chain.FinishWithoutResponse(x.call, outcome) })
}

// finishCallOnce calls finish under x.mu, unless the call has already finished.
func (x *exchange) finishCallOnce(finish func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.isFinished {
		x.isFinished = true
		finish()
	}
}

// handleNonMCPResponse finishes the call with an HTTP response that holds no message. A 4xx
// status is relayed, because clients use it to select a transport and to renew a session.
func (x *exchange) handleNonMCPResponse(ctx context.Context, status int, body []byte) {
	p := &x.pipeline
	if x.isPassthrough() && status/100 == 4 {
		x.finishCallOnce(func() {
			redacted := p.chain.ProcessText(ctx, x.call, string(body))
			p.chain.FinishWithoutResponse(x.call, chain.Errored)
			x.target.http.writeText(status, redacted)
		})
		return
	}
	r := upstream.NewFailure("The server answered with HTTP status %d and no MCP message.", status)
	if len(body) > 0 && len(body) <= maxQuotedBodySize {
		r.Message += " It said: " + p.chain.ProcessText(ctx, p.newCall(), string(bytes.TrimSpace(body)))
	}
	x.finishWithRefusal(ctx, r)
}
