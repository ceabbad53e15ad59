package aggregate

import (
	"slices"
	"strconv"
	"testing"

	"mcp-guardian/internal/chain"
)

func addTestSession(cache *sessionCache, user *chain.User, id string) *session {
	return cache.findOrAddSession(user, new(Aggregator).newSession(sessionKey{userKey: user.Key, id: id}, clientProfile{}))
}

func TestSessionCacheEvictsOnlyTheUsersOwnSessions(t *testing.T) {
	cache := newSessionCache(4, 2)
	alice, bob := &chain.User{Key: "alice", Issuer: "issuer"}, &chain.User{Key: "bob", Issuer: "issuer"}
	idle, active := addTestSession(cache, alice, "idle"), addTestSession(cache, bob, "active")
	var latest *session
	for i := range 10 {
		cache.findSession(active.key)
		latest = addTestSession(cache, bob, strconv.Itoa(i))
	}
	if sessions := cache.listSessions(); !slices.Equal(sessions, []*session{idle, active, latest}) {
		t.Errorf("got %d sessions, expected idle, active and latest", len(sessions))
	}
	for i := range 10 {
		addTestSession(cache, chain.NewAnonymousUser(), strconv.Itoa(i))
	}
	if cache.all.Len() != 4 || len(cache.byKey) != 4 || len(cache.byUser) != 1 {
		t.Errorf("got %d sessions, %d keys and %d users, expected 4, 4 and 1", cache.all.Len(), len(cache.byKey), len(cache.byUser))
	}
}

func TestEvictedListingSessionKeepsItsStateUntilItsLastRequestEnds(t *testing.T) {
	cache, user := newSessionCache(1, 1), chain.NewAnonymousUser()
	listing := addTestSession(cache, user, "first")
	listing.getMemberState("db")
	listing.useCount.Add(1)
	addTestSession(cache, user, "second")
	if len(listing.members) != 1 {
		t.Error("eviction cleared the members during a request")
	}
	listing.endRequest()
	if len(listing.members) != 0 {
		t.Error("the members remain after the last request")
	}
}
