package keyword

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestKeywordIsFoundAtEachOffsetOfLongText(t *testing.T) {
	for keyword, spellings := range map[string][]string{
		"drop":   {"drop", "DrOp", "ｄrop", "dro\u200bp"},
		"rm -rf": {"rm -rf", "RM/**/-rf"},
		"x":      {"x"},
		"a删":     {"a删"},
	} {
		m := newTestMatcher(false, keyword)
		for _, spelling := range spellings {
			for offset := range 200 {
				for _, suffixSize := range []int{0, 5, 100} {
					text := `"` + strings.Repeat("=", offset) + spelling + strings.Repeat("=", suffixSize) + `"`
					if found, err := findKeywords(m, []byte(text)); len(found) != 1 || err != nil {
						t.Fatalf("%s: found %q, %v", text, found, err)
					}
				}
			}
		}
	}
}

func TestNibbleFilterPreservesResults(t *testing.T) {
	keywords := rapid.SliceOfN(rapid.SampledFrom([]string{"drop", "delete from", "rm -rf", "ab", "q", "été", "d r"}), 1, 3)
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{
		"dr", "op", "DROP", "delete", " from", "rm", " ", "-rf", "a", "B", "q", "é", "t", "d", "r", "/**/", "\u0301",
		strings.Repeat("z", 29), strings.Repeat("= ", 20), strings.Repeat(".", 67),
	}), 0, 40)
	rapid.Check(t, func(t *rapid.T) {
		m := newTestMatcher(rapid.Bool().Draw(t, "substring"), keywords.Draw(t, "keywords")...)
		expectSameAsReference(t, m, []byte(`"`+strings.Join(pieces.Draw(t, "text"), "")+`"`))
	})
}
