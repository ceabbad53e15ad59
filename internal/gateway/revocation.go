package gateway

import "mcp-guardian/internal/chain"

var errTokenRevoked = &chain.Refusal{
	Outcome: chain.Disconnected, Code: chain.CodeUnauthenticated,
	Message: "The token of this request has been revoked. Sign in again.",
}

// CancelRevokedOperations cancels each call and stream whose token the authorization server has revoked.
func (g *Gateway) CancelRevokedOperations() {
	for _, op := range g.relay.operations.listOperations() {
		if g.verifier.IsRevoked(op.user.Load()) {
			op.cancel(errTokenRevoked)
		}
	}
}
