package index

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/rawjson"
)

// maxTotalsKeyBytes bounds the summed size of the keys of a segment's totals. Past it, the index has no totals.
const maxTotalsKeyBytes = 2 << 20

// isTotalsKey reports whether records are grouped by the member name.
func isTotalsKey(name []byte) bool {
	switch string(name) {
	case "kind", "serverId", "method", "tool", "outcome", "roles", "pin", "driftedTools":
		return true
	}
	return false
}

// A totalsBuilder counts the records of a segment by the members of isTotalsKey.
type totalsBuilder struct {
	groups   map[string]*recordGroup // by those members, as JSON text
	keyBytes int
	key      []byte // of the current record
}

type recordGroup struct {
	key        string
	count      int
	latest     time.Time
	lastOffset uint32
}

func (t *totalsBuilder) addKeyMember(key, value rawjson.Value) {
	t.key = append(append(append(append(t.key, ','), key.Raw()...), ':'), value.Raw()...)
}

// addRecord counts r under the members that were added since the previous call.
func (t *totalsBuilder) addRecord(r *audit.Record, offset uint32) {
	key := t.key
	t.key = t.key[:0]
	if t.groups == nil {
		t.groups = map[string]*recordGroup{}
	}
	group := t.groups[string(key)]
	if group == nil {
		if t.keyBytes += len(key); t.keyBytes > maxTotalsKeyBytes {
			return
		}
		group = &recordGroup{key: string(key)}
		t.groups[group.key] = group
	}
	group.count, group.lastOffset = group.count+max(r.Count, 1), offset
	if r.Timestamp.After(group.latest) {
		group.latest = r.Timestamp
	}
}

// appendSection appends a JSON array with a record for each group.
func (t *totalsBuilder) appendSection(content []byte) []byte {
	if t.groups == nil || t.keyBytes > maxTotalsKeyBytes {
		return content
	}
	groups := slices.SortedFunc(maps.Values(t.groups), func(a, b *recordGroup) int { return int(a.lastOffset) - int(b.lastOffset) })
	separator := '['
	for _, group := range groups {
		content = fmt.Appendf(content, `%c{"count":%d,"timestamp":%s%s}`,
			separator, group.count, strconv.Quote(group.latest.UTC().Format(time.RFC3339Nano)), group.key)
		separator = ','
	}
	return append(content, ']')
}

// ReadTotals returns one record for each combination of Kind, ServerID, Method, Tool, Outcome, Roles, Pin and
// DriftedTools in a segment, in the order of their last occurrence. Count and Timestamp are the number of its calls and
// the time of the latest; other fields are zero. It returns ErrScanRequired if the segment may have a record before since.
func ReadTotals(segmentPath, indexPath string, since time.Time) (totals []*audit.Record, err error) {
	r, err := openReader(segmentPath, indexPath)
	if err != nil {
		return nil, err
	}
	defer r.file.Close()
	if earliest, _ := r.getPeriod(); earliest.Before(since) {
		return nil, ErrScanRequired
	}
	if err := r.checkRegularLines(); err != nil {
		return nil, err
	}
	section, err := r.readSection(totalsSection)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(section, &totals) != nil { // also if the section is empty
		return nil, ErrScanRequired
	}
	return totals, nil
}
