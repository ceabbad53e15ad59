package test

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/test/harness"
)

// fileCorruptions maps a name to a function that returns a file's corrupted content, or nil to delete it.
var fileCorruptions = map[string]func(data []byte) []byte{
	"deleted":           func([]byte) []byte { return nil },
	"emptied":           func([]byte) []byte { return []byte{} },
	"zeroed":            func(data []byte) []byte { return make([]byte, len(data)) },
	"truncated by 10":   func(data []byte) []byte { return data[:len(data)-10] },
	"truncated by half": func(data []byte) []byte { return data[:len(data)/2] },
	"last line is lost": func(data []byte) []byte { return data[:bytes.LastIndexByte(bytes.TrimSpace(data), '\n')+1] },
	"second half zeroed": func(data []byte) []byte {
		return append(data[:len(data)/2:len(data)/2], make([]byte, len(data)-len(data)/2)...)
	},
}

// corruptFile applies corrupt to the file at path, and returns its original content.
func corruptFile(t *testing.T, path string, corrupt func([]byte) []byte) []byte {
	t.Helper()
	original, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if corrupted := corrupt(original); corrupted == nil {
		err = os.Remove(path)
	} else {
		err = os.WriteFile(path, corrupted, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return original
}

func TestCorruptKeyWithExistingLogPreventsStartup(t *testing.T) {
	g, _ := startAuditedGateway(t, "")
	g.CallTool("db", "", "echo", "{}")
	g.Stop()
	keyPath := filepath.Join(g.DataDir(), "key")
	for name, corrupt := range fileCorruptions {
		original := corruptFile(t, keyPath, corrupt)
		command := exec.Command(harness.GetBinaryPath("mcp-guardian"), "serve")
		command.Dir = g.Dir
		process := harness.StartProcess(t, command)
		if outcome := process.WaitForLog(`msg=ready|Restore the file from a backup`)[0]; outcome == "msg=ready" || process.Wait() != 2 {
			t.Fatalf("%s: expected exit code 2 with recovery steps, got %s", name, process.Log())
		}
		if r := g.Run("", "check", "--offline"); r.Code != 1 || !strings.Contains(r.Stdout, keyPath) {
			t.Errorf("%s: check did not fail: %+v", name, r)
		}
		harness.WriteFile(t, "", keyPath, string(original))
	}
	g.Restart()
	assertAuditCommand(t, g, 0, "Records 1 to 1 are intact", "verify")

	// The documented steps for a lost key.
	g.Stop()
	corruptFile(t, keyPath, fileCorruptions["deleted"])
	archive := filepath.Join(t.TempDir(), "audit")
	if err := os.Rename(filepath.Join(g.DataDir(), "audit"), archive); err != nil {
		t.Fatal(err)
	}
	g.Restart()
	assertAuditCommand(t, g, 0, "echo", "search", archive)
}

func TestAZeroedAdminTokenPreventsAStart(t *testing.T) {
	g, _ := startAuditedGateway(t, "")
	g.Stop()
	corruptFile(t, filepath.Join(g.DataDir(), "admin-token"), fileCorruptions["zeroed"])
	command := exec.Command(harness.GetBinaryPath("mcp-guardian"), "serve")
	command.Dir = g.Dir
	if outcome := harness.StartProcess(t, command).WaitForLog(`msg=ready|admin-token is zeroed`)[0]; outcome == "msg=ready" {
		t.Error("the gateway started with a guessable admin token")
	}
}

func TestADamagedJournalIsReportedByVerify(t *testing.T) {
	t.Parallel()
	for name, corrupt := range fileCorruptions {
		t.Run(name, func(t *testing.T) {
			g, server := startAuditedGateway(t, "")
			startBlockedCall(t.Context(), t, g.Endpoint("db")+"/message", server, "first")
			startBlockedCall(t.Context(), t, g.Endpoint("db")+"/message", server, "second")
			g.Kill()
			paths, err := filepath.Glob(filepath.Join(g.DataDir(), "audit", "state", "journal-*"))
			if err != nil || len(paths) == 0 {
				t.Fatalf("no journal file: %v", err)
			}
			for _, path := range paths {
				corruptFile(t, path, corrupt)
			}
			g.Restart()
			assertAuditCommand(t, g, 1, "calls that were in flight when the gateway stopped may have no record", "verify")
		})
	}
}

func TestABackupOfARunningGatewayVerifiesAndRestores(t *testing.T) {
	const backupCount, maxCallsPerClient = 5, 20_000
	g, server := startAuditedGateway(t, "audit: {segment-size: 256KiB, sync-interval: 50ms}")
	url := g.Endpoint("db") + "/message"
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	startBlockedCall(ctx, t, url, server, "in flight")
	var clients sync.WaitGroup
	for range 2 {
		clients.Go(func() {
			for index := 0; index < maxCallsPerClient && ctx.Err() == nil; index++ {
				_, _ = harness.TryRequest(ctx, http.MethodPost, url, harness.FormatToolCall("1", "echo", "{}"))
			}
		})
	}
	backupRoot := t.TempDir()
	for index := range backupCount {
		assertAuditCommand(t, g, 0, "Copied", "backup", filepath.Join(backupRoot, "backup"+strconv.Itoa(index)))
	}
	cancel()
	clients.Wait()
	g.Stop()
	assertAuditCommand(t, g, 2, "already exists", "backup", backupRoot)
	assertAuditCommand(t, g, 2, "outside the data-dir", "backup", filepath.Join(g.DataDir(), "copy"))

	adminToken := g.AdminToken()
	for index := range backupCount {
		if err := os.RemoveAll(g.DataDir()); err != nil {
			t.Fatal(err)
		}
		if err := os.Rename(filepath.Join(backupRoot, "backup"+strconv.Itoa(index)), g.DataDir()); err != nil {
			t.Fatal(err)
		}
		g.Restart()
		g.WaitForRecord("the call in flight", func(r audit.Record) bool { return r.Tool == "wait" && r.Outcome == chain.Unknown })
		assertAuditCommand(t, g, 0, "are intact", "verify")
		g.Stop()
	}
	if g.AdminToken() != adminToken {
		t.Error("the backup lacks the admin token")
	}
}
