package sql

import "testing"

func TestTables(t *testing.T) {
	runFactCases(t, formatFact((*Facts).Tables), []factCase{
		{"pmls", `SELECT count(*) FROM Orders o JOIN hr.People p ON 1 = 1`, "hr.people,orders"},
		{"p", `SELECT FROM public.a, db.public.b, "PUBLIC".c, "x.y", "*"`, "%2a,a,b,public.c,x%2ey"},
		{"l", `SELECT 1 FROM MAIN.a, temp.b WHERE 1 IN c`, "a,c,temp.b"},
		{"s", `SELECT 1 FROM DBO.a, other..b, [c ], ｄ`, "a,c,d,other.dbo.b"},
		{"m", `SELECT 1 FROM 2024_orders, shop.2025_orders`, "2024_orders,shop.2025_orders"},
		{"pmls", `WITH a AS (SELECT 1 x FROM t), b AS (SELECT x FROM a) SELECT x FROM b`, "t"},
		{"pm", `WITH t AS (SELECT 1 FROM t) SELECT 1 FROM t`, "t"},
		{"pms", `WITH a AS (SELECT 1 x FROM b), b AS (SELECT 1 x) SELECT x FROM a`, "b"},
		{"m", `WITH RECURSIVE a AS (SELECT 1 FROM b), b AS (SELECT 1) SELECT 1 FROM a`, "b"},
		{"pl", `WITH RECURSIVE a AS (SELECT 1 FROM b), b AS (SELECT 1) SELECT 1 FROM a`, ""},
		{"pmls", `WITH t AS (SELECT 1 x) SELECT 1 FROM s.t`, "s.t"},
		{"p", `WITH "T" AS (SELECT 1) SELECT FROM t`, "t"},
		{"ms", `WITH T AS (SELECT 1 x) SELECT 1 FROM t`, "t"},
		{"pml", `SELECT 1 FROM (WITH t AS (SELECT 1) SELECT 1 FROM t) x, t`, "t"},
		{"pm", `(WITH t AS (SELECT 1) SELECT 1 FROM t) UNION SELECT 1 FROM t`, "t"},
		{"m", `WITH t AS (SELECT 1) SELECT 1 UNION (WITH u AS (SELECT 1) SELECT 1 FROM t, u)`, "t"},
		{"p", `WITH t AS (SELECT 1) SELECT 1 UNION (WITH u AS (SELECT 1) SELECT 1 FROM t, u)`, ""},
		{"m", `WITH t AS (TABLE u) SELECT (WITH u AS (SELECT 1) SELECT 1 FROM t) FROM t`, "*,u"},
		{"m", `WITH t AS (TABLE u) SELECT (WITH v AS (SELECT 1) SELECT 1 FROM t) FROM t`, "u"},
		{"pl", `WITH t AS (SELECT 1) DELETE FROM t`, "t"},
		{"m", `WITH b AS (SELECT 1) (WITH b AS (TABLE t) SELECT * FROM b)`, "*"},
		{"s", `UPDATE x SET a = 1 FROM t x`, "t"},
		{"m", `DELETE x FROM t x JOIN u`, "t,u"},
		{"pml", `DROP TABLE s.t`, "s.t"},
		{"pml", `CREATE TABLE u AS SELECT a FROM t; CREATE INDEX i ON v (a)`, "t,u,v"},
		{"pml", `BEGIN; COMMIT`, ""},
		{"m", `SHOW TABLES; DESCRIBE t`, "t"},
		{"p", `SET statement_timeout = 1`, ""},
		{"p", `SET search_path = hr`, "*"},
		{"m", `USE hr`, "*"},
		{"pm", `CALL p()`, "*"},
		{"pl", `DROP INDEX i`, "*"},
		{"p", `SELECT query_to_xml('TABLE t', true, true, '')`, "*"},
		{"p", `SELECT 1 FROM pg_stats`, "*,pg_stats"},
	})
}

