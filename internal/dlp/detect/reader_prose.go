package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/match"
)

// Values that follow their key without a colon or an equals sign.

// readValueWithoutSeparator reads a value that is separated from its key at i only by words, a space or a delimiter.
func (rd *keyValueReader) readValueWithoutSeparator(a assignment, i int, gap bool) {
	if a.needsSeparator() && !rd.isOption(a, gap) {
		return
	}
	a.syntax = proseSyntax
	next, hasLinkingWords := rd.skipLinkingWords(a, i)
	switch r := rd.getCharAt(i); {
	case hasLinkingWords:
		i = next
	case a.role == field:
		return
	case r == ',' && rd.isFirstArgument(a), r == '(' && !gap && rd.isSetter(a.key):
		if i = rd.skipWhile(rd.AdvanceOffset(i, 1), isBlank); !isQuote(rd.getCharAt(i)) {
			return
		}
	case isOneOf(r, "|,\t") && rd.isRowHeading(a, r):
		if i = rd.AdvanceOffset(i, 1); rd.isExpandedRecord(a, r, gap) {
			a.syntax = colonSyntax
		}
	case r == '{' && rd.hasSuffixAt(a.key.Start, `variable "`):
		rd.readTerraformDefault(a, i)
		return
	case a.quotedKey, !gap && !isCJK(rd.getCharBefore(i)):
		return
	case r == '\'' && rd.isPasswordClause(a):
		a.syntax = cellSyntax
	case !rd.allowsSpaceSeparator(a) && !rd.startsRandomWord(i):
		return
	}
	rd.readValue(a, i)
}

// readLabelledValue reads the value after a label in prose or in a row of names and values: "Passport no. is K123".
func (rd *keyValueReader) readLabelledValue(a assignment, i int) {
	if rd.IsStringBoundary(i) || a.quotedKey && rd.JSON && rd.IsStringBoundary(a.key.End) {
		return
	}
	isSeparator := func(r rune) bool { return isBlank(r) || isOneOf(r, ".#:-|*№°") }
	if rd.getCharAt(i) == '(' { // an abbreviation or a country
		i, _ = rd.consumePrefix(rd.skipAtMost(i, func(r rune) bool { return r != ')' && !isLineEnd(r) }), ")")
	}
	if rd.startsLine(a.key.Start) {
		i, _ = rd.consumePrefix(i, ",")
	}
	i, _ = rd.consumeAnyPrefix(rd.skipAtMost(i, isSeparator), "is ", "is:", "was ", "ist ", "est ", "es ", "是", "为", "は")
	i = rd.skipAtMost(i, isSeparator)
	a.syntax = proseSyntax
	rd.readValue(a, i)
}

// needsSeparator reports whether a.key is too common a word to name a value without a colon or an equals sign.
func (a *assignment) needsSeparator() bool {
	return a.role == anyKey || a.role == maybePassword || a.role == authorization && !a.quotedKey
}

func (rd *keyValueReader) isFirstArgument(a assignment) bool {
	bracket, start := rd.DecodeRuneBefore(rd.skipCharsBackward(a.key.Start, func(r rune) bool { return isQuote(r) || r == '#' }))
	if !a.quotedKey || !isOneOf(bracket, "([") {
		return false
	}
	// A function whose name says that it writes or compares takes no key as its first argument.
	callee := rd.skipCharsBackward(start, match.IsAlnum)
	_, isOutput := rd.consumeAnyPrefix(callee, "writes", "writen", "writeb", "encode", "decode", "from", "emit", "describe", "test", "equal", "throw")
	return !isOutput || callee == start
}

// isRowHeading reports whether a key is the cell before a delimiter, in a table of names and values.
func (rd *keyValueReader) isRowHeading(a assignment, delimiter rune) bool {
	hasBorder := delimiter == '|' && rd.getCharBefore(rd.skipCharsBackward(a.key.Start, func(r rune) bool {
		return r == ' ' ||
			r == '*'
	})) == '|'
	return hasBorder || a.isHighConfidenceKey() && !a.quotedKey && rd.startsLine(a.key.Start) && !rd.isIndented(a.key.Start)
}

// isPasswordClause recognizes SQL's PASSWORD and IDENTIFIED BY.
func (rd *keyValueReader) isPasswordClause(a assignment) bool {
	return a.role == password && (isUpper(rd.getCharBefore(a.key.End)) || rd.hasSuffixAt(a.key.End, " by"))
}

