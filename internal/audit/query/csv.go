package query

import (
	"bufio"
	"encoding/csv"
	"strconv"
	"strings"
	"unicode/utf8"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/visible"
)

// NewCSVWriter writes the header row to out, and returns a function that writes one record as a row. The caller flushes
// out, which retains the first error.
func NewCSVWriter(out *bufio.Writer) func(*audit.Record) {
	w := csv.NewWriter(out) // which adopts out as its buffer
	columns := getCSVColumns(&audit.Record{})
	cells := make([]string, len(columns))
	for i, column := range columns {
		cells[i] = column[0]
	}
	_ = w.Write(cells)
	return func(r *audit.Record) {
		for i, column := range getCSVColumns(r) {
			cells[i] = EscapeFormulas(column[1])
		}
		_ = w.Write(cells)
	}
}

func getCSVColumns(r *audit.Record) [][2]string {
	return [][2]string{
		{"timestamp", r.Timestamp.UTC().Format("2006-01-02T15:04:05.000Z")},
		{"kind", string(r.Kind)},
		{"userId", r.UserID},
		{"userVerified", strconv.FormatBool(r.UserVerified)},
		{"roles", strings.Join(r.Roles, " ")},
		{"clientAddress", r.ClientAddress},
		{"serverId", r.ServerID},
		{"method", r.Method},
		{"tool", r.Tool},
		{"outcome", string(r.Outcome)},
		{"policyBlocked", strconv.FormatBool(r.PolicyBlocked)},
		{"policyRule", string(r.PolicyRule)},
		{"dlpRedacted", strconv.FormatBool(r.DLPRedacted)},
		{"durationMs", strconv.FormatInt(r.DurationMs, 10)},
		{"traceId", r.TraceID},
		{"sessionId", r.SessionID},
		{"paramsSummary", r.ParamsSummary},
		{"resultSummary", r.ResultSummary},
		{"detail", r.Detail},
		{"replica", r.Replica},
		{"seq", strconv.FormatUint(r.Seq, 10)},
		{"count", strconv.Itoa(max(r.Count, 1))},
		{"id", r.ID},
		{"sqlTables", strings.Join(r.SQLTables, ",")},
	}
}

// EscapeFormulas prefixes an apostrophe to text that a spreadsheet would evaluate as a formula. It checks
// each part after a semicolon too, because some locales use that as the field separator.
func EscapeFormulas(text string) string {
	parts := strings.Split(visible.EscapeText(text), ";")
	for i, part := range parts {
		if first, _ := utf8.DecodeRuneInString(strings.TrimLeft(part, ` "`)); strings.ContainsRune("=+-@＝＋－＠", first) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
