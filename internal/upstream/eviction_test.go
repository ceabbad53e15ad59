package upstream

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
)

func assertProcessLimitReached(t *testing.T, f *stdioFixture, userName string) {
	t.Helper()
	if _, err := f.newUninitializedSession(userName).sendInitialize(t.Context()); !errors.Is(err, errNoProcess) {
		t.Fatalf("initialize returned %v, expected errNoProcess", err)
	}
}

func TestEvictionPrefersStatelessThenLeastRecentlyUsedProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(3, 3))
		f.openSession("stateful").mustCallMethod(mcp.CallTool)
		synctest.Sleep(testIdleTimeout / 2)
		recentlyUsed, evicted := f.openSession("alice"), f.openSession("bob")
		recentlyUsed.mustCallMethod(mcp.Ping)

		f.openSession("carol")
		f.assertRunning(0, 1, 3)

		evicted.mustCallMethod(mcp.CallTool) // its session is still valid
		f.assertRunning(0, 3, 4)
	})
}

func TestStatefulProcessIsEvictedOnlyAfterMinimumIdleTime(t *testing.T) {
	for hasListener, minIdleTime := range map[bool]time.Duration{false: 10 * time.Second, true: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			f := newStdioFixture(t, config.IsolationSession, newTestResources(1, 1))
			session := f.openSession("alice")
			session.mustCallMethod(mcp.CallTool)
			if hasListener {
				session.openListener()
			}

			synctest.Sleep(minIdleTime)
			assertProcessLimitReached(t, f, "bob")
			synctest.Sleep(time.Millisecond)
			f.openSession("bob")
			f.assertRunning(1)
			assertStateLost(t, session.callMethod(mcp.CallTool), reasonEvicted)
		})
	}
}

func TestProcessWithPendingRequestIsNotEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(1, 1))
		f.openSession("alice").startBlockedRequest(t.Context())
		synctest.Sleep(testIdleTimeout / 2)

		assertProcessLimitReached(t, f, "bob")
		f.assertRunning(0)
	})
}

func TestUserAtProcessLimitEvictsOnlyTheirOwnProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 1))
		f.openSession("alice")
		f.openSession("bob")

		f.openSession("bob")
		f.assertRunning(0, 2)
	})
}

func TestCancellationDuringEvictionStartsNoProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(1, 1))
		f.openSession("alice")
		cause := errors.New("client disconnected")
		ctx, cancel := context.WithTimeoutCause(t.Context(), exitDelay/2, cause)
		defer cancel()

		if _, err := f.newUninitializedSession("bob").sendInitialize(ctx); !errors.Is(err, cause) {
			t.Fatalf("initialize returned %v, expected %v", err, cause)
		}
		f.assertRunning()
	})
}
