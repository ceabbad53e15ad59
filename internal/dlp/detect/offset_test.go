package detect

import (
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/rawjson"
)

// The vector kernels read blocks of 64 bytes, and the last bytes of a text take another path.
func TestFindingsDoNotDependOnTheOffsetInABlock(t *testing.T) {
	const blockSize = 64
	detectors := ListBuiltinDetectors()
	sc := NewScanner(detectors)
	for _, d := range detectors {
		for _, sample := range d.hits {
			text := markRemover.Replace(sample)
			quoted := rawjson.Quote("\n" + text)
			for _, form := range []struct {
				text   string
				isJSON bool
			}{{"\n" + text, false}, {string(quoted), true}} {
				expected := markFindings(sc, []byte(form.text), form.isJSON)
				for offset := range blockSize + 1 {
					prefix, suffix := strings.Repeat("\n", offset), strings.Repeat("\n", offset%2*blockSize)
					padded := slices.Concat([]byte(prefix), []byte(form.text), []byte(suffix))
					if actual := markFindings(sc, padded, form.isJSON); strings.Trim(actual, "\n") != strings.Trim(expected, "\n") {
						t.Errorf("%s at offset %d: got %q, expected %q", d.Name, offset, actual, expected)
						break
					}
				}
			}
		}
	}
}
