package match

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFindRunAgreesWithRegexp(t *testing.T) {
	reference := regexp.MustCompile(RunExpression)
	piece := rapid.OneOf(
		rapid.StringMatching(`[A-Za-z0-9_+/.~-]{0,17}`),
		rapid.StringMatching(`[A-Za-z0-9_+/.~-]{30,70}`),
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 40), func(b []byte) string { return string(b) }),
	)
	rapid.Check(t, func(t *rapid.T) {
		raw := []byte(strings.Join(rapid.SliceOfN(piece, 0, 40).Draw(t, "pieces"), ""))
		for ; len(raw) > 0; raw = raw[1:] {
			expected := -1
			if found := reference.FindIndex(raw); found != nil {
				expected = found[0]
			}
			if got, portable := findRun(raw), findRunPortable(raw); got != expected || portable != expected {
				t.Fatalf("%q: findRun = %d, findRunPortable = %d, expected %d", raw, got, portable, expected)
			}
			length, counters := measureRun(raw)
			if expectedLength, expectedCounters := measureRunPortable(raw); length != expectedLength || counters != expectedCounters {
				t.Fatalf("%q: measureRun = %d, %#x, expected %d, %#x", raw, length, counters, expectedLength, expectedCounters)
			}
		}
	})
}

func TestRunPatternReportsRandomRunsOutsideSkippedSpans(t *testing.T) {
	const token = "Zx81mQp4Lr7Tn2Vb9Kd3"
	set := NewSet([]*Pattern{MustCompile("x", false), NewRunPattern()})
	for padding := runSearchLength - 2*len(token); padding < runSearchLength+2; padding++ {
		raw := strings.Repeat(" ", padding) + token + ` handleIncomingRequest 12345678901234567\n` + token + " " + token
		last := Span{len(raw) - len(token), len(raw)}
		got := matchCollector{}
		set.VisitMatches(&Text{Raw: []byte(raw), Skip: []Span{last}}, got)
		expected := []Span{{padding, padding + len(token)}, {last.Start - 1 - len(token), last.Start - 1}}
		if !slices.Equal(got[1], expected) {
			t.Fatalf("padding %d: got %v, expected %v", padding, got[1], expected)
		}
	}
}
