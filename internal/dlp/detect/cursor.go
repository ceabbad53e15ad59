package detect

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
)

// A cursor provides the operations on a text that readers and validators share. Its methods take and return byte
// offsets, and compare decoded characters.
type cursor struct {
	Input
	buf          []byte // for decodeSpan
	prefix       linePrefix
	firstHunkEnd int // the end of the first hunk header of a diff; 0 until it is searched for
}

// decodeSpan returns the decoded text of m. The result is read-only, and valid until the next call.
func (c *cursor) decodeSpan(m span) []byte {
	if c.IsPlain(m) {
		return c.Raw[m.Start:m.End:m.End]
	}
	c.buf = c.AppendDecoded(c.buf[:0], m)
	return c.buf
}

// extractDigits is decodeSpan for only the digits of m. It also returns the number of other characters.
func (c *cursor) extractDigits(m span) (digits []byte, others int) {
	text := c.decodeSpan(m)
	if isAllDigits(text) {
		return text, 0
	}
	c.buf = c.buf[:0]
	for _, b := range text {
		if match.IsDigit(rune(b)) {
			c.buf = append(c.buf, b)
		}
	}
	return c.buf, len(text) - len(c.buf)
}

func (c *cursor) getCharAt(i int) rune {
	r, _ := c.DecodeRuneAt(i)
	return r
}

func (c *cursor) getCharBefore(i int) rune {
	r, _ := c.DecodeRuneBefore(i)
	return r
}

// skipWhile returns the offset after the characters at i for which in returns true.
func (c *cursor) skipWhile(i int, in func(rune) bool) int {
	for {
		r, next := c.DecodeRuneAt(i)
		if r == match.End || !in(r) {
			return i
		}
		i = next
	}
}

// A byteClass is a set of ASCII characters that cannot start an escape.
type byteClass = [256]bool

func newByteClass(in func(rune) bool) *byteClass {
	var class byteClass
	for r := range rune(utf8.RuneSelf) {
		class[r] = in(r) && !isOneOf(r, `\%&"`)
	}
	return &class
}

// skipBytes is a faster skipWhile that also stops at every escape.
func (c *cursor) skipBytes(i int, class *byteClass) int {
	for raw := c.Raw; i < len(raw) && class[raw[i]]; {
		i++
	}
	return i
}

// A lookaheadCache keeps forward searches that start close together from reading the same text again.
type lookaheadCache struct{ from, at int }

// getResumeOffset returns the offset at which a search that starts at i continues. The caller advances it.
func (l *lookaheadCache) getResumeOffset(i int) *int {
	if i < l.from || i > l.at {
		*l = lookaheadCache{i, i}
	}
	return &l.at
}

// maxLookBack bounds, in bytes, every backward search, and each forward search that many matches could repeat.
const maxLookBack = 256

// skipAtMost is skipWhile for at most maxLookBack bytes, inside one JSON string.
func (c *cursor) skipAtMost(i int, in func(rune) bool) int {
	for limit := i + maxLookBack; i < limit && !c.IsStringBoundary(i); {
		r, next := c.DecodeRuneAt(i)
		if r == match.End || !in(r) {
			break
		}
		i = next
	}
	return i
}

// skipCharsBackward is skipWhile towards the start of the text, for at most maxLookBack bytes.
func (c *cursor) skipCharsBackward(i int, in func(rune) bool) int {
	for limit := i - maxLookBack; i > limit; {
		r, start := c.DecodeRuneBefore(i)
		if r == match.End || !in(r) {
			break
		}
		i = start
	}
	return i
}

// consumePrefix returns the offset after word if it is at i in any letter case, or else i and false.
func (c *cursor) consumePrefix(i int, word string) (int, bool) {
	at := i
	for _, expected := range word {
		r, next := c.DecodeRuneAt(at)
		if toLower(r) != expected {
			return i, false
		}
		at = next
	}
	return at, true
}

// consumeAnyPrefix is consumePrefix for the first of words that is at i.
func (c *cursor) consumeAnyPrefix(i int, words ...string) (int, bool) {
	first := min(toLower(c.getCharAt(i)), utf8.RuneSelf)
	for _, word := range words {
		if min(rune(word[0]), utf8.RuneSelf) != first {
			continue
		}
		if next, ok := c.consumePrefix(i, word); ok {
			return next, true
		}
	}
	return i, false
}

// hasSuffixAt reports whether one of the lower-case ASCII words ends at i, in any letter case.
func (c *cursor) hasSuffixAt(i int, words ...string) bool {
	last, start := c.DecodeRuneBefore(i)
	for _, word := range words {
		r, at := last, start
		for n := len(word) - 1; toLower(r) == rune(word[n]); n-- {
			if n == 0 {
				return true
			}
			r, at = c.DecodeRuneBefore(at)
		}
	}
	return false
}

