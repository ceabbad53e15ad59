package aggregate

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/upstream"
)

// sessionDigestLength is the length of the session id prefix in the audit log, as on a server's own route.
const sessionDigestLength = 16

// sessionNonceLength is the number of base32 digits that make a session id unique. The seal makes it unforgeable.
const sessionNonceLength = 16

// A clientProfile holds what a member's handshake declares on behalf of a client.
type clientProfile struct {
	version      string
	capabilities string // a JSON object of at most maxCapabilitiesSize bytes
	// The name and version of the client's clientInfo, as JSON strings.
	clientName, clientVersion string
}

// encodeProfile returns p as text that decodeProfile accepts. JSON text contains no NUL.
func (p clientProfile) encodeProfile() string {
	return strings.Join([]string{p.version, p.capabilities, p.clientName, p.clientVersion}, "\x00")
}

func decodeProfile(text string) (clientProfile, bool) {
	fields := strings.Split(text, "\x00")
	if len(fields) != 4 {
		return clientProfile{}, false
	}
	return clientProfile{fields[0], fields[1], fields[2], fields[3]}, true
}

func (p clientProfile) marshalClientInfo() []byte {
	return []byte(`{"name":` + p.clientName + `,"version":` + p.clientVersion + `}`)
}

func (p clientProfile) isSessionless() bool { return p.version >= mcp.FirstRevisionWithoutSessions }

// A sessionKey identifies a session by its id, or by an OAuth client and a profile.
type sessionKey struct {
	userKey, endpointPath string
	id                    string
	oauthClientID         string
	profile               clientProfile
}

// A session holds a set of member sessions. A client session carries the calls of one client, or those of one user
// and OAuth client in a revision without sessions. A listing session carries the handshakes and lists of all client
// sessions with one user and profile, so that listing starts no process for each of them.
type session struct {
	aggregator *Aggregator
	key        sessionKey
	profile    clientProfile
	digest     string   // "" unless the client has a session id
	listing    *session // a listing session refers to itself
	listingID  uint64   // unique among listing sessions

	isEvicted atomic.Bool  // written by sessionCache
	useCount  atomic.Int64 // the running requests and handshakes of a listing session

	mu           sync.Mutex
	caller       Caller // of the latest request; background work uses its token
	members      map[string]*memberState
	logLevel     string
	runningCalls map[string]context.CancelFunc // by jsonrpc.BuildIDKey of the client's id
	inputs       inputTable
	streams      streamTable
}

// memberState holds what a session knows about one member. session.mu guards it.
type memberState struct {
	current     *memberSession // nil until first use, and after a failure
	wasOpened   bool
	isStateLost bool      // the next call gets errStateLost
	hasTimedOut bool      // lists do not wait for the next handshake
	missingList *listKind // the latest list that went without this member, until the member recovers
}

func (a *Aggregator) newSession(key sessionKey, profile clientProfile) *session {
	s := &session{
		aggregator: a, key: key, profile: profile,
		members: map[string]*memberState{}, runningCalls: map[string]context.CancelFunc{},
	}
	s.listing = s
	return s
}

// getMemberState returns the state for serverID, which it creates if necessary. s.mu must be held.
func (s *session) getMemberState(serverID string) *memberState {
	if s.members[serverID] == nil {
		s.members[serverID] = &memberState{}
	}
	return s.members[serverID]
}

func (s *session) isListing() bool { return s.listing == s }

// formatScope returns a name for s that is the same on every replica and after a restart.
func (s *session) formatScope() string {
	k := &s.key
	parts := []string{k.userKey, k.endpointPath, k.id, k.oauthClientID, k.profile.encodeProfile()}
	return strings.Join(parts, "\x00")
}

// getClientSession returns the session for key, which it creates if it is not cached.
func (a *Aggregator) getClientSession(caller Caller, key sessionKey, profile clientProfile) *session {
	if s := a.clientSessions.findSession(key); s != nil {
		return s
	}
	user, listingKey := caller.GetUser(), key
	listingKey.id, listingKey.oauthClientID, listingKey.profile = "", user.ClientID, profile
	s := a.newSession(key, profile)
	listing := a.newSession(listingKey, profile)
	listing.listingID = a.idCounter.Add(1)
	s.listing = a.listingSessions.findOrAddSession(user, listing)
	s.digest = key.id[:min(len(key.id), sessionDigestLength)]
	return a.clientSessions.findOrAddSession(user, s)
}

