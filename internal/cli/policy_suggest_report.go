package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"

	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/suggest"
	"mcp-guardian/internal/visible"
)

// A suggestReport is the result of "policy suggest".
type suggestReport struct {
	*suggest.Suggestion
	Rules     int           `json:"rules"`
	Cases     int           `json:"cases"`
	KeepsRego bool          `json:"keepsRego"` // policy.paths or policy.bundle can allow more than the rules do
	Replay    *replayReport `json:"replay"`    // of the held-out calls

	KeepsObserveOnly bool `json:"keepsObserveOnly"` // the suggested configuration enforces nothing

	FailingTests []policy.TestResult `json:"failingTests,omitempty"` // among those in policy.paths
}

func (r *suggestReport) formatSummary() string {
	summary := fmt.Sprintf("Suggested %s and %s from %s.\n", english.Plural(r.Rules, "ALLOW rule", ""),
		english.Plural(r.Cases, "test case", ""), english.Plural(r.LearnedCalls, "call", ""))
	if r.Replay.Calls > 0 {
		summary += fmt.Sprintf("Of %d held-out calls, %d are decided as before, %d change and %d cannot be decided exactly.\n",
			r.Replay.Calls, r.Replay.Same, r.Replay.Changed, r.Replay.Inexact)
	} else {
		summary += "No calls were held out, so the rules have not been validated by a replay.\n"
	}
	summary += fmt.Sprintf("The report lists %s to review and %s.\n",
		english.Plural(len(r.Review), "item", ""), english.Plural(len(r.UnusedGrants), "unused grant", ""))
	if r.Replay.WouldDeny > 0 {
		summary += fmt.Sprintf("%d held-out calls pass only because of shadow mode.\n", r.Replay.WouldDeny)
	}
	if r.InvalidLines > 0 {
		summary += fmt.Sprintf("%d lines are not audit records.\n", r.InvalidLines)
	}
	if r.KeepsObserveOnly {
		summary += "observe-only is still set; remove it to enforce the rules.\n"
	}
	if r.KeepsRego {
		summary += "The Rego in policy.paths and policy.bundle still applies, with its allow rules and its tests.\n"
	}
	var failures []byte
	for _, test := range r.FailingTests {
		failures = fmt.Appendf(failures, "An existing test fails under the suggestion: %s:%d: %s\n",
			test.File, test.Line, test.Name)
	}
	return summary + string(failures)
}

const reviewLegend = `
For review
  untrusted     not granted: used under the label "untrusted", and otherwise rarely or never
  unrestricted  granted without a test that would narrow it to the recorded calls
  unknown-sql   not granted: the SQL is missing, unreadable or not recorded
  redacted-sql  granted: seen almost only in SQL with a redacted value, which may differ from what ran
  rare          not granted: too few calls (see --min-calls)
  new-grant     granted: no ALLOW rule in YAML admitted it, and the default action was not enforced
  invalid-name  not granted: a rule with this name would not load

REASON	CALLS	ROLE	SERVER	TARGET	DETAIL
`

// formatText returns the content of the report file.
func (r *suggestReport) formatText() (string, error) {
	var text strings.Builder
	holdoutStart := r.HoldoutStart.UTC().Format(time.RFC3339)
	fmt.Fprintf(&text, "%s\nLearned from %s to %s\n", r.formatSummary(), r.From.UTC().Format(time.RFC3339), holdoutStart)
	for _, reason := range slices.Sorted(maps.Keys(r.SkippedCalls)) {
		fmt.Fprintf(&text, "  %s skipped: %s\n", english.Plural(r.SkippedCalls[reason], "call", ""), reason)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if len(r.Review) > 0 {
		fmt.Fprint(table, reviewLegend)
	}
	for _, item := range r.Review {
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\n", item.Reason, item.Calls, formatTableCell(item.Role), item.Server,
			formatTableCell(item.Target), cmp.Or(visible.EscapeText(item.Detail), "-"))
	}
	if len(r.UnusedGrants) > 0 {
		fmt.Fprint(table, "\nExisting grants that no successful call used\nRULE\tKEY\tITEM\n")
	}
	for _, unused := range r.UnusedGrants {
		fmt.Fprintf(table, "%s\t%s\t%s\n",
			formatTableCell(unused.Rule), cmp.Or(unused.Key, "(whole rule)"), formatTableCell(unused.Item))
	}
	_ = table.Flush() // writes to a strings.Builder cannot fail
	fmt.Fprintf(&text, "\nReplay of the held-out calls, from %s\n", holdoutStart)
	err := r.Replay.printText(&text)
	return text.String(), err
}
