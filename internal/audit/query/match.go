package query

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/index"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/chain"
)

// A recordMatcher is a compiled Filter. It rejects most lines by substring search before it decodes them.
type recordMatcher struct {
	conditions   []filterCondition
	exclusions   []*recordMatcher
	since, until time.Time
	beforeSeq    uint64
	indexQuery   index.Query // selects a superset of the lines that are not rejected; empty if no condition is indexed
}

func (f Filter) compileMatcher() *recordMatcher {
	m := &recordMatcher{since: f.Since, until: f.Until, beforeSeq: f.BeforeSeq}
	for _, field := range []struct {
		key     string
		values  []string
		indexed index.Field
		get     func(*audit.Record) string
	}{
		{"id", f.IDs, index.FieldID, func(r *audit.Record) string { return r.ID }},
		{"traceId", f.TraceIDs, index.FieldTrace, func(r *audit.Record) string { return r.TraceID }},
		{"sessionId", f.Sessions, 0, func(r *audit.Record) string { return r.SessionID }},
		{"userId", f.Users, index.FieldUser, func(r *audit.Record) string { return r.UserID }},
		{"tool", f.Tools, index.FieldTool, func(r *audit.Record) string { return r.Tool }},
		{"outcome", f.Outcomes, 0, func(r *audit.Record) string { return string(r.Outcome) }},
		{"serverId", f.Servers, index.FieldServer, func(r *audit.Record) string { return r.ServerID }},
		{"method", f.Methods, 0, func(r *audit.Record) string { return r.Method }},
		{"kind", f.Kinds, 0, func(r *audit.Record) string { return string(r.Kind) }},
	} {
		if len(field.values) == 0 {
			continue
		}
		m.conditions = append(m.conditions, newFieldCondition(field.key, field.values, field.get))
		if field.indexed != 0 && !slices.Contains(field.values, "") {
			var terms []index.Term
			for _, value := range field.values {
				terms = append(terms, index.NewTerm(field.indexed, value))
			}
			m.indexQuery = append(m.indexQuery, terms)
		}
	}
	m.addCondition(f.Rules, newRuleCondition)
	m.addCondition(f.Roles, newRoleCondition)
	if f.HasSeveralRoles {
		m.conditions = append(m.conditions, newSeveralRolesCondition())
	}
	m.addCondition(f.Detectors, newFindingCondition)
	m.addCondition(f.Tables, newTableCondition)
	m.addCondition(f.Values, func(values []string) filterCondition { return newValueCondition(values, f.Keys) })
	if len(f.Tables) > 0 {
		var terms []index.Term
		for _, table := range f.Tables {
			terms = append(terms, index.ListTableTerms(table)...)
		}
		m.indexQuery = append(m.indexQuery, terms)
	}
	for _, text := range f.Texts {
		m.conditions = append(m.conditions, newTextCondition(text))
	}
	for _, exclusion := range f.Exclusions {
		m.exclusions = append(m.exclusions, exclusion.compileMatcher())
	}
	return m
}

func (m *recordMatcher) addCondition(values []string, newCondition func([]string) filterCondition) {
	if len(values) > 0 {
		m.conditions = append(m.conditions, newCondition(values))
	}
}

// evaluateLine returns the verdict for line and, unless it is rejected, the record decoded from a copy of it.
func (m *recordMatcher) evaluateLine(line []byte) (*audit.Record, matchResult, error) {
	if m.isRejectedByPrefilter(line) || isExtractMetadata(line) {
		return nil, rejected, nil
	}
	r, err := audit.DecodeRecord(bytes.Clone(line))
	if err != nil {
		return nil, rejected, err
	}
	return r, m.evaluateRecord(r), nil
}

func (m *recordMatcher) evaluateRecord(r *audit.Record) matchResult {
	if !m.isInTimeRange(r.Timestamp) || !m.isInSeqRange(r.Seq) {
		return rejected
	}
	result := matched
	for i := 0; i < len(m.conditions) && result != rejected; i++ {
		result = min(result, m.conditions[i].evaluateRecord(r))
	}
	if slices.ContainsFunc(m.exclusions, func(e *recordMatcher) bool { return result != rejected && e.evaluateRecord(r) == matched }) {
		return rejected
	}
	return result
}

// matchLine returns the record decoded from a copy of line if it matches the filter, and otherwise nil.
func (m *recordMatcher) matchLine(line []byte) *audit.Record {
	if r, result, _ := m.evaluateLine(line); result == matched {
		return r
	}
	return nil
}

func (m *recordMatcher) isInTimeRange(t time.Time) bool {
	return !t.Before(m.since) && (m.until.IsZero() || t.Before(m.until))
}

func (m *recordMatcher) isInSeqRange(seq uint64) bool { return m.beforeSeq == 0 || seq < m.beforeSeq }

// isRejectedByPrefilter reports whether line cannot match. It returns false for a line that is not in the gateway's
// own encoding, so that a reformatted line is decoded.
func (m *recordMatcher) isRejectedByPrefilter(line []byte) bool {
	trailer, signed := store.ParseTrailer(line)
	if !signed || !bytes.HasPrefix(line, []byte(audit.BodyPrefix)) {
		return false
	}
	if !m.isInSeqRange(trailer.Link.Seq) {
		return true
	}
	if !m.since.IsZero() || !m.until.IsZero() {
		if timestamp, _, isParsed := cutTimestamp(line); isParsed && !m.isInTimeRange(timestamp) {
			return true
		}
	}
	return slices.ContainsFunc(m.conditions, func(c filterCondition) bool { return c.mayMatch != nil && !c.mayMatch(line) })
}

// listFiles returns the files of paths, without the segments that ended before Filter.Since or start at or after
// Filter.BeforeSeq.
func (m *recordMatcher) listFiles(paths []string) ([]string, error) {
	files, err := store.ListFiles(paths...)
	return slices.DeleteFunc(files, func(file string) bool {
		segment, isSegment := store.ParseSegmentName(filepath.Base(file))
		return isSegment && !m.isInSeqRange(uint64(segment)) || m.isSegmentBeforeRange(file)
	}), err
}

// isSegmentBeforeRange reports whether path is a segment that ended before Filter.Since. Both its modification time
// and its last record must be older, because copying can change the former and a wrong clock the latter.
func (m *recordMatcher) isSegmentBeforeRange(path string) (isBefore bool) {
	cutoff := m.since.Add(-time.Minute) // records are only approximately ordered by end time
	if _, isSegment := store.ParseSegmentName(filepath.Base(path)); !isSegment || m.since.IsZero() {
		return false
	} else if info, err := os.Stat(path); err != nil || !info.ModTime().Before(cutoff) {
		return false
	}
	_ = store.ScanFileBackward(path, func(line []byte, _ int64) bool { // the subsequent read of the file reports the error
		r, err := audit.DecodeRecord(line)
		isBefore = err == nil && r.Outcome != chain.Unknown &&
			r.Timestamp.Add(time.Duration(r.DurationMs)*time.Millisecond).Before(cutoff)
		return len(line) == 0
	})
	return isBefore
}
