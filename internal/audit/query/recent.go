package query

import (
	"slices"

	"mcp-guardian/internal/audit"
)

// A LineCache holds the newest lines of a running log in memory. *store.Log implements it.
type LineCache interface {
	CopyRecentLines(afterSeq uint64) (lines [][]byte, lastSeq uint64)
}

// ListRecordsAfter returns the last limit records in cache that match filter and whose seq is above afterSeq,
// the oldest first, and the afterSeq for the next call. It skips corrupt lines, which Verify reports.
func ListRecordsAfter(cache LineCache, afterSeq uint64, limit int, filter Filter) (records []*audit.Record, lastSeq uint64) {
	lines, lastSeq := cache.CopyRecentLines(afterSeq)
	m := filter.compileMatcher()
	for i := len(lines) - 1; i >= 0 && len(records) < limit; i-- {
		if r := m.matchLine(lines[i]); r != nil {
			records = append(records, r)
		}
	}
	slices.Reverse(records)
	return records, lastSeq
}
