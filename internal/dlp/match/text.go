// Package match runs many regular expressions over a text in one pass, and
// decodes escaped characters while it matches.
//
// A PatternSet finds hits with a table of byte pairs (prefilter.go), selects
// candidates among them by their first characters (prefix_index.go), and runs
// a DFA or a keyword trie at each. All three are derived from the pattern, which
// needs no other declaration.
package match

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strconv"
	"unicode/utf8"

	"mcp-guardian/internal/protocol/rawjson"
)

// End is the character before the start and after the end of a text.
const End rune = -1

// A Span is the bytes from Start up to End.
type Span struct{ Start, End int }

// Empty reports whether s holds no bytes.
func (s Span) Empty() bool { return s.End <= s.Start }

// Len returns the number of bytes in s.
func (s Span) Len() int { return s.End - s.Start }

// A Text is read as characters, each of which may take several bytes: a
// backslash escape at any depth of nesting (\n, \\\", \u0040), percent-encoding
// (%40), an entity (&#64;, &quot;) or a full-width form. Positions are offsets
// in Raw, so nothing is copied and a replacement never splits an escape.
type Text struct {
	Raw []byte
	// JSON says that Raw is valid JSON. No match then crosses the edge of a string.
	JSON bool
	// Skip lists, in order, the string contents that are not searched.
	Skip []Span
	// Meter may be nil.
	Meter MemoryMeter

	stepCount uint // the number of calls of Checkpoint
	plainSpan Span // contains only unescaped ASCII; empty except during Visitor.Visit
}

// mayStartEscape marks the bytes that may start an escape or belong to a multi-byte rune.
var mayStartEscape = func() (is [256]bool) {
	for b := range is {
		is[b] = b == '\\' || b == '%' || b == '&' || b >= utf8.RuneSelf
	}
	return is
}()

// commonEscapes holds the characters of the frequent escapes, by the byte after the backslash.
var commonEscapes = [256]byte{'"': '"', 'n': '\n', 'r': '\r', 't': '\t'}

// DecodeRuneAt returns the character that starts at i, and where the next one starts.
func (t *Text) DecodeRuneAt(i int) (r rune, next int) {
	return t.decodeRuneWith(i, (*Text).decodeEscapedRune)
}

// decodeRuneWith takes decode as an argument because the compiler then inlines it, and DecodeRuneAt with it.
func (t *Text) decodeRuneWith(i int, decode func(*Text, int) (rune, int)) (rune, int) {
	if i < len(t.Raw) && !mayStartEscape[t.Raw[i]] {
		return rune(t.Raw[i]), i + 1
	}
	return decode(t, i)
}

func (t *Text) decodeEscapedRune(i int) (r rune, next int) {
	if i >= len(t.Raw) {
		return End, i
	}
	var size int
	switch s := t.Raw[i:]; s[0] {
	case '\\':
		if len(s) > 1 && commonEscapes[s[1]] != 0 {
			return rune(commonEscapes[s[1]]), i + 2
		}
		if r, size = decodeBackslashes(s); r == '&' { // as Go's encoder writes it, also in an entity
			var more int
			r, more = decodeEntity(s[size-1:])
			size += more - 1
		}
	case '%':
		r, size = decodePercent(s)
	case '&':
		r, size = decodeEntity(s)
	default:
		r, size = utf8.DecodeRune(s)
	}
	return foldToASCII(r), i + size
}

// decodeBackslashes reads a run of backslashes and what they escape.
func decodeBackslashes(s []byte) (rune, int) {
	n := 1
	for n < len(s) && s[n] == '\\' {
		n++
	}
	if n == len(s) {
		return '\\', n
	}
	switch s[n] {
	case '"':
		// A quote that is d strings deep takes 2^d-1 backslashes. Any others are text.
		if own := 1<<bits.TrailingZeros(^uint(n)) - 1; own < n {
			return '\\', n - own
		}
	case '\'':
		return '\'', n + 1
	case 'b', 'f':
		if n%2 == 0 {
			return '\\', n
		}
	}
	if r, size := rawjson.DecodeEscape(s[n-1 : min(n+5, len(s))]); size > 1 {
		return r, n - 1 + size
	}
	return '\\', n
}

