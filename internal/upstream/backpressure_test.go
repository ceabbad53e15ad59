package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/quota"
)

// getLastRequestID returns the id of the last message that p received.
func (p *fakeProcess) getLastRequestID() []byte {
	received := p.listReceivedMessages()
	return received[len(received)-1].ID.Raw()
}

func TestResponseArrivesAfterNotificationsExceedTheBudget(t *testing.T) {
	const notificationCount = 1000
	for isolation, isLossless := range map[config.Isolation]bool{config.IsolationSession: true, config.IsolationShared: false} {
		synctest.Test(t, func(t *testing.T) {
			resources := newTestResources(1, 1)
			f := newStdioFixture(t, isolation, resources)
			resp := f.openSession("alice").startBlockedRequest(t.Context())
			lease := resources.Bytes.NewLease(chain.NewAnonymousUser(), quota.Request, 0)
			lease.ForceAcquire(int(resources.Limits.InFlight) / 2)
			defer lease.ReleaseAll()
			process := f.processes[0]
			id := process.getLastRequestID()
			go func() {
				for range notificationCount {
					process.output <- Event{Message: jsonrpc.NewRequest(nil, mcp.Log, []byte(`{"data":"line"}`))}
				}
				process.sendResult(id)
			}()
			synctest.Wait()
			if queuedBytes := resources.Bytes.Used() - lease.Used(); queuedBytes > quota.MaxSmallLease+maxBacklogEventSize {
				t.Errorf("%s: the queue holds %d bytes", isolation, queuedBytes)
			}
			for receivedCount := 0; ; receivedCount++ {
				ev, err := resp.Next()
				if err != nil {
					t.Fatalf("%s: got %v after %d events", isolation, err, receivedCount)
				}
				if ev.Final {
					if ev.Message == nil || (receivedCount == notificationCount) != isLossless {
						t.Errorf("%s: got %+v after %d events", isolation, ev, receivedCount)
					}
					return
				}
			}
		})
	}
}

func TestUnreadRepliesOnASharedProcessStayWithinTheUsersLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callCount, replySize = 12, 4 << 20
		resources := newTestResources(1, 1)
		f := newStdioFixture(t, config.IsolationShared, resources)
		session, bystander := f.openSession("alice"), f.openSession("bob")
		process := f.processes[0]
		var responses []*Response
		var ids [][]byte
		for range callCount {
			responses = append(responses, session.startBlockedRequest(t.Context()))
			ids = append(ids, process.getLastRequestID())
		}
		source := resources.Bytes.NewLease(&chain.User{Key: "pool"}, quota.Reply, 0)
		result := []byte(`"` + strings.Repeat("a", maxBacklogEventSize) + `"`)
		for _, id := range ids {
			if err := source.Acquire(t.Context(), replySize); err != nil {
				t.Fatalf("the reader got %v", err)
			}
			process.output <- Event{Message: jsonrpc.NewResult(id, result), source: &source}
			synctest.Wait()
			source.ReleaseAll()
		}
		if used := resources.Bytes.Used(); used > int(resources.Limits.InFlightPerUser)+replySize {
			t.Errorf("the user holds %d bytes", used)
		}
		if err := session.callMethod(mcp.CallTool); !errors.Is(err, quota.ErrTimeout) {
			t.Errorf("a new call of the user got %v", err)
		}
		bystander.mustCallMethod(mcp.CallTool)
		if ev, err := responses[callCount-1].Next(); err != nil || !ev.Final || ev.Dropped == nil || ev.Dropped.ID == nil {
			t.Errorf("the last call got %+v and %v, expected a dropped response", ev, err)
		}
		assertResult(t, responses[0])
		session.mustCallMethod(mcp.CallTool)
	})
}

func (s *testSession) subscribeToResource(index int) error {
	message := jsonrpc.NewRequest([]byte("1"), mcp.Subscribe, fmt.Appendf(nil, `{"uri":"test://%d"}`, index))
	resp, err := s.server.SendMessage(s.t.Context(), s.newRequest(message))
	if err == nil {
		_, err = readFinalMessage(resp)
	}
	return err
}

func TestSubscriptionsOfASessionWithoutListenerAreEvictedAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationUser, newTestResources(1, 1))
		older, newer := f.openSession("alice"), f.openSession("alice")
		listener := older.openListener()
		for index := range maxSubscriptionsPerUser {
			if err := older.subscribeToResource(index); err != nil {
				t.Fatal(err)
			}
		}
		if err := newer.subscribeToResource(0); err == nil {
			t.Error("a session with a listener was evicted")
		}
		listener.Close()
		if err := newer.subscribeToResource(0); err != nil {
			t.Error(err)
		}
	})
}

func TestExitOfAPooledProcessEndsTheStreamsOfItsSubscribers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationShared, newTestResources(1, 1))
		session := f.openSession("alice")
		listener := session.openListener()
		if err := session.subscribeToResource(0); err != nil {
			t.Fatal(err)
		}
		f.processes[0].close()
		assertNextError(t, listener, io.EOF)
	})
}

func TestResponsesToAServerThatDoesNotReadAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newStdioFixture(t, config.IsolationShared, newTestResources(1, 1))
		session := newDuplexSession(f.server.transport.(*duplexTransport), sessionKey{}, chain.NewAnonymousUser())
		conn := new(blockedConnection)
		for range 2 * maxAsyncResponses {
			session.sendResponseAsync(conn, jsonrpc.NewResult([]byte("1"), []byte("{}")))
		}
		synctest.Sleep(2 * f.server.Limits.ConnectTimeout)
		if writeCount := conn.writeCount.Load(); writeCount != maxAsyncResponses || session.asyncResponseCount.Load() != 0 {
			t.Errorf("%d writes started, and %d remain", writeCount, session.asyncResponseCount.Load())
		}
	})
}

// A blockedConnection counts its writes, each of which blocks until its context ends.
type blockedConnection struct {
	connection
	writeCount atomic.Int32
}

func (c *blockedConnection) writeMessage(ctx context.Context, _ *Request) error {
	c.writeCount.Add(1)
	<-ctx.Done()
	return ctx.Err()
}
