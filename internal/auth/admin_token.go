package auth

import (
	"net/http"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// IdentifyAdminUser returns the user of an issuer's access token in r whose aud names one of audiences, or
// nil. It refuses a token that an MCP route of cfg would accept too, because a client may hold that one.
func (v *Verifier) IdentifyAdminUser(r *http.Request, audiences []string, cfg *config.Config) *chain.User {
	raw, rejected := extractToken(r)
	if rejected != nil || len(audiences) == 0 {
		return nil
	}
	t, rejected := v.getVerifiedToken(r.Context(), raw)
	if rejected != nil || t.user.Resource != "" {
		return nil
	}
	clientAudiences := slices.Clone(t.issuer.Audience)
	for _, server := range cfg.Servers {
		clientAudiences = append(clientAudiences, server.Audience...)
	}
	isForAdmin := false
	for _, audience := range t.user.Audience {
		if slices.Contains(clientAudiences, audience) || v.isUnderMCPRoutes(audience) {
			return nil
		}
		isForAdmin = isForAdmin || slices.Contains(audiences, audience)
	}
	if !isForAdmin {
		return nil
	}
	return t.user
}

// isUnderMCPRoutes reports whether audience is public-url or a URL under its /mcp.
func (v *Verifier) isUnderMCPRoutes(audience string) bool {
	return slices.ContainsFunc(v.publicURLs, func(publicURL string) bool {
		return strings.TrimSuffix(audience, "/") == publicURL || strings.HasPrefix(audience+"/", publicURL+"/mcp/")
	})
}
