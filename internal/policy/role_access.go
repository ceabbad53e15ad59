package policy

import (
	"context"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// DecideRoleAccess returns the action for every call of tool, in the state pin, by any user whose only role is role.
// An empty role means none. It returns "" if the action depends on other facts or cannot be proved.
func (s *Stage) DecideRoleAccess(ctx context.Context, role, server, tool string, pin chain.PinState) config.Action {
	user := chain.NewAnonymousUser()
	if role != "" {
		user = &chain.User{Key: role, ID: role, Issuer: "any", Roles: []string{role}}
	}
	caller := &Request{server: server, user: user, Pin: pin}
	r := caller.newAccessRequest(requestTarget{FactTool, tool})
	if r.err != nil {
		return ""
	}
	unknowns := append(listPerCallUnknowns(s.findPerCallFacts(server, r.target)), (callerFacts &^ FactRoles).InputRefs()...)
	return s.decidePartial(ctx, s.newPartialEvaluation(r, unknowns))
}
