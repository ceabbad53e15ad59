package aggregate

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mcp-guardian/internal/chain"
)

// A sessionCache is an LRU cache of sessions with a total and a per-user limit. A verified user at the per-user
// limit evicts only their own sessions. All unauthenticated callers share one user, so only the total applies to it.
type sessionCache struct {
	totalLimit, userLimit int

	mu     sync.Mutex
	all    *sessionLRU
	byUser map[string]*sessionLRU
	byKey  map[sessionKey]*session
}

type sessionLRU = simplelru.LRU[*session, struct{}]

func newSessionLRU(size int) *sessionLRU {
	sessions, _ := simplelru.NewLRU[*session, struct{}](size, nil) // fails only for a size below 1
	return sessions
}

func newSessionCache(totalLimit, userLimit int) *sessionCache {
	return &sessionCache{
		totalLimit: totalLimit, userLimit: userLimit,
		all: newSessionLRU(totalLimit), byUser: map[string]*sessionLRU{}, byKey: map[sessionKey]*session{},
	}
}

// findSession returns the session with key and marks it as recently used, or returns nil.
func (c *sessionCache) findSession(key sessionKey) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byKey[key]
	if s != nil {
		c.markUsed(s)
	}
	return s
}

// findOrAddSession returns the cached session with the key of s, and adds s if there is none.
func (c *sessionCache) findOrAddSession(user *chain.User, s *session) *session {
	c.mu.Lock()
	if cached := c.byKey[s.key]; cached != nil {
		s = cached
	}
	evicted := c.addLocked(user, s)
	c.mu.Unlock()
	evicted.closeIfUnused()
	return s
}

// refreshSession marks s as recently used. It adds an evicted s again, even if another session now has its key.
func (c *sessionCache) refreshSession(user *chain.User, s *session) {
	c.mu.Lock()
	evicted := c.addLocked(user, s)
	c.mu.Unlock()
	evicted.closeIfUnused()
}

func (c *sessionCache) removeSession(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(s)
}

func (c *sessionCache) listSessions() []*session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.all.Keys()
}

// markUsed reports whether s is cached, and makes it the most recently used session if so. c.mu must be held.
func (c *sessionCache) markUsed(s *session) bool {
	_, isCached := c.all.Get(s)
	if isCached {
		c.byUser[s.key.userKey].Get(s)
	}
	return isCached
}

// addLocked makes s the most recently used session, and returns the session that it evicts, or nil.
func (c *sessionCache) addLocked(user *chain.User, s *session) (evicted *session) {
	if c.markUsed(s) {
		return nil
	}
	userKey := s.key.userKey
	if own := c.byUser[userKey]; own != nil && own.Len() >= c.userLimit && user.IsVerified() {
		evicted, _, _ = own.GetOldest()
	} else if c.all.Len() >= c.totalLimit {
		evicted, _, _ = c.all.GetOldest()
	}
	c.removeLocked(evicted)
	if c.byUser[userKey] == nil {
		c.byUser[userKey] = newSessionLRU(c.totalLimit)
	}
	c.all.Add(s, struct{}{})
	c.byUser[userKey].Add(s, struct{}{})
	if c.byKey[s.key] == nil {
		c.byKey[s.key] = s
	}
	s.isEvicted.Store(false)
	return evicted
}

// removeLocked removes s, which may be nil.
func (c *sessionCache) removeLocked(s *session) {
	if !c.all.Remove(s) {
		return
	}
	own := c.byUser[s.key.userKey]
	own.Remove(s)
	if own.Len() == 0 {
		delete(c.byUser, s.key.userKey)
	}
	if c.byKey[s.key] == s {
		delete(c.byKey, s.key)
	}
	s.isEvicted.Store(true)
}
