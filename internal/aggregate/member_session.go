package aggregate

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/state"
)

// A memberSession is the gateway's session with one member, or for a member without sessions its negotiated revision.
type memberSession struct {
	owner   *session
	member  *Member
	opener  Caller // of the handshake
	started time.Time
	ready   chan struct{} // closed when the handshake has ended

	// Valid after ready is closed.
	UpstreamSession
	description rawjson.Value // the result of the handshake, after the chain; missing if the session was restored
	failure     *chain.Refusal

	hasServedCall atomic.Bool // the member may hold state for the client

	// Guarded by owner.mu.
	logLevel     string
	stopWatching context.CancelFunc
}

// isOpen reports whether the handshake has succeeded. ms may be nil.
func (ms *memberSession) isOpen() bool {
	if ms == nil {
		return false
	}
	select {
	case <-ms.ready:
		return ms.failure == nil
	default:
		return false
	}
}

func (ms *memberSession) isSessionless() bool { return ms.Version >= mcp.FirstRevisionWithoutSessions }

func (ms *memberSession) newChildCall(data []byte) *ChildCall {
	return &ChildCall{ServerID: ms.member.ID, Session: ms.UpstreamSession, SessionDigest: ms.owner.digest, Data: data}
}

// formatTag returns a short string that distinguishes ms from the member's earlier and later sessions.
func (ms *memberSession) formatTag() string {
	hash := sha256.Sum256([]byte(ms.ID))
	return hex.EncodeToString(hash[:4])
}

// startMember returns the session with member, and starts its handshake if there is none. The
// handshake outlives the request, so that a slow member joins later instead of starting again.
func (s *session) startMember(caller Caller, member *Member) (ms *memberSession, hasTimedOut bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.getMemberState(member.ID)
	if known.current != nil && known.current.member.connection != member.connection {
		s.dropMemberLocked(known.current)
		known.hasTimedOut = false
	}
	if known.current == nil {
		known.current = &memberSession{
			owner: s, member: member, opener: caller, started: time.Now(), ready: make(chan struct{}),
		}
		s.listing.useCount.Add(1)
		go s.openMember(caller, known.current, !known.wasOpened && !s.isListing())
		known.wasOpened = true
	}
	return known.current, known.hasTimedOut
}

