package telemetry

import (
	"bytes"
	"log/slog"
	"net/http"
	"strings"
	"testing"
)

func TestAttributeLimitsAreReadFromEnvironment(t *testing.T) {
	for _, prefix := range []string{"OTEL_ATTRIBUTE_", "OTEL_SPAN_ATTRIBUTE_"} {
		t.Run(prefix, func(t *testing.T) {
			t.Setenv(prefix+"COUNT_LIMIT", "2")
			t.Setenv(prefix+"VALUE_LENGTH_LIMIT", "4")
			s, collectSpans := newRecordingStage(t)
			runCall(t, s, newCall(t, `{"name":"query"}`, nil), `{"id":7,"result":{}}`)
			spans := collectSpans()
			const expected = `INTERNAL dlp request UNSET guardian.dlp.findings=2 guardian.dlp.detectors=[emai]
INTERNAL policy UNSET guardian.policy.blocked=false
INTERNAL dlp reply UNSET guardian.dlp.findings=0 guardian.dlp.detectors=[]
CLIENT tools/call query UNSET mcp.method.name=tool jsonrpc.request.id=7
SERVER tools/call query UNSET mcp.method.name=tool jsonrpc.request.id=7
`
			if got := formatSpans(spans); got != expected {
				t.Fatalf("got\n%sexpected\n%s", got, expected)
			}
			if droppedCount := spans[4].DroppedAttributesCount; droppedCount != 5 {
				t.Errorf("the server span reports %d dropped attributes, expected 5", droppedCount)
			}
		})
	}
}

func TestTraceStateWithDLPFindingIsNotExported(t *testing.T) {
	s, stop := newExportingStage(t, "http/protobuf")
	s.redact = strings.NewReplacer("secret", "[REDACTED]").Replace
	call := newCall(t, `{"name":"query"}`, http.Header{"Traceparent": {headerParent}, "Tracestate": {"a=secret"}})
	runCall(t, s, call, `{"id":7,"result":{}}`)
	sent := stop()
	if !bytes.Contains(sent, []byte("tools/call query")) || bytes.Contains(sent, []byte("secret")) || call.Trace.State != "" {
		t.Errorf("exported %q with the upstream tracestate %q", sent, call.Trace.State)
	}
}

func TestInvalidUTF8InResourceDoesNotPreventExport(t *testing.T) {
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "team=%ff")
	s, collectSpans := newRecordingStage(t)
	runCall(t, s, newCall(t, `{"name":"query"}`, nil), `{"id":7,"result":{}}`)
	if spans := collectSpans(); len(spans) != 5 {
		t.Errorf("got %d spans, expected 5", len(spans))
	}
}

func TestConsoleExporterFormatsAttributesAsStrings(t *testing.T) {
	t.Setenv("OTEL_TRACES_EXPORTER", "console")
	var output strings.Builder
	s, err := New(t.Context(), "1.2.3", strings.Clone, &output, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	call := newCall(t, `{"name":"drop"}`, nil)
	runCall(t, s, call, "")
	if err := s.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, expected := range []string{
		`"kind":"SERVER","traceId":"` + call.Trace.ID + `","spanId":"` + call.Trace.SpanID + `","start":`,
		`"parentSpanId":"` + call.Trace.SpanID + `"`,
		`"error":"` + string(call.Outcome) + `"`,
		`{"guardian.dlp.detectors":"email","guardian.dlp.findings":"2"}`,
		`"guardian.policy.blocked":"true"`,
	} {
		if !strings.Contains(output.String(), expected) {
			t.Errorf("%s is not in %s", expected, output.String())
		}
	}
}
