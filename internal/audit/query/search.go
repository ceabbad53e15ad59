package query

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/index"
	"mcp-guardian/internal/audit/store"
)

// A LineError reports a line that cannot be decoded. Reading continues after it.
type LineError struct {
	Location store.FileLocation
	Err      error
}

func (e *LineError) Error() string { return fmt.Sprintf("%v: %v", e.Location, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// A Searcher reads the records that match its Filter. Its other fields are optional.
type Searcher struct {
	Filter   Filter
	Progress ProgressFunc
	// Limit, if positive, makes the search yield only that many of the last results, and stop reading at them.
	Limit int
	// IgnoresIndexes makes the search read every segment, and write no index.
	IgnoresIndexes bool
	// SelectsInconclusive makes the search yield the inconclusive records instead of the matching ones.
	SelectsInconclusive bool

	// InconclusiveCount is the number of records so far that lack the data that could match, such as truncated params.
	// If IsTruncated is set, it covers only the part of the log after the results that were left out.
	InconclusiveCount int
	// IsTruncated is set if Limit has left out a result.
	IsTruncated bool
}

// SearchRecords is Searcher.SearchRecords for f alone.
func SearchRecords(f Filter, paths ...string) iter.Seq2[*audit.Record, error] {
	return (&Searcher{Filter: f}).SearchRecords(paths...)
}

// SearchRecords yields the records that match, in order. paths are expanded by store.ListFiles. It builds the missing
// indexes that the filter can use. The caller may retain the records. Any error other than a *LineError ends the
// iteration.
func (s *Searcher) SearchRecords(paths ...string) iter.Seq2[*audit.Record, error] {
	return func(yield func(*audit.Record, error) bool) {
		run := s.startSearch(paths, yield)
		if s.Limit > 0 {
			run.yieldLastResults()
			return
		}
		for i := 0; i < len(run.files) && !run.isStopped; i++ {
			run.yieldResults(i)
		}
	}
}

// ReadTotals yields the records from since on like SearchRecords, but replaces those of a whole indexed segment by
// the fewer ones of index.ReadTotals.
func ReadTotals(since time.Time, path string) iter.Seq2[*audit.Record, error] {
	return func(yield func(*audit.Record, error) bool) {
		run := (&Searcher{Filter: Filter{Since: since}}).startSearch([]string{path}, yield)
		for i := 0; i < len(run.files) && !run.isStopped; i++ {
			totals, err := readIndex(run, i, func(file string) ([]*audit.Record, error) {
				return index.ReadTotals(file, store.GetIndexPath(file), since)
			})
			if err != nil {
				run.yieldResults(i)
			}
			for _, record := range totals {
				run.yieldResult(record, nil)
			}
		}
	}
}

// A searchRun is the state of one iteration.
type searchRun struct {
	*Searcher
	matcher   *recordMatcher
	files     []string
	meter     *progressMeter
	yield     func(*audit.Record, error) bool
	isStopped bool // by the consumer or by an error
}

func (s *Searcher) startSearch(paths []string, yield func(*audit.Record, error) bool) *searchRun {
	run := &searchRun{Searcher: s, matcher: s.Filter.compileMatcher(), yield: yield}
	files, err := run.matcher.listFiles(paths)
	run.stopOnError(err)
	run.files = files
	if s.Limit > 0 {
		files = slices.Clone(files)
		slices.Reverse(files)
	}
	run.meter = newProgressMeter(files, s.Progress)
	return run
}

func (run *searchRun) yieldResult(r *audit.Record, err error) {
	run.isStopped = run.isStopped || !run.yield(r, err)
}

func (run *searchRun) stopOnError(err error) {
	if err != nil {
		run.yieldResult(nil, err)
		run.isStopped = true
	}
}

// evaluateLine returns the record in line if it is a result. It counts an inconclusive record, and yields a LineError.
func (run *searchRun) evaluateLine(location store.FileLocation, line []byte) *audit.Record {
	run.meter.addLine(line)
	r, result, err := run.matcher.evaluateLine(line)
	if result == inconclusive {
		run.InconclusiveCount++
	}
	if err != nil {
		run.yieldResult(nil, &LineError{location, err})
	}
	if result == rejected || run.SelectsInconclusive != (result == inconclusive) {
		return nil
	}
	return r
}

// yieldResults yields the results in one file.
func (run *searchRun) yieldResults(fileIndex int) {
	file := run.files[fileIndex]
	visitLine := func(location store.FileLocation, line []byte) bool {
		if r := run.evaluateLine(location, line); r != nil {
			run.yieldResult(r, nil)
		}
		return !run.isStopped
	}
	offsets, err := readIndex(run, fileIndex, run.matcher.findOffsets)
	if err == nil {
		err = scanIndexedLines(file, offsets, visitLine)
	} else {
		err = store.ScanLines([]string{file}, visitLine)
	}
	run.stopOnError(err)
	run.meter.finishFile()
}

// scanIndexedLines calls visit for the lines at offsets. Their locations have no line number.
func scanIndexedLines(file string, offsets []uint32, visit func(store.FileLocation, []byte) bool) error {
	err := store.ScanLinesAt(file, offsets, func(line []byte) bool { return visit(store.FileLocation{File: file}, line) })
	if errors.Is(err, fs.ErrNotExist) { // pruned meanwhile
		return nil
	}
	return err
}

// readIndex returns the result of read for one file, and first builds its index if read misses that. After an error,
// the file must be scanned.
func readIndex[T any](run *searchRun, fileIndex int, read func(file string) (T, error)) (result T, err error) {
	file := run.files[fileIndex]
	_, isSegment := store.ParseSegmentName(filepath.Base(file))
	// Only a segment that has a successor is complete.
	isComplete := fileIndex+1 < len(run.files) && filepath.Dir(file) == filepath.Dir(run.files[fileIndex+1])
	if run.IgnoresIndexes || !isSegment || !isComplete {
		return result, errors.ErrUnsupported
	}
	result, err = read(file)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, index.ErrInvalid) {
		return result, err
	}
	// Without write permission the build fails at once.
	if err := index.Write(context.Background(), file, store.GetIndexPath(file)); err != nil {
		return result, err
	}
	return read(file)
}

// findOffsets returns the offsets of the candidate lines in a segment, or an error if it must be scanned.
func (m *recordMatcher) findOffsets(segmentPath string) ([]uint32, error) {
	indexPath, hasPeriod := store.GetIndexPath(segmentPath), !m.since.IsZero() || !m.until.IsZero()
	switch {
	case hasPeriod && index.IsOutsidePeriod(segmentPath, indexPath, m.since, m.until):
		return nil, nil
	case len(m.indexQuery) == 0:
		return nil, errors.ErrUnsupported
	}
	return index.FindOffsets(segmentPath, indexPath, m.indexQuery)
}
