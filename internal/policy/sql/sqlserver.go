package sql

import (
	"slices"
	"strings"

	ts "github.com/sqlc-dev/teesql/ast"
)

var sqlServerPlainNodes = newSet(`Identifier IdentifierOrValueExpression IntegerLiteral NumericLiteral RealLiteral
		MoneyLiteral BinaryLiteral StringLiteral NullLiteral DefaultLiteral MaxLiteral IdentifierLiteral VariableReference
		GlobalVariableExpression ParameterlessCall BinaryExpression UnaryExpression ParenthesisExpression ScalarSubquery
		BooleanBinaryExpression BooleanComparisonExpression BooleanInExpression BooleanIsNullExpression
		BooleanLikeExpression BooleanNotExpression BooleanParenthesisExpression BooleanTernaryExpression
		DistinctPredicate ExistsPredicate SubqueryComparisonPredicate SearchedCaseExpression SearchedWhenClause
		SimpleCaseExpression SimpleWhenClause CastCall TryCastCall ConvertCall TryConvertCall AtTimeZoneCall
		JsonKeyValue OverClause WindowClause WindowDefinition WindowDelimiter WindowFrameClause WithinGroupClause
		FromClause WhereClause GroupByClause HavingClause OrderByClause OffsetClause TopRowFilter ExpressionWithSortOrder
		ExpressionGroupingSpecification CompositeGroupingSpecification CubeGroupingSpecification
		RollupGroupingSpecification GrandTotalGroupingSpecification GroupingSetsGroupingSpecification QualifiedJoin
		JoinParenthesisTableReference QueryParenthesisExpression RowValue TableHint JsonForClause JsonForClauseOption
		XmlForClause XmlForClauseOption AssignmentSetClause ValuesInsertSource SelectInsertSource OutputClause
		MergeActionClause UpdateMergeAction DeleteMergeAction ExpressionCallTarget SchemaDeclarationItemOpenjson
		ColumnDefinitionBase`)

// getSQLServerName returns the value of n. SQL Server ignores trailing spaces when it compares names.
func getSQLServerName(n *ts.Identifier) string {
	if n == nil {
		return ""
	}
	return strings.TrimRight(n.Value, " \u3000")
}

func newSQLServerTable(name *ts.SchemaObjectName, alias *ts.Identifier) *rowSource {
	s := newTableSource("", getSQLServerName(name.BaseIdentifier), getSQLServerName(alias))
	for _, part := range name.Identifiers[:len(name.Identifiers)-1] {
		qualifier := getSQLServerName(part)
		if qualifier == "" || strings.EqualFold(qualifier, defaultSchemas[SQLServer]) {
			qualifier = defaultSchemas[SQLServer]
		}
		s.qualifiers = append(s.qualifiers, qualifier)
	}
	return s
}

func addSQLServerReference(b *treeBuilder, name *ts.MultiPartIdentifier) {
	parts := make([]string, len(name.Identifiers))
	for i, part := range name.Identifiers {
		parts[i] = getSQLServerName(part)
	}
	reference := newReference(parts...)
	reference.leadingParts = parts[:max(0, len(parts)-2)]
	b.addReference(reference)
}

func convertSQLServer(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *ts.SqlDataTypeReference, *ts.XmlDataTypeReference, *ts.UserDataTypeReference:
	case *ts.ColumnReferenceExpression:
		if n.ColumnType == "Regular" {
			addSQLServerReference(b, n.MultiPartIdentifier)
		} else if n.ColumnType != "Wildcard" || n.MultiPartIdentifier != nil {
			b.addStar("")
		}
	case *ts.MultiPartIdentifierCallTarget: // a schema, or a column whose method is called
		if !strings.EqualFold(n.MultiPartIdentifier.Identifiers[0].Value, defaultSchemas[SQLServer]) ||
			len(n.MultiPartIdentifier.Identifiers) > 1 {
			addSQLServerReference(b, n.MultiPartIdentifier)
		}
	case *ts.SelectStarExpression:
		if n.Qualifier == nil {
			b.addStar("")
		} else {
			b.addStar(getSQLServerName(n.Qualifier.Identifiers[len(n.Qualifier.Identifiers)-1]))
		}
	case *ts.SelectScalarExpression:
		if n.ColumnName != nil {
			b.addOutputAlias(n.ColumnName.Value)
		}
		b.visitChildren(n)
	case *ts.FunctionCall:
		convertSQLServerCall(b, n)
	case *ts.CoalesceExpression, *ts.NullIfExpression, *ts.IIfCall, *ts.LeftFunctionCall, *ts.RightFunctionCall:
		b.facts.addFunction(getToken(b.tokens, findToken(b.tokens, getSpan(n).StartOffset)).text)
		b.visitChildren(n)
	case *ts.NextValueForExpression:
		b.facts.addFunction("nextval")
		b.visitNode(n.OverClause)
	default:
		return convertSQLServerSource(b, node) || convertSQLServerQuery(b, node) || convertSQLServerChange(b, node)
	}
	return true
}

