// Package export ships audit records to Elasticsearch and standard output, at least once and in the background.
// It reads them from the segment files, so a slow destination does not delay calls.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export/elastic"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/config"
)

const (
	// MaxBatchRecords is the maximum number of records that a shipper holds in memory.
	MaxBatchRecords = 2000
	maxBatchBytes   = 2 << 20

	// With retryJitter, the delay between attempts grows from 50-100 ms to 5-10 s.
	minRetryInterval = 75 * time.Millisecond
	maxRetryInterval = 7500 * time.Millisecond
	retryJitter      = 1.0 / 3

	// closeTimeout bounds Close. Records that remain are shipped after the next start.
	closeTimeout = 2 * time.Second
)

// A recordSource is the log that a shipper reads.
type recordSource interface {
	Dir() string
	GetLastSeq() uint64
	GetSyncedPosition() store.Position
}

// A shipper reads the log from its checkpoint and sends it to a sink, one batch at a time.
type shipper struct {
	name           string
	source         recordSource
	sink           recordSink
	logger         *slog.Logger
	checkpointPath string
	deadLetterPath string
	wakeup         chan struct{}
	closing        chan struct{}
	done           chan struct{}
	sinkWarning    error // used by the runLoop goroutine only

	mu       sync.Mutex // guards progress
	progress store.ShippingProgress
}

// NewShipperFactory returns the factory of the shippers that cfg enables, for store.Open.
func NewShipperFactory(cfg config.Audit, stdout io.Writer, logger *slog.Logger) store.ShipperFactory {
	return func(log *store.Log) ([]store.Shipper, error) {
		var shippers []store.Shipper
		if cfg.Elasticsearch != nil {
			client, err := elastic.New(cfg.Elasticsearch)
			if err != nil {
				return nil, err
			}
			s, err := newShipper("elasticsearch", log, client, logger)
			if err != nil {
				return nil, err
			}
			shippers = append(shippers, s)
		}
		if cfg.Stdout {
			// Without a SIGPIPE handler, the process exits when the reader of standard output closes the pipe.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			s, err := newShipper("stdout", log, writerSink{stdout}, logger)
			if err != nil {
				return nil, err
			}
			shippers = append(shippers, s)
		}
		return shippers, nil
	}
}

// newShipper loads the checkpoint and counts the dead letters of the shipper called name.
func newShipper(name string, source recordSource, sink recordSink, logger *slog.Logger) (*shipper, error) {
	s := &shipper{
		name: name, source: source, sink: sink, logger: logger,
		checkpointPath: filepath.Join(source.Dir(), store.StateDir, name+"-checkpoint.json"),
		deadLetterPath: filepath.Join(source.Dir(), store.StateDir, name+"-rejected.ndjson"),
		wakeup:         make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	shippedSeq, err := store.ReadCheckpoint(s.checkpointPath)
	switch {
	case audit.IsUnsupportedVersion(err):
		return nil, fmt.Errorf("%s: %w", s.checkpointPath, err)
	case err == nil && shippedSeq <= source.GetLastSeq():
		s.progress.ShippedSeq = shippedSeq
	case !errors.Is(err, fs.ErrNotExist):
		logger.Warn("the checkpoint is invalid or past the end of the audit log, so all records are shipped again",
			"file", s.checkpointPath)
	}
	err = store.ScanLines([]string{s.deadLetterPath}, func(store.FileLocation, []byte) bool {
		s.progress.DeadLetterCount++
		return true
	})
	return s, err
}

// GetProgress implements store.Shipper.
func (s *shipper) GetProgress() store.ShippingProgress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress
}

