package detect

import (
	"bytes"
	"slices"

	"mcp-guardian/internal/dlp/match"
)

// readValue reads the value of a.key that starts at or after from.
func (rd *keyValueReader) readValue(a assignment, from int) {
	from, _ = rd.consumePrefix(from, "** ")
	i := rd.skipWhile(from, isBlank)
	if a.quotedKey && a.syntax == colonSyntax && !rd.JSON || rd.IsStringBoundary(a.key.End) {
		i = rd.skipSpace(i)
	}
	i = rd.skipToWrappedValue(a, i)
	i = rd.skipValuePrefix(a, i)
	r, next := rd.DecodeRuneAt(i)
	if r == '\'' || isOneOf(r, "[{") && rd.getCharAt(rd.skipWhile(next, isSpace)) == '\'' {
		a.outer = max(a.outer, rd.getEnclosingQuoteSize(a.key.Start))
	}
	switch {
	case r == '(' && rd.readAuthTuple(a, next):
	case r > 0x7F && rd.readTypographicString(a, r, next):
	case isQuote(r):
		if value, ok := rd.findQuotedValue(a, i); ok {
			rd.classifier.classifyValue(a, value, true)
		}
	case (r == '[' || r == '{') && rd.readers.list.readContainer(a, i):
	case a.syntax == colonSyntax && rd.readers.yaml.readYAMLBlock(a, i):
	case a.syntax == equalsSyntax && i > from && !isUpper(rd.getCharAt(a.key.Start)):
	default:
		rd.readUnquotedValue(a, i)
	}
}

// skipToWrappedValue returns the start of a value that is on the line after its key, or else i: after a backslash,
// or a string after an equals sign or an opening parenthesis.
func (rd *keyValueReader) skipToWrappedValue(a assignment, i int) int {
	r, next := rd.DecodeRuneAt(i)
	if r != '(' && r != '\\' && !isLineEnd(r) {
		return i
	}
	if wrapped := rd.skipWrappedBlanks(i); wrapped > i {
		return wrapped
	}
	if a.syntax != spacedEqualsSyntax && a.syntax != codeSyntax {
		return i
	}
	start := rd.skipSpace(max(i, next*boolToInt(r == '(')))
	if !isQuote(rd.getCharAt(start)) || rd.IsStringBoundary(start) {
		return i
	}
	_, end := rd.parseString(start, a.outer)
	if after := rd.getCharAt(rd.skipWhile(end, isBlank)); !isLineEnd(after) && !isOneOf(after, ");\"") {
		return i
	}
	return start
}

// skipValuePrefix skips a string prefix, a bracket or a YAML anchor at i that is not part of the value.
func (rd *keyValueReader) skipValuePrefix(a assignment, i int) int {
	switch r, next := rd.DecodeRuneAt(i); {
	case isOneOf(r, "bru@") && isQuote(rd.getCharAt(next)): // of a string
		return next
	case r == '[' && a.role == authorization && !a.quotedKey && isUpper(rd.getCharAt(next)): // of a header as Go prints it
		return next
	case r == '&' && a.syntax == colonSyntax:
		name := rd.skipAtMost(next, isKeyChar)
		value := rd.skipWhile(name, isBlank)
		if rd.getCharAt(value) == '=' { // Rust's key: &str = "value"
			return next
		}
		if value > name && rd.startsLine(a.key.Start) && !isOneOf(rd.getCharAt(value), "#{") { // an anchor of YAML
			return value
		}
	}
	return i
}

// readUnquotedValue reads a value without quotes.
func (rd *keyValueReader) readUnquotedValue(a assignment, i int) {
	value := span{Start: i, End: rd.ruleValueEnd}
	// A rule's regex finds the end itself, so the text of cpf=cpf=cpf= need not be read again from each name.
	if value.End <= i || a.role != ruleKey || slices.ContainsFunc(a.rules, (*keyRule).takesWholeValue) {
		value.End = rd.findUnquotedEnd(a, i)
	}
	if value.Empty() {
		return
	}
	if a.role == ruleKey {
		rd.ruleValueEnd = value.End
	}
	if rd.readDeclaration(a, value) {
		if a.role != ruleKey {
			return
		}
		a.syntax = codeSyntax // only a rule's regex can tell AB123456C from a type
	}
	if a.role == authorization {
		rd.classifier.classifyHeaderValue(a, span{Start: i, End: len(rd.Raw)})
		return
	}
	if line := rd.extendToLineEnd(a, value); line.Empty() || !rd.classifier.classifyValue(a, line, false) {
		rd.classifier.classifyValue(a, value, false)
	}
}

