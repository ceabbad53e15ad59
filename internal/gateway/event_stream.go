package gateway

import (
	"context"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

// An eventStream relays a server's stream that belongs to a session and not to one call.
type eventStream struct {
	relay       *relay
	pipeline    pipeline // each event replaces its chain with the active one
	operation   *operation
	sink        replySink
	cursor      *upstream.ResumeCursor
	keepsFields bool // the client receives the server's event ids and comments
}

// relayEvents forwards the events of source until it ends or the sink fails.
func (s *eventStream) relayEvents(ctx context.Context, source upstream.Stream) {
	for {
		ev, err := source.Next()
		if err != nil {
			return
		}
		s.cursor.RecordEvent(ev.Event)
		if !s.keepsFields {
			ev.Event, ev.Text = sse.Event{}, nil
		}
		p := s.pipeline
		p.chain = s.relay.state.Load().Chain
		p.client.user, p.client.started = s.operation.user.Load(), time.Now() // the token may have been renewed
		if ev.Dropped != nil && !ev.Dropped.Request && ev.Dropped.ID != nil {
			answered := new(chain.Call)
			answered.MarkAnswered()
			ev.Message = ev.Dropped.Refusal.BuildResponse(ev.Dropped.ID, answered)
		}
		if ev.Message != nil && ev.Message.Kind == jsonrpc.Response {
			ev = s.handleResumedResponse(ctx, &p, ev)
		} else {
			ev = p.inspectEvent(ctx, p.newCall(), ev, true)
		}
		if s.sink.forwardEvent(ev) != nil {
			return
		}
	}
}

// handleResumedResponse finishes the call that ev answers, on that call's own chain. If the
// request is unknown (another replica or an earlier process sent it), ev is a new call on p.
func (s *eventStream) handleResumedResponse(ctx context.Context, p *pipeline, ev upstream.Event) upstream.Event {
	x := s.relay.requests.findRequest(p.client.session.scope, jsonrpc.BuildIDKey(ev.Message.ID))
	if x == nil || x.call.Delivery() == chain.NotSent {
		x = &exchange{relay: s.relay, pipeline: *p, call: p.beginCall(nil)}
	}
	msg := x.finishWithResponse(ctx, &ev, true)
	s.relay.requests.unregisterRequest(x)
	if msg == nil {
		return upstream.Event{ID: ev.ID, HasID: ev.HasID}
	}
	return upstream.Event{Event: ev.Event, Message: msg}
}

// serveStream calls run as a long-lived operation. It refuses the request instead
// if refusal is not nil, or if the client may not open a stream.
func (rc *requestContext) serveStream(refusal *chain.Refusal, run func(context.Context, *eventStream) error) {
	ctx, op := rc.relay.operations.beginOperation(rc.request.Context(), &rc.client, false)
	defer op.endOperation()
	stream := &eventStream{
		relay: rc.relay, pipeline: rc.relay.resolvePipeline(&rc.client), operation: op,
		sink: rc.writer, cursor: new(upstream.ResumeCursor),
	}
	if refusal == nil {
		refusal = stream.admitStream(ctx)
	}
	if refusal == nil {
		rc.writer.canStream = true
		if err := run(ctx, stream); err != nil {
			refusal = convertToRefusal(err)
		}
	}
	if refusal != nil {
		rc.refuseRequest(refusal)
	}
}

// admitStream checks that the client may open the stream, and acquires its unit of the stream quota.
func (s *eventStream) admitStream(ctx context.Context) *chain.Refusal {
	client := &s.pipeline.client
	switch refusal := s.relay.checkAccess(&s.pipeline); {
	case s.operation.beganDuringDrain:
		return errDraining
	case refusal != nil:
		return refusal
	case s.relay.state.Load().IsBanned(ctx, client.user, client.serverID):
		return errBanned
	case !s.operation.markLongLived():
		return errStreamLimit
	}
	return nil
}
