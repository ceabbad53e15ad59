package dlp

import (
	"bytes"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"mcp-guardian/internal/dlp/match"
)

// A nestedJSONTracker tracks JSON syntax inside a text, at any depth of strings within strings, so that a
// replacement keeps it valid. It parses lazily, and only up to a value that could be a number or a key.
type nestedJSONTracker struct {
	text   *match.Text
	within match.Span
	pos    int
	quote  int // cached offset of the next quote

	base, depth        int                     // strings open around within, and at pos
	openBrackets       []int32                 // for each open bracket, -1 or the number of its object's keys that were replaced
	outerBracketCounts [maxStringDepth + 1]int // for each open string, the brackets outside it
}

const (
	maxStringDepth  = 6
	maxBracketDepth = 1 << 10
)

func newNestedJSONTracker(text *match.Text, within match.Span) nestedJSONTracker {
	n := nestedJSONTracker{text: text, within: within, pos: within.Start, quote: -1}
	if text.JSON {
		n.base, n.depth = 1, 1
	}
	return n
}

// isSyntaxByte marks the bytes that can change the state of a nestedJSONTracker.
var isSyntaxByte = [1 << 8]bool{'\\': true, '"': true, '\n': true, 'n': true, '{': true, '}': true, '[': true, ']': true}

func (n *nestedJSONTracker) advanceToOffset(to int) {
	raw, slashes := n.text.Raw, 0
	for _, b := range raw[min(n.pos, to):to] {
		switch {
		case !isSyntaxByte[b]:
		case b == '\\':
			slashes++
			continue
		case b == '"':
			if level := min(bits.TrailingZeros(^uint(slashes)), maxStringDepth-1); level < n.depth {
				n.closeStringsAbove(level)
			} else {
				for n.depth <= level {
					n.depth++
					n.outerBracketCounts[n.depth] = len(n.openBrackets)
				}
			}
		case b == '\n':
			n.closeStringsAbove(0)
		case b == 'n' && slashes > 0: // a line does not end inside a string of its own level
			n.closeStringsAbove(bits.TrailingZeros(uint(slashes)) + 1)
		case b == '{' && len(n.openBrackets) < maxBracketDepth:
			n.openBrackets = append(n.openBrackets, 0)
		case b == '[' && len(n.openBrackets) < maxBracketDepth:
			n.openBrackets = append(n.openBrackets, -1)
		case (b == '}' || b == ']') && len(n.openBrackets) > n.outerBracketCounts[n.depth]:
			n.openBrackets = n.openBrackets[:len(n.openBrackets)-1]
		}
		slashes = 0
	}
	n.pos = max(n.pos, to)
}

func (n *nestedJSONTracker) closeStringsAbove(depth int) {
	if depth = max(depth, n.base); depth < n.depth {
		n.openBrackets, n.depth = n.openBrackets[:n.outerBracketCounts[depth+1]], depth
	}
}

// adaptReplacement adapts the replacement text for span old to its JSON context: it quotes the replacement of a
// number, and adds a suffix to keys that would collide.
func (n *nestedJSONTracker) adaptReplacement(old match.Span, text []byte) (match.Span, []byte) {
	raw := n.text.Raw
	if old.Start > 0 && raw[old.Start-1] != '"' {
		if number, quote := n.findUnquotedScalar(old); quote != "" {
			return number, slices.Concat([]byte(quote), text, []byte(quote))
		}
	}
	if n.findNextQuote(old.End); n.quote+1 >= n.within.End || raw[n.quote+1] != ':' {
		return old, text
	}
	n.advanceToOffset(old.Start)
	if object := n.outerBracketCounts[n.depth] - 1; n.depth > n.base && object >= 0 && n.openBrackets[object] >= 0 {
		n.openBrackets[object]++
		text = addKeySuffix(text, int(n.openBrackets[object]))
	}
	return old, text
}

// findNextQuote returns the offset of the first quote from i on, or n.within.End. Calls must be in order of offset.
func (n *nestedJSONTracker) findNextQuote(i int) int {
	if n.quote < i {
		n.searchQuote(i)
	}
	return n.quote
}

func (n *nestedJSONTracker) searchQuote(i int) {
	if n.quote = i + bytes.IndexByte(n.text.Raw[i:n.within.End], '"'); n.quote < i {
		n.quote = n.within.End
	}
}

