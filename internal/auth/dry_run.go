package auth

import (
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// ExplainRejection returns the message with which AuthenticateRequest would refuse user on server, or "" if some
// issuer would accept them. It assumes that a verified user's token is valid and has the right audience.
func (v *Verifier) ExplainRejection(user *chain.User, server *config.Server) string {
	switch {
	case !v.Enabled() && server != nil && server.NeedsSignIn():
		return errRestartRequired.Message
	case !v.Enabled():
		return ""
	case !user.IsVerified():
		return formatRejection(noTokenReason)
	}
	for _, i := range v.issuers {
		if checkScopes(i, user, server) == nil {
			return ""
		}
	}
	return formatRejection(checkScopes(v.issuers[0], user, server).Reason)
}

const noTokenReason = "the request has no Bearer token in its Authorization header"

func formatRejection(reason string) string { return "Sign-in failed: " + reason + "." }
