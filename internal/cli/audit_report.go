package cli

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit/query"
)

func newAuditReportCommand(e *commandEnv) *cobra.Command {
	cmd := &cobra.Command{
		Use: "report [DATA-DIR | FILE...]", Short: "Count calls, denials and DLP findings by role, server and tool",
		Long: "Count the calls that match the filters by role, server and tool. A call counts once for each role of its caller.\n" +
			"Control methods, such as initialize and ping, are left out.",
		Example: "  mcp-guardian audit report --since 30d --csv > access-review.csv",
	}
	flags := addAuditQueryFlags(cmd).addCSVFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		paths, filter, err := flags.resolveQuery(e, args)
		if err != nil {
			return err
		}
		var usage query.UsageReport
		return e.runSearch(&query.Searcher{Filter: filter}, paths, e.newProgressLine("Counting"), usage.AddRecord, func() error {
			switch rows := usage.ListRows(); {
			case e.json:
				return printEscapedJSON(e.stdout, rows)
			case flags.csv:
				return printUsageCSV(e.stdout, rows)
			default:
				return printUsageTable(e.stdout, rows)
			}
		})
	}
	return cmd
}

func printUsageTable(out io.Writer, rows []query.UsageRow) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "ROLE\tSERVER\tCALL\tCALLS\tDENIALS\tFINDINGS\tLAST (UTC)")
	for _, row := range rows {
		call := row.Tool
		if call == "" {
			call = strings.TrimSuffix("("+row.Method+")", "()")
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%d\t%s\n", formatTableCell(row.Role), formatTableCell(row.Server), formatTableCell(call),
			row.Calls, row.Denials, row.Findings, row.Last.UTC().Format(time.DateTime))
	}
	return w.Flush()
}

func printUsageCSV(out io.Writer, rows []query.UsageRow) error {
	records := [][]string{{"role", "server", "method", "tool", "calls", "forwarded", "denials", "findings", "first", "last"}}
	for _, row := range rows {
		records = append(records, []string{
			query.EscapeFormulas(row.Role), query.EscapeFormulas(row.Server),
			query.EscapeFormulas(row.Method), query.EscapeFormulas(row.Tool),
			strconv.Itoa(row.Calls), strconv.Itoa(row.Forwarded), strconv.Itoa(row.Denials), strconv.Itoa(row.Findings),
			row.First.UTC().Format(time.RFC3339), row.Last.UTC().Format(time.RFC3339),
		})
	}
	return csv.NewWriter(out).WriteAll(records)
}
