package gateway

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
)

func TestDrainWaitsForCallsAndRefusesNewRequests(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		response := f.startPost(toolCall)
		callStream := <-f.server.streams
		listener := f.startRequest(http.MethodGet, nil)
		go f.gateway.DrainCalls(t.Context())
		time.Sleep(time.Minute)

		refused := f.startPost(`{"jsonrpc":"2.0","id":2,"method":"ping"}`)
		refused.assertBody(t, `"callStatus":"not_run"`)
		if refused.recorder.Code != http.StatusServiceUnavailable || listener.isDone() {
			t.Errorf("got status %d, expected 503 and an open stream", refused.recorder.Code)
		}
		callStream.sendFinalEvent(newToolResult())
		response.assertBody(t, `"rows":7`)
		if !listener.isDone() {
			t.Error("the stream is open after the last call")
		}
	})
}

func TestDrainTimeoutInterruptsRunningCall(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		response := f.startPost(toolCall)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		f.gateway.DrainCalls(ctx)
		response.assertBody(t, `"callStatus":"may_have_run"`)
		f.stage.assertSteps(t, "begin", "reply", "shutdown")
	})
}

func TestDrainFinishesDetachedCall(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.detachToolCall()
		f.gateway.DrainCalls(t.Context())
		f.stage.assertSteps(t, "begin", "reply", "shutdown")
	})
}

func TestCallKeepsItsChainAndRouteAcrossReload(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		response := f.startPost(toolCall)
		nextStage := new(recordingStage)
		next := f.newState(nextStage)
		clear(next.Routes)
		f.swapState(next)
		stream := <-f.server.streams
		stream.sendNotification()
		stream.sendFinalEvent(newToolResult())
		response.assertBody(t, `"rows":7`)
		f.stage.assertSteps(t, "begin", "reply", "reply", "success")
		nextStage.assertSteps(t)
	})
}

func TestOpenStreamsSwitchToReloadedChain(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.startRequest(http.MethodGet, nil)
		f.startPost(`{"jsonrpc":"2.0","id":1,"method":"subscriptions/listen"}`)
		nextStage := new(recordingStage)
		f.swapState(f.newState(nextStage))
		(<-f.server.streams).sendNotification()
		subscription := <-f.server.streams
		subscription.sendNotification()
		subscription.sendFinalEvent(newToolResult())
		nextStage.assertSteps(t, "reply", "reply")
		f.stage.assertSteps(t, "begin", "reply", "success")
	})
}

func TestReloadCancelsOperationsOfBannedUser(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		response, listener := f.startPost(toolCall), f.startRequest(http.MethodGet, nil)
		next := f.newState(new(recordingStage))
		next.IsBanned = func(context.Context, *chain.User, string) bool { return true }
		f.swapState(next)
		response.assertBody(t, errBanned.Message)
		f.stage.assertSteps(t, "begin", "reply", "denied")
		if !listener.isDone() {
			t.Error("the stream is still open")
		}
	})
}

func TestReloadDuringBodyReadAppliesToMessage(t *testing.T) {
	for expected, editState := range map[*chain.Refusal]func(*State){
		errNoServer: func(s *State) { clear(s.Routes) },
		errUnauthorized: func(s *State) {
			server := *s.Routes["db"].Config
			server.RequiredScopes = []string{"admin"}
			s.Routes["db"].Config = &server
		},
	} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			body, bodyWriter := io.Pipe()
			response := f.startRequest(http.MethodPost, body)
			next := f.newState(f.stage)
			editState(next)
			f.swapState(next)
			_, _ = io.WriteString(bodyWriter, toolCall)
			_ = bodyWriter.Close()
			response.assertBody(t, expected.Message)
			if len(f.server.streams) > 0 {
				t.Error("the call was forwarded")
			}
		})
	}
}
