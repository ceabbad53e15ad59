package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/protocol/sse"
)

var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// EncodeJSON encodes a value. The result is also a line of YAML.
func EncodeJSON[T any](v T) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// FormatRequest returns the text of a request. id and params are JSON.
func FormatRequest(id, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`, id, method, params)
}

// FormatToolCall returns the text of a tools/call. id and arguments are JSON.
func FormatToolCall(id, tool, arguments string) string {
	return FormatRequest(id, "tools/call", fmt.Sprintf(`{"name":%s,"arguments":%s}`, EncodeJSON(tool), arguments))
}

// FormatBearerHeader returns the header for a token, or none for "".
func FormatBearerHeader(token string) []string {
	if token == "" {
		return nil
	}
	return []string{"Authorization: Bearer " + token}
}

// A Reply is a whole HTTP response. The Message is its last JSON-RPC message, or empty.
type Reply struct {
	jsonrpc.Message
	Status int
	Header http.Header
	Body   string
}

// Text returns the first text block of a tool's result.
func (r *Reply) Text() string {
	for block := range r.Result.Get("content").Elements() {
		return block.Get("text").Str()
	}
	return ""
}

func (r *Reply) String() string { return fmt.Sprintf("%d %.600s", r.Status, r.Body) }

// PostMessage posts a body as an MCP client does. Each header is "Name: value".
func PostMessage(t testing.TB, url, body string, headers ...string) *Reply {
	t.Helper()
	return DoRequest(t, http.MethodPost, url, body, headers...)
}

// DoRequest makes any request and reads its response.
func DoRequest(t testing.TB, method, url, body string, headers ...string) *Reply {
	t.Helper()
	r, err := TryRequest(t.Context(), method, url, body, headers...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// TryRequest is Do for a request that may fail, or that runs outside the test's goroutine.
func TryRequest(ctx context.Context, method, url, body string, headers ...string) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*DefaultTimeout)
	defer cancel()
	resp, err := sendRequest(ctx, method, url, body, headers)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	r := &Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(data)}
	last := &Event{Data: r.Body}
	last.parseMessage()
	for events := sse.NewReader(bytes.NewReader(data), new(jsonrpc.Pool)); resp.Header.Get("Content-Type") == sse.ContentType; {
		e, err := readEvent(events)
		if err != nil {
			break
		} else if e.Kind != 0 {
			last = e
		}
	}
	r.Message = last.Message
	return r, err
}

func sendRequest(ctx context.Context, method, url, body string, headers []string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	return httpClient.Do(req)
}

// An Event is one event of a Stream. The Message is its data, if that is one.
type Event struct {
	jsonrpc.Message
	Fields sse.Event
	Data   string
}

func (e *Event) parseMessage() {
	if m, err := jsonrpc.Parse([]byte(e.Data), rawjson.Limits{}); err == nil {
		e.Message = *m
	}
}

func readEvent(r *sse.Reader) (*Event, error) {
	var data strings.Builder
	fields, err := r.Next(&data)
	e := &Event{Fields: fields, Data: data.String()}
	e.parseMessage()
	return e, err
}

// A Stream is an SSE response that is read incrementally.
type Stream struct {
	Status int
	Header http.Header
	Close  func()
	t      testing.TB
	events *sse.Reader
}

// OpenStream makes a request and returns once it has the headers.
func OpenStream(t testing.TB, method, url, body string, headers ...string) *Stream {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*DefaultTimeout)
	t.Cleanup(cancel)
	resp, err := sendRequest(ctx, method, url, body, headers) //nolint:bodyclose // ending the context closes it
	if err != nil {
		t.Fatal(err)
	}
	return &Stream{resp.StatusCode, resp.Header, cancel, t, sse.NewReader(resp.Body, new(jsonrpc.Pool))}
}

// Next returns the next event, or nil at the end of the stream.
func (s *Stream) Next() *Event {
	s.t.Helper()
	e, err := readEvent(s.events)
	if errors.Is(err, context.DeadlineExceeded) {
		s.t.Fatal("timed out waiting for an event")
	} else if err != nil {
		return nil
	}
	return e
}

// NextMessage returns the next event that contains a message, and fails the test if the stream ends first.
func (s *Stream) NextMessage() *Event {
	s.t.Helper()
	for {
		if e := s.Next(); e == nil {
			s.t.Fatalf("the stream (status %d) ended without a message", s.Status)
		} else if e.Kind != 0 {
			return e
		}
	}
}

// InitializeRequest is the text of an initialize request.
const InitializeRequest = `{"jsonrpc":"2.0","id":"hello","method":"initialize","params":` +
	`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`

// Initialized is the text of the notification that ends a handshake.
const Initialized = `{"jsonrpc":"2.0","method":"notifications/initialized"}`

// OpenSession opens a Streamable HTTP session, and returns the headers with its id added.
func OpenSession(t testing.TB, url string, headers ...string) []string {
	t.Helper()
	r := PostMessage(t, url, InitializeRequest, headers...)
	if !r.Result.Exists() {
		t.Fatalf("initialize: %v", r)
	}
	headers = append(slices.Clone(headers), "Mcp-Session-Id: "+r.Header.Get("Mcp-Session-Id"))
	if r := PostMessage(t, url, Initialized, headers...); r.Status != http.StatusAccepted {
		t.Fatalf("initialized: %v", r)
	}
	return slices.Clip(headers)
}

// A ClientMode is a client's transport and protocol revision.
type ClientMode string

// The modes of the official client.
const (
	Legacy    ClientMode = "HTTP+SSE"
	Sessions  ClientMode = "sessions"
	Stateless ClientMode = "2026-07-28"
)

// ConnectClient connects the official Go client to a server's Streamable HTTP
// address, or for Legacy to the /sse below it. The token and options may be empty.
func ConnectClient(t testing.TB, clientMode ClientMode, endpoint, token string, options *mcp.ClientOptions) *mcp.ClientSession {
	t.Helper()
	web := &http.Client{Transport: bearerTransport(token)}
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: web, MaxEventSize: maxMessageBytes}
	if clientMode == Legacy {
		transport = &mcp.SSEClientTransport{Endpoint: endpoint + "/sse", HTTPClient: web, MaxEventSize: maxMessageBytes}
	}
	version := map[ClientMode]string{Legacy: "2025-11-25", Sessions: "2025-11-25", Stateless: "2026-07-28"}[clientMode]
	c := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, options)
	c.AddRoots(&mcp.Root{URI: "file:///"})
	session, err := c.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	if got := session.InitializeResult().ProtocolVersion; got != version {
		t.Fatalf("the client fell back from revision %s to %s", version, got)
	}
	return session
}

type bearerTransport string

func (token bearerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if token != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+string(token))
	}
	return httpClient.Transport.RoundTrip(r)
}

// CallTool calls a tool with the official client and returns its first text block.
func CallTool(ctx context.Context, session *mcp.ClientSession, tool, arguments string) (string, error) {
	result, err := session.CallTool(ctx, &mcp.CallToolParams{
		Name: tool, Arguments: json.RawMessage(arguments), Meta: mcp.Meta{"progressToken": "p"},
	})
	if err != nil || len(result.Content) == 0 {
		return "", err
	}
	text, _ := result.Content[0].(*mcp.TextContent)
	if text == nil {
		return "", errors.New("the result does not start with text")
	}
	return text.Text, nil
}
