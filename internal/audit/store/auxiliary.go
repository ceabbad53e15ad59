package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/audit/index"
)

const (
	indexExtension = ".index"
	// indexInterval is the time between two checks for segments without an index.
	indexInterval = 10 * time.Second
	// maxRecordsWhileIndexing is the most records in an indexInterval at which the gateway still builds indexes. Above
	// it the CPU is left to calls, and a search builds the indexes that it needs.
	maxRecordsWhileIndexing = 10_000
	// maxTemporaryIndexAge is the age at which the temporary file of a build counts as abandoned.
	maxTemporaryIndexAge = time.Hour
)

// GetIndexPath returns the path of the index of the segment at segmentPath.
func GetIndexPath(segmentPath string) string {
	name := strings.TrimSuffix(filepath.Base(segmentPath), ".jsonl") + indexExtension
	return filepath.Join(filepath.Dir(segmentPath), StateDir, name)
}

// GetHasher implements audit.Writer.
func (l *Log) GetHasher() *audit.Hasher { return l.hasher }

// WriteCapture implements audit.Writer.
func (l *Log) WriteCapture(userKey string, body capture.Body) (string, error) {
	reference, size, err := l.captures.Write(userKey, body)
	if err != nil {
		l.captureLogLimiter.Do(func() { l.logger.Error("a capture file cannot be written, so its call is refused", "error", err) })
		return "", err
	}
	l.budget.chargeForwardedRecord(userKey, int(size))
	return reference, nil
}

// runAuxiliaryLoop prunes capture files and builds indexes until ctx is done. It is separate from the maintenance
// worker, so that neither delays a flush.
func (l *Log) runAuxiliaryLoop(ctx context.Context) {
	pruneTicker, indexTicker := time.NewTicker(l.cfg.SyncInterval), time.NewTicker(indexInterval)
	defer pruneTicker.Stop()
	defer indexTicker.Stop()
	previousSeq := l.GetLastSeq()
	var indexedThrough Segment
	for {
		select {
		case <-ctx.Done():
			return
		case <-pruneTicker.C:
			l.PruneCaptures()
		case <-indexTicker.C:
			seq := l.GetLastSeq()
			isDiskLow := l.budget.diskShare.Load() > 0
			if seq-previousSeq <= maxRecordsWhileIndexing && !isDiskLow {
				indexedThrough = l.IndexNextSegment(ctx, indexedThrough)
			}
			previousSeq = seq
		}
	}
}

// PruneCaptures applies audit.retention and audit.capture-size to the capture files, and records a deletion.
func (l *Log) PruneCaptures() {
	newestDeleted, err := l.captures.PruneFiles()
	if err != nil {
		l.captureLogLimiter.Do(func() { l.logger.Warn("old capture files could not be deleted", "error", err) })
	}
	if !newestDeleted.IsZero() {
		detail := "deleted capture files, the newest from " + newestDeleted.UTC().Format(time.RFC3339)
		_ = l.RecordEvent(audit.Event{Kind: audit.KindPrune, Detail: detail}) // buffered on error
	}
}

// IndexNextSegment indexes the oldest complete segment that follows previous and has no current index. It returns the
// value of previous for the next call.
func (l *Log) IndexNextSegment(ctx context.Context, previous Segment) Segment {
	segments, _ := ListSegments(l.dir) // the maintenance worker reports an unreadable directory
	for _, segment := range segments[:max(0, len(segments)-1)] {
		path := segment.Path(l.dir)
		if segment <= previous || index.IsCurrent(path, GetIndexPath(path)) {
			previous = max(previous, segment)
			continue
		}
		err := errors.Join(index.Write(ctx, path, GetIndexPath(path)), l.deleteOrphanedIndexes())
		if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, index.ErrSegmentTooLarge) {
			l.logger.Warn("an audit segment could not be indexed", "error", err)
		}
		return segment
	}
	return previous
}

// deleteOrphanedIndexes deletes the indexes of deleted segments and the temporary files of interrupted builds.
func (l *Log) deleteOrphanedIndexes() error {
	entries, err := os.ReadDir(filepath.Join(l.dir, StateDir))
	segments, listErr := ListSegments(l.dir)
	if err = errors.Join(err, listErr); err != nil {
		return err
	}
	for _, entry := range entries {
		name, temporarySuffix, isIndex := strings.Cut(entry.Name(), indexExtension)
		segment, isSegment := ParseSegmentName(name + ".jsonl")
		if !isIndex || !isSegment {
			continue
		}
		_, isUsed := slices.BinarySearch(segments, segment)
		if temporarySuffix != "" {
			info, err := entry.Info()
			isUsed = err != nil || time.Since(info.ModTime()) < maxTemporaryIndexAge
		}
		if isUsed {
			continue
		}
		if err := os.Remove(filepath.Join(l.dir, StateDir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("deleting an unused index: %w", err)
		}
	}
	return nil
}

// isIndexFile reports whether path, relative to the data-dir, is an index or the temporary file of one.
func isIndexFile(path string) bool {
	return filepath.Dir(path) == filepath.Join(auditDir, StateDir) && strings.Contains(filepath.Base(path), indexExtension)
}
