package sql

import (
	"fmt"
	"strings"
	"testing"
)

func nestText(prefix, core, suffix string, depth int) string {
	return strings.Repeat(prefix, depth) + core + strings.Repeat(suffix, depth)
}

func repeatNumberedText(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// Without the bounds, these inputs overflow a parser's stack or take it exponential time.
func TestSQLPastABoundIsUnreadable(t *testing.T) {
	for name, text := range map[string]string{
		"size":        "SELECT '" + strings.Repeat("a", maxTextSize) + "'",
		"tokens":      "SELECT 1" + strings.Repeat(",1", maxTokens),
		"parentheses": "SELECT " + nestText("(", "1", ")", 40_000),
		"prefixes":    "SELECT " + strings.Repeat("- ", 90_000) + "1",
		"cases":       "SELECT " + nestText("CASE WHEN ", "1", " THEN 1 END", 15_000),
		"subqueries":  "SELECT " + nestText("((SELECT ", "1 1", ")+1)", 40),
		"intervals":   "SELECT " + strings.Repeat("1 + INTERVAL ", 60) + "1 1 1",
		"JSON_VALUE":  "SELECT " + nestText("JSON_VALUE(", "1 1", ")", 60),
		"functions":   "SELECT 1" + repeatNumberedText(",f%d()", maxFunctions+1),
		"name":        "SELECT 1 FROM " + nestText(`"`, strings.Repeat("*", 60)+`"."`+strings.Repeat("*", 60), `"`, 1),
		"tables":      "SELECT 1 FROM t" + repeatNumberedText(",t%d", maxTables),
		"columns":     "SELECT 1" + repeatNumberedText(",c%d", 5000) + " FROM t" + repeatNumberedText(",t%d", 500),
	} {
		for _, dialect := range allDialects {
			if !readFacts(dialect, text).IsUnreadable() {
				t.Errorf("%s, %s: expected unreadable", dialect, name)
			}
		}
	}
}

// Each comparison of a reference with a source reads both names, so their cost is the product of size and count.
func TestComparingLongNamesCountsTowardsMaxSteps(t *testing.T) {
	const size = 200_000
	name, count := strings.Repeat("a", size), 2*maxSteps*nameBytesPerStep/size
	for part, text := range map[string]string{
		"qualifier": "SELECT " + name + ".c FROM t" + strings.Repeat(",t", count),
		"alias":     "SELECT 1" + strings.Repeat(",x.c", count) + " FROM t " + name,
	} {
		for _, dialect := range []Dialect{MySQL, SQLite, SQLServer} { // PostgreSQL truncates names
			if !readFacts(dialect, text).IsUnreadable() {
				t.Errorf("%s, long %s: expected unreadable", dialect, part)
			}
		}
	}
}

func TestLargeSQLWithinTheBoundsIsReadable(t *testing.T) {
	for name, text := range map[string]string{
		"rows":        "INSERT INTO t VALUES (1)" + strings.Repeat(", (1, 'Li Wei', NULL)", 10_000),
		"statements":  strings.Repeat("SELECT a FROM t WHERE b IN (SELECT b FROM u);", 1000),
		"parentheses": "SELECT " + nestText("(", "1", " + 1)", maxNesting),
		"subqueries":  nestText("SELECT a FROM (", "SELECT a FROM t", ") x", 10),
		"conditions":  "SELECT 1 FROM t WHERE a = 0" + repeatNumberedText(" OR a = %d", 2000),
		"unions":      "SELECT 1, 2" + strings.Repeat(" UNION SELECT 1, 2", 1000),
		"comments":    "SELECT 1" + strings.Repeat("/**/", 200_000),
	} {
		for _, dialect := range allDialects {
			if readFacts(dialect, text).IsUnreadable() {
				t.Errorf("%s, %s: expected readable", dialect, name)
			}
		}
	}
}

func TestAnUnknownNodeIsUnreadable(t *testing.T) {
	type FutureExpr struct{}
	for dialect, front := range frontends {
		facts := &Facts{}
		b := &treeBuilder{textInterpretation: &textInterpretation{dialect: dialect}, dialectParser: front, facts: facts}
		b.statement = &statement{effectiveKind: kindSelect}
		b.visitNode(&FutureExpr{})
		if !facts.IsUnreadable() {
			t.Errorf("%s: expected unreadable", dialect)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for _, dialect := range allDialects {
		for _, count := range []int{1, 10, 100, 1000} {
			text := "SELECT 1" + strings.Repeat(" UNION SELECT c.name FROM customers c JOIN orders o ON o.customer_id = c.id", count)
			b.Run(fmt.Sprintf("%s/joins=%d", dialect, count), func(b *testing.B) {
				for b.Loop() {
					readFacts(dialect, text)
				}
			})
		}
	}
}
