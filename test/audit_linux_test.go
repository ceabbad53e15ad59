package test

import (
	"testing"

	"golang.org/x/sys/unix"

	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

// RLIMIT_FSIZE simulates a full disk without privileges. test/real fills a real file system.
func TestUnwritableAuditLogRejectsCallsUntilWritable(t *testing.T) {
	t.Parallel()
	server := harness.NewServer(t, harness.PlainJSON)
	g := harness.StartGateway(t, "servers: {db: {"+server.Keys+"}}\naudit: {sync-interval: 20ms}")
	limit := func(size uint64) {
		if err := unix.Prlimit(g.Cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Fatal(err)
		}
	}
	audittest.CheckFullDiskRecovery(t, g, server, func() { limit(4 << 10) }, func() { limit(unix.RLIM_INFINITY) })
}
