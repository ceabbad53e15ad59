package upstream

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

func TestCancelledRequestReturnsCauseAndReleasesItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		session := f.openSession("alice")
		cause := errors.New("client disconnected")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
		defer cancel()
		resp := session.startBlockedRequest(ctx)
		if _, err := session.sendRequest(t.Context(), 2, mcp.Ping); !errors.Is(err, ErrDuplicateID) {
			t.Fatalf("reusing a pending id returned %v, expected ErrDuplicateID", err)
		}

		assertNextError(t, resp, cause)
		resp.Close()

		retry, err := session.sendRequest(t.Context(), 2, mcp.Ping)
		if err != nil {
			t.Fatal(err)
		}
		assertResult(t, retry)
		f.assertRunning(0)
	})
}

func TestClosingPooledRequestCancelsOnlyItsAlias(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationShared, newTestResources(4, 4))
		alice, bob := f.openSession("alice"), f.openSession("bob")
		cancelled := alice.startBlockedRequest(t.Context())
		completed := bob.startBlockedRequest(t.Context()) // has the same id

		cancelled.Close()
		received := f.processes[0].listReceivedMessages()
		f.assertReceived(0, mcp.Initialize, mcp.Initialized, blockingMethod, blockingMethod, mcp.Cancelled)
		aliceAlias, bobAlias := received[2].ID, received[3].ID
		if actual := received[4].Params.Get("requestId").Str(); actual != aliceAlias.Str() || actual == bobAlias.Str() {
			t.Fatalf("cancelled id %q, expected %s and not %s", actual, aliceAlias.Raw(), bobAlias.Raw())
		}

		f.processes[0].sendResult(aliceAlias.Raw()) // a late response must not reach the other request
		f.processes[0].sendResult(bobAlias.Raw())
		response, err := readFinalMessage(completed)
		if err != nil || response.ID.Str() != bobAlias.Str() {
			t.Fatalf("got response %v and error %v, expected the id %s", response, err, bobAlias.Raw())
		}
		if count := len(f.processes[0].listReceivedMessages()); count != len(received) {
			t.Errorf("closing a completed request sent %d messages", count-len(received))
		}
	})
}

func TestCancellationDoesNotStartProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationSession, newTestResources(4, 4))
		session := f.openSession("alice")
		synctest.Sleep(testIdleTimeout)

		for _, message := range []*jsonrpc.Message{NewCancellation([]byte("2")), jsonrpc.NewResult([]byte("7"), []byte("{}"))} {
			resp, err := f.server.SendMessage(t.Context(), session.newRequest(message))
			if err != nil {
				t.Fatal(err)
			}
			resp.Close()
			f.assertRunning()
		}
	})
}
