package sql

// A query is a node of the common tree: a SELECT, a set operation, or an INSERT, UPDATE, DELETE or MERGE. It keeps only
// what name resolution needs, so the references of all its clauses are in one list.
type query struct {
	ctes        []*commonTable
	isRecursive bool
	branches    []*query // the operands of a set operation
	sources     []*rowSource
	references  []columnReference
	subqueries  []*query // in expressions; they can refer to sources
	aliases     []string // the explicit names of the output columns
}

// A commonTable is a common table expression.
type commonTable struct {
	name  string
	query *query

	usedNames factSet[string] // set by the resolver for MySQL: the unqualified table names that its body depends on
}

// A rowSource is an item of a FROM clause, or the target of a statement. Joins are flattened.
type rowSource struct {
	qualifiers []string // the schema, preceded in SQL Server by the database and server
	table      string   // "" for a derived table or a function
	query      *query   // of a derived table
	aliases    []string // the names by which a reference can select it
	columns    []string // columns that the statement assigns, or Wildcard

	isLateral  bool
	isTarget   bool // a target is never a common table expression
	isFunction bool

	fact string // set by the resolver: the table's name in facts, or "" if it is not a stored table
}

// A columnReference is a use of a column.
type columnReference struct {
	qualifier, column string
	isStar            bool
	isLocal           bool // it cannot refer to an outer query, as in USING
	isSortKey         bool // it is a whole ORDER BY item, where an output alias has precedence

	leadingParts []string // in SQL Server, the parts before qualifier
}

// newReference returns the reference for a dotted name. Qualifiers before the table's are dropped.
func newReference(parts ...string) columnReference {
	r := columnReference{column: parts[len(parts)-1]}
	if len(parts) > 1 {
		r.qualifier = parts[len(parts)-2]
	}
	return r
}

// newTableSource returns the source for a named table. schema and alias may be "".
func newTableSource(schema, table, alias string) *rowSource {
	s := &rowSource{table: table, aliases: []string{table}}
	if schema != "" {
		s.qualifiers = []string{schema}
	}
	if alias != "" {
		s.aliases[0] = alias
	}
	return s
}

// markTarget makes s the target of a statement. RETURNING and upserts refer to it by its name and by extraAliases.
func (s *rowSource) markTarget(extraAliases ...string) {
	s.isTarget, s.aliases = true, append(append(s.aliases, s.table), extraAliases...)
}

// inheritClause adds the references and subqueries of clause to q, through any parentheses. MySQL resolves some
// clauses that are outside a query against that query's tables.
func (q *query) inheritClause(clause *query) {
	q.references, q.subqueries = append(q.references, clause.references...), append(q.subqueries, clause.subqueries...)
	if len(q.branches) == 1 {
		q.branches[0].inheritClause(clause)
	}
}
