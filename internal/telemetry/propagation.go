package telemetry

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// maxTraceStateLength limits a tracestate, in bytes, as W3C Trace Context permits.
const maxTraceStateLength = 512

// A traceCarrier is a read-only propagation.TextMapCarrier for a traceparent and a tracestate.
type traceCarrier struct{ parent, state string }

func (c traceCarrier) Get(key string) string {
	if key == "traceparent" {
		return c.parent
	} else if len(c.state) > maxTraceStateLength {
		return ""
	}
	return c.state
}

func (traceCarrier) Set(string, string) {}
func (traceCarrier) Keys() []string     { return nil }

// extractSpanContext returns the caller's span context from _meta or else from the headers. It returns an invalid
// span context if neither has one.
func (s *Stage) extractSpanContext(call *chain.Call) trace.SpanContext {
	if call.Message != nil {
		meta := call.Message.Params.Get("_meta")
		if parent := meta.Get("traceparent"); parent.Exists() {
			if found := s.parseSpanContext(traceCarrier{parent.Str(), meta.Get("tracestate").Str()}); found.IsValid() {
				return found
			}
		}
	}
	if parents := call.Header["Traceparent"]; len(parents) == 1 {
		return s.parseSpanContext(traceCarrier{parents[0], strings.Join(call.Header["Tracestate"], ",")})
	}
	return trace.SpanContext{}
}

func (s *Stage) parseSpanContext(c traceCarrier) trace.SpanContext {
	return trace.SpanContextFromContext(s.propagator.Extract(context.Background(), c))
}

// filterBaggage returns the members of the baggage header that have no DLP finding, or "" if the header is
// invalid. Baggage in _meta is not copied to a header, where it would bypass the redaction of the message.
func (s *Stage) filterBaggage(h http.Header) string {
	text := strings.Join(h["Baggage"], ",")
	if text == "" {
		return ""
	}
	if _, err := baggage.Parse(text); err != nil {
		return ""
	}
	return strings.Join(slices.DeleteFunc(strings.Split(text, ","), s.hasFinding), ",")
}

// hasFinding reports whether DLP would change text, which may be percent-encoded.
// The DLP stage scans only the message, so a header would otherwise reach the server unchecked.
func (s *Stage) hasFinding(text string) bool {
	if decoded, err := url.PathUnescape(text); err == nil {
		text = decoded
	}
	return s.redact(text) != text
}

// propagateWithoutSpan sets t when no exporter is configured. It forwards a valid parent unchanged, because the id
// of a span that is never exported would leave the server's spans without a parent.
func propagateWithoutSpan(t *chain.Trace, parent trace.SpanContext) {
	spanID := newSpanID()
	if parent.IsValid() {
		setTraceIDs(t, parent.TraceID(), spanID, parent.SpanID(), parent.TraceFlags())
	} else {
		// Set the sampled flag, so that a parent-based sampler in the server does not drop the trace.
		setTraceIDs(t, newTraceID(), spanID, spanID, trace.FlagsSampled)
	}
}

// setTraceIDs sets t.ID, t.SpanID and the traceparent t.Parent, as substrings of a single allocation.
func setTraceIDs(t *chain.Trace, id trace.TraceID, spanID, upstreamParent trace.SpanID, flags trace.TraceFlags) {
	const parentLen = len("00-") + 32 + len("-") + 16 + len("-01")
	var buffer [parentLen + 16]byte
	b := hex.AppendEncode(append(buffer[:0], "00-"...), id[:])
	b = hex.AppendEncode(append(b, '-'), upstreamParent[:])
	b = hex.AppendEncode(append(b, '-'), []byte{byte(flags)})
	text := string(hex.AppendEncode(b, spanID[:]))
	t.Parent, t.ID, t.SpanID = text[:parentLen], text[len("00-"):][:32], text[parentLen:]
}

func newSpanID() (id trace.SpanID) {
	binary.BigEndian.PutUint64(id[:], max(rand.Uint64(), 1))
	return id
}

func newTraceID() (id trace.TraceID) {
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	binary.BigEndian.PutUint64(id[8:], max(rand.Uint64(), 1))
	return id
}

// injectTraceMeta writes the trace context to the _meta of a request that has _meta or goes to a stdio server,
// which receives no headers.
func injectTraceMeta(call *chain.Call) {
	if call.Message == nil || call.Message.Kind != jsonrpc.Request {
		return
	}
	t, params := &call.Trace, call.Message.Params
	meta := params.Get("_meta")
	if !meta.Exists() && !call.Stdio {
		return
	}
	members := [...]struct{ key, value string }{{"traceparent", t.Parent}, {"tracestate", t.State}, {"baggage", t.Baggage}}
	if meta.Exists() {
		for _, m := range members {
			if old := meta.Get(m.key); m.value != "" && !old.EqualsString(m.value) && (m.key == "traceparent" || !old.Exists()) {
				meta.Set(m.key, rawjson.Quote(m.value))
			}
		}
		return
	}
	object := []byte("{")
	for _, m := range members {
		if m.value != "" {
			object = append(rawjson.AppendQuoted(append(rawjson.AppendQuoted(object, m.key), ':'), m.value), ',')
		}
	}
	object[len(object)-1] = '}'
	if params.Exists() {
		params.Set("_meta", object)
	} else {
		call.Message.Root.Set("params", []byte(`{"_meta":`+string(object)+`}`))
	}
}
