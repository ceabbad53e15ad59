package rawjson

import (
	"bytes"
	"encoding/hex"
	"encoding/json/jsontext"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// shortEscapes maps the character after a backslash to the decoded byte.
var shortEscapes = [256]byte{
	'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t',
}

func decodeCodeUnit(s []byte) (rune, bool) {
	var b [2]byte
	if len(s) < 6 || s[0] != '\\' || s[1] != 'u' {
		return 0, false
	}
	_, err := hex.Decode(b[:], s[2:6])
	return rune(b[0])<<8 | rune(b[1]), err == nil
}

// DecodeEscape decodes the escape at the start of s, whose first byte is a backslash, and returns its length. A lone
// surrogate decodes to U+FFFD, and a backslash that starts no valid escape to a backslash.
func DecodeEscape(s []byte) (r rune, size int) {
	if len(s) > 1 && shortEscapes[s[1]] != 0 {
		return rune(shortEscapes[s[1]]), 2
	}
	r, ok := decodeCodeUnit(s)
	if !ok {
		return '\\', 1
	}
	if !utf16.IsSurrogate(r) {
		return r, 6
	}
	low, _ := decodeCodeUnit(s[6:])
	if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
		return pair, 12
	}
	return utf8.RuneError, 6
}

// AppendUnescaped appends the decoded form of s, the content of a JSON string without its quotes.
// The spare capacity of dst must not overlap s.
func AppendUnescaped(dst, s []byte) []byte {
	dst = slices.Grow(dst, len(s)) // the output is never longer
	for len(s) > 0 {
		if len(s) >= scalarRunSize {
			written, read := unescapePrefix(dst[len(dst):cap(dst)], s)
			dst, s = dst[:len(dst)+written], s[read:]
		}
		dst, s = appendUnescapedPrefix(dst, s, min(len(s), scalarRunSize))
	}
	return dst
}

// scalarRunSize is the number of bytes that are decoded without vectors after unescapePrefix has stopped.
const scalarRunSize = 64

// appendUnescapedPrefix decodes the characters that start in s[:size], and returns the rest of s.
func appendUnescapedPrefix(dst, s []byte, size int) (_, rest []byte) {
	i := 0
	for i < size {
		if s[i] == '\\' {
			r, escapeSize := DecodeEscape(s[i:])
			dst, i = utf8.AppendRune(dst, r), i+escapeSize
			continue
		}
		end := len(s)
		if offset := bytes.IndexByte(s[i:], '\\'); offset >= 0 {
			end = i + offset
		}
		dst, i = append(dst, s[i:end]...), end
	}
	return dst, s[i:]
}

// AppendQuoted appends s as a JSON string. Invalid UTF-8 becomes U+FFFD.
func AppendQuoted[S ~string | ~[]byte](dst []byte, s S) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // the error only reports that replacement
	return dst
}

// Quote returns s as a JSON string.
func Quote(s string) []byte { return AppendQuoted(make([]byte, 0, len(s)+2), s) }
