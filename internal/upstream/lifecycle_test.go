package upstream

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
)

func TestIdleTimeoutStopsProcessAndNextRequestReplaysHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		session := f.openSession("alice")
		synctest.Sleep(testIdleTimeout / 2)
		session.mustCallMethod(mcp.Ping) // restarts the timeout

		synctest.Sleep(testIdleTimeout - time.Millisecond)
		f.assertRunning(0)
		f.assertRunning()

		session.mustCallMethod(mcp.CallTool) // no state was lost, because no tool had been called
		f.assertReceived(1, mcp.Initialize, mcp.Initialized, mcp.CallTool)
		if actual := f.processes[1].listReceivedMessages()[0].Params.Raw(); string(actual) != initializeParams {
			t.Errorf("replayed initialize params %s, expected %s", actual, initializeParams)
		}
	})
}

func TestStateLossIsReportedOnceWithItsReason(t *testing.T) {
	for reason, stopProcess := range map[string]func(*stdioFixture){
		reasonIdle:   func(*stdioFixture) { synctest.Sleep(testIdleTimeout) },
		reasonExited: func(f *stdioFixture) { f.processes[0].beginExit() },
		reasonReload: func(f *stdioFixture) { f.server.StopBackgroundWork() },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
			session := f.openSession("alice")
			session.mustCallMethod(mcp.CallTool)
			stopProcess(f)
			f.assertRunning()

			// A second server on the same resources is the replacement that a reload would create.
			successor := f
			if reason == reasonReload {
				successor = newStdioFixture(t, config.IsolationSession, f.server.Resources)
				session.server = successor.server
			}
			lastIndex := len(successor.processes)
			assertStateLost(t, session.callMethod(mcp.CallTool), reason)
			successor.assertReceived(lastIndex, mcp.Initialize, mcp.Initialized)
			session.mustCallMethod(mcp.CallTool)
		})
	}
}

func TestPendingRequestSuspendsIdleTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		resp := f.openSession("alice").startBlockedRequest(t.Context())
		synctest.Sleep(3 * testIdleTimeout)
		f.assertRunning(0)

		f.processes[0].sendResult([]byte("2"))
		assertResult(t, resp)
		synctest.Sleep(testIdleTimeout)
		f.assertRunning()
	})
}

func TestListenerSuspendsIdleTimeoutOnlyWithSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		f.openSession("alice").openListener()
		subscriber := f.openSession("bob")
		subscriber.mustCallMethod(mcp.Subscribe)
		listener := subscriber.openListener()
		synctest.Sleep(3 * testIdleTimeout)
		f.assertRunning(1)

		listener.Close()
		synctest.Sleep(testIdleTimeout)
		f.assertRunning()
	})
}

func TestCloseFailsPendingRequestsAndWaitsForProcessExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		session := f.openSession("alice")
		resp, listener := session.startBlockedRequest(t.Context()), session.openListener()
		f.openSession("bob")

		f.server.Close()
		if count := f.server.Processes.Used(); count != 0 {
			t.Errorf("Close returned with %d processes running", count)
		}
		assertNextError(t, resp, errClosed)
		assertNextError(t, listener, io.EOF)
		if err := session.callMethod(mcp.Ping); !errors.Is(err, errClosed) {
			t.Errorf("a request after Close returned %v, expected errClosed", err)
		}
	})
}

func TestEndSessionStopsOnlyItsProcessAndInvalidatesItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		ended, other := f.openSession("alice"), f.openSession("alice")
		listener := ended.openListener()

		if _, err := f.server.EndSession(t.Context(), ended.newRequest(nil)); err != nil {
			t.Fatal(err)
		}
		assertNextError(t, listener, io.EOF)
		if err := ended.callMethod(mcp.Ping); !errors.Is(err, ErrSessionGone) {
			t.Errorf("a request after EndSession returned %v, expected ErrSessionGone", err)
		}
		other.mustCallMethod(mcp.Ping)
		f.assertRunning(1)
	})
}

func TestRetireStopsIdleProcessesAndDrainsPendingRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		idle, busy := f.openSession("alice"), f.openSession("bob")
		idle.mustCallMethod(mcp.Subscribe) // a subscription does not delay retirement
		idleListener, busyListener := idle.openListener(), busy.openListener()
		resp := busy.startBlockedRequest(t.Context())

		f.server.StopBackgroundWork()
		assertNextError(t, idleListener, io.EOF)
		idleListener.Close()
		f.assertRunning(1)
		if f.server.IsUnused() {
			t.Error("IsUnused is true while a request is pending")
		}

		f.processes[1].sendResult([]byte("2"))
		assertResult(t, resp)
		f.assertRunning()
		assertNextError(t, busyListener, io.EOF)
		busyListener.Close()
		if !f.server.IsUnused() {
			t.Error("IsUnused is false after the last request has finished")
		}
	})
}