// extendToLineEnd returns the span from word to the end of its line if all of it can be the value, or else an empty
// span.
func (rd *keyValueReader) extendToLineEnd(a assignment, word span) span {
	if rd.getCharAt(word.End) != ' ' || a.syntax == proseSyntax || a.syntax == codeSyntax || a.quotedKey ||
		a.role != field && a.role != password && a.role != ruleKey {
		return span{}
	}
	if !rd.startsLine(a.key.Start) || rd.getCharAt(word.Start) == '!' && isWords(rd.decodeSpan(word)) { // a tag of YAML
		return span{}
	}
	line := span{Start: word.Start, End: rd.findLineContentEnd(word.Start)}
	text := rd.decodeSpan(line)
	if a.role != password {
		return selectSpanIf(!bytes.ContainsAny(text, "=:") && !containsMarker(text), line)
	}
	command := a.syntax == equalsSyntax && bytes.Contains(text, []byte(" -")) // PGPASSWORD=x psql -h db
	return selectSpanIf(!command && !isProse(text) && !bytes.ContainsAny(text, "=:(){}[],;'|&<>/%\\`"), line)
}

// findUnquotedEnd returns the end of the unquoted value at i. Passwords contain punctuation, so it ends the value
// only where the enclosing syntax requires that.
func (rd *keyValueReader) findUnquotedEnd(a assignment, i int) int {
	start, depth := i, 0
	for {
		// A key rule may reject the value, which is then read again from each name inside it.
		if a.role == ruleKey && i-start >= maxLookBack {
			return i
		}
		r, next := rd.DecodeRuneAt(i)
		if r != match.End && rd.Raw[i] == '%' && !a.encoded {
			r = '%'
		}
		depth += boolToInt(isOneOf(r, "([{")) - boolToInt(isOneOf(r, ")]}"))
		wide := next-i == 3 && rd.Raw[i] > 0x7F && isOneOf(r, ",;!?()") ||
			isCJK(r) && (r < 0x3040 || !isCJK(rd.getCharAt(start)))
		if !match.IsAlnum(r) && (wide || rd.isValueTerminator(r, next, i > start) ||
			rd.isEnclosingPunctuation(a, r, next, depth)) {
			return i
		}
		i = next
	}
}

// isValueTerminator reports whether r, before next, is space, a quote or markup.
func (rd *keyValueReader) isValueTerminator(r rune, next int, begun bool) bool {
	switch after := rd.getCharAt(next); r {
	case '\\':
		return isQuote(after)
	case '\'':
		return !match.IsAlnum(after) && !bytes.HasPrefix(rd.Raw[next:], []byte(Marker))
	case '<':
		return after == '/' || begun && rd.isTag(next)
	case '&': // an entity of HTML
		end := rd.skipWhile(next, isLower)
		return rd.getCharAt(end) == ';' && end-next > len("amp")
	}
	return r == match.End || isSpace(r) || isQuote(r)
}

// isEnclosingPunctuation reports whether r, which ends at next, belongs to the syntax around a value. depth counts
// the value's open brackets.
func (rd *keyValueReader) isEnclosingPunctuation(a assignment, r rune, next, depth int) bool {
	after := rd.getCharAt(next)
	last := isSpace(after) || isQuote(after) || after == match.End
	switch r {
	case ')', ']', '}':
		return depth < 0 && (last || isOneOf(after, ",;.:)]}"))
	case ',', ';', '&':
		return last && r != '&' || a.quotedKey || rd.startsPair(next)
	}
	return r == '.' && last && a.syntax == proseSyntax
}

func (rd *keyValueReader) isTag(i int) bool {
	_, ok := rd.consumeAnyPrefix(i, "br>", "br/", "br /", "p>")
	return ok
}
