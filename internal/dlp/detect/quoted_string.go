package detect

import "mcp-guardian/internal/dlp/match"

// Strings in quotes, at any depth of nesting.

// parseString returns the content and the end of the string that opens at i. An unterminated string ends with its
// line or with the enclosing string.
func (c *cursor) parseString(i, outer int) (inside span, end int) {
	quote, start := c.DecodeRuneAt(i)
	size := start - i
	inner := 0 // the size of a double quote that is open within single ones, as in '{"a":"b"}'
	for i = start; ; {
		r, next := c.DecodeRuneAt(i)
		switch {
		case r == quote && next-i == size:
			if !c.isDoubledQuote(i, i == start) {
				return span{Start: start, End: i}, next
			}
			next += size
		case r == match.End, isEnclosingQuote(r, i, next, outer),
			r == '"' && quote == '"' && next-i < size && c.Raw[start-size] == '\\':
			return span{Start: start, End: i}, i
		case isLineEnd(r) && (quote != '"' || next-i <= size),
			r == '"' && quote != '"' && (inner == 0 || next-i < inner) && c.isJSONValueEnd(next):
			return span{Start: start, End: i}, i
		case r == '"' && (inner == 0 || next-i == inner):
			inner = next - i - inner
		}
		i = next
	}
}

// isDoubledQuote reports whether the quote at i is escaped by doubling, as in CSV and SQL.
func (c *cursor) isDoubledQuote(i int, first bool) bool {
	quote, next := c.DecodeRuneAt(i)
	again, after := c.DecodeRuneAt(next)
	return again == quote && after-next == next-i && (!first || match.IsAlnum(c.getCharAt(after))) && !c.IsStringBoundary(i)
}

// isJSONValueEnd reports whether the text at i can only follow a JSON key or value.
func (c *cursor) isJSONValueEnd(i int) bool {
	r := c.getCharAt(c.skipWhile(i, func(r rune) bool { return isOneOf(r, ":,}] ") }))
	return isOneOf(c.getCharAt(i), ":,}]") && (r == '"' || isLineEnd(r))
}

// isClosingQuote reports whether the quote at i ends a string, by what follows it and by the quotes before it in
// its line.
func (c *cursor) isClosingQuote(i int) (open bool) {
	quote, next := c.DecodeRuneAt(i)
	if after := c.getCharAt(next); !isLineEnd(after) && !isOneOf(after, " \t,)]};:+.%") {
		return false
	}
	for at, size := i, next-i; at > 0; {
		if i-at > maxLookBack {
			return true // only the following character is known
		}
		r, start := c.DecodeRuneBefore(at)
		if isLineEnd(r) && (quote != '"' || at-start <= size) || r == '"' && at-start < size {
			break
		}
		open, at = open != (r == quote && at-start == size), start
	}
	return open
}

// getEnclosingQuoteSize returns the byte length of the quote that opens the JSON string around i, or 0.
func (c *cursor) getEnclosingQuoteSize(i int) int {
	own := c.getMinOuterQuoteSize() + 1 // the size of the text's own quotes and line ends; longer ones may be inside a string
	for limit := i - maxLookBack; i > limit; {
		r, start := c.DecodeRuneBefore(i)
		if r == '"' && !c.isJSONValueEnd(i) && isOneOf(c.getCharBefore(c.skipCharsBackward(start, isBlank)), "{[,:") {
			return i - start
		}
		if (r == '"' || isLineEnd(r)) && i-start <= own {
			break
		}
		i = start
	}
	return 0
}

func (c *cursor) trimQuotes(item span, outer int) span {
	if r, next := c.DecodeRuneAt(item.Start); isOneOf(r, "buN") && c.getCharAt(next) == '\'' {
		item.Start = next
	}
	if item.Empty() || !isQuote(c.getCharAt(item.Start)) {
		return item
	}
	if inside, end := c.parseString(item.Start, outer); end == item.End {
		return inside
	}
	if r, start := c.DecodeRuneBefore(item.End); r == c.getCharAt(item.Start) &&
		start > item.Start { // with a line break inside
		return span{Start: c.AdvanceOffset(item.Start, 1), End: start}
	}
	return item
}
