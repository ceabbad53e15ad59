package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/replay"
)

// A replayReport is the result of "policy replay".
type replayReport struct {
	Revision   string        `json:"revision"`
	Calls      int           `json:"calls"`
	Same       int           `json:"same"`
	Changed    int           `json:"changed"`
	Inexact    int           `json:"inexact"`    // the record lacks input that the decision depends on
	WouldDeny  int           `json:"wouldDeny"`  // by rules in shadow mode
	Skipped    int           `json:"skipped"`    // refused before the policy stage
	Unreadable int           `json:"unreadable"` // lines that do not parse as records
	Groups     []replayGroup `json:"groups"`

	groups map[replayKey]*replayGroup
}

type replayKey struct {
	Was  config.Action `json:"was"`
	Now  config.Action `json:"now"`
	Rule string        `json:"rule"` // the rule of the new decision, or else the recorded one
	Tool string        `json:"tool"` // the method, if there is no tool
	User string        `json:"user"`
}

type replayGroup struct {
	replayKey
	Calls   int    `json:"calls"`
	TraceID string `json:"traceId"` // of the group's first call
}

// Pseudo-actions for replayKey.Now.
const (
	actionInexact   config.Action = "INEXACT"
	actionWouldDeny config.Action = "WOULD-DENY"
)

// maxReplayGroups bounds memory. Further groups are merged under the tool and user "(others)".
const maxReplayGroups = 10_000

func (r *replayReport) addCall(record *audit.Record, recorded *replay.RecordedCall, oldAction config.Action, now *policy.Verdict) {
	key := replayKey{oldAction, now.Action, cmp.Or(now.Rule, string(record.PolicyRule)), cmp.Or(record.Tool, record.Method), recorded.User.ID}
	switch r.Calls++; {
	case now.Action == "":
		r.Inexact++
		key.Now, key.Rule = actionInexact, ""
	case now.Action != oldAction:
		r.Changed++
	case now.Action == config.Allow && now.WouldDeny != nil:
		r.Same, r.WouldDeny = r.Same+1, r.WouldDeny+1
		key.Now, key.Rule = actionWouldDeny, now.WouldDeny[0]
	default:
		r.Same++
		return
	}
	if r.groups[key] == nil && len(r.groups) >= maxReplayGroups {
		key.Tool, key.User = "(others)", "(others)"
	}
	if r.groups[key] == nil {
		r.groups[key] = &replayGroup{replayKey: key, TraceID: record.TraceID}
	}
	r.groups[key].Calls++
}

// sortGroups fills Groups with changed decisions first, each kind in descending order of call count.
func (r *replayReport) sortGroups() {
	for group := range maps.Values(r.groups) {
		r.Groups = append(r.Groups, *group)
	}
	rank := map[config.Action]int{actionWouldDeny: 1, actionInexact: 2}
	slices.SortFunc(r.Groups, func(a, b replayGroup) int {
		return cmp.Or(rank[a.Now]-rank[b.Now], b.Calls-a.Calls, cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Tool, b.Tool),
			cmp.Compare(a.User, b.User), cmp.Compare(a.Was, b.Was), cmp.Compare(a.Now, b.Now))
	})
}

// maxPrintedGroups bounds the text output; --json lists every group.
const maxPrintedGroups = 100

func (r *replayReport) printText(out io.Writer) error {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if len(r.Groups) > 0 {
		fmt.Fprintln(table, "CALLS\tWAS\tNOW\tRULE\tTOOL\tUSER\tFIRST TRACE")
	}
	for _, g := range r.Groups[:min(len(r.Groups), maxPrintedGroups)] {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\t%s\n", g.Calls, formatTableCell(string(g.Was)), g.Now, formatTableCell(g.Rule), formatTableCell(g.Tool), formatTableCell(g.User), formatTableCell(g.TraceID))
	}
	_ = table.Flush() // writes to a buffer cannot fail
	if more := len(r.Groups) - maxPrintedGroups; more > 0 {
		fmt.Fprintf(&text, "and %d more groups, which --json lists\n", more)
	}
	fmt.Fprintf(&text, "%d calls: %d changed, %d the same, %d cannot be decided exactly\n", r.Calls, r.Changed, r.Same, r.Inexact)
	for _, line := range []struct {
		n    int
		what string
	}{{r.WouldDeny, "would be denied by rules in shadow mode"}, {r.Skipped, "more never reached the policy"}, {r.Unreadable, "lines are not audit records"}} {
		if line.n > 0 {
			fmt.Fprintln(&text, line.n, line.what)
		}
	}
	_, err := text.WriteTo(out)
	return err
}

// replayProgress prints the progress of a replay once per progressInterval.
type replayProgress struct {
	w                     io.Writer
	readBytes, totalBytes int64
	recordCount           int
	nextReportTime        time.Time
}

const progressInterval = time.Second

func newReplayProgress(w io.Writer, paths []string) (*replayProgress, error) {
	p := &replayProgress{w: w, nextReportTime: time.Now().Add(progressInterval)}
	files, err := store.ListFiles(paths...)
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			p.totalBytes += info.Size()
		}
	}
	return p, err
}

func (p *replayProgress) addRecord(size int, report *replayReport) {
	p.readBytes, p.recordCount = p.readBytes+int64(size), p.recordCount+1
	if now := time.Now(); now.After(p.nextReportTime) {
		p.nextReportTime = now.Add(progressInterval)
		if p.totalBytes > 0 {
			fmt.Fprintf(p.w, "%3d%%  ", min(100, 100*p.readBytes/p.totalBytes))
		}
		fmt.Fprintf(p.w, "%d records, %d changed\n", p.recordCount, report.Changed)
	}
}