// isEnclosingQuote reports whether r, from i to next, ends the string that contains the text being read. outer is the
// byte length of that string's quotes, or 0 outside a string; the text's own quotes are longer.
func isEnclosingQuote(r rune, i, next, outer int) bool { return r == '"' && next-i <= outer }

// getOuterQuoteSize returns outer for isEnclosingQuote, from the escaping of the line break at i.
func (c *cursor) getOuterQuoteSize(i int) int {
	_, next := c.DecodeRuneAt(i)
	return max(bytes.Count(c.Raw[i:next], []byte(`\`)), c.getMinOuterQuoteSize())
}

func (c *cursor) getMinOuterQuoteSize() int {
	if c.JSON {
		return 1
	}
	return 0
}

func toLower(r rune) rune {
	if isUpper(r) {
		return r | 0x20
	}
	return r
}

func isUpper(r rune) bool   { return 'A' <= r && r <= 'Z' }
func isLower(r rune) bool   { return 'a' <= r && r <= 'z' }
func isBlank(r rune) bool   { return r == ' ' || r == '\t' }
func isLineEnd(r rune) bool { return r == '\n' || r == '\r' || r == match.End }
func isSpace(r rune) bool   { return isBlank(r) || r == '\n' || r == '\r' }
func isQuote(r rune) bool   { return r == '"' || r == '\'' || r == '`' }
func isCJK(r rune) bool     { return 0x3000 <= r && r <= 0xD7FF }
func isBase64(r rune) bool  { return match.IsAlnum(r) || r == '+' || r == '/' }

// selectSpanIf returns m or an empty span.
func selectSpanIf(ok bool, m span) span {
	if ok {
		return m
	}
	return span{}
}

func boolToInt(ok bool) int {
	if ok {
		return 1
	}
	return 0
}

func isOneOf(r rune, chars string) bool {
	for i := range len(chars) {
		if rune(chars[i]) == r {
			return true
		}
	}
	return false
}

func isAllDigits(text []byte) bool {
	if n := len(text); 8 <= n && n <= 16 {
		return hasEightDigits(text) && hasEightDigits(text[n-8:n:n])
	}
	for _, b := range text {
		if !match.IsDigit(rune(b)) {
			return false
		}
	}
	return len(text) > 0
}

// hasEightDigits reports whether text starts with eight digits.
func hasEightDigits(text []byte) bool {
	const ones = 0x0101010101010101
	values := binary.LittleEndian.Uint64(text) ^ ones*'0'
	return (values|(values+ones*6))&(ones*0xF0) == 0
}

// startsPair reports whether a name and an equals sign start at i.
func (c *cursor) startsPair(i int) bool {
	i, _ = c.consumePrefix(i, "amp;")
	for n := range maxKeyLen {
		r, next := c.DecodeRuneAt(i)
		if !isKeyChar(r) && !isOneOf(r, " .[]") {
			return n > 0 && r == '='
		}
		i = next
	}
	return false
}

// isWholeNumber reports whether m is a complete number, and not part of a word, a decimal, a UUID or a measurement.
func (c *cursor) isWholeNumber(m span) bool {
	after, next := c.DecodeRuneAt(m.End)
	before, start := c.DecodeRuneBefore(m.Start)
	switch {
	case match.IsAlnum(after):
		return false
	case after == '.' && match.IsDigit(c.getCharAt(next)):
		// Data frames print whole numbers with .0 after them.
		if end, whole := c.consumePrefix(next, "0"); !whole || match.IsDigit(c.getCharAt(end)) {
			return false
		}
	case after == ' ':
		if end, unit := c.consumeAnyPrefix(next, "bytes", "ns", "ms", "字节"); unit && !match.IsLetter(c.getCharAt(end)) {
			return false
		}
	}
	if before == '.' { // but "1.139..." starts a line of a numbered list
		whole := c.skipCharsBackward(start, match.IsDigit)
		return whole == start || isLineEnd(c.getCharBefore(whole)) && start-whole < 3 && c.getCharAt(whole) != '0' &&
			(isCJK(after) || isCJK(c.getCharAt(next)))
	}
	return true
}

// hasAdjacentDigits reports, for each side of m, whether one of separators and another digit are adjacent to it.
func (c *cursor) hasAdjacentDigits(m span, separators string) (before, after bool) {
	r, start := c.DecodeRuneBefore(m.Start)
	before = isOneOf(r, separators) && match.IsDigit(c.getCharBefore(start))
	r, next := c.DecodeRuneAt(m.End)
	return before, isOneOf(r, separators) && match.IsDigit(c.getCharAt(next))
}

// minChargedSpans is the capacity from which a list of spans is charged to the meter.
const minChargedSpans = 1 << 10

// appendSpan appends item to spans, and charges the growth of a long list until the end of the scan.
func (c *cursor) appendSpan(spans []span, item span) []span {
	if n := len(spans); n == cap(spans) && n >= minChargedSpans {
		c.Checkpoint()
		c.Acquire(n * SpanSize)
		spans = slices.Grow(spans, n)
	}
	return append(spans, item)
}
