package query

import (
	"bytes"
	"context"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
)

// FindCallPeriod returns the timestamps of the first and the last call in paths from since to until, or zero times.
// It is much faster than a search, because it does not decode a line in the gateway's own encoding.
func FindCallPeriod(ctx context.Context, since, until time.Time, paths ...string) (first, last time.Time, err error) {
	m := Filter{Since: since, Until: until, Kinds: []string{string(audit.KindCall)}}.compileMatcher()
	files, err := m.listFiles(paths)
	if err != nil {
		return first, last, err
	}
	err = store.ScanLines(files, func(_ store.FileLocation, line []byte) bool {
		timestamp, rest, isParsed := cutTimestamp(line)
		isCall := isParsed && bytes.HasPrefix(rest, []byte(`,"kind":"`+audit.KindCall+`"`))
		if !isCall {
			if r := m.matchLine(line); r != nil {
				timestamp, isCall = r.Timestamp, true
			}
		}
		if isCall && m.isInTimeRange(timestamp) {
			if first.IsZero() || timestamp.Before(first) {
				first = timestamp
			}
			if timestamp.After(last) {
				last = timestamp
			}
		}
		return ctx.Err() == nil
	})
	if err == nil {
		err = ctx.Err()
	}
	return first, last, err
}

// cutTimestamp returns the timestamp of an undecoded line in the gateway's own encoding, and the text after it.
func cutTimestamp(line []byte) (timestamp time.Time, rest []byte, ok bool) {
	if !bytes.HasPrefix(line, []byte(audit.BodyPrefix)) {
		return timestamp, nil, false
	}
	_, rest, _ = bytes.Cut(line, []byte(`timestamp":"`))
	text, rest, _ := bytes.Cut(rest, []byte(`"`))
	err := timestamp.UnmarshalText(text)
	return timestamp, rest, err == nil
}
