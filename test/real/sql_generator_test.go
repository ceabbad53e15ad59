//go:build real

package real_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// A relation is a table, common table expression or FROM item with its columns.
type relation struct {
	schema, name string
	columns      []string
}

var (
	grantedRelations = []relation{
		{"", "customers", []string{"id", "name", "region"}},
		{"", "orders", []string{"id", "customer_id", "total"}},
		{"", "employees", []string{"id", "name", "salary"}},
	}
	ungrantedRelations = []relation{
		{"", "audit_trail", []string{"id", "name", "total"}},
		{"hr", "employees", []string{"id", "name", "region"}},
	}
	// Generated names collide with those of real tables and columns, so that a wrong scope changes a decision.
	cteNames    = []string{"recent", "top_rows", "employees", "customers", "audit_trail"}
	outputNames = []string{"id", "name", "salary", "total", "amount"}
)

// A queryGenerator writes random SELECT statements. Most are valid; the database rejects the rest.
type queryGenerator struct {
	*rand.Rand
	server *databaseServer
	// isQualified restricts the statement to references that name their table.
	isQualified bool
	aliasCount  int
}

// A queryScope holds the names that a part of a statement can use.
type queryScope struct {
	ctes, sources []relation
	depth         int // the number of further levels of subqueries allowed
}

func pickElement[T any](g *queryGenerator, elements ...T) T { return elements[g.IntN(len(elements))] }

func (g *queryGenerator) drawPercent(percent int) bool { return g.IntN(100) < percent }

func (g *queryGenerator) isPostgres() bool { return g.server.dialect == "postgres" }

// formatName spells name with random quoting and case. Only MySQL's column names ignore case.
func (g *queryGenerator) formatName(name string, isColumn bool) string {
	switch choice := g.IntN(10); {
	case choice == 0 && g.isPostgres():
		return `"` + name + `"`
	case choice == 0:
		return "`" + name + "`"
	case choice == 1 && (isColumn || g.isPostgres()):
		return strings.ToUpper(name)
	case choice == 2:
		return "/* , salary */" + name
	}
	return name
}

// generateStatement returns a statement, and whether its ORDER BY determines the order of all rows.
func (g *queryGenerator) generateStatement() (text string, isOrdered bool) {
	g.isQualified, g.aliasCount = g.drawPercent(50), 0
	text, columns := g.generateQuery(queryScope{depth: 2}, 0)
	if isOrdered = g.drawPercent(50); isOrdered {
		positions := make([]string, len(columns))
		for i := range positions {
			positions[i] = strconv.Itoa(i+1) + pickElement(g, "", " DESC")
		}
		text += " ORDER BY " + strings.Join(positions, ", ")
	}
	limits := []string{"", "", "", " LIMIT 2", " LIMIT 50", " LIMIT 7 OFFSET 1"}
	if g.isPostgres() {
		limits = append(limits, " OFFSET 1", " LIMIT ALL", " FETCH FIRST 9 ROWS ONLY")
	} else {
		limits = append(limits, " LIMIT 1, 9")
	}
	text += pickElement(g, limits...)
	if g.drawPercent(5) {
		text = "(" + text + ")"
	}
	return text + pickElement(g, "", "", ";", " -- LIMIT 1"), isOrdered
}

// generateQuery returns a query with width columns, or any number if width is 0, and the names of its columns.
func (g *queryGenerator) generateQuery(scope queryScope, width int) (text string, columns []string) {
	var first *relation
	if scope.depth > 0 && g.drawPercent(20) {
		text, first = g.generateWithClause(&scope)
	}
	body, columns := g.generateSelect(scope, width, first)
	if scope.depth > 0 && g.drawPercent(15) {
		scope.depth--
		right, _ := g.generateQuery(scope, len(columns))
		body += pickElement(g, " UNION ", " UNION ALL ", " EXCEPT ", " INTERSECT ") + "(" + right + ")"
	}
	return text + body, columns
}

// generateWithClause returns a WITH clause and its last common table expression, and adds the names to scope.
func (g *queryGenerator) generateWithClause(scope *queryScope) (string, *relation) {
	isRecursive := g.drawPercent(20)
	var definitions []string
	var last *relation
	for _, index := range g.Perm(len(cteNames))[:pickElement(g, 1, 1, 2)] {
		cte := relation{name: cteNames[index]}
		var body string
		body, cte.columns = g.generateSelect(queryScope{ctes: scope.ctes, depth: scope.depth - 1}, 1+g.IntN(2), last)
		header := g.formatName(cte.name, false)
		if isRecursive && len(cte.columns) == 1 {
			header, cte.columns = header+"(id)", []string{"id"}
			body += " UNION SELECT r.id + 1 FROM " + cte.name + " r WHERE r.id < 3"
		}
		definitions = append(definitions, header+" AS ("+body+")")
		scope.ctes, last = append(slices.Clip(scope.ctes), cte), &cte
	}
	return map[bool]string{false: "WITH ", true: "WITH RECURSIVE "}[isRecursive] + strings.Join(definitions, ", ") + " ", last
}

