package operation

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// A sqlDialect says where a database ends strings and comments.
type sqlDialect struct {
	backslashEscapes, hashComments, executableComments bool // MySQL
	nestedComments, dollarQuotes                       bool // PostgreSQL
	bracketNames                                       bool // SQLite and SQL Server
}

var sqlDialects = []sqlDialect{
	{nestedComments: true, dollarQuotes: true},
	{backslashEscapes: true, hashComments: true, executableComments: true},
	{bracketNames: true},
}

// The tokens that are not words or punctuation.
const (
	tokenEnd    = ""
	tokenQuoted = `"`
)

var (
	// statementHeads are the words that tell a statement from the text of a search.
	statementHeads = newWordSet("select with insert update delete merge replace create alter drop truncate grant revoke " +
		"begin start commit do explain set use declare exec execute call if match")
	// nameContexts are the tokens after which a word is a column or an alias.
	nameContexts = newWordSet(". @ : select by where and or")
	// clauseWords follow a keyword that removes no data, as in ON DELETE CASCADE, GRANT DELETE ON and DROP NOT NULL.
	clauseWords = newWordSet("on or as and is in to do using cascade restrict set no not default " +
		"asc desc where order group limit")
)

// A sqlMode says what else a text that is searched as SQL may be.
type sqlMode uint8

const (
	sqlOnly    sqlMode = iota
	sqlOrOther         // such as a file name: a statement must start with a word of statementHeads
	sqlOrProse         // or code: a statement must also pass hasStatementSyntax
)

// searchSQLText searches text as each dialect would split it.
func (s *Search) searchSQLText(text string, mode sqlMode) {
	if s.matcher.sql == nil || !s.chargeScan(len(text)) {
		return
	}
	dialects := sqlDialects
	if !strings.ContainsAny(text, `\#$[`) && !strings.Contains(text, "/*") {
		dialects = dialects[:1]
	}
	text = strings.ToLower(text)
	for _, dialect := range dialects {
		s.searchStatements(sqlLexer{dialect, text}, mode)
	}
	for i := range s.matcher.sql {
		if k := &s.matcher.sql[i]; k.absentWord != "" && k.lacksWordInEveryDialect(dialects, text) {
			s.reportKeyword(k)
		}
	}
}

func (s *Search) searchStatements(lexer sqlLexer, mode sqlMode) {
	previous, isStatement, mayBeProse := ";", false, false
	for token := s.readSQLToken(&lexer); token != tokenEnd; token = s.readSQLToken(&lexer) {
		if previous == ";" {
			isStatement = mode == sqlOnly || statementHeads[token]
			mayBeProse = mode == sqlOrProse && isStatement && !isUnambiguousHead(token, lexer)
		}
		for i := range s.matcher.sql {
			k := &s.matcher.sql[i]
			isMatch := isStatement && k.absentWord == "" && k.words[0].matches(token) && !nameContexts[previous]
			if isMatch && k.continuesIn(lexer, token) && (!mayBeProse || hasStatementSyntax(token, lexer)) {
				s.reportKeyword(k)
			}
		}
		previous = token
	}
}

// readSQLToken returns the next token. It searches a dollar-quoted string, which DO executes.
func (s *Search) readSQLToken(lexer *sqlLexer) string {
	token, body := lexer.readToken()
	if body != "" {
		s.searchStatements(sqlLexer{sqlDialect{nestedComments: true}, body}, sqlOrOther)
	}
	return token
}

// continuesIn reports whether the tokens after first complete k, and use it as a statement and not as a name.
func (k *keyword) continuesIn(lexer sqlLexer, first string) bool {
	for _, word := range k.words[1:] {
		if token, _ := lexer.readToken(); !word.matches(token) {
			return false
		}
	}
	if len(k.words) > 1 {
		return true
	}
	next, _ := lexer.readToken()
	if next == "from" {
		return first == "delete"
	}
	return next == tokenQuoted || next != tokenEnd && isWordRune(rune(next[0]), SQL) && !clauseWords[next]
}

// A sqlLexer splits lower-case SQL into words, quoted texts and single punctuation characters.
type sqlLexer struct {
	sqlDialect
	rest string
}

// readToken returns the next token, and the body of a dollar-quoted string.
func (l *sqlLexer) readToken() (token, body string) {
	l.skipSpaceAndComments()
	if l.rest == "" {
		return tokenEnd, ""
	}
	length := 1
	switch c := l.rest[0]; {
	case c == '\'' || c == '"' || c == '`':
		l.skipQuotedText(c, l.backslashEscapes && c != '`')
		return tokenQuoted, ""
	case c == '[' && l.bracketNames:
		l.skipQuotedText(']', false)
		return tokenQuoted, ""
	case c == '$' && l.dollarQuotes:
		tagEnd := 1 + getWordLength(l.rest[1:])
		if strings.HasPrefix(l.rest[tagEnd:], "$") {
			body, l.rest, _ = strings.Cut(l.rest[tagEnd+1:], l.rest[:tagEnd+1])
			return tokenQuoted, body
		}
	case isWordRune(rune(c), SQL):
		length = getWordLength(l.rest)
	}
	token, l.rest = l.rest[:length], l.rest[length:]
	return token, ""
}

func getWordLength(text string) int {
	end := strings.IndexFunc(text, func(r rune) bool { return !isWordRune(r, SQL) || r >= utf8.RuneSelf && isBlank(r) })
	if end < 0 {
		return len(text)
	}
	return end
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }

func (l *sqlLexer) skipSpaceAndComments() {
	for {
		l.rest = strings.TrimLeftFunc(l.rest, isBlank)
		switch {
		case strings.HasPrefix(l.rest, "--"), l.hashComments && strings.HasPrefix(l.rest, "#"):
			end := strings.IndexAny(l.rest, "\r\n")
			if end < 0 {
				end = len(l.rest)
			}
			l.rest = l.rest[end:]
		case l.executableComments && strings.HasPrefix(l.rest, "/*!"):
			l.rest = strings.TrimLeft(l.rest[len("/*!"):], "0123456789")
		case l.executableComments && strings.HasPrefix(l.rest, "*/"):
			l.rest = l.rest[len("*/"):]
		case strings.HasPrefix(l.rest, "/*"):
			l.skipBlockComment()
		default:
			return
		}
	}
}

func (l *sqlLexer) skipBlockComment() {
	l.rest = l.rest[len("/*"):]
	for depth := 1; depth > 0 && l.rest != ""; {
		length := 2
		switch {
		case strings.HasPrefix(l.rest, "*/"):
			depth--
		case l.nestedComments && strings.HasPrefix(l.rest, "/*"):
			depth++
		default:
			length = 1
		}
		l.rest = l.rest[length:]
	}
}

// skipQuotedText removes the quoted text that rest starts with. A doubled quote reads as two adjacent texts.
func (l *sqlLexer) skipQuotedText(closing byte, backslashEscapes bool) {
	i := 1
	for i < len(l.rest) && l.rest[i] != closing {
		if backslashEscapes && l.rest[i] == '\\' {
			i++
		}
		i++
	}
	l.rest = l.rest[min(i+1, len(l.rest)):]
}
