package test

import (
	"context"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	h "mcp-guardian/test/harness"
)

func TestSearchIsLimitedByDefaultOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "log.jsonl", strings.Repeat(`{"version":1,"tool":"repeated_tool"}`+"\n", 1001))
	if result := h.Run(t, dir, "", "audit", "search", "log.jsonl"); strings.Count(result.Stdout, "repeated_tool") != 1001 {
		t.Errorf("a pipe did not get all 1001 records: %s", result.Stderr)
	}
	for flag, expectedCount := range map[string]int{"--tz=UTC": 1000, "--lines=0": 1001} {
		ctx, cancel := context.WithTimeout(t.Context(), h.DefaultTimeout)
		cmd := exec.CommandContext(ctx, h.GetBinaryPath("mcp-guardian"), "audit", "search", flag, "log.jsonl")
		cmd.Dir = dir
		terminal, err := pty.Start(cmd)
		if err != nil {
			t.Fatal(err)
		}
		output, _ := io.ReadAll(terminal) // ends with EIO when the command exits
		err = cmd.Wait()
		terminal.Close()
		cancel()
		count, hasNotice := strings.Count(string(output), "repeated_tool"), strings.Contains(string(output), "For all, add -n 0")
		if err != nil || count != expectedCount || hasNotice != (count < 1001) {
			t.Errorf("%s: %d records, notice %t, error %v; expected %d records", flag, count, hasNotice, err, expectedCount)
		}
	}
}
