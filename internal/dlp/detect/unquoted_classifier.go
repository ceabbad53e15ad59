package detect

import (
	"bytes"
	"slices"

	"mcp-guardian/internal/dlp/match"
)

// An unquotedValue is a value without quotes, with its context. In source code it is a name or an expression.
type unquotedValue struct {
	assignment
	name, text []byte // the decoded key and value

	end        int  // of the value
	gap        bool // space follows the separator
	argument   bool // it ends as an argument or a statement does
	lastInLine bool
	inCode     bool
}

func (c *classifier) newUnquotedValue(a assignment, key, v []byte, value span) unquotedValue {
	after, next := c.DecodeRuneAt(value.End)
	rest := c.getCharAt(c.skipWhile(value.End, isBlank))
	b := unquotedValue{assignment: a, name: key, text: v, end: value.End, gap: c.AdvanceOffset(a.key.End, 1) < value.Start, lastInLine: isLineEnd(rest) || rest == '"' || rest == '#'}
	b.argument = after == ')' || after == ';' && a.syntax != equalsSyntax
	if after == ',' && next == value.End+1 { // in a call or a literal, or only between pairs?
		b.argument = c.endsLine(next) || c.getCharAt(next) == ' ' && containsKeyWord(v, key) ||
			a.syntax != equalsSyntax && !c.startsPair(next)
	}
	b.inCode = b.argument && c.endsLine(next) || after == '}' ||
		a.syntax == spacedEqualsSyntax && (c.isIndented(a.key.Start) || key[0] == '.')
	return b
}

func (c *classifier) isUnquotedSecret(b *unquotedValue) bool {
	v := b.text
	switch {
	case isAllDigits(v):
		return b.isNumericSecret(len(v)) && (!b.inCode || len(v) >= 6)
	case c.requiresQuotes(b), typeWords.has(v), isURL(v), isNumber(v), b.isCode(), isTranslatedText(b.name, v),
		c.isDefinedVariable(b):
		return false
	case b.syntax == equalsSyntax && b.role == password && len(v) >= 6 && match.IsDigit(rune(v[0])):
		return true
	case b.syntax == proseSyntax:
		return isSecretInProse(v) || b.name[0] == '-' && c.isOptionArgument(b)
	case !isSecretLike(v):
		return !b.argument && b.couldBeWord() && c.isSecretWord(b)
	case b.inCode && isIdentifier(v) && (containsKeyWord(v, b.name) || !b.isHighConfidenceKey() && !isRandom(v)):
		return false
	}
	return b.isHighConfidenceKey() || len(v) >= 6 && !bytes.ContainsAny(v, "<>|")
}

func (a *assignment) isNumericSecret(n int) bool {
	return n >= 6 || a.syntax != proseSyntax && (a.role == password && n >= 3 || a.isHighConfidenceKey() && n >= 4)
}

// requiresQuotes reports whether a literal would be quoted in b's syntax, or its key is part of a path or an ARN.
func (c *classifier) requiresQuotes(b *unquotedValue) bool {
	before := c.getCharBefore(b.key.Start)
	return b.syntax == codeSyntax || b.quotedKey && b.syntax != cellSyntax || before == '/' && b.syntax != equalsSyntax ||
		b.syntax == colonSyntax && !b.gap && (before == ':' || match.IsDigit(rune(b.name[len(b.name)-1])))
}

func (b *unquotedValue) isCode() bool {
	v := b.text
	variable := !bytes.ContainsFunc(b.name, isLower) && b.syntax == equalsSyntax // as in a .env file
	if isMinified(v) || b.syntax != equalsSyntax && isRegexLiteral(v) ||
		isExpression(v) && (!variable || bytes.ContainsAny(v[len(v)-1:], "([)]")) && !isGeneratedPassword(v) &&
			!b.hasStrayBracket() {
		return true
	}
	return isMember(v) && (containsKeyWord(v, b.name) ||
		!isRandom(v) && (b.argument || b.syntax != equalsSyntax && (b.syntax != colonSyntax || !b.lastInLine)))
}

// hasStrayBracket reports whether b ends its line with brackets that are not a call or an index, like Pa(ss)w0rd.
func (b *unquotedValue) hasStrayBracket() bool {
	i := bytes.IndexAny(b.text, "([{<")
	if i <= 0 || !b.lastInLine || b.argument || !b.isHighConfidenceKey() {
		return false
	}
	rest := b.text[i:]
	return bytes.ContainsFunc(rest, match.IsDigit) && !bytes.ContainsAny(b.text, ".,:") &&
		!isOneOf(rune(rest[len(rest)-1]), "()[]{}<>?")
}

// isSecretInProse reports whether v is distinct enough from words to be a secret inside a sentence.
func isSecretInProse(v []byte) bool {
	return len(v) >= 6 && isSecretLike(v) && match.IsAlnum(rune(v[0])) &&
		(!isPhrase(v) || !bytes.ContainsAny(v, "-_./") || isCapitalizedPassword(v)) &&
		!bytes.ContainsRune(bytes.TrimRight(v, "="), '=')
}

func isIdentifier(v []byte) bool {
	return !match.IsDigit(rune(v[0])) && !bytes.ContainsFunc(v, isNameSeparator)
}

func isIdentifierChar(r rune) bool { return match.IsAlnum(r) || r == '_' }

