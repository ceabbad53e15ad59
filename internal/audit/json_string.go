package audit

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/visible"
)

// AppendJSONString appends s to dst as a JSON string, and escapes non-printing characters.
func AppendJSONString(dst []byte, s string) []byte {
	// Printable ASCII is copied a word at a time, which is written again after each backslash that it needs.
	dst = slices.Grow(dst, 2*len(s)+2*wordSize)
	out := dst[len(dst):cap(dst)]
	out[0] = '"'
	n := 1
	for rest := s; rest != ""; {
		word, size := loadWord(rest)
		if (word|(word+ones)|(word-' '*ones))&highBits != 0 { // a byte is above '~' or below ' '
			return append(dst, visible.EscapeJSON(rawjson.AppendQuoted(dst[len(dst):], s))...)
		}
		binary.LittleEndian.PutUint64(out[n:], word)
		for mask := matchByte(word, '"') | matchByte(word, '\\'); mask != 0; mask &= mask - 1 {
			offset := bits.TrailingZeros64(mask) / 8
			out[n+offset] = '\\'
			n++
			binary.LittleEndian.PutUint64(out[n+offset:], word>>(8*offset))
		}
		n, rest = n+size, rest[size:]
	}
	out[n] = '"'
	return dst[:len(dst)+n+1]
}

// The constants for processing eight bytes as one word.
const (
	wordSize = 8
	ones     = 0x0101010101010101
	highBits = 0x80 * ones
)

// loadWord returns the first bytes of s in little-endian order, padded with spaces, and their number.
func loadWord(s string) (word uint64, size int) {
	if len(s) >= wordSize {
		return binary.LittleEndian.Uint64([]byte(s[:wordSize])), wordSize
	}
	word = ' ' * ones
	for i := len(s) - 1; i >= 0; i-- {
		word = word<<8 | uint64(s[i])
	}
	return word, len(s)
}

// matchByte returns the high bit of each byte of word that equals c. All bytes must be ASCII.
func matchByte(word, c uint64) uint64 { return ^((word ^ c*ones) + 0x7F*ones) & highBits }
