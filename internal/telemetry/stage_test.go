package telemetry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	headerParent = "00-11111111111111111111111111111111-1111111111111111-01"
	metaParent   = "00-22222222222222222222222222222222-2222222222222222-00"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

func newStage(t testing.TB) *Stage {
	s, err := New(t.Context(), "1.2.3", strings.Clone, io.Discard, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// newExportingStage returns a stage that exports to a test server, and a function that closes the stage and
// returns the body of the last export request.
func newExportingStage(t testing.TB, protocol string) (*Stage, func() []byte) {
	var sent bytes.Buffer
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		sent.Reset()
		_, _ = sent.ReadFrom(r.Body)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	s := newStage(t)
	return s, func() []byte {
		if err := s.Close(t.Context()); err != nil {
			t.Fatal(err)
		}
		server.Close()
		return sent.Bytes()
	}
}

func newRecordingStage(t testing.TB) (*Stage, func() []*otlp.Span) {
	s, stop := newExportingStage(t, "http/protobuf")
	return s, func() []*otlp.Span {
		var sent otlp.TracesData
		if err := proto.Unmarshal(stop(), &sent); err != nil {
			t.Fatal(err)
		} else if len(sent.ResourceSpans) == 0 {
			return nil
		}
		return sent.ResourceSpans[0].ScopeSpans[0].Spans
	}
}

func parseMessage(t testing.TB, text string) *jsonrpc.Message {
	m, err := jsonrpc.Parse([]byte(text), rawjson.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func newCall(t testing.TB, params string, header http.Header) *chain.Call {
	if params != "" {
		params = `,"params":` + params
	}
	m := parseMessage(t, `{"id":7,"method":"tools/call"`+params+`}`)
	return &chain.Call{
		Started: time.Now(), Server: "db", Routed: true, User: chain.NewAnonymousUser(), Header: header,
		Message: m, Method: m.Method, Tool: m.Params.Get("name").Str(),
	}
}

func TestTraceContextIsPropagated(t *testing.T) {
	all := http.Header{"Traceparent": {headerParent}, "Tracestate": {"a=1", "b=2"}, "Baggage": {"k=v"}}
	for name, c := range map[string]struct {
		params  string
		header  http.Header
		stdio   bool
		headers string
		sent    string // if it is not params
	}{
		"from the header": {params: `{}`, header: all, headers: headerParent + " a=1,b=2 k=v"},
		"_meta wins, and its baggage stays in it": {
			params: `{"_meta":{"traceparent":"` + metaParent + `","tracestate":"m=1","baggage":"x=y"}}`,
			header: http.Header{"Traceparent": {headerParent}, "Tracestate": {"a=1"}}, headers: metaParent + " m=1 ",
		},
		"a wrong one in _meta is replaced": {
			params: `{"_meta":{"traceparent":7}}`, header: http.Header{"Traceparent": {headerParent}},
			headers: headerParent + "  ", sent: `{"_meta":{"traceparent":"` + headerParent + `"}}`,
		},
		"into an empty _meta": {
			params: `{"_meta":{}}`, header: all, headers: headerParent + " a=1,b=2 k=v",
			sent: `{"_meta":{"traceparent":"` + headerParent + `","tracestate":"a=1,b=2","baggage":"k=v"}}`,
		},
		"to stdio, without params": {
			header: http.Header{"Traceparent": {headerParent}}, stdio: true,
			headers: headerParent + "  ", sent: `{"_meta":{"traceparent":"` + headerParent + `"}}`,
		},
		"to stdio, with params that cannot hold it": {
			params: `[1]`, header: http.Header{"Traceparent": {headerParent}}, stdio: true, headers: headerParent + "  ",
		},
		"without what is malformed or too long": {
			params: `{}`, headers: headerParent + "  ",
			header: http.Header{"Traceparent": {headerParent}, "Tracestate": {strings.Repeat("a", 256) + "=" + strings.Repeat("b", 256)}, "Baggage": {"no pair"}},
		},
	} {
		s, call := newStage(t), newCall(t, c.params, c.header)
		call.Stdio = c.stdio
		s.Begin(call)
		if err := errors.Join(s.Request(t.Context(), call), call.Message.CommitEdits()); err != nil {
			t.Fatal(name, err)
		}
		if c.sent == "" {
			c.sent = c.params
		}
		headers := call.Trace.Parent + " " + call.Trace.State + " " + call.Trace.Baggage
		if sent := string(call.Message.Params.Raw()); headers != c.headers || sent != c.sent || call.Trace.ID != c.headers[3:35] {
			t.Errorf("%s: the headers are %q and the params %s", name, headers, sent)
		}
	}
}

func TestCallWithoutValidParentStartsNewTrace(t *testing.T) {
	s, seen := newStage(t), map[string]bool{}
	for _, parents := range [][]string{nil, nil, {"junk"}, {headerParent, metaParent}, {strings.ReplaceAll(headerParent, "1", "0")}} {
		call := &chain.Call{Header: http.Header{"Traceparent": parents}}
		s.Begin(call)
		got := call.Trace
		if !regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-01$`).MatchString(got.Parent) || got.Parent != "00-"+got.ID+"-"+got.SpanID+"-01" ||
			seen[got.ID] || strings.Count(got.ID, got.ID[:1]) == 32 {
			t.Errorf("%q: %+v", parents, got)
		}
		seen[got.ID] = true
	}
}

type stubInterceptor struct {
	chain.NopInterceptor
	name    string
	request func(*chain.Call) error
}

func (n stubInterceptor) Name() string { return n.name }

func (n stubInterceptor) Request(_ context.Context, call *chain.Call) error { return n.request(call) }

// runCall runs call through a chain whose policy denies the tool "drop".
func runCall(t testing.TB, s *Stage, call *chain.Call, reply string) {
	c := chain.New(slog.New(slog.DiscardHandler), s,
		stubInterceptor{name: "dlp", request: func(call *chain.Call) error {
			call.Scan.Request = []chain.Finding{{Detector: "email", Count: 2}}
			return nil
		}},
		stubInterceptor{name: "policy", request: func(call *chain.Call) error {
			if call.Tool == "drop" {
				call.Decision = chain.Decision{Blocked: true, Rule: "no-drop", WouldDeny: []string{"shadow"}}
				return chain.NewDenial("no-drop", "a payload")
			}
			return nil
		}})
	c.Begin(call)
	if refusal := c.ProcessRequest(t.Context(), call); refusal != nil {
		c.FinishWithRefusal(t.Context(), call, []byte("7"), refusal)
	} else {
		c.FinishWithResponse(t.Context(), call, parseMessage(t, reply))
	}
}

func formatSpans(spans []*otlp.Span) string {
	var b strings.Builder
	for _, span := range spans {
		fmt.Fprintf(&b, "%s %s %s", span.Kind.String()[len("SPAN_KIND_"):], span.Name, span.Status.GetCode().String()[len("STATUS_CODE_"):])
		for _, a := range span.Attributes {
			fmt.Fprintf(&b, " %s=%v", a.Key, unwrapValue(a.Value))
		}
		fmt.Fprintln(&b, strings.TrimSuffix(" "+span.Status.GetMessage(), " "))
	}
	return b.String()
}

func unwrapValue(value *common.AnyValue) any {
	switch v := value.Value.(type) {
	case *common.AnyValue_BoolValue:
		return v.BoolValue
	case *common.AnyValue_IntValue:
		return v.IntValue
	case *common.AnyValue_ArrayValue:
		var items []any
		for _, item := range v.ArrayValue.Values {
			items = append(items, unwrapValue(item))
		}
		return items
	}
	return value.GetStringValue()
}

func TestForwardedCallExportsFiveSpans(t *testing.T) {
	s, collectSpans := newRecordingStage(t)
	call := newCall(t, `{"name":"query"}`, http.Header{"Traceparent": {headerParent}, "Tracestate": {"a=1"}})
	call.Session, call.Protocol = "s1", "2025-11-25"
	runCall(t, s, call, `{"id":7,"result":{"isError":true}}`)

	const shared = ` mcp.method.name=tools/call mcp.protocol.version=2025-11-25 mcp.session.id=s1 jsonrpc.request.id=7` +
		` gen_ai.operation.name=execute_tool gen_ai.tool.name=query guardian.server=db`
	expected := `INTERNAL dlp request UNSET guardian.dlp.findings=2 guardian.dlp.detectors=[email]
INTERNAL policy UNSET guardian.policy.blocked=false
INTERNAL dlp reply UNSET guardian.dlp.findings=0 guardian.dlp.detectors=[]
CLIENT tools/call query ERROR` + shared + ` error.type=tool_error error
SERVER tools/call query ERROR` + shared + ` guardian.outcome=error guardian.dlp.redacted=false error.type=tool_error error
`
	spans := collectSpans()
	if got := formatSpans(spans); got != expected {
		t.Fatalf("got\n%sexpected\n%s", got, expected)
	}
	client, server := spans[3], spans[4]
	if got := fmt.Sprintf("%x %x %x", server.ParentSpanId, server.SpanId, server.Flags); got != "1111111111111111 "+call.Trace.SpanID+" 301" ||
		call.Trace.Parent != fmt.Sprintf("00-%x-%x-01", client.TraceId, client.SpanId) || server.StartTimeUnixNano != uint64(call.Started.UnixNano()) {
		t.Errorf("%v and %v are not as %+v says", server, client, call.Trace)
	}
	for _, child := range spans[:4] {
		if !bytes.Equal(child.ParentSpanId, server.SpanId) || !bytes.Equal(child.TraceId, server.TraceId) || child.Flags != 0x101 || child.TraceState != "a=1" ||
			!slices.IsSorted([]uint64{server.StartTimeUnixNano, child.StartTimeUnixNano, child.EndTimeUnixNano, server.EndTimeUnixNano}) {
			t.Errorf("%v is not inside %v", child, server)
		}
	}
}

func TestSpansAreExportedAsJSON(t *testing.T) {
	s, stop := newExportingStage(t, "http/json")
	call := newCall(t, `{"name":"query"}`, nil)
	runCall(t, s, call, `{"id":7,"result":{}}`)
	sent := stop()
	for _, part := range []string{`"traceId":"` + call.Trace.ID, `"name":"tools/call query"`, `"key":"service.name"`, `"version":"1.2.3"`} {
		if !bytes.Contains(bytes.ToLower(sent), bytes.ToLower([]byte(part))) {
			t.Errorf("%s is not in %s", part, sent)
		}
	}
}

func TestSamplerIsReadFromEnvironment(t *testing.T) {
	t.Setenv("OTEL_TRACES_SAMPLER", "always_on")
	s, collectSpans := newRecordingStage(t)
	runCall(t, s, newCall(t, `{"_meta":{"traceparent":"`+metaParent+`"}}`, nil), `{"id":7,"result":{}}`)
	if spans := collectSpans(); len(spans) != 5 {
		t.Error(formatSpans(spans))
	}
}

func TestDeniedCallHasNoClientSpan(t *testing.T) {
	s, collectSpans := newRecordingStage(t)
	runCall(t, s, newCall(t, `{"name":"drop"}`, nil), "")
	got := formatSpans(collectSpans())
	if strings.Contains(got, "CLIENT ") || strings.Contains(got, "payload") || !strings.Contains(got, "guardian.rule=no-drop error.type=-32602") {
		t.Error(got)
	}
}

func TestUnsampledCallExportsNoSpans(t *testing.T) {
	s, collectSpans := newRecordingStage(t)
	call := newCall(t, `{"_meta":{"traceparent":"`+metaParent+`"}}`, nil)
	runCall(t, s, call, `{"id":7,"result":{}}`)
	if spans := collectSpans(); len(spans) != 0 || call.Trace.ID != metaParent[3:35] || !strings.HasSuffix(call.Trace.Parent, "-00") {
		t.Errorf("%d spans, and %+v", len(spans), call.Trace)
	}
}

func TestSpanTextIsTruncatedToValidUTF8(t *testing.T) {
	s, collectSpans := newRecordingStage(t)
	call := newCall(t, "", nil)
	long := "\xff" + strings.Repeat("中", 1<<16)
	call.Tool, call.Session, call.Method, call.Protocol = long, long, long, long
	runCall(t, s, call, `{"id":7,"result":{}}`)
	if got := formatSpans(collectSpans()); len(got) < 1000 || len(got) > 3000 || !utf8.ValidString(got) {
		t.Errorf("%d bytes: %.300q", len(got), got)
	}
}

func scrapeMetrics(s *Stage) string {
	w := httptest.NewRecorder()
	s.MetricsHandler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func TestMetricsCountCallsDenialsAndFindings(t *testing.T) {
	s := newStage(t)
	s.RegisterGauge("guardian_things_total", "Things.", func() float64 { return 3 })
	s.RegisterLabeledGauge("guardian_up", "Up.", "server", func() map[string]float64 { return map[string]float64{"db": 1} })
	for _, tool := range []string{"query", "query", "drop"} {
		runCall(t, s, newCall(t, `{"name":"`+tool+`"}`, nil), `{"id":7,"result":{}}`)
	}
	page := scrapeMetrics(s)
	for line := range strings.Lines(`guardian_calls_total{mcp_method_name="tools/call",outcome="success",server="db"} 2
guardian_denials_total{rule="no-drop",server="db"} 1
guardian_would_deny_total{rule="shadow",server="db"} 1
guardian_dlp_findings_total{detector="email",direction="request",server="db"} 6
mcp_server_operation_duration_seconds_count{mcp_method_name="tools/call",server="db"} 3
mcp_client_operation_duration_seconds_count{mcp_method_name="tools/call",server="db"} 2
guardian_build_info{version="1.2.3"} 1
# TYPE guardian_things_total counter
guardian_up{server="db"} 1
`) {
		if !strings.Contains(page, line) {
			t.Errorf("missing: %s", line)
		}
	}
}

func TestLabelCardinalityIsBounded(t *testing.T) {
	s := newStage(t)
	for i := range 50 {
		call := newCall(t, "", nil)
		call.Routed, call.Server, call.Method, call.Tool = false, fmt.Sprint("invented", i), fmt.Sprint("invented", i), fmt.Sprint("invented", i)
		runCall(t, s, call, fmt.Sprintf(`{"id":7,"error":{"code":%d}}`, i+1))
	}
	if page := scrapeMetrics(s); strings.Contains(page, "invented") || strings.Count(page, "guardian_calls_total{") != 1 {
		t.Error(page)
	}
}

func TestExporterIsSelectedByEnvironment(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for variables, expected := range map[string]string{
		"":                                           "off",
		endpoint:                                     "on",
		endpoint + "OTEL_SDK_DISABLED=TRUE":          "off",
		endpoint + "OTEL_TRACES_EXPORTER=none":       "off",
		endpoint + "OTEL_TRACES_EXPORTER=zipkin":     "on",
		"OTEL_TRACES_EXPORTER=zipkin":                "off",
		"OTEL_TRACES_EXPORTER=Console,,otlp":         "on",
		endpoint + "OTEL_RESOURCE_ATTRIBUTES=broken": "on",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=udp": "on",
		"OTEL_EXPORTER_OTLP_ENDPOINT=127.0.0.1:1":    "must start with http://",
	} {
		t.Run("", func(t *testing.T) {
			for variable := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			s, err := New(t.Context(), "", strings.Clone, io.Discard, slog.New(slog.DiscardHandler))
			got := fmt.Sprint(err)
			if err == nil {
				got = map[bool]string{true: "on", false: "off"}[s.tracer != nil]
				defer s.Close(t.Context())
			}
			if got != expected && (len(expected) <= len("off") || !strings.Contains(got, expected)) {
				t.Errorf("%s: %s", variables, got)
			}
		})
	}
}

func TestBaggagePropagationCanBeDisabled(t *testing.T) {
	t.Setenv("OTEL_PROPAGATORS", "tracecontext")
	call := newCall(t, "", http.Header{"Baggage": {"k=v"}})
	if newStage(t).Begin(call); call.Trace.Baggage != "" {
		t.Error("baggage was propagated with OTEL_PROPAGATORS=tracecontext")
	}
}

func BenchmarkCall(b *testing.B) {
	b.Run("disabled", func(b *testing.B) { benchmarkCall(b, newStage(b)) })
	b.Run("exporting", func(b *testing.B) {
		b.Setenv("OTEL_BSP_MAX_QUEUE_SIZE", "1000000") // so that none is dropped
		s, stop := newExportingStage(b, "http/protobuf")
		defer stop()
		benchmarkCall(b, s)
	})
}

func benchmarkCall(b *testing.B, s *Stage) {
	call, now := newCall(b, `{"name":"query","arguments":{"sql":"SELECT 1"}}`, http.Header{}), time.Now()
	call.Outcome, call.Forwarded = chain.Succeeded, now
	call.Timings = []chain.StageTiming{{Stage: "dlp"}, {Stage: "policy"}, {Stage: "dlp", Reply: true, Start: now}}
	call.Scan.Reply = []chain.Finding{{Detector: "email", Count: 2}, {Detector: "phone", Count: 2}}
	b.ReportAllocs()
	for b.Loop() {
		s.Begin(call)
		if s.Request(b.Context(), call) != nil || s.Finish(call) != nil {
			b.Fatal("the stage failed")
		}
	}
}
