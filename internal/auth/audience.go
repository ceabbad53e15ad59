package auth

import (
	"fmt"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// listPublicURLs returns public-url without a final slash, as configured and as a URL parser normalizes it.
// The request's Host header is never an audience, because the caller chooses it.
func listPublicURLs(publicURL config.URL) []string {
	if publicURL == "" {
		return nil
	}
	parsed := publicURL.Parsed()
	return slices.Compact([]string{
		strings.TrimSuffix(publicURL.Redacted(), "/"),
		config.FormatOrigin(parsed) + strings.TrimSuffix(parsed.EscapedPath(), "/"),
	})
}

// checkAudience returns a rejection unless the token of user is meant for server, which may be nil.
// The audience of a server replaces both the issuer's audience and the resource URLs.
func (v *Verifier) checkAudience(i *issuer, user *chain.User, server *config.Server) *Rejection {
	if user.Resource != "" {
		return checkGatewayAudience(user, server, v.isResourceURL(user.Resource, server))
	}
	expected, acceptsResource := i.Audience, len(v.publicURLs) > 0
	if server != nil && len(server.Audience) > 0 {
		expected, acceptsResource = server.Audience, false
	}
	for _, audience := range user.Audience {
		if slices.Contains(expected, audience) || acceptsResource && v.isResourceURL(audience, server) {
			return nil
		}
	}
	if acceptsResource {
		expected = append(slices.Clone(expected), v.publicURL)
		if server != nil {
			expected = append(expected, v.publicURL+"/mcp/"+server.ID)
		}
	}
	return &Rejection{
		Reason: "the token is meant for another audience",
		Detail: fmt.Sprintf("its aud is %q, expected one of %q", user.Audience, expected),
	}
}

// isResourceURL reports whether audience is a resource that ServeMetadata advertises:
// the URL of the whole gateway, or of an endpoint of server, which may be nil.
func (v *Verifier) isResourceURL(audience string, server *config.Server) bool {
	for _, publicURL := range v.publicURLs {
		path, found := strings.CutPrefix(strings.TrimSuffix(audience, "/"), publicURL)
		if found && (path == "" || server != nil && isEndpointPath(path, server.ID)) {
			return true
		}
	}
	return false
}

func isEndpointPath(path, serverID string) bool {
	route, found := strings.CutPrefix(path, "/mcp/")
	id, suffix, hasSuffix := strings.Cut(route, "/")
	return found && id == serverID && (!hasSuffix || suffix == "sse" || suffix == "message")
}
