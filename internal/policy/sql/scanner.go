package sql

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd       tokenKind = iota
	tokenWord                // a keyword or an unquoted name
	tokenName                // a quoted name
	tokenString              // a string literal
	tokenValue               // a number or a variable
	tokenSymbol              // one character of punctuation or of an operator
	tokenInvalid             // a syntax error in every database of the dialect
	tokenAmbiguous           // text that databases, versions or parsers split differently
)

type token struct {
	text  string // with its quotes
	start int32  // byte offset
	depth int16  // the number of enclosing parentheses; set by checkBounds
	kind  tokenKind
}

func (t token) getEnd() int { return int(t.start) + len(t.text) }

func (t token) isSymbol(symbol byte) bool { return t.kind == tokenSymbol && t.text[0] == symbol }

// isWord reports whether t is keyword, which is in upper case.
func (t token) isWord(keyword string) bool {
	return t.kind == tokenWord && len(t.text) == len(keyword) && strings.EqualFold(t.text, keyword)
}

// A scanner finds where strings, quoted names and comments end. It knows no grammar. It runs before the parsers,
// because they neither bound their own cost nor report text that another session mode would split differently.
type scanner struct {
	dialect        Dialect
	escapingQuotes string // the quotes inside which a backslash escapes
	text, rest     string
	previous       token
}

// scanTokens returns the tokens of text, and the kind of the token that stopped it: tokenEnd, tokenInvalid or
// tokenAmbiguous. Exceeding maxTokens is tokenAmbiguous.
func scanTokens(dialect Dialect, escapingQuotes, text string) ([]token, tokenKind) {
	s := scanner{dialect: dialect, escapingQuotes: escapingQuotes, text: text, rest: text}
	tokens := make([]token, 0, min(len(text)/3+4, 4096))
	for len(tokens) <= maxTokens {
		s.previous = s.readToken()
		if kind := s.previous.kind; kind == tokenEnd || kind >= tokenInvalid {
			return tokens, kind
		}
		tokens = append(tokens, s.previous)
	}
	return tokens, tokenAmbiguous
}

func (s *scanner) readToken() token {
	if !s.skipSpaceAndComments() {
		return token{kind: tokenAmbiguous}
	}
	if s.rest == "" {
		return token{}
	}
	switch c := s.rest[0]; {
	case s.isAtNumber():
		return s.readNumber()
	case c == '$' || c == '@' || c == ':' || c == '#':
		return s.readVariable()
	case isWordByte(c):
		return s.readWord()
	case c == '\'':
		return s.readQuotedToken(tokenString, 0, c, strings.Contains(s.escapingQuotes, "'"))
	case c == '"':
		return s.readQuotedToken(tokenName, 0, c, strings.Contains(s.escapingQuotes, `"`))
	default:
		return s.readPunctuation(c)
	}
}

func (s *scanner) readPunctuation(c byte) token {
	switch {
	case c == '`' && (s.dialect == MySQL || s.dialect == SQLite):
		return s.readQuotedToken(tokenName, 0, c, false)
	case c == '[' && s.dialect == SQLite:
		return s.readDelimitedToken(tokenName, 1, "]")
	case c == '[' && s.dialect == SQLServer:
		return s.readQuotedToken(tokenName, 0, ']', false)
	case c == '\\' && !strings.HasPrefix(s.rest, `\N`): // \N is NULL in MySQL
		return token{kind: tokenInvalid}
	case c < ' ' || c == '\\' || c == '`' || c == 0x7F:
		return token{kind: tokenAmbiguous}
	}
	return s.takeToken(tokenSymbol, 1)
}

func (s *scanner) takeToken(kind tokenKind, length int) token {
	t := token{kind: kind, text: s.rest[:length], start: int32(len(s.text) - len(s.rest))} //nolint:gosec // maxTextSize
	s.rest = s.rest[length:]
	return t
}