// createSession returns a new session. Its id holds the profile, so that it needs no stored state.
func (a *Aggregator) createSession(caller Caller, endpoint *Endpoint, profile clientProfile) *session {
	key := sessionKey{userKey: caller.GetUser().Key, endpointPath: endpoint.Path}
	plaintext := rand.Text()[:sessionNonceLength] + " " + profile.encodeProfile()
	key.id = base64.RawURLEncoding.EncodeToString(a.sessionBox.Seal([]byte(plaintext), key.userKey, key.endpointPath))
	return a.getClientSession(caller, key, profile)
}

// findSession returns the session with this id. It refuses the id of another user or endpoint.
func (a *Aggregator) findSession(caller Caller, endpoint *Endpoint, id string) (*session, *chain.Refusal) {
	key := sessionKey{userKey: caller.GetUser().Key, endpointPath: endpoint.Path, id: id}
	if s := a.clientSessions.findSession(key); s != nil {
		return s, nil
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(id)
	plaintext, isAuthentic := a.sessionBox.Open(sealed, key.userKey, key.endpointPath)
	_, encodedProfile, _ := strings.Cut(string(plaintext), " ")
	profile, isProfile := decodeProfile(encodedProfile)
	if err != nil || !isAuthentic || !isProfile {
		return nil, upstream.ErrSessionGone
	}
	if refusal := a.checkSessionNotEnded(id); refusal != nil {
		return nil, refusal
	}
	return a.getClientSession(caller, key, profile), nil
}

// getSessionlessSession returns the session for a request of a revision without sessions, with this params._meta.
func (a *Aggregator) getSessionlessSession(caller Caller, endpoint *Endpoint, meta rawjson.Value) *session {
	user := caller.GetUser()
	profile := newClientProfile(mcp.FirstRevisionWithoutSessions, meta.Get(mcp.MetaCapabilities), meta.Get(mcp.MetaClientInfo))
	key := sessionKey{userKey: user.Key, endpointPath: endpoint.Path, oauthClientID: user.ClientID, profile: profile}
	return a.getClientSession(caller, key, profile)
}

// beginRequest records a request of caller in the client session s. endRequest must follow.
func (s *session) beginRequest(caller Caller) {
	s.listing.useCount.Add(1)
	s.aggregator.listingSessions.refreshSession(caller.GetUser(), s.listing)
	s.setCaller(caller)
}

// endRequest reverses one increment of the listing session's useCount.
func (s *session) endRequest() {
	s.listing.useCount.Add(-1)
	s.listing.closeIfUnused()
}

// closeIfUnused ends the member sessions of an evicted listing session with a useCount of 0.
// A client session keeps its member sessions, which its next request restores. s may be nil.
func (s *session) closeIfUnused() {
	if s == nil || !s.isListing() || !s.isEvicted.Load() {
		return
	}
	var open []*memberSession
	s.mu.Lock()
	if s.useCount.Load() == 0 {
		for _, known := range s.members {
			if known.current.isOpen() && known.current.ID != "" {
				open = append(open, known.current)
			}
		}
		clear(s.members)
	}
	s.mu.Unlock()
	for _, ms := range open {
		ms.opener.EndSession(ms.newChildCall(nil))
	}
}

// setCaller makes caller the one whose token background work uses.
func (s *session) setCaller(caller Caller) {
	for _, target := range [...]*session{s, s.listing} {
		target.mu.Lock()
		target.caller = caller
		target.mu.Unlock()
	}
}

// getCaller returns the latest caller, or nil if its token has expired.
func (s *session) getCaller() Caller {
	s.mu.Lock()
	defer s.mu.Unlock()
	if user := s.caller.GetUser(); user.IsVerified() && time.Now().After(user.Expires) {
		return nil
	}
	return s.caller
}

// listOpenMembers returns the member sessions of s whose handshake has succeeded.
func (s *session) listOpenMembers() (open []*memberSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range s.members {
		if state.current.isOpen() {
			open = append(open, state.current)
		}
	}
	return open
}

// endSession ends a client session, with its calls, its streams and its member sessions.
// It returns a refusal, and changes nothing, if the end cannot be stored.
func (s *session) endSession(caller Caller) *chain.Refusal {
	if refusal := s.aggregator.recordSessionEnd(caller.GetUser(), s.key.id); refusal != nil {
		return refusal
	}
	s.aggregator.clientSessions.removeSession(s)
	s.mu.Lock()
	for _, cancel := range s.runningCalls {
		cancel()
	}
	s.streams.closeStreams()
	s.mu.Unlock()
	for _, ms := range s.listOpenMembers() {
		s.dropMember(ms)
		caller.EndSession(ms.newChildCall(nil))
	}
	return nil
}
