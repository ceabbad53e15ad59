package detect

import (
	"regexp"
	"sort"
	"strings"
)

const ansiCodeRegex = `\x1b\[[\d;]{0,32}[mK]`

var ansiCodeRegexp = regexp.MustCompile(ansiCodeRegex)

// removeANSICodes returns the decoded text of a finding as its detector matched it.
func removeANSICodes(value string) string {
	if !strings.Contains(value, "\x1b") {
		return value
	}
	return ansiCodeRegexp.ReplaceAllLiteralString(value, "")
}

// newANSITrigger returns the auxiliary detector that records ANSI colour codes. They end in a letter, which hides the
// start of the next word.
func newANSITrigger() *Detector {
	return &Detector{
		regex:  ansiCodeRegex,
		inWord: true,
		confirm: func(s *scanState, m span) span {
			s.Acquire(SpanSize)
			s.ansiCodes = append(s.ansiCodes, m)
			return span{}
		},
	}
}

// scanWithoutANSICodes scans a copy of in without codes, and maps the result back to offsets in in.
func (sc *Scanner) scanWithoutANSICodes(in Input, codes []span, buf []Finding) Result {
	in.Acquire(len(in.Raw) + len(in.Blobs)*SpanSize)
	visible, done := make([]byte, 0, len(in.Raw)), 0
	cuts := make([]int, len(codes)) // where each code was in visible
	for n, code := range codes {
		visible = append(visible, in.Raw[done:code.Start]...)
		cuts[n], done = len(visible), code.End
	}
	// mapOffset converts an offset in visible to one in the text.
	mapOffset := func(i int) int {
		if n := sort.SearchInts(cuts, i+1) - 1; n >= 0 {
			return codes[n].End + i - cuts[n]
		}
		return i
	}
	inner := Input{Raw: append(visible, in.Raw[done:]...), JSON: in.JSON, Meter: in.Meter, depth: in.depth, ansiRemoved: true}
	if in.Reserved != nil {
		inner.Reserved = func(i int) bool { return in.Reserved(mapOffset(i)) }
	}
	for _, blob := range in.Blobs {
		if n := sort.Search(len(codes), func(n int) bool { return codes[n].Start >= blob.Start }) - 1; n >= 0 {
			blob = span{Start: blob.Start - codes[n].End + cuts[n], End: blob.End - codes[n].End + cuts[n]}
		}
		inner.Blobs = append(inner.Blobs, blob)
	}
	result := sc.ScanText(inner, buf)
	for i, f := range result.Findings {
		result.Findings[i].Span = span{Start: mapOffset(f.Start), End: mapOffset(f.End-1) + 1}
	}
	for i, marker := range result.Markers {
		result.Markers[i] = mapOffset(marker)
	}
	result.Open, result.Header = mapOffset(result.Open), span{Start: mapOffset(result.Header.Start), End: mapOffset(result.Header.End-1) + 1}
	return result
}
