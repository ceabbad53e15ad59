// Package quota limits the resources that users hold concurrently, per user and in total. A Pool counts units and
// fails at its limit; a Budget counts memory and blocks at its limit.
package quota

import (
	"sync"

	"mcp-guardian/internal/chain"
)

// A Pool is a counting semaphore with a total and a per-user limit, for example of sessions or processes.
type Pool struct {
	total, perUser int

	mu     sync.Mutex
	used   int
	byUser map[string]int
}

// New returns a pool of total units, of which one verified user may hold perUser.
func New(total, perUser int) *Pool {
	return &Pool{total: total, perUser: perUser, byUser: map[string]int{}}
}

// An Account acquires and releases units of a Pool for one user.
type Account struct {
	pool *Pool
	user *chain.User
}

// GetAccount returns the account of user. All unauthenticated callers share the anonymous user, so only the total
// limit applies to it.
func (p *Pool) GetAccount(user *chain.User) Account { return Account{p, user} }

// TryAcquire acquires n units. It returns false, and acquires none, if that would exceed a limit.
func (a Account) TryAcquire(n int) bool {
	p := a.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.byUser[a.user.Key] + n
	if p.used+n > p.total || held > p.perUser && a.user.IsVerified() {
		return false
	}
	p.addUsage(a.user.Key, n)
	return true
}

// Release returns n units.
func (a Account) Release(n int) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.pool.addUsage(a.user.Key, -n)
}

func (p *Pool) addUsage(user string, n int) {
	p.used += n
	p.byUser[user] += n
	if p.byUser[user] == 0 {
		delete(p.byUser, user)
	}
}

// Used returns the number of acquired units.
func (p *Pool) Used() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}
