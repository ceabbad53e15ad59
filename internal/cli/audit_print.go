package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/visible"
)

// A recordPrinter streams records to out. Flushing out returns any write error.
type recordPrinter struct {
	out   *bufio.Writer
	print func(*audit.Record)
}

func newJSONPrinter(out *bufio.Writer) *recordPrinter {
	return &recordPrinter{out, func(r *audit.Record) { fmt.Fprintf(out, "%s\n", visible.EscapeJSON(r.Line)) }}
}

func newTablePrinter(out *bufio.Writer) *recordPrinter {
	const row = "%-19s  %-16s  %-12s  %-20s  %-9s  %5s  %-32s  %-*s  %s\n"
	hasHeader := false
	return &recordPrinter{out, func(r *audit.Record) {
		if !hasHeader {
			hasHeader = true
			fmt.Fprintf(out, row, "TIME (UTC)", "USER", "SERVER", "CALL", "OUTCOME", "MS", "TRACE", maxArgumentsCell, "ARGUMENTS", "NOTES")
		}
		user, call := r.UserID, cmp.Or(r.Tool, r.Method)
		if r.Kind != audit.KindCall {
			call = strings.TrimSpace("(" + string(r.Kind) + ") " + call)
		} else if !r.UserVerified && user != "anonymous" {
			user += "?"
		}
		fmt.Fprintf(out, row, r.Timestamp.UTC().Format(time.DateTime),
			formatTableCell(user), formatTableCell(r.ServerID), formatTableCell(call),
			formatTableCell(string(r.Outcome)), strconv.FormatInt(r.DurationMs, 10), formatTableCell(r.TraceID),
			maxArgumentsCell, formatArgumentsCell(r), cmp.Or(visible.EscapeText(formatRecordNotes(r)), "-"))
	}}
}

func formatRecordNotes(r *audit.Record) string {
	var notes []string
	for _, note := range [][2]string{
		{"rule ", string(r.PolicyRule)},
		{"would deny ", strings.Join(r.WouldDeny, ", ")},
		{"tables ", strings.Join(r.SQLTables, ", ")},
		{"sent ", formatFindings(r.RequestFindings)},
		{"found ", formatFindings(r.ReplyFindings)},
		{"", r.Detail},
	} {
		if note[1] != "" {
			notes = append(notes, note[0]+note[1])
		}
	}
	return strings.Join(notes, "; ")
}

func formatFindings(findings []audit.Finding) string {
	var parts []string
	for _, f := range findings {
		parts = append(parts, strconv.Itoa(f.Count)+" "+f.Detector)
	}
	return strings.Join(parts, ", ")
}

// maxTableCell is the most characters of a cell. JSON and CSV hold the whole text.
const maxTableCell = 48

// formatTableCell truncates text to maxTableCell, and quotes it if it contains the column separator.
func formatTableCell(text string) string {
	if utf8.RuneCountInString(text) > maxTableCell {
		text = fmt.Sprintf("%.*s…", maxTableCell, text)
	}
	if strings.Contains(text, "  ") {
		return strconv.Quote(text)
	}
	return cmp.Or(visible.EscapeText(text), "-")
}

func newCSVPrinter(out *bufio.Writer) *recordPrinter {
	return &recordPrinter{out, query.NewCSVWriter(out)}
}

func printVerifyResult(w io.Writer, v *query.VerifyResult) {
	if b := v.Break; b != nil {
		if b.File != "" {
			fmt.Fprintf(w, "%v: ", b.FileLocation)
		}
		fmt.Fprintln(w, visible.EscapeText(b.Message))
	}
	switch {
	case v.Records > 0:
		fmt.Fprintf(w, "Records %d to %d are intact. The last hash is %s.\n", v.First, v.Last, v.Hash)
	case v.Break == nil:
		fmt.Fprintln(w, "There are no records to check.")
	}
	if v.Break != nil && v.Break.Resume > 0 {
		fmt.Fprintf(w, "To check the rest, add --from %d.\n", v.Break.Resume)
	} else if v.Break == nil && !v.Whole {
		fmt.Fprintln(w, "Files alone cannot show whether records are missing before or after them.")
	}
}
