package harness

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// A Process is a child process of a test.
type Process struct {
	Cmd    *exec.Cmd
	t      testing.TB
	exited chan struct{}
	stderr lockedBuffer
	stdout lockedBuffer
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// StartProcess starts a program and stops it when the test ends. If the test fails, the end of its log is shown.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, exited: make(chan struct{})}
	cmd.Stderr, cmd.Stdout, cmd.WaitDelay = &p.stderr, &p.stdout, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // Stop returns the exit code
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop()
		checkRaceReport(t, cmd.Process.Pid)
		if t.Failed() {
			log := regexp.MustCompile(`(?s)\nMCP Guardian is ready.*?}}\n`).ReplaceAllString(p.Log(), "")
			t.Logf("stderr of %s:\n%s", filepath.Base(cmd.Path), log[max(0, len(log)-4000):])
		}
	})
	return p
}

// Log returns the standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// WaitForLog waits for a pattern in the standard error, and returns its submatches.
func (p *Process) WaitForLog(pattern string) (match []string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	WaitUntil(p.t, "the log to show "+pattern, func() bool {
		exited := p.HasExited()
		if match = re.FindStringSubmatch(p.Log()); match == nil && exited {
			p.t.Fatalf("the process ended before its log showed %s", pattern)
		}
		return match != nil
	})
	return match
}

// HasExited reports whether the program has ended.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal, if the program still runs.
func (p *Process) Signal(s os.Signal) { _ = p.Cmd.Process.Signal(s) }

// Stop ends the program with SIGTERM and returns its exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the program to end, kills it if it does not, and returns its exit code.
func (p *Process) Wait() int {
	select {
	case <-p.exited:
	case <-time.After(DefaultTimeout):
		p.Kill()
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Kill ends the program with SIGKILL.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// FindFreeAddress uses ports below the ephemeral range, so that no other socket takes one before its server starts.
const firstTestPort, testPortCount = 20_000, 12_000

var issuedPortCount atomic.Int64

// FindFreeAddress returns a loopback address that nothing listens on.
func FindFreeAddress(t testing.TB) string {
	t.Helper()
	const processStride = 997 // separates the ports of test processes that run at the same time
	for range testPortCount {
		offset := (int64(os.Getpid())*processStride + issuedPortCount.Add(1)) % testPortCount
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstTestPort+offset)); err == nil && l.Close() == nil {
			return l.Addr().String()
		}
	}
	t.Fatalf("none of the %d ports from %d is free", testPortCount, firstTestPort)
	return ""
}

// WaitForListener waits until an address accepts connections.
func WaitForListener(t testing.TB, address string) {
	t.Helper()
	WaitUntil(t, "a listener on "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

// StartSampleDB starts sample-db and returns its base URL.
func StartSampleDB(t testing.TB) string {
	t.Helper()
	return StartProcess(t, exec.Command(GetBinaryPath("sample-db"), "-listen", "127.0.0.1:0")).WaitForLog(`listening on (\S+)`)[1]
}

// NewNodeCommand returns the command for a script. One named by a relative path is in
// test/real/scripts and can import the installed packages. Servers that it starts listen on loopback.
func NewNodeCommand(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	scripts := filepath.Join(GetProjectRoot(), "test", "real", "scripts")
	if !filepath.IsAbs(script) {
		// Node looks for packages beside the script, so the scripts are copied there.
		dir := t.TempDir()
		if err := errors.Join(os.CopyFS(dir, os.DirFS(scripts)),
			os.Symlink(GetToolPath(t, "npm", "node_modules"), filepath.Join(dir, "node_modules"))); err != nil {
			t.Fatal(err)
		}
		script = filepath.Join(dir, script)
	}
	cmd := exec.Command("node", append([]string{"--require", filepath.Join(scripts, "loopback.cjs"), script}, args...)...)
	cmd.Env = os.Environ()
	return cmd
}

// FormatFilesystemCommand returns, as YAML, the command of the reference filesystem server for a directory.
func FormatFilesystemCommand(t testing.TB, directory string) string {
	t.Helper()
	return EncodeJSON([]string{"node", FindPackageScript(t, "server-filesystem"), directory})
}

// FindPackageScript returns the main script of an installed package of the MCP project.
func FindPackageScript(t testing.TB, name string) string {
	t.Helper()
	return GetToolPath(t, "npm", "node_modules", "@modelcontextprotocol", name, "dist", "index.js")
}
