package policy

import (
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/policy/sql"
)

// The keys of input.sql.
var (
	sqlStatementsKey = newStringTerm("statements")
	sqlFunctionsKey  = newStringTerm("functions")
	sqlTablesKey     = newStringTerm("tables")
	sqlColumnsKey    = newStringTerm("columns")
	sqlCountKey      = newStringTerm("statement_count")
	sqlLimitKey      = newStringTerm("limit")
	sqlWhereKey      = newStringTerm("has_where")
)

// An sqlField defines how one member of input.sql is computed.
type sqlField struct {
	key     *ast.Term
	compute func(*sql.Facts) *ast.Term
}

var sqlFields = []sqlField{
	{sqlStatementsKey, func(f *sql.Facts) *ast.Term { return newStringArrayTerm(f.Statements()) }},
	{sqlFunctionsKey, func(f *sql.Facts) *ast.Term { return newStringArrayTerm(f.Functions()) }},
	{sqlTablesKey, func(f *sql.Facts) *ast.Term { return newStringArrayTerm(f.Tables()) }},
	{sqlColumnsKey, func(f *sql.Facts) *ast.Term { return newStringArrayTerm(f.Columns()) }},
	{sqlCountKey, func(f *sql.Facts) *ast.Term { return ast.InternedTerm(f.StatementCount()) }},
	{sqlLimitKey, newLimitTerm},
	{sqlWhereKey, func(f *sql.Facts) *ast.Term { return ast.InternedTerm(f.HasWhere()) }},
}

func newLimitTerm(facts *sql.Facts) *ast.Term {
	if count, isLimited := facts.Limit(); isLimited {
		return ast.NewTerm(ast.Number(strconv.FormatInt(count, 10)))
	}
	return ast.InternedNullTerm
}

// An sqlFieldSet has one bit for each index in sqlFields.
type sqlFieldSet uint16

const allSQLFields = ^sqlFieldSet(0)

// findReachableSQLFields returns the members that path, which is below input.sql, can reference.
func findReachableSQLFields(path ast.Ref) sqlFieldSet {
	for i, f := range sqlFields {
		if len(path) > 0 && path[0].Equal(f.key) {
			return 1 << i
		}
	}
	return allSQLFields
}

// selectSQLFields returns the members of input.sql for an input with these facts.
func (s *Stage) selectSQLFields(facts FactSet) sqlFieldSet {
	if facts == allFacts || s.dependencies.Facts == allFacts {
		return allSQLFields
	}
	return s.dependencies.sqlFields
}

// newSQLTerm returns the value of input.sql with only the selected members.
func newSQLTerm(facts *sql.Facts, selected sqlFieldSet) *ast.Term {
	items := make([][2]*ast.Term, 0, 8)
	for i, f := range sqlFields {
		if selected&(1<<i) != 0 {
			items = append(items, ast.Item(f.key, f.compute(facts)))
		}
	}
	return ast.ObjectTerm(items...)
}

// listKnownTables returns the tables of r's SQL, or nil if one of them is unknown. The audit record has them also
// if no rule reads them.
func (e *factExtractor) listKnownTables(r *Request) []string {
	if !e.HasSQLArguments(r.server) {
		return nil
	}
	if tables := e.extractSQL(r).Tables(); !slices.Contains(tables, sql.Wildcard) {
		return tables
	}
	return nil
}

// RecordedSQL is the part of input.sql that replay metadata stores. Names and numbers from the text are payload, so it
// stores only whether there are any. The JSON keys are a stored format.
type RecordedSQL struct {
	Statements   []string `json:"statements,omitempty"`
	HasFunctions bool     `json:"calls,omitzero"`

	// Count is 0 in a record of a release without the fields below.
	Count     int  `json:"count,omitzero"`
	HasTables bool `json:"tables,omitzero"`
	HasLimit  bool `json:"limit,omitzero"`
	HasWhere  bool `json:"where,omitzero"`
}

func newRecordedSQL(facts *sql.Facts) RecordedSQL {
	_, hasLimit := facts.Limit()
	return RecordedSQL{
		Statements: facts.Statements(), HasFunctions: facts.Functions() != nil, Count: facts.StatementCount(),
		HasTables: facts.Tables() != nil, HasLimit: hasLimit, HasWhere: facts.HasWhere(),
	}
}

// BuildTerm returns the value of input.sql, and the references of its fields that were not recorded.
func (r *RecordedSQL) BuildTerm() (term *ast.Term, unknowns []*ast.Term) {
	term = newSQLTerm(&sql.Facts{}, allSQLFields)
	fields := term.Value.(ast.Object)
	fields.Insert(sqlStatementsKey, newStringArrayTerm(r.Statements))
	fields.Insert(sqlCountKey, ast.InternedTerm(r.Count))
	fields.Insert(sqlWhereKey, ast.InternedTerm(r.HasWhere))
	markUnknown := func(isUnknown bool, keys ...*ast.Term) {
		for _, key := range keys {
			if isUnknown {
				unknowns = append(unknowns, ast.RefTerm(ast.InputRootDocument, newStringTerm("sql"), key))
			}
		}
	}
	isPartial := r.Count == 0 && len(r.Statements) > 0
	markUnknown(r.HasFunctions, sqlFunctionsKey)
	markUnknown(r.HasTables || isPartial, sqlTablesKey, sqlColumnsKey)
	markUnknown(r.HasLimit || isPartial, sqlLimitKey)
	markUnknown(isPartial, sqlCountKey, sqlWhereKey)
	return term, unknowns
}
