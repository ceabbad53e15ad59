package upstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

var errNoProcess = NewLimitError("server processes", "processes")

const (
	// A process that holds state may be evicted once it has been idle for idle-timeout
	// divided by one of these, depending on whether its client has a stream open.
	idleDivisorWithoutListener = 60
	idleDivisorWithListener    = 10
	// maxEvictionAttempts bounds the retries of a caller whose freed slot others take first.
	maxEvictionAttempts = 16
	refusalLogInterval  = time.Second
	// evictionPollInterval is how often a request of an aggregated endpoint looks for an idle process.
	evictionPollInterval = 25 * time.Millisecond
)

// An evictionCost orders idle processes: the lowest is evicted first.
type evictionCost int

const (
	costStateless evictionCost = iota
	costShared                 // many users would wait for its restart
	costStateful
	costStatefulWithListener
	costNotEvictable
)

type evictionCandidate struct {
	session  *duplexSession
	cost     evictionCost
	lastUsed time.Time
}

// dialWithEviction opens a connection. Many clients never end their sessions, so at limits.processes it evicts an
// idle process and retries. The session of an evicted process remains valid.
//
// The lists of an aggregated endpoint start many processes at once, which are soon idle. Its requests wait for one
// for half of limits.member-timeout, so that a list still reports the limit and not a timeout.
func (c *duplexSession) dialWithEviction(ctx context.Context, req *Request) (connection, error) {
	req.User = c.user
	attemptCount, deadline := 0, time.Now().Add(c.transport.Limits.MemberTimeout/2)
	conn, err := backoff.Retry(ctx, func() (connection, error) {
		conn, err := c.transport.dial(ctx, req)
		if !errors.Is(err, errNoProcess) {
			return conn, backoff.Permanent(err)
		}
		attemptCount++
		if ctx.Err() == nil && (attemptCount > maxEvictionAttempts || !c.transport.freeProcessSlot(c.user)) {
			if req.IsForEndpoint && time.Now().Before(deadline) && !c.transport.isFullOfStatefulProcesses(c.user) {
				attemptCount = 0
				return nil, backoff.RetryAfter(evictionPollInterval, err)
			}
			c.transport.logRefusal("limits.processes or limits.processes-per-user is reached and no process is idle",
				c.transport.cfg.ID, nil)
			return nil, backoff.Permanent(err)
		}
		return nil, err
	}, backoff.WithBackOff(&backoff.ZeroBackOff{})) // freeProcessSlot has already waited for the exit
	return conn, backoff.LastError(err)
}

// freeProcessSlot ends an idle process, or waits for one that is exiting, and reports whether there was one.
// If user is at limits.processes-per-user, only their own processes qualify.
func (s *Resources) freeProcessSlot(user *chain.User) bool {
	all, own := map[connection]*duplexSession{}, map[connection]*duplexSession{}
	for key, value := range s.runningProcesses.Range {
		conn, c := key.(connection), value.(*duplexSession)
		all[conn] = c
		if c.user.Key == user.Key {
			own[conn] = c
		}
	}
	if user.IsVerified() && len(own) >= s.Limits.ProcessesPerUser {
		all = own
	}
	var candidates []evictionCandidate
	var exiting connection
	for conn, c := range all {
		c.mu.Lock()
		if c.conn != conn {
			exiting = conn
		} else if cost := c.computeEvictionCost(); cost != costNotEvictable {
			candidates = append(candidates, evictionCandidate{c, cost, c.lastUsed})
		}
		c.mu.Unlock()
	}
	slices.SortFunc(candidates, func(a, b evictionCandidate) int {
		return cmp.Or(cmp.Compare(a.cost, b.cost), a.lastUsed.Compare(b.lastUsed))
	})
	for _, candidate := range candidates {
		if candidate.session.evictIfIdle() {
			return true
		}
	}
	if exiting != nil {
		exiting.close()
	}
	return exiting != nil
}

// isFullOfStatefulProcesses reports whether the processes that hold state alone reach a limit for user.
func (s *Resources) isFullOfStatefulProcesses(user *chain.User) bool {
	totalCount, ownCount := 0, 0
	for _, value := range s.runningProcesses.Range {
		c := value.(*duplexSession)
		c.mu.Lock()
		if c.isStateful() {
			totalCount++
			if c.user.Key == user.Key {
				ownCount++
			}
		}
		c.mu.Unlock()
	}
	return totalCount >= s.Limits.Processes || user.IsVerified() && ownCount >= s.Limits.ProcessesPerUser
}

// isStateful reports whether a client would lose state with the connection. c.mu must be held.
func (c *duplexSession) isStateful() bool {
	return c.hasSubscriptionsOrTasks || len(c.ownership.servedKeys) > 0
}

// computeEvictionCost returns the cost of closing the connection now. c.mu must be held.
func (c *duplexSession) computeEvictionCost() evictionCost {
	if c.conn == nil || len(c.requests) > 0 || c.senderCount.Load() > 0 {
		return costNotEvictable
	}
	cfg, hasListener, isStateful := c.transport.cfg, c.hasListener(), c.isStateful()
	switch idleTime := time.Since(c.lastUsed); {
	case !isStateful && cfg.Isolation == config.IsolationShared:
		return costShared
	case !isStateful:
		return costStateless
	case !hasListener && idleTime > cfg.IdleTimeout/idleDivisorWithoutListener:
		return costStateful
	case !c.hasSubscriptionsOrTasks && idleTime > cfg.IdleTimeout/idleDivisorWithListener:
		return costStatefulWithListener
	}
	return costNotEvictable
}

// evictIfIdle ends the process if it is still evictable, and returns once it has exited.
func (c *duplexSession) evictIfIdle() bool {
	c.mu.Lock()
	conn := c.conn
	if c.computeEvictionCost() == costNotEvictable {
		c.mu.Unlock()
		return false
	}
	c.recordEndReason(reasonEvicted)
	c.closeConnection(errClosed)
	c.mu.Unlock()
	conn.close()
	c.transport.runningProcesses.Delete(conn)
	return true
}

// CountProcessesByServer returns the number of processes of each server that has any.
func (s *Resources) CountProcessesByServer() map[string]float64 {
	counts := map[string]float64{}
	for _, value := range s.runningProcesses.Range {
		counts[value.(*duplexSession).transport.cfg.ID]++
	}
	return counts
}

// A refusalLog limits the log lines about refused calls to one per refusalLogInterval.
type refusalLog struct {
	throttle rate.Sometimes
	total    atomic.Int64
}

// logRefusal logs why a call got no process or session. cause may be nil.
func (s *Resources) logRefusal(reason, serverID string, cause error) {
	total := s.refusals.total.Add(1)
	s.refusals.throttle.Do(func() {
		attributes := []any{"server", serverID, "reason", reason, "refusals_since_start", total}
		if cause != nil {
			attributes = append(attributes, "error", cause)
		}
		s.Log.Warn("a call was refused", attributes...)
	})
}