// skipSpaceAndComments returns false if databases disagree on where a comment ends or whether it is code.
func (s *scanner) skipSpaceAndComments() bool {
	for {
		switch s.rest = s.rest[countPrefix(s.rest, isSpace):]; {
		case s.rest == "" || s.rest[0] != '/' && s.rest[0] != '-' && s.rest[0] != '#':
			return true
		case strings.HasPrefix(s.rest, "/*"):
			if !s.skipBlockComment() {
				return false
			}
		case s.isAtLineComment():
			var comment string
			comment, s.rest, _ = strings.Cut(s.rest, "\n")
			if strings.Contains(strings.TrimRight(comment, "\r"), "\r") {
				return false // only some databases end a comment at a lone CR
			}
		default:
			return true
		}
	}
}

func (s *scanner) isAtLineComment() bool {
	after, hasDashes := strings.CutPrefix(s.rest, "--")
	if s.dialect != MySQL {
		return hasDashes
	}
	return s.rest[0] == '#' || hasDashes && (after == "" || after[0] <= ' ' || after[0] == 0x7F)
}

func (s *scanner) skipBlockComment() bool {
	body := s.rest[2:]
	for i, depth := 0, 1; i+1 < len(body); i++ {
		switch pair := body[i : i+2]; {
		case pair == "/*" && (s.dialect == Postgres || s.dialect == SQLServer):
			depth, i = depth+1, i+1
		case pair == "*/" && depth > 1:
			depth, i = depth-1, i+1
		case pair == "*/":
			s.rest = body[i+2:]
			return s.dialect != MySQL || !isExecutableComment(body[:i])
		}
	}
	return false
}

// isExecutableComment reports whether comment is code to MySQL, MariaDB or TiDB, or is an optimizer hint whose quotes
// could hide its end.
func isExecutableComment(comment string) bool {
	return strings.HasPrefix(comment, "!") || strings.HasPrefix(comment, "M!") || strings.HasPrefix(comment, "T!") ||
		strings.HasPrefix(comment, "+") && strings.ContainsAny(comment, "'\"`")
}

// readQuotedToken reads a token whose opening quote follows prefixLength bytes. A doubled closing quote is part of it.
func (s *scanner) readQuotedToken(kind tokenKind, prefixLength int, closing byte, hasEscapes bool) token {
	for i := prefixLength + 1; i < len(s.rest); i++ {
		switch c := s.rest[i]; {
		case c == '\\' && hasEscapes, c == closing && i+1 < len(s.rest) && s.rest[i+1] == closing:
			i++
		case c == closing:
			return s.takeToken(kind, i+1)
		}
	}
	return token{kind: tokenInvalid}
}

// readDelimitedToken reads a token that starts with openingLength bytes and ends with closing.
func (s *scanner) readDelimitedToken(kind tokenKind, openingLength int, closing string) token {
	index := strings.Index(s.rest[openingLength:], closing)
	if index < 0 {
		return token{kind: tokenInvalid}
	}
	return s.takeToken(kind, openingLength+index+len(closing))
}

func (s *scanner) isAtNumber() bool {
	if s.rest[0] != '.' {
		return isDigit(s.rest[0])
	}
	// MySQL reads shop.2024_orders as a qualified name.
	followsName := (s.previous.kind == tokenWord || s.previous.kind == tokenName) &&
		s.previous.getEnd() == len(s.text)-len(s.rest)
	return len(s.rest) > 1 && isDigit(s.rest[1]) && (s.dialect != MySQL || !followsName)
}

