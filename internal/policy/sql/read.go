package sql

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

// A dialectParser connects a dialect's parser to the common tree.
type dialectParser struct {
	// readings lists the session modes, each as the quotes inside which a backslash escapes. The first is the default.
	readings []string
	// parse returns the statements of the text with their node and start set.
	parse func(*textInterpretation) ([]statement, error)
	// convert adds node to the common tree. It returns false for a node that has no meaning besides its children.
	convert func(b *treeBuilder, node any) bool
	// plainNodes are the type names for which convert may return false in a query.
	plainNodes nameSet
	// findLimit returns the row limit of a statement that is in queryKinds.
	findLimit func(*treeBuilder, *statement) rowLimit
}

var frontends = map[Dialect]*dialectParser{
	Postgres:  {[]string{"", "'"}, parsePostgres, convertPostgres, postgresPlainNodes, findPostgresLimit},
	MySQL:     {[]string{`'"`, "'", ""}, parseMySQL, convertMySQL, mysqlPlainNodes, findMySQLLimit},
	SQLite:    {[]string{""}, parseSQLite, convertSQLite, sqlitePlainNodes, findSQLiteLimit},
	SQLServer: {[]string{""}, parseSQLServer, convertSQLServer, sqlServerPlainNodes, findSQLServerLimit},
}

// A textInterpretation is a text as one session mode splits it.
type textInterpretation struct {
	dialect        Dialect
	escapingQuotes string
	text           string
	tokens         []token
}

// A statement is one top-level statement of a reading.
type statement struct {
	node                any // the parser's syntax tree
	start               int // a byte offset after the previous statement, at or before the first token
	tokens              []token
	kind, effectiveKind string // see classifyStatement
	root                query
	limit               rowLimit
}

var (
	errSyntax      = errors.New("syntax error")
	errUnsupported = errors.New("the text exceeds a bound or is outside the supported grammar")
)

// readStatements adds the facts of text under each session mode. It returns the statements of the default mode, and
// whether another mode splits text differently into valid SQL.
func (f *Facts) readStatements(dialect Dialect, text string) (statements []statement, isAmbiguous bool) {
	front := frontends[dialect]
	if front == nil || len(text) > maxTextSize || strings.Contains(text, "\x00") || !utf8.ValidString(text) {
		f.MarkUnreadable()
		return nil, false
	}
	tokens, last := scanTokens(dialect, front.readings[0], text)
	err := errSyntax
	if last == tokenEnd {
		statements, err = f.addReading(front, &textInterpretation{dialect, front.readings[0], text, tokens})
	}
	if err != nil {
		f.addUnparsedKinds(tokens)
		return nil, false
	}
	count := len(statements)
	if strings.Contains(text, `\'`) || strings.Contains(text, `\"`) {
		for _, quotes := range front.readings[1:] {
			otherCount := f.addOtherReading(front, &textInterpretation{dialect: dialect, escapingQuotes: quotes, text: text}, tokens)
			count, isAmbiguous = max(count, otherCount), isAmbiguous || otherCount > 0
		}
	}
	f.statementCount += count
	return statements, isAmbiguous
}

// addOtherReading adds the facts of the statements that a non-default session mode would run, and returns their
// number. It returns 0 if that mode yields defaultTokens too.
func (f *Facts) addOtherReading(front *dialectParser, r *textInterpretation, defaultTokens []token) int {
	var last tokenKind
	r.tokens, last = scanTokens(r.dialect, r.escapingQuotes, r.text)
	isSameToken := func(a, b token) bool { return a.start == b.start && len(a.text) == len(b.text) }
	switch last {
	case tokenAmbiguous:
		f.addUnparsedKinds(r.tokens)
		return 0
	case tokenInvalid:
		// The statements before the invalid one may still run.
		for len(r.tokens) > 0 && !r.tokens[len(r.tokens)-1].isSymbol(';') {
			r.tokens = r.tokens[:len(r.tokens)-1]
		}
	}
	if len(r.tokens) <= len(defaultTokens) && slices.EqualFunc(r.tokens, defaultTokens[:len(r.tokens)], isSameToken) &&
		(last == tokenInvalid || len(r.tokens) == len(defaultTokens)) {
		return 0
	}
	if len(r.tokens) == 0 {
		return 0
	}
	r.text = r.text[:r.tokens[len(r.tokens)-1].getEnd()]
	statements, err := f.addReading(front, r)
	// Only the PostgreSQL parser has the database's exact grammar, so only its error proves that nothing runs.
	isSingle := !slices.ContainsFunc(r.tokens[:len(r.tokens)-1], func(t token) bool { return t.isSymbol(';') })
	if err != nil && (r.dialect != Postgres || !errors.Is(err, errSyntax) || !isSingle) {
		f.addUnparsedKinds(r.tokens)
	}
	return len(statements)
}

// addReading parses r and adds the facts of its statements.
func (f *Facts) addReading(front *dialectParser, r *textInterpretation) (statements []statement, err error) {
	if !checkBounds(r.dialect, r.tokens) {
		return nil, errUnsupported
	}
	defer func() {
		if recover() != nil { // a parser's defect, or stepCounter
			statements, err = nil, errUnsupported
		}
	}()
	statements, err = front.parse(r)
	if err != nil {
		return nil, err
	}
	if !assignTokens(statements, r.tokens) {
		return nil, errUnsupported
	}
	b := &treeBuilder{textInterpretation: r, dialectParser: front, facts: f}
	for i := range statements {
		b.addStatement(&statements[i])
	}
	return statements, nil
}

// assignTokens gives each statement its tokens, without the final semicolons. It reports whether each token belongs to
// a statement and each statement has a token.
func assignTokens(statements []statement, tokens []token) bool {
	end := len(tokens)
	for i := len(statements) - 1; i >= 0; i-- {
		start := findToken(tokens[:end], statements[i].start)
		statements[i].tokens, end = trimSemicolons(tokens[start:end]), start
		if len(statements[i].tokens) == 0 {
			return false
		}
	}
	return len(trimSemicolons(tokens[:end])) == 0
}

func trimSemicolons(tokens []token) []token {
	for getToken(tokens, 0).isSymbol(';') {
		tokens = tokens[1:]
	}
	for getToken(tokens, len(tokens)-1).isSymbol(';') {
		tokens = tokens[:len(tokens)-1]
	}
	return tokens
}

// findToken returns the index of the first token that starts at or after offset.
func findToken(tokens []token, offset int) int {
	index, _ := slices.BinarySearchFunc(tokens, offset, func(t token, offset int) int { return int(t.start) - offset })
	return index
}

// blankComments returns the text with its comments replaced by spaces, so that a parser cannot read them differently
// from the scanner. Offsets are unchanged.
func (r *textInterpretation) blankComments() string {
	if !strings.ContainsAny(r.text, "/-#\f") {
		return r.text
	}
	blanked := slices.Repeat([]byte{' '}, len(r.text))
	for _, t := range r.tokens {
		copy(blanked[t.start:], t.text)
	}
	return string(blanked)
}
