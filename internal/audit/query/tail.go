package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
)

// pollInterval is the interval at which Follow checks for new lines.
const pollInterval = 100 * time.Millisecond

// A Page is the newest records that match a filter.
type Page struct {
	Records []*audit.Record // the oldest first
	LastSeq uint64          // of the log's last record
	// NextBeforeSeq is the Filter.BeforeSeq of the next older page, or 0 if the log was read to its start.
	NextBeforeSeq uint64
	// InconclusiveCount is the number of records in the page's range that lack the data that could match.
	InconclusiveCount int
}

// ReadTail returns the Records and the LastSeq of ReadPage.
func ReadTail(ctx context.Context, path string, n int, f Filter) (records []*audit.Record, last uint64, err error) {
	page, err := ReadPage(ctx, path, n, f)
	return page.Records, page.LastSeq, err
}

// ReadPage returns the last limit records that match f in the log at path. It skips corrupt lines. It uses the
// indexes that exist, and builds none.
func ReadPage(ctx context.Context, path string, limit int, f Filter) (Page, error) {
	if _, err := store.ListFiles(path); err != nil {
		return Page{}, err
	} else if !store.IsDir(path) {
		return Page{}, fmt.Errorf("%s is a file; tail takes a data-dir, and search takes files", path)
	}
	dir := store.ResolveLogDir(path)
	segments, err := store.ListSegments(dir)
	if err != nil {
		return Page{}, err
	}
	r := &pageReader{ctx: ctx, matcher: f.compileMatcher(), limit: limit}
	for i := len(segments) - 1; i >= 0 && !r.isComplete(); i-- {
		err := r.readSegment(segments[i], segments[i].Path(dir))
		if err = cmp.Or(err, r.err); errors.Is(err, fs.ErrNotExist) {
			break // the segment was pruned after it was listed
		} else if err != nil {
			return Page{}, err
		}
	}
	slices.Reverse(r.page.Records)
	if limit > 0 && len(r.page.Records) == limit {
		r.page.NextBeforeSeq = r.page.Records[0].Seq
	}
	return r.page, nil
}

// A pageReader collects a Page from lines, the newest first.
type pageReader struct {
	ctx     context.Context
	matcher *recordMatcher
	limit   int
	page    Page
	err     error
}

func (r *pageReader) isComplete() bool { return r.page.LastSeq > 0 && len(r.page.Records) == r.limit }

func (r *pageReader) readSegment(segment store.Segment, path string) error {
	if r.page.LastSeq > 0 {
		if !r.matcher.isInSeqRange(uint64(segment)) || r.matcher.isSegmentBeforeRange(path) {
			return nil
		}
		if offsets, err := r.matcher.findOffsets(path); err == nil {
			slices.Reverse(offsets)
			return store.ScanLinesAt(path, offsets, r.visitLine)
		}
	}
	return store.ScanLinesBackward(path, r.visitLine)
}

func (r *pageReader) visitLine(line []byte) bool {
	if r.err = r.ctx.Err(); r.err != nil {
		return false
	}
	if t, ok := store.ParseTrailer(line); ok && r.page.LastSeq == 0 {
		r.page.LastSeq = t.Link.Seq
	}
	switch record, result, err := r.matcher.evaluateLine(line); {
	case audit.IsUnsupportedVersion(err):
		r.err = err
	case result == matched && len(r.page.Records) < r.limit:
		r.page.Records = append(r.page.Records, record)
	case result == inconclusive:
		r.page.InconclusiveCount++
	}
	return r.err == nil && !r.isComplete()
}

// FollowLog yields the records after seq that match f as they are written, until ctx is done. It skips corrupt lines.
func FollowLog(ctx context.Context, path string, seq uint64, f Filter) iter.Seq2[*audit.Record, error] {
	return func(yield func(*audit.Record, error) bool) {
		m, c := f.compileMatcher(), store.NewCursor(store.ResolveLogDir(path), seq)
		defer c.Close()
		for ctx.Err() == nil {
			line, err := c.ReadLine(store.GetMaxPosition())
			if err != nil {
				yield(nil, err)
				return
			}
			if line == nil {
				select {
				case <-ctx.Done():
				case <-time.After(pollInterval):
				}
			} else if r := m.matchLine(line); r != nil && !yield(r, nil) {
				return
			}
		}
	}
}
