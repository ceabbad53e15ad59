package telemetry

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"mcp-guardian/internal/chain"
)

// startServerSpan starts the server span of call and sets call.Trace. It also reserves the id of
// the client span, which the upstream request needs before recordSpans creates that span.
func (s *Stage) startServerSpan(call *chain.Call, parent trace.SpanContext) {
	ctx := trace.ContextWithSpanContext(context.Background(), parent)
	_, span := s.tracer.Start(ctx, getMethodLabel(call.Method),
		trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(call.Started))
	spanContext, t := span.SpanContext(), &call.Trace
	t.ClientID = newSpanID()
	setTraceIDs(t, spanContext.TraceID(), spanContext.SpanID(), t.ClientID, spanContext.TraceFlags())
	if spanContext.IsSampled() {
		t.Span, t.Timed = span, true
	}
}

// recordSpans creates the child spans of call from the timestamps that the chain has recorded,
// and ends the server span at now.
func (s *Stage) recordSpans(call *chain.Call, now time.Time) {
	serverSpan := call.Trace.Span
	ctx := trace.ContextWithSpan(context.Background(), serverSpan)
	s.recordStageSpans(ctx, call)

	fields := s.redactRequestFields(call)
	name := getMethodLabel(call.Method)
	if target := cmp.Or(fields.tool, fields.prompt); target != "" {
		name += " " + truncateText(target)
	}
	attributes := buildProtocolAttributes(call, fields)
	if !call.Forwarded.IsZero() {
		_, clientSpan := s.tracer.Start(context.WithValue(ctx, reservedSpanIDKey{}, call.Trace.ClientID), name,
			trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(call.Forwarded))
		clientSpan.SetAttributes(attributes...)
		if call.Outcome != chain.Denied { // a denial after forwarding concerns the reply, not the upstream call
			setErrorStatus(clientSpan, call)
		}
		clientSpan.End(trace.WithTimestamp(getUpstreamEndTime(call, now)))
	}
	serverSpan.SetName(name)
	serverSpan.SetAttributes(appendOutcomeAttributes(attributes, call)...)
	setErrorStatus(serverSpan, call)
	serverSpan.End(trace.WithTimestamp(now))
}

// recordStageSpans records a span each for the policy decision, the DLP scan of the request
// and the DLP scan of the last reply. ctx holds their parent span.
func (s *Stage) recordStageSpans(ctx context.Context, call *chain.Call) {
	recordSpan := func(name string, timing chain.StageTiming, attributes []attribute.KeyValue) {
		_, span := s.tracer.Start(ctx, name, trace.WithTimestamp(timing.Start))
		span.SetAttributes(attributes...)
		span.End(trace.WithTimestamp(timing.End))
	}
	var lastReply chain.StageTiming
	for _, timing := range call.Timings {
		switch {
		case timing.Stage == "policy" && !timing.Reply:
			recordSpan("policy", timing, buildDecisionAttributes(call))
		case timing.Stage == "dlp" && !timing.Reply:
			recordSpan("dlp request", timing, buildFindingAttributes(call.Scan.Request))
		case timing.Stage == "dlp":
			lastReply = timing
		}
	}
	if !lastReply.Start.IsZero() {
		recordSpan("dlp reply", lastReply, buildFindingAttributes(call.Scan.Reply))
	}
}

// setErrorStatus marks span as failed unless call succeeded. The status description is the outcome.
// The semantic conventions use the error message, but that may quote a payload.
func setErrorStatus(span trace.Span, call *chain.Call) {
	if call.Outcome != chain.Succeeded {
		span.SetAttributes(buildErrorAttributes(call)...)
		span.SetStatus(codes.Error, string(call.Outcome))
	}
}

// getUpstreamEndTime returns the time of the server's response, or now if there was none.
func getUpstreamEndTime(call *chain.Call, now time.Time) time.Time {
	if call.AnsweredAt.IsZero() {
		return now
	}
	return call.AnsweredAt
}

// reservedSpanIDKey is the context key of a trace.SpanID that the next span must use.
type reservedSpanIDKey struct{}

// idGenerator is an sdktrace.IDGenerator that returns random ids, except for a reserved span id.
type idGenerator struct{}

func (idGenerator) NewIDs(context.Context) (trace.TraceID, trace.SpanID) {
	return newTraceID(), newSpanID()
}

func (idGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	if id, ok := ctx.Value(reservedSpanIDKey{}).(trace.SpanID); ok {
		return id
	}
	return newSpanID()
}
