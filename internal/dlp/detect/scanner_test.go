package detect

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

// scanWithRegexp tries each detector's regex, with package regexp, at every character of the decoded text.
func scanWithRegexp(sc *Scanner, anchored [][2]*regexp.Regexp, raw []byte) []Finding {
	s := newScanState()
	s.initializeState(sc, Input{Raw: raw}, nil)
	var plain []byte
	var offsets []int
	for i := 0; i < len(raw); {
		r, next := s.DecodeRuneAt(i)
		plain, offsets, i = utf8.AppendRune(plain, r), append(offsets, slices.Repeat([]int{i}, utf8.RuneLen(r))...), next
	}
	offsets = append(offsets, len(raw))
	resume := make([]int, len(sc.detectors))
	before, previous := match.End, 0
	for at, r := range string(plain) {
		for n, d := range sc.detectors {
			if offsets[at] < resume[n] || !d.inWord && match.IsAlnum(before) {
				continue
			}
			if d.regex == "" { // keywords
				if m := d.pattern.FindMatchAt(&s.Text, offsets[at]); !m.Empty() {
					resume[n], _ = s.Visit(n, m)
				}
			} else if found := anchored[n][min(at, 1)].FindIndex(plain[previous:]); found != nil {
				resume[n], _ = s.Visit(n, span{Start: offsets[at], End: offsets[previous+found[1]]})
			}
		}
		before, previous = r, at
	}
	return s.finalizeResult().Findings
}

func TestScannerAgreesWithPackageRegexp(t *testing.T) {
	// Runs are matched without decoding, and have their own property test in package match.
	sc := NewScanner(slices.DeleteFunc(ListBuiltinDetectors(), func(d *Detector) bool { return d.pattern != nil && d.regex == "" }))
	var anchored [][2]*regexp.Regexp // for the start of the text, and after one character
	pieces := []string{" ", "\n", "1", "a", "-", `\n`, "%20", "，"}
	for _, d := range slices.Concat(sc.detectors, ListBuiltinDetectors()) {
		anchored = append(anchored, [2]*regexp.Regexp{regexp.MustCompile(`^(?:` + d.regex + `)`), regexp.MustCompile(`^(?s:.)(?:` + d.regex + `)`)})
		for _, sample := range slices.Concat(d.hits, d.misses) {
			pieces = append(pieces, markRemover.Replace(sample), markRemover.Replace(sample)+" ")
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		raw := []byte(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5).Draw(t, "pieces"), ""))
		got, expected := sc.ScanText(Input{Raw: raw}, nil).Findings, scanWithRegexp(sc, anchored, raw)
		for _, pair := range [][2][]Finding{{got, expected}, {expected, got}} {
			for _, f := range pair[0] {
				if !slices.ContainsFunc(pair[1], func(g Finding) bool { return f.Span == g.Span && f.Detector == g.Detector }) {
					t.Fatalf("%q: got %v, expected %v", raw, got, expected)
				}
			}
		}
	})
}

// newUnfilteredScanner returns a scanner for the detectors of sc, without the fields that only save time.
func newUnfilteredScanner(sc *Scanner) *Scanner {
	unfiltered, patterns := *sc, []*match.Pattern{}
	for _, d := range sc.detectors {
		pattern := d.pattern
		if d.prefix != "" || d.excludedPrefixes != nil || d.mayStartAt != nil {
			pattern = match.MustCompile(d.regex, !d.inWord)
		}
		patterns = append(patterns, pattern)
	}
	unfiltered.set = match.NewSet(patterns)
	return &unfiltered
}

func TestPrefixesAndStartTestsChangeNoFinding(t *testing.T) {
	sc := NewScanner(ListBuiltinDetectors())
	unfiltered := newUnfilteredScanner(sc)
	var samples []string
	for _, d := range sc.detectors {
		if d.Group == PII {
			samples = slices.Concat(samples, d.hits, d.misses)
		}
	}
	piece := rapid.OneOf(
		rapid.Map(rapid.SampledFrom(samples), markRemover.Replace),
		rapid.SampledFrom([]string{"phones", `"phone":`, "cards:", "ssn ", "whatsapp: ", "size: [", "call ", "手机", `"tel":[`}),
		rapid.SampledFrom([]string{"1", "2027-01-02", "415-555-0132", "13912340001", "219099999", "4111111111111112", "10.0.0.1"}),
		rapid.SampledFrom([]string{" ", ",", ", ", `","`, `"`, "[", "]", "\n", "\n- ", ":", "-", ".", "(", "+", "%20", "，"}),
	)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 1, 12).Draw(t, "pieces"), "")
		if rapid.Bool().Draw(t, "has base64") {
			text += " " + base64.StdEncoding.EncodeToString([]byte(text))
		}
		for depth := range 3 {
			got, expected := markFindings(sc, []byte(text), depth > 0), markFindings(unfiltered, []byte(text), depth > 0)
			if got != expected {
				t.Fatalf("got %s, expected %s", got, expected)
			}
			text = string(rawjson.Quote(text))
		}
	})
}