func convertSQLServerCall(b *treeBuilder, n *ts.FunctionCall) {
	name := strings.ToLower(getSQLServerName(n.FunctionName))
	b.facts.addFunction(name)
	for _, parameter := range n.Parameters {
		column, isColumn := parameter.(*ts.ColumnReferenceExpression)
		if isColumn && column.ColumnType == "Wildcard" && name != "count" && name != "count_big" {
			b.addStar("") // CHECKSUM(*)
		}
		if part, isDatePart := parameter.(*ts.IdentifierLiteral); isDatePart && n.CallTarget != nil {
			b.addReference(newReference(part.Value)) // a column, because dbo.datepart is not the built-in
		}
	}
	b.visitChildren(n)
}

func convertSQLServerSource(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *ts.NamedTableReference:
		b.addSource(newSQLServerTable(n.SchemaObject, n.Alias))
		b.visitChildren(n, "SchemaObject")
	case *ts.QueryDerivedTable:
		b.addDerivedTable(n.QueryExpression, getSQLServerName(n.Alias), false)
	case *ts.UnqualifiedJoin:
		b.visitNode(n.FirstTableReference)
		first := len(b.query.sources)
		b.visitNode(n.SecondTableReference)
		b.addSteps(len(b.query.sources) - first)
		for _, s := range b.query.sources[first:] {
			s.isLateral = s.isLateral || n.UnqualifiedJoinType != "CrossJoin"
		}
	case *ts.InlineDerivedTable:
		addSQLServerFunctionSource(b, n, n.Alias)
	case *ts.OpenJsonTableReference:
		b.facts.addFunction("openjson")
		addSQLServerFunctionSource(b, n, n.Alias)
	case *ts.GlobalFunctionTableReference:
		b.facts.addFunction(getSQLServerName(n.Name))
		addSQLServerFunctionSource(b, n, n.Alias)
	case *ts.SchemaObjectFunctionTableReference: // a function, a table with hints, or a method of a column
		b.facts.addFunction(getSQLServerName(n.SchemaObject.BaseIdentifier))
		b.addSource(newSQLServerTable(n.SchemaObject, n.Alias)).columns = []string{Wildcard}
		if parts := n.SchemaObject.Identifiers; len(parts) > 1 {
			addSQLServerReference(b, &ts.MultiPartIdentifier{Identifiers: parts[:len(parts)-1]})
		}
		b.visitChildren(n, "SchemaObject")
	default:
		return false
	}
	return true
}

func addSQLServerFunctionSource(b *treeBuilder, node any, alias *ts.Identifier) {
	b.addSource(&rowSource{isFunction: true, aliases: []string{getSQLServerName(alias)}})
	b.visitChildren(node)
}

func convertSQLServerQuery(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *ts.SelectStatement:
		addSQLServerKeywordKinds(b)
		b.addSubquery(func(isOutermost bool) {
			b.addBranch(n.QueryExpression, isOutermost)
			if n.Into != nil {
				b.addWholeTable(newSQLServerTable(n.Into, nil))
			}
			b.visitChildren(n, "QueryExpression", "Into")
		})
	case *ts.WithCtesAndXmlNamespaces:
		for _, cte := range n.CommonTableExpressions {
			b.addCommonTable(getSQLServerName(cte.ExpressionName), cte.QueryExpression)
			if cte.WithCtesAndXmlNamespaces != nil {
				b.facts.MarkUnreadable()
			}
		}
		b.visitChildren(n, "CommonTableExpressions")
	case *ts.BinaryQueryExpression:
		b.addSubquery(func(isOutermost bool) {
			b.addBranch(n.FirstQueryExpression, isOutermost)
			b.addBranch(n.SecondQueryExpression, isOutermost)
			b.visitNode(n.OrderByClause)
		})
	case *ts.QuerySpecification:
		b.addSubquery(func(isOutermost bool) {
			b.recordSelect(isOutermost, n.WhereClause != nil)
			b.visitChildren(n, "OrderByClause")
			if n.OrderByClause != nil {
				for _, item := range n.OrderByClause.OrderByElements {
					column, isColumn := item.Expression.(*ts.ColumnReferenceExpression)
					b.visitSortKey(item, isColumn && column.Collation == nil)
				}
			}
		})
	default:
		return false
	}
	return true
}

