package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/upstream"
)

// A requestContext is the state of one HTTP request. Its methods are the transports' handlers.
type requestContext struct {
	relay       *relay
	sseSessions *sync.Map
	pathPrefix  string

	request *http.Request
	writer  *responseWriter
	client  clientContext
}

// getClientAddress returns the last address in r's proxy chain that is not in trustedProxies.
func getClientAddress(r *http.Request, trustedProxies []config.Network) string {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	if len(trustedProxies) == 0 {
		return address
	}
	ip, _ := netip.ParseAddr(address)
	hops := strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")
	for _, hop := range slices.Backward(hops) {
		previous, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !slices.ContainsFunc(trustedProxies, func(n config.Network) bool { return n.Contains(ip.Unmap()) }) {
			break
		}
		ip = previous
	}
	return ip.String()
}

// finishResponse closes rc.writer. net/http sends a small response only after the handler has returned.
func (rc *requestContext) finishResponse() {
	rc.writer.close()
	rc.relay.beforeFlush.YieldIfSmall(rc.writer.bodySize)
}

// refuseRequest sends and audits r for a request that has no message to relay.
func (rc *requestContext) refuseRequest(r *chain.Refusal) {
	target := rc.writer.newReplyTarget(modePassthrough)
	rc.relay.relayMessage(rc.request.Context(), &rc.client, clientMessage{refusal: r}, target)
}

// rejectUnread refuses the request without reading its body. Unless a token verified
// the caller, the audit stage charges the record to the client's address.
func (rc *requestContext) rejectUnread(r *chain.Refusal) {
	if !rc.client.user.IsVerified() {
		rc.client.user = chain.NewUnidentifiedUser()
	}
	rc.refuseRequest(r)
}

// checkRoute returns errNoServer if the URL named no enabled server when the request arrived.
func (rc *requestContext) checkRoute() *chain.Refusal {
	if rc.client.authorizedRoute == nil {
		return errNoServer
	}
	return nil
}

// joinSession fills rc.client.session from the Mcp-Session-Id header, if there is one.
func (rc *requestContext) joinSession() *chain.Refusal {
	client, session := &rc.client, &rc.client.session
	if client.isTransportRequest && !mcp.IsValidVersion(session.version) {
		return errInvalidVersion // validateMessage checks a POST
	}
	id := client.header.Get(mcp.HeaderSession)
	if refusal := rc.checkRoute(); refusal != nil || id == "" || session.version >= mcp.FirstRevisionWithoutSessions {
		return refusal
	}
	upstreamID, ok := rc.relay.openSessionID(client, id)
	if !ok {
		return upstream.ErrSessionGone
	}
	session.upstreamID, session.digest = upstreamID, id[:sessionDigestLength]
	session.scope = client.user.Key + "\x00" + client.serverID + "\x00" + upstreamID
	rc.relay.operations.extendTokenExpiry(session.scope, client.user)
	return nil
}
