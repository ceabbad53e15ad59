// Package telemetry propagates trace context, exports spans with the OpenTelemetry SDK, and records Prometheus
// metrics. Names follow the OpenTelemetry semantic conventions for MCP. Spans and metrics contain no payloads.
package telemetry

import (
	"context"
	"io"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"mcp-guardian/internal/chain"
)

// Stage is the first interceptor in the chain. One instance is shared by all configuration generations.
type Stage struct {
	chain.NopInterceptor
	metrics         *metrics
	provider        *sdktrace.TracerProvider // nil without an exporter
	tracer          trace.Tracer             // nil without an exporter
	propagator      propagation.TraceContext
	redact          func(string) string // applies DLP to caller-controlled text
	forwardsBaggage bool
}

// New returns a stage that exports spans if the OTEL_* variables ask for it.
// The exporter "console" writes to console.
func New(ctx context.Context, version string, redact func(string) string, console io.Writer, log *slog.Logger) (*Stage, error) {
	provider, err := newTracerProvider(ctx, version, console, log)
	if err != nil {
		return nil, err
	}
	s := &Stage{metrics: newMetrics(version), provider: provider, redact: redact, forwardsBaggage: isBaggageEnabled()}
	if provider != nil {
		s.tracer = provider.Tracer(serviceName, trace.WithInstrumentationVersion(version))
	}
	return s, nil
}

// Close exports the spans that are still queued.
func (s *Stage) Close(ctx context.Context) error {
	if s.provider == nil {
		return nil
	}
	return s.provider.Shutdown(ctx)
}

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "telemetry" }

// Begin implements chain.Interceptor.
func (s *Stage) Begin(call *chain.Call) {
	parent := s.extractSpanContext(call)
	if state := parent.TraceState().String(); state != "" && s.hasFinding(state) {
		parent = parent.WithTraceState(trace.TraceState{}) // spans would inherit it
	} else {
		call.Trace.State = state
	}
	if s.tracer != nil {
		s.startServerSpan(call, parent)
	} else {
		propagateWithoutSpan(&call.Trace, parent)
	}
	if s.forwardsBaggage {
		call.Trace.Baggage = s.filterBaggage(call.Header)
	}
}

// Request implements chain.Interceptor.
func (*Stage) Request(_ context.Context, call *chain.Call) error {
	injectTraceMeta(call)
	return nil
}

// Finish implements chain.Interceptor.
func (s *Stage) Finish(call *chain.Call) error {
	now := time.Now()
	s.metrics.observeCall(call, now)
	if call.Trace.Span != nil {
		s.recordSpans(call, now)
	}
	return nil
}
