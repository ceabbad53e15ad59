package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	maxLabelledUsers = 100_000
	maxBuckets       = 1_000_000 // full buckets are not stored
	// sweepInterval is the minimum time between two sweeps for expired entries.
	sweepInterval = 10 * time.Second
)

// memoryStore is the in-process Store. Labels and durable buckets are journaled to disk; tickets are not.
type memoryStore struct {
	*recordFiles

	log             *slog.Logger
	errorLogLimiter rate.Sometimes

	mu                 sync.Mutex
	lastSweep          time.Time
	labels             map[string]map[string]labelExpiry // by user, then label
	buckets            map[bucketID]bucketState
	bucketCountByOwner map[string]int
	tickets            map[string]*storedTicket

	checkpoint    checkpoint[memoryCheckpoint]
	labelJournal  journal[labelEntry]
	bucketJournal journal[bucketEntry]

	maxUsers, maxBuckets int
}

// A labelExpiry is the expiry of one label of one user.
type labelExpiry struct {
	expiresAt   time.Time
	journaledAt time.Time // the expiry in the journal; never before expiresAt
}

type bucketID [16]byte

type bucketState struct {
	fullAt      time.Time // when the bucket is full again
	journaledAt time.Time // fullAt in the journal; never before fullAt; zero unless the bucket is durable
	owner       string
}

type storedTicket struct {
	Ticket
	expiresAt time.Time
}

func openMemoryStore(directory string, log *slog.Logger, onLoss LossHandler) (*memoryStore, error) {
	s := &memoryStore{
		recordFiles: &recordFiles{directory: filepath.Join(directory, recordsDirectory), logger: log},
		log:         log, errorLogLimiter: rate.Sometimes{Interval: time.Second},
		labels: map[string]map[string]labelExpiry{}, buckets: map[bucketID]bucketState{},
		bucketCountByOwner: map[string]int{}, tickets: map[string]*storedTicket{},
		maxUsers: maxLabelledUsers, maxBuckets: maxBuckets,
	}
	return s, s.loadFiles(directory, onLoss)
}

// lockAndSweep locks s.mu and returns the current time. At most once per sweepInterval it deletes expired entries.
func (s *memoryStore) lockAndSweep() time.Time {
	s.mu.Lock()
	now := time.Now()
	if now.Sub(s.lastSweep) >= sweepInterval {
		s.lastSweep = now
		clear(s.bucketCountByOwner)
		for id, b := range s.buckets {
			if !b.fullAt.After(now) {
				delete(s.buckets, id)
			} else if b.owner != "" {
				s.bucketCountByOwner[b.owner]++
			}
		}
		maps.DeleteFunc(s.tickets, func(_ string, t *storedTicket) bool { return !t.expiresAt.After(now) })
		maps.DeleteFunc(s.labels, func(_ string, expiries map[string]labelExpiry) bool {
			maps.DeleteFunc(expiries, func(_ string, m labelExpiry) bool { return !m.expiresAt.After(now) })
			return len(expiries) == 0
		})
	}
	return now
}

func (s *memoryStore) logError(message string, err error) error {
	s.errorLogLimiter.Do(func() { s.log.Error(message, "error", err) })
	return err
}

func (s *memoryStore) setLabel(user, label string, m labelExpiry) {
	if s.labels[user] == nil {
		s.labels[user] = map[string]labelExpiry{}
	}
	s.labels[user][label] = m
}

// AddLabels implements Store. It calls fsync outside the lock, so that other callers are not blocked.
func (s *memoryStore) AddLabels(_ context.Context, user string, labels []string, window time.Duration) error {
	written, err := s.addLabels(user, labels, window)
	if err != nil || written == nil {
		return err
	}
	if err := written.Sync(); err != nil && !errors.Is(err, os.ErrClosed) { // if closed, a rewrite has synced the entry
		return s.logError("a label could not be flushed", err)
	}
	return nil
}

// addLabels updates the labels of user. It returns the journal file if it appended an entry, otherwise nil.
func (s *memoryStore) addLabels(user string, labels []string, window time.Duration) (written *os.File, _ error) {
	expiresAt := s.lockAndSweep().Add(window)
	defer s.mu.Unlock()
	if s.labels[user] == nil && len(s.labels) >= s.maxUsers {
		return nil, s.logError("too many users have labels", ErrFull)
	}
	for _, label := range labels {
		m := s.labels[user][label]
		if expiresAt.After(m.journaledAt) {
			// Journal a later expiry than required, so that most replies need no write.
			m.journaledAt = expiresAt.Add(window / 16)
			if err := s.labelJournal.appendEntry(labelEntry{user, label, m.journaledAt}); err != nil {
				return nil, s.logError("a label could not be saved", err)
			}
			written = s.labelJournal.file
		}
		if expiresAt.After(m.expiresAt) {
			m.expiresAt = expiresAt
		}
		s.setLabel(user, label, m)
	}
	return written, nil
}

