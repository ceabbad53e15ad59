package dlp

import (
	"unicode/utf8"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// The sizes at which the summaries for the audit log are truncated.
const (
	maxParamsSummary = 16 << 10
	maxResultSummary = 512
)

// A redactedSummary is a value as compact JSON, truncated to a limit, with each finding replaced by the marker.
type redactedSummary struct {
	text      string
	truncated bool
	redacted  bool
}

// summarizeParams stores the redacted params in call.Scan.
func summarizeParams(call *chain.Call, r *redactor) {
	params := r.buildParamsSummary(call.Message)
	call.Scan.Params, call.Scan.ParamsTruncated, call.Scan.ParamsRedacted = params.text, params.truncated, params.redacted
}

// buildParamsSummary returns the params of msg. Past maxParamsSummary their longest values are shortened.
func (r *redactor) buildParamsSummary(msg *jsonrpc.Message) redactedSummary {
	params := r.buildSummary(msg.Params, maxParamsSummary)
	if params.truncated {
		s := summaryShortener{r, appendMediaSpans(nil, msg.Root, messageSchema, r.base)}
		params.text = string(s.appendValue(r.scratch[:0], msg.Params, maxParamsSummary))
		r.resetCursor()
	}
	return params
}

// buildSummary returns at most limit bytes of v. Its cost does not depend on the size of the remainder.
func (r *redactor) buildSummary(v rawjson.Value, limit int) redactedSummary {
	if !v.Exists() {
		return redactedSummary{}
	}
	defer r.resetCursor()
	redacted := r.seekCluster(r.getSpan(v))
	out := r.appendSummary(r.scratch[:0], v, limit)
	r.scratch = out
	if len(out) <= limit {
		return redactedSummary{string(out), false, redacted}
	}
	for n := 1; n < utf8.UTFMax && !utf8.RuneStart(out[limit]); n++ {
		limit--
	}
	return redactedSummary{string(out[:limit]), true, redacted}
}

// appendSummary stops once out is longer than limit.
func (r *redactor) appendSummary(out []byte, v rawjson.Value, limit int) []byte {
	start := len(out) + 1
	comma := func() {
		if len(out) > start {
			out = append(out, ',')
		}
	}
	switch rest := r.getSpan(v); v.Kind() {
	case rawjson.Object:
		out = append(out, '{')
		for key, value := range v.Members() {
			if comma(); len(out) > limit {
				return out
			}
			out = r.appendSummary(append(r.appendSummary(out, key, limit), ':'), value, limit)
		}
		return append(out, '}')
	case rawjson.Array:
		out = append(out, '[')
		for item := range v.Elements() {
			if comma(); len(out) > limit {
				return out
			}
			out = r.appendSummary(out, item, limit)
		}
		return append(out, ']')
	case rawjson.String:
		content := match.Span{Start: rest.Start + 1, End: rest.End - 1}
		return append(r.appendStringContent(append(out, '"'), content, limit), '"')
	default:
		if r.seekCluster(rest) {
			return append(out, `"`+Marker+`"`...)
		}
		return r.appendUpTo(out, rest, limit)
	}
}

// appendStringContent appends content with each finding replaced by the marker. It stops once out is longer than limit.
func (r *redactor) appendStringContent(out []byte, content match.Span, limit int) []byte {
	for ; len(out) <= limit && r.seekCluster(content); content.Start = min(r.current.End, content.End) {
		out = append(r.appendUpTo(out, match.Span{Start: content.Start, End: r.current.Start}, limit), Marker...)
	}
	return r.appendUpTo(out, content, limit)
}

func (r *redactor) appendUpTo(out []byte, part match.Span, limit int) []byte {
	n := max(0, min(part.Len(), limit+1-len(out)))
	return append(out, r.text.Raw[part.Start:part.Start+n]...)
}
