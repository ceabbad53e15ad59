package dlp

import (
	"bytes"
	"encoding/base64"
	"slices"
	"sync"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

// A redactionContext holds the profile, token scope and limits for one recipient of a text.
type redactionContext struct {
	*profile
	tokenCodec
	userRoles   []*redactionSettings // of the recipient's roles; if empty, the profile's actions apply
	exempt      bool                 // no value is replaced
	forceMarker bool                 // every finding is replaced by the marker, whatever its action
	meter       scanMeter            // the zero value has no limit
}

// A redactor iterates over the findings of one text in order of offset, and computes their replacements.
type redactor struct {
	redactionContext
	detect.Result
	text match.Text
	base int // where text starts in the document that holds it

	current findingCluster
	rest    []detect.Finding // after current

	counts          []chain.Finding // recentDetectors indexes it, so assign it only before a finding is counted
	recentDetectors [typicalDetectorCount]detectorState
	blocked         string // a detector whose action is block and which found something
	changed         bool
	sealed          bool // a token was made

	formSecrets []chain.RestoredValue // found by findFormSecrets

	collector valueCollector // nil unless values are counted or hashed
	scratch   []byte
	blobs     []match.Span // the buffer for detect.Input.Blobs
}

// A findingCluster is a group of overlapping findings. They are replaced together, so that no suffix remains.
type findingCluster struct {
	match.Span
	members []detect.Finding
}

var redactorPool = sync.Pool{New: func() any { return new(redactor) }}

// Bounds on the buffers that a redactor retains in redactorPool.
const (
	maxPooledFindings = 1 << 14
	maxPooledBlobs    = 1 << 12
	maxPooledScratch  = 2 * maxParamsSummary
)

func newRedactor(redaction redactionContext) *redactor {
	r := redactorPool.Get().(*redactor)
	r.redactionContext = redaction
	return r
}

func (r *redactor) scanInput(in detect.Input) {
	r.text, r.Result = in.Text, r.scanner.ScanText(in, r.Findings)
	if r.allowed != nil {
		r.Findings = deleteFindings(&r.text, r.Findings, func(text *match.Text, f detect.Finding) bool {
			return r.allowed.Has(string(text.AppendDecoded(nil, f.Span)))
		})
	}
	r.resetCursor()
}

func (r *redactor) releaseBuffers() {
	r.meter.Release(r.meter.scanBytes)
	findings, scratch := r.Findings, r.scratch
	if cap(findings) <= maxPooledFindings && cap(scratch) <= maxPooledScratch {
		clear(findings)
		*r = redactor{scratch: scratch[:0], blobs: r.blobs}
		r.Findings = findings[:0]
		redactorPool.Put(r)
	}
}

// deleteFindings removes the findings for which drop returns true, including those inside base64.
func deleteFindings(text *match.Text, findings []detect.Finding, drop func(*match.Text, detect.Finding) bool) []detect.Finding {
	return slices.DeleteFunc(findings, func(f detect.Finding) bool {
		if e := f.Encoded; e != nil {
			e.Findings = deleteFindings(&match.Text{Raw: e.Text}, e.Findings, drop)
			return len(e.Findings) == 0
		}
		return drop(text, f)
	})
}

func (r *redactor) resetCursor() { r.current, r.rest = findingCluster{}, r.Findings }

// seekCluster advances r.current to the first cluster that ends after part.Start, and reports whether it overlaps
// part.
func (r *redactor) seekCluster(part match.Span) bool {
	for r.current.End <= part.Start {
		if len(r.rest) == 0 {
			return false
		}
		c, n := r.rest[0].Span, 1
		for ; n < len(r.rest) && r.rest[n].Start < c.End; n++ {
			c.End = max(c.End, r.rest[n].End)
		}
		r.current.Span, r.current.members, r.rest = c, r.rest[:n], r.rest[n:]
	}
	return r.current.Start < part.End && !part.Empty()
}

// getLongestFinding returns the longest finding of c, whose detector names the cluster.
func (c *findingCluster) getLongestFinding() *detect.Finding {
	longest := &c.members[0]
	for i := 1; i < len(c.members); i++ {
		if f := &c.members[i]; f.Len() > longest.Len() || f.Len() == longest.Len() && longest.Encoded != nil {
			longest = f
		}
	}
	return longest
}

// typicalDetectorCount is the length of redactor.recentDetectors and the initial capacity of redactor.counts.
const typicalDetectorCount = 4

// countFindingsAndSelectAction adds findings to r.counts and returns the strictest of their actions.
func (r *redactor) countFindingsAndSelectAction(findings []detect.Finding) action {
	strongest := observe
	for i := range findings {
		f := &findings[i]
		if f.Encoded != nil {
			strongest = max(strongest, r.countFindingsAndSelectAction(f.Encoded.Findings))
			continue
		}
		state := r.getDetectorState(f.Detector)
		r.counts[state.countIndex].Count++
		if state.action == block && !r.exempt && !r.forceMarker {
			r.blocked = f.Detector.Name
		}
		strongest = max(strongest, state.action)
	}
	return strongest
}

// A detectorState caches the results of a redactor's lookups by the name of a detector.
type detectorState struct {
	detector   *detect.Detector
	countIndex int // in redactor.counts
	action     action
}

func (r *redactor) getDetectorState(d *detect.Detector) *detectorState {
	for i := range r.recentDetectors {
		if state := &r.recentDetectors[i]; state.detector == d {
			return state
		}
	}
	return r.addDetectorState(d)
}

// addDetectorState puts the state of d first in r.recentDetectors, and adds d to r.counts if it is not there.
func (r *redactor) addDetectorState(d *detect.Detector) *detectorState {
	n := slices.IndexFunc(r.counts, func(count chain.Finding) bool { return count.Detector == d.Name })
	if n < 0 {
		n = len(r.counts)
		r.counts = append(slices.Grow(r.counts, max(0, typicalDetectorCount-n)), chain.Finding{Detector: d.Name})
	}
	copy(r.recentDetectors[1:], r.recentDetectors[:])
	r.recentDetectors[0] = detectorState{d, n, r.selectAction(d.Name)}
	return &r.recentDetectors[0]
}

var marker = []byte(Marker)

// buildReplacement returns the placeholder for part of the current cluster, or nil to keep the value. If link is
// set it is a token, so that the client can send the link back.
func (r *redactor) buildReplacement(part match.Span, link bool) []byte {
	r.text.Checkpoint()
	if r.collector != nil {
		r.collectValues(&r.text, r.current.members)
	}
	blocked := r.blocked
	a, longest := r.countFindingsAndSelectAction(r.current.members), r.current.getLongestFinding()
	switch {
	case r.forceMarker:
		a = redact
	case r.exempt || a == observe:
		return nil
	case link && r.box != nil:
		a, r.blocked = tokenize, blocked
	}
	r.changed = true
	switch {
	case longest.Encoded != nil && longest.Span == part && !link:
		return r.redactBase64(longest.Encoded)
	case a == mask && longest.Span == part && longest.Encoded == nil:
		return []byte(longest.Detector.MaskValue(string(r.text.AppendDecoded(nil, part))))
	case a == tokenize && r.box != nil:
		for longest.Encoded != nil {
			longest = &longest.Encoded.Findings[0]
		}
		value := r.text.Raw[part.Start:part.End]
		if r.text.JSON {
			value = rawjson.AppendUnescaped(nil, value)
		}
		r.sealed = true
		return r.sealToken(longest.Detector.Name, value, link)
	}
	return marker
}

// redactBase64 redacts the decoded text of e and returns it encoded again.
func (r *redactor) redactBase64(e *detect.Base64Content) []byte {
	inner := redactor{redactionContext: r.redactionContext, text: match.Text{Raw: e.Text, Meter: r.text.Meter}, rest: e.Findings}
	size := e.Encoding.EncodedLen(len(e.Text) + len(e.Findings)*len(Marker))
	r.text.Acquire(size)
	defer r.text.Release(size) // from then on it is charged as an edit
	out := bytes.NewBuffer(make([]byte, 0, size))
	encoder, done := base64.NewEncoder(e.Encoding, out), 0
	inner.emitReplacements(match.Span{End: len(e.Text)}, false, func(old match.Span, text []byte) {
		_, _ = encoder.Write(e.Text[done:old.Start]) // a bytes.Buffer does not fail
		_, _ = encoder.Write(text)
		done = old.End
	})
	_, _ = encoder.Write(e.Text[done:])
	_ = encoder.Close()
	r.sealed = r.sealed || inner.sealed
	return out.Bytes()
}

// emitReplacements calls replace for each replacement in the span within, which may contain nested JSON.
func (r *redactor) emitReplacements(within match.Span, link bool, replace func(old match.Span, text []byte)) {
	syntax := newNestedJSONTracker(&r.text, within)
	for rest := within; r.seekCluster(rest); rest.Start = r.current.End {
		part := match.Span{Start: max(r.current.Start, rest.Start), End: min(r.current.End, rest.End)}
		if end := syntax.clampToStringEnd(part); end < part.End {
			r.truncateCluster(end)
			part.End = end
		}
		if part.Empty() {
			continue
		}
		if text := r.buildReplacement(part, link); text != nil {
			replace(syntax.adaptReplacement(part, text))
		}
	}
}

// truncateCluster ends the current cluster at end. Its findings that start later are replaced separately.
func (r *redactor) truncateCluster(end int) {
	members := r.current.members
	n := 1
	for n < len(members) && members[n].Start < end {
		n++
	}
	r.current.End, r.current.members, r.rest = end, members[:n], members[n:len(members)+len(r.rest)]
}

// appendRedactedText appends the span within to dst, with its replacements applied.
func (r *redactor) appendRedactedText(dst []byte, within match.Span) []byte {
	done := within.Start
	r.emitReplacements(within, false, func(old match.Span, text []byte) {
		dst, done = append(append(dst, r.text.Raw[done:old.Start]...), text...), old.End
	})
	return append(dst, r.text.Raw[done:within.End]...)
}
