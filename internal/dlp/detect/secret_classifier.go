package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/match"
)

// isVariableName reports whether key has no lower-case letter, like an environment variable, or is an option.
func isVariableName(key []byte) bool { return !bytes.ContainsFunc(key, isLower) || key[0] == '-' }

// isGeneratedValue is a more lenient isKeyMaterial: v may be shorter, have symbols, or have only one kind of character.
func isGeneratedValue(v []byte, quoted bool) bool {
	const minLength, minSingleWord = 12, 16
	if len(v) < minLength || bytes.ContainsAny(v, " \\") || isURL(v) || isPath(v) || isMember(v) || !quoted && isCall(v) {
		return false
	}
	var buf [maxKeyWords][]byte
	words, letters := splitWords(buf[:0], v), 0
	for _, word := range words {
		letters += len(word)
	}
	if len(words) == 1 {
		return len(v) >= minSingleWord && (isAllDigits(v) || hasConsonantRun(v))
	}
	return len(words) >= 4 && 3*letters < 10*len(words) && countClassTransitions(v) >= 3 ||
		isRandom(v) && !isPhrase(v) && !hasWords(words)
}

// isKeyMaterial reports whether v is random base64 or hex.
func isKeyMaterial(v []byte) bool {
	return len(v) >= 16 && isRandom(v) && !isPhrase(v) &&
		!bytes.ContainsFunc(v, func(r rune) bool { return !isBase64URL(r) && r != '=' })
}

// isHomonymKey reports whether key has another meaning with the value v: the working directory, a test result, an
// account source or a keyboard shortcut.
func isHomonymKey(key, v []byte) bool {
	switch string(bytes.TrimPrefix(key, []byte("OLD"))) {
	case "PWD", "pwd":
		return v[0] == '/' || string(v) == "dir" || len(v) > 2 && v[1] == ':' && v[2] == '\\'
	case "PASS", "Pass":
		return bytes.HasPrefix(v, []byte("Test")) || len(v) < 6 || !isSecretLike(v)
	case "passwd": // of nsswitch.conf
		return bytes.HasPrefix(v, []byte("files")) && isWords(v) || bytes.HasPrefix(v, []byte("compat")) && isWords(v)
	case "accesskey", "ACCESSKEY": // of HTML
		return len(v) == 1
	}
	return false
}

func (a *assignment) isHighConfidenceKey() bool { return a.role == password || a.role == credential }

// isQuotedSecret classifies the value v, which is in quotes or in a position that holds only data.
func (a *assignment) isQuotedSecret(key, v []byte) bool {
	switch {
	case isProse(v) && len(v) < maxClassifiedBytes, isKeyName(v, key), isTranslatedText(key, v),
		isVersionRange(v) && !bytes.ContainsFunc(key, isUpper):
		return false
	case a.syntax == proseSyntax:
		return a.isQuotedSecretInProse(key, v)
	case a.isHighConfidenceKey():
		return string(v) != "string" && (len(v) > 3 || v[0] > 0x7F || bytes.ContainsFunc(v, match.IsAlnum))
	}
	return couldBeToken(v) && (a.quotedKey || a.syntax == cellSyntax || isSecretLike(v) ||
		!bytes.ContainsFunc(key, isLower) || len(v) >= 6 && !bytes.ContainsFunc(key, isUpper))
}

func (a *assignment) isQuotedSecretInProse(key, v []byte) bool {
	inSentence := a.role == password && !a.quotedKey && !containsKeyWord(v, key) // in a sentence
	if bytes.ContainsAny(v, " /") {
		return len(v) >= 6 && inSentence && isSecretLike(v)
	}
	return len(v) >= 6 && (inSentence || isSecretLike(v))
}

// isVersionRange recognizes a dependency such as "registry-auth-token": "^5.0.1".
var isVersionRange = match.CompilePrefixTest(`(?:[~^]|>=)?\d{1,3}\.\d{1,3}\.\d{1,3}(?:-[a-z]+[.\d]*)?$`)

// couldBeToken returns false for a lexer's or a language model's token, a currency, a colour and a path.
func couldBeToken(v []byte) bool {
	if len(v) <= len("USDC") && (proseWords.has(v) || !bytes.ContainsFunc(v, func(r rune) bool { return !isUpper(r) })) {
		return false
	}
	return len(v) >= 3 && !bytes.ContainsAny(v, ` \(`) && v[0] != '#' && (v[0] != '/' || !isWords(v)) &&
		bytes.ContainsFunc(v, match.IsAlnum) && !typeWords.has(v)
}

// classifyHeaderValue adds the credentials in an Authorization header, or the values in a Cookie header.
func (c *classifier) classifyHeaderValue(a assignment, value span) bool {
	d := c.scanner.byRole[a.role]
	inToken := func(r rune) bool { return isBase64(r) || isOneOf(r, "=_-.~:%") }
	if c.hasSuffixAt(a.key.End, "cookie") {
		i := value.Start
		for i < value.End {
			name := c.skipWhile(i, isUserChar)
			start, named := c.consumePrefix(name, "=")
			token := span{Start: start, End: min(c.skipWhile(start, inToken), value.End)}
			if v := c.decodeSpan(token); named && len(v) >= 12 && isRandom(v) {
				c.addFinding(d, token)
			}
			if i, named = c.consumePrefix(token.End, "; "); !named {
				break
			}
		}
		if i-value.Start > maxRetry {
			c.valueEnd = max(c.valueEnd, i)
		}
		return true
	}
	start, scheme := c.consumeAnyPrefix(value.Start, "basic ", "token ", "apikey ", "api-key ", "bot ", "ssws ", "negotiate ", "ntlm ")
	token := span{Start: start, End: min(c.skipWhile(start, inToken), value.End)}
	v := c.decodeSpan(token)
	if token.Len() > maxRetry {
		c.valueEnd = max(c.valueEnd, token.End)
	}
	if len(v) < 8 || isPlaceholder(v) || isWords(v) ||
		!scheme && (!isRandom(v) || isOneOf(c.getCharAt(token.End), " (") || isMember(v)) {
		return false
	}
	c.addFinding(d, token)
	return true
}

// classifyByRules adds a finding for the first rule of a that accepts the value that starts at value.Start. A rule's
// regex may match beyond an unquoted value, which ends at the first space.
func (c *classifier) classifyByRules(a assignment, value span, quoted bool) bool {
	for _, rule := range a.rules {
		found := value
		if !rule.takesWholeValue() {
			found = rule.getPattern().FindMatchAt(&c.Text, value.Start)
			if found.Empty() || quoted && found.End > value.End || !c.isWholeNumber(found) {
				continue
			}
		} else if a.syntax == proseSyntax || !quoted && (a.syntax == codeSyntax || c.isCodeValue(value)) {
			continue
		}
		text := c.decodeSpan(span{Start: found.Start, End: min(found.End, found.Start+maxClassifiedBytes)})
		if !isPlaceholder(text) && (rule.validate == nil || rule.validate(text)) {
			c.addFinding(rule.detector, found)
			return true
		}
	}
	return false
}

// isCodeValue reports whether the unquoted value is a type or an expression.
func (c *classifier) isCodeValue(value span) bool {
	text := c.decodeSpan(span{Start: value.Start, End: min(value.End, value.Start+maxClassifiedBytes)})
	return typeWords.has(text) || isExpression(text) || isMember(text)
}
