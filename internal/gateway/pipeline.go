package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

// A pipeline is the path between one client and one server: a chain and a route
// from the same State. A reload does not change it.
type pipeline struct {
	client clientContext
	chain  *chain.Chain
	route  *Route // nil if client.serverID names no enabled server
	log    *slog.Logger
}

// beginCall creates the call for msg, which may be nil, and passes it to Chain.Begin.
func (p *pipeline) beginCall(msg *jsonrpc.Message) *chain.Call {
	call := p.newCall()
	if msg != nil {
		call.Message, call.Method = msg, msg.Method
		call.Protocol = cmp.Or(p.client.session.version, mcp.GetRevision(msg))
		if msg.Method == mcp.CallTool {
			call.Tool = msg.Params.Get("name").Str()
		}
	}
	p.chain.Begin(call)
	return call
}

// newCall returns a call without a message.
func (p *pipeline) newCall() *chain.Call {
	client := &p.client
	return &chain.Call{
		Started:            client.started,
		Server:             client.serverID,
		Endpoint:           client.endpointPath,
		Routed:             p.route != nil,
		User:               client.user,
		ClaimedUserID:      client.claimedUserID,
		Session:            cmp.Or(client.header.Get("X-Session-Id"), client.session.digest),
		Protocol:           client.session.version,
		ClientAddr:         client.address,
		Header:             client.header,
		Stdio:              p.route != nil && p.route.Config.Transport == config.Stdio,
		IsTransportRequest: client.isTransportRequest,
	}
}

// newUpstreamRequest returns a request with the protocol version and the credential.
// It copies no other client header.
func (p *pipeline) newUpstreamRequest(ctx context.Context) (*upstream.Request, error) {
	client := &p.client
	req := &upstream.Request{User: client.user, Session: client.session.upstreamID, Header: make(http.Header, 8)}
	req.IsForEndpoint = client.endpointPath != ""
	if client.session.version != "" {
		req.Header[mcp.HeaderVersion] = []string{client.session.version}
	}
	err := p.route.Credential.SetHeaders(ctx, client.user, client.header, req.Header)
	if r, ok := errors.AsType[*chain.Refusal](err); ok && r.Outcome == chain.Failed {
		p.route.logCredentialError(p.log, err)
	}
	return req, err
}

// credentialLogInterval is the minimum time between two log lines about one server's credential.
const credentialLogInterval = 10 * time.Second

// logCredentialError logs err with its cause, which may name internal addresses and so is not sent to clients.
func (r *Route) logCredentialError(log *slog.Logger, err error) {
	now, previous := time.Now().UnixNano(), r.credentialLogTime.Load()
	if time.Duration(now-previous) >= credentialLogInterval && r.credentialLogTime.CompareAndSwap(previous, now) {
		log.Warn("cannot get the upstream credential", "server", r.Config.ID, "error", err)
	}
}

// sendUpstreamAsync sends a notification or response that the gateway generated, in a new goroutine.
func (p *pipeline) sendUpstreamAsync(msg *jsonrpc.Message) {
	p.runUpstreamAsync(func(server Upstream, req *upstream.Request) {
		req.Message = msg
		server.SendBestEffort(req)
	})
}

// runUpstreamAsync calls send in a new goroutine, unless the credential is unavailable.
func (p *pipeline) runUpstreamAsync(send func(Upstream, *upstream.Request)) {
	snapshot := *p
	go func() {
		req, err := snapshot.newUpstreamRequest(context.Background())
		if err == nil {
			send(snapshot.route.Server, req)
		}
	}()
}

// inspectEvent runs an event that is not a response through the chain, and returns the
// part that the client may receive. If it withholds a server's request, it sends the
// server an error response, so that the server does not wait.
func (p *pipeline) inspectEvent(ctx context.Context, call *chain.Call, ev upstream.Event, isDeliverable bool) upstream.Event {
	p.redactEventFields(ctx, call, &ev.Event)
	var refusal *chain.Refusal
	var requestID []byte
	switch msg := ev.Message; {
	case ev.Dropped != nil:
		refusal = ev.Dropped.Refusal
		if ev.Dropped.Request {
			requestID = ev.Dropped.ID
		}
		p.log.Warn("a server's message was withheld", "server", p.client.serverID, "reason", refusal.Message)
	case msg == nil:
		if ev.Text != nil {
			ev.Text = []byte(p.chain.ProcessText(ctx, call, string(ev.Text)))
		}
	case !isDeliverable:
		requestID, refusal = msg.ID.Raw(), errNoEventStream
	default:
		requestID, refusal = msg.ID.Raw(), p.chain.ProcessReply(ctx, call, msg)
	}
	if refusal == nil {
		return ev
	}
	if requestID != nil {
		p.sendUpstreamAsync(jsonrpc.NewError(requestID, refusal.Code, refusal.Message, nil))
	}
	return upstream.Event{ID: ev.ID, HasID: ev.HasID, Retry: ev.Retry}
}

// redactEventFields redacts the comment and the custom type of an SSE event.
func (p *pipeline) redactEventFields(ctx context.Context, call *chain.Call, e *sse.Event) {
	if e.Comment != "" {
		e.Comment = p.chain.ProcessText(ctx, call, e.Comment)
	}
	if !e.IsMessage() {
		e.Type = p.chain.ProcessText(ctx, call, e.Type)
	}
}
