package gateway

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"
	"time"

	"mcp-guardian/internal/aggregate"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/upstream"
)

// An endpointCaller implements aggregate.Caller: it sends a client's child calls through relayMessage.
type endpointCaller struct {
	relay  *relay
	client clientContext
}

// newEndpointCaller copies client without its Mcp-Param-* headers, which each child call sets from its own body.
func newEndpointCaller(r *relay, client *clientContext) *endpointCaller {
	c := &endpointCaller{relay: r, client: *client}
	c.client.isTransportRequest = false
	for name := range client.header {
		if strings.HasPrefix(name, mcp.HeaderParam) {
			c.client.header = maps.Clone(client.header)
			maps.DeleteFunc(c.client.header, func(name string, _ []string) bool { return strings.HasPrefix(name, mcp.HeaderParam) })
			break
		}
	}
	return c
}

func (c *endpointCaller) GetUser() *chain.User { return c.client.user }

func (c *endpointCaller) GetEndpoint() *aggregate.Endpoint {
	return c.relay.state.Load().Endpoints[c.client.endpointPath]
}

func (c *endpointCaller) IsAuthorized(member *aggregate.Member) bool {
	return c.relay.authorizer.IsAuthorizedForMember(c.client.user, c.client.endpointPath, member.Server)
}

func (c *endpointCaller) IsBanned(ctx context.Context, member *aggregate.Member) bool {
	return c.relay.state.Load().IsBanned(ctx, c.client.user, member.ID)
}

// newChildContext returns the clientContext that addresses the member of call.
func (c *endpointCaller) newChildContext(call *aggregate.ChildCall, owner sessionOwner) clientContext {
	client := c.client
	client.serverID, client.started = call.ServerID, time.Now()
	client.session = clientSession{
		scope: call.Session.Scope, upstreamID: call.Session.ID, version: call.Session.Version,
		digest: call.SessionDigest, owner: owner,
	}
	if len(call.ParamHeaders) > 0 {
		client.header = maps.Clone(client.header)
		maps.Copy(client.header, call.ParamHeaders)
	}
	return client
}

func (c *endpointCaller) RelayCall(ctx context.Context, call *aggregate.ChildCall) aggregate.ChildOutcome {
	limits := c.relay.limits
	sink := &childSink{call: call, lease: c.relay.budget.NewLease(c.client.user, quota.Inspection, limits.MemoryTimeout)}
	defer sink.lease.ReleaseAll()
	client := c.newChildContext(call, sink)
	in := parseMessage(call.Data, limits.RequestParseLimits())
	in.refusalAfterChain = call.Refusal
	if in.msg != nil {
		in.msg.Budget = &sink.lease
	}
	c.relay.relayMessage(ctx, &client, in, replyTarget{mode: modeMultiplexed, sink: sink})
	return sink.outcome
}

func (c *endpointCaller) RelayStream(ctx context.Context, call *aggregate.ChildCall) aggregate.ChildOutcome {
	client := c.newChildContext(call, nil)
	client.isTransportRequest = true
	ctx, op := c.relay.operations.beginOperation(ctx, &client, false)
	defer op.endOperation()
	stream := &eventStream{
		relay: c.relay, pipeline: c.relay.resolvePipeline(&client), operation: op,
		sink: &childSink{call: call}, cursor: new(upstream.ResumeCursor),
	}
	if stream.admitStream(ctx) != nil {
		return aggregate.ChildOutcome{}
	}
	req, err := stream.pipeline.newUpstreamRequest(ctx)
	if err != nil {
		return aggregate.ChildOutcome{}
	}
	resp, err := stream.pipeline.route.Server.OpenStream(ctx, req)
	if err != nil {
		return aggregate.ChildOutcome{IsSessionLost: errors.Is(err, upstream.ErrSessionGone)}
	}
	defer resp.Close()
	if resp.Streamed {
		stream.relayEvents(ctx, resp)
		return aggregate.ChildOutcome{}
	}
	// A 404 may only mean that the server has no GET route, so it does not end the session.
	isTransient := resp.Status >= http.StatusInternalServerError || resp.Status == http.StatusConflict
	return aggregate.ChildOutcome{HasNoStream: !isTransient}
}

func (c *endpointCaller) EndSession(call *aggregate.ChildCall) {
	client := c.newChildContext(call, nil)
	if p := c.relay.resolvePipeline(&client); c.relay.checkAccess(&p) == nil {
		p.runUpstreamAsync(Upstream.EndSessionBestEffort)
	}
}

// A childSink passes a child call's replies to its callbacks. It implements replySink and sessionOwner.
type childSink struct {
	call    *aggregate.ChildCall
	outcome aggregate.ChildOutcome
	lease   quota.Lease // for the inspection of the request
}

func (s *childSink) acceptsEvents() bool { return s.call.OnEvent != nil }

func (s *childSink) forwardEvent(ev upstream.Event) error {
	if ev.Message == nil || ev.Message.Kind == jsonrpc.Response || s.call.OnEvent == nil {
		return nil
	}
	return s.call.OnEvent(ev.Message)
}

func (s *childSink) writeResponse(_ sse.Event, msg *jsonrpc.Message, status int, _ bool) {
	s.outcome.Status = status
	if s.call.OnResponse != nil {
		s.call.OnResponse(msg)
	}
}

func (s *childSink) handleInitialized(upstreamID, _ string) { s.outcome.SessionID = upstreamID }

func (s *childSink) handleSessionLost() { s.outcome.IsSessionLost = true }