func convertSQLServerChange(b *treeBuilder, node any) bool {
	switch n := node.(type) {
	case *ts.InsertStatement, *ts.UpdateStatement, *ts.DeleteStatement, *ts.MergeStatement:
		addSQLServerKeywordKinds(b)
		b.addSubquery(func(bool) { b.visitChildren(n) })
	case *ts.InsertSpecification:
		b.addDerivedTable(n.InsertSource, "", false)
		b.visitChildren(n, "Target", "InsertSource")
		if target := addSQLServerTarget(b, n.Target, nil); len(n.Columns) == 0 {
			target.columns = []string{Wildcard}
		}
	case *ts.UpdateSpecification:
		b.recordChange(kindUpdate, n.WhereClause != nil)
		b.visitChildren(n, "Target")
		addSQLServerTarget(b, n.Target, nil)
	case *ts.DeleteSpecification:
		b.recordChange(kindDelete, n.WhereClause != nil)
		b.visitChildren(n, "Target")
		addSQLServerTarget(b, n.Target, nil)
	case *ts.MergeSpecification:
		addSQLServerTarget(b, n.Target, n.TableAlias)
		b.visitChildren(n, "Target")
	case *ts.InsertMergeAction:
		if len(n.Columns) == 0 {
			b.addStar("")
		}
		b.visitChildren(n)
	default:
		return false
	}
	return true
}

// addSQLServerTarget adds the target of a statement, unless it is an alias in the statement's FROM clause.
func addSQLServerTarget(b *treeBuilder, node ts.TableReference, alias *ts.Identifier) *rowSource {
	named := node.(*ts.NamedTableReference) // any other target is unreadable
	target := newSQLServerTable(named.SchemaObject, named.Alias)
	index := slices.IndexFunc(b.query.sources, func(s *rowSource) bool { return slices.Contains(s.aliases, target.table) })
	if index >= 0 && target.qualifiers == nil && target.table != "" {
		target = b.query.sources[index]
	} else {
		b.addSource(target).isTarget = true
	}
	target.aliases = append(target.aliases, getSQLServerName(alias), "inserted", "deleted")
	return target
}

func findSQLServerLimit(_ *treeBuilder, s *statement) rowLimit {
	n, isSelect := s.node.(*ts.SelectStatement)
	if !isSelect {
		return newReturningLimit(slices.ContainsFunc(s.tokens, func(t token) bool { return t.isWord("OUTPUT") }))
	}
	specification, isSpecification := n.QueryExpression.(*ts.QuerySpecification)
	switch {
	case n.Into != nil:
		return rowLimit{}
	case !isSpecification:
		return rowLimit{state: limitUnsupported}
	}
	top, offset := specification.TopRowFilter, specification.OffsetClause
	switch {
	case top != nil && (top.Percent || top.WithTies):
		return rowLimit{state: limitUnsupported}
	case top != nil:
		return newSQLServerLimit(s, top.Expression)
	case offset != nil && offset.FetchExpression != nil:
		return newSQLServerLimit(s, offset.FetchExpression)
	case offset != nil:
		end := getToken(s.tokens, findToken(s.tokens, getSpan(offset.OffsetExpression).EndOffset())).getEnd() // of ROWS
		return rowLimit{state: limitAbsent, start: end, end: end, prefix: " FETCH NEXT ", suffix: " ROWS ONLY"}
	}
	index := findToken(s.tokens, specification.StartOffset)
	if isKeyword(s.tokens, index+1, "DISTINCT") || isKeyword(s.tokens, index+1, "ALL") {
		index++
	}
	end := s.tokens[index].getEnd()
	return rowLimit{state: limitAbsent, start: end, end: end, prefix: " TOP (", suffix: ")"}
}

func newSQLServerLimit(s *statement, count ts.ScalarExpression) rowLimit {
	switch n := count.(type) {
	case *ts.ParenthesisExpression:
		return newSQLServerLimit(s, n.Expression)
	case *ts.IntegerLiteral:
		return newTokenLimit(getToken(s.tokens, findToken(s.tokens, n.StartOffset)))
	}
	return rowLimit{state: limitUnsupported}
}