// decodePercent decodes a percent-encoded rune. It rejects letters and digits, which encoders do not escape, so
// that the number in LIKE '%4111...' stays whole.
func decodePercent(s []byte) (rune, int) {
	var buf [utf8.UTFMax]byte
	n := 0
	for ; n < len(buf) && !utf8.FullRune(buf[:n]) && len(s) >= 3 && s[0] == '%' && isHex(s[1]) && isHex(s[2]); n, s = n+1, s[3:] {
		_, _ = hex.Decode(buf[n:], s[1:3])
	}
	r, _ := utf8.DecodeRune(buf[:n])
	if r == utf8.RuneError || IsAlnum(r) || r < ' ' && r != '\t' && r != '\n' && r != '\r' {
		return '%', 1
	}
	return r, 3 * n
}

func isHex(b byte) bool { return b-'0' <= 9 || b|0x20-'a' < 6 }

// maxEscape is the length of \u0040, &#x40; and &quot;.
const maxEscape = 6

// maxNestedEscape is the length of \u0026quot;.
const maxNestedEscape = 2*maxEscape - 1

// decodeEntity reads s as if its first byte were an ampersand.
func decodeEntity(s []byte) (rune, int) {
	if len(s) < 5 || s[1] != '#' && s[1] != 'q' {
		return '&', 1
	}
	name, _, closed := bytes.Cut(s[2:min(maxEscape, len(s))], []byte(";"))
	digits, base := name, 10
	if len(name) > 0 && name[0] == 'x' {
		digits, base = name[1:], 16
	}
	if closed && s[1] == 'q' && string(name) == "uot" {
		return '"', maxEscape
	}
	if code, err := strconv.ParseUint(string(digits), base, 7); closed && s[1] == '#' && err == nil {
		return rune(code), len(name) + 3
	}
	return '&', 1
}

// foldToASCII maps full-width forms, and the spaces and hyphens of typeset numbers, to ASCII.
func foldToASCII(r rune) rune {
	switch {
	case r < 0xA0:
		return r
	case 0xFF01 <= r && r <= 0xFF5E:
		return r - 0xFF01 + '!'
	case r == 0xA0 || r == 0x2009 || r == 0x202F || r == 0x3000:
		return ' '
	case 0x2010 <= r && r <= 0x2013:
		return '-'
	}
	return r
}

// DecodeRuneBefore returns the character that ends at i, and where it starts.
func (t *Text) DecodeRuneBefore(i int) (r rune, start int) {
	if i >= maxEscape {
		s := t.Raw[i-maxEscape : i : i]
		b := s[5]
		if !mayStartEscape[b] && b != ';' && s[4] != '\\' && s[3] != '%' && (s[0] != '\\' || s[1] != 'u') {
			return rune(b), i - 1
		}
		if commonEscapes[b] != 0 && s[4] == '\\' && s[3] != '\\' {
			return rune(commonEscapes[b]), i - 2
		}
	}
	if i <= 0 {
		return End, 0
	}
	if t.Raw[i-1] >= utf8.RuneSelf {
		r, size := utf8.DecodeLastRune(t.Raw[:i])
		return foldToASCII(r), i - size
	}
	start = t.FindRuneStart(i - 1)
	r, _ = t.DecodeRuneAt(start)
	return r, start
}

// FindRuneStart returns where the character starts that the byte at p belongs to.
func (t *Text) FindRuneStart(p int) int {
	raw := t.Raw
	for i := p; i >= 0 && i > p-maxNestedEscape; i-- {
		switch b := raw[i]; {
		case !mayStartEscape[b] || !utf8.RuneStart(b):
			continue
		case b == '\\':
			for i > 0 && raw[i-1] == '\\' {
				i--
			}
		case b == '%':
			for n := 1; n < utf8.UTFMax && i >= 3 && raw[i-3] == '%'; n++ {
				i -= 3
			}
		}
		for {
			_, next := t.DecodeRuneAt(i)
			if next > p {
				return i
			}
			i = next
		}
	}
	return p
}

// SkipBytesBackward returns the start of the unescaped characters of set that end at i, or limit if that is later.
// set must hold no byte that may start an escape.
func (t *Text) SkipBytesBackward(i, limit int, set *[1 << 8]bool) int {
	limit = min(max(limit, 0), i)
	raw, contains := t.Raw[limit:i], set[:]
	n := len(raw) - 1
	for n >= 0 && contains[raw[n]] {
		n--
	}
	from := limit + n + 1
	if from < i && t.isInsideRune(from) { // the first bytes are the tail of an escape
		_, from = t.DecodeRuneAt(t.FindRuneStart(from))
	}
	return from
}

