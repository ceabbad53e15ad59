package gateway

import (
	"net/http"
	"strings"
)

// SetWebHandler sets the handler of the browser pages and OAuth endpoints. It must be called before g serves.
func (g *Gateway) SetWebHandler(handler http.Handler) { g.webHandler = handler }

// isWebPath reports whether path, without the path of public-url, belongs to the web handler.
func isWebPath(path string) bool {
	return path == "/connect" || strings.HasPrefix(path, "/connect/") || strings.HasPrefix(path, "/oauth/") ||
		strings.HasPrefix(path, "/.well-known/oauth-authorization-server") ||
		strings.HasPrefix(path, "/.well-known/openid-configuration")
}

// GetClientAddress returns the address of the sender of r, as in the audit record of a call.
func (g *Gateway) GetClientAddress(r *http.Request) string {
	return getClientAddress(r, g.trustedProxies)
}
