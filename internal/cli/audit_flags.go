package cli

import (
	"bufio"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit/query"
)

// outputBufferSize is the size of the buffer through which records are written.
const outputBufferSize = 64 << 10

// filterFlags holds the flags that select records, by the keys of query.ParseFilter.
type filterFlags map[string]*[]string

func (flags filterFlags) parseFilter() (query.Filter, error) {
	values := map[string][]string{}
	for key, flagValues := range flags {
		values[key] = *flagValues
	}
	return query.ParseFilter(values, time.Now())
}

// auditQueryFlags holds the flags that the commands that read records share.
type auditQueryFlags struct {
	values filterFlags
	csv    bool
}

func addAuditQueryFlags(cmd *cobra.Command) *auditQueryFlags {
	q := &auditQueryFlags{values: filterFlags{}}
	for key, usage := range map[string]string{
		"user":    "only this user `id`",
		"role":    "only callers with the role of this `name`",
		"server":  "only this server `id`",
		"tool":    "only the tool of this `name`",
		"table":   "only calls whose SQL names the table of this `name`",
		"value":   "only calls whose arguments held this `text` as a value, even a redacted one; needs the key",
		"method":  "only the method of this `name`",
		"session": "only this session `id`",
		"rule":    "only what the rule of this `name` denied or held",
		"outcome": "only this `outcome`, such as denied, error or unknown",
		"kind":    "only records of this `kind`, such as call, reload or admin",
		"trace":   "only this trace `id` or traceparent",
		"found":   "only calls in which the DLP detector of this `name`, or any, found something",
		"text":    "only records that hold this `text`, in any letter case",
		"since":   "only from this age or `time` on, such as 2h, yesterday or 2027-01-02T15:04Z",
		"until":   "only before this age or `time`",
		"tz":      "the time `zone` of --since and --until: local, +08:00 or Europe/Berlin (default UTC)",
		"before":  "only records whose seq is below this `number`",
	} {
		q.values[key] = cmd.Flags().StringArray(key, nil, usage)
	}
	return q
}

func (q *auditQueryFlags) addCSVFlag(cmd *cobra.Command) *auditQueryFlags {
	cmd.Flags().BoolVar(&q.csv, "csv", false, "write results as CSV")
	return q
}

// resolveQuery returns the paths to read and the filter that args and the flags select.
func (q *auditQueryFlags) resolveQuery(e *commandEnv, args []string) (paths []string, f query.Filter, err error) {
	if q.csv && e.json {
		return nil, f, errors.New("choose one of --csv and --json")
	}
	if f, err = q.values.parseFilter(); err == nil {
		paths, err = e.resolveAuditPaths(args)
	}
	if err == nil && len(f.Values) > 0 {
		f.Keys, _, err = e.loadKeyring(paths[0])
	}
	return paths, f, err
}

// newPrinter returns the printer to w for the format that the flags select.
func (q *auditQueryFlags) newPrinter(e *commandEnv, w io.Writer) *recordPrinter {
	switch out := bufio.NewWriterSize(w, outputBufferSize); {
	case q.csv:
		return newCSVPrinter(out)
	case e.json:
		return newJSONPrinter(out)
	default:
		return newTablePrinter(out)
	}
}
