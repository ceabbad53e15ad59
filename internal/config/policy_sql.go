package config

import (
	"slices"
	"strings"
)

// SQLCondition tests the statements in a request, and the functions, tables and columns that they use.
type SQLCondition struct {
	Pos
	Statements    []string `yaml:"statements" doc:"The statement is of one of these kinds."`
	NotStatements []string `yaml:"not-statements" doc:"The statement is of none of these kinds."`
	Functions     []Glob   `yaml:"functions" doc:"The function is one of these."`
	NotFunctions  []Glob   `yaml:"not-functions" doc:"The function is none of these."`
	Tables        []Glob   `yaml:"tables" doc:"The table is one of these, each written as table or schema.table."`
	NotTables     []Glob   `yaml:"not-tables" doc:"The table is none of these."`
	Columns       []Glob   `yaml:"columns" doc:"The column is one of these, each written as table.column or schema.table.column."`
	NotColumns    []Glob   `yaml:"not-columns" doc:"The column is none of these."`
}

// Validate implements Validator.
func (t *SQLCondition) Validate() error {
	if len(t.keys) == 0 {
		return t.Errorf("sql needs statements, functions, tables or columns, or one of them with the prefix not-")
	}
	if err := checkLists(t.Pos, t); err != nil {
		return err
	}
	for _, kinds := range [][]string{t.Statements, t.NotStatements} {
		for i, kind := range kinds {
			kinds[i] = strings.ToUpper(strings.Join(strings.Fields(kind), " "))
		}
	}
	for _, names := range [][]Glob{t.Functions, t.NotFunctions} {
		for i, name := range names {
			if strings.ContainsAny(string(name), ".(") {
				return t.Errorf("write the function %q by its bare name, without a schema or parentheses", name)
			}
			names[i] = Glob(strings.ToLower(string(name)))
		}
	}
	for _, name := range slices.Concat(t.Columns, t.NotColumns) {
		if !strings.Contains(string(name), ".") {
			return t.Errorf("write the column %q with its table, as in employees.%[2]s, or as \"*.%[2]s\" for every table", name, name)
		}
	}
	return t.checkNamePatterns()
}

// checkNamePatterns rejects a table or column pattern that would silently match nothing.
func (t *SQLCondition) checkNamePatterns() error {
	isMalformed := func(part string) bool { return part == "" || part != strings.TrimSpace(part) }
	for _, name := range slices.Concat(t.Tables, t.NotTables, t.Columns, t.NotColumns) {
		if strings.ContainsAny(string(name), "\"`[]{}\\,") || slices.ContainsFunc(strings.Split(string(name), "."), isMalformed) {
			return t.Errorf("write %q as unquoted names that are separated by dots; the only wildcards are * and ?", name)
		}
	}
	return nil
}
