package dlp

import (
	"bytes"
	"strings"

	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

// quoteCharacters delimit string literals in SQL, shells and most programming languages.
const quoteCharacters = "'\"`"

// A quoteTracker decides whether a value can be inserted into a string argument without changing its syntax. The
// language is unknown and literals may be nested, so it tracks each quote character separately.
type quoteTracker struct {
	raw    []byte // a JSON string with its quotes
	isCode bool   // the argument's name says that it is SQL, a command or a script

	offset    int
	previous  [2]rune // the last two characters before offset, the nearest first
	isOpen    [len(quoteCharacters)]bool
	isEscaped bool
}

func newQuoteTracker(key, value rawjson.Value) quoteTracker {
	tracker := quoteTracker{raw: value.Raw(), offset: 1}
	switch strings.ToLower(key.Str()) {
	case "sql", "query", "statement", "command", "cmd", "script", "code", "function", "expression":
		tracker.isCode = true
	}
	return tracker
}

// advanceToOffset updates the state with the characters before end.
func (q *quoteTracker) advanceToOffset(end int) {
	for q.offset < end {
		r, size := rune(q.raw[q.offset]), 1
		if r == '\\' {
			r, size = rawjson.DecodeEscape(q.raw[q.offset:])
		}
		q.offset += size
		if index := strings.IndexRune(quoteCharacters, r); index >= 0 && !q.isEscaped {
			q.isOpen[index] = !q.isOpen[index] && (r != '\'' || !q.isAfterWord())
		}
		q.isEscaped = r == '\\' && !q.isEscaped
		q.previous = [2]rune{r, q.previous[0]}
	}
}

// isAfterWord reports whether a ' at this offset is an apostrophe. A literal's prefix, as in N'text', is not a word.
func (q *quoteTracker) isAfterWord() bool {
	isPrefix := strings.ContainsRune("NnEebfru", q.previous[0]) && !match.IsAlnum(q.previous[1])
	return match.IsAlnum(q.previous[0]) && !isPrefix
}

// breaksQuoting reports whether value, inserted at token, could end the enclosing literal or be read as code.
// Calls must be in order of offset.
func (q *quoteTracker) breaksQuoting(token match.Span, value []byte) bool {
	if token.Len() == len(q.raw)-len(`""`) {
		return false
	}
	q.advanceToOffset(token.Start)
	isQuoted := false
	for index, quote := range []byte(quoteCharacters) {
		// A quote directly before the token counts even if an unpaired one has inverted the state.
		if q.isOpen[index] || q.previous[0] == rune(quote) {
			isQuoted = true
			if endsLiteral(value, quote) || q.isCode && quote != '\'' && bytes.ContainsAny(value, "$`") {
				return true
			}
		}
	}
	return q.isCode && !isQuoted && bytes.ContainsAny(value, quoteCharacters+"\\;|&$<>()\n")
}

// endsLiteral reports whether value could end a literal that quote delimits, or escape its closing quote. A doubled
// quote does not. \' does, because standard SQL and shells have no such escape.
func endsLiteral(value []byte, quote byte) bool {
	for index := 0; index < len(value); index++ {
		if value[index] != quote && value[index] != '\\' {
			continue
		}
		if index+1 == len(value) {
			return true
		}
		current, next := value[index], value[index+1]
		if current == quote && next != quote || current == '\\' && next == '\'' && quote == '\'' {
			return true
		}
		index++
	}
	return false
}
