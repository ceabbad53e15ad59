package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/replay"
)

func newPolicyReplayCommand(e *commandEnv) *cobra.Command {
	var (
		saved   caseWriter
		strict  bool
		filters = filterFlags{}
	)
	cmd := &cobra.Command{
		Use:   "replay [LOG...]",
		Short: "Decide the calls in the audit log again, and report what changes",
		Long: "Decides each recorded call with the policy of --config, and exits with 1 if any decision changes.\n" +
			"A LOG is a data-dir, its audit directory or a file of records. The default is the configuration's data-dir.",
		Example: "  mcp-guardian policy replay --config candidate.yaml --since 1d /var/lib/mcp-guardian",
		RunE: func(cmd *cobra.Command, paths []string) error {
			filter, err := filters.parseFilter()
			if err != nil {
				return err
			}
			if err := saved.validateFlags(); err != nil {
				return err
			}
			r, err := e.loadPolicyEvaluator(cmd.Context())
			if err != nil {
				return err
			}
			if len(paths) == 0 {
				paths = []string{string(r.cfg.DataDir)}
			}
			report, err := e.replayRecords(cmd.Context(), r, paths, &filter, &saved)
			if err != nil {
				return err
			}
			if e.json {
				err = printJSON(e.stdout, report)
			} else {
				err = report.printText(e.stdout)
			}
			if err = errors.Join(err, saved.writeFile(e.stderr)); err == nil && (report.Changed > 0 || strict && report.Inexact+report.Unreadable > 0) {
				return errFinding
			}
			return err
		},
	}
	flags := cmd.Flags()
	filters["since"] = flags.StringArray("since", nil, "only calls from this age or `time` on, such as 1d or 2027-01-02T15:04Z")
	filters["until"] = flags.StringArray("until", nil, "only calls before this age or `time`")
	filters["server"] = flags.StringArray("server", nil, "only calls to this server `id`")
	filters["user"] = flags.StringArray("user", nil, "only calls by this user `id`")
	flags.StringVar(&saved.file, "save", "", "write the changed calls, with their new decisions, as cases to this new `file`")
	flags.BoolVar(&saved.includeUnchanged, "all", false, "with --save, write the unchanged calls too")
	flags.BoolVar(&strict, "strict", false, "also exit with 1 if a record cannot be decided exactly")
	return cmd
}

func (e *commandEnv) replayRecords(ctx context.Context, r *policyEvaluator, paths []string, filter *query.Filter, saved *caseWriter) (*replayReport, error) {
	progress, err := newReplayProgress(e.stderr, paths)
	if err != nil {
		return nil, err
	}
	if len(filter.Servers)+len(filter.Users) > 0 || !filter.Since.IsZero() || !filter.Until.IsZero() {
		progress.totalBytes = 0 // filtered records are not counted, so no percentage is available
	}
	// The live heap is small and the allocation rate high, so a higher GC target saves a quarter of the time.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	report := &replayReport{Revision: r.policy.Revision(), Groups: []replayGroup{}, groups: map[replayKey]*replayGroup{}}
	replayer := replay.New(r.policy, r.ScanCall)
	for record, err := range query.SearchRecords(*filter, paths...) {
		if _, isLineError := errors.AsType[*query.LineError](err); isLineError {
			if report.Unreadable++; report.Unreadable == 1 {
				fmt.Fprintln(e.stderr, "warning:", err)
			}
			continue
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		progress.addRecord(len(record.Line)+1, report)
		switch {
		case record.Kind != audit.KindCall:
		case record.PolicyRevision == "" && !record.Forwarded:
			report.Skipped++
		default:
			recorded := newRecordedCall(record)
			oldAction, verdict := replayer.ReplayCall(ctx, recorded)
			report.addCall(record, recorded, oldAction, &verdict)
			saved.addCase(ctx, r, recorded, oldAction, &verdict)
		}
	}
	if report.Calls == 0 && report.Unreadable > 0 {
		return nil, errors.New("the input contains no audit record of a call")
	}
	report.sortGroups()
	return report, nil
}

func newRecordedCall(r *audit.Record) *replay.RecordedCall {
	recorded := &replay.RecordedCall{
		Time: r.Timestamp, Server: r.ServerID, Method: r.Method, Tool: r.Tool, User: chain.NewAnonymousUser(),
		Params: r.ParamsSummary, Truncated: r.ParamsTruncated, Redacted: r.ParamsRedacted, FieldsTruncated: r.FieldsTruncated,
		Facts: chain.Facts{Labels: r.ReadLabels, Pin: r.Pin}, Blocked: r.PolicyBlocked, Metadata: r.Replay,
		RewrittenParams: r.RewrittenParams, ReplySize: r.ReplySize,
		IsError: r.Outcome == chain.Errored || r.Outcome == chain.Cancelled,
	}
	if r.UserVerified { // an unverified userId is caller-supplied
		recorded.User = &chain.User{ID: r.UserID, Issuer: cmp.Or(r.Issuer, "unknown"), Roles: r.Roles, Scopes: r.Scopes}
		recorded.User.ClientID = r.ClientID
	}
	for _, f := range r.RequestFindings {
		recorded.Findings = append(recorded.Findings, chain.Finding(f))
	}
	for _, f := range r.ReplyFindings {
		recorded.ReplyFindings = append(recorded.ReplyFindings, chain.Finding(f))
	}
	return recorded
}
