package dlp

import (
	"bytes"
	"encoding/base64"
	"slices"

	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	// minBlob is the minimum length at which a whole string is decoded as base64, regardless of its prefix.
	minBlob = 24
	// minBinary is the minimum length of a blob in which a match is treated as a false positive.
	minBinary = 256
	// mediaPrefixSize is the size of the prefix that must be binary for image or audio data to be excluded from the scan.
	mediaPrefixSize = 4 << 10
	// minMedia is the minimum size of image or audio data that is excluded from the scan.
	minMedia = 4 * mediaPrefixSize
)

// newScanInput returns v as a text to scan. Its blobs are appended to buf[:0].
func newScanInput(v rawjson.Value, meter match.MemoryMeter, buf []match.Span) detect.Input {
	in := detect.Input{Raw: v.Raw(), JSON: true, Meter: meter, Blobs: buf[:0]}
	for node := range v.LongStrings(minBlob + 1) {
		if raw := node.Raw(); match.IsAlnum(rune(raw[1])) && bytes.IndexByte(raw[:minBlob], ' ') < 0 {
			start := node.Offset() - v.Offset()
			in.Acquire(detect.SpanSize)
			in.Blobs = append(in.Blobs, match.Span{Start: start + 1, End: start + len(raw) - 1})
		}
	}
	return in
}

// scanJSON scans the document root, which schema describes.
func scanJSON(redaction redactionContext, root rawjson.Value, schema *fieldSchema) *redactor {
	r := newRedactor(redaction)
	in, base := newScanInput(root, &r.meter, r.blobs), root.Offset()
	if len(redaction.fields) > 0 && schema != nil {
		var keys map[int]bool
		in.Reserved = func(quote int) bool {
			if keys == nil {
				keys = map[int]bool{}
				collectProtocolKeys(root, schema, keys)
			}
			return keys[base+quote]
		}
	}
	if len(in.Raw) > minMedia {
		in.Skip = appendMediaSpans(nil, root, schema, base)
	}
	r.base = base
	r.scanInput(in)
	if in.Release(len(in.Blobs) * detect.SpanSize); cap(in.Blobs) <= maxPooledBlobs {
		r.blobs = in.Blobs
	}
	return r
}

// appendMediaSpans appends the spans of large image and audio data, which is never modified and need not be
// scanned.
func appendMediaSpans(spans []match.Span, v rawjson.Value, schema *fieldSchema, base int) []match.Span {
	if schema == nil || len(v.Raw()) < minMedia {
		return spans
	}
	for item := range v.Elements() {
		spans = appendMediaSpans(spans, item, schema, base)
	}
	for key, value := range v.Members() {
		inner, _ := schema.lookupMember(key)
		if raw := value.Raw(); inner != nil && inner.role == rolePayload && len(raw) >= minMedia && isMedia(v) && hasBinaryPrefix(raw) {
			start := value.Offset() - base
			spans = append(spans, match.Span{Start: start + 1, End: start + len(raw) - 1})
		}
		spans = appendMediaSpans(spans, value, inner, base)
	}
	return spans
}

func isMedia(block rawjson.Value) bool {
	kind := block.Get("type")
	return kind.EqualsString("image") || kind.EqualsString("audio")
}

// hasBinaryPrefix reports whether the first mediaPrefixSize bytes of the string raw are base64 of binary data.
func hasBinaryPrefix(raw []byte) bool {
	head, err := base64.StdEncoding.AppendDecode(nil, raw[1:1+mediaPrefixSize])
	return raw[0] == '"' && err == nil && bytes.IndexByte(head, 0) >= 0
}

// collectProtocolKeys adds to keys the offset of the closing quote of each key that the protocol defines.
func collectProtocolKeys(v rawjson.Value, schema *fieldSchema, keys map[int]bool) {
	if schema == nil {
		return
	}
	for item := range v.Elements() {
		collectProtocolKeys(item, schema, keys)
	}
	for key, value := range v.Members() {
		if inner, defined := schema.lookupMember(key); defined {
			keys[key.Offset()+len(key.Raw())-1] = true
			collectProtocolKeys(value, inner, keys)
		}
	}
}

