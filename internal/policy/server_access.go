package policy

import (
	"context"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
)

// HidesServer reports whether the policy denies user every tool, resource and prompt of server. input.client is
// unknown, because the user has signed in from a browser. Unlike IsBanned it ignores control methods, which
// default-action does not deny, and its result is not cached.
func (s *Stage) HidesServer(ctx context.Context, user *chain.User, server string) bool {
	unknowns := (allFacts &^ (FactServer | FactMethod | userFacts)).InputRefs()
	for _, method := range []string{mcp.CallTool, mcp.ReadResource, mcp.GetPrompt} {
		r := &Request{server: server, user: user, method: method}
		if s.decidePartial(ctx, s.newPartialEvaluation(r, unknowns)) != config.Deny {
			return false
		}
	}
	return true
}
