package bearer

import (
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Limits of a Cache. When either is exceeded, the least recently used entry is evicted.
const (
	maxCachedTokens = 20_000
	maxCachedBytes  = 32 << 20
)

// A Cache is an LRU cache keyed by token. It is safe for concurrent use.
type Cache[V any] struct {
	mu      sync.Mutex
	entries *simplelru.LRU[string, cacheEntry[V]]
	bytes   int
}

type cacheEntry[V any] struct {
	value V
	size  int
}

// NewCache returns an empty cache.
func NewCache[V any]() *Cache[V] {
	c := &Cache[V]{}
	// NewLRU fails only for a size below 1.
	c.entries, _ = simplelru.NewLRU(maxCachedTokens, func(_ string, e cacheEntry[V]) { c.bytes -= e.size })
	return c
}

// Get returns the value stored for token, and whether there is one.
func (c *Cache[V]) Get(token string) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(token)
	return e.value, ok
}

// Put stores value for token. size is the memory that value retains, in bytes.
func (c *Cache[V]) Put(token string, value V, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(token)
	size += len(token)
	c.entries.Add(strings.Clone(token), cacheEntry[V]{value, size}) // a substring would retain the whole header
	for c.bytes += size; c.bytes > maxCachedBytes; {
		c.entries.RemoveOldest()
	}
}
