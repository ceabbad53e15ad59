// Package statetest holds the tests that every state.Store must pass.
package statetest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/state"
)

const (
	shortDuration = 50 * time.Millisecond
	longDuration  = time.Hour
)

// Run runs the tests. open returns an empty store, and a function that opens
// it again as a restarted gateway would.
func Run(t *testing.T, open func(*testing.T) (state.Store, func() state.Store)) {
	for name, test := range map[string]func(storeSuite){
		"labels are per user and expire individually":     storeSuite.testLabelExpiry,
		"labels persist across a restart":                 storeSuite.testLabelsAfterRestart,
		"counters persist across a restart":               storeSuite.testCountersAfterRestart,
		"concurrent callers acquire exactly Calls tokens": storeSuite.testConcurrentAcquire,
		"a token is available after the returned wait":    storeSuite.testBucketRefill,
		"refunds do not exceed the bucket size":           storeSuite.testTokenRefund,
		"bucket capacity is per owner":                    storeSuite.testBucketOwnerCapacity,
		"exactly one concurrent add or swap succeeds":     storeSuite.testConcurrentTicketUpdates,
		"tickets are limited per owner and in total":      storeSuite.testTicketCapacity,
		"a ticket expires, unless a swap extends its TTL": storeSuite.testTicketExpiry,
		"exactly one concurrent record update succeeds":   storeSuite.testConcurrentRecordUpdates,
		"records are limited per kind and owner":          storeSuite.testRecordCapacity,
		"an expired record frees its capacity":            storeSuite.testRecordExpiry,
		"records survive a restart and a key rotation":    storeSuite.testRecordsAfterKeyRotation,
		"a record of a later version is refused":          storeSuite.testLaterRecordVersion,
	} {
		t.Run(name, func(t *testing.T) {
			store, reopen := open(t)
			test(storeSuite{t, store, reopen})
		})
	}
}

type storeSuite struct {
	*testing.T
	store  state.Store
	reopen func() state.Store
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (s storeSuite) addLabels(user string, window time.Duration, labels ...string) {
	if err := s.store.AddLabels(s.Context(), user, labels, window); err != nil {
		s.Fatal(err)
	}
}

func (s storeSuite) hasLabels(user string, labels ...string) bool {
	return slices.Equal(must(s.store.GetLabels(s.Context(), user)), labels)
}

func (s storeSuite) waitUntil(description string, condition func() bool) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("timed out waiting for %s", description)
		}
	}
}

// countConcurrentSuccesses runs attempt n times concurrently and returns the number of true results.
func countConcurrentSuccesses(n int, attempt func(i int) bool) int {
	var successCount atomic.Int64
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() {
			if attempt(i) {
				successCount.Add(1)
			}
		})
	}
	group.Wait()
	return int(successCount.Load())
}

func (s storeSuite) testLabelExpiry() {
	s.addLabels("alice", longDuration, "untrusted", "confidential")
	s.addLabels("alice", shortDuration, "pii", "confidential") // a shorter window does not shorten the expiry
	s.waitUntil("pii to expire", func() bool { return s.hasLabels("alice", "confidential", "untrusted") })
	if !s.hasLabels("bob") {
		s.Error("bob has labels")
	}
}

func (s storeSuite) testLabelsAfterRestart() {
	const user = "https://issuer\x00ü \"x\"\n"
	s.addLabels(user, longDuration, "confidential")
	s.addLabels(user, shortDuration, "pii")
	s.store = s.reopen()
	s.waitUntil("only the lasting label", func() bool { return s.hasLabels(user, "confidential") })
}

func (s storeSuite) acquireToken(b state.Bucket) time.Duration {
	return must(s.store.AcquireToken(s.Context(), b))
}

func (s storeSuite) testCountersAfterRestart() {
	b := state.Bucket{Key: "a", Calls: 100, Period: 100 * longDuration}
	countConcurrentSuccesses(41, func(int) bool { return s.acquireToken(b) == 0 })
	if err := errors.Join(s.store.RefundToken(s.Context(), b), s.store.Close()); err != nil {
		s.Fatal(err)
	}
	s.store = s.reopen()
	if n := countConcurrentSuccesses(100, func(int) bool { return s.acquireToken(b) == 0 }); n != 60 {
		s.Errorf("%d calls were admitted, expected 60", n)
	}
}

func (s storeSuite) testConcurrentAcquire() {
	b := state.Bucket{Key: "a", Calls: 100, Period: 100 * longDuration}
	if n := countConcurrentSuccesses(300, func(int) bool { return s.acquireToken(b) == 0 }); n != 100 {
		s.Errorf("%d calls were admitted", n)
	}
	if wait := s.acquireToken(b); wait > longDuration || wait < longDuration-time.Minute {
		s.Errorf("the wait is %v; refused calls must not add to it", wait)
	}
	if b.Key = "b"; s.acquireToken(b) != 0 {
		s.Error("another bucket is empty")
	}
}

func (s storeSuite) testBucketRefill() {
	b := state.Bucket{Key: "a", Calls: 3, Period: 3 * shortDuration}
	var wait time.Duration
	s.waitUntil("the bucket to empty", func() bool { wait = s.acquireToken(b); return wait > 0 })
	if time.Sleep(wait + time.Millisecond); wait > shortDuration || s.acquireToken(b) != 0 {
		s.Errorf("a call was refused after the %v that it was told to wait", wait)
	}
}

