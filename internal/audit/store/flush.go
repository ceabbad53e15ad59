package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// rotateSegment opens a new segment and returns the previous writer. The caller holds w.log.mu.
func (w *maintenanceWorker) rotateSegment() (*fileAppender, error) {
	if err := os.MkdirAll(filepath.Join(w.log.dir, StateDir), 0o700); err != nil {
		return nil, err
	}
	name := max(Segment(w.log.lastLink.Seq+1), w.log.segment)
	next, err := openAppender(name.Path(w.log.dir))
	if err != nil {
		return nil, err
	}
	old := w.log.segmentWriter
	w.log.segment, w.log.segmentWriter = name, next
	return old, nil
}

// rotateJournal starts a new journal file. The caller holds w.log.mu, and no record may be buffered, because its journal
// entry would be dropped.
func (w *maintenanceWorker) rotateJournal() error {
	old, err := w.log.journal.rotateFile(getJournalPath(w.log.dir, w.log.newID()), w.log.lastLink)
	if err != nil {
		return err
	}
	if old != nil {
		old.file.Close()
		w.log.journal.stalePaths = append(w.log.journal.stalePaths, old.file.Name())
	}
	w.log.journal.minSeqInFile, w.syncedJournalSize = w.log.lastLink.Seq, -1
	return nil
}

// rotateIfDue rotates the segment and the journal if needed. It returns the writer of the previous segment, or nil.
// The caller holds w.log.mu.
func (w *maintenanceWorker) rotateIfDue(isFinal bool) (previousWriter *fileAppender, err error) {
	const day = 24 * time.Hour
	isUnmodified := w.log.segmentWriter.isUnmodified()
	if !isUnmodified {
		w.log.logger.Error("another program has changed or removed the audit log's current file",
			"file", w.log.segmentWriter.file.Name())
	}
	newDay := !w.log.segmentWriter.modTime.Truncate(day).Equal(time.Now().Truncate(day))
	if !isUnmodified || w.log.segmentWriter.size >= int64(w.log.cfg.SegmentSize) || w.log.segmentWriter.size > 0 && newDay {
		previousWriter, err = w.rotateSegment()
	} else if w.log.segmentWriter.size == 0 {
		w.log.segmentWriter.modTime = time.Now()
	}
	if err == nil && (isFinal || w.log.journal.isRotationDue(w.log.lastLink.Seq) || !w.log.journal.writer.isUnmodified()) {
		err = w.rotateJournal()
	}
	return previousWriter, err
}

// flushLog fsyncs the segment and the journal, and then, in this order, writes head.json, deletes stale journal
// files and advances the shippers' read position.
func (w *maintenanceWorker) flushLog(isFinal bool) error {
	w.log.mu.Lock()
	var previousWriter *fileAppender
	var err error
	if w.log.writeErr == nil {
		previousWriter, err = w.rotateIfDue(isFinal)
	}
	end := Position{w.log.segment, w.log.segmentWriter.size, w.log.lastLink.Seq}
	next, previousEnd := w.buildHead(isFinal && err == nil), w.log.syncedEnd
	var journalSize int64
	if w.log.journal.writer != nil {
		journalSize = w.log.journal.writer.size
	}
	w.log.mu.Unlock()

	var syncErr error
	if previousWriter != nil {
		syncErr = errors.Join(previousWriter.syncFile(false), previousWriter.file.Close())
	}
	if syncErr == nil && end != previousEnd {
		syncErr = w.log.segmentWriter.syncFile(end.Segment != previousEnd.Segment)
	}
	if syncErr == nil {
		syncErr = w.commitState(next, journalSize, isFinal || previousEnd == Position{})
	}

	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	if syncErr == nil && end != previousEnd {
		w.log.syncedEnd = end
		for _, s := range w.log.shippers {
			s.Wake()
		}
	}
	err = errors.Join(err, syncErr)
	if err != nil {
		return w.log.recordWriteFailure(err)
	}
	return nil
}

func (w *maintenanceWorker) writeHead(h Head, durable bool) error {
	err := h.writeFile(w.log.dir, w.headSigner, durable)
	if err == nil {
		w.head = h
	}
	return err
}

// buildHead returns the head that is valid once the log and the journal are fsynced. The caller holds w.log.mu.
func (w *maintenanceWorker) buildHead(isFinal bool) Head {
	next := Head{FirstSeq: w.head.FirstSeq, Last: w.log.lastLink, journal: w.head.journal}
	if out := w.log.journal.writer; out != nil {
		next.journal = journalCheckpoint{filepath.Base(out.file.Name()), out.size}
	}
	if w.log.writeErr != nil {
		next.unwrittenCount = max(w.head.unwrittenCount, w.log.countVolatileRecords())
	} else if isFinal && len(w.log.journal.openCalls) == 0 {
		next.journal = journalCheckpoint{}
	}
	return next
}

// commitState fsyncs journalSize bytes of the journal, writes the head and deletes stale journal files.
// If the journal cannot be fsynced, the head keeps its earlier journal checkpoint.
func (w *maintenanceWorker) commitState(next Head, journalSize int64, durable bool) error {
	j := &w.log.journal
	var syncErr error
	if j.writer != nil && journalSize > w.syncedJournalSize {
		syncErr = j.writer.syncFile(w.syncedJournalSize < 0)
		if syncErr == nil {
			w.syncedJournalSize = journalSize
		} else {
			next.journal = w.head.journal
		}
	}
	if next != w.head || durable {
		if err := w.writeHead(next, durable); err != nil {
			return err
		}
	}
	if j.writer == nil || syncErr != nil {
		return syncErr
	}
	for ; len(j.stalePaths) > 0; j.stalePaths = j.stalePaths[1:] {
		if err := os.Remove(j.stalePaths[0]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	j.minSeqOnDisk = j.minSeqInFile
	return nil
}
