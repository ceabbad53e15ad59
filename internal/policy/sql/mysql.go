package sql

import (
	"slices"
	"strings"
	"sync"

	my "github.com/sqlc-dev/marino/ast"
	"github.com/sqlc-dev/marino/mysql"
	"github.com/sqlc-dev/marino/parser"
	"github.com/sqlc-dev/marino/types"
)

var mysqlPlainNodes = newSet(`BetweenExpr BinaryOperationExpr WhenClause CaseExpr SubqueryExpr CompareSubqueryExpr
	ColumnNameExpr DefaultExpr ExistsSubqueryExpr PatternInExpr IsNullExpr IsTruthExpr PatternLikeOrIlikeExpr
	ParenthesesExpr PositionExpr PatternRegexpExpr RowExpr UnaryOperationExpr ValuesExpr VariableExpr MatchAgainst
	SetCollationExpr FuncCastExpr TrimDirectionExpr TimeUnitExpr GetFormatSelectorExpr JSONOnResponse JSONTableColumn
	JSONTableExpr OnCondition FieldList TableRefsClause ByItem GroupByClause HavingClause OrderByClause Assignment Limit
	WindowSpec PartitionByClause FrameClause FrameExtent FrameBound ExplainStmt SelectStmtOpts`)

// mysqlParsers holds *parser.Parser values, which are large.
var mysqlParsers = sync.Pool{New: func() any { return parser.New() }}

// mysqlModes maps a reading's escaping quotes to the sql_mode that has them.
var mysqlModes = map[string]mysql.SQLMode{"'": mysql.ModeANSIQuotes, "": mysql.ModeNoBackslashEscapes}

func parseMySQL(r *textInterpretation) ([]statement, error) {
	for i := range r.tokens {
		if r.tokens[i].isSymbol(')') && startsWithNestedWith(r.tokens[i+1:]) {
			return nil, errUnsupported // in WITH a AS (...) (WITH b AS ...), the parser drops b
		}
	}
	text, p := r.blankComments(), mysqlParsers.Get().(*parser.Parser)
	p.SetSQLMode(mysqlModes[r.escapingQuotes])
	nodes, _, err := p.ParseSQL(text)
	if err != nil {
		return nil, errSyntax
	}
	statements, offset := make([]statement, len(nodes)), 0
	for i, node := range nodes {
		own := strings.Trim(node.OriginalText(), " \t\r\n;")
		index := strings.Index(text[offset:], own)
		if index < 0 || own == "" {
			return nil, errUnsupported
		}
		statements[i].node, statements[i].start = node, offset+index
		offset += index + len(own)
	}
	mysqlParsers.Put(p)
	return statements, nil
}

func startsWithNestedWith(tokens []token) bool {
	index := slices.IndexFunc(tokens, func(t token) bool { return !t.isSymbol('(') })
	return index > 0 && tokens[index].isWord("WITH")
}

func convertMySQL(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *types.FieldType, *my.ParamMarkerExprBase, *my.DeleteTableList:
	case *my.ValueExprBase:
		// Under ANSI_QUOTES a double-quoted string is a column.
		if offset := n.OriginTextPosition(); offset < len(b.text) && b.text[offset] == '"' {
			quoted := getToken(b.tokens, findToken(b.tokens, offset)).text
			if len(quoted) > 2 && len(quoted) <= maxMySQLNameSize {
				b.addReference(newReference(strings.ReplaceAll(quoted[1:len(quoted)-1], `""`, `"`)))
			}
		}
	case *my.ColumnName:
		b.addReference(newReference(n.Table.O, n.Name.O))
	case *my.WildCardField:
		b.addStar(n.Table.O)
	case *my.SelectField:
		b.addOutputAlias(n.AsName.O)
		b.visitChildren(n)
	case *my.FuncCallExpr:
		switch name := n.FnName.L; name {
		case my.DateLiteral, my.TimeLiteral, my.TimestampLiteral:
			// Under ANSI_QUOTES, date "z" is the column date with an alias.
			if index := findToken(b.tokens, n.OriginTextPosition()); getToken(b.tokens, index+1).kind == tokenName {
				b.addReference(newReference(b.tokens[index].text))
			}
		case my.CharFunc, my.InsertFunc:
			b.facts.addFunction(strings.TrimSuffix(name, "_func"))
			if b.text[n.OriginTextPosition()] == '`' || n.Schema.O != "" {
				b.facts.addFunction(name) // a stored function of this name
			}
		default:
			b.facts.addFunction(name)
		}
		b.visitChildren(n)
	case *my.AggregateFuncExpr:
		b.facts.addFunction(n.F)
		b.visitChildren(n)
	case *my.WindowFuncExpr:
		b.facts.addFunction(n.Name)
		b.visitChildren(n)
	case *my.JSONValueExpr:
		b.facts.addFunction("json_value")
		b.visitChildren(n)
	case *my.TableNameExpr: // a sequence in MariaDB; in MySQL a column that is passed to a stored function NEXTVAL
		b.addReference(newReference(n.Name.Schema.O, n.Name.Name.O))
	default:
		return convertMySQLClause(b, node) || convertMySQLStatement(b, node)
	}
	return true
}

// maxMySQLNameSize is the size of the longest quoted column name: 64 characters of 3 bytes, and the quotes.
const maxMySQLNameSize = 64*3 + 2

