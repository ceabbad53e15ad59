package gateway

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/sse"
)

type deadlineRecorder struct {
	*httptest.ResponseRecorder
	deadlines []time.Time
}

func (r *deadlineRecorder) SetWriteDeadline(at time.Time) error {
	r.deadlines = append(r.deadlines, at)
	return nil
}

// Over HTTP/2, a deadline that passes resets even an idle response, and one that is set too late panics.
func TestResponseWriterSetsNoDeadlineWhenIdleOrClosed(t *testing.T) {
	msg := jsonrpc.NewResult([]byte("1"), []byte("{}"))
	for _, canStream := range []bool{true, false} {
		w := &deadlineRecorder{ResponseRecorder: httptest.NewRecorder()}
		out := newResponseWriter(w, new(http.Request), &config.Limits{KeepAlive: time.Hour}, nil)
		out.canStream = canStream
		out.beginBatchResponse()
		out.writeResponse(sse.Event{}, msg, http.StatusOK, false)
		out.mu.Lock()
		if !w.deadlines[len(w.deadlines)-1].IsZero() {
			t.Errorf("canStream %v: a deadline runs while the next reply is awaited", canStream)
		}
		out.mu.Unlock()
		out.close()

		w.deadlines = nil
		w.Body.Reset()
		out.writeResponse(sse.Event{}, msg, http.StatusOK, false)
		_ = out.writeMessageEvent(sse.Event{}, msg)
		out.writeText(http.StatusOK, "late")
		out.sendKeepAlive()
		if len(w.deadlines) > 0 || w.Body.Len() > 0 {
			t.Errorf("canStream %v: after its end it got %d deadlines and %q", canStream, len(w.deadlines), w.Body)
		}
	}
}

// On an aggregated endpoint, a member's notification can be written before the stream's headers are scheduled.
func TestKeepAliveStartsAfterAnEarlierEvent(t *testing.T) {
	out := newResponseWriter(httptest.NewRecorder(), new(http.Request), &config.Limits{KeepAlive: time.Hour}, nil)
	defer out.close()
	out.canStream = true
	if err := out.writeMessageEvent(sse.Event{}, jsonrpc.NewRequest(nil, "notifications/message", nil)); err != nil {
		t.Fatal(err)
	}
	(&endpointResponder{rc: &requestContext{writer: out}}).BeginStream()
	if out.keepAliveTimer == nil {
		t.Error("the stream has no keep-alive timer")
	}
}
