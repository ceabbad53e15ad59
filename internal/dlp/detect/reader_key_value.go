package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/match"
)

// A keyValueReader reads a key and its value in JSON, configuration files, source code and prose. It passes a key
// that starts another structure to that structure's reader.
type keyValueReader struct {
	reader
	keyEnd, ruleKeyEnd int            // the end of the last key, which two patterns may match
	ruleValueEnd       int            // the end of the last unquoted value under the name of a keyRule
	defaults           lookaheadCache // for the default of a Terraform variable
	headingWords       lookaheadCache // for the end of the words that start with a label
}

// endsKeyWord reports whether a word of a built-in key can end before the character after. Most matches of those words
// are parts of longer ones, such as passed and token.Pos.
func endsKeyWord(after rune) bool { return after != '.' && (!isLower(after) || after == 's') }

// readKey reads the values of the key or heading that contains the word m.
func (rd *keyValueReader) readKey(m span) span {
	after, afterEnd := rd.DecodeRuneAt(m.End)
	if m.Start < rd.keyEnd || m.End <= rd.classifier.valueEnd ||
		rd.classifier.scanner.byRole[field] == nil &&
			(!endsKeyWord(after) && (after == '.' || match.IsLetter(rd.getCharBefore(m.End))) ||
				after == '(' && !isQuote(rd.getCharAt(afterEnd))) {
		return span{}
	}
	a := assignment{key: rd.expandToKey(m), outer: rd.getMinOuterQuoteSize()}
	if a.key.Empty() {
		return span{}
	}
	if a.keyClass = rd.classifier.getKeyClass(a.key); rd.classifier.scanner.byRole[a.role] == nil {
		return span{}
	}
	rd.keyEnd = a.key.End
	rd.readAfterKeyQuote(a)
	return span{}
}

