package sql

import (
	"reflect"
	"strings"

	pg "github.com/sqlc-dev/oliphant/ast"
	"github.com/sqlc-dev/oliphant/parser"
)

var postgresPlainNodes = newSet(`List String Integer Float Boolean BitString ParamRef A_Star A_Indices A_ArrayExpr
	TypeCast TypeName CollateClause BoolExpr SubLink CaseExpr CaseWhen NullTest BooleanTest RowExpr NamedArgExpr
	SortBy WindowDef GroupingSet SetToDefault CurrentOfExpr ResTarget ReturningClause ExplainStmt DefElem ColumnDef
	RangeTableFuncCol InferClause JsonFormat JsonReturning JsonValueExpr JsonIsPredicate JsonBehavior JsonOutput
	JsonArgument JsonTablePathSpec JsonTableColumn JsonKeyValue JsonObjectAgg JsonArrayAgg`)

func parsePostgres(r *textInterpretation) ([]statement, error) {
	if r.escapingQuotes != "" {
		r.rewriteAsEscapeStrings()
	}
	tree, err := parser.ParseToTree(r.text)
	if err != nil {
		return nil, errSyntax
	}
	statements := make([]statement, len(tree.Stmts))
	for i, raw := range tree.Stmts {
		statements[i].node, statements[i].start = raw.Stmt, int(raw.StmtLocation)
	}
	return statements, nil
}

// rewriteAsEscapeStrings emulates standard_conforming_strings=off, which the parser lacks: it removes each escape from
// the plain strings. Their values do not matter, and offsets are unchanged.
func (r *textInterpretation) rewriteAsEscapeStrings() {
	text := []byte(r.text)
	for _, t := range r.tokens {
		for i := int(t.start); t.text[0] == '\'' && i < t.getEnd(); i++ {
			if text[i] == '\\' && (text[i+1] == '\'' || text[i+1] == '\\') {
				text[i], text[i+1] = ' ', ' '
			}
		}
	}
	r.text = string(text)
}

func convertPostgres(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *pg.Node:
		if n.Node != nil { // a wrapper struct with one field
			b.visitNode(reflect.ValueOf(n.Node).Elem().Field(0).Interface())
		}
	case *pg.A_Const, *pg.SQLValueFunction:
	case *pg.ColumnRef:
		convertPostgresColumn(b, n)
	case *pg.A_Expr:
		if n.Kind == pg.A_Expr_Kind_AEXPR_NULLIF {
			b.facts.addFunction("nullif")
		}
		b.visitNode(n.Lexpr)
		b.visitNode(n.Rexpr)
	case *pg.FuncCall:
		convertPostgresCall(b, n)
	case *pg.A_Indirection:
		for _, item := range n.Indirection {
			if field := item.GetString_(); field != nil {
				b.facts.addFunction(field.Sval) // (x).f can be f(x)
			}
		}
		b.visitChildren(n)
	case *pg.CoalesceExpr, *pg.MinMaxExpr, *pg.GroupingFunc, *pg.XmlExpr, *pg.XmlSerialize, *pg.JsonFuncExpr,
		*pg.JsonParseExpr, *pg.JsonScalarExpr, *pg.JsonSerializeExpr, *pg.JsonObjectConstructor,
		*pg.JsonArrayConstructor, *pg.JsonArrayQueryConstructor, *pg.JsonAggConstructor, *pg.MergeSupportFunc:
		addKeywordCall(b, n.(interface{ GetLocation() int32 }).GetLocation())
		b.visitChildren(n)
	case *pg.MultiAssignRef:
		if n.Colno == 1 { // the other columns share the source
			b.visitNode(n.Source)
		}
	default:
		return convertPostgresSource(b, node) || convertPostgresStatement(b, node) || convertPostgresClause(b, node)
	}
	return true
}

func convertPostgresColumn(b *treeBuilder, n *pg.ColumnRef) {
	last, qualifier := len(n.Fields)-1, ""
	if last > 0 {
		qualifier = n.Fields[last-1].GetString_().GetSval()
	}
	if n.Fields[last].GetAStar() != nil {
		b.addStar(qualifier)
	} else {
		b.addReference(newReference(qualifier, n.Fields[last].GetString_().GetSval()))
	}
}

func convertPostgresCall(b *treeBuilder, n *pg.FuncCall) {
	names := listPostgresNames(n.Funcname)
	index := findToken(b.tokens, int(n.Location))
	// The grammar rewrites syntax such as TRIM(...) and AT TIME ZONE to calls of pg_catalog functions.
	if len(names) == 2 && names[0] == "pg_catalog" && !getToken(b.tokens, index+1).isSymbol('.') {
		addKeywordCall(b, n.Location)
	} else {
		b.facts.addFunction(names[len(names)-1])
	}
	b.visitChildren(n, "Funcname")
}

