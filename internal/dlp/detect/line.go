package detect

import (
	"bytes"
	"math/bits"

	"mcp-guardian/internal/dlp/match"
)

// Line prefixes and wrapped lines. Readers move between lines only through this file, so none of them parses a prefix.

// A prefixKind is a format that a tool writes before each line of a file.
type prefixKind uint8

const (
	unknownPrefix prefixKind = iota // not determined yet
	noPrefix
	grepPrefix       // config.yml:12: and config.yml-13-
	pathPrefix       // deploy/config.yml:
	lineNumberPrefix // "12:", "13-", "  12\t", "12→" and "12 | "
	quotePrefix      // "> "
	diffPrefix       // +, - or a space
)

// A linePrefix is the prefix of the line that contains the key being read. It decides how the following lines are
// read: "1\tann" is a row under a header without a prefix, and a numbered line under one with a line number.
type linePrefix struct {
	anchor int // an offset in the line
	kind   prefixKind
	span
}

// setAnchor selects the line at i as the one that determines the prefix. The prefix is parsed on first use.
func (c *cursor) setAnchor(i int) { c.prefix = linePrefix{anchor: i} }

var lineBytes = newByteClass(func(r rune) bool { return !isLineEnd(r) })

// getLinePrefix returns the prefix of the anchor's line.
func (c *cursor) getLinePrefix() linePrefix {
	p := &c.prefix
	if p.kind != unknownPrefix {
		return *p
	}
	p.kind = noPrefix
	for i, limit := p.anchor, p.anchor-maxLookBack; ; {
		if i = c.SkipBytesBackward(i, limit, lineBytes); i <= limit {
			break
		}
		r, start := c.DecodeRuneBefore(i)
		// The first line of a text inside a string starts after a quote.
		if isLineEnd(r) || r == '\uFEFF' || r == '"' && (c.IsStringBoundary(start) || c.getCharBefore(start) == ':') {
			for kind := grepPrefix; kind <= diffPrefix; kind++ {
				if end := c.skipPrefix(i, kind); end > i && end <= p.anchor && (kind != diffPrefix || c.isDiffLine(i)) {
					p.kind, p.span = kind, span{Start: i, End: end}
					return *p
				}
			}
			if r != '"' || c.IsStringBoundary(start) {
				break
			}
		}
		i = start
	}
	return *p
}

// isDiffLine reports whether the first character of the line at i belongs to a diff.
func (c *cursor) isDiffLine(i int) bool {
	if r, next := c.DecodeRuneAt(i); r == '+' {
		return !isOneOf(c.getCharAt(next), "-=")
	}
	if c.firstHunkEnd == 0 {
		const hunkStart = "@@ -"
		c.firstHunkEnd = len(c.Raw) + 1
		if at := bytes.Index(c.Raw, []byte(hunkStart)); at >= 0 {
			c.firstHunkEnd = at + len(hunkStart)
		}
	}
	return c.firstHunkEnd <= i
}

// skipPrefix returns the end of a prefix of the given kind at i, or i if there is none.
func (c *cursor) skipPrefix(i int, kind prefixKind) int {
	end := i
	switch kind {
	case grepPrefix, pathPrefix:
		end = c.skipPathPrefix(i, kind == grepPrefix)
	case lineNumberPrefix:
		start := c.skipAtMost(i, func(r rune) bool { return r == ' ' })
		digitsEnd := c.skipAtMost(start, match.IsDigit)
		next, found := c.consumeAnyPrefix(digitsEnd, "\t", "→", ":", "-", " | ", " │ ", "|")
		isTime := isOneOf(c.getCharBefore(next), ":-") && match.IsDigit(c.getCharAt(next)) && c.prefix.kind != lineNumberPrefix
		if found && digitsEnd > start && digitsEnd-start <= maxLineNumberDigits && !isTime {
			end = next
		}
	case quotePrefix:
		end, _ = c.consumePrefix(i, "> ")
	case diffPrefix:
		end, _ = c.consumeAnyPrefix(i, "+", "-", " ")
	}
	return end
}

const maxLineNumberDigits = 7

// skipPathPrefix returns the end of the file name that grep writes at i, with a line number if numbered is set.
func (c *cursor) skipPathPrefix(start int, numbered bool) int {
	var hasDot, hasSlash, hasLetter bool
	for i := start; i < start+maxLookBack; {
		r, next := c.DecodeRuneAt(i)
		if isOneOf(r, ":-") && hasLetter && (hasDot || hasSlash) {
			digitsEnd := c.skipAtMost(next, match.IsDigit)
			if separator, end := c.DecodeRuneAt(digitsEnd); numbered && digitsEnd > next && separator == r {
				return end
			}
			isContextLine := r == '-' && c.prefix.kind == pathPrefix && i-start == c.prefix.Len()-1
			if !numbered && hasSlash && (r == ':' || isContextLine) {
				return next
			}
		}
		if !isUserChar(r) && !isOneOf(r, "/@~") {
			break
		}
		hasDot, hasSlash, hasLetter = hasDot || r == '.', hasSlash || r == '/', hasLetter || match.IsLetter(r)
		i = next
	}
	return start
}

