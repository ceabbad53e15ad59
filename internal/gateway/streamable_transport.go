package gateway

import (
	"context"
	"net/http"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

// handlePost serves POST /mcp/{serverId}.
func (rc *requestContext) handlePost() {
	body := rc.readBody(rc.joinSession())
	defer body.releaseMemory()
	rc.checkHeaders(body, true)
	rc.writer.canStream = acceptsEventStream(rc.request)
	if body.isBatch {
		rc.relayBatch(body, modeMultiplexed)
		return
	}
	rc.relay.relayMessage(rc.request.Context(), &rc.client, body.messages[0], rc.writer.newReplyTarget(modePassthrough))
}

// handleGet serves GET /mcp/{serverId}: it opens a session's stream, or resumes a stream.
func (rc *requestContext) handleGet() {
	lastEventID := rc.request.Header.Get(mcp.HeaderLastEvent)
	refusal := rc.joinSession()
	if refusal == nil && rc.client.session.upstreamID == "" && lastEventID != "" && rc.client.user.IsVerified() {
		refusal = errResumeWithoutSession // the id could belong to another user's stream
	}
	rc.serveStream(refusal, func(ctx context.Context, stream *eventStream) error {
		req, err := stream.pipeline.newUpstreamRequest(ctx)
		if err != nil {
			return err
		}
		if lastEventID != "" {
			req.Header.Set(mcp.HeaderLastEvent, lastEventID)
		}
		resp, err := stream.pipeline.route.Server.OpenStream(ctx, req)
		if err != nil {
			return err
		}
		defer resp.Close()
		if !resp.Streamed {
			rc.relayStatus(ctx, &stream.pipeline, resp)
			return nil
		}
		rc.writer.scheduleEventStream(true)
		rc.writer.sendKeepAlive()
		stream.keepsFields = true
		stream.relayEvents(ctx, resp)
		return nil
	})
}

// handleDelete serves DELETE /mcp/{serverId}.
func (rc *requestContext) handleDelete() {
	ctx, cancel := context.WithTimeoutCause(rc.request.Context(), rc.relay.limits.SilenceTimeout, errNoResponse)
	defer cancel()
	err := rc.endSession(ctx)
	if err == nil {
		return
	}
	if refusal := convertToRefusal(err); refusal != nil {
		rc.refuseRequest(refusal)
	}
}

func (rc *requestContext) endSession(ctx context.Context) error {
	if refusal := rc.joinSession(); refusal != nil {
		return refusal
	}
	p := rc.relay.resolvePipeline(&rc.client)
	if refusal := rc.relay.checkAccess(&p); refusal != nil {
		return refusal
	}
	req, err := p.newUpstreamRequest(ctx)
	if err != nil {
		return err
	}
	resp, err := p.route.Server.EndSession(ctx, req)
	if err != nil {
		return err
	}
	defer resp.Close()
	rc.relayStatus(ctx, &p, resp)
	return nil
}

// relayStatus relays the response to a GET or DELETE that opened no stream.
func (rc *requestContext) relayStatus(ctx context.Context, p *pipeline, resp *upstream.Response) {
	rc.writer.addHeaders(selectErrorHeaders(resp))
	if resp.Status/100 == 2 {
		if rc.request.Method == http.MethodGet {
			resp.Status = http.StatusMethodNotAllowed // the server offers no event stream
		}
		rc.writer.writeText(resp.Status, "")
		return
	}
	ev, _ := resp.Next() // if there is no body, only the status is relayed
	if ev.Message != nil && p.chain.ProcessReply(ctx, p.newCall(), ev.Message) == nil {
		rc.writer.writeResponse(sse.Event{}, ev.Message, resp.Status, true)
		return
	}
	rc.writer.writeText(resp.Status, p.chain.ProcessText(ctx, p.newCall(), string(ev.Text)))
}
