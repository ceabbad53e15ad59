package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/suggest"
	"mcp-guardian/internal/visible"
)

// The files that "policy suggest" writes beside config.DefaultFile.
const (
	suggestedPreviewFile = "preview.yaml"
	suggestedCasesFile   = "guardian_test.yaml"
	suggestedRegoFile    = "guardian_test.rego"
	suggestedReportFile  = "report.txt"
)

// A suggestCommand holds the flags and arguments of "policy suggest".
type suggestCommand struct {
	env             *commandEnv
	outputDirectory string
	holdout         string
	options         suggest.Options
	filters         filterFlags
	filter          query.Filter
	logPaths        []string
	createdFiles    []string
}

func newPolicySuggestCommand(e *commandEnv) *cobra.Command {
	s := &suggestCommand{env: e, filters: filterFlags{}}
	cmd := &cobra.Command{
		Use:   "suggest --out DIR [LOG...]",
		Short: "Write a default-deny policy from the calls in the audit log",
		Long: "Writes a copy of the configuration whose ALLOW rules grant what each role has used, test cases, and a report\n" +
			"from replaying the last days of the log, which it does not learn from.\n" +
			"DIR/guardian.yaml replaces the configuration. To try it first, give DIR/preview.yaml to --config.\n" +
			"A LOG is a data-dir, its audit directory or a file of records. The default is the configuration's data-dir.",
		Example: "  mcp-guardian policy suggest --out suggested --since 30d",
		RunE: func(cmd *cobra.Command, paths []string) error {
			s.logPaths = paths
			report, err := s.writeSuggestion(cmd.Context())
			if err != nil {
				for _, path := range s.createdFiles {
					err = errors.Join(err, os.Remove(path))
				}
				return err
			}
			if e.json {
				return printJSON(e.stdout, report)
			}
			_, err = fmt.Fprintf(e.stdout, "%s\n%s\n", report.formatSummary(), strings.Join(s.createdFiles, "\n"))
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&s.outputDirectory, "out", "o", "", "the `directory` to write to")
	_ = cmd.MarkFlagRequired("out") // fails only for an undefined flag
	flags.StringVar(&s.holdout, "holdout", "",
		"the `duration` at the end of the log that is only replayed (default 7d, or a quarter of a shorter log)")
	flags.IntVar(&s.options.MinCalls, "min-calls", suggest.DefaultMinCalls,
		"what has fewer than this `count` of calls, and under 1% of them, is listed for review and not granted")
	s.filters["since"] = flags.StringArray("since", nil, "only calls from this age or `time` on, such as 30d")
	s.filters["until"] = flags.StringArray("until", nil, "only calls before this age or `time`")
	return cmd
}

func (s *suggestCommand) validateFlags() (err error) {
	if s.holdout != "" {
		holdout, err := config.ParseDuration(s.holdout)
		if err != nil || holdout < 0 {
			return fmt.Errorf("--holdout: %q is not a duration; write it like 12h or 7d, or 0 for none", s.holdout)
		}
		s.options.Holdout = &holdout
	}
	if s.options.MinCalls < 1 {
		return fmt.Errorf("--min-calls is %d; it must be at least 1", s.options.MinCalls)
	}
	names := []string{config.DefaultFile, suggestedPreviewFile, suggestedCasesFile, suggestedRegoFile, suggestedReportFile}
	for _, name := range names {
		path := filepath.Join(s.outputDirectory, name)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists; give --out a new directory", path)
		}
	}
	s.filter, err = s.filters.parseFilter()
	return err
}