// skipLinkingWords returns the offset after words such as "is" or "for the admin is" at i, and whether there are any.
func (rd *keyValueReader) skipLinkingWords(a assignment, i int) (int, bool) {
	if a.role == password {
		if next, dash := rd.consumePrefix(i, "- "); dash {
			return next, true
		}
		const maxOwnerWords = 3
		at, owned := rd.consumeAnyPrefix(i, "for ", "of ")
		for n := 0; owned && n < maxOwnerWords; n++ {
			at = rd.skipAtMost(at, func(r rune) bool { return isUserChar(r) || r == '@' || r == '\'' })
			if next, ok := rd.consumeAnyPrefix(at, " is ", " is:", ": "); ok {
				return next, true
			}
			at, owned = rd.consumePrefix(at, " ")
		}
	}
	return rd.consumeAnyPrefix(i, "is now ", "is:", "is ", "was ", "set to ", "changed to ", "reset to ", "ist ", "lautet ", "est ", "es ", "é ", "è ", "は", "是:", "为:", "是", "为", "改为", "设置为")
}

// allowsSpaceSeparator reports whether a.key is an option, a variable or a password, whose value may follow a space.
func (rd *keyValueReader) allowsSpaceSeparator(a assignment) bool {
	capitals := isUpper(rd.getCharBefore(a.key.End))
	return rd.getCharBefore(a.key.Start) != ':' &&
		(capitals || rd.getCharAt(a.key.Start) == '-' || a.role == password && !rd.hasSuffixAt(a.key.End, " by"))
}

// startsRandomWord reports whether the word at i is too long and too mixed to be a name.
func (rd *keyValueReader) startsRandomWord(i int) bool {
	word := rd.Raw[i:rd.skipAtMost(i, isIdentifierChar)]
	return len(word) >= 20 && countClassTransitions(word) >= len(word)/3 && bytes.ContainsFunc(word, match.IsDigit)
}

// isSetter reports whether a key names a method such as setPassword, or a builder's password.
func (rd *keyValueReader) isSetter(key span) bool {
	name := rd.skipCharsBackward(key.End, isKeyChar)
	_, setter := rd.consumeAnyPrefix(name, "set", "with", "password", "apikey")
	return setter && rd.getCharBefore(name) == '.'
}

// readTerraformDefault reads the default in the block of a Terraform variable, which opens at i.
func (rd *keyValueReader) readTerraformDefault(a assignment, i int) {
	limit := min(i+maxLookBack, len(rd.Raw))
	for at := rd.defaults.getResumeOffset(i); *at < limit && rd.getCharAt(*at) != '}' &&
		!rd.IsStringBoundary(*at); _, *at = rd.DecodeRuneAt(*at) {
		if next, ok := rd.consumePrefix(*at, "default"); ok {
			if next, ok = rd.consumePrefix(rd.skipWhile(next, isBlank), "="); ok {
				a.syntax = codeSyntax
				rd.readValue(a, next)
				return
			}
		}
	}
}

// readNextLineValue reads the value below a key whose line ends at i: a part of a multipart form, or an item of
// redis-cli's output.
func (rd *keyValueReader) readNextLineValue(a assignment, i int) bool {
	line, ok := rd.skipLineBreak(i)
	if !ok {
		return false
	}
	a.syntax = cellSyntax
	if rd.hasSuffixAt(a.key.Start, `; name="`) {
		if line, ok = rd.skipLineBreak(line); ok {
			rd.classifier.classifyValue(a, span{Start: line, End: rd.findLineContentEnd(line)}, true)
		}
		return ok
	}
	// The names of a hash have the odd numbers.
	item, listed := rd.consumePrefix(rd.skipWhile(rd.skipWhile(line, isBlank), match.IsDigit), ") ")
	if listed = listed && rd.hasSuffixAt(a.key.Start, `1) "`, `3) "`, `5) "`, `7) "`, `9) "`); listed {
		rd.readValue(a, item)
	}
	return listed
}

// isOption reports whether a.key is a command's option that a space follows.
func (rd *keyValueReader) isOption(a assignment, gap bool) bool {
	return gap && rd.getCharAt(a.key.Start) == '-'
}

// isExpandedRecord reports whether a.key and delimiter start a line of psql's expanded output.
func (rd *keyValueReader) isExpandedRecord(a assignment, delimiter rune, gap bool) bool {
	return delimiter == '|' && gap && rd.startsLine(a.key.Start)
}