// readAfterKeyQuote skips the closing quote of a.key, if it has one, and reads its values.
func (rd *keyValueReader) readAfterKeyQuote(a assignment) {
	rd.setAnchor(a.key.Start)
	i := a.key.End
	if r, next := rd.DecodeRuneAt(i); isQuote(r) {
		if a.quotedKey = true; r == '"' {
			a.outer = min(next-i-1, bytes.Count(rd.Raw[i:next], []byte(`\`)))
		}
		if rd.IsStringBoundary(i) && rd.Reserved != nil && a.role == field && rd.Reserved(i) {
			return
		}
		i = next
	}
	rd.readAfterKey(a, i)
}

// readAfterKey selects a reader by what follows a.key at i.
func (rd *keyValueReader) readAfterKey(a assignment, i int) {
	if next, indexed := rd.skipIndexBracket(a, i); indexed {
		i, a.quotedKey = next, false
	}
	i, _ = rd.consumePrefix(i, "**")
	at := rd.skipWhile(i, func(r rune) bool {
		return r == ' ' ||
			a.quotedKey && isSpace(r) && rd.IsStringBoundary(a.key.End)
	})
	r := rd.getCharAt(at)
	a.encoded = r != match.End && rd.Raw[at] == '%'
	if !rd.IsStringBoundary(a.key.End) {
		rd.readers.sibling.readNameValueTable(a, at)
	}
	switch {
	case rd.readAssignment(a, at, at > i):
	case rd.readers.kubernetes.readKubernetesSecret(a):
	case r == '>' && a.quotedKey && rd.readers.sibling.readSiblingValue(a):
	case r == '>' || !a.quotedKey && at > i && rd.readers.markup.isTagName(a.key.Start):
		rd.readers.markup.readElement(a, at)
	case rd.readers.sibling.readNameValuePair(a, at), rd.isWholeValue(a, r) && rd.readers.sibling.readSiblingValue(a):
	case a.quotedKey && rd.readNextLineValue(a, at), r == '<' && rd.readers.markup.readAdjacentCell(a, at),
		rd.readTableWithHeading(a, at):
	case a.role == ruleKey:
		rd.readLabelledValue(a, at)
	default:
		rd.readValueWithoutSeparator(a, at, at > i)
	}
}

// readAssignment reads the value after the separator at i, and reports whether there is a separator. gap is true if a
// space precedes it.
func (rd *keyValueReader) readAssignment(a assignment, i int, gap bool) bool {
	r, next := rd.DecodeRuneAt(i)
	second, afterSecond := rd.DecodeRuneAt(next)
	switch [2]rune{r, second} {
	case [2]rune{'=', '='}, [2]rune{'=', '~'}:
		return false
	case [2]rune{':', ':'}: // a path in code, or base64 in LDIF
		if gap || rd.getCharAt(afterSecond) != ' ' || !rd.startsLine(a.key.Start) {
			return false
		}
		next = afterSecond
	case [2]rune{':', '='}, [2]rune{'=', '>'}, [2]rune{'<', '-'}:
		if rd.getCharAt(a.key.End) != ']' { // else PHP prints an array, without quotes
			a.syntax = codeSyntax
		}
		next = rd.skipVarDumpType(afterSecond)
	default:
		switch {
		case r == '=' && gap:
			a.syntax = spacedEqualsSyntax
		case r == '=':
			a.syntax = equalsSyntax
		case r != ':':
			return false
		case rd.hasSuffixAt(a.key.Start, "${"): // of the shell's forms, only ${KEY:-default} has a value
			if a.syntax, next = equalsSyntax, afterSecond; second != '-' {
				return true
			}
		}
	}
	rd.readValue(a, next)
	return true
}

// skipIndexBracket returns the offset after the bracket in config["key"] = value, [key] => value or a form's
// user[key]=value.
func (rd *keyValueReader) skipIndexBracket(a assignment, i int) (int, bool) {
	if rd.getCharAt(i) != ']' || rd.getCharBefore(rd.skipCharsBackward(a.key.Start, isQuote)) != '[' {
		return i, false
	}
	i = rd.AdvanceOffset(i, 1)
	if a.quotedKey {
		return i, rd.getCharAt(rd.skipWhile(i, isBlank)) == '='
	}
	_, printed := rd.consumePrefix(i, " => ")
	return i, printed && isSpace(rd.getCharBefore(rd.skipCharsBackward(a.key.Start, func(r rune) bool { return r == '[' }))) ||
		rd.getCharAt(i) == '=' && (a.role == password || a.role == field)
}

// skipVarDumpType skips the string(8) that PHP's var_dump writes before a value.
func (rd *keyValueReader) skipVarDumpType(i int) int {
	if next, ok := rd.consumePrefix(rd.skipWhile(i, isSpace), "string("); ok {
		if next, ok = rd.consumePrefix(rd.skipWhile(next, match.IsDigit), ") "); ok {
			return next
		}
	}
	return i
}

// readRuleKey reads the values under the key or label that contains the name m.
func (rd *keyValueReader) readRuleKey(m span) span {
	if m.End <= rd.ruleKeyEnd {
		return span{}
	}
	key := span{Start: m.Start, End: rd.skipKeySuffixes(m.End)}
	if after := rd.getCharAt(key.End); isKeyChar(after) && after != '-' && !isCJK(rd.getCharBefore(key.End)) {
		return span{}
	}
	key.Start = rd.skipCharsBackward(key.Start, isKeyChar)
	a := assignment{key: key, outer: rd.getMinOuterQuoteSize()}
	if a.keyClass = rd.classifier.getKeyClass(key); a.role == ruleKey {
		rd.ruleKeyEnd = key.End
		rd.readAfterKeyQuote(a)
	}
	return span{}
}

// skipKeySuffixes returns the offset after the keySuffixWords and the index digit at i.
func (rd *keyValueReader) skipKeySuffixes(i int) int {
	const maxSuffixes = 3
	for range maxSuffixes {
		start, _ := rd.consumeAnyPrefix(i, " ", "_", "-", ".")
		end, found := rd.consumeAnyPrefix(start, keySuffixWords...)
		if !found || isLower(rd.getCharAt(end)) && !isCJK(rd.getCharBefore(end)) {
			break
		}
		i = end
	}
	if r, next := rd.DecodeRuneAt(i); match.IsDigit(r) && !match.IsAlnum(rd.getCharAt(next)) {
		return next
	}
	return i
}

// expandToKey returns the key that contains the word m, or an empty span if it exceeds maxKeyLen.
func (rd *keyValueReader) expandToKey(m span) span {
	key := m
	for r, next := rd.DecodeRuneAt(key.End); isKeyChar(r) && !isCJK(rd.getCharAt(m.Start)); r, next = rd.DecodeRuneAt(next) {
		if key.End = next; key.Len() > maxKeyLen {
			return span{}
		}
	}
	key.Start = rd.skipCharsBackward(key.Start, func(r rune) bool { return isKeyChar(r) || r == '.' })
	return selectSpanIf(key.Len() <= maxKeyLen, key)
}

// readTableWithHeading reads the table in which a.key is a heading, if the character at i can follow one.
func (rd *keyValueReader) readTableWithHeading(a assignment, i int) bool {
	switch r := rd.getCharAt(i); {
	case isOneOf(r, ",])}") && rd.readers.list.readListTable(a),
		a.quotedKey && isSpace(r) && rd.readers.list.readListTable(a):
		return true
	case r == '<':
		_, heading := rd.consumePrefix(i, "</th>")
		return heading && rd.readers.markup.readHTMLTable(a.key)
	case normalizeDelimiter(r) != 0 || isLineEnd(r) || !a.quotedKey && (match.IsLetter(r) || r == '('):
		return rd.readers.table.readTextTable(a.key)
	}
	return false
}

// readHeading reads the table in which the label that starts at m is a heading, or the list under it.
func (rd *keyValueReader) readHeading(m span) span {
	resume := rd.headingWords.getResumeOffset(m.Start)
	end := rd.skipWhile(*resume, func(r rune) bool { return isKeyChar(r) || r == ' ' || r == '.' || isCJK(r) })
	*resume = end
	a := assignment{key: span{Start: m.Start, End: end}, outer: rd.getMinOuterQuoteSize()}
	r, next := rd.DecodeRuneAt(end)
	if a.quotedKey = isQuote(r); !a.quotedKey {
		next = end
	} else if r == '"' {
		a.outer = next - end - 1
	}
	rd.setAnchor(m.Start)
	if separator, value := rd.DecodeRuneAt(rd.skipAtMost(next, isBlank)); separator == ':' || separator == '=' {
		rd.readers.labelList.readLabelList(a, value)
	}
	rd.readTableWithHeading(a, next)
	return span{}
}

// isWholeValue reports whether a.key, which next follows, could be the whole value of a field.
func (rd *keyValueReader) isWholeValue(a assignment, next rune) bool {
	return a.quotedKey || isLineEnd(next) || rd.getCharBefore(a.key.Start) == '='
}