// isWordSeparator marks the bytes that always end a rune, and after which a word may start.
var isWordSeparator = func() (is [256]bool) {
	for b := range is {
		is[b] = !mayStartEscape[b] && !IsAlnum(rune(b)) && b != '#' && b != ';'
	}
	return is
}()

// isInsideRune reports whether the byte at p continues a character.
func (t *Text) isInsideRune(p int) bool {
	if t.Raw[p] == '@' || p == 0 || isWordSeparator[t.Raw[p-1]] ||
		p >= maxNestedEscape && t.IsPlain(Span{p - maxNestedEscape, p + 1}) {
		return false
	}
	return t.FindRuneStart(p) != p
}

// markEscapeCandidates sets the high bit of the first byte of w that is in mayStartEscape or is $ or ', and
// possibly those of later bytes.
func markEscapeCandidates(w uint64) uint64 {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	return (((w ^ ones*'\\') - ones) | (((w | ones*3) ^ ones*'\'') - ones) | w) & highs
}

// findPlainEnd returns the offset of the first byte of s that is in mayStartEscape, or s.End.
func (t *Text) findPlainEnd(s Span) int {
	i := s.Start
	for ; i < s.End && i+8 <= len(t.Raw); i += 8 {
		if escapeBits := markEscapeCandidates(binary.LittleEndian.Uint64(t.Raw[i : i+8 : i+8])); escapeBits != 0 {
			i += bits.TrailingZeros64(escapeBits) / 8
			break
		}
	}
	for i < s.End && !mayStartEscape[t.Raw[i]] {
		i++
	}
	return min(i, s.End)
}

// AppendDecoded appends the decoded runes of s to dst. It may overwrite the spare capacity of dst.
func (t *Text) AppendDecoded(dst []byte, s Span) []byte {
	for i := s.Start; i < s.End; {
		if n := len(dst); i+8 <= len(t.Raw) && n+8 <= cap(dst) { // copy eight bytes, and keep the plain ones
			w := binary.LittleEndian.Uint64(t.Raw[i : i+8])
			binary.LittleEndian.PutUint64(dst[n:n+8], w)
			plain := min(bits.TrailingZeros64(markEscapeCandidates(w))/8, s.End-i)
			if dst, i = dst[:n+plain], i+plain; plain == 8 || i == s.End {
				continue
			}
		}
		var r rune
		r, i = t.DecodeRuneAt(i)
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

// IsPlain reports whether s contains only unescaped ASCII.
func (t *Text) IsPlain(s Span) bool {
	return s.Start <= s.End && (t.plainSpan.Start <= s.Start && s.End <= t.plainSpan.End || s.End <= len(t.Raw) && t.findPlainEnd(s) == s.End)
}

// AdvanceOffset returns the offset that is n decoded bytes after i.
func (t *Text) AdvanceOffset(i, n int) int {
	if t.IsPlain(Span{i, i + n}) {
		return i + n
	}
	return advanceDecodedOffset(t.DecodeRuneAt, i, n)
}

func advanceDecodedOffset(read func(int) (rune, int), i, n int) int {
	for n > 0 {
		var r rune
		if r, i = read(i); r == End {
			break
		}
		n -= utf8.RuneLen(r)
	}
	return i
}

// decodeLiteralAt is DecodeRuneAt that decodes only the escapes of the text's own JSON.
func (t *Text) decodeLiteralAt(i int) (r rune, next int) {
	if i >= len(t.Raw) {
		return End, i
	}
	r, size := utf8.DecodeRune(t.Raw[i:])
	if r == '\\' && t.JSON {
		r, size = rawjson.DecodeEscape(t.Raw[i:])
	}
	return r, i + size
}

// IsStringBoundary reports whether the character at i is a quote of the text's own JSON.
func (t *Text) IsStringBoundary(i int) bool { return t.JSON && i < len(t.Raw) && t.Raw[i] == '"' }

// IsDigit reports whether r is an ASCII digit.
func IsDigit(r rune) bool { return uint32(r-'0') <= 9 }

// IsLetter reports whether r is an ASCII letter.
func IsLetter(r rune) bool { return uint32(r|0x20-'a') < 26 }

// IsAlnum reports whether r is an ASCII letter or digit.
func IsAlnum(r rune) bool { return IsDigit(r) || IsLetter(r) }
