package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/source"
	"mcp-guardian/internal/protocol/rawjson"
)

// A testReport is the result of "policy test".
type testReport struct {
	Results  []policy.TestResult `json:"results"`
	Passed   int                 `json:"passed"`
	Failed   int                 `json:"failed"`
	Coverage *policy.Coverage    `json:"coverage,omitempty"`
	Untested []string            `json:"untestedRules,omitempty"` // the YAML rules that decide no case
}

func newPolicyTestCommand(e *commandEnv) *cobra.Command {
	var threshold float64
	var verbose bool
	cmd := &cobra.Command{
		Use:   "test [CASES.yaml...]",
		Short: "Run the policy's Rego tests and YAML cases",
		Long: "Runs the Rego tests in policy.paths, and the cases in each *_test.yaml there, beside the\n" +
			"configuration or named here. It exits with 1 if one fails.",
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := e.loadPolicyEvaluator(cmd.Context())
			if err != nil {
				return err
			}
			report, err := r.runTests(cmd.Context(), args)
			if err != nil {
				return err
			}
			if e.json {
				err = printJSON(e.stdout, report)
			} else {
				report.printText(e.stdout, verbose)
			}
			isBelowThreshold := report.Coverage != nil && report.Coverage.Percent < threshold
			if isBelowThreshold {
				fmt.Fprintf(e.stderr, "Coverage is below the threshold of %g%%.\n", threshold)
			}
			if err == nil && (report.Failed > 0 || isBelowThreshold) {
				return errFinding
			}
			return err
		},
	}
	cmd.Flags().Float64Var(&threshold, "threshold", 0, "fail if the Rego tests cover less than this `percent` of the hand-written Rego")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also list the tests that pass")
	return cmd
}

func (r *policyEvaluator) runTests(ctx context.Context, extraFiles []string) (report *testReport, err error) {
	report = &testReport{}
	if report.Results, report.Coverage, err = r.policy.RunTests(ctx); err != nil {
		return nil, err
	}
	decidingRules := map[string]bool{}
	for _, file := range r.listCaseFiles(extraFiles) {
		results, err := r.runCases(ctx, file, decidingRules)
		if err != nil {
			return nil, err
		}
		report.Results = append(report.Results, results...)
	}
	if len(report.Results) == 0 {
		return nil, errors.New("there are no tests; write Rego tests or a *_test.yaml in policy.paths, as \"mcp-guardian init\" shows")
	}
	for _, result := range report.Results {
		if result.Failure != "" {
			report.Failed++
		} else if !result.Skipped {
			report.Passed++
		}
	}
	for _, rule := range r.cfg.Policy.Rules {
		if !decidingRules[rule.Name] {
			report.Untested = append(report.Untested, rule.Name)
		}
	}
	return report, nil
}

func (r *policyEvaluator) listCaseFiles(extraFiles []string) []string {
	files := slices.Clone(r.policy.CaseFiles())
	dir := filepath.Dir(r.cfg.File)
	entries, _ := os.ReadDir(dir) // an unreadable directory contributes no files
	for _, entry := range entries {
		if source.IsCaseFile(entry.Name()) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(files, extraFiles...), func(file string) bool {
		path, _ := filepath.Abs(file)
		isDuplicate := seen[path]
		seen[path] = true
		return isDuplicate
	})
}

// runCases runs the cases in file, a YAML mapping from name to case, and adds the deciding rules to decidingRules.
func (r *policyEvaluator) runCases(ctx context.Context, file string, decidingRules map[string]bool) ([]policy.TestResult, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var cases map[string]*policyCase
	if err := config.DecodeFile(file, text, &cases); err != nil {
		return nil, err
	}
	if len(cases) == 0 {
		return nil, config.Pos{File: file, Line: 1}.Errorf("the file holds no cases; write one or remove the file")
	}
	var results []policy.TestResult
	for _, name := range slices.SortedFunc(maps.Keys(cases), func(a, b string) int { return cases[a].Line - cases[b].Line }) {
		c := cases[name]
		if c.Expect == "" && c.NotRule == "" || c.Expect == config.Limit || c.Expect == config.Rewrite {
			return nil, c.Errorf("the case needs expect: ALLOW, DENY or APPROVE")
		}
		message, err := c.BuildMessage()
		if err != nil {
			return nil, c.Errorf("%v", err)
		}
		explanation, err := r.ExplainMessage(ctx, &c.Request, message)
		if err != nil {
			return nil, c.Errorf("%v", err)
		}
		for _, rule := range slices.Concat(explanation.WouldDeny, explanation.Rewrites, explanation.WouldRewrite, []string{explanation.Rule}) {
			decidingRules[rule] = true
		}
		for _, limit := range explanation.Limits {
			decidingRules[limit.Rule] = true
		}
		results = append(results, policy.TestResult{Name: name, File: file, Line: c.Line, Failure: c.describeMismatch(explanation)})
	}
	return results, nil
}

