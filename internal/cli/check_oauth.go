package cli

import (
	"context"
	"fmt"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/grant"
	"mcp-guardian/internal/credential/oauthclient"
)

// checkOAuthServer discovers the provider of a server whose credential has the type oauth. It registers no client.
func (c *configChecker) checkOAuthServer(ctx context.Context, cfg *config.Server) checkResult {
	discovery, err := oauthclient.DiscoverProvider(ctx, cfg)
	if err != nil {
		return newCheckResult("server", cfg.ID, "", err)
	}
	document := grant.NewClientDocument(c.cfg.PublicURL, cfg.ID)
	client, err := discovery.SelectClient(ctx, cfg.Credential, document.ClientID)
	result := newCheckResult("server", cfg.ID, fmt.Sprintf("each user connects their account at %q", discovery.Issuer), err)
	if err == nil {
		result.Details = []string{"client: " + string(client.Source)}
	}
	result.Details = append(result.Details, "redirect URL: "+document.RedirectURIs[0])
	if discovery.RevocationURL == "" {
		result.Details = append(result.Details, "the provider has no revocation endpoint, so revoking only deletes the gateway's tokens")
	}
	return result
}
