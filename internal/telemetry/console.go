package telemetry

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// A consoleExporter writes each span as one line of JSON.
type consoleExporter struct{ output io.Writer }

type consoleSpan struct {
	Name         string            `json:"name"`
	Kind         string            `json:"kind"`
	TraceID      string            `json:"traceId"`
	SpanID       string            `json:"spanId"`
	ParentSpanID string            `json:"parentSpanId,omitempty"`
	Start        time.Time         `json:"start"`
	End          time.Time         `json:"end"`
	Error        string            `json:"error,omitempty"`
	Attributes   map[string]string `json:"attributes"`
}

// ExportSpans implements sdktrace.SpanExporter.
func (e consoleExporter) ExportSpans(_ context.Context, batch []sdktrace.ReadOnlySpan) error {
	encoder := json.NewEncoder(e.output)
	for _, span := range batch {
		if err := encoder.Encode(newConsoleSpan(span)); err != nil {
			return err
		}
	}
	return nil
}

// Shutdown implements sdktrace.SpanExporter.
func (consoleExporter) Shutdown(context.Context) error { return nil }

func newConsoleSpan(span sdktrace.ReadOnlySpan) consoleSpan {
	result := consoleSpan{
		Name:       span.Name(),
		Kind:       strings.ToUpper(span.SpanKind().String()),
		TraceID:    span.SpanContext().TraceID().String(),
		SpanID:     span.SpanContext().SpanID().String(),
		Start:      span.StartTime().UTC(),
		End:        span.EndTime().UTC(),
		Error:      span.Status().Description,
		Attributes: map[string]string{},
	}
	if parent := span.Parent(); parent.HasSpanID() {
		result.ParentSpanID = parent.SpanID().String()
	}
	for _, pair := range span.Attributes() {
		result.Attributes[string(pair.Key)] = formatAttributeValue(pair.Value)
	}
	return result
}

func formatAttributeValue(value attribute.Value) string {
	if value.Type() == attribute.STRINGSLICE {
		return strings.Join(value.AsStringSlice(), ",")
	}
	return value.String()
}
