package sql

import (
	"context"
	"reflect"
	"strings"
	"unicode/utf16"

	ts "github.com/sqlc-dev/teesql/ast"
	"github.com/sqlc-dev/teesql/parser"
)

// The T-SQL parser skips tokens that it does not expect, and T-SQL needs no semicolon between statements. So the parser
// receives only queries, and its result is checked against the tokens.
var (
	// sqlServerReserved are the reserved words of a query. None can be an unquoted name.
	sqlServerReserved = newSet(`ALL AND ANY AS ASC BETWEEN BY CASE COALESCE COLLATE CONVERT CROSS CURRENT CURRENT_DATE
		CURRENT_TIMESTAMP CURRENT_USER DEFAULT DELETE DESC DISTINCT ELSE END ESCAPE EXCEPT EXISTS FETCH FOR FROM FULL
		GROUP HAVING HOLDLOCK IN INNER INSERT INTERSECT INTO IS JOIN LEFT LIKE MERGE NOT NULL NULLIF ON OR ORDER OUTER
		OVER PERCENT RIGHT SELECT SESSION_USER SET SOME SYSTEM_USER THEN TOP TRY_CONVERT UNION UPDATE USER VALUES WHEN
		WHERE WITH`)
	// sqlServerUnsupported are the reserved words that start another statement or a construct that is not converted.
	sqlServerUnsupported = newSet(`ADD ALTER AUTHORIZATION BACKUP BEGIN BREAK BROWSE BULK CHECKPOINT CLOSE COMMIT COMPUTE
		CONTAINS CONTAINSTABLE CONTINUE CREATE CURSOR DATABASE DBCC DEALLOCATE DECLARE DENY DISK DROP DUMP EXEC EXECUTE
		EXTERNAL FREETEXT FREETEXTTABLE GO GOTO GRANT IDENTITY IDENTITYCOL IF INDEX KILL LINENO LOAD OF OPEN OPENDATASOURCE
		OPENQUERY OPENROWSET OPENXML OPTION PIVOT PRINT PROC PROCEDURE RAISERROR READTEXT RECONFIGURE RESTORE RETURN REVERT
		REVOKE ROLLBACK ROWCOUNT ROWGUIDCOL SAVE SETUSER SHUTDOWN STATISTICS TABLE TABLESAMPLE TRAN TRANSACTION TRIGGER
		TRUNCATE UNPIVOT UPDATETEXT USE WAITFOR WHILE WRITETEXT`)
	// sqlServerKeywords are the unreserved words that the syntax tree holds as something other than an identifier.
	sqlServerKeywords = newSet(`APPLY AT AUTO CAST CUBE FIRST FOLLOWING GROUPING IIF INCLUDE_NULL_VALUES JSON MATCHED MAX N
		NEXT NOLOCK OFFSET ONLY OPENJSON OUTPUT PARTITION PATH PRECEDING RANGE READUNCOMMITTED ROLLUP ROOT ROW ROWS SETS
		SOURCE TARGET TIES TIME TRY_CAST UNBOUNDED USING VALUE WINDOW WITHIN WITHOUT_ARRAY_WRAPPER XML ZONE`)
	sqlServerLockHints = newSet("HOLDLOCK PAGLOCK REPEATABLEREAD SERIALIZABLE TABLOCK TABLOCKX UPDLOCK XLOCK")
)

func parseSQLServer(r *textInterpretation) ([]statement, error) {
	if !isSupportedSQLServerText(r.tokens) {
		return nil, errUnsupported
	}
	text := r.blankComments()
	script, err := parser.Parse(context.Background(), strings.NewReader(text))
	if err != nil {
		return nil, errSyntax
	}
	identifiers := indexSQLServerTree(script, text, len(r.tokens))
	for i, t := range r.tokens {
		if t.kind != tokenWord && t.kind != tokenName {
			continue
		}
		isIdentifier, isReserved := identifiers[int(t.start)], sqlServerReserved.hasKeyword(r.tokens, i)
		isSkipped := !isIdentifier && !isReserved && !sqlServerKeywords.hasKeyword(r.tokens, i) &&
			!sqlServerLockHints.hasKeyword(r.tokens, i)
		if isSkipped || isIdentifier && isReserved && !isCallableReserved(r.tokens, i) {
			return nil, errUnsupported
		}
	}
	var statements []statement
	for _, batch := range script.Batches {
		for _, node := range batch.Statements {
			span := getSpan(node)
			statements = append(statements, statement{node: node, start: span.StartOffset})
			next := getToken(r.tokens, findToken(r.tokens, span.EndOffset()))
			if kind, _ := classifyStatement([]token{next}); next.kind != tokenEnd && !next.isSymbol(';') && !queryKinds[kind] {
				return nil, errUnsupported
			}
		}
	}
	return statements, nil
}