// describeMismatch describes how explanation differs from the expected decision, or returns "".
func (c *policyCase) describeMismatch(explanation *policy.Explanation) string {
	expected, got := cmp.Or(string(c.Expect), "a decision"), fmt.Sprintf("%s by %s", explanation.Action, formatRuleLocation(explanation))
	if c.Rule != "" {
		expected += " by " + c.Rule
	}
	if explanation.Message != "" {
		got += ": " + explanation.Message
	}
	// An evaluation error or a malformed request also yields DENY, which must not satisfy an expected denial.
	isErrorDenial := (explanation.Failure != nil || explanation.Input == nil) && c.Rule == ""
	switch {
	case c.Expect != "" && explanation.Action != c.Expect, c.Rule != "" && explanation.Rule != c.Rule:
		return fmt.Sprintf("expected %s, got %s", expected, got)
	case isErrorDenial && explanation.Action == config.Deny:
		return fmt.Sprintf("got %s; if that is the denial meant, name it with rule", got)
	case c.Has("would-deny") && !slices.Equal(slices.Sorted(slices.Values(c.WouldDeny)), explanation.WouldDeny):
		return fmt.Sprintf("expected would-deny %q, got %q", c.WouldDeny, explanation.WouldDeny)
	}
	return cmp.Or(c.describeNotRuleMismatch(explanation), c.describeRewriteMismatch(explanation))
}

func (c *policyCase) describeNotRuleMismatch(explanation *policy.Explanation) string {
	if c.NotRule == "" {
		return ""
	}
	index := slices.IndexFunc(explanation.Rules, func(result policy.RuleResult) bool { return result.Rule == c.NotRule })
	switch {
	case index < 0:
		return fmt.Sprintf("not-rule is %q, but no rule in policy.rules with that name was evaluated", c.NotRule)
	case explanation.Rules[index].Condition == "":
		return fmt.Sprintf("expected that %s does not match, but it does", c.NotRule)
	}
	return ""
}

func (c *policyCase) describeRewriteMismatch(explanation *policy.Explanation) string {
	forwarded := []byte(explanation.RewrittenArguments)
	if forwarded == nil {
		input, _ := rawjson.Parse(explanation.Input, rawjson.Limits{}) // missing for a malformed request
		forwarded = input.Get("arguments").Raw()
	}
	switch {
	case c.ForwardedArguments != nil && !policy.IsEqualJSON(c.ForwardedArguments, forwarded):
		return fmt.Sprintf("expected forwarded-arguments %s, got %s", c.ForwardedArguments, forwarded)
	case c.Has("would-rewrite") && !slices.Equal(slices.Sorted(slices.Values(c.WouldRewrite)), explanation.WouldRewrite):
		return fmt.Sprintf("expected would-rewrite %q, got %q", c.WouldRewrite, explanation.WouldRewrite)
	}
	return ""
}

func (r *testReport) printText(w io.Writer, verbose bool) {
	for _, result := range r.Results {
		location := fmt.Sprintf("%s:%d: %s", result.File, result.Line, result.Name)
		switch {
		case result.Failure != "":
			fmt.Fprintf(w, "FAIL %s\n     %s\n", location, strings.ReplaceAll(result.Failure, "\n", "\n     "))
		case result.Skipped:
			fmt.Fprintln(w, "SKIP", location)
		case verbose:
			fmt.Fprintln(w, "PASS", location)
		}
	}
	fmt.Fprintf(w, "%d passed, %d failed\n", r.Passed, r.Failed)
	if r.Coverage != nil {
		fmt.Fprintf(w, "Rego tests cover %.1f%% of the hand-written Rego\n", r.Coverage.Percent)
		for _, location := range r.Coverage.Uncovered {
			fmt.Fprintln(w, "  not covered:", location)
		}
	}
	if r.Untested != nil {
		fmt.Fprintln(w, "No case is decided by:", strings.Join(r.Untested, ", "))
	}
}