// clampToStringEnd returns value.End, or the end of the nested JSON string in which value starts if that is
// earlier.
func (n *nestedJSONTracker) clampToStringEnd(value match.Span) int {
	if n.findNextQuote(value.Start) >= value.End || bytes.HasPrefix(n.text.Raw[value.Start:], []byte("-----")) { // a key block may span strings
		return value.End
	}
	if n.advanceToOffset(value.Start); n.depth == n.base || n.outerBracketCounts[n.depth] == 0 {
		return value.End
	}
	for i := value.Start; i < value.End; {
		r, next := n.text.DecodeRuneAt(i)
		if after, _ := n.text.DecodeRuneAt(next); r == '"' && next-i < 1<<n.depth && strings.ContainsRune(",:}]", after) {
			return i
		}
		i = next
	}
	return value.End
}

// addKeySuffix appends #nth to the replacement of an object's nth replaced key. Tokens are already unique and get
// none.
func addKeySuffix(text []byte, nth int) []byte {
	if nth == 1 || !bytes.Equal(text, marker) && !bytes.Contains(text, []byte("***")) {
		return text
	}
	return strconv.AppendInt(append(slices.Clip(text), '#'), int64(nth), 10)
}

// findUnquotedScalar returns the JSON number or boolean that contains old, and the quote escaped for its depth.
// quote is empty if there is no such value.
func (n *nestedJSONTracker) findUnquotedScalar(old match.Span) (value match.Span, quote string) {
	raw := n.text.Raw[:n.within.End]
	value = n.extendNumber(old)
	before, start, newLine := n.findAdjacentRune(value.Start, n.text.DecodeRuneBefore)
	if before != ':' && before != ',' && before != '[' {
		return old, ""
	}
	after, end, _ := n.findAdjacentRune(value.End, n.text.DecodeRuneAt)
	if after != ',' && after != '}' && after != ']' || !isScalar(raw[value.Start:value.End]) {
		return old, ""
	}
	n.advanceToOffset(value.Start)
	inside := len(n.openBrackets) > n.outerBracketCounts[n.depth]
	switch key, _, _ := n.findAdjacentRune(start, n.text.DecodeRuneBefore); {
	case before == ':' && key == '\'':
		return value, "'"
	case before == ':':
		inside = key == '"'
	case before == '[' && after == ']': // or is it [13912340001] in a log?
		next, _, _ := n.findAdjacentRune(end, n.text.DecodeRuneAt)
		inside = strings.ContainsRune(",}]", next) || strings.ContainsRune(":,[", key) && next == '"' || max(key, next) == match.End
	default:
		inside = inside && n.openBrackets[len(n.openBrackets)-1] < 0 || newLine && n.depth == 0 && raw[value.Start-1] == ' '
	}
	if !inside {
		return old, ""
	}
	return value, strings.Repeat(`\`, 1<<n.depth-1) + `"`
}

// extendNumber returns digits with a minus sign before them and ".0" after them, where present.
func (n *nestedJSONTracker) extendNumber(digits match.Span) match.Span {
	raw := n.text.Raw[:n.within.End]
	if digits.Start > n.within.Start && raw[digits.Start-1] == '-' {
		digits.Start--
	}
	if bytes.HasPrefix(raw[digits.End:], []byte(".0")) {
		digits.End += len(".0")
	}
	return digits
}

func isScalar(word []byte) bool {
	if word[0] == '+' || bytes.IndexByte(word, '@') >= 0 { // a phone number or an address
		return false
	}
	const maxIntegerDigits = 20
	if len(word) <= maxIntegerDigits && !slices.ContainsFunc(word, func(b byte) bool { return !match.IsDigit(rune(b)) }) {
		return true
	}
	_, err := strconv.ParseFloat(string(word), 64)
	return err == nil || string(word) == "true" || string(word) == "false"
}

// findAdjacentRune skips white space from i with step, and returns the next rune and the offset beyond it.
func (n *nestedJSONTracker) findAdjacentRune(i int, step func(int) (rune, int)) (r rune, beyond int, newLine bool) {
	for {
		if r, i = step(i); i < n.within.Start || i > n.within.End {
			return match.End, i, newLine
		}
		if r != ' ' && r != '\t' && r != '\n' && r != '\r' {
			return r, i, newLine
		}
		newLine = newLine || r == '\n'
	}
}
