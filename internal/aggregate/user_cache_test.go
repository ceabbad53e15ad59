package aggregate

import (
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/chain"
)

func TestUserAtTheLimitEvictsOnlyOwnValues(t *testing.T) {
	cache := newUserCache[int, int](10, 4)
	alice, bob := &chain.User{Key: "alice", Issuer: "issuer"}, &chain.User{Key: "bob", Issuer: "issuer"}
	cache.putValue(alice, -1, 0, 4)
	for key := range 100 {
		cache.putValue(bob, key, 0, 2)
	}
	for key, expected := range map[int]bool{-1: true, 97: false, 98: true, 99: true} {
		if _, found := cache.findValue(key); found != expected {
			t.Errorf("key %d: found is %v, expected %v", key, found, expected)
		}
	}
}

func TestUserCacheStaysWithinItsLimits(t *testing.T) {
	const totalLimit, userLimit, keyCount = 10, 6, 12
	users := []*chain.User{{Key: "a", Issuer: "issuer"}, {Key: "b", Issuer: "issuer"}, {Key: "c", Issuer: "issuer"}}
	rapid.Check(t, func(t *rapid.T) {
		cache := newUserCache[int, int](totalLimit, userLimit)
		for range 30 {
			key, weight := rapid.IntRange(0, keyCount-1).Draw(t, "key"), rapid.IntRange(1, 8).Draw(t, "weight")
			cache.putValue(users[key%len(users)], key, weight, weight)
			if _, found := cache.findValue(key); found != (weight <= userLimit) {
				t.Fatalf("a value of weight %d: found is %v", weight, found)
			}
			var weights [3]int
			for key := range keyCount {
				stored, _ := cache.findValue(key)
				weights[key%len(users)] += stored
			}
			if max(weights[0], weights[1], weights[2]) > userLimit || weights[0]+weights[1]+weights[2] > totalLimit {
				t.Fatalf("the users hold the weights %v", weights)
			}
		}
	})
}
