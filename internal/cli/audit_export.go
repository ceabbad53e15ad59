package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/visible"
)

func newAuditExportCommand(e *commandEnv) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export --out FILE [DATA-DIR | FILE...]", Short: "Write the records that match as a signed extract",
		Long: "Verify the log, and write the records that match to a new file with a signed header and footer.\n" +
			"audit verify accepts that extract, and fails if it is edited, shortened or reordered.",
		Example: "  mcp-guardian audit export --out case-17.jsonl --user alice --since yesterday",
	}
	flags := addAuditQueryFlags(cmd)
	outputPath := cmd.Flags().String("out", "", "the `file` to create")
	from := cmd.Flags().Uint64("from", 0, "start at the record with this `seq`, to look past a known break")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *outputPath == "" {
			return errors.New("name the file to create with --out")
		}
		paths, filter, err := flags.resolveQuery(e, args)
		if err != nil {
			return err
		}
		keys, err := e.loadAuditKeys(paths[0])
		if err != nil {
			return err
		}
		progress := e.newProgressLine("Exporting")
		result, err := writeExtractFile(query.Exporter{Filter: filter, Keys: keys, FromSeq: *from, Progress: progress.updateProgress}, *outputPath, paths)
		progress.eraseLine()
		if err != nil {
			return err
		}
		if result.Break != nil {
			fmt.Fprintln(e.stderr, "Nothing was exported, because the log does not verify. Limit the export with --from or --before.")
		}
		return e.reportVerifyResult(result)
	}
	return cmd
}

// writeExtractFile creates the extract at outputPath. After an error or a break in the log, that file does not exist.
func writeExtractFile(exporter query.Exporter, outputPath string, paths []string) (*query.VerifyResult, error) {
	file, err := os.OpenFile(outputPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s already exists; name a new file with --out", outputPath)
	} else if err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(file, outputBufferSize)
	result, err := exporter.WriteExtract(out, paths...)
	if err = errors.Join(err, out.Flush(), file.Sync(), file.Close()); err != nil || result.Break != nil {
		err = errors.Join(err, os.Remove(outputPath))
	}
	return result, err
}

func printExtractSummary(w io.Writer, v *query.VerifyResult) {
	header, conditions := v.Extract, "none"
	if len(header.Conditions) > 0 {
		conditions = visible.EscapeText(strings.Join(header.Conditions, ", "))
	}
	fmt.Fprintf(w, "The extract is intact. It has %s, selected from records %d to %d on %s.\nFilters: %s\n",
		english.Plural(int(v.Records), "record", ""), header.SearchedFrom, header.SearchedTo, header.Created.Format(time.RFC3339), conditions)
	if header.InconclusiveCount > 0 {
		fmt.Fprintf(w, "Not included: %s with truncated or unsearchable arguments that could hide a match.\n",
			english.Plural(header.InconclusiveCount, "record", ""))
	}
}
