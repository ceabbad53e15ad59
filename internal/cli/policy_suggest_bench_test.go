package cli

import (
	"bufio"
	"flag"
	"io"
	"os"
	"path/filepath"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/suggest/suggesttest"
)

var suggestRecordCount = flag.Int("suggest-records", 50_000, "the number of records that BenchmarkPolicySuggest reads")

// BenchmarkPolicySuggest measures the whole command, including the replay, on 30 simulated days.
func BenchmarkPolicySuggest(b *testing.B) {
	b.Chdir(b.TempDir())
	if err := createFile(config.DefaultFile, suggesttest.Config, 0o600); err != nil {
		b.Fatal(err)
	}
	file, err := os.Create("log.jsonl")
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	out := bufio.NewWriter(file)
	_ = suggesttest.WriteTraffic(out, 1, *suggestRecordCount, true) // Flush returns the error
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		args := []string{"policy", "suggest", "--out", filepath.Join(b.TempDir(), "out"), "log.jsonl"}
		if code := Run(b.Context(), args, nil, io.Discard, b.Output()); code != 0 {
			b.Fatalf("exit code %d, expected 0", code)
		}
	}
}
