package detect

import (
	"bytes"
	"encoding/base64"

	"mcp-guardian/internal/dlp/match"
)

// confirmToken returns m, a token with a provider's prefix, unless it is an example or part of longer base64.
func (s *scanState) confirmToken(m span) span {
	after := s.getCharAt(m.End)
	if match.IsAlnum(after) || isOneOf(s.getCharBefore(m.Start), "+/") && isOneOf(after, "+/") &&
		s.skipWhile(m.End, isBase64)-m.End > 32 {
		return span{}
	}
	token := s.decodeSpan(m)
	body := token[max(len("AIza"), bytes.IndexAny(token[:len("glagent-")], "-_")+1):]
	if bytes.HasPrefix(token, []byte("ASIA")) && !bytes.ContainsFunc(body, match.IsDigit) {
		return span{}
	}
	return selectSpanIf(!isFiller(body) && !isPhrase(body), m)
}

// confirmPrefixedKey returns m, whose prefix is also an ordinary word, if it has a random part.
func (s *scanState) confirmPrefixedKey(m span) span {
	if match.IsAlnum(s.getCharAt(m.End)) || s.hasSuffixAt(m.Start, "cache-", "public-") {
		return span{}
	}
	_, body, _ := bytes.Cut(s.decodeSpan(m), []byte("-"))
	for part := range bytes.FieldsFuncSeq(body, func(r rune) bool { return r == '-' || r == '_' }) {
		if len(part) >= 20 && !isFiller(part) && (m.Len()-len(body) <= len("sk-") || !isWords(part)) ||
			len(part) >= 12 && isRandom(part) {
			return m
		}
	}
	return selectSpanIf(countClassTransitions(body) >= len(body)/4+2 && !isFiller(body) && bytes.ContainsFunc(body, isUpper), m)
}

func (s *scanState) confirmJWT(m span) span {
	parts := bytes.Split(s.decodeSpan(m), []byte("."))
	if len(parts) < 3 {
		return span{}
	}
	header, err := base64.RawURLEncoding.AppendDecode(nil, parts[0])
	if err != nil || !bytes.Contains(header, []byte(`"alg"`)) && !bytes.Contains(header, []byte(`"typ"`)) &&
		!bytes.HasPrefix(parts[1], []byte("eyJ")) ||
		!bytes.Contains(header, []byte(`"alg"`)) && len(parts[2]) < 16 {
		return span{}
	}
	if !bytes.Contains(header, []byte(`"enc"`)) { // a signed token has three parts, an encrypted one five
		m.End = s.AdvanceOffset(m.Start, len(parts[0])+len(parts[1])+len(parts[2])+2)
	}
	return m
}

// findAWSSecret returns the 40 characters of a secret key shortly after its name or key id m.
func (s *scanState) findAWSSecret(m span) span {
	const length, maxDistance = 40, 64
	for i := m.End; i < m.End+maxDistance && i < len(s.Raw); {
		run := span{Start: i, End: i}
		for n := 0; n <= length && isBase64(s.getCharAt(run.End)); n++ {
			_, run.End = s.DecodeRuneAt(run.End)
		}
		if key := s.decodeSpan(run); len(key) > length {
			break
		} else if len(key) == length && !isOneOf(s.getCharAt(run.End), "=-_") && bytes.ContainsFunc(key, isUpper) &&
			bytes.ContainsFunc(key, isLower) && !isWords(key) {
			return run
		}
		_, i = s.DecodeRuneAt(run.End)
	}
	return span{}
}

func (s *scanState) confirmBearerToken(m span) span {
	token := span{Start: s.skipWhile(s.AdvanceOffset(m.Start, len("bearer")), isBlank), End: m.End}
	token.End = s.skipCharsBackward(token.End, func(r rune) bool { return r == '.' })
	text := s.decodeSpan(token)
	if len(text) == 0 || isPlaceholder(text) || proseWords.has(text) ||
		bytes.HasSuffix(text, []byte("=")) && isWords(text[:len(text)-1]) {
		return span{}
	}
	if s.hasSuffixAt(s.skipCharsBackward(m.Start, func(r rune) bool { return isOneOf(r, " \"':=,[") }), "authorization") {
		return token
	}
	hasDigit := bytes.ContainsFunc(text, match.IsDigit)
	return selectSpanIf(len(text) >= 8 && hasDigit || len(text) >= 6 && hasDigit && isUpper(s.getCharAt(m.Start)) ||
		len(text) >= 20 && !isPhrase(text), token)
}

func isUserChar(r rune) bool { return match.IsAlnum(r) || isOneOf(r, "_.-") }

// findConnectionPassword finds the password that follows m in a URL, a command or a .pgpass line, or precedes it in a
// DSN.
func (s *scanState) findConnectionPassword(m span) span {
	var secret span
	switch first, next := s.DecodeRuneAt(m.Start); {
	case s.getCharAt(next) == ':':
		secret = s.findPgpassPassword(span{Start: next, End: m.End})
	case first == '@':
		start := s.skipCharsBackward(m.Start, func(r rune) bool { return !isSpace(r) && !isQuote(r) })
		colon := s.skipWhile(start, func(r rune) bool { return r != ':' && r != '@' })
		if _, isURL := s.consumePrefix(colon, "://"); colon < m.Start && s.getCharAt(colon) == ':' && !isURL {
			secret = span{Start: s.AdvanceOffset(colon, 1), End: m.Start}
		}
	case first == ' ':
		if secret = s.findShellWord(m.End); !isSecretLike(s.decodeSpan(secret)) && !s.hasSuffixAt(m.Start, "curl") {
			return span{}
		}
	case isOneOf(first, "?&;"): // the signature that is the key of an Azure storage account's URL
		secret = span{Start: m.End, End: s.skipAtMost(m.End, func(r rune) bool { return isBase64(r) || r == '=' })}
		return selectSpanIf(secret.Len() > 40 && s.getCharBefore(secret.End) == '=', secret)
	case isOneOf(first, "tT"):
		secret = s.readers.command.findSecureString(m)
	case isOneOf(first, ":j"):
		secret = s.findUserinfoPassword(m.End)
		s.userinfoEnd = secret.End
	default:
		secret = s.readers.command.findOptionPassword(m.Start)
	}
	return selectSpanIf(!secret.Empty() && !isTemplate(s.decodeSpan(secret)), secret)
}

// findUserinfoPassword returns the span from i to the last @ of a URL's authority. Passwords often contain an
// unescaped @, / or #, so only a port ends the search early.
func (s *scanState) findUserinfoPassword(i int) span {
	secret := span{Start: i}
	encoded := s.Raw[i-1] != ':' && s.Raw[i-1] != '/'
	if port := s.skipWhile(i, match.IsDigit); port > i && isOneOf(s.getCharAt(port), "/?#,;") &&
		(encoded || s.Raw[port] != '%') {
		return secret
	}
	for i < secret.Start+maxLookBack {
		r, next := s.DecodeRuneAt(i)
		if r != match.End && s.Raw[i] == '%' && !encoded {
			r = '%'
		}
		switch {
		case r == '@':
			secret.End = i
		case r == match.End || isSpace(r) || r == '"' || isCJK(r), r == '/' && s.hasSuffixAt(i, ":/"),
			secret.End > 0 && isOneOf(r, "?'),;<"):
			return secret
		case r == '/' && secret.End > 0 && !bytes.ContainsAny(s.Raw[secret.End:i], "#!$^*"):
			return secret
		}
		i = next
	}
	return secret
}
