package rawjson

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// assertSkipKeepsResult checks that the automaton gives one result for src with and without each skip function.
func assertSkipKeepsResult(t interface{ Fatalf(string, ...any) }, src []byte) {
	expectedEnd, expectedIsClosed := findClosingQuote(src, 0)
	for _, start := range []int{skipValidContent(src, 0), skipPlainBytes(src, 0)} {
		if end, isClosed := findClosingQuote(src, start); end != expectedEnd || isClosed != expectedIsClosed {
			t.Fatalf("%q from %d: got %d, %v; expected %d, %v", src, start, end, isClosed, expectedEnd, expectedIsClosed)
		}
	}
}

// assertUnescapeKeepsResult checks that src decodes to one text with and without unescapePrefix, and that no byte
// is written beyond the length of src.
func assertUnescapeKeepsResult(t interface{ Fatalf(string, ...any) }, src []byte) {
	expected, _ := appendUnescapedPrefix(nil, src, len(src))
	buf := make([]byte, len(src)+8)
	actual := AppendUnescaped(buf[:0:len(src)], src)
	if !bytes.Equal(actual, expected) || binary.LittleEndian.Uint64(buf[len(src):]) != 0 {
		t.Fatalf("%q: got %q in %q, expected %q", src, actual, buf, expected)
	}
}

func TestVectorsKeepResultForEachByteInEachStateAndOffset(t *testing.T) {
	for _, context := range []string{`?`, `\?`, `\\?`, `\\\?`, `\u?000`, `\u0?00`, `\u00?0`, `\u000?`, `\u0000?`, `\\u?`} {
		for offset := range 200 {
			src := []byte(strings.Repeat("x", offset) + context + strings.Repeat("a", 70) + `"` + strings.Repeat(" ", 40))
			if offset > 70 { // after an escape, the kernel reads two blocks at a time
				copy(src[69:], `\n`)
			}
			for c := range 256 {
				src[offset+strings.IndexByte(context, '?')] = byte(c)
				assertSkipKeepsResult(t, src)
				assertUnescapeKeepsResult(t, src)
			}
		}
	}
}

func TestVectorsKeepResultForRandomStrings(t *testing.T) {
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{
		strings.Repeat(`\n\\x`, 9), `u`, `abcdefg`, `\\`, `\"`, `\/`, `\t`, `\uD83d`, `é`, `\\\\\\`,
	}), 0, 40)
	faults := rapid.SampledFrom([]string{``, `"`, `\`, "\x1f", `\U`, `\u`, `\u123`})
	rapid.Check(t, func(t *rapid.T) {
		src := []byte(strings.Join(pieces.Draw(t, "before"), "") + faults.Draw(t, "fault") + strings.Join(pieces.Draw(t, "after"), ""))
		for length := range len(src) + 1 {
			assertSkipKeepsResult(t, src[:length])
			assertUnescapeKeepsResult(t, src[:length])
		}
	})
}
