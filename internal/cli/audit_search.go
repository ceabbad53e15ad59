package cli

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/dlp/detect"
)

// terminalLimit is the default of --lines on a terminal. A pipe or a file gets every match, because its reader would
// not notice that some are missing.
const terminalLimit = 1000

func newAuditSearchCommand(e *commandEnv) *cobra.Command {
	cmd := &cobra.Command{
		Use: "search [DATA-DIR | FILE...]", Short: "Show the records that match, the oldest first",
		Long: "Show the records that match all filters, the oldest first. A filter that is repeated matches any of its values,\n" +
			"except that each --text must be there.",
		Example: "  mcp-guardian audit search --table payroll --since yesterday\n" +
			"  mcp-guardian audit search --value li.wei@example.com\n" +
			"  mcp-guardian audit search --outcome denied --csv > denied.csv",
	}
	flags := addAuditQueryFlags(cmd).addCSVFlag(cmd)
	var searcher query.Searcher
	cmd.Flags().BoolVar(&searcher.IgnoresIndexes, "no-index", false, "read every segment, and write no index")
	cmd.Flags().BoolVar(&searcher.SelectsInconclusive, "inconclusive", false,
		"show the incomplete records that could hide a match, instead of the matches")
	limit := cmd.Flags().Uint32P("lines", "n", 0,
		fmt.Sprintf("show only this `many` of the newest matches, or all for 0 (default %d on a terminal, otherwise all)", terminalLimit))
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		searcher.Limit = int(*limit)
		if !cmd.Flags().Changed("lines") && isTerminal(e.stdout) {
			searcher.Limit = terminalLimit
		}
		paths, filter, err := flags.resolveQuery(e, args)
		if err != nil {
			return err
		}
		progress := e.newProgressLine("Searching")
		p := flags.newPrinter(e, progress.wrapOutput(e.stdout))
		searcher.Filter, progress.flushOutput = filter, p.out.Flush
		return e.runSearch(&searcher, paths, progress, p.print, p.out.Flush)
	}
	return cmd
}

// runSearch passes each record that searcher finds in paths to visit, calls finish, and reports on standard error what
// could make the result incomplete. It returns errFinding if a line could not be read.
func (e *commandEnv) runSearch(
	searcher *query.Searcher, paths []string, progress *progressLine, visit func(*audit.Record), finish func() error,
) error {
	searcher.Progress = progress.updateProgress
	matchCount, invalidLineCount := 0, 0
	var firstLineError error
	for r, err := range searcher.SearchRecords(paths...) {
		if _, isLineError := errors.AsType[*query.LineError](err); isLineError {
			invalidLineCount++
			if firstLineError == nil {
				firstLineError = err
			}
			continue
		} else if err != nil {
			progress.eraseLine()
			return errors.Join(err, progress.flushOutput())
		}
		matchCount++
		visit(r)
	}
	progress.eraseLine()
	if err := finish(); err != nil {
		return err
	}
	if matchCount == 0 && invalidLineCount == 0 {
		if err := e.checkDetectorNames(searcher.Filter); err != nil {
			return err
		}
		fmt.Fprintln(e.stderr, "No record matches.")
		if len(searcher.Filter.Texts) > 0 {
			fmt.Fprintln(e.stderr, "Records hold only the start of a result, and no redacted value; --value finds one in arguments.")
		}
	}
	if searcher.IsTruncated {
		fmt.Fprintf(e.stderr, "Older records match too; these are the newest %d. For all, add -n 0.\n", matchCount)
	}
	if !searcher.SelectsInconclusive {
		e.printInconclusiveCount(searcher.InconclusiveCount)
	}
	if invalidLineCount > 0 {
		fmt.Fprintf(e.stderr, "%v\nLines that could not be read: %d. The result may be incomplete.\n", firstLineError, invalidLineCount)
		return errFinding
	}
	return nil
}

func (e *commandEnv) printInconclusiveCount(count int) {
	if count > 0 {
		fmt.Fprintf(e.stderr, "%s with truncated or unsearchable arguments could hide a match. "+
			"To list them, use audit search --inconclusive.\n", english.Plural(count, "record", ""))
	}
}

// checkDetectorNames explains an empty result if filter names a detector that is neither built in nor configured.
func (e *commandEnv) checkDetectorNames(filter query.Filter) error {
	if len(filter.Detectors) == 0 {
		return nil
	}
	cfg, err := e.loadConfigOrDefault()
	if err != nil {
		return err
	}
	names := []string{detect.NewFieldDetector(nil).Name}
	for _, detector := range detect.ListBuiltinDetectors() {
		names = append(names, detector.Name)
	}
	for _, detector := range cfg.DLP.Custom {
		names = append(names, detector.Name)
	}
	return filter.CheckDetectors(names)
}
