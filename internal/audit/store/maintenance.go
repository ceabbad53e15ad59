package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	"mcp-guardian/internal/config"
)

// A maintenanceWorker fsyncs, rotates, prunes and recovers the log in the background, one step at a time. Only it
// replaces the log's writers, so it can use them without Log.mu.
type maintenanceWorker struct {
	log               *Log
	stepMutex         sync.Mutex // guards the fields below
	headSigner        *Signer
	head              Head  // as last written
	syncedJournalSize int64 // -1 until the current journal file has been fsynced
	prunedAt          time.Time
	warnedAt          time.Time
}

const (
	lowDiskWarningInterval = 10 * time.Minute
	// probeSize is the number of bytes that must be writable before a full disk counts as recovered. Otherwise each
	// freed block would admit one more call, whose reply would then be withheld.
	probeSize = 256 << 10
)

func (w *maintenanceWorker) runLoop(ctx context.Context) {
	ticker := time.NewTicker(w.log.cfg.SyncInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			w.log.RunMaintenance()
		}
	}
}

// runStep runs one maintenance cycle. Write errors are stored in Log.writeErr.
func (w *maintenanceWorker) runStep() {
	w.stepMutex.Lock()
	defer w.stepMutex.Unlock()
	if time.Since(w.prunedAt) > 10*w.log.cfg.SyncInterval {
		w.prunedAt = time.Now()
		if err := w.pruneSegments(); err != nil {
			w.log.logger.Warn("old audit segments could not be deleted", "error", err)
		}
	}
	if w.log.CheckReady() != nil && w.checkDiskWritable() == nil && w.recoverLog() == nil {
		w.log.budget.resetRecentBytes()
		w.log.logger.Info("the audit log can be written again")
	}
	w.checkFreeDisk()
	w.log.flushSummaries(summaryPeriod)
	_ = w.flushLog(false)
}

// RunMaintenance prunes, recovers, rotates and flushes the log once, as is done every audit.sync-interval.
func (l *Log) RunMaintenance() { l.maintenance.runStep() }

func (w *maintenanceWorker) checkDiskWritable() error {
	path := filepath.Join(w.log.dir, StateDir, "probe")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	defer os.Remove(path)
	data := make([]byte, probeSize)
	rand.Read(data) // so that no file system can compress it
	return os.WriteFile(path, data, 0o600)
}

// recoverLog writes the buffered records, rotates the journal and clears Log.writeErr. It runs at startup and after
// a write failure.
func (w *maintenanceWorker) recoverLog() error {
	free, statErr := getFreeDiskBytes(w.log.dir)
	w.log.mu.Lock()
	var previousWriter *fileAppender
	var err error
	if w.log.writeErr != nil {
		if statErr == nil {
			// Half of the free space remains for new calls, or the buffer would fill the disk again.
			w.log.shrinkBuffer(int(min(max(free, probeSize)/2, math.MaxInt32)))
		}
		// After a failed fsync, the old file's pages cannot be trusted.
		previousWriter, err = w.rotateSegment()
	}
	if err == nil {
		err = w.log.writeBufferedRecords()
	}
	if err == nil {
		err = w.rotateJournal()
	}
	if err == nil {
		w.log.writeErr = nil
	} else {
		err = w.log.recordWriteFailure(err)
	}
	w.log.mu.Unlock()
	if previousWriter != nil {
		_ = previousWriter.syncFile(false) // this file has already failed, and Verify reports lost records
		previousWriter.file.Close()
	}
	return errors.Join(err, w.flushLog(false))
}

// finalizeLog flushes the log for the last time and marks it closed. It returns an error if records remain
// unwritten.
func (w *maintenanceWorker) finalizeLog() error {
	w.stepMutex.Lock()
	defer w.stepMutex.Unlock()
	if w.log.CheckReady() != nil {
		_ = w.recoverLog() // records that remain buffered are reported below
	}
	w.log.flushSummaries(0)
	err := w.flushLog(true)
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	counted, _ := w.log.summaries.getCallCounts()
	if unwritten := uint64(len(w.log.bufferedRecords)) + w.log.lostCount + counted; unwritten > 0 && w.log.writeErr != nil {
		err = fmt.Errorf("%d records were not written, because %w", unwritten, w.log.writeErr)
	}
	w.log.writeErr = errClosed
	return err
}

// checkFreeDisk updates each user's disk share from the free space, and warns below audit.low-disk.
func (w *maintenanceWorker) checkFreeDisk() {
	free, err := getFreeDiskBytes(w.log.dir)
	isLow := err == nil && free < uint64(w.log.cfg.LowDisk)
	var share int64
	if isLow {
		share = max(int64(free/diskShareDivisor), minDiskShare)
	}
	w.log.mu.Lock()
	if w.log.writeErr == nil {
		w.log.budget.diskShare.Store(share)
	}
	w.log.mu.Unlock()
	if isLow && time.Since(w.warnedAt) > lowDiskWarningInterval {
		w.warnedAt = time.Now()
		w.log.logger.Warn("the audit log's disk is nearly full; users who exceed their share of it are refused",
			"free", config.Size(free), "share", config.Size(share), "dir", w.log.dir)
	}
}