// isCallableReserved reports whether tokens[index] is a reserved word that the parser stores as a function's name.
func isCallableReserved(tokens []token, index int) bool {
	switch getKeyword(tokens, index) {
	case "LEFT", "RIGHT", "COALESCE", "NULLIF":
		return getToken(tokens, index+1).isSymbol('(')
	}
	return false
}

// sqlServerSymbols are the punctuation and operators of the supported statements.
var sqlServerSymbols = "(),;.+-*/%&|^~=<>!"

func isSupportedSQLServerText(tokens []token) bool {
	for i, t := range tokens {
		if t.kind == tokenSymbol && !strings.Contains(sqlServerSymbols, t.text) ||
			t.kind == tokenWord && sqlServerUnsupported[strings.ToUpper(t.text)] {
			return false
		}
		if (i == 0 || tokens[i-1].isSymbol(';')) && !t.isSymbol(';') && !t.isSymbol('(') &&
			(t.depth > 0 || !queryKinds[lookupKind(getKeyword(tokens, i))]) {
			return false
		}
	}
	return true
}

func getSpan(node any) *ts.Fragment { return node.(interface{ Frag() *ts.Fragment }).Frag() }

// indexSQLServerTree converts the spans in script from UTF-16 units to bytes of text, and returns the offsets of its
// identifiers. tokenCount only sizes its maps.
func indexSQLServerTree(script *ts.Script, text string, tokenCount int) map[int]bool {
	var byteOffsets []int
	if !isASCII(text) {
		for offset, r := range text {
			for range utf16.RuneLen(r) {
				byteOffsets = append(byteOffsets, offset)
			}
		}
		byteOffsets = append(byteOffsets, len(text))
	}
	identifiers, visited := make(map[int]bool, tokenCount/2), make(map[any]bool, 3*tokenCount/2)
	var visit func(node any)
	visit = func(node any) {
		value := reflect.ValueOf(node)
		if value.IsNil() || visited[node] {
			return
		}
		visited[node] = true
		span := getSpan(node)
		if byteOffsets != nil && span.HasSpan() {
			start, end := byteOffsets[span.StartOffset], byteOffsets[span.EndOffset()]
			span.StartOffset, span.FragmentLength = start, end-start
		}
		switch node.(type) {
		case *ts.Identifier, *ts.IdentifierLiteral:
			identifiers[span.StartOffset] = identifiers[span.StartOffset] || span.HasSpan()
		}
		getLayout(value.Type().Elem()).visitChildren(value.Elem(), nil, visit)
	}
	visit(script)
	return identifiers
}

// addSQLServerKeywordKinds adds the kinds whose reserved words are in the current statement, in case the parser
// skipped one.
func addSQLServerKeywordKinds(b *treeBuilder) {
	tokens := b.statement.tokens
	for i := range tokens {
		switch {
		case sqlServerLockHints.hasKeyword(tokens, i):
			b.facts.statements.addItem(kindLock)
		case !sqlServerReserved.hasKeyword(tokens, i):
		case isKeyword(tokens, i, kindMerge) && isKeyword(tokens, i+1, "JOIN"):
		case isKeyword(tokens, i, "INTO") && b.statement.kind == kindSelect && !isKeyword(tokens, i-1, kindInsert) &&
			!isKeyword(tokens, i-1, kindMerge):
			b.facts.statements.addItem(kindSelectInto)
		case queryKinds.hasKeyword(tokens, i): // REPLACE is not reserved
			b.facts.statements.addItem(getKeyword(tokens, i))
		}
	}
}