func (s *scanner) readNumber() token {
	text := s.rest
	rest := text[countPrefix(text, isDigit):]
	isHex := len(text) > 2 && text[0] == '0' && text[1]|0x20 == 'x'
	if s.dialect == MySQL && !isHex && countWordBytes(rest) > 0 && rest[0]|0x20 != 'e' {
		return s.readWord() // a name may start with digits
	}
	rest = rest[countPrefix(rest, func(c byte) bool { return isDigit(c) || c == '.' || c == '_' }):]
	if isHex {
		rest = strings.TrimLeft(text[2:], "0123456789abcdefABCDEF")
	} else if rest != "" && rest[0]|0x20 == 'e' {
		exponent := strings.TrimPrefix(strings.TrimPrefix(rest[1:], "+"), "-")
		if exponent != "" && isDigit(exponent[0]) {
			rest = exponent[countPrefix(exponent, isDigit):]
		}
	}
	if countWordBytes(rest) > 0 {
		return token{kind: tokenAmbiguous} // 1INTO is one token to some versions and two to others
	}
	return s.takeToken(tokenValue, len(text)-len(rest))
}

// readVariable reads a token that starts with one of $ @ : #.
func (s *scanner) readVariable() token {
	sigil, length := s.rest[0], 1+countWordBytes(s.rest[1:])
	tagLength := strings.IndexByte(s.rest[1:length], '$')
	switch {
	case s.dialect == SQLite:
		if strings.HasPrefix(s.rest[length:], "(") || strings.HasPrefix(s.rest[length:], "::") {
			return token{kind: tokenAmbiguous} // $a(...) is one variable, whatever it contains
		}
		return s.takeToken(tokenValue, length)
	case sigil == '@' && s.dialect == MySQL:
		for strings.HasPrefix(s.rest[length:], ".") { // @a. is a whole name, so a keyword can follow it
			length += 1 + countWordBytes(s.rest[length+1:])
		}
		return s.takeToken(tokenValue, length)
	case s.dialect == SQLServer && (sigil == '@' || sigil == '#'):
		return s.takeToken(tokenValue, length)
	case sigil != '$' || length > 1 && isDigit(s.rest[1]) && s.dialect == Postgres:
		return s.takeToken(tokenSymbol, 1)
	case tagLength >= 0 && s.dialect == Postgres:
		return s.readDelimitedToken(tokenString, tagLength+2, s.rest[:tagLength+2])
	}
	return token{kind: tokenAmbiguous}
}

func (s *scanner) readWord() token {
	length := countWordBytes(s.rest)
	word, after := s.rest[:length], s.rest[length:]
	switch {
	case !isASCII(word) && strings.ContainsFunc(word, s.isAmbiguousRune):
		return token{kind: tokenAmbiguous}
	case s.dialect != Postgres || length > 1:
	case word[0]|0x20 == 'u' && strings.HasPrefix(after, `&"`):
		return token{kind: tokenAmbiguous} // a name that is spelled with escapes
	case word[0]|0x20 == 'e' && strings.HasPrefix(after, "'"):
		t := s.readQuotedToken(tokenString, 1, '\'', true)
		if t.kind == tokenString && (!s.skipSpaceAndComments() || strings.HasPrefix(s.rest, "'")) {
			return token{kind: tokenAmbiguous} // its escapes continue in the next string
		}
		return t
	}
	return s.takeToken(tokenWord, length)
}

// isAmbiguousRune reports whether a database could read r as white space in an unquoted name.
func (s *scanner) isAmbiguousRune(r rune) bool {
	return r >= utf8.RuneSelf && !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) &&
		(s.dialect == SQLServer || !unicode.In(r, unicode.Punct, unicode.Symbol, unicode.Number))
}

func countWordBytes(text string) int { return countPrefix(text, isWordByte) }

// countPrefix returns the number of leading bytes of text that satisfy predicate.
func countPrefix(text string, predicate func(byte) bool) (count int) {
	for count < len(text) && predicate(text[count]) {
		count++
	}
	return count
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == '\f' }

func isWordByte(c byte) bool { return wordBytes[c] }

var wordBytes = func() (table [256]bool) {
	for c := range table {
		table[c] = 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(byte(c)) || c == '_' || c == '$' || c >= utf8.RuneSelf
	}
	return table
}()

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
