package chain

import "go.opentelemetry.io/otel/trace"

// Trace holds a call's OpenTelemetry trace context.
type Trace struct {
	ID     string // 32 hex digits
	SpanID string // 16 hex digits
	Timed  bool   // the chain keeps Call.Timings

	// The W3C headers for the upstream request. Empty ones are not sent.
	Parent, State, Baggage string

	// Set while the call is traced: its server span, and the id of its client
	// span, which Parent already contains.
	Span     trace.Span
	ClientID trace.SpanID
}