func convertMySQLClause(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *my.TableName:
		b.addWholeTable(newTableSource(n.Schema.O, n.Name.O, ""))
	case *my.TableSource:
		convertMySQLSource(b, n)
	case *my.Join:
		b.visitChildren(n, "Using")
		for _, column := range n.Using {
			b.addJoinColumn(column.Name.O)
		}
		if n.NaturalJoin {
			b.addStar("")
		}
	case *my.WithClause:
		b.query.isRecursive = n.IsRecursive
		for _, cte := range n.CTEs {
			b.addCommonTable(cte.Name.O, cte.Query)
		}
	case *my.SelectLockInfo:
		if n.LockType != my.SelectLockNone {
			b.facts.statements.addItem(kindLock)
		}
	case *my.SelectIntoOption:
		b.facts.statements.addItem(kindSelectInto)
	default:
		return false
	}
	return true
}

func convertMySQLSource(b *treeBuilder, n *my.TableSource) {
	switch inner := n.Source.(type) {
	case *my.TableName:
		b.addSource(newTableSource(inner.Schema.O, inner.Name.O, n.AsName.O))
		b.visitChildren(inner, "IndexHints")
	case *my.JSONTableExpr:
		b.facts.addFunction("json_table")
		b.addDerivedTable(inner, n.AsName.O, true)
	case *my.SelectStmt, *my.SetOprStmt:
		b.addDerivedTable(inner, n.AsName.O, n.Lateral)
	default:
		b.facts.MarkUnreadable()
	}
}

func convertMySQLStatement(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *my.SelectStmt:
		b.addSubquery(func(isOutermost bool) {
			b.recordSelect(isOutermost, n.Where != nil)
			if n.Kind == my.SelectStmtKindTable {
				b.addStar("")
			}
			b.visitChildren(n, "OrderBy")
			visitMySQLOrder(b, n.OrderBy)
		})
	case *my.SetOprStmt:
		b.addSubquery(func(isOutermost bool) {
			b.addBranch(n.SelectList, isOutermost)
			b.visitChildren(n, "SelectList", "OrderBy")
			visitMySQLOuterOrder(b, n.OrderBy)
		})
	case *my.SetOprSelectList:
		b.addSubquery(func(isOutermost bool) {
			for _, operand := range n.Selects {
				b.addBranch(operand, isOutermost)
			}
			if first, isSelect := n.Selects[0].(*my.SelectStmt); !isSelect || first.With != n.With {
				b.visitNode(n.With) // else the parser has stored the operand's clause in both nodes
			}
			b.visitChildren(n, "Selects", "With", "OrderBy")
			visitMySQLOuterOrder(b, n.OrderBy)
		})
	case *my.InsertStmt:
		b.addSubquery(func(bool) { convertMySQLInsert(b, n) })
	case *my.UpdateStmt:
		b.addSubquery(func(bool) {
			b.recordChange(kindUpdate, n.Where != nil)
			b.visitChildren(n)
		})
	case *my.DeleteStmt:
		b.addSubquery(func(bool) {
			b.recordChange(kindDelete, n.Where != nil)
			b.visitChildren(n)
		})
	default:
		return false
	}
	return true
}

func visitMySQLOrder(b *treeBuilder, order *my.OrderByClause) {
	if order == nil {
		return
	}
	for _, item := range order.Items {
		_, isColumn := item.Expr.(*my.ColumnNameExpr)
		b.visitSortKey(item, isColumn)
	}
}

// visitMySQLOuterOrder visits the ORDER BY of a set operation. In "(SELECT a FROM t) ORDER BY b", b is a column of t.
func visitMySQLOuterOrder(b *treeBuilder, order *my.OrderByClause) {
	if order != nil {
		b.query.inheritClause(b.buildQuery(func() { visitMySQLOrder(b, order) }))
	}
}

func convertMySQLInsert(b *treeBuilder, n *my.InsertStmt) {
	if n.IsReplace {
		b.facts.statements.addItem(kindReplace)
	} else {
		b.facts.statements.addItem(kindInsert)
	}
	b.visitChildren(n, "Select", "OnDuplicate", "RowAlias", "ColumnAliases")
	if len(n.Columns) == 0 {
		b.addStar("")
	}
	update := b.buildQuery(func() {
		for _, assignment := range n.OnDuplicate {
			b.facts.statements.addItem(kindUpdate)
			b.visitNode(assignment)
		}
	})
	b.query.inheritClause(update)
	if n.Select != nil { // ON DUPLICATE KEY UPDATE can refer to its tables
		b.addDerivedTable(n.Select, "", false).query.inheritClause(update)
	}
}

// findMySQLLimit reads the limit from the tokens, because the parser records no position for it.
func findMySQLLimit(_ *treeBuilder, s *statement) rowLimit {
	switch s.node.(type) {
	case *my.SelectStmt, *my.SetOprStmt:
	default:
		return rowLimit{}
	}
	tokens := s.tokens
	for i := range tokens {
		if isKeyword(tokens, i, "INTO") {
			return rowLimit{}
		}
	}
	tokens = trimParentheses(tokens)
	for i := len(tokens) - 1; i >= 0; i-- {
		if tokens[i].depth > tokens[0].depth {
			continue
		}
		if isKeyword(tokens, i, "UNION") || isKeyword(tokens, i, "EXCEPT") || isKeyword(tokens, i, "INTERSECT") {
			break
		}
		if isKeyword(tokens, i, "LIMIT") {
			if getToken(tokens, i+2).isSymbol(',') { // LIMIT offset, count
				i += 2
			}
			return newTokenLimit(getToken(tokens, i+1))
		}
	}
	return newAbsentLimit(tokens)
}