// addKeywordCall records the word at offset as a function if a parenthesis follows it.
func addKeywordCall(b *treeBuilder, offset int32) {
	index := findToken(b.tokens, int(offset))
	t := getToken(b.tokens, index)
	if t.kind == tokenWord && t.start == offset && getToken(b.tokens, index+1).isSymbol('(') &&
		!t.isWord("LIKE") && !t.isWord("ILIKE") {
		b.facts.addFunction(t.text)
	}
}

func listPostgresNames(nodes []*pg.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.GetString_().GetSval()
	}
	return names
}

func newPostgresTable(n *pg.RangeVar) *rowSource {
	s := newTableSource(n.Schemaname, n.Relname, n.Alias.GetAliasname())
	if len(n.Alias.GetColnames()) > 0 {
		s.columns = []string{Wildcard} // positional aliases can rename any column
	}
	return s
}

func convertPostgresSource(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *pg.RangeVar:
		if b.query == &b.statement.root {
			b.addWholeTable(newPostgresTable(n))
		} else {
			b.addSource(newPostgresTable(n))
		}
	case *pg.RangeSubselect:
		b.addDerivedTable(n.Subquery, n.Alias.GetAliasname(), n.Lateral)
	case *pg.RangeFunction:
		addPostgresFunctionSource(b, n, n.Alias)
	case *pg.RangeTableFunc:
		b.facts.addFunction("xmltable")
		addPostgresFunctionSource(b, n, n.Alias).isFunction = false
	case *pg.JsonTable:
		b.facts.addFunction("json_table")
		addPostgresFunctionSource(b, n, n.Alias).isFunction = false
	case *pg.RangeTableSample:
		b.facts.addFunction(n.Method[len(n.Method)-1].GetString_().GetSval())
		b.visitChildren(n)
	case *pg.JoinExpr:
		convertPostgresJoin(b, n)
	default:
		return false
	}
	return true
}

func addPostgresFunctionSource(b *treeBuilder, node any, alias *pg.Alias) *rowSource {
	b.visitChildren(node, "Alias")
	s := &rowSource{query: &query{}, isFunction: true, aliases: []string{alias.GetAliasname()}}
	s.columns = listPostgresNames(alias.GetColnames())
	if function, isFunction := node.(*pg.RangeFunction); isFunction {
		for _, definition := range function.Coldeflist {
			s.columns = append(s.columns, definition.GetColumnDef().GetColname())
		}
		if alias == nil { // it is named after its first function
			for _, item := range function.Functions[0].GetList().GetItems() {
				s.aliases = append(s.aliases, listPostgresNames(item.GetFuncCall().GetFuncname())...)
			}
		}
	}
	return b.addSource(s)
}

func convertPostgresJoin(b *treeBuilder, n *pg.JoinExpr) {
	first := len(b.query.sources)
	b.visitChildren(n, "UsingClause", "JoinUsingAlias", "Alias")
	for _, column := range listPostgresNames(n.UsingClause) {
		b.addJoinColumn(column)
	}
	if n.IsNatural || len(n.Alias.GetColnames()) > 0 {
		b.addStar("")
	}
	for _, alias := range []*pg.Alias{n.Alias, n.JoinUsingAlias} {
		if alias != nil {
			b.addJoinAlias(first, alias.Aliasname)
		}
	}
}

func convertPostgresStatement(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *pg.SelectStmt:
		b.addSubquery(func(isOutermost bool) { convertPostgresSelect(b, n, isOutermost) })
	case *pg.InsertStmt:
		b.addSubquery(func(bool) {
			b.facts.statements.addItem(kindInsert)
			addPostgresTarget(b, n.Relation, n.ReturningClause)
			addPostgresInsertColumns(b, n.Cols)
			b.addDerivedTable(n.SelectStmt, "", false)
			b.visitChildren(n, "Relation", "Cols", "SelectStmt")
		})
	case *pg.UpdateStmt:
		b.addSubquery(func(bool) {
			b.recordChange(kindUpdate, n.WhereClause != nil)
			addPostgresTarget(b, n.Relation, n.ReturningClause)
			addPostgresAssignments(b, n.TargetList)
			b.visitChildren(n, "Relation", "TargetList")
		})
	case *pg.DeleteStmt:
		b.addSubquery(func(bool) {
			b.recordChange(kindDelete, n.WhereClause != nil)
			addPostgresTarget(b, n.Relation, n.ReturningClause)
			b.visitChildren(n, "Relation")
		})
	case *pg.MergeStmt:
		b.addSubquery(func(bool) {
			b.facts.statements.addItem(kindMerge)
			addPostgresTarget(b, n.Relation, n.ReturningClause)
			b.visitChildren(n, "Relation")
		})
	case *pg.DropStmt:
		for _, object := range n.Objects {
			if n.RemoveType == pg.ObjectType_OBJECT_TABLE || n.RemoveType == pg.ObjectType_OBJECT_VIEW {
				name := newReference(listPostgresNames(object.GetList().GetItems())...)
				b.addWholeTable(newTableSource(name.qualifier, name.column, ""))
			}
		}
	default:
		return false
	}
	return true
}

