package sql

import (
	"strings"

	lite "github.com/sqlc-dev/meyer/ast"
	"github.com/sqlc-dev/meyer/parser"
)

var (
	sqlitePlainNodes = newSet(`Literal BindParam BinaryExpr UnaryExpr ParenExpr IsExpr NullCheckExpr BetweenExpr CaseExpr
		CaseWhen CastExpr TypeName ExistsExpr SubqueryExpr VectorExpr OrderingTerm Limit FrameBound ExplainStmt`)
	// sqliteTableFunctions compute their rows from their arguments. Any other name with arguments may be a virtual table.
	sqliteTableFunctions = newSet("json_each json_tree jsonb_each jsonb_tree generate_series")
)

func parseSQLite(r *textInterpretation) ([]statement, error) {
	nodes, err := parser.Options{UpdateDeleteLimit: true}.ParseString(r.text)
	if err != nil {
		return nil, errSyntax
	}
	statements := make([]statement, len(nodes))
	for i, node := range nodes {
		statements[i].node, statements[i].start = node, node.Pos()
	}
	return statements, nil
}

func getSQLiteName(n *lite.Ident) string {
	if n == nil {
		return ""
	}
	return n.Name
}

func newSQLiteTable(name *lite.QualifiedName, alias *lite.Ident) *rowSource {
	return newTableSource(getSQLiteName(name.Schema), name.Name.Name, getSQLiteName(alias))
}

func convertSQLite(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *lite.Ident: // the cases below skip the identifiers that are not columns
		isBoolean := n.Name == n.Raw && (strings.EqualFold(n.Name, "true") || strings.EqualFold(n.Name, "false"))
		if !isBoolean {
			b.addReference(newReference(n.Name))
		}
	case *lite.QualifiedRef:
		last := len(n.Parts) - 1
		b.addReference(newReference(n.Parts[last-1].Name, n.Parts[last].Name))
	case *lite.Star:
		b.addStar(getSQLiteName(n.Table))
	case *lite.FuncCall:
		b.facts.addFunction(n.Name.Name)
		b.visitChildren(n, "Name")
	case *lite.LikeExpr:
		if strings.EqualFold(n.Op.Name, "match") { // a full-text query can name any column
			b.addStar("")
		}
		b.visitChildren(n, "Op")
	case *lite.CollateExpr:
		b.visitNode(n.X)
	case *lite.WindowDef:
		b.visitChildren(n, "Name", "Base")
	case *lite.InExpr:
		if n.Table != nil {
			b.addSubquery(func(bool) {
				addSQLiteTable(b, n.Table, nil, n.HasArgs)
				b.addStar("")
			})
		}
		b.visitChildren(n, "Table")
	case *lite.ResultColumn:
		b.addOutputAlias(getSQLiteName(n.Alias))
		b.visitNode(n.Expr)
	default:
		return convertSQLiteClause(b, node) || convertSQLiteStatement(b, node)
	}
	return true
}

func addSQLiteTable(b *treeBuilder, name *lite.QualifiedName, alias *lite.Ident, hasArguments bool) {
	s, lower := b.addSource(newSQLiteTable(name, alias)), strings.ToLower(name.Name.Name)
	if hasArguments || strings.HasPrefix(lower, "pragma_") {
		b.facts.addFunction(lower)
		s.columns, s.isFunction = []string{Wildcard}, sqliteTableFunctions[lower]
	}
}

func convertSQLiteClause(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *lite.QualifiedName:
		if b.statement.effectiveKind != "PRAGMA" {
			b.addWholeTable(newSQLiteTable(n, nil))
		}
	case *lite.TableRef:
		convertSQLiteSource(b, n)
	case *lite.With:
		for _, cte := range n.CTEs {
			b.addCommonTable(cte.Name.Name, cte.Select)
		}
	case *lite.SetPair:
		addSQLiteAssignments(b, n.Columns)
		b.visitNode(n.Value)
	case *lite.Upsert:
		if !n.DoNothing {
			b.facts.statements.addItem(kindUpdate)
		}
		b.visitChildren(n)
	case *lite.SelectQuery:
		b.addSubquery(func(isOutermost bool) {
			b.recordSelect(isOutermost, n.Where != nil)
			b.visitChildren(n, "OrderBy")
			for _, item := range n.OrderBy {
				_, isColumn := item.Expr.(*lite.Ident)
				b.visitSortKey(item, isColumn)
			}
		})
	case *lite.ValuesClause:
		b.addSubquery(func(bool) { b.visitChildren(n) })
	default:
		return false
	}
	return true
}

