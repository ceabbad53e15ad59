// Package gateway serves MCP clients. It converts each client transport to calls,
// and relays those through the chain to the upstream servers.
//
// A request passes routes.go, streamable_transport.go (or another transport),
// exchange.go, exchange_reply.go and response_writer.go, in that order.
package gateway

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/aggregate"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/cohort"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/upstream"
)

// State holds everything that a reload replaces atomically.
type State struct {
	Chain     *chain.Chain
	Routes    map[string]*Route              // the enabled servers, by id
	Endpoints map[string]*aggregate.Endpoint // /mcp and the virtual servers, by path
	// IsBanned reports whether the policy denies user everything on server.
	IsBanned func(ctx context.Context, user *chain.User, server string) bool
	// HidesCalledTool reports whether the policy denies the tool of call to its user for all arguments.
	HidesCalledTool func(ctx context.Context, call *chain.Call) bool
}

// Upstream is the part of *upstream.Server that the gateway uses.
type Upstream interface {
	SendMessage(context.Context, *upstream.Request) (*upstream.Response, error)
	SendSessionless(context.Context, *upstream.Request) (*upstream.Response, error)
	SendBestEffort(*upstream.Request)
	OpenStream(context.Context, *upstream.Request) (*upstream.Response, error)
	EndSession(context.Context, *upstream.Request) (*upstream.Response, error)
	EndSessionBestEffort(*upstream.Request)
	Transport() config.Transport
	ObserveTimeout()
}

// A Credential authenticates requests to one server.
type Credential interface {
	// SetHeaders adds user's credential to upstreamHeader.
	SetHeaders(ctx context.Context, user *chain.User, clientHeader, upstreamHeader http.Header) error
	// ReportRejection is called when the server has rejected the credential.
	ReportRejection(clientHeader http.Header)
}

// A Route holds the settings, connection and credential of one server.
type Route struct {
	Config     *config.Server
	Server     Upstream
	Credential Credential
	// Interceptor is nil unless each user connects their own account on the server.
	Interceptor RequestInterceptor

	credentialLogTime atomic.Int64 // Unix nanoseconds of the last logCredentialError line
}

// getConfig returns r.Config, or nil if r is nil.
func (r *Route) getConfig() *config.Server {
	if r == nil {
		return nil
	}
	return r.Config
}

// A Gateway is the HTTP handler for MCP clients.
type Gateway struct {
	router         *echo.Echo
	webHandler     http.Handler // nil without browser sign-in
	pathPrefix     string       // the path of public-url
	origins        originPolicy
	trustedProxies []config.Network
	anonymousUser  *chain.User // the user of a request until it is authenticated
	verifier       *auth.Verifier
	buffers        *jsonrpc.Pool
	relay          *relay
	aggregator     *aggregate.Aggregator
	sseSessions    sync.Map // of *sseSession, by id
}

// New returns a gateway with state as its initial State.
func New(cfg *config.Config, state *State, verifier *auth.Verifier, keys seal.Keys, resources *upstream.Resources) *Gateway {
	g := &Gateway{
		pathPrefix:     strings.TrimSuffix(cfg.PublicURL.Parsed().Path, "/"),
		origins:        newOriginPolicy(cfg),
		trustedProxies: cfg.TrustedProxies,
		anonymousUser:  chain.NewAnonymousUser(),
		verifier:       verifier,
		buffers:        resources.Buffers,
		aggregator:     aggregate.New(keys, resources),
		relay: &relay{
			limits:     &cfg.Limits,
			log:        resources.Log,
			authorizer: verifier,
			sessionBox: keys.NewBox("session"),
			budget:     resources.Bytes,
			operations: newOperationTracker(&cfg.Limits),
			requests:   newRequestTable(resources.Bytes, cfg.Limits.SilenceTimeout),

			beforeParse: new(cohort.OrderedYieldPoint),
		},
	}
	g.relay.state.Store(state)
	g.router = g.newRouter(resources.Log)
	return g
}

// State returns the active state.
func (g *Gateway) State() *State { return g.relay.state.Load() }

// SwapState activates next. A running call keeps its chain and route; an open stream
// uses next.Chain from its next event. SwapState cancels every operation of a user whom
// next bans, and each stream whose server is removed or no longer accepts its token.
func (g *Gateway) SwapState(ctx context.Context, next *State) {
	g.relay.state.Store(next)
	type banKey struct {
		user     *chain.User
		serverID string
	}
	isBanned := map[banKey]bool{}
	for _, op := range g.relay.operations.listOperations() {
		key, route := banKey{op.user.Load(), op.serverID}, next.Routes[op.serverID]
		if _, isKnown := isBanned[key]; !isKnown {
			isBanned[key] = route != nil && next.IsBanned(ctx, key.user, key.serverID)
		}
		switch {
		case isBanned[key]:
			op.cancel(errBanned)
		case !op.isLongLived.Load():
		case !next.hasTarget(op):
			op.cancel(errNoServer)
		case route != nil && !g.verifier.IsAuthorizedForMember(key.user, op.endpointPath, route.Config):
			op.cancel(errStreamUnauthorized)
		}
	}
	g.aggregator.NotifyListsChanged()
}

// hasTarget reports whether s has the server of op, its endpoint, and that server as a member of that endpoint.
func (s *State) hasTarget(op *operation) bool {
	switch endpoint := s.Endpoints[op.endpointPath]; {
	case op.endpointPath == "":
		return s.Routes[op.serverID] != nil
	case op.serverID == "":
		return endpoint != nil
	default:
		return endpoint.FindMember(op.serverID) != nil
	}
}

// DrainCalls refuses new requests, waits for running calls until ctx ends, and then
// cancels all calls and streams. When it returns, every call has its audit record.
func (g *Gateway) DrainCalls(ctx context.Context) {
	g.aggregator.StopBackgroundWork()
	g.relay.operations.drainOperations(ctx)
	g.relay.requests.interruptDetachedRequests()
}

// IsDraining reports whether Drain has been called.
func (g *Gateway) IsDraining() bool { return g.relay.operations.isDraining() }

// CountStreams returns the number of open client streams, which limits.sessions caps.
func (g *Gateway) CountStreams() int { return g.relay.operations.streams.Used() }

// HandleGrantChange updates the aggregated endpoints after a user has connected or disconnected a server.
func (g *Gateway) HandleGrantChange(userKey, serverID string) {
	g.aggregator.HandleGrantChange(userKey, serverID)
}