// generateSelect returns a SELECT. If first is not nil, it is the first FROM item.
func (g *queryGenerator) generateSelect(outer queryScope, width int, first *relation) (string, []string) {
	from, local := g.generateFromClause(outer, first)
	scope := outer
	scope.sources = slices.Concat(outer.sources, local, local) // local columns are drawn twice as often
	if g.drawPercent(45) {
		from += " WHERE " + g.generateCondition(scope)
	}
	if width == 0 && g.drawPercent(12) {
		if source := pickElement(g, local...); g.isQualified || len(local) > 1 {
			return "SELECT " + g.formatName(source.name, false) + ".* FROM " + from, source.columns
		}
		return "SELECT * FROM " + from, local[0].columns
	}
	if width == 0 {
		width = 1 + g.IntN(3)
	}
	isGrouped := g.drawPercent(10)
	var items, columns []string
	for _, index := range g.Perm(len(outputNames))[:width] {
		item := g.generateExpression(scope)
		switch {
		case isGrouped:
			item = pickElement(g, "count(*)", "max("+g.generateColumn(local)+")")
		case g.drawPercent(8):
			item = fmt.Sprintf("sum(%s) OVER (PARTITION BY %s ORDER BY %s)",
				g.generateColumn(local), g.generateColumn(local), g.generateColumn(local))
		}
		items, columns = append(items, item+" AS "+g.formatName(outputNames[index], true)), append(columns, outputNames[index])
	}
	if isGrouped {
		from += " GROUP BY " + g.generateColumn(local) + pickElement(g, "", " HAVING min("+g.generateColumn(local)+") > 1")
	}
	text := "SELECT " + strings.Join(items, ", ") + " FROM " + from
	if outer.depth < 2 && !isGrouped && g.drawPercent(10) { // without LIMIT, so that the result stays deterministic
		text = "(" + text + " ORDER BY " + g.generateColumn(local) + ")"
	}
	return text, columns
}

func (g *queryGenerator) generateFromClause(outer queryScope, first *relation) (text string, local []relation) {
	for index := range pickElement(g, 1, 1, 1, 2, 2, 1+outer.depth) {
		item, source := g.generateSource(outer, local, first)
		local, first = append(local, source), nil
		switch choice := g.IntN(10); {
		case index == 0:
			text = item
		case choice == 0 && !g.isQualified:
			text += " NATURAL JOIN " + item
		case choice == 1 && !g.isQualified:
			text += " JOIN " + item + " USING (" + g.formatName(pickElement(g, source.columns...), true) + ")"
		case choice < 4 && index == 1:
			return text + ", " + item, local
		default:
			text += pickElement(g, " JOIN ", " LEFT JOIN ") + item + " ON " + g.generateColumn(local[index:]) + " = " +
				g.generateColumn(local)
		}
	}
	return text, local
}

// generateSource returns a FROM item that follows the items in preceding.
func (g *queryGenerator) generateSource(outer queryScope, preceding []relation, table *relation) (string, relation) {
	g.aliasCount++
	alias := "t" + strconv.Itoa(g.aliasCount)
	if g.drawPercent(4) {
		alias = pickElement(g, "t1", "customers", "employees")
	}
	if table == nil && outer.depth > 0 && g.drawPercent(20) {
		keyword := ""
		if outer.depth--; preceding != nil && g.drawPercent(60) {
			keyword, outer.sources = "LATERAL ", slices.Concat(outer.sources, preceding)
		}
		body, columns := g.generateQuery(outer, 0)
		return keyword + "(" + body + ") " + g.formatName(alias, false), relation{name: alias, columns: columns}
	}
	if table == nil {
		table = new(pickElement(g, slices.Concat(grantedRelations, outer.ctes)...))
		if g.drawPercent(5) {
			table = new(pickElement(g, ungrantedRelations...))
		} else if g.drawPercent(10) {
			table = new(pickElement(g, grantedRelations...))
			table.schema = g.server.defaultSchema
		}
	}
	text := g.formatName(table.name, false)
	if table.schema != "" {
		text = g.formatName(table.schema, false) + "." + text
	}
	switch {
	case g.drawPercent(15):
		return text, *table
	case g.isPostgres() && !g.isQualified && g.drawPercent(5):
		renamed := []string{"a", "b", "name"}[:len(table.columns)]
		return text + " " + alias + "(" + strings.Join(renamed, ", ") + ")", relation{name: alias, columns: renamed}
	}
	return text + pickElement(g, " ", " AS ") + g.formatName(alias, false), relation{name: alias, columns: table.columns}
}

func (g *queryGenerator) generateColumn(sources []relation) string {
	source := pickElement(g, sources...)
	column := g.formatName(pickElement(g, source.columns...), true)
	if !g.isQualified && g.drawPercent(35) {
		return column
	}
	return g.formatName(source.name, false) + "." + column
}

func (g *queryGenerator) generateExpression(scope queryScope) string {
	switch choice := g.IntN(25); {
	case choice == 0 && scope.depth > 0:
		scope.depth--
		body, columns := g.generateQuery(scope, 1)
		return "(SELECT max(s." + columns[0] + ") FROM (" + body + ") s)"
	case choice == 1 && g.isPostgres():
		row := g.formatName(pickElement(g, scope.sources...).name, false)
		return fmt.Sprintf("length("+pickElement(g, "%s", "to_jsonb(%s.*)", "%s.row_to_json", "ROW(%s.*)")+"::text)", row)
	case choice == 2:
		return "coalesce(" + g.generateColumn(scope.sources) + ", " + g.generateExpression(scope) + ")"
	case choice == 3:
		return "CASE WHEN " + g.generateCondition(scope) + " THEN 1 ELSE " + g.generateColumn(scope.sources) + " END"
	case choice == 4:
		return "(" + g.generateExpression(scope) + " + length('it''s -- salary'))"
	}
	return g.generateColumn(scope.sources)
}

func (g *queryGenerator) generateCondition(scope queryScope) string {
	left := g.generateColumn(scope.sources)
	if scope.depth > 0 && g.drawPercent(35) {
		scope.depth--
		body, _ := g.generateQuery(scope, 1)
		return pickElement(g, "EXISTS", "NOT EXISTS", left+" IN", left+" >= ALL") + " (" + body + ")"
	}
	return left + pickElement(g, " > 1", " IS NOT NULL", " BETWEEN 1 AND 4", " <> "+g.generateColumn(scope.sources))
}
