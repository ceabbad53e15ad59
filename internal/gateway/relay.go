package gateway

import (
	"encoding/base64"
	"log/slog"
	"net/http"
	"sync/atomic"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/cohort"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/upstream"
)

// A relay holds the state that all calls share. It is independent of the client
// transports: relayMessage takes a clientContext, a message and a replyTarget.
type relay struct {
	limits     *config.Limits
	log        *slog.Logger
	authorizer serverAuthorizer
	sessionBox *seal.Box
	budget     *quota.Budget
	operations *operationTracker
	requests   *requestTable
	state      atomic.Pointer[State]

	beforeParse              orderedYieldPoint
	beforeReply, beforeFlush cohort.YieldPoint
}

// An orderedYieldPoint is a *cohort.OrderedYieldPoint. Tests replace it to control the order of calls.
type orderedYieldPoint interface {
	YieldIfSmall(messageSize int)
	WaitForEarlierCalls()
}

// A serverAuthorizer checks a user's token against a server's audience and required scopes.
type serverAuthorizer interface {
	IsAuthorizedForMember(user *chain.User, endpointPath string, server *config.Server) bool
}

// A responseMode says how the client's transport relates to the server's response.
type responseMode uint8

const (
	// modePassthrough is one Streamable HTTP request: the client gets the server's
	// status, session and event ids, and resumes streams itself.
	modePassthrough responseMode = iota
	// modeMultiplexed shares its sink with other calls, as on an HTTP+SSE stream or in a batch.
	modeMultiplexed
	// modeSessionless is a call without a handshake; the gateway performs one for it.
	modeSessionless
)

// A replySink receives a call's messages after they have passed the chain.
// A message's bytes are valid only until the method returns.
type replySink interface {
	// acceptsEvents reports whether the sink can deliver messages other than the response.
	acceptsEvents() bool
	// forwardEvent delivers an event that does not end the call. An error ends the call.
	forwardEvent(ev upstream.Event) error
	// writeResponse delivers the response. isLast is true if no other call uses the sink.
	writeResponse(fields sse.Event, msg *jsonrpc.Message, status int, isLast bool)
}

// An httpResponder controls the headers and framing of the HTTP response that carries a call's replies.
type httpResponder interface {
	addHeaders(header http.Header)
	scheduleEventStream(immediately bool)
	writeText(status int, text string) bool
}

// A replyTarget is the destination of a call's replies.
type replyTarget struct {
	mode responseMode
	sink replySink
	http httpResponder // may be nil unless mode is modePassthrough
}

// resolvePipeline binds client to the chain and route of the active State. Callers begin
// their operation first, so a concurrent SwapState either sees it or is seen here.
func (r *relay) resolvePipeline(client *clientContext) pipeline {
	state := r.state.Load()
	return pipeline{client: *client, route: state.Routes[client.serverID], chain: state.Chain, log: r.log}
}

// checkAccess returns a refusal if p has no route, or if the user's token is not valid for it.
func (r *relay) checkAccess(p *pipeline) *chain.Refusal {
	switch {
	case p.route == nil:
		return errNoServer
	case p.route == p.client.authorizedRoute:
	case !r.authorizer.IsAuthorizedForMember(p.client.user, p.client.endpointPath, p.route.Config):
		return errUnauthorized
	}
	return nil
}

// sealSessionID encrypts a server's session id, and binds it to client's user and server.
func (r *relay) sealSessionID(client *clientContext, upstreamID string) string {
	return base64.RawURLEncoding.EncodeToString(r.sessionBox.Seal([]byte(upstreamID), client.user.Key, client.serverID))
}

// openSessionID reverses sealSessionID. It returns false for an id of another user or server.
func (r *relay) openSessionID(client *clientContext, id string) (string, bool) {
	sealed, _ := base64.RawURLEncoding.DecodeString(id) // Open rejects a partial result
	upstreamID, ok := r.sessionBox.Open(sealed, client.user.Key, client.serverID)
	return string(upstreamID), ok
}
