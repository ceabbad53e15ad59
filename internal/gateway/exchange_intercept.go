package gateway

import (
	"context"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/upstream"
)

// A RequestInterceptor answers, before the chain, the requests that the gateway cannot or need not forward.
type RequestInterceptor interface {
	// InterceptRequest returns nil and no error for a message that continues to the chain. It must send nothing to the
	// server, because policy has not decided yet. isToolHidden reports whether the client's list of the server's tools
	// cannot have the tool that req calls.
	InterceptRequest(ctx context.Context, req *upstream.Request, isToolHidden func() bool) (*upstream.Response, error)
}

// interceptMessage offers the message to the route's Interceptor. If isAnswered is true, the message must not be
// forwarded, and the call has finished unless err is set. A banned user gets the policy's denial instead.
func (x *exchange) interceptMessage(ctx context.Context) (isAnswered bool, err error) {
	p := &x.pipeline
	req, err := p.newUpstreamRequest(ctx)
	if err != nil {
		return true, err
	}
	req.Message = x.in.msg
	state := x.relay.state.Load()
	resp, err := p.route.Interceptor.InterceptRequest(ctx, req, func() bool {
		isUnknownToEndpoint := x.in.refusalAfterChain != nil && x.in.refusalAfterChain.Code == mcp.CodeInvalidParams
		return isUnknownToEndpoint || state.HidesCalledTool(ctx, x.call)
	})
	if resp == nil && err == nil || state.IsBanned(ctx, p.client.user, p.client.serverID) {
		return false, nil
	}
	if err != nil {
		return true, err
	}
	defer resp.Close()
	ev, err := resp.Next()
	if err == nil {
		x.handleFinalEvent(ctx, resp, ev)
	}
	return true, err
}
