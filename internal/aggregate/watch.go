package aggregate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// The delay before a stream is reopened, or a missing member is listed again, doubles between these bounds.
const (
	minRetryDelay = 500 * time.Millisecond
	maxRetryDelay = time.Minute
)

// repeatWithBackoff calls attempt until it returns false or ctx ends.
func repeatWithBackoff(ctx context.Context, attempt func() (shouldRepeat bool)) {
	delays := backoff.ExponentialBackOff{InitialInterval: minRetryDelay, Multiplier: 2, MaxInterval: maxRetryDelay}
	for started := time.Now(); attempt(); started = time.Now() {
		if time.Since(started) > maxRetryDelay {
			delays.Reset()
		}
		if !sleepUnlessDone(ctx, delays.NextBackOff()) {
			return
		}
	}
}

// findCurrentMember returns the latest caller and its member with serverID, or nil if that caller cannot use it now.
func (s *session) findCurrentMember(serverID string) (Caller, *Member) {
	caller := s.getCaller()
	if caller == nil {
		return nil, nil
	}
	member := caller.GetEndpoint().FindMember(serverID)
	if member == nil || !caller.IsAuthorized(member) {
		return nil, nil
	}
	return caller, member
}

// startWatcher opens the member's stream of ms if s has a subscriber. s.mu must be held.
func (s *session) startWatcher(ms *memberSession) {
	if len(s.streams.subscribers) == 0 || ms.stopWatching != nil {
		return
	}
	var filter objectBuilder
	for _, change := range listChanges {
		if string(ms.description.Get("capabilities", change.capability, "listChanged").Raw()) == "true" {
			filter.addMember(change.filterKey, []byte("true"))
		}
	}
	if filter == nil && (s.isListing() || ms.isSessionless()) {
		return
	}
	var ctx context.Context
	ctx, ms.stopWatching = context.WithCancel(s.aggregator.background)
	params := fmt.Appendf(nil, `{"notifications":%s}`, filter.closeObject())
	go repeatWithBackoff(ctx, func() bool { return ms.watchStream(ctx, params) })
}

// watchStream relays one stream of the member's notifications, and reports whether to open another.
func (ms *memberSession) watchStream(ctx context.Context, listenParams []byte) bool {
	s := ms.owner
	caller, member := s.findCurrentMember(ms.member.ID)
	switch {
	case member == nil:
		return true
	case member.connection != ms.member.connection:
		return false
	case ms.isSessionless():
		_, failure := ms.sendRequest(ctx, caller, mcp.Listen, listenParams, nil)
		return failure == nil || failure.Code != mcp.CodeMethodNotFound && failure.Outcome != chain.Denied
	}
	call := ms.newChildCall(nil)
	call.OnEvent = func(msg *jsonrpc.Message) error {
		ms.handleSessionEvent(ctx, caller, msg)
		return nil
	}
	outcome := caller.RelayStream(ctx, call)
	if outcome.IsSessionLost {
		s.dropMember(ms)
		s.listing.markMemberMissing(member, toolList, errStateLost)
	}
	return !outcome.IsSessionLost && !outcome.HasNoStream
}

// handleSessionEvent routes a member's message that belongs to no call of the client.
func (ms *memberSession) handleSessionEvent(ctx context.Context, caller Caller, msg *jsonrpc.Message) {
	s := ms.owner
	if change := findChange(msg.Method); change != 0 {
		s.notifyChanges(change)
		return
	}
	subscribers := s.listSubscribers()
	switch {
	case s.isListing() || ms.isSessionless() || msg.Method == mcp.Ping:
		subscribers = nil
	case s.profile.isSessionless():
		uri := msg.Params.Get("uri").Str()
		subscribers = slices.DeleteFunc(slices.Clone(subscribers), func(sub *subscriber) bool {
			return msg.Method != resourceUpdated || !slices.Contains(sub.uris[ms.member.ID], uri)
		})
	case len(subscribers) > 1:
		subscribers = subscribers[len(subscribers)-1:] // a message is sent on only one stream of a session
	}
	if len(subscribers) == 0 || ms.qualifyEvent(ctx, msg) != nil {
		if msg.Kind == jsonrpc.Request {
			ms.sendLocalResponse(ctx, caller, msg)
		}
		return
	}
	for _, sub := range subscribers {
		sub.sendEvent(msg)
	}
}

// markMemberMissing records that a list went without member, so that subscribers are told when it recovers.
// Recovery repeats that list in that session: any other could succeed, and make clients list in a loop.
func (s *session) markMemberMissing(member *Member, kind *listKind, failure *chain.Refusal) {
	if !s.isListing() && s.findOpenMember(member) == nil {
		s.listing.markMemberMissing(member, kind, failure)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.getMemberState(member.ID)
	if known.missingList == nil {
		s.aggregator.log.Warn("a member of an endpoint is unavailable",
			"endpoint", s.key.endpointPath, "server", member.ID, "code", failure.Code)
	}
	known.missingList = kind
	s.startRecovery()
}

// startRecovery polls the missing members while s has a subscriber. s.mu must be held.
func (s *session) startRecovery() {
	if len(s.streams.subscribers) == 0 || s.streams.stopRecovery != nil {
		return
	}
	ctx, stop := context.WithCancel(s.aggregator.background)
	s.streams.stopRecovery = stop
	time.AfterFunc(minRetryDelay, func() { repeatWithBackoff(ctx, func() bool { return s.recoverMembers(ctx) }) })
}

// recoverMembers lists each missing member once, and reports whether to try again.
func (s *session) recoverMembers(ctx context.Context) bool {
	var missing []*Member
	var kinds []*listKind
	s.mu.Lock()
	for id, known := range s.members {
		if member := s.caller.GetEndpoint().FindMember(id); known.missingList != nil && member != nil {
			missing, kinds = append(missing, member), append(kinds, known.missingList)
		}
	}
	if len(missing) == 0 && ctx.Err() == nil {
		s.streams.stopRecovery()
		s.streams.stopRecovery = nil
	}
	s.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	s.aggregator.forEachMember(missing, func(i int, member *Member) {
		caller, member := s.findCurrentMember(member.ID)
		if member == nil {
			return
		}
		if _, failure := s.refreshCatalog(ctx, caller, member, kinds[i]); failure != nil {
			return
		}
		s.mu.Lock()
		s.getMemberState(member.ID).missingList = nil
		s.mu.Unlock()
		s.notifyChanges(allChanges)
	})
	return true
}
