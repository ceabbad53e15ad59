package store

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
	"time"

	"mcp-guardian/internal/seal"
)

// This file exposes internal state to package store_test, whose tests also import packages query and export.

const (
	MinPageSize      = minPageSize
	MaxSummaries     = maxSummaries
	MaxUserSummaries = maxUserSummaries
	MaxQueuedEntries = maxQueuedEntries
	MaxBufferedBytes = maxBufferedBytes
	ForecastWindow   = forecastWindow
)

var (
	ForecastDiskAt = forecastDisk
	GetJournalPath = getJournalPath
)

func (l *Log) ExpireJournal()             { l.journal.rotatedAt = time.Time{} }
func (l *Log) GetJournalFile() string     { return l.journal.writer.file.Name() }
func (l *Log) GetJournalSize() int64      { return l.journal.writer.size }
func (l *Log) PruneSegments() error       { return l.maintenance.pruneSegments() }
func (l *Log) FlushSummaries()            { l.flushSummaries(0) }
func (l *Log) CountOpenSummaries() int    { return len(l.summaries.open) }
func (l *Log) SetSegmentTime(t time.Time) { l.segmentWriter.modTime = t }

// ShrinkBuffer returns the number of bytes that remain buffered.
func (l *Log) ShrinkBuffer(maxBytes int) int {
	l.shrinkBuffer(maxBytes)
	return l.bufferedBytes
}

// SimulateCrash stops the log without a final flush.
func (l *Log) SimulateCrash() {
	l.closeOnce.Do(func() {
		l.stopMaintenance()
		l.workers.Wait()
		l.cancelShipping()
		for _, s := range l.shippers {
			s.Close()
		}
		l.closeFiles()
	})
}

// InjectDiskFailure makes writes and checkDiskWritable fail until restoreDisk is called. That runs the maintenance of
// current, which is l unless l has crashed since.
func (l *Log) InjectDiskFailure(t *testing.T) (restoreDisk func(current *Log)) {
	probePath := filepath.Join(l.dir, StateDir, "probe")
	if err := os.MkdirAll(filepath.Join(probePath, "child"), 0o700); err != nil {
		t.Fatal(err)
	}
	l.segmentWriter.file.Close()
	l.journal.writer.file.Close()
	return func(current *Log) {
		if err := os.RemoveAll(probePath); err != nil {
			t.Fatal(err)
		}
		current.RunMaintenance()
	}
}

// WriteHead writes a head for the records 1 to last, signed with keys.
func WriteHead(dir string, keys seal.Keys, last ChainLink) error {
	return Head{FirstSeq: 1, Last: last}.writeFile(dir, NewSigner(keys, PurposeHead), false)
}

// SignBody returns the signed line of body with its newline, and its hash. A nil prev starts the chain.
func SignBody(s *Signer, body []byte, seq uint64, prev *Digest) ([]byte, *Digest) {
	line, hash := s.appendSignedLine(nil, body, seq, *cmp.Or(prev, new(newInitialLink().Hash)))
	return line, &hash
}