func convertSQLiteSource(b *treeBuilder, n *lite.TableRef) {
	first := len(b.query.sources)
	if n.Name != nil {
		addSQLiteTable(b, n.Name, n.Alias, n.HasArgs)
	} else if n.Select != nil {
		b.addDerivedTable(n.Select, getSQLiteName(n.Alias), false)
	}
	b.visitChildren(n, "Join", "Name", "Select", "Alias", "IndexedBy", "Using")
	if n.List != nil && n.Alias != nil {
		b.addJoinAlias(first, n.Alias.Name)
	}
	for _, column := range n.Using {
		b.addJoinColumn(column.Name)
	}
	if n.Join != nil && n.Join.Type&lite.JoinNatural != 0 {
		b.addStar("")
	}
}

func addSQLiteAssignments(b *treeBuilder, columns []*lite.Ident) {
	target := b.query.sources[0]
	for _, column := range columns {
		target.columns = append(target.columns, column.Name)
		if rowIDColumns[SQLite][strings.ToLower(column.Name)] {
			target.columns = append(target.columns, Wildcard)
		}
	}
}

func convertSQLiteStatement(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *lite.SelectStmt:
		b.addSubquery(func(isOutermost bool) {
			for _, core := range n.Cores {
				b.addBranch(core, isOutermost)
			}
			b.visitChildren(n, "Cores")
		})
	case *lite.InsertStmt:
		b.addSubquery(func(bool) { convertSQLiteInsert(b, n) })
	case *lite.UpdateStmt:
		b.addSubquery(func(bool) {
			b.recordChange(kindUpdate, n.Where != nil)
			b.addSource(newSQLiteTable(n.Table, n.Alias)).markTarget()
			b.visitChildren(n, "Table", "Alias", "IndexedBy")
		})
	case *lite.DeleteStmt:
		b.addSubquery(func(bool) {
			b.recordChange(kindDelete, n.Where != nil)
			b.addSource(newSQLiteTable(n.Table, n.Alias)).markTarget()
			b.visitChildren(n, "Table", "Alias", "IndexedBy")
		})
	case *lite.CreateIndexStmt:
		b.addWholeTable(newTableSource(getSQLiteName(n.Name.Schema), n.Table.Name, ""))
		b.visitChildren(n, "Name", "Table")
	case *lite.DropIndexStmt: // its table is unknown
	default:
		return false
	}
	return true
}

func convertSQLiteInsert(b *treeBuilder, n *lite.InsertStmt) {
	if !n.Replace {
		b.facts.statements.addItem(kindInsert)
	}
	if n.Replace || n.OrConflict == lite.ConflictReplace {
		b.facts.statements.addItem(kindReplace)
	}
	target := b.addSource(newSQLiteTable(n.Table, n.Alias))
	target.markTarget("excluded")
	addSQLiteAssignments(b, n.Columns)
	if len(n.Columns) == 0 {
		target.columns = []string{Wildcard}
	}
	b.addDerivedTable(n.Select, "", false)
	b.visitChildren(n, "Table", "Alias", "Columns", "Select")
}

func findSQLiteLimit(_ *treeBuilder, s *statement) rowLimit {
	switch n := s.node.(type) {
	case *lite.InsertStmt:
		return newReturningLimit(n.Returning != nil)
	case *lite.UpdateStmt:
		return newReturningLimit(n.Returning != nil)
	case *lite.DeleteStmt:
		return newReturningLimit(n.Returning != nil)
	case *lite.SelectStmt:
		last, isSelect := n.Cores[len(n.Cores)-1].(*lite.SelectQuery)
		if !isSelect || last.Limit == nil {
			return newAbsentLimit(s.tokens)
		}
		count := last.Limit.Count
		tokens := s.tokens[findToken(s.tokens, count.Pos()):findToken(s.tokens, count.End())]
		if len(tokens) == 1 {
			return newTokenLimit(tokens[0])
		}
		if len(tokens) == 2 && tokens[0].isSymbol('-') && newTokenLimit(tokens[1]).count > 0 { // no limit
			return rowLimit{state: limitAbsent, start: count.Pos(), end: count.End(), prefix: " "}
		}
	}
	return rowLimit{state: limitUnsupported}
}
