package query

import (
	"path/filepath"
	"slices"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
)

// yieldLastResults reads each log from its last file to its first until it has found more than Limit results in it,
// and then yields the newest Limit of all logs in order.
func (run *searchRun) yieldLastResults() {
	var results, logResults []*audit.Record // the last first
	for i := len(run.files) - 1; i >= 0 && !run.isStopped; i-- {
		if len(logResults) <= run.Limit {
			logResults = append(logResults, run.findLastResults(i, run.Limit+1-len(logResults))...)
		}
		run.meter.finishFile()
		if i == 0 || !isSameLog(run.files[i-1], run.files[i]) {
			results, logResults = mergeNewestFirst(results, logResults, run.Limit+1), nil
		}
	}
	run.IsTruncated = len(results) > run.Limit
	for _, r := range slices.Backward(results[:min(len(results), run.Limit)]) {
		run.yieldResult(r, nil)
	}
}

// isSameLog reports whether the files at pathA and pathB are segments of one gateway's log.
func isSameLog(pathA, pathB string) bool {
	_, isSegmentA := store.ParseSegmentName(filepath.Base(pathA))
	_, isSegmentB := store.ParseSegmentName(filepath.Base(pathB))
	return isSegmentA && isSegmentB && filepath.Dir(pathA) == filepath.Dir(pathB)
}

// mergeNewestFirst returns the first count records of the merge of a and b by descending timestamp. It keeps the order
// within each list, and prefers a for equal timestamps.
func mergeNewestFirst(a, b []*audit.Record, count int) (merged []*audit.Record) {
	for len(merged) < count && len(a)+len(b) > 0 {
		if len(a) == 0 || len(b) > 0 && b[0].Timestamp.After(a[0].Timestamp) {
			merged, b = append(merged, b[0]), b[1:]
		} else {
			merged, a = append(merged, a[0]), a[1:]
		}
	}
	return merged
}

// findLastResults returns up to count of the last results in one file, the last first.
func (run *searchRun) findLastResults(fileIndex, count int) (results []*audit.Record) {
	offsets, err := readIndex(run, fileIndex, run.matcher.findOffsets)
	if err != nil {
		return run.scanLastResults(run.files[fileIndex], count)
	}
	slices.Reverse(offsets)
	run.stopOnError(scanIndexedLines(run.files[fileIndex], offsets, func(location store.FileLocation, line []byte) bool {
		if r := run.evaluateLine(location, line); r != nil {
			results = append(results, r)
		}
		return !run.isStopped && len(results) < count
	}))
	return results
}

// scanLastResults is findLastResults without an index. It reads forward, because file may be a pipe and an error
// needs its line number.
func (run *searchRun) scanLastResults(file string, count int) (results []*audit.Record) {
	var runningCounts []int // the InconclusiveCount at each result
	initialCount := run.InconclusiveCount
	run.stopOnError(store.ScanLines([]string{file}, func(location store.FileLocation, line []byte) bool {
		if r := run.evaluateLine(location, line); r != nil {
			results, runningCounts = append(results, r), append(runningCounts, run.InconclusiveCount)
		}
		if len(results) > count {
			results, runningCounts = results[1:], runningCounts[1:]
		}
		return !run.isStopped
	}))
	if len(results) == count {
		run.InconclusiveCount -= runningCounts[0] - initialCount
	}
	slices.Reverse(results)
	return results
}