func (s *shipper) updateProgress(update func(*store.ShippingProgress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update(&s.progress)
}

// Wake implements store.Shipper.
func (s *shipper) Wake() {
	select {
	case s.wakeup <- struct{}{}:
	default:
	}
}

// Start implements store.Shipper.
func (s *shipper) Start(ctx context.Context) { go s.runLoop(ctx) }

// Close waits at most closeTimeout for runLoop, because a write to standard output cannot be cancelled.
func (s *shipper) Close() {
	close(s.closing)
	select {
	case <-s.done:
	case <-time.After(closeTimeout):
	}
	if closer, ok := s.sink.(interface{ Close() }); ok {
		closer.Close()
	}
}

func (s *shipper) runLoop(ctx context.Context) {
	defer close(s.done)
	cursor := store.NewCursor(s.source.Dir(), s.GetProgress().ShippedSeq)
	defer cursor.Close()
	// The first write allocates the checkpoint file, so that later writes succeed on a full disk.
	if !s.retryOperation(ctx, func() error { return s.saveCheckpoint(cursor.Seq()) }) {
		return
	}
	var b recordBatch
	readBatch := func() error { return b.readLines(cursor, s.source.GetSyncedPosition()) }
	for isClosing := false; s.retryOperation(ctx, readBatch); b.clearLines() {
		switch {
		case len(b.lines) > 0 || cursor.Seq() > s.GetProgress().ShippedSeq:
			if !s.shipBatch(ctx, b.lines, cursor.Seq()) {
				return
			}
		case isClosing:
			return
		default:
			select {
			case <-s.wakeup:
			case <-s.closing:
				isClosing = true
			}
		}
	}
}

// shipBatch advances the checkpoint to seq once each of lines is delivered or written to the dead letter file.
// It returns false if the shipper is closed first.
func (s *shipper) shipBatch(ctx context.Context, lines [][]byte, seq uint64) bool {
	for _, line := range lines {
		if first, err := audit.DecodeRecord(line); err == nil {
			s.updateProgress(func(p *store.ShippingProgress) { p.OldestPending = first.Timestamp })
			break
		}
	}
	var rejections []elastic.Rejection
	sendLines := func() error {
		retryLines, rejected, err := s.sink.SendBatch(ctx, lines)
		lines, rejections = retryLines, append(rejections, rejected...)
		s.updateWarning()
		return err
	}
	return s.retryOperation(ctx, sendLines) &&
		s.retryOperation(ctx, func() error { return s.writeDeadLetters(rejections) }) &&
		s.retryOperation(ctx, func() error { return s.saveCheckpoint(seq) })
}

// updateWarning stores the sink's warning for the status, and logs it if it has changed.
func (s *shipper) updateWarning() {
	warner, hasWarnings := s.sink.(interface{ GetWarning() error })
	if !hasWarnings {
		return
	}
	warning := warner.GetWarning()
	if warning != nil && (s.sinkWarning == nil || warning.Error() != s.sinkWarning.Error()) {
		s.logger.Error("audit records are shipped to a misconfigured data stream", "to", s.name, "error", warning)
	}
	s.sinkWarning = warning
}

// retryOperation repeats operation with exponential backoff until it succeeds, and logs failures once a minute.
// It returns false if ctx is cancelled, or if operation fails after Close was called.
func (s *shipper) retryOperation(ctx context.Context, operation func() error) bool {
	delays := backoff.ExponentialBackOff{
		InitialInterval: minRetryInterval, MaxInterval: maxRetryInterval,
		Multiplier: 2, RandomizationFactor: retryJitter,
	}
	var loggedAt time.Time
	for ctx.Err() == nil {
		err := operation()
		if err != nil {
			err = fmt.Errorf("shipping to %s: %w", s.name, err)
		}
		s.updateProgress(func(p *store.ShippingProgress) { p.Err = cmp.Or(err, s.sinkWarning) })
		if err == nil {
			if !loggedAt.IsZero() {
				s.logger.Info("audit records are being shipped again", "to", s.name)
			}
			return true
		}
		if time.Since(loggedAt) > time.Minute {
			loggedAt = time.Now()
			s.logger.Warn("audit records wait on disk", "error", err)
		}
		select {
		case <-time.After(delays.NextBackOff()):
		case <-s.closing:
			return false
		}
	}
	return false
}

func (s *shipper) saveCheckpoint(seq uint64) error {
	err := store.WriteCheckpoint(s.checkpointPath, seq)
	if err == nil {
		s.updateProgress(func(p *store.ShippingProgress) { p.ShippedSeq, p.OldestPending = seq, time.Time{} })
	}
	return err
}

// writeDeadLetters appends the rejected lines and the reasons to the dead letter file, which is never pruned.
func (s *shipper) writeDeadLetters(rejections []elastic.Rejection) error {
	if len(rejections) == 0 {
		return nil
	}
	timestamp := time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
	var lines []byte
	for _, r := range rejections {
		lines = fmt.Appendf(lines, `{"version":%d,"timestamp":%q,"error":%s,"reason":%s,"line":%s}`+"\n",
			audit.Version, timestamp, audit.AppendJSONString(nil, r.Type),
			audit.AppendJSONString(nil, audit.TruncateUTF8(r.Reason, audit.MaxResultBytes)),
			audit.AppendJSONString(nil, string(r.Line)))
	}
	if err := store.AppendSyncedLines(s.deadLetterPath, lines); err != nil {
		return err
	}
	s.updateProgress(func(p *store.ShippingProgress) { p.DeadLetterCount += uint64(len(rejections)) })
	s.logger.Error("audit records were permanently rejected and written to the dead letter file", "by", s.name,
		"records", len(rejections), "error", rejections[0].Type, "file", s.deadLetterPath)
	return nil
}
