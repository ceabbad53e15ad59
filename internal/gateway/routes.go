package gateway

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/aggregate"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
)

func (g *Gateway) newRouter(log *slog.Logger) *echo.Echo {
	e := echo.NewWithConfig(echo.Config{Logger: log, HTTPErrorHandler: handleRoutingError})
	e.GET("/mcp/health", g.serveHealth)
	for _, path := range []string{aggregate.RootPath, "/mcp/:server"} {
		e.POST(path, g.withEndpoints(g.withAuthentication((*requestContext).handlePost)))
		e.GET(path, g.withEndpoints(g.withAuthentication((*requestContext).handleGet)))
		e.DELETE(path, g.withEndpoints(g.withAuthentication((*requestContext).handleDelete)))
	}
	e.GET("/mcp/:server/sse", g.withAuthentication((*requestContext).handleSSEStream))
	e.POST("/mcp/:server/message", g.withAuthentication((*requestContext).handleMessage))
	g.addMetadataRoutes(e)
	return e
}

// ServeHTTP implements http.Handler. It checks Host and Origin before it routes r.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if refusal := g.origins.checkRequest(r); refusal != nil {
		rc := g.newRequestContext(w, r)
		defer rc.finishResponse()
		rc.rejectUnread(refusal)
		return
	}
	isPreflight := setCORSHeaders(w.Header(), r)
	if isPreflight {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	r.URL.Path = g.trimPath(r.URL.Path)
	if g.webHandler != nil && isWebPath(r.URL.Path) {
		r.URL.RawPath = ""
		g.webHandler.ServeHTTP(w, r)
		return
	}
	g.router.ServeHTTP(w, r)
}

// withEndpoints returns a handler that serves the aggregated endpoint at the request's path, or else calls next.
func (g *Gateway) withEndpoints(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c *echo.Context) error {
		endpoint := g.State().Endpoints[c.Request().URL.Path]
		if endpoint == nil {
			return next(c)
		}
		rc := g.newRequestContext(c.Response().(*echo.Response).ResponseWriter, c.Request())
		defer rc.finishResponse()
		rc.client.session.version = rc.client.header.Get(mcp.HeaderVersion)
		g.serveEndpoint(rc, endpoint)
		return nil
	}
}

// withAuthentication returns a handler that calls next if the request's token is valid for its server.
func (g *Gateway) withAuthentication(next func(*requestContext)) echo.HandlerFunc {
	return func(c *echo.Context) error {
		// Echo's own writer would hide a failed flush.
		rc := g.newRequestContext(c.Response().(*echo.Response).ResponseWriter, c.Request())
		defer rc.finishResponse()
		client := &rc.client
		client.serverID = c.Param("server")
		client.session.version = client.header.Get(mcp.HeaderVersion)
		client.authorizedRoute = g.State().Routes[client.serverID]
		user, refusal := g.verifier.AuthenticateRequest(rc.request, client.authorizedRoute.getConfig())
		if user != nil {
			client.user = user
		}
		if refusal != nil {
			rc.rejectUnread(refusal)
		} else {
			next(rc)
		}
		return nil
	}
}

func (g *Gateway) newRequestContext(w http.ResponseWriter, r *http.Request) *requestContext {
	rc := &requestContext{
		relay:       g.relay,
		sseSessions: &g.sseSessions,
		pathPrefix:  g.pathPrefix,
		request:     r,
		writer:      newResponseWriter(w, r, g.relay.limits, g.buffers),
		client: clientContext{
			user:               g.anonymousUser,
			header:             r.Header,
			address:            getClientAddress(r, g.trustedProxies),
			started:            time.Now(),
			isTransportRequest: r.Method != http.MethodPost,
		},
	}
	if !g.verifier.Enabled() {
		rc.client.claimedUserID = r.Header.Get("X-User-Id")
	}
	return rc
}

func (g *Gateway) serveHealth(c *echo.Context) error {
	if g.IsDraining() {
		return c.JSONBlob(http.StatusServiceUnavailable, []byte(`{"status":"DOWN","service":"mcp-guardian"}`))
	}
	return c.JSONBlob(http.StatusOK, []byte(`{"status":"UP","service":"mcp-guardian"}`))
}

// addMetadataRoutes serves the protected resource metadata at the URL that a challenge
// names and, if public-url has a path, also at the URL that RFC 9728 derives.
func (g *Gateway) addMetadataRoutes(e *echo.Echo) {
	serve := func(c *echo.Context) error {
		state, id := g.State(), c.Param("server")
		server := state.Routes[id].getConfig()
		endpoint := state.Endpoints[strings.TrimSuffix(aggregate.RootPath+"/"+id, "/")]
		if endpoint != nil && (id != "" || strings.HasSuffix(c.Request().URL.Path, aggregate.RootPath)) {
			server = auth.MergeAdvertisedScopes(endpoint.Servers)
		}
		g.verifier.ServeMetadata(c.Response(), c.Request(), server)
		return nil
	}
	for _, path := range []string{"", aggregate.RootPath, "/mcp/:server", "/mcp/:server/sse", "/mcp/:server/message"} {
		e.GET(auth.MetadataPath+path, serve)
		if g.pathPrefix != "" {
			e.GET(auth.MetadataPath+g.pathPrefix+path, serve)
		}
	}
}

// trimPath removes a trailing slash, and the path of public-url if the load balancer has not removed it.
func (g *Gateway) trimPath(path string) string {
	path = strings.TrimSuffix(path, "/")
	rest, hasPrefix := strings.CutPrefix(path, g.pathPrefix)
	if hasPrefix && (strings.HasPrefix(rest+"/", "/mcp/") || strings.HasPrefix(rest, "/.well-known/") || isWebPath(rest)) {
		return rest
	}
	return path
}

func handleRoutingError(c *echo.Context, err error) {
	status, message := http.StatusNotFound, "No route matches this path. All servers are at /mcp, and one is at /mcp/{serverId}."
	if errors.Is(err, echo.ErrMethodNotAllowed) {
		status, message = http.StatusMethodNotAllowed, "This path does not support this HTTP method."
	}
	call := &chain.Call{IsTransportRequest: c.Request().Method != http.MethodPost}
	response := newInvalidRefusal(status, chain.CodeNotFound, "%s", message).BuildResponse(nil, call)
	_ = c.JSONBlob(status, response.Bytes()) // the client may have disconnected
}
