package sql

import (
	"errors"
	"testing"
)

func TestCapRows(t *testing.T) {
	const refused, unchanged = "refused", "unchanged"
	runFactCases(t, func(dialect Dialect, text string) string {
		capped, outcome, err := CapRows(text, dialect, 10)
		switch {
		case errors.Is(err, ErrCannotCap):
			return refused
		case outcome == CapUnchanged && capped == text:
			return unchanged
		}
		return map[CapOutcome]string{CapAdded: "added ", CapLowered: "lowered "}[outcome] + capped
	}, []factCase{
		{"pml", `SELECT 'é' FROM t -- c`, `added SELECT 'é' FROM t LIMIT 10 -- c`},
		{"pml", `SELECT 1; SELECT 2 LIMIT 11;`, `added SELECT 1 LIMIT 10; SELECT 2 LIMIT 10;`},
		{"pml", `SELECT a FROM t LIMIT 10`, unchanged},
		{"pml", `SELECT a FROM t LIMIT 500 OFFSET 2`, `lowered SELECT a FROM t LIMIT 10 OFFSET 2`},
		{"ml", `SELECT a FROM t LIMIT 2, 500`, `lowered SELECT a FROM t LIMIT 2, 10`},
		{"pm", `SELECT 1 LIMIT 18446744073709551615`, `lowered SELECT 1 LIMIT 10`},
		{"pml", `SELECT (SELECT 1 LIMIT 1) FROM t`, `added SELECT (SELECT 1 LIMIT 1) FROM t LIMIT 10`},
		{"pm", `(SELECT 1 LIMIT 1) UNION (SELECT 2 LIMIT 1)`, `added (SELECT 1 LIMIT 1) UNION (SELECT 2 LIMIT 1) LIMIT 10`},
		{"pm", `(SELECT a FROM t LIMIT 50)`, `lowered (SELECT a FROM t LIMIT 10)`},
		{"pm", `SELECT a FROM t FOR UPDATE`, `added SELECT a FROM t LIMIT 10 FOR UPDATE`},
		{"p", `SELECT a FROM t OFFSET 1 FOR UPDATE`, `added SELECT a FROM t OFFSET 1 LIMIT 10 FOR UPDATE`},
		{"p", `SELECT a FROM t FOR UPDATE OFFSET 1`, `added SELECT a FROM t FOR UPDATE OFFSET 1 LIMIT 10`},
		{"p", `(SELECT a FROM t OFFSET 1)`, `added (SELECT a FROM t OFFSET 1 LIMIT 10)`},
		{"p", `SELECT a FROM t LIMIT ALL`, `added SELECT a FROM t LIMIT 10`},
		{"p", `SELECT a FROM t FETCH FIRST 50 ROWS ONLY`, `lowered SELECT a FROM t FETCH FIRST 10 ROWS ONLY`},
		{"p", `SELECT a FROM t FETCH FIRST ROW ONLY`, unchanged},
		{"p", `SELECT a FROM t ORDER BY a FETCH FIRST 1 ROW WITH TIES`, refused},
		{"l", `SELECT a FROM t LIMIT -1`, `added SELECT a FROM t LIMIT  10`},
		{"pl", `SELECT a FROM t LIMIT 5 * 100`, refused},
		{"ml", `SELECT a FROM t LIMIT ?`, refused},
		{"s", `SELECT DISTINCT N'😀' FROM t`, `added SELECT DISTINCT TOP (10) N'😀' FROM t`},
		{"s", `WITH x AS (SELECT N'😀' a) SELECT TOP 50 a FROM x`, `lowered WITH x AS (SELECT N'😀' a) SELECT TOP 10 a FROM x`},
		{"s", `SELECT a FROM t ORDER BY a OFFSET 1 ROWS`, `added SELECT a FROM t ORDER BY a OFFSET 1 ROWS FETCH NEXT 10 ROWS ONLY`},
		{"s", `SELECT TOP 5 PERCENT a FROM t`, refused},
		{"s", `SELECT TOP 1 a FROM t UNION SELECT a FROM u`, refused},
		{"s", `DELETE FROM t OUTPUT deleted.a`, refused},
		{"pl", `DELETE FROM t RETURNING a`, refused},
		{"p", `COPY t TO STDOUT`, refused},
		{"pm", `CALL p()`, refused},
		{"pmls", `INSERT INTO t SELECT a FROM u`, unchanged},
		{"ps", `SELECT a INTO u FROM t`, unchanged},
		{"pml", `EXPLAIN SELECT a FROM t`, unchanged},
		{"pmls", `SELECT 'open`, refused},
		{"pm", `SELECT a FROM t WHERE b = '\' -- '`, refused},
	})
}