func convertPostgresSelect(b *treeBuilder, n *pg.SelectStmt, isOutermost bool) {
	switch {
	case n.Larg != nil:
		b.addBranch(n.Larg, isOutermost)
		b.addBranch(n.Rarg, isOutermost)
	case n.ValuesLists == nil || isOutermost:
		b.recordSelect(isOutermost, n.WhereClause != nil)
	}
	for _, target := range n.TargetList {
		b.addOutputAlias(target.GetResTarget().GetName())
	}
	for _, item := range n.SortClause {
		b.visitSortKey(item, item.GetSortBy().GetNode().GetColumnRef() != nil)
	}
	b.visitChildren(n, "Larg", "Rarg", "SortClause")
}

// addPostgresTarget adds the first source of a statement that changes rows.
func addPostgresTarget(b *treeBuilder, relation *pg.RangeVar, returning *pg.ReturningClause) {
	target := b.addSource(newPostgresTable(relation))
	target.markTarget("excluded", "old", "new")
	for _, option := range returning.GetOptions() {
		target.aliases = append(target.aliases, option.GetReturningOption().GetValue())
	}
}

func addPostgresAssignments(b *treeBuilder, assignments []*pg.Node) {
	target := b.query.sources[0]
	for _, assignment := range assignments {
		target.columns = append(target.columns, assignment.GetResTarget().GetName())
		b.visitNode(assignment)
	}
}

func addPostgresInsertColumns(b *treeBuilder, columns []*pg.Node) {
	addPostgresAssignments(b, columns)
	if target := b.query.sources[0]; len(columns) == 0 {
		target.columns = append(target.columns, Wildcard)
	}
}

func convertPostgresClause(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *pg.WithClause:
		b.query.isRecursive = n.Recursive
		for _, item := range n.Ctes { // SEARCH and CYCLE contain only constants and the query's own columns
			b.addCommonTable(item.GetCommonTableExpr().GetCtename(), item.GetCommonTableExpr().GetCtequery())
		}
	case *pg.LockingClause:
		b.facts.statements.addItem(kindLock)
	case *pg.ReturningOption:
	case *pg.IntoClause:
		if queryKinds[b.statement.effectiveKind] {
			b.facts.statements.addItem(kindSelectInto)
		}
		b.addWholeTable(newPostgresTable(n.Rel))
	case *pg.OnConflictClause:
		if n.Action == pg.OnConflictAction_ONCONFLICT_UPDATE {
			b.facts.statements.addItem(kindUpdate)
		}
		if n.Infer.GetConname() != "" {
			b.addStar("") // the constraint's columns are unknown
		}
		addPostgresAssignments(b, n.TargetList)
		b.visitChildren(n, "TargetList")
	case *pg.IndexElem:
		if n.Name != "" {
			b.addJoinColumn(n.Name)
		}
		b.visitChildren(n)
	case *pg.MergeWhenClause:
		if n.CommandType != pg.CmdType_CMD_NOTHING {
			b.facts.statements.addItem(strings.TrimPrefix(n.CommandType.String(), "CMD_"))
		}
		if n.CommandType == pg.CmdType_CMD_INSERT {
			addPostgresInsertColumns(b, n.TargetList)
		} else {
			addPostgresAssignments(b, n.TargetList)
		}
		b.visitChildren(n, "TargetList")
	default:
		return false
	}
	return true
}

func findPostgresLimit(_ *treeBuilder, s *statement) rowLimit {
	node := s.node.(*pg.Node)
	n := node.GetSelectStmt()
	if n == nil {
		return newReturningLimit(node.GetInsertStmt().GetReturningClause() != nil ||
			node.GetUpdateStmt().GetReturningClause() != nil || node.GetDeleteStmt().GetReturningClause() != nil ||
			node.GetMergeStmt().GetReturningClause() != nil)
	}
	first := n
	for first.Larg != nil {
		first = first.Larg
	}
	count := n.LimitCount.GetAConst()
	switch {
	case first.IntoClause != nil:
		return rowLimit{}
	case n.LimitCount == nil:
		return newAbsentLimit(trimParentheses(s.tokens))
	case count == nil || n.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES:
		return rowLimit{state: limitUnsupported}
	case count.Location < 0: // FETCH FIRST ROW ONLY; a splice here fails verifyCap
		return rowLimit{state: limitConstant, count: 1, start: s.start, end: s.start}
	}
	return newTokenLimit(getToken(s.tokens, findToken(s.tokens, int(count.Location))))
}
