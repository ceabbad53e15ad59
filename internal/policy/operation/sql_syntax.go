package operation

import "strings"

var (
	// codeHeads are the statementHeads that rarely start a shell script or a program.
	codeHeads   = newWordSet("select insert update delete create alter drop truncate begin")
	objectKinds = newWordSet("table tables database schema view index sequence function procedure trigger type " +
		"user role extension constraint column policy owned keyspace tablespace domain event")
	// objectModifiers may precede the kind or the name of an object.
	objectModifiers = newWordSet("materialized temporary foreign external if exists concurrently only by")
	// objectOptions may follow the name in DROP and TRUNCATE.
	objectOptions = newWordSet(", ( @ cascade restrict restart continue purge sync partition")
	// deleteClauses may follow the table in DELETE.
	deleteClauses = newWordSet(", ) where using returning order limit join inner left output")
	// statementOpeners are the tokens after which a verb starts a statement, unlike in FOR UPDATE or DO UPDATE.
	statementOpeners = newWordSet("; ( ) begin analyze")
)

// maxHeadLength bounds the prefix of a command or program in which its first word is looked for.
const maxHeadLength = 1 << 10

// searchCodeAsSQL searches a command or a program that may be SQL.
func (s *Search) searchCodeAsSQL(text string) {
	if s.matcher.sql == nil {
		return
	}
	lexer := sqlLexer{rest: text[:min(len(text), maxHeadLength)]}
	if head, _ := lexer.readToken(); s.isDatabaseTool || codeHeads[strings.ToLower(head)] {
		s.searchSQLText(text, sqlOrProse)
	}
}

// isUnambiguousHead reports whether head and the next token start a statement, and cannot start a sentence.
func isUnambiguousHead(head string, lexer sqlLexer) bool {
	next, _ := lexer.readToken()
	return head == "alter" && next == "table" || head == "match" && next == "("
}

// A sqlCursor is a lexer with its current token.
type sqlCursor struct {
	lexer sqlLexer
	token string
}

func (c *sqlCursor) advanceToken() { c.token, _ = c.lexer.readToken() }

// skipToken advances if isExpected, and returns isExpected.
func (c *sqlCursor) skipToken(isExpected bool) bool {
	if isExpected {
		c.advanceToken()
	}
	return isExpected
}

func (c *sqlCursor) skipModifiers() {
	for objectModifiers[c.token] {
		c.advanceToken()
	}
}

func (c *sqlCursor) isAtEnd() bool { return c.token == tokenEnd || c.token == ";" }

// maxNameParts bounds the parts of a qualified name.
const maxNameParts = 4

// skipName skips a name, which may be quoted or qualified, and reports whether there was one.
func (c *sqlCursor) skipName() bool {
	for range maxNameParts {
		isName := c.token == tokenQuoted || c.token != tokenEnd && isWordRune(rune(c.token[0]), SQL)
		if !c.skipToken(isName) {
			return false
		}
		if !c.skipToken(c.token == ".") {
			break
		}
	}
	return true
}

// hasStatementSyntax reports whether the tokens after verb continue it as SQL does, unlike "drop zone broken".
// It is true for a verb whose syntax it does not know.
func hasStatementSyntax(verb string, lexer sqlLexer) bool {
	c := sqlCursor{lexer: lexer}
	c.advanceToken()
	switch verb {
	case "delete":
		return c.skipDeleteTarget()
	case "drop", "truncate":
		c.skipModifiers()
		hasKind := c.skipToken(c.token == "table" || verb == "drop" && objectKinds[c.token])
		c.skipModifiers()
		if verb == "drop" && !hasKind || !c.skipName() {
			return false
		}
		return c.isAtEnd() || objectOptions[c.token] || hasKind && (c.token == "on" || c.token == "with")
	}
	return true
}

// skipDeleteTarget skips "[alias] FROM table [[AS] alias]", and reports whether the end or a clause follows.
// With an alias it requires a clause, because "delete user from team" is a sentence too.
func (c *sqlCursor) skipDeleteTarget() bool {
	hasAlias := c.token != "from" && c.skipName()
	if !c.skipToken(c.token == "from") {
		return false
	}
	c.skipModifiers()
	if !c.skipName() {
		return false
	}
	if deleteClauses[c.token] || !hasAlias && c.isAtEnd() {
		return true
	}
	hasAS := c.skipToken(c.token == "as")
	return c.skipName() && (deleteClauses[c.token] || c.token == ";" || hasAS && c.isAtEnd())
}

// lacksWordInEveryDialect requires that the dialects agree, because a wrong one can read a clause as part of a string.
func (k *keyword) lacksWordInEveryDialect(dialects []sqlDialect, text string) bool {
	for _, dialect := range dialects {
		if !k.lacksWord(sqlLexer{dialect, text}) {
			return false
		}
	}
	return true
}

// lacksWord reports whether a statement starts with the verb of k, and has k.absentWord only in parentheses if at all.
func (k *keyword) lacksWord(lexer sqlLexer) bool {
	c := sqlCursor{lexer: lexer, token: ";"}
	for c.token != tokenEnd {
		canStart := statementOpeners[c.token]
		c.advanceToken()
		if canStart && c.token != tokenEnd && k.words[0].matches(c.token) && c.endsWithoutWord(k.absentWord) {
			return true
		}
	}
	return false
}

// endsWithoutWord advances from a verb to word or to the end of the statement, and reports whether it reached the end.
// An UPDATE counts only with an assignment, unlike UPDATE STATISTICS.
func (c *sqlCursor) endsWithoutWord(word string) bool {
	isComplete, hasSet, depth := c.token != "update", false, 0
	for c.advanceToken(); !c.isAtEnd() && (depth > 0 || c.token != ")"); c.advanceToken() {
		switch {
		case c.token == "(":
			depth++
		case c.token == ")":
			depth--
		case depth > 0:
		case c.token == word:
			return false
		case c.token == "set":
			hasSet = true
		case c.token == "=" && hasSet:
			isComplete = true
		}
	}
	return isComplete
}
