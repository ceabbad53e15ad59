package upstream

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
)

// openSessionWithLostState returns a session whose process has served a call, and has then ended by idle-timeout.
func openSessionWithLostState(t *testing.T) (*stdioFixture, *testSession) {
	t.Helper()
	f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
	session := f.openSession("alice")
	session.mustCallMethod(mcp.CallTool)
	synctest.Sleep(testIdleTimeout + exitDelay)
	return f, session
}

func TestEveryCallThatStartedBeforeTheLossErrorIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, session := openSessionWithLostState(t)
		delayedCall := &chain.Call{Started: time.Now()}
		errs := make([]error, 3)
		var calls sync.WaitGroup
		for id := range errs {
			calls.Go(func() {
				ctx := chain.TrackDelivery(t.Context(), &chain.Call{Started: time.Now()})
				_, errs[id] = session.sendRequest(ctx, id, mcp.CallTool)
			})
			time.Sleep(lossReportDelay / 4)
		}
		calls.Wait()
		for _, err := range errs {
			assertStateLost(t, err, reasonIdle)
		}
		f.assertReceived(1, mcp.Initialize, mcp.Initialized)

		session.mustCallMethod(mcp.CallTool) // an immediate retry
		_, err := session.sendRequest(chain.TrackDelivery(t.Context(), delayedCall), 9, mcp.CallTool)
		assertStateLost(t, err, reasonIdle)
	})
}

func TestLossStaysPendingUntilAToolCallReceivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, session := openSessionWithLostState(t)
		for range 2 { // also if the process ends again meanwhile
			for _, method := range []string{"resources/read", "prompts/get"} {
				assertStateLost(t, session.callMethod(method), reasonIdle)
				session.mustCallMethod(method)
			}
			synctest.Sleep(testIdleTimeout + exitDelay)
		}
		ctx, cancel := context.WithTimeout(t.Context(), lossReportDelay/2)
		defer cancel()
		if _, err := session.sendRequest(ctx, 1, mcp.CallTool); err == nil {
			t.Fatal("a cancelled call was sent")
		}
		assertStateLost(t, session.callMethod(mcp.CallTool), reasonIdle)
		session.mustCallMethod(mcp.CallTool)
	})
}
