package detect

import "bytes"

// Values in quotes.

// closingQuotes pairs the quotation marks of typeset and Chinese text.
var closingQuotes = map[rune]rune{'“': '”', '‘': '’', '„': '“', '「': '」', '『': '』', '【': '】'}

// readTypographicString reads the value that starts at i, and returns true, if mark is an opening quotation mark.
func (rd *keyValueReader) readTypographicString(a assignment, mark rune, i int) bool {
	closer, opens := closingQuotes[mark]
	if !opens {
		return false
	}
	if end := rd.skipAtMost(i, func(r rune) bool {
		return r != closer && r != '"' &&
			!isLineEnd(r)
	}); rd.getCharAt(end) == closer {
		rd.classifier.classifyValue(a, span{Start: i, End: end}, true)
	}
	return true
}

// readAuthTuple reads the password in Python's auth=("user", "password"), from inside its bracket.
func (rd *keyValueReader) readAuthTuple(a assignment, i int) bool {
	if !rd.hasSuffixAt(a.key.End, "auth") || !isQuote(rd.getCharAt(i)) || rd.IsStringBoundary(i) {
		return false
	}
	_, i = rd.parseString(i, a.outer)
	if next, ok := rd.consumePrefix(i, ","); ok {
		a.role, a.syntax = password, codeSyntax
		rd.readValue(a, next)
	}
	return true
}

// findQuotedValue returns the content of the string that opens at i. It returns false if that quote closes a string:
// "password=" + x.
func (rd *keyValueReader) findQuotedValue(a assignment, i int) (span, bool) {
	r, next := rd.DecodeRuneAt(i)
	if isEnclosingQuote(r, i, next, a.outer) || !rd.isDoubleQuotedKey(a) && rd.isClosingQuote(i) {
		return span{}, false
	}
	value, end := rd.parseString(i, a.outer)
	text := rd.Raw[value.Start:value.End]
	return value, end > value.End || !bytes.ContainsAny(text, " \t") && !containsMarker(text)
}

// isDoubleQuotedKey reports whether a.key is a whole string, after which a quote can only open another.
func (rd *keyValueReader) isDoubleQuotedKey(a assignment) bool {
	return a.quotedKey && rd.getCharAt(a.key.End) == '"'
}
