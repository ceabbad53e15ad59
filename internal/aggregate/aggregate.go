// Package aggregate serves several MCP servers, its members, as one. It resolves each client
// message to its members, sends one child call to each through the gateway's chain, and merges
// the replies after the chain. The stages therefore see only real servers, tools and URIs.
//
// A request passes router.go and then call.go (one member) or merge.go (all members).
// bridge.go, input.go and suspend.go translate between protocol revisions.
package aggregate

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/upstream"
)

// A Caller is an authenticated client of one endpoint. It stays valid after its HTTP request has ended.
type Caller interface {
	GetUser() *chain.User
	// GetEndpoint returns the endpoint in the active configuration, or nil if a reload has removed it.
	GetEndpoint() *Endpoint
	// IsAuthorized reports whether the caller's token meets the audience and scopes of member.
	IsAuthorized(member *Member) bool
	// IsBanned reports whether the policy denies the caller everything on member.
	IsBanned(ctx context.Context, member *Member) bool
	// RelayCall runs call through the chain, and returns when it has finished.
	RelayCall(ctx context.Context, call *ChildCall) ChildOutcome
	// RelayStream runs the messages of a member's GET stream through the chain until the stream ends.
	RelayStream(ctx context.Context, call *ChildCall) ChildOutcome
	// EndSession ends a member's session in the background.
	EndSession(call *ChildCall)
}

// An UpstreamSession identifies the gateway's session with one member.
type UpstreamSession struct {
	ID      string // the member's session id, or ""
	Version string // the negotiated protocol revision
	Scope   string // within it, request ids are unique and can be cancelled; "" for a revision without sessions
}

// A ChildCall is one message for one member. A message is valid only until its callback returns.
type ChildCall struct {
	ServerID      string
	Session       UpstreamSession
	SessionDigest string // identifies the client's session in the audit log
	Data          []byte
	ParamHeaders  http.Header // the Mcp-Param-* headers
	// Refusal, if not nil, answers the call after the chain has accepted it, so that a denial takes precedence.
	Refusal    *chain.Refusal
	OnEvent    func(*jsonrpc.Message) error // an error ends the call
	OnResponse func(*jsonrpc.Message)
}

// A ChildOutcome holds the transport's results of a ChildCall.
type ChildOutcome struct {
	SessionID     string // the session that an initialize opened
	IsSessionLost bool   // the member no longer knows the session, and has not run the call
	Status        int    // the HTTP status of the response, if there is one
	HasNoStream   bool   // the member offers no GET stream
}

// A Responder writes the HTTP response to one client message. It is safe for concurrent use.
type Responder interface {
	SetSessionID(id string)
	// AcceptsEvents reports whether SendEvent reaches the client.
	AcceptsEvents() bool
	// ScheduleKeepAlive keeps the connection open if the response is slow.
	ScheduleKeepAlive()
	SendEvent(msg *jsonrpc.Message) error
	SendResponse(msg *jsonrpc.Message, status int)
	// SendRefusal answers with refusal, and writes the audit record.
	SendRefusal(ctx context.Context, refusal *chain.Refusal)
	// RecordSuccess writes the audit record of a request that the aggregator answers itself.
	RecordSuccess()
	// ServeStream calls run as a long-lived operation, or refuses the request.
	ServeStream(ctx context.Context, run func(context.Context))
	// BeginStream sends the headers of an event stream.
	BeginStream()
}

// The limits on listing sessions, which hold a session with every member and so are larger than client sessions.
const (
	maxListingSessions        = 2_000
	maxListingSessionsPerUser = 16
)

// An Aggregator holds the sessions of all aggregated endpoints.
type Aggregator struct {
	resources     *upstream.Resources
	limits        *config.Limits
	log           *slog.Logger
	sessionBox    *seal.Box
	memberTimeout *chain.Refusal // the cause of a context after limits.member-timeout

	background     context.Context // the parent of all work that outlives its request
	stopBackground context.CancelCauseFunc

	clientSessions  *sessionCache
	listingSessions *sessionCache
	endedSessions   *userCache[string, struct{}]     // by session id
	catalogs        *userCache[catalogKey, *catalog] // weighted by their size in bytes
	subscribers     sync.Map                         // a set of *subscriber

	idPrefix  string
	idCounter atomic.Uint64
}

// New returns an Aggregator without sessions.
func New(keys seal.Keys, resources *upstream.Resources) *Aggregator {
	a := &Aggregator{
		resources: resources, limits: &resources.Limits, log: resources.Log,
		sessionBox: keys.NewBox("endpoint session"), idPrefix: `"` + rand.Text()[:8] + "-",
	}
	a.memberTimeout = newTimeout("The server did not answer within limits.member-timeout (%v).", a.limits.MemberTimeout)
	a.background, a.stopBackground = context.WithCancelCause(context.Background())
	a.clientSessions = newSessionCache(a.limits.Sessions, a.limits.SessionsPerUser)
	a.listingSessions = newSessionCache(maxListingSessions, min(maxListingSessionsPerUser, a.limits.SessionsPerUser))
	a.endedSessions = newUserCache[string, struct{}](a.limits.Sessions, a.limits.SessionsPerUser)
	a.catalogs = newUserCache[catalogKey, *catalog](
		int(a.limits.InFlight/catalogMemoryDivisor), int(a.limits.InFlightPerUser/catalogMemoryDivisor))
	return a
}

// StopBackgroundWork cancels the handshakes, member streams and suspended calls, which would delay a drain.
func (a *Aggregator) StopBackgroundWork() { a.stopBackground(errShutdown) }

// newRequestID returns a JSON string that no other request has, also across restarts and replicas.
func (a *Aggregator) newRequestID() []byte {
	id := append(make([]byte, 0, len(a.idPrefix)+14), a.idPrefix...)
	return append(strconv.AppendUint(id, a.idCounter.Add(1), 36), '"')
}
