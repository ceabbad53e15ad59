package gateway

import (
	"net/http"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

var (
	errHost   = newInvalidRefusal(http.StatusForbidden, chain.CodeInvalidRequest, "This Host is not the gateway's. Set public-url if a proxy passes it on.")
	errOrigin = newInvalidRefusal(http.StatusForbidden, chain.CodeInvalidRequest, "This Origin is not in allowed-origins.")
)

// An originPolicy restricts browser requests to allowed-origins, and blocks DNS rebinding.
type originPolicy struct {
	isLoopback bool // the gateway listens on loopback
	publicHost string
	allowed    []string
}

func newOriginPolicy(cfg *config.Config) originPolicy {
	public := cfg.PublicURL.Parsed()
	return originPolicy{
		isLoopback: config.IsLoopbackHost(cfg.Listen),
		publicHost: public.Hostname(),
		allowed:    append([]string{config.FormatOrigin(public)}, cfg.AllowedOrigins...),
	}
}

func (o *originPolicy) checkRequest(r *http.Request) *chain.Refusal {
	if o.isLoopback && !config.IsLoopbackHost(r.Host) && !isSameHost(r.Host, o.publicHost) {
		return errHost
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return nil
	}
	// A page whose name was rebound to the gateway's address also has an Origin
	// equal to its Host, so that counts only for the names of loopback.
	_, host, _ := strings.Cut(origin, "://")
	if isSameOrigin := host == r.Host && config.IsLoopbackHost(host); !isSameOrigin && !slices.Contains(o.allowed, origin) {
		return errOrigin
	}
	return nil
}

// isSameHost reports whether a Host header equals name. It ignores the port, which some proxies remove.
func isSameHost(header, name string) bool {
	return name != "" && strings.EqualFold(config.URL("http://"+header).Parsed().Hostname(), name)
}

// setCORSHeaders sets the CORS headers if r has an Origin, and reports whether r is a preflight.
// It never allows credentials, so another origin cannot read a page of a browser session.
func setCORSHeaders(h http.Header, r *http.Request) (isPreflight bool) {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	h.Set("Access-Control-Allow-Origin", origin)
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		h.Set("Access-Control-Expose-Headers", "WWW-Authenticate, Mcp-Session-Id, Mcp-Protocol-Version, Retry-After")
		h.Set("Vary", "Origin")
		return false
	}
	// No list could name every Mcp-Param-* header.
	h["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	h.Set("Access-Control-Max-Age", "600")
	h.Set("Vary", "Origin, Access-Control-Request-Headers")
	return true
}
