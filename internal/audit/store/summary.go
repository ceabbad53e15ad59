package store

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
)

const (
	// summaryPeriod is how long a summary counts calls before it is appended to the log.
	summaryPeriod = time.Minute
	// Past maxUserSummaries open summaries, a user's further calls are grouped by outcome only.
	maxUserSummaries = 16
	// Past maxSummaries open summaries in total, further calls are grouped by outcome across users.
	maxSummaries = 4096
)

// A summaryKey holds the fields that all calls in one summary share.
type summaryKey struct {
	userKey                       string
	outcome                       chain.Outcome
	forwarded, policyBlocked      bool
	address, server, method, tool string
	rule                          audit.Rule
}

// A callSummary counts calls that get no record of their own.
type callSummary struct {
	record   audit.Record // guarded by summaryTable.mu
	openedAt time.Time
	changed  bool  // record.Count differs from the journal's copy
	entry    entry // used by flushSummaries only
}

// A summaryTable holds the open summaries. Its lock may be taken while Log.mu is held.
type summaryTable struct {
	mu          sync.Mutex
	open        map[summaryKey]*callSummary
	countByUser map[string]int // the number of open summaries, by user key
	totalCalls  uint64         // counted since the start
}

// countInSummary counts the call that r describes in place of recording it.
func (l *Log) countInSummary(userKey string, r *audit.Record) {
	t := &l.summaries
	t.mu.Lock()
	defer t.mu.Unlock()
	key := t.selectKey(userKey, r)
	s := t.open[key]
	if s == nil {
		s = &callSummary{openedAt: time.Now(), record: audit.Record{
			ID: l.newID(), Kind: audit.KindSummary, Replica: l.replica, Timestamp: r.Timestamp,
			Outcome: key.outcome, Forwarded: key.forwarded, PolicyBlocked: key.policyBlocked, PolicyRule: key.rule,
			ClientAddress: key.address, ServerID: key.server, Method: key.method, Tool: key.tool,
		}}
		if key.userKey != "" {
			s.record.UserID, s.record.UserVerified = r.UserID, r.UserVerified
			s.record.Issuer, s.record.Subject, s.record.Roles = r.Issuer, r.Subject, r.Roles
		}
		t.open[key] = s
		t.countByUser[key.userKey]++
	}
	if s.record.UserID != r.UserID && !s.record.UserVerified && key.userKey != "" {
		s.record.UserID = chain.NewAnonymousUser().ID // the calls claimed different X-User-Id values
	}
	s.record.Count++
	s.record.DurationMs = max(s.record.DurationMs, r.Timestamp.Sub(s.record.Timestamp).Milliseconds())
	s.changed = true
	t.totalCalls++
}

// selectKey returns the most specific key that is open or within the bounds. The caller holds t.mu.
func (t *summaryTable) selectKey(userKey string, r *audit.Record) summaryKey {
	key := summaryKey{
		userKey: userKey, outcome: r.Outcome, forwarded: r.Forwarded, policyBlocked: r.PolicyBlocked,
		address: r.ClientAddress, server: r.ServerID, method: r.Method, tool: r.Tool, rule: r.PolicyRule,
	}
	hasCapacity := len(t.open) < maxSummaries
	if t.open[key] != nil || hasCapacity && t.countByUser[userKey] < maxUserSummaries {
		return key
	}
	key = summaryKey{userKey: userKey, outcome: r.Outcome, forwarded: r.Forwarded, policyBlocked: r.PolicyBlocked}
	if t.open[key] == nil && !hasCapacity {
		key.userKey = ""
	}
	return key
}

// getCallCounts returns the number of calls in open summaries, and the number counted since the start.
func (t *summaryTable) getCallCounts() (pending, total uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.open {
		pending += uint64(s.record.Count)
	}
	return pending, t.totalCalls
}

// collectEntries removes the summaries opened no later than cutoff and returns them as closed, the oldest
// first. It returns the remaining summaries whose count has changed as updated.
func (t *summaryTable) collectEntries(cutoff time.Time) (closed, updated []*entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, s := range t.open {
		s.entry.record = s.record
		if !s.openedAt.After(cutoff) {
			closed = append(closed, &s.entry)
			delete(t.open, key)
			t.countByUser[key.userKey]--
			if t.countByUser[key.userKey] == 0 {
				delete(t.countByUser, key.userKey)
			}
		} else if s.changed {
			updated = append(updated, &s.entry)
		}
		s.changed = false
	}
	slices.SortFunc(closed, func(a, b *entry) int { return a.record.Timestamp.Compare(b.record.Timestamp) })
	return closed, updated
}

// flushSummaries appends the summaries that are at least minAge old to the log, and writes the counts of
// the others to the journal, from which a restart recovers them. While the log is unwritable they stay open.
func (l *Log) flushSummaries(minAge time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writeErr != nil {
		return
	}
	closed, updated := l.summaries.collectEntries(time.Now().Add(-minAge))
	for _, e := range slices.Concat(closed, updated) {
		e.record.Detail = fmt.Sprintf("%d more requests were counted and not recorded individually", e.record.Count)
		e.body = e.record.AppendBody(e.body[:0])
		e.journalBody = e.body
	}
	for _, e := range updated {
		if e.call == nil {
			e.call = new(chain.Call) // only its identity is used, as the key in journal.openCalls
		}
	}
	// After a failure, l.writeErr holds the error and the counts remain in memory.
	if len(closed) > 0 {
		_ = l.writeOrBuffer(closed...)
	}
	if len(updated) > 0 {
		_ = l.writeJournal(updated...)
	}
}