func (s *memoryStore) GetLabels(_ context.Context, user string) (labels []string, _ error) {
	now := s.lockAndSweep()
	defer s.mu.Unlock()
	for label, m := range s.labels[user] {
		if m.expiresAt.After(now) {
			labels = append(labels, label)
		}
	}
	slices.Sort(labels)
	return labels, nil
}

func (b Bucket) computeID() bucketID {
	sum := sha256.Sum256([]byte(b.Key))
	return bucketID(sum[:])
}

// getRefillInterval returns the time in which b gains one token.
func (b Bucket) getRefillInterval() time.Duration { return b.Period / time.Duration(b.Calls) }

// AcquireToken implements Store with the generic cell rate algorithm, as acquireTokenScript does.
func (s *memoryStore) AcquireToken(_ context.Context, b Bucket) (time.Duration, error) {
	id := b.computeID()
	now := s.lockAndSweep()
	defer s.mu.Unlock()
	stored, exists := s.buckets[id]
	switch {
	case exists:
	case b.Owner != "" && s.bucketCountByOwner[b.Owner] >= b.Capacity:
		return 0, ErrOwnerFull
	case len(s.buckets) >= s.maxBuckets:
		return 0, s.logError("too many rate counters are in use", ErrFull)
	default:
		stored.owner = b.Owner
	}
	debt := max(stored.fullAt.Sub(now), 0)
	var cause error
	if lossDebt := s.bucketJournal.status.LostAt.Add(b.Period).Sub(now); b.isDurable() && lossDebt > 0 {
		debt, cause = max(debt, lossDebt), ErrCountersLost
	}
	debt += b.getRefillInterval()
	if debt > b.Period {
		return debt - b.Period, cause
	}
	stored.fullAt = now.Add(debt)
	if err := s.storeBucket(id, b, stored); err != nil {
		return 0, err
	}
	if !exists {
		s.bucketCountByOwner[b.Owner]++
	}
	return 0, nil
}

func (s *memoryStore) RefundToken(_ context.Context, b Bucket) error {
	id := b.computeID()
	s.lockAndSweep()
	defer s.mu.Unlock()
	stored, exists := s.buckets[id]
	if !exists {
		return nil
	}
	stored.fullAt = stored.fullAt.Add(-b.getRefillInterval())
	err := s.storeBucket(id, b, stored)
	// Refund in memory even if the journal write failed.
	s.buckets[id] = bucketState{stored.fullAt, s.buckets[id].journaledAt, stored.owner}
	return err
}

func (s *memoryStore) AddTicket(_ context.Context, t Ticket, capacity Capacity) ([]byte, error) {
	now := s.lockAndSweep()
	defer s.mu.Unlock()
	for key, other := range s.tickets {
		switch {
		case !other.expiresAt.After(now):
			delete(s.tickets, key)
		case key == t.Key:
			return other.Metadata, nil
		case other.Owner == t.Owner:
			capacity.PerOwner--
		}
	}
	if capacity.PerOwner < 1 || len(s.tickets) >= capacity.Total {
		return nil, ErrFull
	}
	s.tickets[t.Key] = &storedTicket{t, now.Add(t.TTL)}
	return t.Metadata, nil
}

func (s *memoryStore) getTicket(key string) Ticket {
	now := s.lockAndSweep()
	defer s.mu.Unlock()
	if t := s.tickets[key]; t != nil && t.expiresAt.After(now) {
		return t.Ticket
	}
	return Ticket{}
}

func (s *memoryStore) GetTicketMetadata(_ context.Context, key string) ([]byte, error) {
	return s.getTicket(key).Metadata, nil
}

func (s *memoryStore) GetTicketPayload(_ context.Context, key string) ([]byte, error) {
	return s.getTicket(key).Payload, nil
}

func (s *memoryStore) ListTicketMetadata(context.Context) (map[string][]byte, error) {
	now := s.lockAndSweep()
	defer s.mu.Unlock()
	metadataByKey := map[string][]byte{}
	for key, t := range s.tickets {
		if t.expiresAt.After(now) {
			metadataByKey[key] = t.Metadata
		}
	}
	return metadataByKey, nil
}

func (s *memoryStore) CompareAndSwapTicket(_ context.Context, old []byte, next Ticket) (bool, error) {
	now := s.lockAndSweep()
	defer s.mu.Unlock()
	t := s.tickets[next.Key]
	if t == nil || !t.expiresAt.After(now) || !bytes.Equal(t.Metadata, old) {
		return false, nil
	}
	t.Metadata, t.expiresAt = next.Metadata, now.Add(next.TTL)
	if next.Metadata == nil {
		delete(s.tickets, next.Key)
	}
	return true, nil
}

func (*memoryStore) Ping(context.Context) error { return nil }
