package aggregate

import (
	"context"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/upstream"
)

// A session id is valid without stored state, so its deletion must be stored. The store keeps it across restarts and
// replicas, but all users share its capacity. Aggregator.endedSessions therefore keeps each user's latest as well.

// endedSessionOwner is the stored value for a deleted session.
const endedSessionOwner = "ended"

func newEndedSessionKey(id string) state.OwnerKey {
	return state.OwnerKey{Name: "endpoint\x00" + id, IsSession: true}
}

// recordSessionEnd makes checkSessionNotEnded refuse id.
func (a *Aggregator) recordSessionEnd(user *chain.User, id string) *chain.Refusal {
	if owners := a.resources.Owners; owners != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(a.background), a.limits.ConnectTimeout)
		defer cancel()
		if _, err := owners.SwapOwner(ctx, newEndedSessionKey(id), endedSessionOwner); err != nil {
			return convertError(state.NewUnavailableError("the end of the session cannot be stored"))
		}
	}
	a.endedSessions.putValue(user, id, struct{}{}, 1)
	return nil
}

// checkSessionNotEnded returns a refusal if the session with id was deleted, or if that is unknown.
func (a *Aggregator) checkSessionNotEnded(id string) *chain.Refusal {
	if _, isEnded := a.endedSessions.findValue(id); isEnded {
		return upstream.ErrSessionGone
	}
	if a.resources.Owners == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.background), a.limits.ConnectTimeout)
	defer cancel()
	switch owner, err := a.resources.Owners.GetOwner(ctx, newEndedSessionKey(id)); {
	case err != nil:
		return convertError(state.NewUnavailableError("the session cannot be looked up"))
	case owner == endedSessionOwner:
		return upstream.ErrSessionGone
	}
	return nil
}
