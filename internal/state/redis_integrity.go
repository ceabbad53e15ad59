package state

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	redisCheckpointFile = "redis-checkpoint.json"
	integrityKey        = "integrity"
	// monitorInterval is how often an idle gateway compares the server with its checkpoint.
	monitorInterval = time.Second
	// integrityFieldCount is the number of strings that scriptEpilogue puts before a script's results.
	integrityFieldCount = 7
)

// A redisCheckpoint records the latest writes that this gateway has observed. Times and stamps are in microseconds
// on the server's clock.
type redisCheckpoint struct {
	Writer       string `json:"writer"` // this gateway's id
	OwnStamp     int64  `json:"ownStamp"`
	NewestWriter string `json:"newestWriter"`
	NewestStamp  int64  `json:"newestStamp"`
	Expiry       int64  `json:"expiry"` // when the last key expires
	LostAt       int64  `json:"lostAt"`
}

// An integrityTracker keeps the checkpoint that each script compares the server with. See scriptPrelude.
type integrityTracker struct {
	log             *slog.Logger
	onLoss          LossHandler
	errorLogLimiter rate.Sometimes

	mu          sync.Mutex
	checkpoint  checkpoint[redisCheckpoint]
	isNew       bool // no checkpoint and no reply yet, so a marked loss precedes this gateway
	resetAt     int64
	localLostAt time.Time // LostAt on this machine's clock
}

func newIntegrityTracker(path string, log *slog.Logger, onLoss LossHandler) (*integrityTracker, error) {
	t := &integrityTracker{log: log, onLoss: onLoss, errorLogLimiter: rate.Sometimes{Interval: time.Minute}}
	t.checkpoint.path = path
	_, err := t.checkpoint.loadFile()
	if errors.Is(err, errCorrupt) {
		onLoss("a loss in the state store before this start cannot be detected: " + err.Error())
	} else if err != nil {
		return nil, err
	}
	if t.checkpoint.value.Writer == "" {
		t.checkpoint.value.Writer, t.isNew = rand.Text(), true
	}
	return t, nil
}

func (t *integrityTracker) getCheckpoint() redisCheckpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checkpoint.value
}

// parseIntegrity merges the fields at the start of a script's reply into the checkpoint, and returns
// the strings after them. Replies arrive in any order, so each field only grows.
func (t *integrityTracker) parseIntegrity(reply []string) (results []string, err error) {
	if len(reply) < integrityFieldCount {
		return nil, fmt.Errorf("a script returned %d fields, expected at least %d", len(reply), integrityFieldCount)
	}
	var newestStamp, ownStamp, expiry, lostAt, resetAt, now int64
	for i, field := range []*int64{&newestStamp, &ownStamp, &expiry, &lostAt, &resetAt, &now} {
		if *field, err = strconv.ParseInt(reply[1+i], 10, 64); err != nil {
			return nil, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	seen := &t.checkpoint.value
	previous := *seen
	if newestStamp > seen.NewestStamp {
		seen.NewestWriter, seen.NewestStamp = reply[0], newestStamp
	}
	if lostAt > seen.LostAt && !t.isNew {
		t.onLoss("labels, rate limit counters and requests for approval may have been lost: " +
			"the state store lacks writes that it had acknowledged")
	}
	if lostAt > 0 && lostAt >= seen.LostAt {
		t.localLostAt = time.Now().Add(time.Duration(lostAt-now) * time.Microsecond)
	} else if now > seen.Expiry { // the server has no mark, and whatever was lost has expired
		t.localLostAt = time.Time{}
	}
	seen.OwnStamp, seen.Expiry, seen.LostAt = max(seen.OwnStamp, ownStamp), max(seen.Expiry, expiry), max(seen.LostAt, lostAt)
	t.resetAt, t.isNew = max(t.resetAt, resetAt), false
	if *seen != previous {
		// The copy in memory still detects a loss, so the operation does not fail.
		if err := t.checkpoint.saveFile(); err != nil {
			t.errorLogLimiter.Do(func() { t.log.Error("the state store's checkpoint could not be saved", "error", err) })
		}
	}
	return reply[integrityFieldCount:], nil
}

func (t *integrityTracker) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checkpoint.close()
}

// GetLosses implements Store. It reflects the reply to the most recent operation.
func (s *redisStore) GetLosses() Losses {
	t := s.integrity
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.resetAt >= t.checkpoint.value.LostAt {
		return Losses{}
	}
	return Losses{Labels: t.localLostAt, Limits: t.localLostAt}
}

func (s *redisStore) ResetLosses(ctx context.Context) error {
	_, err := s.runScript(ctx, resetScript, nil)
	return err
}

// monitorServer runs until ctx ends, so that a loss which only this gateway can detect is marked for the others.
func (s *redisStore) monitorServer(ctx context.Context) {
	for {
		_ = s.Ping(ctx) // an outage is logged
		select {
		case <-time.After(monitorInterval):
		case <-ctx.Done():
			return
		}
	}
}
