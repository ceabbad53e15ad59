// Package harness runs the built binary, with upstream servers and clients, for
// the end-to-end tests. Everything listens on loopback and stops with its test.
package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// BinVariable names the directory that holds the commands.
const BinVariable = "GUARDIAN_BIN"

// Main builds the commands, unless GUARDIAN_BIN names a directory that holds them, and runs the tests.
// If HARNESS_STDIO_SERVER is set, the test binary runs as a stdio MCP server instead.
func Main(m *testing.M) int {
	if seen := os.Getenv(stdioVariable); seen != "" {
		return serveStdio(seen)
	}
	exitCode, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return exitCode
}

func runTests(m *testing.M) (exitCode int, err error) {
	directory, err := os.MkdirTemp("", "guardian-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(directory)
	if os.Getenv(BinVariable) == "" {
		if err := buildCommands(directory); err != nil {
			return 0, fmt.Errorf("building the commands: %w", err)
		}
	}
	if err := redirectRaceReports(directory); err != nil {
		return 0, err
	}
	exitCode = m.Run()
	return exitCode, findRaceReports(directory)
}

// buildCommands builds the commands into outputDirectory and sets GUARDIAN_BIN to it.
// If the tests run with the race detector, so does the gateway.
func buildCommands(outputDirectory string) error {
	build := func(environment []string, args ...string) error {
		cmd := exec.Command("go", append([]string{"build", "-pgo=off", "-ldflags=-s -w", "-o", outputDirectory}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = GetProjectRoot(), append(os.Environ(), environment...), os.Stderr
		return cmd.Run()
	}
	var err error
	if isRaceEnabled() {
		// sample-db is not under test, and instrumenting its SQLite is slow.
		err = errors.Join(build(nil, "-race", "./cmd/mcp-guardian"), build([]string{"CGO_ENABLED=0"}, "./cmd/sample-db"))
	} else {
		err = build(nil, "./cmd/...")
	}
	return errors.Join(err, os.Setenv(BinVariable, outputDirectory))
}

// GetProjectRoot returns the project's directory.
func GetProjectRoot() string { return findProjectRoot() }

// findProjectRoot asks the go command, because a test built with -trimpath does not hold its source paths.
var findProjectRoot = sync.OnceValue(func() string {
	moduleFile, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		panic(fmt.Errorf("running go env GOMOD: %w", err))
	}
	return filepath.Dir(strings.TrimSpace(string(moduleFile)))
})

// GetBinaryPath returns the path of mcp-guardian or sample-db.
func GetBinaryPath(name string) string { return filepath.Join(os.Getenv(BinVariable), name) }

// GetToolPath returns a path in the directory that "make tools" fills: bin has the
// linters, env the servers, and npm the packages.
func GetToolPath(t testing.TB, parts ...string) string {
	t.Helper()
	root := os.Getenv("GUARDIAN_TOOLS")
	if root == "" {
		root = filepath.Join(GetProjectRoot(), ".tools")
	}
	path := filepath.Join(append([]string{root}, parts...)...)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run the test with \"make test-real\"", err)
	}
	return path
}

// A CommandResult is the output and exit code of a command.
type CommandResult struct {
	Stdout, Stderr string
	Code           int
}

// Run runs mcp-guardian in dir and waits for it to exit.
func Run(t testing.TB, dir, stdin string, args ...string) CommandResult {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), GetBinaryPath("mcp-guardian"), args...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	return RunCommand(t, cmd)
}

// RunCommand runs cmd and waits for it to exit.
func RunCommand(t testing.TB, cmd *exec.Cmd) CommandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, DefaultTimeout
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return CommandResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// WriteFile writes content to dir/name, creating parent directories, and returns the path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

// DefaultTimeout bounds each wait for an event that is expected immediately.
const DefaultTimeout = 30 * time.Second

// WaitUntil polls condition until it is true, and fails the test after DefaultTimeout.
func WaitUntil(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(DefaultTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// ReceiveValue returns the next value of a channel, and fails the test after DefaultTimeout.
func ReceiveValue[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(DefaultTimeout):
		t.Fatal("timed out waiting on a channel")
		panic("unreachable")
	}
}
