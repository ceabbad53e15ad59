package store

import (
	"fmt"
	"os"
	"time"

	"mcp-guardian/internal/audit"
)

// pruneSegments deletes the oldest segments that exceed retention or keep-shipped. It keeps the current segment,
// segments that are not completely shipped, and segments that journal recovery would read.
func (w *maintenanceWorker) pruneSegments() error {
	if !w.log.cfg.PrunesSegments() {
		return nil
	}
	maxDeletableSeq := w.log.journal.minSeqOnDisk
	for _, s := range w.log.shippers {
		maxDeletableSeq = min(maxDeletableSeq, s.GetProgress().ShippedSeq)
	}
	segments, err := ListSegments(w.log.dir)
	if err != nil {
		return err
	}
	var files []os.FileInfo
	var size int64
	for i := 0; i+1 < len(segments) && uint64(segments[i+1]) <= min(maxDeletableSeq+1, uint64(w.log.segment)); i++ {
		info, err := os.Stat(segments[i].Path(w.log.dir))
		if err != nil {
			return err
		}
		files, size = append(files, info), size+info.Size()
	}
	n := 0
	for ; n < len(files); n++ {
		isExpired := w.log.cfg.Retention > 0 && time.Since(files[n].ModTime()) > w.log.cfg.Retention
		isOverSizeLimit := w.log.cfg.Elasticsearch != nil && size > int64(w.log.cfg.Elasticsearch.KeepShipped)
		if !isExpired && !isOverSizeLimit {
			break
		}
		size -= files[n].Size()
	}
	if n == 0 {
		return nil
	}
	next := w.head
	next.FirstSeq = max(next.FirstSeq, uint64(segments[n]))
	if err := w.writeHead(next, true); err != nil {
		return err
	}
	for _, s := range segments[:n] {
		if err := os.Remove(s.Path(w.log.dir)); err != nil {
			return err
		}
	}
	detail := fmt.Sprintf("deleted records %d to %d", segments[0], segments[n]-1)
	_ = w.log.RecordEvent(audit.Event{Kind: audit.KindPrune, Detail: detail}) // buffered on error
	return w.log.deleteOrphanedIndexes()
}
