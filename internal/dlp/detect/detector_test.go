package detect

import (
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

var markRemover = strings.NewReplacer("«", "", "»", "")

// markFindings returns text with «» around what sc finds.
func markFindings(sc *Scanner, text []byte, json bool) string {
	var out strings.Builder
	done := 0
	for _, f := range sc.ScanText(Input{Raw: text, JSON: json}, nil).Findings {
		if f.Start >= done {
			out.WriteString(string(text[done:f.Start]) + "«" + string(text[f.Start:f.End]) + "»")
			done = f.End
		}
	}
	return out.String() + string(text[done:])
}

// checkSample scans a sample as it is, as a string of JSON, and as JSON inside such a string.
func checkSample(t *testing.T, sc *Scanner, expected string) {
	t.Helper()
	for depth := range 3 {
		if got := markFindings(sc, []byte(markRemover.Replace(expected)), depth > 0); got != expected {
			t.Errorf("at depth %d:\n got %s\nwant %s", depth, got, expected)
			return
		}
		expected = `{"text":` + string(rawjson.Quote(expected)) + "}"
	}
}

func TestEachDetectorMatchesItsSamples(t *testing.T) {
	for _, d := range ListBuiltinDetectors() {
		t.Run(d.Name, func(t *testing.T) {
			if len(d.hits) == 0 || len(d.misses) == 0 {
				t.Error("a detector needs true and false samples")
			}
			sc := NewScanner([]*Detector{d})
			for _, sample := range slices.Concat(d.hits, d.misses) {
				checkSample(t, sc, sample)
			}
		})
	}
}

// Without an automaton a regex runs after all others, which is slow and breaks the order that the readers rely on.
func TestEachBuiltinRegexHasAnAutomaton(t *testing.T) {
	for _, d := range NewScanner(ListBuiltinDetectors()).detectors {
		if d.regex == "" {
			continue
		}
		t.Run(d.Name, func(t *testing.T) {
			defer func() {
				if cause := recover(); cause != nil {
					t.Error(cause)
				}
			}()
			match.MustCompile(d.regex, true)
		})
	}
}
