package sql

import (
	stdsql "database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	_ "modernc.org/sqlite"
	"pgregory.net/rapid"
)

var allDialects = []Dialect{Postgres, MySQL, SQLite, SQLServer}

func readFacts(dialect Dialect, text string) *Facts {
	f := &Facts{}
	f.Read(dialect, text)
	return f
}

// A factCase applies to each dialect whose letter is in dialects: p, m, l (SQLite) or s (SQL Server).
type factCase struct{ dialects, text, expected string }

func runFactCases(t *testing.T, format func(Dialect, string) string, cases []factCase) {
	t.Helper()
	for _, c := range cases {
		for _, letter := range c.dialects {
			dialect := allDialects[strings.IndexRune("pmls", letter)]
			if actual := format(dialect, c.text); actual != c.expected {
				t.Errorf("%s, %q: got %q, expected %q", dialect, c.text, actual, c.expected)
			}
		}
	}
}

func formatFact(list func(*Facts) []string) func(Dialect, string) string {
	return func(dialect Dialect, text string) string { return strings.Join(list(readFacts(dialect, text)), ",") }
}

func TestStatements(t *testing.T) {
	runFactCases(t, formatFact((*Facts).Statements), []factCase{
		{"pmls", ``, ""},
		{"pmls", `-- nothing`, ""},
		{"pmls", `SELECT 'drop me', 'it''s; DROP'`, "SELECT"},
		{"pms", `(select 1) union (select 2);;`, "SELECT"},
		{"pmls", "SELECT 1 -- ; DROP\r\nFROM t", "SELECT"},
		{"pm", `SELECT a/*'*/, t.delete, "update"`, "SELECT"},
		{"pmls", `SELECT replace(a, 'x', ''), 1.5e-3`, "SELECT"},
		{"pmls", `SELECT 名字, 0x1F FROM 客户`, "SELECT"},
		{"pl", `VALUES (1)`, "SELECT"},
		{"p", `SELECT 1 AS update, 2 AS select`, "SELECT"},
		{"pml", `SELECT 1; DROP TABLE t`, "DROP,SELECT"},
		{"p", `WITH x AS (DELETE FROM t RETURNING *) SELECT * FROM x`, "DELETE,SELECT"},
		{"pmls", `WITH x AS (SELECT 1) UPDATE t SET a = 1`, "SELECT,UPDATE"},
		{"l", `WITH x AS (SELECT 1) REPLACE INTO t SELECT * FROM x`, "REPLACE,SELECT"},
		{"pls", `WITH x AS (SELECT 1) INSERT INTO t SELECT * FROM x`, "INSERT,SELECT"},
		{"ps", `SELECT * INTO u FROM t`, "SELECT,SELECT INTO"},
		{"m", `SELECT 1 INTO OUTFILE '/tmp/a'`, "SELECT,SELECT INTO"},
		{"pmls", `INSERT INTO t (a) VALUES (1)`, "INSERT"},
		{"pl", `INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a=1`, "INSERT,UPDATE"},
		{"m", `INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE a=1`, "INSERT,UPDATE"},
		{"ps", `MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN DELETE;`, "DELETE,MERGE"},
		{"pm", `EXPLAIN ANALYZE DELETE FROM t`, "DELETE,EXPLAIN"},
		{"p", `EXPLAIN (ANALYZE, BUFFERS) CREATE TABLE u AS SELECT 1`, "CREATE,EXPLAIN,SELECT"},
		{"l", `EXPLAIN QUERY PLAN SELECT 1`, "EXPLAIN,SELECT"},
		{"pm", `EXPLAIN SELECT 1 FOR UPDATE`, "EXPLAIN,LOCK,SELECT"},
		{"p", `SELECT 1 FROM t FOR NO KEY UPDATE`, "LOCK,SELECT"},
		{"m", `SELECT 1 FROM t LOCK IN SHARE MODE`, "LOCK,SELECT"},
		{"s", `SELECT 1 FROM t WITH (UPDLOCK)`, "LOCK,SELECT"},
		{"s", `SELECT TOP 5 N'a', dateadd(day, 1, a), cast(b AS varchar(max)) FROM t WITH (NOLOCK)`, "SELECT"},
		{"l", `ATTACH '/tmp/a' AS a`, "ATTACH"},
		{"l", `CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM u; END; SELECT 1`, "CREATE,DELETE,INSERT,SELECT"},
		{"pml", `ALTER TABLE t DROP COLUMN a`, "ALTER,DROP"},
		{"m", `SHOW CREATE TABLE t`, "SHOW"},
		{"m", "DESC t;\nDESC t", "DESCRIBE"},
		{"p", `start transaction; end`, "BEGIN,COMMIT"},
		{"p", `COMMIT PREPARED 'a'`, "COMMIT,PREPARE"},
		{"p", `DO $$ BEGIN END $$`, "DO,UNREADABLE"},
		{"m", `PREPARE p FROM 'DROP TABLE t'`, "PREPARE,UNREADABLE"},
		{"m", `SELECT insert('a', 1, 1, 'b')`, "SELECT"},
		{"s", `SELECT 1 DELETE FROM t`, "DELETE,SELECT"},
		{"s", `SELECT 1 DROP TABLE t`, "DROP,SELECT,UNREADABLE"},
		{"s", `SELECT 1 EXEC('DROP TABLE t')`, "SELECT,UNREADABLE"},
		{"pmls", `SELECT a b c FROM t`, "SELECT,UNREADABLE"},
		{"pmls", `START REPLICA`, Unreadable},
		{"pmls", `selec ((( from`, Unreadable},
		{"pmls", `selec from`, Unreadable},
		{"pmls", `ſelect 1`, Unreadable},
		{"pmls", `'a'`, Unreadable},
		{"pmls", `SELECT 'open`, "SELECT,UNREADABLE"},
		{"pmls", `SELECT 1 /* open`, "SELECT,UNREADABLE"},
		{"pls", `SELECT 1INTO u`, "SELECT,UNREADABLE"},
		{"pmls", `SELECT \NINTO u`, "SELECT,UNREADABLE"},
		{"pmls", "SELECT 1\u00a0INTO u", "SELECT,UNREADABLE"},
		{"pmls", "SELECT 1 -- a\r; DROP TABLE t", "SELECT,UNREADABLE"},
		{"pmls", "SELECT 1 -- \x00", Unreadable},
	})
}

