package test

import (
	"regexp"
	"strings"
	"testing"

	trace "go.opentelemetry.io/proto/otlp/trace/v1"

	"mcp-guardian/internal/audit"
	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

func TestTraceContextPropagatesFromClientToServer(t *testing.T) {
	t.Parallel()
	for kind, protocol := range map[harness.ServerKind]string{harness.Streamable: "http/protobuf", harness.SSE: "http/protobuf", harness.Stdio: "grpc"} {
		t.Run(string(kind), func(t *testing.T) {
			server, collector := harness.NewServer(t, kind), audittest.NewCollector(t, protocol)
			g := harness.StartGateway(t, "servers: {db: {"+server.Keys+"}}", append(collector.Env, "OTEL_SERVICE_NAME=edge-7")...)
			if r := harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatToolCall("1", "secret", "{}"), "Traceparent: "+audittest.Traceparent); r.Text() == "" {
				t.Fatal(r)
			}
			g.Stop()

			inbound, parent := collector.FindSpan(t, "tools/call secret", trace.Span_SPAN_KIND_SERVER)
			outbound, _ := collector.FindSpan(t, "tools/call secret", trace.Span_SPAN_KIND_CLIENT)
			for _, name := range []string{"policy", "dlp request", "dlp reply"} {
				if _, parent := collector.FindSpan(t, name, trace.Span_SPAN_KIND_INTERNAL); parent != inbound {
					t.Errorf("the parent of %q is %s", name, parent)
				}
			}
			if r := g.ReadRecords()[0]; parent != audittest.ParentID || r.TraceID != audittest.TraceID || r.SpanID != inbound {
				t.Errorf("the span %s has the parent %s, and the record is %s", inbound, parent, r.Line)
			}
			if expected := "00-" + audittest.TraceID + "-" + outbound + "-01"; !strings.Contains(server.ReceivedText(), expected) {
				t.Errorf("%s is not in what the server saw:\n%s", expected, server.ReceivedText())
			}
			if !strings.Contains(collector.Text(), "edge-7") {
				t.Error("OTEL_SERVICE_NAME was not used")
			}
		})
	}
}

func TestWithNoExporterTheServerAndTheRecordShareATraceID(t *testing.T) {
	t.Parallel()
	server := harness.NewServer(t, harness.Streamable)
	g := harness.StartGateway(t, "servers: {db: {"+server.Keys+"}}\n"+harness.DropRule)
	if _, err := harness.CallTool(t.Context(), harness.ConnectClient(t, harness.Stateless, g.Endpoint("db"), "", nil), "echo", "{}"); err != nil {
		t.Fatal(err)
	}
	r := g.WaitForRecord("the call", func(r audit.Record) bool { return r.Tool == "echo" })
	if !regexp.MustCompile(`(?s)Traceparent: 00-` + r.TraceID + `.*"traceparent":"00-` + r.TraceID).MatchString(server.ReceivedText()) {
		t.Errorf("%s is not in both the header and _meta:\n%s", r.TraceID, server.ReceivedText())
	}
	denied := g.CallTool("db", "", "drop", "{}").Error.Get("data", "traceId").Str()
	g.WaitForRecord("the denial", func(r audit.Record) bool { return r.TraceID == denied && r.PolicyBlocked })
}

func TestUnreachableCollectorFailsNoCall(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, "servers: {db: {"+harness.NewServer(t, harness.PlainJSON).Keys+"}}",
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://"+harness.FindFreeAddress(t), "OTEL_BSP_SCHEDULE_DELAY=10", "OTEL_BSP_EXPORT_TIMEOUT=100")
	for range 2 {
		if r := g.CallTool("db", "", "echo", `{"text":"hello"}`); r.Text() != "hello" {
			t.Fatal(r)
		}
		g.WaitForLog("OpenTelemetry reports a problem")
	}
}

func TestMetricsCountCallsDenialsAndFindings(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, "servers: {db: {"+harness.NewServer(t, harness.PlainJSON).Keys+"}}\n"+harness.DropRule)
	g.CallTool("db", "", "secret", "{}")
	g.CallTool("db", "", "drop", "{}")
	g.CallTool("invented", "", "invented", "{}")
	for series, expected := range map[string]float64{
		`guardian_calls_total{mcp_method_name="tools/call",outcome="success",server="db"}`:      1,
		`guardian_denials_total{rule="no-drop",server="db"}`:                                    1,
		`guardian_dlp_findings_total{detector="email",direction="reply",server="db"}`:           1,
		`mcp_server_operation_duration_seconds_count{mcp_method_name="tools/call",server="db"}`: 2,
		`mcp_client_operation_duration_seconds_count{mcp_method_name="tools/call",server="db"}`: 1,
		`guardian_upstream_up{server="db"}`:                                                     1,
		`guardian_audit_writable`:                                                               1,
		`guardian_audit_shipping_lag_records`:                                                   0,
	} {
		if got := audittest.GetMetric(g, series); got != expected {
			t.Errorf("%s is %v, not %v", series, got, expected)
		}
	}
	if strings.Contains(g.GetAdmin("/metrics").Body, "invented") {
		t.Error("a caller's text is a label")
	}
}
