package app

import (
	"context"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/connect"
)

func (a *App) addConnectRoutes() {
	handler := &connect.Handler{Login: a.login, Verifier: a.verifier, Grants: a.grants, Gateway: a}
	handler.AddRoutes(a.webRoutes)
}

// ListEnabledServers implements connect.Gateway.
func (a *App) ListEnabledServers() (servers []*config.Server) {
	cfg := a.current.Load().cfg
	for _, id := range cfg.ServerIDs() {
		if cfg.Servers[id].Enabled {
			servers = append(servers, cfg.Servers[id])
		}
	}
	return servers
}

// HidesServer implements connect.Gateway.
func (a *App) HidesServer(ctx context.Context, user *chain.User, server string) bool {
	g := a.current.Load()
	return !g.cfg.ObserveOnly && g.policy.HidesServer(ctx, user, server)
}