func TestQuotesAndCommentsInEachSessionMode(t *testing.T) {
	const selects, drops, unreadable = "SELECT", "DROP,SELECT", "SELECT,UNREADABLE"
	runFactCases(t, formatFact((*Facts).Statements), []factCase{
		{"pml", `SELECT '\'; DROP TABLE t; -- '`, drops},
		{"pm", `SELECT 'a\''; DROP TABLE t; -- '`, drops},
		{"ls", `SELECT 'a\''; DROP TABLE t; -- '`, selects},
		{"m", `SELECT 'a\'; DROP TABLE t; SELECT \' '`, drops},
		{"pls", `SELECT 'C:\'`, selects},
		{"m", `SELECT 'C:\'`, unreadable},
		{"m", `SELECT 'it\'s', 'it\'s', '{\"a\": 1}'`, selects},
		{"pls", `SELECT 'it\'s'`, unreadable},
		{"p", `SELECT replace(a, '\', '/') FROM t WHERE b ~ '\d+'`, selects},
		{"pl", `SELECT "\"; DROP TABLE t; -- "`, drops},
		{"m", `SELECT "\"; DROP TABLE t; -- "`, drops + ",UNREADABLE"},
		{"p", "SELECT E'a'\n'\\''; DROP TABLE t; --'", unreadable},
		{"p", `SELECT $a$ ' $a$; DROP TABLE t; -- '`, drops},
		{"pml", `SELECT a$$; DROP TABLE t; -- $$`, drops},
		{"pmls", `SELECT $a(');DROP TABLE t;--')`, unreadable},
		{"p", `SELECT 1 /* /* */ ' */; DROP TABLE t --'`, drops},
		{"ml", `SELECT /* /* */ ' */; DROP TABLE t --'`, selects},
		{"pls", `SELECT 1 /*!; DROP TABLE t */`, selects},
		{"m", `SELECT 1 /*!; DROP TABLE t */`, unreadable},
		{"pls", `SELECT 1 --1; DROP TABLE t`, selects},
		{"m", `SELECT 1 --1; DROP TABLE t`, drops},
		{"p", `SELECT 1 # 2; DROP TABLE t`, drops},
		{"m", `SELECT 1 # 2; DROP TABLE t`, selects},
		{"p", `SELECT a['];DROP TABLE t;--']`, selects},
		{"l", `SELECT a['];DROP TABLE t;--']`, drops},
		{"s", `SELECT [a]];DELETE t;--]`, selects},
		{"ml", "SELECT `'`; DROP TABLE t; -- '", drops},
		{"m", `SELECT @a.b. INTO OUTFILE 'f'`, unreadable},
		{"p", `SELECT U&"\0061"()`, unreadable},
	})
}

