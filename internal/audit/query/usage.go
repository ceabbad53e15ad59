package query

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
)

const (
	// maxUsageRows bounds the rows of a Usage, whose names a caller can choose. Further calls are counted in one row.
	maxUsageRows = 50_000
	// OverflowName is the role, server and method of that row.
	OverflowName = "(other)"
)

// A UsageKey identifies a row of a Usage.
type UsageKey struct {
	Role   string `json:"role"` // "" for callers without a role
	Server string `json:"server"`
	Method string `json:"method"`
	Tool   string `json:"tool"` // "" unless Method is tools/call
}

// A UsageRow holds the counts of one UsageKey.
type UsageRow struct {
	UsageKey
	Calls     int       `json:"calls"`
	Forwarded int       `json:"forwarded"`
	Denials   int       `json:"denials"`  // by policy or DLP
	Findings  int       `json:"findings"` // DLP matches in requests and replies
	First     time.Time `json:"first"`
	Last      time.Time `json:"last"`
}

// A UsageReport counts calls by role, server and tool. The zero value is empty. It is not safe for concurrent use.
type UsageReport struct {
	rows map[UsageKey]*UsageRow
}

// AddRecord counts a call or a summary once for each role of its caller. It ignores events, control methods such as
// ping, and requests that were rejected before their method was read.
func (u *UsageReport) AddRecord(r *audit.Record) {
	isCall := r.Kind == audit.KindCall && r.Method != "" || r.Kind == audit.KindSummary && r.Outcome != chain.Unauthenticated
	if !isCall || r.Method != "" && mcp.IsControlMethod(r.Method) {
		return
	}
	roles := slices.Compact(slices.Sorted(slices.Values(r.Roles)))
	if len(roles) == 0 {
		roles = []string{""}
	}
	callCount, findingCount := max(r.Count, 1), 0
	for _, finding := range slices.Concat(r.RequestFindings, r.ReplyFindings) {
		findingCount += finding.Count
	}
	for _, role := range roles {
		row := u.getRow(UsageKey{role, r.ServerID, r.Method, r.Tool})
		if row.Calls == 0 || r.Timestamp.Before(row.First) {
			row.First = r.Timestamp
		}
		if r.Timestamp.After(row.Last) {
			row.Last = r.Timestamp
		}
		row.Calls += callCount
		row.Findings += findingCount
		if r.Forwarded {
			row.Forwarded += callCount
		}
		if r.Outcome == chain.Denied {
			row.Denials += callCount
		}
	}
}

func (u *UsageReport) getRow(key UsageKey) *UsageRow {
	if u.rows == nil {
		u.rows = map[UsageKey]*UsageRow{}
	}
	if u.rows[key] == nil && len(u.rows) >= maxUsageRows {
		key = UsageKey{Role: OverflowName, Server: OverflowName, Method: OverflowName}
	}
	if u.rows[key] == nil {
		u.rows[key] = &UsageRow{UsageKey: key}
	}
	return u.rows[key]
}

// ListRows returns copies of the rows, sorted by role, server, method and tool.
func (u *UsageReport) ListRows() []UsageRow {
	rows := make([]UsageRow, 0, len(u.rows))
	for row := range maps.Values(u.rows) {
		rows = append(rows, *row)
	}
	slices.SortFunc(rows, func(a, b UsageRow) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Server, b.Server),
			cmp.Compare(a.Method, b.Method), cmp.Compare(a.Tool, b.Tool))
	})
	return rows
}
