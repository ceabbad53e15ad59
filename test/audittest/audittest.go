// Package audittest holds what the tests of auditing and tracing share, with
// and without a real search server.
package audittest

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/test/harness"
)

// A client's trace context.
const (
	TraceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	ParentID    = "00f067aa0ba902b7"
	Traceparent = "00-" + TraceID + "-" + ParentID + "-01"
)

// A Collector receives spans over OTLP.
type Collector struct {
	collector.UnimplementedTraceServiceServer
	Env []string // makes a gateway export to it

	mu    sync.Mutex
	spans []*trace.Span
	raw   strings.Builder
}

// NewCollector starts a collector for the protocol http/protobuf or grpc.
func NewCollector(t testing.TB, protocol string) *Collector {
	t.Helper()
	c := &Collector{}
	url := harness.StartHTTPServer(t, func(_ http.ResponseWriter, r *http.Request) {
		var request collector.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err == nil && proto.Unmarshal(body, &request) == nil {
			_, _ = c.Export(r.Context(), &request)
		}
	})
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		collector.RegisterTraceServiceServer(server, c)
		go server.Serve(listener) //nolint:errcheck // it ends with Stop
		t.Cleanup(server.Stop)
		url = "http://" + listener.Addr().String()
	}
	c.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + url, "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol}
	return c
}

// Export implements the OTLP service.
func (c *Collector) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw.WriteString(request.String())
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// Text returns all that has been exported.
func (c *Collector) Text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raw.String()
}

// FindSpan returns the id and the parent's id of the span with a name and kind in the trace TraceID.
func (c *Collector) FindSpan(t testing.TB, name string, kind trace.Span_SpanKind) (id, parent string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.spans, func(s *trace.Span) bool {
		return s.Name == name && s.Kind == kind && fmt.Sprintf("%x", s.TraceId) == TraceID
	})
	if i < 0 {
		t.Fatalf("none of %d spans is the %v span %q of the client's trace", len(c.spans), kind, name)
	}
	return fmt.Sprintf("%x", c.spans[i].SpanId), fmt.Sprintf("%x", c.spans[i].ParentSpanId)
}

// GetMetric returns the value of a series, or -1 if there is none.
func GetMetric(g *harness.Gateway, series string) float64 {
	for line := range strings.Lines(g.GetAdmin("/metrics").Body) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
			return value
		}
	}
	return -1
}

// ReadLogFiles returns the content of every file of a gateway's audit log.
func ReadLogFiles(t testing.TB, g *harness.Gateway) string {
	t.Helper()
	var all strings.Builder
	err := filepath.WalkDir(filepath.Join(g.DataDir(), "audit"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := os.ReadFile(path) // a journal may have been rotated since it was listed
			all.Write(data)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

// testSecret is an API key. A summary that is truncated before redaction would keep its prefix.
const testSecret = "sk-Zq7Xv9Kp2Lm4Nw8Rt6Yb3Hd5Jf1Gc0S"

// ContainsSecret reports whether text contains the first or last five characters of testSecret.
func ContainsSecret(text string) bool {
	return strings.Contains(text, testSecret[:5]) || strings.Contains(text, testSecret[len(testSecret)-5:])
}

// StartEchoServer returns the URL of a server that echoes the argument "text" in the format that the tool name selects.
func StartEchoServer(t testing.TB) string {
	return harness.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		text := m.Params.Get("arguments", "text").Str()
		switch m.Params.Get("name").Str() {
		case "error":
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32000,"message":%q,"data":%[2]q}}`, m.ID.Raw(), text)
		case "page":
			http.Error(w, text, http.StatusInternalServerError)
		case "garbage":
			fmt.Fprint(w, `{"result":`, text)
		default:
			fmt.Fprint(w, harness.FormatResponse(m, harness.FormatTextResult(text)))
		}
	})
}

// SendSecret sends a secret through a StartEchoServer named db in every way, and at many
// offsets, so that each point at which a summary is truncated falls inside it once.
// It returns the number of calls.
func SendSecret(t testing.TB, g *harness.Gateway) (calls int) {
	t.Helper()
	call := func(tool string, padding int) {
		g.CallTool("db", "", tool, `{"text":"`+strings.Repeat(".", padding)+" "+testSecret+`"}`)
		calls++
	}
	for padding := 0; padding < 1<<10; padding += 16 {
		call("result", padding)
		call("error", padding)
		call("page", padding)
		call("drop", padding)
	}
	for padding := 8000; padding < 8200; padding += 8 { // the secret crosses the inner edge of each end of shortened params
		edge := strings.Repeat(".", padding)
		g.CallTool("db", "", "result", `{"text":"`+strings.Join([]string{edge, testSecret, edge, testSecret, edge}, " ")+`"}`)
		calls++
	}
	call("garbage", 0)
	harness.PostMessage(t, g.Endpoint("db")+"/message", `{"method":"tools/call","params":"`+testSecret)
	g.CallTool("unknown", "", "result", `{"text":"`+testSecret+`"}`)
	for _, named := range [][]string{ // the path, the body and the headers
		{"db", harness.FormatToolCall("1", testSecret, "{}")},
		{"db", harness.FormatRequest("1", testSecret, "{}")},
		{"db", harness.FormatToolCall(harness.EncodeJSON(testSecret), "result", "{}"), "X-Session-Id: " + testSecret, "X-User-Id: " + testSecret},
		{"db", harness.FormatToolCall("1", "result", "{}"), "MCP-Protocol-Version: " + testSecret},
		{testSecret, harness.FormatToolCall("1", "result", "{}")},
	} {
		harness.PostMessage(t, g.Endpoint(named[0])+"/message", named[1], named[2:]...)
		calls++
	}
	return calls + 2
}