func isNameSeparator(r rune) bool { return !isIdentifierChar(r) }

func (b *unquotedValue) couldBeWord() bool {
	v := b.text
	return v[0] != '!' && !proseWords.has(v) && (len(v) >= 4 || b.isHighConfidenceKey() && len(v) >= 2) &&
		(v[0] > 0x7F || bytes.ContainsFunc(v, match.IsLetter)) && !isProse(v)
}

// isSecretWord classifies a value that could also be an identifier or a word of a sentence.
func (c *classifier) isSecretWord(b *unquotedValue) bool {
	alone := c.startsLine(b.key.Start)
	outermost := alone && !c.isIndented(b.key.Start) // as in a file of settings
	switch b.syntax {
	case equalsSyntax:
		return outermost || !bytes.ContainsRune(b.name, '.')
	case spacedEqualsSyntax:
		return outermost && b.lastInLine && !isKeyName(b.text, b.name)
	case colonSyntax:
		set := b.gap || isCJK(c.getCharAt(b.key.Start)) || alone && len(b.text) > 5 && !bytes.ContainsRune(b.text, ':')
		return set && b.lastInLine && !c.isTypeOrMember(b, alone) &&
			(alone || b.isHighConfidenceKey() && !c.isInErrorMessage(b.key.Start))
	}
	return b.lastInLine
}

// isTypeOrMember recognizes "token: Token", and the last member of an object in code.
func (c *classifier) isTypeOrMember(b *unquotedValue, alone bool) bool {
	v := b.text
	isType := isUpper(rune(v[0])) && isWords(v) &&
		(!b.isHighConfidenceKey() || bytes.HasSuffix(bytes.ToLower(b.name), bytes.ToLower(v)))
	return isType || isKeyName(v, b.name) ||
		alone && isOneOf(c.getCharBefore(c.skipCharsBackward(b.key.Start, isSpace)), ",{") && containsKeyWord(v, b.name)
}

// errorMessageWords precede a key in an error message: "invalid password: rejected".
var errorMessageWords = newWordSet("invalid bad wrong incorrect missing no the a for read get reading parse parsing unexpected check hash set verify")

func (c *classifier) isInErrorMessage(key int) bool {
	end := c.skipCharsBackward(key, isBlank)
	var buf [maxLookBack]byte
	return errorMessageWords.has(c.AppendDecoded(buf[:0], span{Start: c.skipCharsBackward(end, match.IsLetter), End: end}))
}

// isGeneratedPassword reports whether v mixes symbols, digits and letters. Such a value may contain brackets.
func isGeneratedPassword(v []byte) bool {
	return bytes.ContainsAny(v[1:], "@#$%^~") && bytes.ContainsFunc(v, match.IsDigit) && countClassTransitions(v) >= 2
}

// isMinified reports whether v is a short name or a constant, followed by more code.
func isMinified(v []byte) bool {
	first, rest, _ := bytes.Cut(v, []byte(","))
	return (len(first) <= 2 || nullWords.has(first)) && bytes.ContainsAny(rest, ":=(")
}

func isURL(v []byte) bool {
	scheme, _, found := bytes.Cut(v, []byte("://"))
	return found && !bytes.ContainsAny(scheme, "='")
}

func isNumber(v []byte) bool {
	v = bytes.TrimPrefix(v, []byte("-"))
	return !slices.ContainsFunc(v, func(b byte) bool { return b != '.' && !match.IsDigit(rune(b)) }) ||
		bytes.HasPrefix(v, []byte("0x")) && len(v) <= len("0x00000000")
}

// isOptionArgument reports whether the word after an option such as --password is its argument, and not the next word
// of a sentence or a usage text.
func (c *classifier) isOptionArgument(b *unquotedValue) bool {
	if b.text[0] == '-' || containsKeyWord(b.text, b.name) {
		return false
	}
	if isGeneratedValue(b.text, false) || !b.isHighConfidenceKey() || c.startsLine(b.key.Start) {
		return isGeneratedValue(b.text, false)
	}
	_, nextOption := c.consumePrefix(b.end, " -")
	isLast := nextOption || c.endsLine(c.skipWrappedBlanks(b.end))
	return isLast && len(b.text) >= 6 && b.couldBeWord() && bytes.ContainsFunc(b.text, isLower) &&
		!usageWords.has(b.text) &&
		(isIdentifier(b.text) || isSecretLike(b.text) && !isPath(b.text))
}

// usageWords follow the name of an option in documentation.
var usageWords = newWordSet("option options argument parameter switch instead")

// isDefinedVariable reports whether the value is a variable that the preceding lines assign or declare.
func (c *classifier) isDefinedVariable(b *unquotedValue) bool {
	if b.syntax != spacedEqualsSyntax || !isIdentifier(b.text) {
		return false
	}
	const maxDistance = 1 << 10
	before := c.Raw[max(0, b.key.Start-maxDistance):b.key.Start]
	at := bytes.LastIndex(before, b.text)
	if at < 0 || isKeyChar(c.getCharBefore(b.key.Start-len(before)+at)) {
		return false
	}
	return bytes.HasPrefix(before[at+len(b.text):], []byte(" = ")) &&
		(containsKeyWord(b.text, b.name) || bytes.ContainsRune(b.text, '_')) ||
		bytes.HasSuffix(before[:at], []byte("import "))
}
