package gateway

import (
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
)

// A clientContext says who sends a message, to which server and in which session.
// It refers to no HTTP response, so a copy with another serverID and session
// addresses another server as the same user.
type clientContext struct {
	user               *chain.User
	claimedUserID      string      // X-User-Id, if no issuer is configured
	header             http.Header // read-only
	address            string
	started            time.Time
	isTransportRequest bool // a GET or DELETE

	endpointPath string // the aggregated endpoint that the request arrived on, or ""
	serverID     string
	// authorizedRoute is the route for which user's token was checked, or nil.
	// If a message resolves to another route, the token is checked again.
	authorizedRoute *Route
	session         clientSession
}

// A clientSession identifies a client's session with one server. Without a session, only version is set.
type clientSession struct {
	scope      string // the session's key in requestTable and operationTracker
	upstreamID string // the server's session id
	digest     string // identifies the session in the audit log
	version    string // the protocol revision, if known

	// owner is set if the gateway, and not the client, stores upstreamID and version.
	owner sessionOwner
}

// A sessionOwner stores a server's session on behalf of a client.
type sessionOwner interface {
	// handleInitialized is called before the client gets the result of initialize.
	handleInitialized(upstreamID, version string)
	// handleSessionLost is called after the client gets the error for an unknown session.
	handleSessionLost()
}

// sessionDigestLength is the length of the session id prefix in the audit log. It
// distinguishes sessions, and is too short to be used as a session id.
const sessionDigestLength = 16