func TestFunctions(t *testing.T) {
	runFactCases(t, formatFact((*Facts).Functions), []factCase{
		{"pmls", `SELECT Count(*) FROM t WHERE a IN (1) AND NOT (t.b = 1) OR EXISTS (SELECT 1)`, "count"},
		{"pmls", `SELECT coalesce(a, nullif(b, 1)), trim(c), cast(d AS char(3)) FROM t`, "coalesce,nullif,trim"},
		{"pmls", `SELECT rank() OVER (ORDER BY f(a)) FROM t`, "f,rank"},
		{"p", `SELECT pg_catalog . "pg_sleep" /* */ (1)`, "pg_sleep"},
		{"p", `SELECT 1/pg_sleep(1), a.in(1), "in"(2)`, "in,pg_sleep"},
		{"pmls", `INSERT INTO t (a) VALUES (now())`, "now"},
		{"pmls", `WITH x(a) AS (SELECT 1) SELECT x.a FROM x`, ""},
		{"p", `SELECT x.upper FROM current_user x`, "upper"},
		{"p", `SELECT (1).pg_sleep`, "pg_sleep"},
		{"p", `SELECT x.pg_sleep FROM t JOIN u ON true, abs(1) x`, "abs,pg_sleep"},
		{"p", `SELECT abs.pg_sleep FROM abs(1)`, "abs,pg_sleep"},
		{"p", `SELECT j.pg_sleep, x.n FROM (t CROSS JOIN abs(1) y) j, abs(1) x(n)`, "abs,pg_sleep"},
		{"p", `SELECT t.a, extract(year FROM t.b) FROM t GROUP BY lower(t.c)`, "extract,lower"},
		{"p", `SELECT a AT TIME ZONE 'UTC' FROM t WHERE b SIMILAR TO 'x' AND c LIKE 'x' ESCAPE '!'`, ""},
		{"ms", `SELECT NEXT VALUE FOR s`, "nextval"},
		{"m", `SELECT char(65), DATE '2020-01-01'`, "char"},
		{"l", `SELECT * FROM pragma_optimize, json_each('[]')`, "json_each,pragma_optimize"},
	})
}

func TestCountLimitAndWhere(t *testing.T) {
	runFactCases(t, func(dialect Dialect, text string) string {
		f := readFacts(dialect, text)
		limit, hasLimit := f.Limit()
		if !hasLimit {
			limit = -1
		}
		return fmt.Sprint(f.StatementCount(), limit, f.HasWhere())
	}, []factCase{
		{"pmls", `;`, "0 -1 false"},
		{"pml", `SELECT a FROM t WHERE b LIMIT 5; SELECT a FROM t WHERE b LIMIT 7;`, "2 7 true"},
		{"pml", `SELECT a FROM t WHERE b LIMIT 5; SELECT a FROM t`, "2 -1 false"},
		{"pml", `SELECT a FROM (SELECT a FROM t WHERE b LIMIT 5) x`, "1 -1 false"},
		{"pml", `SELECT a FROM t WHERE b UNION SELECT a FROM t LIMIT 5`, "1 5 false"},
		{"ml", `SELECT a FROM t LIMIT 2, 500`, "1 500 false"},
		{"s", `SELECT TOP (3) a FROM t WHERE b = 1 DELETE FROM t WHERE b = 1`, "2 3 true"},
		{"pmls", `DELETE FROM t WHERE a IN (SELECT a FROM u)`, "1 -1 true"},
		{"p", `WITH x AS (DELETE FROM t) SELECT 1 WHERE true`, "1 -1 false"},
	})
}

func TestWhatReadsAsSelectChangesNothingInSQLite(t *testing.T) {
	db, err := stdsql.Open("sqlite", ":memory:")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	noise := rapid.SliceOfN(rapid.SampledFrom([]string{"'", `"`, "`", "[", "]", "/*", "*/", "--", `\`, "\n", "\r", "$a", "(", ")", "#", " "}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			src := "SELECT 1 " + strings.Join(noise.Draw(t, "before"), "") + "; DELETE FROM t; -- " + strings.Join(noise.Draw(t, "after"), "")
			if _, err := db.Exec("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 a"); err != nil {
				t.Fatal(err)
			}
			_, _ = db.Exec(src) // most are not valid
			if kinds := readFacts(SQLite, src).Statements(); db.QueryRow("SELECT a FROM t").Scan(new(int)) != nil && slices.Equal(kinds, []string{"SELECT"}) {
				t.Fatalf("%q deleted the row", src)
			}
		}
	})
}
