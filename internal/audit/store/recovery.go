package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
)

// resumeChain finds the last link of the chain and opens the current segment. It returns an event for each repair
// and each inconsistency with the head.
func (l *Log) resumeChain() (events []audit.Event, err error) {
	segments, err := ListSegments(l.dir)
	if err != nil {
		return nil, err
	}
	h, headErr := ReadHead(l.dir, l.maintenance.headSigner)
	if audit.IsUnsupportedVersion(headErr) {
		return nil, fmt.Errorf("%s: %w", GetHeadPath(l.dir), headErr)
	}
	l.lastLink, l.segment = newInitialLink(), 1
	if len(segments) > 0 {
		l.segment = segments[len(segments)-1]
		removed, err := repairLastLine(l.segment.Path(l.dir))
		if err != nil {
			return nil, err
		} else if removed > 0 {
			detail := fmt.Sprintf("removed a torn last line of %d bytes", removed)
			events = append(events, audit.Event{Kind: audit.KindRepair, Detail: detail})
		}
		if err := l.loadRecentLines(); err != nil {
			return nil, err
		}
	}
	switch {
	case headErr != nil:
		h = Head{FirstSeq: 1, Last: newInitialLink()}
		if l.lastLink.Seq > 0 {
			h.FirstSeq = uint64(segments[0])
			events = append(events, audit.Event{Kind: audit.KindDamage, Outcome: chain.Failed, Detail: fmt.Sprintf(
				"the head file could not be verified at start, so records may have been removed from either end: %v", headErr)})
		}
	case h.Last.Seq > l.lastLink.Seq:
		// Continuing from the head leaves a gap in seq, which Verify always reports.
		events = append(events, audit.Event{Kind: audit.KindDamage, Outcome: chain.Failed, Detail: fmt.Sprintf(
			"records %d to %d were missing at start", l.lastLink.Seq+1, h.Last.Seq)})
		fallthrough
	case h.Last.Seq == l.lastLink.Seq:
		l.lastLink = h.Last
	}
	if h.unwrittenCount > 0 {
		events = append(events, newDamageEvent("", fmt.Sprintf(
			"the gateway stopped while the log could not be written; records of events, control methods or "+
				"refused calls that were still in memory: %d", h.unwrittenCount)))
	}
	if len(segments) == 0 {
		l.segment = Segment(l.lastLink.Seq + 1)
	}
	l.maintenance.head = h
	l.segmentWriter, err = openAppender(l.segment.Path(l.dir))
	return events, err
}

// repairLastLine makes the file at path end in a newline. It returns the size of the torn line that it removed, or
// 0.
func repairLastLine(path string) (int, error) {
	var rest []byte
	var offset int64
	err := ScanFileBackward(path, func(line []byte, at int64) bool {
		rest, offset = line, at
		return false
	})
	if err != nil || len(rest) == 0 {
		return 0, err
	}
	if isTornLine(trimLine(rest)) {
		return len(rest), os.Truncate(path, offset)
	}
	out, err := openAppender(path)
	if err != nil {
		return 0, err
	}
	return 0, errors.Join(out.appendLines([]byte("\n")), out.file.Close())
}

// loadRecentLines sets lastLink and fills recentLines from the end of the log.
func (l *Log) loadRecentLines() error {
	var tail []ringSlot
	for line, err := range readLogBackward(l.dir) {
		if err != nil {
			return err
		}
		t, ok := ParseTrailer(line)
		if !ok {
			continue
		}
		if len(tail) == 0 {
			l.lastLink = t.Link
		}
		tail = append(tail, ringSlot{t.Link.Seq, bytes.Clone(line)})
		if len(tail) == RingSize {
			break
		}
	}
	for _, s := range slices.Backward(tail) {
		l.recentLines.addLine(s.seq, s.line)
	}
	return nil
}

// isTornLine reports whether line can result from an interrupted write: a prefix of one record, or NUL bytes.
func isTornLine(line []byte) bool {
	if len(line) == 0 || line[0] != '{' && line[0] != 0 || bytes.IndexByte(line, '\r') >= 0 {
		return false
	}
	_, err := rawjson.Parse(line, rawjson.Limits{})
	return err != nil
}
