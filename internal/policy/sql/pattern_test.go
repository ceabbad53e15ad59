package sql

import (
	"regexp"
	"testing"
)

func TestPossibleRegexMatchesAtPartBoundaries(t *testing.T) {
	regex := regexp.MustCompile(PatternList{Patterns: []string{"pay.amount", "hr.staff.name"}, IsColumns: true}.BuildPossibleRegex())
	for column, expected := range map[string]bool{
		"pay.amount": true, "pay.*": true, "db.hr.pay.amount": true, "*.*": true, "staff.name": true, "db.hr.staff.name": true,
		"repay.amount": false, "pay.amounts": false, "pay.amount.id": false, "sales.staff.name": false, "chr.staff.name": false,
	} {
		for _, facts := range []string{column, "a.b," + column, column + ",a.b"} {
			if actual := regex.MatchString(facts); actual != expected {
				t.Errorf("%s: got %v, expected %v", facts, actual, expected)
			}
		}
	}
}

func TestDefaultSchemaWildcardExcludesCatalogTables(t *testing.T) {
	tables := regexp.MustCompile(PatternList{Patterns: []string{"public.*"}}.BuildCertainRegex())
	columns := regexp.MustCompile(PatternList{Patterns: []string{"public.*.*"}, IsColumns: true}.BuildCertainRegex())
	for table, expected := range map[string]bool{
		"orders": true, "p": true, "pg": true, "pay": true, "pgbench_accounts": true, "public.orders": true,
		"pg_shadow": false, "pg_": false, "hr.orders": false, Wildcard: false,
	} {
		if actual := tables.MatchString(table); actual != expected {
			t.Errorf("public.* covers %s: got %v, expected %v", table, actual, expected)
		}
		if actual := columns.MatchString(table + ".id"); actual != expected {
			t.Errorf("public.*.* covers %s.id: got %v, expected %v", table, actual, expected)
		}
	}
}
