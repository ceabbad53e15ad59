package upstream

import (
	"crypto/sha256"
	"fmt"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
)

// maxSubscriptionsPerUser bounds one user's resource subscriptions on one pooled connection.
const maxSubscriptionsPerUser = 1000

type uriHash = [sha256.Size]byte

// A subscriptionTable holds the resource subscriptions of the sessions on a pooled connection. Its zero value is empty.
type subscriptionTable struct {
	urisBySession     map[sessionKey]map[uriHash]struct{}
	countByUser       map[string]int
	sequenceBySession map[sessionKey]uint64 // orders the sessions by their latest subscription
	lastSequence      uint64
}

// addSubscription subscribes session to uri. At maxSubscriptionsPerUser it first calls evictSession.
func (t *subscriptionTable) addSubscription(
	session sessionKey, uri rawjson.Value, findListener func(sessionKey) *eventQueue,
) error {
	hash := sha256.Sum256(uri.Text())
	if _, exists := t.urisBySession[session][hash]; exists {
		return nil
	}
	if t.countByUser[session.user] >= maxSubscriptionsPerUser && !t.evictSession(session, findListener) {
		return &chain.Refusal{
			Outcome: chain.Failed, Code: chain.CodeLimit,
			Message: fmt.Sprintf("A user may have at most %d resource subscriptions on this server.",
				maxSubscriptionsPerUser),
		}
	}
	if t.urisBySession == nil {
		t.urisBySession, t.countByUser = map[sessionKey]map[uriHash]struct{}{}, map[string]int{}
		t.sequenceBySession = map[sessionKey]uint64{}
	}
	if t.urisBySession[session] == nil {
		t.urisBySession[session] = map[uriHash]struct{}{}
	}
	t.urisBySession[session][hash] = struct{}{}
	t.countByUser[session.user]++
	t.lastSequence++
	t.sequenceBySession[session] = t.lastSequence
	return nil
}

// evictSession removes the oldest other session of requester's user that has no listener, because many clients never
// delete a session. It reports whether there was one.
func (t *subscriptionTable) evictSession(requester sessionKey, findListener func(sessionKey) *eventQueue) bool {
	var oldest sessionKey
	isFound := false
	for session, sequence := range t.sequenceBySession {
		isOlder := !isFound || sequence < t.sequenceBySession[oldest]
		if session.user == requester.user && session != requester && isOlder && findListener(session) == nil {
			oldest, isFound = session, true
		}
	}
	if isFound {
		t.removeSession(oldest)
	}
	return isFound
}

func (t *subscriptionTable) removeSubscription(session sessionKey, uri rawjson.Value) {
	t.removeHash(session, sha256.Sum256(uri.Text()))
}

func (t *subscriptionTable) removeSession(session sessionKey) {
	for hash := range t.urisBySession[session] {
		t.removeHash(session, hash)
	}
}

func (t *subscriptionTable) removeHash(session sessionKey, hash uriHash) {
	uris := t.urisBySession[session]
	if _, exists := uris[hash]; !exists {
		return
	}
	delete(uris, hash)
	if len(uris) == 0 {
		delete(t.urisBySession, session)
		delete(t.sequenceBySession, session)
	}
	t.countByUser[session.user]--
	if t.countByUser[session.user] == 0 {
		delete(t.countByUser, session.user)
	}
}

func (t *subscriptionTable) findSubscribers(uri rawjson.Value) (sessions []sessionKey) {
	hash := sha256.Sum256(uri.Text())
	for session, uris := range t.urisBySession {
		if _, exists := uris[hash]; exists {
			sessions = append(sessions, session)
		}
	}
	return sessions
}

// removeSubscriptions deletes the subscriptions of the session that req ends.
func (d *duplexTransport) removeSubscriptions(req *Request) {
	key, _ := d.selectPoolMember(req)
	d.mu.Lock()
	c := d.sessions[key]
	d.mu.Unlock()
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pool.subscriptions.removeSession(req.getClientKey())
}