func (s *suggestCommand) writeSuggestion(ctx context.Context) (*suggestReport, error) {
	if err := s.validateFlags(); err != nil {
		return nil, err
	}
	cfg, err := s.env.loadConfig()
	if err != nil {
		return nil, err
	}
	source, err := os.ReadFile(cfg.File)
	if err = errors.Join(err, checkOutputDirectory(s.outputDirectory, cfg.Policy.Paths)); err != nil {
		return nil, err
	}
	suggestion, err := s.learnPolicy(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := s.writeConfigs(suggestion, source); err != nil {
		return nil, err
	}
	candidate := *s.env
	candidate.configFile = filepath.Join(s.outputDirectory, suggestedPreviewFile)
	evaluator, err := candidate.loadPolicyEvaluator(ctx)
	if err != nil {
		return nil, fmt.Errorf("the suggested configuration does not load: %w", err)
	}
	report := &suggestReport{Suggestion: suggestion, Rules: suggestion.RuleCount()}
	report.KeepsObserveOnly = cfg.ObserveOnly
	report.KeepsRego = cfg.Policy.Paths != nil || cfg.Policy.Bundle != nil
	if report.Cases, err = s.writeCases(ctx, evaluator, suggestion); err != nil {
		return nil, err
	}
	if report.KeepsRego && report.Cases > 0 {
		if report.FailingTests, err = evaluator.listFailingTests(ctx); err != nil {
			return nil, err
		}
	}
	s.filter.Since, report.Replay = suggestion.HoldoutStart, &replayReport{Groups: []replayGroup{}}
	if suggestion.HeldOutCalls > 0 {
		report.Replay, err = candidate.replayRecords(ctx, evaluator, s.logPaths, &s.filter, &caseWriter{})
		if err != nil {
			return nil, err
		}
	}
	text, err := report.formatText()
	if err != nil {
		return nil, err
	}
	return report, s.createOutputFile(suggestedReportFile, text)
}

// writeConfigs writes the replacement for source, and the same configuration in the form that loads from
// s.outputDirectory.
func (s *suggestCommand) writeConfigs(suggestion *suggest.Suggestion, source []byte) error {
	replacement, err := suggestion.FormatConfig(source)
	if err != nil {
		return err
	}
	preview, err := suggestion.FormatPreviewConfig(source, s.outputDirectory)
	if err != nil {
		return err
	}
	return errors.Join(s.createOutputFile(config.DefaultFile, replacement), s.createOutputFile(suggestedPreviewFile, preview))
}

func (s *suggestCommand) learnPolicy(ctx context.Context, cfg *config.Config) (*suggest.Suggestion, error) {
	if len(s.logPaths) == 0 {
		s.logPaths = []string{string(cfg.DataDir)}
	}
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // as in replayRecords
	for _, path := range s.logPaths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s can be read only once; save it to a regular file first", path)
		}
	}
	passNumber, progress := 0, s.env.newProgressLine("")
	defer progress.eraseLine()
	log := suggest.Log{Paths: s.logPaths, Since: s.filter.Since, Until: s.filter.Until, StartPass: func() query.ProgressFunc {
		passNumber++
		progress.label = fmt.Sprintf("Reading the log, pass %d", passNumber)
		return progress.updateProgress
	}}
	return suggest.LearnPolicy(ctx, cfg, log, s.options)
}

// createOutputFile creates a file that only its owner can read: it can hold recorded arguments and literal secrets.
func (s *suggestCommand) createOutputFile(name, text string) error {
	path := filepath.Join(s.outputDirectory, name)
	if err := createFile(path, text, 0o600); err != nil {
		return err
	}
	s.createdFiles = append(s.createdFiles, path)
	return nil
}

func (r *policyEvaluator) listFailingTests(ctx context.Context) ([]policy.TestResult, error) {
	report, err := r.runTests(ctx, nil)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(report.Results, func(result policy.TestResult) bool { return result.Failure == "" }), nil
}

func convertSuggestedCase(c *suggest.Case) *policyCase {
	return &policyCase{Request: c.Request, Expect: c.Expect, Rule: c.Rule}
}

// writeCases writes the test cases as YAML for "policy test" and as Rego for "opa test", and returns their count.
func (s *suggestCommand) writeCases(ctx context.Context, r *policyEvaluator, suggestion *suggest.Suggestion) (int, error) {
	cases := suggestion.BuildCases(func(c *suggest.Case) bool { return r.isReproducible(ctx, convertSuggestedCase(c)) })
	if len(cases) == 0 {
		return 0, nil
	}
	var yamlText, regoText strings.Builder
	yamlText.WriteString("# A recorded call for each suggested rule, and variants of it that are denied.\n")
	regoText.WriteString("# The cases of " + suggestedCasesFile + ", for \"opa test\" with the output of \"policy compile\".\n" +
		"package guardian.suggested_test\n")
	for i := range cases {
		c := convertSuggestedCase(&cases[i])
		fields, _ := json.Marshal(c) // the raw JSON fields are valid
		text, err := formatCaseYAML(cases[i].Name, fields)
		if err != nil {
			return 0, err
		}
		yamlText.WriteString("\n" + text)
		message, _ := c.BuildMessage() // isReproducible has built it
		explanation, err := r.ExplainMessage(ctx, &c.Request, message)
		if err != nil {
			return 0, err
		}
		var input bytes.Buffer
		if len(explanation.Rewrites) > 0 || json.Compact(&input, explanation.Input) != nil {
			continue // a rewritten call is decided twice, which one evaluation does not reproduce
		}
		fmt.Fprintf(&regoText, "\n# %s\ntest_case_%d if {\n\tdecision := data.guardian.decision with input as %s\n"+
			"\tdecision.allow == %t\n}\n", cases[i].Name, i+1, visible.EscapeJSON(input.Bytes()), c.Expect == config.Allow)
	}
	return len(cases), errors.Join(
		s.createOutputFile(suggestedCasesFile, yamlText.String()), s.createOutputFile(suggestedRegoFile, regoText.String()))
}
