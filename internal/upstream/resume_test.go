package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
)

const (
	progressData = `data: {"jsonrpc":"2.0","method":"notifications/progress"}` + "\n\n"
	resultData   = `data: {"jsonrpc":"2.0","id":1,"result":{}}` + "\n\n"
)

// A recordedRequest is an HTTP request that a scriptedServer received.
type recordedRequest struct {
	method, session, lastEventID string
	elapsed                      time.Duration // since the server started
}

// A scriptedServer is an in-memory HTTP server that responds to its n-th request
// with the n-th event stream, and to any further request with status 404.
type scriptedServer struct {
	streams []string
	start   time.Time

	mu       sync.Mutex
	requests []recordedRequest
}

func (s *scriptedServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	index := len(s.requests)
	s.requests = append(s.requests, recordedRequest{
		r.Method, r.Header.Get(mcp.HeaderSession), r.Header.Get(mcp.HeaderLastEvent), time.Since(s.start),
	})
	s.mu.Unlock()
	if index >= len(s.streams) {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", sse.ContentType)
	fmt.Fprint(w, s.streams[index])
}

func (s *scriptedServer) assertRequests(t *testing.T, expected ...recordedRequest) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.requests, expected) {
		t.Errorf("the server received %+v, expected %+v", s.requests, expected)
	}
}

// sendToScriptedServer completes req as a tools/call with id 1, and sends it to a new scriptedServer.
func sendToScriptedServer(ctx context.Context, t *testing.T, req Request, streams ...string) (*scriptedServer, *Response) {
	t.Helper()
	script := &scriptedServer{streams: streams, start: time.Now()}
	server, err := New(&config.Server{URL: "http://localhost/mcp", Transport: config.Streamable}, newTestResources(1, 1))
	if err != nil {
		t.Fatal(err)
	}
	server.client.transport = newConnectionPool(httptest.NewTestServer(t, script).Client().Transport.(*http.Transport))
	t.Cleanup(server.Close)
	req.User, req.Header = chain.NewAnonymousUser(), http.Header{}
	req.Message = jsonrpc.NewRequest([]byte("1"), mcp.CallTool, nil)
	resp, err := server.SendMessage(ctx, &req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(resp.Close)
	return script, resp
}

// readEventIDs reads resp to its end, and returns the id of each event and the error that ended it.
func readEventIDs(resp *Response) (ids []string, err error) {
	for {
		event, err := resp.Next()
		if err != nil {
			return ids, err
		}
		ids = append(ids, event.ID)
	}
}

func TestStreamResumesFromLastEventIDAfterRetryDelay(t *testing.T) {
	for retryField, delay := range map[string]time.Duration{
		"":                  500 * time.Millisecond,
		"retry: 2000\n":     2 * time.Second,
		"retry: 0\n":        50 * time.Millisecond,
		"retry: 86400000\n": time.Minute,
	} {
		synctest.Test(t, func(t *testing.T) {
			script, resp := sendToScriptedServer(t.Context(), t, Request{Session: "s"},
				retryField+"id: a\n"+progressData, "id: b\n"+progressData, "id: c\n"+resultData)

			ids, err := readEventIDs(resp)
			if !slices.Equal(ids, []string{"a", "b", "c"}) || !errors.Is(err, io.EOF) {
				t.Errorf("%q: got events %q and error %v, expected a, b, c and io.EOF", retryField, ids, err)
			}
			script.assertRequests(t,
				recordedRequest{http.MethodPost, "s", "", 0},
				recordedRequest{http.MethodGet, "s", "a", delay},
				recordedRequest{http.MethodGet, "s", "b", 2 * delay})
		})
	}
}

func TestStreamIsNotResumed(t *testing.T) {
	for name, test := range map[string]struct {
		request Request
		stream  string
	}{
		"client resumes": {Request{Session: "s", Resumes: true}, "id: a\n" + progressData},
		"no event id":    {Request{Session: "s"}, progressData},
		"no session":     {Request{}, "id: a\n" + progressData},
		"final event":    {Request{Session: "s"}, "id: a\n" + resultData},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				script, resp := sendToScriptedServer(t.Context(), t, test.request, test.stream)
				if ids, err := readEventIDs(resp); len(ids) != 1 || !errors.Is(err, io.EOF) {
					t.Errorf("got events %q and error %v, expected one event and io.EOF", ids, err)
				}
				script.assertRequests(t, recordedRequest{method: http.MethodPost, session: test.request.Session})
			})
		})
	}
}

func TestRejectedResumeEndsStreamWithoutResendingRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script, resp := sendToScriptedServer(t.Context(), t, Request{Session: "s"}, "id: a\n"+progressData)
		if _, err := readFinalMessage(resp); !errors.Is(err, errNotMCP) {
			t.Errorf("got %v, expected errNotMCP", err)
		}
		script.assertRequests(t,
			recordedRequest{http.MethodPost, "s", "", 0}, recordedRequest{http.MethodGet, "s", "a", defaultRetryDelay})
	})
}

func TestCancellationInterruptsRetryDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("client disconnected")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
		defer cancel()
		script, resp := sendToScriptedServer(ctx, t, Request{Session: "s"}, "retry: 30000\nid: a\n"+progressData, resultData)

		_, err := readEventIDs(resp)
		if elapsed := time.Since(script.start); !errors.Is(err, cause) || elapsed != time.Second {
			t.Errorf("got %v after %v, expected %v after 1s", err, elapsed, cause)
		}
		script.assertRequests(t, recordedRequest{method: http.MethodPost, session: "s"})
	})
}
