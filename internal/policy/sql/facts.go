// Package sql extracts policy facts from SQL text, and caps the rows of a query.
//
// A text passes four steps. The scanner (scanner.go, bounds.go) rejects what is too costly to parse or what databases
// split differently. The dialect's parser builds a syntax tree. A converter (postgres.go, mysql.go, sqlite.go,
// sqlserver.go) reduces that to the common tree in tree.go. The resolver (resolve.go) attributes columns to tables.
//
// There is no schema, so every step errs towards reporting too much.
package sql

import (
	"slices"
	"strings"
)

// A Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	Postgres  Dialect = "postgres"
	MySQL     Dialect = "mysql"
	SQLite    Dialect = "sqlite"
	SQLServer Dialect = "sqlserver"
)

const (
	// Unreadable is the kind of a statement whose effect cannot be determined.
	Unreadable = "UNREADABLE"
	// Wildcard is the column name that includes every column, and the name of a table that cannot be determined.
	Wildcard = "*"
)

// Facts accumulates the facts of the SQL texts in one request. The zero value is ready to use. It is not safe for
// concurrent use, and the lists that it returns are valid until more facts are added.
type Facts struct {
	statements, functions, tables factSet[string]
	columns                       factSet[tableColumn]

	statementCount        int
	limit                 int64
	hasLimit, isUnlimited bool // some statement returns rows with a limit; some does without one
	hasWhere, lacksWhere  bool // some statement has a WHERE clause; some could have one and does not
}

// A tableColumn is a column fact. Its parts are joined only by Facts.Columns, which most callers do not need.
type tableColumn struct{ table, column string }

func (c tableColumn) getLength() int { return len(c.table) + len(".") + len(c.column) }

// sortNames sorts the names of set in place and returns them.
func sortNames(set *factSet[string]) []string {
	slices.Sort(set.items)
	return slices.Clip(set.items)
}

// Statements returns the kinds of statement, sorted.
func (f *Facts) Statements() []string { return sortNames(&f.statements) }

// Functions returns the functions called, in lower case, without their schema, and sorted.
func (f *Facts) Functions() []string { return sortNames(&f.functions) }

// Tables returns the tables used, in lower case and sorted. The default schema is omitted.
func (f *Facts) Tables() []string { return sortNames(&f.tables) }

// Columns returns the columns used, each as "table.column" or "table.*", in lower case and sorted.
func (f *Facts) Columns() []string {
	size := 0
	for _, c := range f.columns.items {
		size += c.getLength()
	}
	var all strings.Builder // one allocation for all names
	all.Grow(size)
	names := slices.Grow([]string(nil), len(f.columns.items))
	for _, c := range f.columns.items {
		all.WriteString(c.table)
		all.WriteByte('.')
		all.WriteString(c.column)
		names = append(names, all.String()[all.Len()-c.getLength():])
	}
	slices.Sort(names)
	return names
}

// StatementCount returns the number of top-level statements.
func (f *Facts) StatementCount() int { return f.statementCount }

// Limit returns the greatest row limit of the statements that return rows. It returns false if one of them has no
// constant limit, or if there is none.
func (f *Facts) Limit() (int64, bool) { return f.limit, f.hasLimit && !f.isUnlimited }

// HasWhere reports whether every outermost SELECT and every UPDATE and DELETE has a WHERE clause. It returns false if
// there is no such statement.
func (f *Facts) HasWhere() bool { return f.hasWhere && !f.lacksWhere }

// IsUnreadable reports whether the effect of some statement could not be determined.
func (f *Facts) IsUnreadable() bool { return f.statements.hasItem(Unreadable) }

// MarkUnreadable records SQL that could not be read.
func (f *Facts) MarkUnreadable() {
	f.statements.addItem(Unreadable)
	f.addUnknownTable()
	f.isUnlimited, f.lacksWhere = true, true
}

// Read adds the facts of text.
func (f *Facts) Read(dialect Dialect, text string) { f.readStatements(dialect, text) }

func (f *Facts) addUnknownTable() {
	f.tables.addItem(Wildcard)
	f.columns.addItem(tableColumn{Wildcard, Wildcard})
}

// addBoundedName adds name to names, or marks the SQL unreadable if that would exceed maxCount or maxNameLength.
func (f *Facts) addBoundedName(names *factSet[string], name string, maxCount int) {
	if len(name) > maxNameLength || !names.addItemWithin(name, maxCount) {
		f.MarkUnreadable()
	}
}

// addColumn is addBoundedName for a column.
func (f *Facts) addColumn(c tableColumn) {
	if c.getLength() > maxNameLength || !f.columns.addItemWithin(c, maxColumns) {
		f.MarkUnreadable()
	}
}

func (f *Facts) addFunction(name string) {
	name = strings.ToLower(name)
	f.addBoundedName(&f.functions, name, maxFunctions)
	if indirectFunctions[name] || strings.HasPrefix(name, "dblink") || strings.HasPrefix(name, "crosstab") {
		f.addUnknownTable()
	}
}

func (f *Facts) addWhere(isPresent bool) {
	f.hasWhere, f.lacksWhere = f.hasWhere || isPresent, f.lacksWhere || !isPresent
}

func (f *Facts) addLimit(limit *rowLimit) {
	switch limit.state {
	case limitNoRows:
	case limitConstant:
		f.hasLimit, f.limit = true, max(f.limit, limit.count)
	default:
		f.isUnlimited = true
	}
}
