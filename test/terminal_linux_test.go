package test

import (
	"bufio"
	"context"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	h "mcp-guardian/test/harness"
)

func TestInATerminalSIGHUPReloadsAndClosingItStopsTheGateway(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), h.DefaultTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, h.GetBinaryPath("mcp-guardian"), "serve")
	cmd.Dir = t.TempDir()
	h.WriteFile(t, cmd.Dir, "guardian.yaml", h.FormatConfig("servers: {a: {url: 'http://localhost:1'}}"))
	screen, err := pty.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(screen)
	await := func(text string) {
		for !strings.Contains(lines.Text(), text) {
			if !lines.Scan() {
				t.Fatalf("the terminal never showed %q", text)
			}
		}
	}
	await("/#code=")
	_ = cmd.Process.Signal(syscall.SIGHUP)
	await("cause=signal")
	screen.Close()
	if err := cmd.Wait(); err != nil {
		t.Errorf("with its terminal closed, the gateway ended with %v", err)
	}
}