func TestColumns(t *testing.T) {
	runFactCases(t, formatFact((*Facts).Columns), []factCase{
		{"pmls", `SELECT count(*) FROM t`, ""},
		{"pmls", `SELECT A AS x FROM t WHERE b = 1 GROUP BY c HAVING max(d) > 1 ORDER BY e, x`, "t.a,t.b,t.c,t.d,t.e"},
		{"pmls", `SELECT a AS x FROM t ORDER BY x + 1`, "t.a,t.x"},
		{"p", `SELECT a AS "X" FROM t ORDER BY x`, "t.a,t.x"},
		{"pmls", `SELECT a AS x, sum(a) OVER (PARTITION BY b ORDER BY x) FROM t`, "t.a,t.b,t.x"},
		{"pmls", `SELECT x.a, b FROM t x JOIN u y ON x.c = y.d`, "t.a,t.b,t.c,u.b,u.d"},
		{"pmls", `SELECT x.* FROM t x, u`, "t.*"},
		{"pmls", `SELECT * FROM (SELECT a FROM t) x`, "t.a"},
		{"pmls", `SELECT 1 FROM t WHERE EXISTS (SELECT * FROM u WHERE a = 1)`, "t.a,u.*,u.a"},
		{"pmls", `SELECT (SELECT x.a FROM u x) FROM t x`, "t.a,u.a"},
		{"pmls", `SELECT 1 FROM t, (SELECT a FROM u) x`, "u.a"},
		{"pm", `SELECT 1 FROM t, LATERAL (SELECT a) x`, "t.a"},
		{"s", `SELECT 1 FROM t CROSS APPLY (SELECT a) x`, "t.a"},
		{"pmls", `SELECT a FROM t UNION SELECT b FROM u`, "t.a,u.b"},
		{"pml", `SELECT 1 FROM t JOIN u USING (a)`, "t.a,u.a"},
		{"pml", `SELECT 1 FROM t NATURAL JOIN u`, "t.*,u.*"},
		{"pm", `TABLE t`, "t.*"},
		{"pm", `(SELECT a FROM t) ORDER BY b`, "t.a,t.b"},
		{"p", `SELECT x FROM t x`, "t.*,t.x"},
		{"p", `SELECT x.to_jsonb FROM t x`, "t.*,t.to_jsonb"},
		{"p", `SELECT count(x.*) FROM t x`, "t.*"},
		{"p", `SELECT b FROM t x(a, b)`, "t.*,t.b"},
		{"pl", `SELECT j.a FROM (t CROSS JOIN u) j, v`, "t.a,u.a"},
		{"p", `SELECT 1 FROM t, unnest(a) x`, "t.a"},
		{"p", `SELECT "*", "a,b" FROM t`, "t.%2a,t.a%2cb"},
		{"m", `SELECT "a", 'b' FROM t ORDER BY "c"`, "t.a,t.c"},
		{"m", `SELECT 1 FROM t, JSON_TABLE(t.a, '$' COLUMNS (c INT PATH '$')) j`, "t.a"},
		{"m", `SELECT date "a", 1 + TIME "b", timestamp '2020-01-01 00:00:00' FROM t`, "t.date,t.time"},
		{"s", `SELECT x.a.Lat FROM t x, u a`, "t.a,u.lat"},
		{"s", `SELECT b.a.Lat FROM t, u a`, "t.b,u.b,u.lat"},
		{"s", `SELECT dbo.t.a, hr.u.b FROM t, hr.u`, "hr.u.b,t.a"},
		{"m", `SELECT _rowid FROM t`, "t.*"},
		{"l", `SELECT rowid, true FROM t`, "t.*"},
		{"l", `SELECT 'x'.'a' FROM t x`, "t.a"},
		{"ml", `WITH c AS (SELECT a) SELECT (SELECT * FROM c) FROM t`, "t.a"},
		{"s", `SELECT checksum(*) FROM t`, "t.*"},
		{"s", `SELECT N'é😀', datepart(year, a), b.value('.', 'int') FROM t`, "t.a,t.b"},
		{"pmls", `UPDATE t SET a = b WHERE c = 1`, "t.a,t.b,t.c"},
		{"pmls", `INSERT INTO t (a) SELECT b FROM u`, "t.a,u.b"},
		{"pmls", `INSERT INTO t VALUES (1)`, "t.*"},
		{"m", `INSERT INTO t (a) SELECT b FROM u ON DUPLICATE KEY UPDATE a = u.c`, "t.a,t.c,u.a,u.b,u.c"},
		{"p", `DELETE FROM t RETURNING WITH (OLD AS o) o`, "t.*,t.o"},
		{"s", `DELETE FROM t OUTPUT deleted.a`, "t.a"},
		{"p", `COPY t TO STDOUT`, "t.*"},
	})
}

func TestMySQLSequenceArgumentCountsAsColumn(t *testing.T) {
	for _, call := range []string{"nextval(salary)", "lastval(e.salary)", "setval(salary, 1)"} {
		columns := readFacts(MySQL, "SELECT "+call+" FROM employees e").Columns()
		if len(columns) != 1 || columns[0] != "employees.salary" {
			t.Errorf("%s: got columns %v, expected [employees.salary]", call, columns)
		}
	}
}
