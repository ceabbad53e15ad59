// Package visible escapes invisible and control characters, so that a reviewer or approver sees the exact text
// that a model or server receives.
package visible

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// IsHidden reports whether r is a control, bidirectional, line-separator, non-ASCII space or zero-width character.
func IsHidden(r rune) bool {
	return !unicode.IsPrint(r) ||
		r >= utf8.RuneSelf && unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// EscapeText replaces each hidden character in text with its Go escape sequence.
func EscapeText(text string) string {
	if !strings.ContainsFunc(text, IsHidden) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if IsHidden(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// EscapeJSON returns equivalent JSON in which each hidden character is a \u escape. It returns text itself if
// there is none.
func EscapeJSON(text []byte) []byte {
	const ones = 0x0101010101010101
	var out []byte
	copiedOffset := 0
	for i := 0; i < len(text); {
		// Skip 8 bytes if all are below DEL (adding 1 sets the high bit of DEL). In JSON strings such bytes are
		// printable or already escaped.
		if w := text[i:]; len(w) >= 8 && (binary.LittleEndian.Uint64(w)|(binary.LittleEndian.Uint64(w)+ones))&(ones<<7) == 0 {
			i += 8
			continue
		}
		if text[i] < unicode.MaxASCII {
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if IsHidden(r) {
			out, copiedOffset = append(out, text[copiedOffset:i]...), i+size
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
		i += size
	}
	if out == nil {
		return text
	}
	return append(out, text[copiedOffset:]...)
}
