package app

import (
	"context"
	"time"

	"mcp-guardian/internal/aggregate"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/connector"
	"mcp-guardian/internal/dlp"
	"mcp-guardian/internal/gateway"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/upstream"
)

// A generation holds the components that are built from one load of the configuration.
type generation struct {
	gateway.State
	cfg        *config.Config
	dlp        *dlp.Stage
	policy     *policy.Stage
	connectors map[string]*connector.Connector // the enabled servers, by id
	loadedAt   time.Time
	controlStages

	replaced     context.Context // cancelled when the next generation becomes active
	markReplaced context.CancelFunc
}

// buildGeneration builds the components for cfg. It reuses the servers of previous,
// which may be nil, whose connection settings are unchanged.
func (a *App) buildGeneration(ctx context.Context, cfg *config.Config, previous *generation) (g *generation, err error) {
	g = &generation{cfg: cfg, loadedAt: time.Now().UTC(), connectors: map[string]*connector.Connector{}}
	g.replaced, g.markReplaced = context.WithCancel(context.Background())
	if g.dlp, err = dlp.New(cfg, a.keys); err != nil {
		return nil, err
	}
	g.dlp.SetValueHasher(a.audit.GetHasher().HashValue)
	if g.policy, err = policy.New(ctx, cfg, a.Log); err != nil {
		return nil, err
	}
	if err := a.buildControls(g, previous); err != nil {
		return nil, err
	}
	g.Chain, g.IsBanned, g.Routes = chain.New(a.Log, a.listStages(g)...), g.policy.IsBanned, map[string]*gateway.Route{}
	g.HidesCalledTool = func(ctx context.Context, call *chain.Call) bool {
		return !cfg.ObserveOnly && g.policy.HidesTool(ctx, call, call.Tool, g.lock.GetLockedState(call.Server, call.Tool))
	}
	if cfg.ObserveOnly {
		a.applyObserveOnly(g)
	}
	for _, server := range cfg.Servers {
		if !server.Enabled {
			continue
		}
		err := a.addRoute(g, previous, server)
		if err != nil {
			for _, unused := range g.listServersNotIn(previous) {
				unused.Close()
			}
			return nil, err
		}
	}
	g.Endpoints = aggregate.BuildEndpoints(cfg, g.findServer)
	for _, warning := range g.policy.Warnings() {
		a.Log.Warn(warning)
	}
	return g, nil
}

// addRoute adds server to g.Routes and g.connectors.
func (a *App) addRoute(g, previous *generation, server *config.Server) error {
	target, err := connector.New(server, a.resources, previous.findServer(server.ID))
	if err != nil {
		return err
	}
	g.connectors[server.ID] = target
	route := &gateway.Route{Config: server, Credential: target.Credential, Server: target.Server}
	if server.Credential.IsOAuth() {
		target.UseGrants(a.grants, a.store, a.keys)
		route.Server, route.Interceptor = target.GrantServer, target.GrantServer
	}
	g.Routes[server.ID] = route
	return nil
}

// findServer returns the enabled server with this id, or nil. g may be nil.
func (g *generation) findServer(id string) *upstream.Server {
	if g == nil || g.connectors[id] == nil {
		return nil
	}
	return g.connectors[id].Server
}

// listServersNotIn returns the servers of g that other, which may be nil, does not use.
func (g *generation) listServersNotIn(other *generation) (servers []*upstream.Server) {
	for id, target := range g.connectors {
		if other.findServer(id) != target.Server {
			servers = append(servers, target.Server)
		}
	}
	return servers
}
