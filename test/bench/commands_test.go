//go:build bench && linux

package bench

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	h "mcp-guardian/test/harness"
)

var records = flag.Int("records", 100_000, "how many `records` the audit log has, at least, when the commands are timed")

// benchmarkCommands times the commands with large inputs: the audit commands on a log that
// a gateway wrote under workload w, and redact on all of Go's source.
func (r *testbed) benchmarkCommands(b *testing.B, w *workload) {
	p, calls := r.startGateway(b, w), 0
	for calls < *records {
		calls += len(r.runLoad(b, p, w, sliceDuration).latencies)
	}
	p.process.Stop()
	dir := p.process.Dir
	h.WriteFile(b, dir, "stricter.yaml", h.FormatConfig("servers: {db: {url: "+r.upstream+"/mcp}}\npolicy: {default-action: DENY}"))

	fmt.Printf("\n%-38s %18s %18s\n", "command", "input", "a second of CPU")
	for _, c := range []struct {
		args string
		code int
	}{
		{"audit verify", 0},
		{"audit search --user user-7", 0},
		{"audit search --json", 0},
		{"audit search --csv", 0},
		{"policy replay", 0},
		{"policy replay --config stricter.yaml", 1},
	} {
		r.benchmarkCommand(b, dir, c.args, nil, c.code, float64(calls), "records")
	}
	source := readGoSource(b)
	r.benchmarkCommand(b, dir, "redact", source, 0, float64(len(source))/1e6, "MB")
}

// benchmarkCommand runs a command three times on a single core and prints the best time.
func (r *testbed) benchmarkCommand(b *testing.B, dir, args string, stdin []byte, code int, amount float64, unit string) {
	input := h.WriteFile(b, dir, "input", string(stdin))
	best := time.Hour
	for range 3 {
		var stderr bytes.Buffer
		cmd := exec.Command(h.GetBinaryPath("mcp-guardian"), strings.Fields(args)...)
		file, err := os.Open(input)
		if cmd.Dir, cmd.Stdin, cmd.Stderr = dir, file, &stderr; err == nil {
			r.runOnProxyCore(func() { err = cmd.Run() })
			file.Close()
		}
		state := cmd.ProcessState
		if state.ExitCode() != code {
			b.Fatalf("%s: %v: %s", args, err, &stderr)
		}
		best = min(best, state.UserTime()+state.SystemTime())
	}
	fmt.Printf("%-38s %10.0f %-7s %10.0f %s\n", args, amount, unit, amount/best.Seconds(), unit)
}

// readGoSource returns the source of Go's compiler and library, without tests.
func readGoSource(b *testing.B) (source []byte) {
	err := filepath.WalkDir(getGoSourceDir(b), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == "testdata":
			return fs.SkipDir
		case entry.Type().IsRegular() && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			var data []byte
			data, err = os.ReadFile(path)
			source = append(source, data...)
		}
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	return source
}
