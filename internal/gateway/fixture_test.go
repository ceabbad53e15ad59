package gateway

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/upstream"
)

const toolCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"query"}}`

// A fixture is a gateway with one in-memory server, "db". It must be used inside a synctest bubble.
type fixture struct {
	t         *testing.T
	cfg       *config.Config
	gateway   *Gateway
	resources *upstream.Resources
	server    *fakeUpstream
	stage     *recordingStage
	sessionID string
}

// runWithFixture runs test in a synctest bubble, and then checks that no memory or stream quota has leaked.
func runWithFixture(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cfg, err := config.Parse("guardian.yaml", []byte(`guardian: {servers: {db: {url: "http://localhost:1"}}}`))
		if err != nil {
			t.Fatal(err)
		}
		log := slog.New(slog.DiscardHandler)
		verifier, err := auth.New(cfg, log)
		if err != nil {
			t.Fatal(err)
		}
		defer verifier.Close()
		f := &fixture{t: t, cfg: cfg, resources: upstream.NewResources(cfg.Limits, "test", log)}
		f.server, f.stage = &fakeUpstream{streams: make(chan *fakeStream, 8)}, new(recordingStage)
		f.gateway = New(cfg, f.newState(f.stage), verifier, seal.Keys{strings.Repeat("k", 32)}, f.resources)
		f.sessionID = f.gateway.relay.sealSessionID(&clientContext{user: chain.NewAnonymousUser(), serverID: "db"}, "s1")

		test(t, f)

		f.gateway.DrainCalls(t.Context())
		synctest.Wait()
		if bytes, streams := f.resources.Bytes.Used(), f.gateway.CountStreams(); bytes != 0 || streams != 0 {
			t.Errorf("%d bytes and %d streams are still in use", bytes, streams)
		}
	})
}

func (f *fixture) newState(stage chain.Interceptor) *State {
	return &State{
		Chain:    chain.New(f.resources.Log, stage),
		Routes:   map[string]*Route{"db": {Config: f.cfg.Servers["db"], Server: f.server, Credential: nopCredential{}}},
		IsBanned: func(context.Context, *chain.User, string) bool { return false },
	}
}

func (f *fixture) swapState(next *State) {
	f.gateway.SwapState(f.t.Context(), next)
	synctest.Wait()
}

// A pendingResponse is an HTTP request that is served in its own goroutine.
type pendingResponse struct {
	recorder   *httptest.ResponseRecorder
	disconnect context.CancelFunc
	ctx        context.Context // ends when the handler has returned
}

func (f *fixture) startPost(body string) *pendingResponse {
	return f.startRequest(http.MethodPost, strings.NewReader(body))
}

// startRequest sends a request in the fixture's session, and returns when every goroutine is blocked.
func (f *fixture) startRequest(method string, body io.Reader) *pendingResponse {
	requestCtx, disconnect := context.WithCancel(f.t.Context())
	handlerCtx, markDone := context.WithCancel(f.t.Context())
	request := httptest.NewRequestWithContext(requestCtx, method, "http://localhost/mcp/db", body)
	request.Header.Set("Accept", "application/json, text/event-stream")
	request.Header.Set(mcp.HeaderSession, f.sessionID)
	response := &pendingResponse{recorder: httptest.NewRecorder(), disconnect: disconnect, ctx: handlerCtx}
	go func() {
		defer markDone()
		f.gateway.ServeHTTP(response.recorder, request)
	}()
	synctest.Wait()
	return response
}

func (r *pendingResponse) isDone() bool {
	synctest.Wait()
	return r.ctx.Err() != nil
}

// assertBody checks that the handler has returned, and that its body contains expected.
func (r *pendingResponse) assertBody(t *testing.T, expected string) {
	t.Helper()
	if !r.isDone() {
		t.Fatalf("the response is still open, expected %s", expected)
	}
	if actual := r.recorder.Body.String(); !strings.Contains(actual, expected) {
		t.Errorf("got body %q, expected it to contain %q", actual, expected)
	}
}

// A recordingStage logs each step of the calls that it sees, except client notifications.
type recordingStage struct {
	chain.NopInterceptor
	mu    sync.Mutex
	steps []string
}

func (*recordingStage) Name() string { return "recording" }

func (s *recordingStage) Begin(call *chain.Call) { s.recordStep(call, "begin") }

func (s *recordingStage) Reply(_ context.Context, call *chain.Call, _ *jsonrpc.Message) error {
	s.recordStep(call, "reply")
	return nil
}

func (s *recordingStage) Finish(call *chain.Call) error {
	step := string(call.Outcome)
	if call.Resumed {
		step += "(resumed)"
	}
	s.recordStep(call, step)
	return nil
}

func (s *recordingStage) recordStep(call *chain.Call, step string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !strings.HasPrefix(call.Method, "notifications/") {
		s.steps = append(s.steps, step)
	}
}

func (s *recordingStage) assertSteps(t *testing.T, expected ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.steps, expected) {
		t.Errorf("got steps %q, expected %q", s.steps, expected)
	}
}

type nopCredential struct{}

func (nopCredential) SetHeaders(context.Context, *chain.User, http.Header, http.Header) error {
	return nil
}
func (nopCredential) ReportRejection(http.Header) {}

// A fakeUpstream answers each request and GET with a stream that the test controls.
type fakeUpstream struct {
	Upstream
	streams chan *fakeStream
}

func (u *fakeUpstream) SendMessage(ctx context.Context, req *upstream.Request) (*upstream.Response, error) {
	chain.BeginWrite(ctx)
	if req.Message.Kind != jsonrpc.Request {
		return &upstream.Response{Status: http.StatusAccepted, Stream: &fakeStream{ctx: ctx}}, nil
	}
	return u.OpenStream(ctx, req)
}

func (u *fakeUpstream) OpenStream(ctx context.Context, _ *upstream.Request) (*upstream.Response, error) {
	stream := &fakeStream{ctx: ctx, events: make(chan upstream.Event, 8)}
	u.streams <- stream
	return &upstream.Response{Status: http.StatusOK, Streamed: true, Stream: stream}, nil
}

func (*fakeUpstream) Transport() config.Transport      { return config.Streamable }
func (*fakeUpstream) ObserveTimeout()                  {}
func (*fakeUpstream) SendBestEffort(*upstream.Request) {}

type fakeStream struct {
	ctx    context.Context
	events chan upstream.Event
}

func (s *fakeStream) Next() (upstream.Event, error) {
	select {
	case ev, isOpen := <-s.events:
		if !isOpen {
			return ev, io.EOF
		}
		return ev, nil
	case <-s.ctx.Done():
		return upstream.Event{}, context.Cause(s.ctx)
	}
}

func (*fakeStream) Close() {}

// sendFinalEvent sends msg as the last event of the stream.
func (s *fakeStream) sendFinalEvent(msg *jsonrpc.Message) {
	s.events <- upstream.Event{Message: msg, Final: true}
	close(s.events)
	synctest.Wait()
}

// sendNotification sends a log message with an event id, which makes the stream resumable.
func (s *fakeStream) sendNotification() {
	msg := jsonrpc.NewRequest(nil, mcp.Log, []byte(`{"data":"working"}`))
	s.events <- upstream.Event{ID: "e1", HasID: true, Message: msg}
	synctest.Wait()
}

func newToolResult() *jsonrpc.Message { return jsonrpc.NewResult([]byte("1"), []byte(`{"rows":7}`)) }
