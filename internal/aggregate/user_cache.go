package aggregate

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mcp-guardian/internal/chain"
)

// A userCache is an LRU cache of weighted values, with a total and a per-user limit on their weight. A verified user
// at the per-user limit evicts only their own values. A key belongs to one user.
type userCache[K comparable, V any] struct {
	totalLimit, userLimit int

	mu     sync.Mutex
	all    *simplelru.LRU[K, weightedValue[K, V]]
	weight int
	byUser map[string]*userUsage[K]
}

type weightedValue[K comparable, V any] struct {
	value  V
	weight int
	usage  *userUsage[K]
}

type userUsage[K comparable] struct {
	userKey string
	keys    *simplelru.LRU[K, struct{}]
	weight  int
}

func newUserCache[K comparable, V any](totalLimit, userLimit int) *userCache[K, V] {
	c := &userCache[K, V]{totalLimit: totalLimit, userLimit: userLimit, byUser: map[string]*userUsage[K]{}}
	c.all, _ = simplelru.NewLRU(math.MaxInt, c.releaseWeight) // fails only for a size below 1
	return c
}

// releaseWeight is called, with c.mu held, for each value that leaves c.all.
func (c *userCache[K, V]) releaseWeight(key K, removed weightedValue[K, V]) {
	c.weight -= removed.weight
	removed.usage.weight -= removed.weight
	removed.usage.keys.Remove(key)
	if removed.usage.keys.Len() == 0 {
		delete(c.byUser, removed.usage.userKey)
	}
}

// findValue returns the value for key, and marks it as recently used.
func (c *userCache[K, V]) findValue(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, found := c.all.Get(key)
	if found {
		cached.usage.keys.Get(key)
	}
	return cached.value, found
}

// putValue replaces the value for key. A value whose weight alone exceeds a limit is not stored.
func (c *userCache[K, V]) putValue(user *chain.User, key K, value V, weight int) {
	userLimit := c.totalLimit
	if user.IsVerified() {
		userLimit = min(c.userLimit, c.totalLimit)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all.Remove(key)
	if weight > userLimit {
		return
	}
	usage := c.byUser[user.Key]
	if usage == nil {
		usage = &userUsage[K]{userKey: user.Key}
		usage.keys, _ = simplelru.NewLRU[K, struct{}](math.MaxInt, nil)
		c.byUser[user.Key] = usage
	}
	c.all.Add(key, weightedValue[K, V]{value, weight, usage})
	usage.keys.Add(key, struct{}{})
	c.weight, usage.weight = c.weight+weight, usage.weight+weight
	for usage.weight > userLimit {
		oldest, _, _ := usage.keys.GetOldest()
		c.all.Remove(oldest)
	}
	for c.weight > c.totalLimit {
		c.all.RemoveOldest()
	}
}
