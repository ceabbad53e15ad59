package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// A ServerKind is a server's transport and response format.
type ServerKind string

// The kinds of server.
const (
	Streamable ServerKind = "streamable"      // with and without sessions; SSE responses
	PlainJSON  ServerKind = "streamable-json" // with and without sessions; JSON responses
	SSE        ServerKind = "sse"
	Stdio      ServerKind = "stdio"
)

const (
	stdioVariable   = "HARNESS_STDIO_SERVER"
	maxMessageBytes = 128 << 20
)

// TokenVariable is the environment variable that a Stdio server writes to its standard error and its ReceivedText.
const TokenVariable = "HARNESS_TOKEN"

// A Server is a real MCP server, built on the official SDK, with the tools of tools.go.
type Server struct {
	URL      string // "" for stdio
	Keys     string // its keys in the configuration, as one line: servers: {db: {<Keys>}}
	received receiveLog
}

// A receiveLog is the path of a file to which a server appends its input. It works across processes.
type receiveLog string

func (j receiveLog) Write(p []byte) (int, error) {
	f, err := os.OpenFile(string(j), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Write(p)
}

// ReceivedText returns all headers and bodies that the server has received, and its tools' status lines.
func (s *Server) ReceivedText() string {
	data, _ := os.ReadFile(string(s.received)) // the file is created by the first request
	return string(data)
}

// NewServer starts a server. For Stdio it only builds the configuration, and the gateway starts the process.
func NewServer(t testing.TB, kind ServerKind) *Server {
	t.Helper()
	s := &Server{received: receiveLog(filepath.Join(t.TempDir(), "seen"))}
	if kind == Stdio {
		self, err := os.Executable()
		if err != nil {
			t.Fatal(err)
		}
		s.Keys = fmt.Sprintf("command: [%s], env: {%s: %s}", EncodeJSON(self), stdioVariable, EncodeJSON(s.received))
		return s
	}
	handler, path := newHTTPHandler(newMCPServer(s.received), kind)
	s.URL = StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var entry bytes.Buffer
		fmt.Fprintf(&entry, "%s %s\n", r.Method, r.URL)
		_ = r.Header.Write(&entry)
		_, _ = fmt.Fprintf(s.received, "%s%s\n", &entry, body)
		if r.URL.Path != path {
			http.NotFound(w, r)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		handler.ServeHTTP(w, r)
	}) + path
	s.Keys = "url: " + EncodeJSON(s.URL)
	return s
}

func newHTTPHandler(server *mcp.Server, kind ServerKind) (handler http.Handler, path string) {
	get := func(*http.Request) *mcp.Server { return server }
	if kind == SSE {
		return mcp.NewSSEHandler(get, &mcp.SSEOptions{MaxRequestBodyBytes: maxMessageBytes}), "/sse"
	}
	sessions := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{
		JSONResponse: kind == PlainJSON, MaxRequestBodyBytes: maxMessageBytes, EventStore: mcp.NewMemoryEventStore(nil),
	})
	stateless := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{
		JSONResponse: kind == PlainJSON, MaxRequestBodyBytes: maxMessageBytes, Stateless: true, PropagateRequestCancellation: true,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Protocol-Version") >= string(Stateless) {
			stateless.ServeHTTP(w, r)
		} else {
			sessions.ServeHTTP(w, r)
		}
	}), "/mcp"
}

func serveStdio(seen string) int {
	fmt.Fprintln(os.Stderr, "started for", Secret)
	if token := os.Getenv(TokenVariable); token != "" {
		fmt.Fprintln(os.Stderr, "running with", token)
		fmt.Fprintf(receiveLog(seen), "process %d has %s\n", os.Getpid(), token)
	}
	in := io.NopCloser(io.TeeReader(os.Stdin, receiveLog(seen)))
	if newMCPServer(receiveLog(seen)).Run(context.Background(), &mcp.IOTransport{Reader: in, Writer: os.Stdout, MaxLineLength: maxMessageBytes}) != nil {
		return 1
	}
	return 0
}

// StartHTTPServer runs a handler until the test ends, and returns its base URL.
func StartHTTPServer(t testing.TB, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.Listener.Close()
		server.CloseClientConnections()
	})
	return server.URL
}

// StartMockServer runs a server without sessions for tests that need exact bytes. It does
// the handshake itself, and passes every other request to answer. It returns its URL.
func StartMockServer(t testing.TB, answer func(w http.ResponseWriter, r *http.Request, m *jsonrpc.Message)) string {
	t.Helper()
	return StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		switch m, err := jsonrpc.Parse(body, rawjson.Limits{}); {
		case err != nil:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case m.Kind != jsonrpc.Request:
			w.WriteHeader(http.StatusAccepted)
		case m.Method == "initialize":
			fmt.Fprint(w, FormatResponse(m, `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"mock","version":"1"}}`))
		default:
			answer(w, r, m)
		}
	}) + "/mcp"
}

// FormatResponse returns the text of the response to a request. result is JSON.
func FormatResponse(to *jsonrpc.Message, result string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, to.ID.Raw(), result)
}

// FormatTextResult returns a tool's result with one text block.
func FormatTextResult(text string) string {
	return `{"content":[{"type":"text","text":` + EncodeJSON(text) + `}]}`
}
