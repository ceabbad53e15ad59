package match

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/protocol/rawjson"
)

var testKeywords = []string{"tax id", "tax", "ni no", "cédula", "护照", "инн", "d'id"}

func findKeywords(text *Text) []Span {
	got := matchCollector{}
	NewSet([]*Pattern{MustCompile(`\d`, false), NewKeywordPattern(testKeywords, "x")}).VisitMatches(text, got)
	return got[1]
}

func TestKeywordsMatchAtWordStarts(t *testing.T) {
	const raw = `TAX_ID myTaxId USTax syntax \ntax nino C\u00c9DULA 的护照 \\u62a4\\u7167 %2Ctax ИНН taxi taxx tax`
	var got []string
	for _, m := range findKeywords(&Text{Raw: []byte(raw)}) {
		got = append(got, raw[m.Start:m.End])
	}
	expected := []string{"TAX_ID", "TaxId", "Tax", "tax", "nino", `C\u00c9DULA`, "护照", `\\u62a4\\u7167`, "tax", "ИНН", "tax", "tax"}
	if !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

// The reference tries the keywords at every character, without the filter.
func TestKeywordFilterMissesNoKeyword(t *testing.T) {
	pattern := NewKeywordPattern(testKeywords, "x")
	pieces := slices.Concat(testKeywords, []string{
		"Tax", "TAXID", "ni_no", "ni%20no", `c\u00e9dula`, "C%C3%89DULA", `\u62a4\u7167`, "%E6%8A%A4%E7%85%A7", "Инн", `d\u0027id`,
		"x", "X", "y", "1", " ", "\n", `\n`, `\u003c`, `\u4e2d`, "%2C", "é", "&quot;", `\`, strings.Repeat("word ", 13),
	})
	rapid.Check(t, func(t *rapid.T) {
		raw := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 80).Draw(t, "pieces"), "")
		for _, text := range []*Text{{Raw: []byte(raw)}, {Raw: rawjson.Quote(raw), JSON: true}} {
			var expected []Span
			for i := 0; i < len(text.Raw); {
				if end := pattern.findKeywordAt(text, i); end > i {
					expected, i = append(expected, Span{i, end}), end
				} else {
					_, i = text.DecodeRuneAt(i)
				}
			}
			if got := findKeywords(text); !slices.Equal(got, expected) {
				t.Fatalf("%q: got %v, expected %v", text.Raw, got, expected)
			}
		}
	})
}