// openMember restores ms or performs its handshake, and closes ms.ready.
func (s *session) openMember(caller Caller, ms *memberSession, canRestore bool) {
	defer s.endRequest() // for the increment in startMember
	if canRestore {
		ms.failure = s.restoreMember(ms)
	}
	if ms.failure == nil && ms.Version == "" {
		ms.failure = ms.runHandshake(caller)
	}
	if !ms.isSessionless() {
		ms.Scope = s.formatScope() + "\x00" + ms.member.ID + "\x00" + ms.ID
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.getMemberState(ms.member.ID)
	close(ms.ready)
	if known.current != ms {
		return
	}
	known.hasTimedOut = ms.failure != nil && ms.failure.Code == chain.CodeTimeout
	if ms.failure != nil {
		known.current, known.wasOpened = nil, !canRestore
		return
	}
	s.startWatcher(ms)
}

// waitUntilOpen returns nil when the handshake has succeeded.
func (ms *memberSession) waitUntilOpen(ctx context.Context) *chain.Refusal {
	if ms.isOpen() {
		return nil
	}
	select {
	case <-ms.ready:
		return ms.failure
	case <-ctx.Done():
		return convertError(context.Cause(ctx))
	}
}

// openForList returns the session in which s lists member: its own if it has one, because a
// list may depend on earlier calls, and otherwise that of the listing session.
func (s *session) openForList(ctx context.Context, caller Caller, member *Member) (*memberSession, *chain.Refusal) {
	if ms := s.findOpenMember(member); ms != nil {
		return ms, nil
	}
	return s.listing.openWithinTimeout(ctx, caller, member)
}

// openWithinTimeout waits for a handshake only until limits.member-timeout after its start.
func (s *session) openWithinTimeout(ctx context.Context, caller Caller, member *Member) (*memberSession, *chain.Refusal) {
	ms, hasTimedOut := s.startMember(caller, member)
	switch a := s.aggregator; {
	case ms.isOpen():
		return ms, nil
	case hasTimedOut:
		return nil, a.memberTimeout
	default:
		ctx, cancel := context.WithDeadlineCause(ctx, ms.started.Add(a.limits.MemberTimeout), a.memberTimeout)
		defer cancel()
		return ms, ms.waitUntilOpen(ctx)
	}
}

// openForCall returns the session in which s calls member. A member without sessions needs no second handshake.
func (s *session) openForCall(ctx context.Context, caller Caller, member *Member) (*memberSession, *chain.Refusal) {
	if ms := s.findOpenMember(member); ms != nil {
		return ms, nil
	}
	if ms := s.listing.findOpenMember(member); ms != nil && ms.ID == "" {
		return ms, nil
	}
	ms, _ := s.startMember(caller, member)
	return ms, ms.waitUntilOpen(ctx)
}

func (s *session) findOpenMember(member *Member) *memberSession {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.members[member.ID]
	if known == nil || !known.current.isOpen() || known.current.member.connection != member.connection {
		return nil
	}
	return known.current
}

// dropMember discards ms, so that the next request opens another session.
func (s *session) dropMember(ms *memberSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropMemberLocked(ms)
}

func (s *session) dropMemberLocked(ms *memberSession) {
	known := s.getMemberState(ms.member.ID)
	if known.current != ms {
		return
	}
	known.current, known.isStateLost = nil, known.isStateLost || ms.hasServedCall.Load()
	if ms.stopWatching != nil {
		ms.stopWatching()
	}
	if s.profile.isSessionless() {
		s.streams.closeSubscribersOf(ms.member.ID) // their resource subscriptions were in ms
	}
}

// hasStateLoss reports whether a session with serverID that had served a call was dropped since clearStateLoss.
func (s *session) hasStateLoss(serverID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.members[serverID]
	return known != nil && known.isStateLost
}

// clearStateLoss records that a call to serverID is answered with errStateLost.
func (s *session) clearStateLoss(serverID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.getMemberState(serverID).isStateLost = false
}

// noStoredSession is the stored value for a member that holds no state for the client.
const noStoredSession = "-"

var errStoreUnavailable = state.NewUnavailableError("the session with the server cannot be stored")

func (s *session) swapStoredSession(serverID, value string) (string, *chain.Refusal) {
	a := s.aggregator
	if a.resources.Owners == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(a.background, a.limits.ConnectTimeout)
	defer cancel()
	key := state.OwnerKey{Name: "member\x00" + serverID + "\x00" + s.formatScope(), IsSession: true}
	previous, err := a.resources.Owners.SwapOwner(ctx, key, value)
	if err != nil {
		return "", convertError(errStoreUnavailable)
	}
	return previous, nil
}

// storeMember records ms before its first call. After a restart, or on another replica, the
// client then continues in that session, and is told if its state is lost.
func (s *session) storeMember(ms *memberSession) *chain.Refusal {
	if ms.ID == "" || ms.hasServedCall.Load() {
		return nil
	}
	sealed := s.aggregator.sessionBox.Seal([]byte(ms.Version+" "+ms.ID), s.formatScope(), ms.member.ID)
	_, refusal := s.swapStoredSession(ms.member.ID, base64.RawURLEncoding.EncodeToString(sealed))
	ms.hasServedCall.Store(refusal == nil)
	return refusal
}

// restoreMember fills in ms from storeMember's record, if there is one.
func (s *session) restoreMember(ms *memberSession) *chain.Refusal {
	stored, refusal := s.swapStoredSession(ms.member.ID, noStoredSession)
	sealed, _ := base64.RawURLEncoding.DecodeString(stored) // Open rejects a partial result
	plaintext, isAuthentic := s.aggregator.sessionBox.Open(sealed, s.formatScope(), ms.member.ID)
	if !isAuthentic {
		return refusal
	}
	ms.Version, ms.ID, _ = strings.Cut(string(plaintext), " ")
	return s.storeMember(ms)
}
