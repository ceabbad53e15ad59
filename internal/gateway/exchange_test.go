package gateway

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

const cancellation = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`

// detachToolCall starts a call, gives its client an event id, and disconnects the client.
func (f *fixture) detachToolCall() {
	response := f.startPost(toolCall)
	(<-f.server.streams).sendNotification()
	response.disconnect()
	response.assertBody(f.t, "working")
}

func TestCancelledCallEndsAfterGracePeriodAndKeepsItsID(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		response := f.startPost(toolCall)
		f.startPost(cancellation)
		time.Sleep(cancelGracePeriod - time.Nanosecond)
		f.stage.assertSteps(t, "begin")
		time.Sleep(time.Nanosecond)
		f.stage.assertSteps(t, "begin", "cancelled")
		if !response.isDone() || response.recorder.Body.Len() > 0 {
			t.Errorf("got body %q, expected an empty, closed stream", response.recorder.Body)
		}
		f.startPost(toolCall).assertBody(t, "still in flight")
	})
}

func TestResponseWithinGracePeriodSetsOutcome(t *testing.T) {
	for expected, msg := range map[string]*jsonrpc.Message{
		"success":   newToolResult(),
		"cancelled": jsonrpc.NewError([]byte("1"), -32800, "cancelled", nil),
	} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.startPost(toolCall)
			f.startPost(cancellation)
			(<-f.server.streams).sendFinalEvent(msg)
			f.stage.assertSteps(t, "begin", "reply", expected)
		})
	}
}

// A fakeYieldPoint suspends toolCall until resumeRequest is closed, and each waiting call until endWait is closed.
type fakeYieldPoint struct{ resumeRequest, endWait chan struct{} }

func (p fakeYieldPoint) YieldIfSmall(messageSize int) {
	if messageSize == len(toolCall) {
		<-p.resumeRequest
	}
}

func (p fakeYieldPoint) WaitForEarlierCalls() { <-p.endWait }

func TestCancellationDoesNotOvertakeARequestThatWasReadFirst(t *testing.T) {
	for _, body := range []string{cancellation, "[" + cancellation + "]"} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			point := fakeYieldPoint{make(chan struct{}), make(chan struct{})}
			f.gateway.relay.beforeParse = point
			defer f.startPost(toolCall).disconnect()
			f.startPost(body)
			close(point.resumeRequest)
			f.stage.assertSteps(t, "begin")
			close(point.endWait)
			time.Sleep(cancelGracePeriod)
			f.stage.assertSteps(t, "begin", "cancelled")
		})
	}
}

func TestCancellationFinishesDetachedCallImmediately(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.detachToolCall()
		f.startPost(cancellation)
		f.stage.assertSteps(t, "begin", "reply", "cancelled")
	})
}

func TestNotificationRestartsSilenceTimeout(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		response := f.startPost(toolCall)
		time.Sleep(f.cfg.Limits.SilenceTimeout - time.Second)
		(<-f.server.streams).sendNotification()
		time.Sleep(f.cfg.Limits.SilenceTimeout - time.Second)
		f.stage.assertSteps(t, "begin", "reply")
		time.Sleep(time.Second)
		response.assertBody(t, "limits.silence-timeout")
		f.stage.assertSteps(t, "begin", "reply", "reply", "timeout")
	})
}

func TestResumedResponseFinishesCallOnItsOriginalChain(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.detachToolCall()
		nextStage := new(recordingStage)
		f.swapState(f.newState(nextStage))
		resumed := f.startRequest(http.MethodGet, nil)
		(<-f.server.streams).sendFinalEvent(newToolResult())
		resumed.assertBody(t, `"rows":7`)
		f.stage.assertSteps(t, "begin", "reply", "reply", "success(resumed)")
		nextStage.assertSteps(t)
	})
}

func TestResumedResponseWithoutRequestIsItsOwnCall(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		resumed := f.startRequest(http.MethodGet, nil)
		(<-f.server.streams).sendFinalEvent(newToolResult())
		resumed.assertBody(t, `"rows":7`)
		f.stage.assertSteps(t, "begin", "reply", "success(resumed)")
	})
}

func TestDetachedCallExpiresAndReleasesItsID(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.detachToolCall()
		time.Sleep(f.cfg.Limits.SilenceTimeout - time.Nanosecond)
		f.stage.assertSteps(t, "begin", "reply")
		time.Sleep(time.Nanosecond)
		f.stage.assertSteps(t, "begin", "reply", "disconnected")
		response := f.startPost(toolCall)
		(<-f.server.streams).sendFinalEvent(newToolResult())
		response.assertBody(t, `"rows":7`)
	})
}

// A collectingSink stores the messages of a call that has no HTTP response.
type collectingSink struct{ messages []string }

func (*collectingSink) acceptsEvents() bool { return true }

func (s *collectingSink) forwardEvent(ev upstream.Event) error {
	s.messages = append(s.messages, ev.Message.Method)
	return nil
}

func (s *collectingSink) writeResponse(_ sse.Event, msg *jsonrpc.Message, _ int, _ bool) {
	s.messages = append(s.messages, string(msg.Result.Raw())+msg.Error.Get("message").Str())
}

func TestRelayMessageRunsWithoutHTTPResponse(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		sink := new(collectingSink)
		for _, serverID := range []string{"db", "unknown"} {
			client := &clientContext{user: chain.NewAnonymousUser(), serverID: serverID}
			in := parseMessage([]byte(toolCall), f.cfg.Limits.RequestParseLimits())
			go f.gateway.relay.relayMessage(t.Context(), client, in, replyTarget{mode: modeMultiplexed, sink: sink})
			if serverID == "db" {
				stream := <-f.server.streams
				stream.sendNotification()
				stream.sendFinalEvent(newToolResult())
			}
			synctest.Wait()
		}
		expected := []string{"notifications/message", `{"rows":7}`, errNoServer.FormatMessage(new(chain.Call))}
		if !slices.Equal(sink.messages, expected) {
			t.Errorf("got %q, expected %q", sink.messages, expected)
		}
	})
}
