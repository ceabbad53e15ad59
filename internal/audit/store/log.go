// Package store writes the audit log and provides the primitives that read its files.
//
// The log consists of numbered JSON lines in segment files, each chained to the previous line by an HMAC.
// A call is written to a journal before it is forwarded, so that its record can be recovered after a crash.
// A background worker does the slow operations: fsync, rotation and pruning.
package store

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/config"
)

// A Log is the audit log of a running gateway.
type Log struct {
	dir         string
	cfg         config.Audit
	logger      *slog.Logger
	dataDirLock *flock.Flock
	replica     string
	idPrefix    string // random, so that record IDs are unique across runs
	idCounter   atomic.Uint64
	entryPool   sync.Pool // of *entry
	hasher      *audit.Hasher

	captures          *capture.Store
	captureLogLimiter rate.Sometimes

	mu              sync.Mutex // guards the fields of this block, and orders the records
	signer          *Signer
	segment         Segment
	segmentWriter   *fileAppender
	lastLink        ChainLink
	lineBuffer      []byte // reused by each write
	logQueue        writeQueue
	journalQueue    writeQueue
	journal         journal
	recentLines     ringBuffer
	writeErr        error // non-nil while the log is unwritable
	bufferedRecords []bufferedRecord
	bufferedBytes   int
	lostCount       uint64 // dropped events that no damage record reports yet
	lostTotal       uint64
	syncedEnd       Position // the end of the fsynced records

	budget          *writeBudget
	summaries       summaryTable
	maintenance     maintenanceWorker
	shippers        []Shipper
	cancelShipping  context.CancelFunc
	stopMaintenance context.CancelFunc
	workers         sync.WaitGroup // the maintenance and auxiliary loops
	closeOnce       sync.Once
}

var errClosed = errors.New("the audit log is closed")

func (l *Log) newID() string {
	var n [8]byte
	var id [48]byte
	binary.BigEndian.PutUint64(n[:], l.idCounter.Add(1))
	return string(hex.AppendEncode(append(id[:0], l.idPrefix...), n[2:]))
}

// recordWriteFailure stores err and stops writes until recoverLog succeeds. The caller holds l.mu.
func (l *Log) recordWriteFailure(err error) error {
	if l.writeErr == nil {
		l.logger.Error("the audit log cannot be written, so calls are refused until it can", "error", err)
	}
	l.budget.diskShare.Store(outageDiskShare)
	l.writeErr = fmt.Errorf("the audit log cannot be written: %w", err)
	return l.writeErr
}

// CheckReady returns the error that makes the log unwritable, or nil.
func (l *Log) CheckReady() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writeErr
}

// RecordEvent appends a record for e. After an error, the record is buffered until the log is writable.
func (l *Log) RecordEvent(e audit.Event) error {
	entry := l.newEventEntry(e)
	entry.body = entry.record.AppendBody(entry.body[:0])
	return l.appendEntry(entry)
}

func (l *Log) newEventEntry(event audit.Event) *entry {
	e := l.newEntry()
	event.FillRecord(&e.record)
	return e
}

// Dir returns the directory that holds the segments.
func (l *Log) Dir() string { return l.dir }

// GetLastSeq returns the seq of the last record that was written.
func (l *Log) GetLastSeq() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastLink.Seq
}