func (s storeSuite) testTokenRefund() {
	for _, calls := range []int{1, 3} {
		b := state.Bucket{Key: fmt.Sprint(calls), Calls: calls, Period: longDuration}
		s.acquireToken(b)
		if err := errors.Join(s.store.RefundToken(s.Context(), b), s.store.RefundToken(s.Context(), b)); err != nil {
			s.Fatal(err)
		}
		if n := countConcurrentSuccesses(10, func(int) bool { return s.acquireToken(b) == 0 }); n != calls {
			s.Errorf("%d calls of %d were admitted", n, calls)
		}
	}
}

func (s storeSuite) testBucketOwnerCapacity() {
	acquireToken := func(key, owner string) error {
		wait, err := s.store.AcquireToken(s.Context(), state.Bucket{Key: key, Calls: 2, Period: longDuration, Owner: owner, Capacity: 2})
		if wait > 0 {
			s.Errorf("%s is empty for %s", key, owner)
		}
		return err
	}
	got := []error{
		acquireToken("1", "a"), acquireToken("2", "a"), acquireToken("3", "a"), acquireToken("3", "a"),
		acquireToken("1", "a"), acquireToken("3", "b"), acquireToken("3", "a"),
	}
	if expected := []error{nil, nil, state.ErrOwnerFull, state.ErrOwnerFull, nil, nil, nil}; !slices.Equal(got, expected) {
		s.Errorf("got %v, expected %v", got, expected)
	}
}

var largeCapacity = state.Capacity{Total: 100, PerOwner: 100}

func newTicket(key, owner string, ttl time.Duration) state.Ticket {
	return state.Ticket{Key: key, Owner: owner, Metadata: []byte("note " + key), Payload: []byte("\x00\xff" + key), TTL: ttl}
}

func (s storeSuite) testConcurrentTicketUpdates() {
	ctx := s.Context()
	if n := countConcurrentSuccesses(20, func(i int) bool {
		t := newTicket("k", "alice", longDuration)
		t.Metadata = fmt.Append(nil, i)
		return bytes.Equal(must(s.store.AddTicket(ctx, t, largeCapacity)), t.Metadata)
	}); n != 1 {
		s.Fatalf("%d added it", n)
	}
	next := newTicket("k", "alice", longDuration)
	for _, metadata := range [][]byte{[]byte("approved"), nil} {
		if got := must(s.store.GetTicketPayload(ctx, "k")); string(got) != "\x00\xffk" {
			s.Errorf("the payload is %q", got)
		}
		old := must(s.store.GetTicketMetadata(ctx, "k"))
		next.Metadata = metadata
		if n := countConcurrentSuccesses(20, func(int) bool { return must(s.store.CompareAndSwapTicket(ctx, old, next)) }); n != 1 {
			s.Fatalf("%d swapped it for %q", n, metadata)
		}
	}
	if must(s.store.GetTicketMetadata(ctx, "k")) != nil || must(s.store.GetTicketPayload(ctx, "k")) != nil ||
		len(must(s.store.ListTicketMetadata(ctx))) > 0 {
		s.Error("a removed ticket is still there")
	}
}

func (s storeSuite) testTicketCapacity() {
	addTicket := func(key, owner string) error {
		_, err := s.store.AddTicket(s.Context(), newTicket(key, owner, longDuration), state.Capacity{Total: 3, PerOwner: 2})
		return err
	}
	got := []error{
		addTicket("a1", "a"), addTicket("a2", "a"), addTicket("a3", "a"),
		addTicket("b1", "b"), addTicket("b2", "b"), addTicket("a1", "a"),
	}
	if expected := []error{nil, nil, state.ErrFull, nil, state.ErrFull, nil}; !slices.Equal(got, expected) {
		s.Errorf("got %v, expected %v", got, expected)
	}
	must(s.store.CompareAndSwapTicket(s.Context(), []byte("note a1"), state.Ticket{Key: "a1", Owner: "a"}))
	if err := addTicket("a3", "a"); err != nil {
		s.Errorf("a removed ticket still counts against the capacity: %v", err)
	}
}

func (s storeSuite) testTicketExpiry() {
	ctx, capacity := s.Context(), state.Capacity{Total: 2, PerOwner: 2}
	extended, expiring := newTicket("kept", "a", 10*shortDuration), newTicket("lost", "a", 10*shortDuration)
	s.waitUntil("a swap within the first TTL", func() bool {
		must(s.store.AddTicket(ctx, extended, capacity))
		return must(s.store.CompareAndSwapTicket(ctx, extended.Metadata, newTicket("kept", "a", longDuration)))
	})
	must(s.store.AddTicket(ctx, expiring, capacity))
	s.waitUntil("the ticket to expire", func() bool { return must(s.store.GetTicketMetadata(ctx, "lost")) == nil })
	if metadataByKey := must(s.store.ListTicketMetadata(ctx)); len(metadataByKey) != 1 || string(metadataByKey["kept"]) != "note kept" {
		s.Errorf("the metadata is %q", metadataByKey)
	}
	if must(s.store.CompareAndSwapTicket(ctx, expiring.Metadata, expiring)) {
		s.Error("an expired ticket was swapped")
	}
	must(s.store.AddTicket(ctx, newTicket("next", "a", longDuration), capacity))
}