// lookupMember returns the schema of the value under key, and whether the protocol defines that key.
func (s *fieldSchema) lookupMember(key rawjson.Value) (inner *fieldSchema, defined bool) {
	if s == nil {
		return nil, false
	}
	if inner, defined = s.members[string(key.Text())]; defined {
		return inner, true
	}
	return s.others, s.others != nil
}

func (r *redactor) getSpan(v rawjson.Value) match.Span {
	start := v.Offset() - r.base
	return match.Span{Start: start, End: start + len(v.Raw())}
}

func (r *redactor) containsMarker(v rawjson.Value) bool {
	if !v.Exists() {
		return false
	}
	within := r.getSpan(v)
	return slices.ContainsFunc(r.Markers, func(i int) bool { return within.Start <= i && i < within.End })
}

// redactValue applies the replacements inside v. It descends only into values that contain a finding.
func (r *redactor) redactValue(v rawjson.Value, schema *fieldSchema) {
	if !r.seekCluster(r.getSpan(v)) || schema != nil && schema.role == roleVerbatim {
		return
	}
	role := roleData
	if schema != nil {
		role = schema.role
	}
	switch v.Kind() {
	case rawjson.Object:
		r.redactObject(v, schema)
	case rawjson.Array:
		for item := range v.Elements() {
			r.redactValue(item, schema)
		}
	case rawjson.String:
		// A false positive in binary data must not break its base64.
		if role != roleBlob || r.current.getLongestFinding().Encoded != nil || len(v.Raw()) < minBinary || bytes.ContainsAny(v.Raw(), " @:.") {
			r.redactString(v, role == roleLink, nil)
		}
	case rawjson.Number, rawjson.Bool:
		if role != roleNumber && role != roleLink {
			whole := r.getSpan(v)
			if text := r.buildReplacement(match.Span{Start: max(whole.Start, r.current.Start), End: min(whole.End, r.current.End)}, false); text != nil {
				v.Replace(slices.Concat([]byte(`"`), text, []byte(`"`)))
				r.meter.chargeEdits(v)
			}
		}
	}
}

func (r *redactor) redactObject(v rawjson.Value, schema *fieldSchema) {
	replacedKeys := 0
	for key, value := range v.Members() {
		if r.getSpan(value).End <= r.current.Start {
			continue
		}
		inner, defined := schema.lookupMember(key)
		if !defined && r.seekCluster(r.getSpan(key)) {
			r.redactString(key, false, &replacedKeys)
		}
		if inner != nil && inner.role == roleBrowserURL {
			if value.Kind() == rawjson.String && v.Get("mode").EqualsString("url") {
				continue
			}
			inner = nil
		}
		if inner != nil && inner.role == rolePayload {
			if isMedia(v) {
				continue
			}
			inner = &fieldSchema{role: roleBlob}
		}
		r.redactValue(value, inner)
	}
}

// redactString applies the replacements in the string v. For a key, replacedKeys counts the replaced keys of its
// object.
func (r *redactor) redactString(v rawjson.Value, link bool, replacedKeys *int) {
	whole, splicer := r.getSpan(v), v.NewSplicer()
	r.emitReplacements(match.Span{Start: whole.Start + 1, End: whole.End - 1}, link, func(old match.Span, text []byte) {
		if replacedKeys != nil {
			*replacedKeys++
			text = addKeySuffix(text, *replacedKeys)
		}
		if isMerged := splicer.Splice(old.Start-whole.Start, old.End-whole.Start, text); !isMerged {
			r.meter.chargeEdits(v)
		}
	})
	splicer.Flush()
	r.meter.chargeEdits(v)
}
