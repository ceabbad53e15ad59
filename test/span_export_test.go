package test

import (
	"strings"
	"testing"

	trace "go.opentelemetry.io/proto/otlp/trace/v1"

	"mcp-guardian/test/audittest"
	h "mcp-guardian/test/harness"
)

// runTracedRequests starts a gateway, sends it requests within audittest's trace, and stops it to flush its spans.
func runTracedRequests(t *testing.T, environment []string, requests ...string) *h.Gateway {
	t.Helper()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.PlainJSON).Keys+"}}", environment...)
	for _, request := range requests {
		h.PostMessage(t, g.Endpoint("db")+"/message", request, "Traceparent: "+audittest.Traceparent)
	}
	g.Stop()
	return g
}

func TestSpansGoToEveryListedExporter(t *testing.T) {
	t.Parallel()
	collector := audittest.NewCollector(t, "http/protobuf")
	g := runTracedRequests(t, append(collector.Env, "OTEL_TRACES_EXPORTER=otlp, console,zipkin"), h.FormatToolCall("1", "echo", "{}"))
	spanID, _ := collector.FindSpan(t, "tools/call echo", trace.Span_SPAN_KIND_SERVER)
	expected := `{"name":"tools/call echo","kind":"SERVER","traceId":"` + audittest.TraceID + `","spanId":"` + spanID
	if !strings.Contains(g.Stdout(), expected) {
		t.Errorf("standard output lacks %s:\n%s", expected, g.Stdout())
	}
	g.WaitForLog("ignoring a value of OTEL_TRACES_EXPORTER.*zipkin")
}

func TestAGRPCEndpointNeedsNoScheme(t *testing.T) {
	t.Parallel()
	collector := audittest.NewCollector(t, "grpc")
	collector.Env[0] = strings.Replace(collector.Env[0], "=http://", "=", 1)
	runTracedRequests(t, append(collector.Env, "OTEL_EXPORTER_OTLP_INSECURE=true"), h.FormatToolCall("1", "echo", "{}"))
	collector.FindSpan(t, "tools/call echo", trace.Span_SPAN_KIND_SERVER)
}

func TestSpansNameTheResourceAndThePrompt(t *testing.T) {
	t.Parallel()
	collector := audittest.NewCollector(t, "http/protobuf")
	runTracedRequests(t, collector.Env,
		h.FormatRequest("1", "resources/read", `{"uri":"test://notes?owner=`+h.Secret+`"}`),
		h.FormatRequest("2", "prompts/get", `{"name":"greeting"}`))
	collector.FindSpan(t, "prompts/get greeting", trace.Span_SPAN_KIND_CLIENT)
	exported := collector.Text()
	for _, expected := range []string{"mcp.resource.uri", "test://notes?owner=", "gen_ai.prompt.name"} {
		if !strings.Contains(exported, expected) {
			t.Errorf("no span has %s", expected)
		}
	}
	if strings.Contains(exported, h.Secret) {
		t.Error("a span has the e-mail address in the URI")
	}
}

func TestTraceHeadersDoNotCarrySensitiveDataToTheServer(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.PlainJSON)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
	h.PostMessage(t, g.Endpoint("db")+"/message", h.FormatToolCall("1", "echo", "{}"), "Traceparent: "+audittest.Traceparent,
		"Tracestate: vendor="+h.Secret, "Baggage: tenant=acme,owner="+strings.Replace(h.Secret, "@", "%40", 1))
	if seen := server.ReceivedText(); !strings.Contains(seen, "Baggage: tenant=acme\r\n") || strings.Contains(seen, "li.wei") {
		t.Errorf("the server received:\n%s", seen)
	}
}
