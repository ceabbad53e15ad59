package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/state"
)

const (
	testIdleTimeout = 10 * time.Minute
	// exitDelay is the time from the close of a fakeProcess to its exit.
	exitDelay = time.Second
	// blockingMethod is the method to which a fakeProcess does not respond by itself.
	blockingMethod   = "test/block"
	initializeParams = `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}`
)

var errFakeExit = NewFailure("The fake process exited.")

// A fakeProcess is an in-memory connection that responds to each request with an empty result.
type fakeProcess struct {
	output    chan Event
	exited    chan struct{}
	beginExit func()

	mu       sync.Mutex
	received []*jsonrpc.Message
}

func (p *fakeProcess) writeMessage(_ context.Context, req *Request) error {
	p.mu.Lock()
	p.received = append(p.received, req.Message)
	p.mu.Unlock()
	if req.Message.Kind == jsonrpc.Request && req.Message.Method != blockingMethod {
		p.sendResult(req.Message.ID.Raw())
	}
	return nil
}

func (p *fakeProcess) sendResult(id []byte) {
	select {
	case p.output <- Event{Message: jsonrpc.NewResult(id, []byte("{}"))}:
	case <-p.exited:
	}
}

func (p *fakeProcess) readEvents() ([]Event, error) {
	select {
	case event := <-p.output:
		return []Event{event}, nil
	case <-p.exited:
		return nil, errFakeExit
	}
}

func (p *fakeProcess) close() {
	p.beginExit()
	<-p.exited
}

func (p *fakeProcess) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// listReceivedMessages returns the messages written to p, once all other goroutines are blocked.
func (p *fakeProcess) listReceivedMessages() []*jsonrpc.Message {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.received)
}

// memoryOwners implements the SwapOwner of state.Owners with a map.
type memoryOwners struct {
	state.Owners
	byKey sync.Map
}

func (o *memoryOwners) SwapOwner(_ context.Context, key state.OwnerKey, owner string) (string, error) {
	if previous, exists := o.byKey.Swap(key, owner); exists {
		return previous.(string), nil
	}
	return "", nil
}

// A stdioFixture is a stdio Server whose processes are fakes. It must be used inside a synctest bubble.
type stdioFixture struct {
	t         *testing.T
	server    *Server
	processes []*fakeProcess // in start order
}

func newTestResources(processLimit, processLimitPerUser int) *Resources {
	resources := NewResources(config.Limits{
		MessageSize: 1 << 20, InFlight: 64 << 20, InFlightPerUser: 16 << 20,
		ConnectTimeout: 5 * time.Second, SilenceTimeout: 5 * time.Minute,
		Sessions: 100, SessionsPerUser: 100, Processes: processLimit, ProcessesPerUser: processLimitPerUser,
	}, "test", slog.New(slog.DiscardHandler))
	resources.Owners = new(memoryOwners)
	return resources
}

// newStdioFixture returns a fixture whose cleanup closes the server and checks that no quota is still held.
func newStdioFixture(t *testing.T, isolation config.Isolation, resources *Resources) *stdioFixture {
	t.Helper()
	cfg := &config.Server{ID: "test", Transport: config.Stdio, Isolation: isolation, IdleTimeout: testIdleTimeout}
	server, err := New(cfg, resources)
	if err != nil {
		t.Fatal(err)
	}
	f := &stdioFixture{t: t, server: server}
	server.transport.(*duplexTransport).dial = f.startProcess
	t.Cleanup(func() {
		server.Close()
		synctest.Wait()
		sessionCount, processCount, byteCount := resources.Sessions.Used(), resources.Processes.Used(), resources.Bytes.Used()
		if sessionCount != 0 || processCount != 0 || byteCount != 0 {
			t.Errorf("after Close, %d sessions, %d processes and %d bytes are held", sessionCount, processCount, byteCount)
		}
	})
	return f
}

// startProcess holds one unit of the process quota until the process exits, as spawnProcess does.
func (f *stdioFixture) startProcess(_ context.Context, req *Request) (connection, error) {
	account := f.server.Processes.GetAccount(req.User)
	if !account.TryAcquire(1) {
		return nil, errNoProcess
	}
	process := &fakeProcess{output: make(chan Event), exited: make(chan struct{})}
	process.beginExit = sync.OnceFunc(func() {
		time.AfterFunc(exitDelay, func() {
			account.Release(1)
			close(process.exited)
		})
	})
	f.processes = append(f.processes, process)
	return process, nil
}

