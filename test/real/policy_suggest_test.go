//go:build real

package real_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mcp-guardian/internal/policy/suggest/suggesttest"
	h "mcp-guardian/test/harness"
)

func TestSuggestedPolicyPassesStockOPA(t *testing.T) {
	dir := t.TempDir()
	var log strings.Builder
	_ = suggesttest.WriteTraffic(&log, 1, 12_000, true) // writes to a strings.Builder cannot fail
	h.WriteFile(t, dir, "log.jsonl", log.String())
	h.WriteFile(t, dir, "guardian.yaml", suggesttest.Config)
	for _, args := range [][]string{
		{"policy", "suggest", "--out", "suggested", "log.jsonl"},
		{"policy", "compile", "--config", "suggested/preview.yaml", "--out", "build"},
	} {
		if r := h.Run(t, dir, "", args...); r.Code != 0 {
			t.Fatalf("%+v", r)
		}
	}
	opa := exec.Command(h.GetToolPath(t, "bin", "opa"), "test", "--verbose", "build", "suggested/guardian_test.rego")
	opa.Dir = dir
	r := h.RunCommand(t, opa)
	cases, err := os.ReadFile(filepath.Join(dir, "suggested", "guardian_test.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	expectedCount := strings.Count(string(cases), "\n  expect: ")
	caseCount := strings.Count(r.Stdout, "data.guardian.suggested_test.test_case_")
	if r.Code != 0 || caseCount == 0 || caseCount != expectedCount {
		t.Fatalf("%d cases, expected all %d of guardian_test.yaml to pass: %+v", caseCount, expectedCount, r)
	}
}
