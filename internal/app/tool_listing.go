package app

import (
	"context"
	"errors"
	"net/http"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/connector"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/protocol/jsonrpc"
)

// ListServerTools requests the tools of the server id under the gateway's own identity.
func (a *App) ListServerTools(ctx context.Context, id string) (pin.Tools, error) {
	g := a.current.Load()
	target := g.connectors[id]
	if target == nil {
		return nil, errors.New("the server is disabled")
	} else if target.Config.IdentityHeaders || target.Config.Credential.IsPerUser() {
		return nil, errors.New("the server needs a user's identity or credential")
	}
	caller := connector.Caller{User: &chain.User{Key: "console", ID: "mcp-guardian"}, Header: http.Header{}}
	tools, err := pin.ListTools(ctx, func(ctx context.Context, method string, params []byte) (*jsonrpc.Message, error) {
		return target.SendRequest(ctx, caller, method, params)
	})
	if err != nil {
		return nil, errors.New(g.dlp.RedactText(err.Error()))
	}
	return tools, nil
}
