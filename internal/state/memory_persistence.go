package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// The files of the in-process store, in the data-dir.
const (
	labelsFile     = "labels.jsonl"
	limitsFile     = "limits.jsonl"
	checkpointFile = "state-checkpoint.json"
	// markerFile is empty, and records that checkpointFile exists. It is kept with the audit log, so that a log
	// without the other state files shows that they were lost.
	markerFile = "audit/state/has-state-checkpoint"
)

type memoryCheckpoint struct {
	Labels journalStatus `json:"labels"`
	Limits journalStatus `json:"limits"`
}

type labelEntry struct {
	User  string    `json:"user"`
	Label string    `json:"label"`
	Until time.Time `json:"until"`
}

type bucketEntry struct {
	ID    []byte    `json:"bucket"`
	Owner string    `json:"owner,omitempty"`
	Full  time.Time `json:"full"`
}

// loadFiles restores the labels and buckets in directory, and calls onLoss for each journal that is damaged.
func (s *memoryStore) loadFiles(directory string, onLoss LossHandler) error {
	s.checkpoint.path = filepath.Join(directory, checkpointFile)
	s.labelJournal = journal[labelEntry]{
		path: filepath.Join(directory, labelsFile), format: "mcp-guardian labels",
		status: &s.checkpoint.value.Labels, saveCheckpoint: s.checkpoint.saveFile, entries: s.yieldLabels,
	}
	s.bucketJournal = journal[bucketEntry]{
		path: filepath.Join(directory, limitsFile), format: "mcp-guardian limits",
		status: &s.checkpoint.value.Limits, saveCheckpoint: s.checkpoint.saveFile, entries: s.yieldBuckets,
	}
	hasCheckpoint, checkpointErr := s.checkpoint.loadFile()
	if checkpointErr != nil && !errors.Is(checkpointErr, errCorrupt) {
		return checkpointErr
	}
	markerPath := filepath.Join(directory, markerFile)
	_, markerErr := os.Stat(markerPath)
	if markerErr == nil && !hasCheckpoint {
		checkpointErr = fmt.Errorf("%s is %w: the file is missing", s.checkpoint.path, errCorrupt)
	}
	labelsErr := s.labelJournal.loadEntries(hasCheckpoint, func(e labelEntry) {
		s.setLabel(e.User, e.Label, labelExpiry{e.Until, e.Until})
	})
	bucketsErr := s.bucketJournal.loadEntries(hasCheckpoint, func(e bucketEntry) {
		var id bucketID
		copy(id[:], e.ID)
		s.buckets[id] = bucketState{fullAt: e.Full, journaledAt: e.Full, owner: e.Owner}
	})
	for _, err := range []error{labelsErr, bucketsErr} {
		if err != nil && !errors.Is(err, errCorrupt) {
			return err
		}
	}
	// Both losses are marked before either rewrite saves the checkpoint.
	markLoss(s.labelJournal.status, "labels", errors.Join(checkpointErr, labelsErr), onLoss)
	markLoss(s.bucketJournal.status, "rate limit counters", errors.Join(checkpointErr, bucketsErr), onLoss)
	if err := errors.Join(s.labelJournal.rewriteIfUsed(), s.bucketJournal.rewriteIfUsed()); err != nil {
		s.log.Error("the state files could not be rewritten; the next write tries again", "error", err)
	}
	if markerErr != nil {
		if err := s.createMarker(markerPath); err != nil {
			s.log.Error("the state checkpoint could not be created; the next start tries again", "error", err)
		}
	}
	return nil
}

// createMarker saves the checkpoint, and then creates markerFile at path.
func (s *memoryStore) createMarker(path string) error {
	if err := errors.Join(s.checkpoint.saveFile(), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}

func markLoss(status *journalStatus, contents string, cause error, onLoss LossHandler) {
	if cause != nil {
		status.LostAt = time.Now().UTC()
		onLoss(contents + " may have been lost: " + cause.Error())
	}
}

// rewriteIfUsed rewrites a journal that exists or has a checkpoint entry. This repairs corruption and migrates
// version 1 to the current version.
func (j *journal[E]) rewriteIfUsed() error {
	if _, err := os.Stat(j.path); err != nil && *j.status == (journalStatus{}) {
		return nil //nolint:nilerr // a journal that was never written stays absent
	}
	return j.rewriteFile()
}

func (s *memoryStore) yieldLabels(yield func(labelEntry) bool) {
	for user, expiries := range s.labels {
		for label, m := range expiries {
			if !yield(labelEntry{user, label, m.journaledAt}) {
				return
			}
		}
	}
}

func (s *memoryStore) yieldBuckets(yield func(bucketEntry) bool) {
	now := time.Now()
	for id, b := range s.buckets {
		if b.journaledAt.After(now) && !yield(bucketEntry{id[:], b.owner, b.journaledAt}) {
			return
		}
	}
}

// storeBucket sets the state of bucket id to next. For a durable bucket it first appends a journal entry, unless
// the journaled time is within the margin after next.fullAt. The margin is 1/16 of b.Calls, rounded down. It
// avoids a write for most calls, and is the number of tokens that a crash can lose.
func (s *memoryStore) storeBucket(id bucketID, b Bucket, next bucketState) error {
	margin := b.getRefillInterval() * time.Duration(b.Calls/16)
	if ahead := next.journaledAt.Sub(next.fullAt); b.isDurable() && (ahead < 0 || ahead > margin) {
		next.journaledAt = next.fullAt.Add(margin)
		if err := s.bucketJournal.appendEntry(bucketEntry{id[:], next.owner, next.journaledAt}); err != nil {
			return s.logError("a rate limit counter could not be saved", err)
		}
	}
	s.buckets[id] = next
	return nil
}

func (s *memoryStore) GetLosses() Losses {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Losses{Labels: s.labelJournal.status.LostAt, Limits: s.bucketJournal.status.LostAt}
}

func (s *memoryStore) ResetLosses(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.checkpoint.value
	s.labelJournal.status.LostAt, s.bucketJournal.status.LostAt = time.Time{}, time.Time{}
	err := s.checkpoint.saveFile()
	if err != nil {
		s.checkpoint.value = previous
	}
	return err
}

// Close journals the buckets without their margins, so that a graceful restart changes no counter.
func (s *memoryStore) Close() error {
	s.lockAndSweep()
	defer s.mu.Unlock()
	if s.bucketJournal.file != nil {
		for id, b := range s.buckets {
			if !b.journaledAt.IsZero() {
				b.journaledAt = b.fullAt
				s.buckets[id] = b
			}
		}
		if err := s.bucketJournal.rewriteFile(); err != nil {
			s.log.Warn("rate limit counters keep the margin that they were last saved with", "error", err)
		}
	}
	return errors.Join(s.labelJournal.close(), s.bucketJournal.close(), s.checkpoint.close())
}
