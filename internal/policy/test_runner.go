package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/tester"

	"mcp-guardian/internal/policy/source"
)

// A TestResult is the outcome of one Rego test or YAML case.
type TestResult struct {
	Name    string `json:"name"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Skipped bool   `json:"skipped,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// Coverage is the line coverage of the hand-written Rego by its tests.
type Coverage struct {
	Percent   float64  `json:"percent"`
	Uncovered []string `json:"uncovered"` // as file:line or file:first-last
}

// CaseFiles lists the files of YAML cases in the policy's paths.
func (s *Stage) CaseFiles() []string { return s.set.Cases }

// RunTests runs the Rego tests as "opa test" does, except that a built-in's
// error fails a test, as it would deny a call. Coverage is nil if no Rego is hand-written.
func (s *Stage) RunTests(ctx context.Context) ([]TestResult, *Coverage, error) {
	tracer := cover.New()
	outcomes, err := tester.NewRunner().
		SetCompiler(s.set.NewCompiler().WithEnablePrintStatements(true)).
		SetModules(source.IndexModulesByPath(slices.Concat(s.set.Modules, s.set.Tests))).
		SetStore(s.store).SetCoverageQueryTracer(tracer).CapturePrintOutput(true).RaiseBuiltinErrors(true).
		RunTests(ctx, s.txn)
	if err != nil {
		return nil, nil, err
	}
	var results []TestResult
	for o := range outcomes {
		r := TestResult{
			Name: strings.TrimPrefix(o.Package, "data.") + "." + o.Name,
			File: o.Location.File, Line: o.Location.Row, Skipped: o.Skip,
		}
		switch {
		case o.Error != nil:
			r.Failure = o.Error.Error()
		case o.Fail:
			r.Failure = strings.TrimSpace("the test is false or undefined\n" + string(o.Output))
		}
		results = append(results, r)
	}
	slices.SortFunc(results, func(a, b TestResult) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return results, s.computeCoverage(tracer), nil
}

func (s *Stage) computeCoverage(tracer *cover.Cover) *Coverage {
	customModules := slices.DeleteFunc(slices.Clone(s.set.Modules), (*source.Module).IsCore)
	if len(customModules) == 0 {
		return nil
	}
	report := tracer.Report(source.IndexModulesByPath(customModules))
	c := &Coverage{Percent: 100, Uncovered: []string{}}
	covered, all := 0, 0
	for _, m := range customModules {
		file := report.Files[m.Path]
		if file == nil {
			continue
		}
		covered, all = covered+file.CoveredLines, all+file.CoveredLines+file.NotCoveredLines
		for _, lines := range file.NotCovered {
			location := fmt.Sprintf("%s:%d", m.Path, lines.Start.Row)
			if lines.End.Row > lines.Start.Row {
				location += fmt.Sprint("-", lines.End.Row)
			}
			c.Uncovered = append(c.Uncovered, location)
		}
	}
	c.Uncovered = slices.Compact(c.Uncovered)
	if all > 0 {
		c.Percent = 100 * float64(covered) / float64(all)
	}
	return c
}