// skipLineBreak returns the start of the next line's content, after its prefix, if a line ends at i.
func (c *cursor) skipLineBreak(i int) (int, bool) {
	next, found := c.consumeAnyPrefix(i, "\r\n", "\n", "\r")
	if !found {
		return i, false
	}
	return c.skipPrefix(next, c.getLinePrefix().kind), true
}

// skipSpace returns the offset after the blanks, line breaks and line prefixes at i.
func (c *cursor) skipSpace(i int) int {
	for {
		r, next := c.DecodeRuneAt(i)
		switch {
		case isBlank(r):
			i = next
		case r == '\n' || r == '\r':
			i, _ = c.skipLineBreak(i)
		default:
			return i
		}
	}
}

// skipContinuation returns the start of the next line's content if a backslash at i continues the line.
func (c *cursor) skipContinuation(i int) (int, bool) {
	r, next := c.DecodeRuneAt(i)
	if r == '\\' {
		return c.skipLineBreak(next)
	}
	// In a string, the backslash and an escaped line break decode as one character. The line break alone has a
	// power of two of backslashes.
	if (r == '\n' || r == '\r') && bits.OnesCount(uint(next-i-1)) > 1 && c.Raw[i] == '\\' && c.Raw[i+1] == '\\' {
		return c.skipLineBreak(i)
	}
	return i, false
}

// skipWrappedBlanks returns the offset after the blanks and line continuations at i.
func (c *cursor) skipWrappedBlanks(i int) int {
	for {
		i = c.skipWhile(i, isBlank)
		next, continues := c.skipContinuation(i)
		if !continues {
			return i
		}
		i = next
	}
}

// startsLine reports whether only a prefix, indentation, a list's dash or "export" precedes i in the anchor's line.
func (c *cursor) startsLine(i int) bool {
	if c.hasSuffixAt(i, "export ") {
		i = c.skipCharsBackward(c.skipCharsBackward(i, isBlank), match.IsLetter)
	}
	i = c.skipCharsBackward(i, func(r rune) bool { return isBlank(r) || isOneOf(r, "-*") || r == '\uFEFF' })
	r := c.getCharBefore(i)
	return isLineEnd(r) || r == '"' || (match.IsDigit(r) || isOneOf(r, ":+>|") || r > 0x7F) && i <= c.getLinePrefix().End
}

// isIndented reports whether a blank that is not part of the line's prefix precedes i.
func (c *cursor) isIndented(i int) bool {
	return isBlank(c.getCharBefore(i)) && c.getLinePrefix().End != i
}

// getIndent returns the width of the spaces and list dashes between the start of the anchor's line and i.
func (c *cursor) getIndent(i int) int {
	return i - min(i, max(c.getLinePrefix().End, c.skipCharsBackward(i, func(r rune) bool { return r == ' ' || r == '-' })))
}

// endsLine reports whether a line or a string ends at i.
func (c *cursor) endsLine(i int) bool {
	r := c.getCharAt(i)
	return isLineEnd(r) || isQuote(r)
}

// findLineEnd returns the end of the line at i. See isEnclosingQuote for outer.
func (c *cursor) findLineEnd(i, outer int) int {
	for {
		r, next := c.DecodeRuneAt(i)
		if isLineEnd(r) || isEnclosingQuote(r, i, next, outer) {
			return i
		}
		i = next
	}
}

// findLineStart returns the start of the line that contains i, before its prefix, or floor if that is later.
func (c *cursor) findLineStart(i, floor, outer int) int {
	for i > floor {
		r, start := c.DecodeRuneBefore(i)
		if isLineEnd(r) || r == '\uFEFF' || isEnclosingQuote(r, start, i, outer) {
			break
		}
		i = start
	}
	return max(i, floor)
}

// findPreviousLine returns the line above the one that starts at i, with its prefix. It starts at or after floor.
func (c *cursor) findPreviousLine(i, floor, outer int) (line span, found bool) {
	r, end := c.DecodeRuneBefore(i)
	if r != '\n' && r != '\r' || end < floor {
		return span{}, false
	}
	if before, start := c.DecodeRuneBefore(end); r == '\n' && before == '\r' && start >= floor {
		end = start
	}
	c.Checkpoint()
	return span{Start: c.findLineStart(end, floor, outer), End: end}, true
}

// maxLine bounds a value that takes the rest of its line.
const maxLine = 1 << 13

// findLineContentEnd returns the end of the line at i, without a comment or trailing space.
func (c *cursor) findLineContentEnd(i int) int {
	end := i
	for limit := i + maxLine; i < limit; {
		r, next := c.DecodeRuneAt(i)
		if isLineEnd(r) || r == '"' || r == '#' && end < i {
			break
		}
		if i = next; !isBlank(r) {
			end = next
		}
	}
	return end
}

// findBlockStart returns the start of the first line after the last blank one before i, at or after floor. It sets
// *outer from the line break above i; see isEnclosingQuote.
func (c *cursor) findBlockStart(i, floor int, outer *int) int {
	start := c.findLineStart(i, floor, *outer)
	if r, lineBreak := c.DecodeRuneBefore(start); r == '\n' {
		*outer = c.getOuterQuoteSize(lineBreak)
	}
	for {
		line, found := c.findPreviousLine(start, floor, *outer)
		if !found || line.Empty() {
			return start
		}
		start = line.Start
	}
}
