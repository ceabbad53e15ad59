package detect

import (
	"bytes"
	"slices"
	"sync"

	"mcp-guardian/internal/dlp/match"
)

// Declarations with a type annotation: key: type = literal.

// getAnnotationPattern matches a type and the equals sign after it. A type has no single colon, so a match attempt
// ends before the value of the next key.
var getAnnotationPattern = sync.OnceValue(func() *match.Pattern {
	const operand = `(?:&(?:'\w+ )?|\*)?[A-Za-z_](?:[\w.]|::)*(?:[\[<](?:[\w .,|&?\[\]<>]|::)*[\]>])?\??`
	return match.MustCompile(operand+`(?: ?\| ?`+operand+`)*[ \t]*=`, true)
})

// getInitializerPattern matches the start of a call, a member access, an index expression or a null constant.
var getInitializerPattern = sync.OnceValue(func() *match.Pattern {
	return match.MustCompile(`(?:await |new )?[A-Za-z_]\w*(?:[(\[]|(?:\.|::)[A-Za-z_])|None|null|nil|undefined`, true)
})

// readDeclaration reads the string or integer in "key: type = literal". word is the unquoted value after a.key. It
// reports whether word starts a type, and so is not a value itself.
func (rd *keyValueReader) readDeclaration(a assignment, word span) bool {
	if a.syntax == equalsSyntax {
		return false
	}
	separator, next := rd.DecodeRuneAt(rd.skipAtMost(word.End, isBlank))
	isBeforeEquals := separator == '='
	if !isBeforeEquals && a.syntax != colonSyntax {
		return false
	}
	annotation := getAnnotationPattern().FindMatchAt(&rd.Text, word.Start)
	text := rd.decodeSpan(annotation)
	if !isBeforeEquals && annotation.End <= word.End && (isDelimitedRecord(text) || rd.classifier.isInErrorMessage(a.key.Start)) {
		return false // the name before the equals sign is the next key of a log line
	}
	isType, isCertain := classifyAnnotation(text)
	if isCertain {
		next = annotation.End
	} else if !isBeforeEquals {
		return false
	}
	a.syntax = codeSyntax
	start := rd.skipValuePrefix(a, rd.skipToWrappedValue(a, rd.skipWhile(next, isBlank)))
	_, isInteger := rd.consumePrefix(word.Start, "int")
	if first := rd.getCharAt(start); isQuote(first) || isCertain && isInteger && match.IsDigit(first) {
		rd.readValue(a, start)
	}
	if isBeforeEquals && !isRandom(rd.decodeSpan(word)) && !getInitializerPattern().FindMatchAt(&rd.Text, start).Empty() {
		return true // token: ERC20 = load()
	}
	if annotation.End <= word.End { // the equals sign can be base64 padding or part of a password
		return isType && rd.startsTerminatedString(a, start)
	}
	// The first word of a union can be a value in a log line: password: s3cret | User = "ann".
	return isType && (isBeforeEquals || rd.getCharAt(word.Start) == '&')
}

// startsTerminatedString reports whether a quote at i opens a string that has a closing quote.
func (rd *keyValueReader) startsTerminatedString(a assignment, i int) bool {
	if !isQuote(rd.getCharAt(i)) {
		return false
	}
	content, opens := rd.findQuotedValue(a, i)
	return opens && rd.getCharAt(content.End) == rd.getCharAt(i) && !rd.IsStringBoundary(content.End)
}

// isDelimitedRecord reports whether annotation has a vertical bar and no name among typeWords or nullWords, as the
// fields of the log line password:BlueFalcon|Role="admin" do.
func isDelimitedRecord(annotation []byte) bool {
	return bytes.ContainsRune(annotation, '|') && !slices.ContainsFunc(bytes.FieldsFunc(annotation, isNameSeparator),
		func(name []byte) bool { return typeWords.has(name) || nullWords.has(name) })
}

// classifyAnnotation classifies a match of getAnnotationPattern. isType is true if no name in it resembles a secret.
// isCertain is true if a name is also in Pascal case or among typeWords, unlike the key in password: user="ann".
func classifyAnnotation(annotation []byte) (isType, isCertain bool) {
	for name := range bytes.FieldsFuncSeq(annotation, isNameSeparator) {
		isKnown := typeWords.has(name)
		if !isKnown && resemblesSecret(name) {
			return false, false
		}
		isType, isCertain = true, isCertain || isKnown || isPascalCase(name)
	}
	return isType, isCertain
}

var (
	isPascalCase = match.CompilePrefixTest(`[A-Z]{0,4}(?:[A-Z][a-z]{2,}\d{0,3})+$`)
	// isNumberedType recognizes a name with a bit width, a version or an algorithm: bytes32, UUID4, X509PublicKey.
	isNumberedType = match.CompilePrefixTest(`[A-Za-z][a-z]*(?:8|16|32|64|128|256)$|(?:(?:[A-Z][a-z]+)+V|UUID)\d$|` +
		`[A-Z]+[a-z]*\d+(?:[A-Z][a-z]{2,})+$`)
)

// resemblesSecret reports whether the identifier name is random or ends in a number, as hunter2 does.
func resemblesSecret(name []byte) bool {
	return (isRandom(name) || match.IsDigit(rune(name[len(name)-1]))) && !isNumberedType(name)
}
