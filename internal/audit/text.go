package audit

import (
	"bytes"
	"encoding/binary"
	"iter"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"mcp-guardian/internal/protocol/rawjson"
)

// maxEscapeDepth is the most levels of JSON escapes that a search decodes in a summary: its own, and those of JSON
// that is nested in its strings.
const maxEscapeDepth = 3

// FoldText returns text in lower case and in Unicode normalization form C.
func FoldText(text []byte) []byte {
	// ASCII is converted 8 bytes at a time, because a search folds every line that it scans.
	folded := make([]byte, (len(text)+7)&^7)
	copy(folded, text)
	for rest := folded; len(rest) > 0; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		if word&highBits != 0 {
			return norm.NFC.Bytes(bytes.ToLower(text))
		}
		isUpper := (word + (0x80-'A')*ones) &^ (word + (0x7F-'Z')*ones) & highBits
		binary.LittleEndian.PutUint64(rest, word|isUpper>>2)
	}
	return folded[:len(text)]
}

// IterateFoldedForms yields the forms of text that a search reads: folded, at each level of decoding.
func IterateFoldedForms(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		form := text
		for depth := 0; yield(FoldText(form)) && depth < maxEscapeDepth && bytes.IndexByte(form, '\\') >= 0; depth++ {
			form = rawjson.AppendUnescaped(nil, form)
		}
	}
}

// IsWordRune reports whether r continues a word in folded text. A script without letter case has no spaces between
// words, so its letters do not.
func IsWordRune(r rune) bool { return r == '_' || unicode.IsDigit(r) || unicode.IsLower(r) }