// assertRunning waits for exitDelay, and checks the indexes of the processes that are then still running.
func (f *stdioFixture) assertRunning(expected ...int) {
	f.t.Helper()
	synctest.Sleep(exitDelay)
	var actual []int
	for index, process := range f.processes {
		if !process.hasExited() {
			actual = append(actual, index)
		}
	}
	if !slices.Equal(actual, expected) {
		f.t.Fatalf("processes %v are running, expected %v", actual, expected)
	}
}

// assertReceived checks the methods of all messages written to the process at index.
func (f *stdioFixture) assertReceived(index int, expected ...string) {
	f.t.Helper()
	var actual []string
	for _, message := range f.processes[index].listReceivedMessages() {
		actual = append(actual, message.Method)
	}
	if !slices.Equal(actual, expected) {
		f.t.Fatalf("process %d received %q, expected %q", index, actual, expected)
	}
}

// A testSession is one client session on a stdioFixture.
type testSession struct {
	t      *testing.T
	server *Server
	user   *chain.User
	id     string
}

func (f *stdioFixture) newUninitializedSession(userName string) *testSession {
	return &testSession{t: f.t, server: f.server, user: &chain.User{Key: userName, Issuer: "https://issuer.test"}}
}

// openSession sends initialize, and advances the clock so that sessions differ in their last use.
func (f *stdioFixture) openSession(userName string) *testSession {
	f.t.Helper()
	session := f.newUninitializedSession(userName)
	resp, err := session.sendInitialize(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	assertResult(f.t, resp)
	session.id = resp.Session
	synctest.Sleep(time.Millisecond)
	return session
}

func (s *testSession) newRequest(message *jsonrpc.Message) *Request {
	return &Request{User: s.user, Session: s.id, Header: http.Header{}, Message: message}
}

func (s *testSession) sendInitialize(ctx context.Context) (*Response, error) {
	return s.server.SendMessage(ctx, s.newRequest(jsonrpc.NewRequest([]byte("0"), mcp.Initialize, []byte(initializeParams))))
}

func (s *testSession) sendRequest(ctx context.Context, id int, method string) (*Response, error) {
	return s.server.SendMessage(ctx, s.newRequest(jsonrpc.NewRequest(fmt.Append(nil, id), method, nil)))
}

// callMethod sends a request with id 1, waits for its response and returns any error.
func (s *testSession) callMethod(method string) error {
	resp, err := s.sendRequest(s.t.Context(), 1, method)
	if err == nil {
		_, err = readFinalMessage(resp)
	}
	return err
}

func (s *testSession) mustCallMethod(method string) {
	s.t.Helper()
	if err := s.callMethod(method); err != nil {
		s.t.Fatalf("%s: %v", method, err)
	}
}

// startBlockedRequest sends blockingMethod with id 2. Its response is closed at the end of the test.
func (s *testSession) startBlockedRequest(ctx context.Context) *Response {
	s.t.Helper()
	resp, err := s.sendRequest(ctx, 2, blockingMethod)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(resp.Close)
	synctest.Wait()
	return resp
}

// openListener opens the session's stream, which is closed at the end of the test.
func (s *testSession) openListener() *Response {
	s.t.Helper()
	resp, err := s.server.OpenStream(s.t.Context(), s.newRequest(nil))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(resp.Close)
	return resp
}

func assertResult(t *testing.T, resp *Response) {
	t.Helper()
	message, err := readFinalMessage(resp)
	if err != nil || !message.Result.Exists() {
		t.Fatalf("got message %v and error %v, expected a result", message, err)
	}
}

func assertNextError(t *testing.T, resp *Response, expected error) {
	t.Helper()
	if _, err := resp.Next(); !errors.Is(err, expected) {
		t.Fatalf("Next returned %v, expected %v", err, expected)
	}
}

func assertStateLost(t *testing.T, err error, reason string) {
	t.Helper()
	refusal, _ := errors.AsType[*chain.Refusal](err)
	if refusal == nil || refusal.Code != chain.CodeStateLost || !strings.Contains(refusal.Message, reason) {
		t.Fatalf("got %v, expected a state loss error with the reason %q", err, reason)
	}
}
