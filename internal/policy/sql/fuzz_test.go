package sql

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var fuzzSeeds = []string{
	`WITH x AS (SELECT E'\'', $a$;$a$ /* /* */ */) SELECT "f"(1.e3) -- a`,
	`WITH x ( a ) AS ( SELECT 1 ) SELECT DISTINCT x . a , count ( * ) FROM x LEFT JOIN t ON a IN ( 1 , 2 ) GROUP BY ROLLUP ( a )`,
	`SELECT TOP ( 5 ) CASE WHEN a LIKE 'b' THEN cast ( c AS varchar ( 3 ) ) END FROM t WITH ( NOLOCK ) FOR JSON PATH , ROOT ( 'a' )`,
	`SELECT sum ( a ) OVER ( PARTITION BY b ORDER BY c ROWS BETWEEN 1 PRECEDING AND CURRENT ROW ) FROM t ORDER BY a LIMIT 20`,
	`SELECT * FROM t CROSS APPLY OPENJSON ( a ) WITH ( b int '$' ) j , ( VALUES ( 1 ) ) v ( a ) ORDER BY 1 OFFSET 1 ROWS`,
	`INSERT INTO t ( a ) OUTPUT inserted . a SELECT a FROM u UNION ALL ( SELECT 1 ) ; UPDATE t SET a = 1 WHERE EXISTS ( SELECT 1 )`,
	`MERGE INTO t USING u ON a = b WHEN MATCHED THEN UPDATE SET a = 1 WHEN NOT MATCHED THEN INSERT ( a ) VALUES ( 1 ) ;`,
	`SELECT json_object ( 'a' : 1 ) , a + INTERVAL 1 DAY , string_agg ( a , 'b' ) WITHIN GROUP ( ORDER BY a ) FROM t FOR XML AUTO`,
}

// checkProperties tests what must hold for any text, valid or not.
func checkProperties(t interface{ Fatalf(string, ...any) }, text string) {
	for _, dialect := range allDialects {
		facts := readFacts(dialect, text+"\n; DELETE FROM sentinel")
		hasSentinel := slices.Contains(facts.Statements(), "DELETE") && slices.Contains(facts.Tables(), "sentinel")
		if !facts.IsUnreadable() && !hasSentinel {
			t.Fatalf("%s, %q: the last statement is missing from %q and %q", dialect, text, facts.Statements(), facts.Tables())
		}
		capped, _, err := CapRows(text, dialect, 10)
		if err != nil {
			continue
		}
		before, after := readFacts(dialect, text), readFacts(dialect, capped)
		if limit, _ := after.Limit(); limit > 10 || !slices.Equal(before.Columns(), after.Columns()) ||
			!slices.Equal(before.Statements(), after.Statements()) {
			t.Fatalf("%s: %q was capped to %q, which has other facts or the limit %d", dialect, text, capped, limit)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range fuzzSeeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { checkProperties(t, text) })
}

// Byte mutations rarely pass the scanner. Token mutations reach the parsers' error paths.
func TestPropertiesOfMutatedQueries(t *testing.T) {
	vocabulary := slices.Concat(strings.Fields(strings.Join(fuzzSeeds[1:], " ")), slices.Sorted(maps.Keys(sqlServerReserved)),
		slices.Sorted(maps.Keys(sqlServerKeywords)))
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			words := strings.Fields(rapid.SampledFrom(fuzzSeeds[1:]).Draw(t, "seed"))
			for range rapid.IntRange(1, 3).Draw(t, "mutations") {
				start := rapid.IntRange(0, len(words)).Draw(t, "start")
				end := rapid.IntRange(start, len(words)).Draw(t, "end")
				words = slices.Replace(words, start, end, rapid.SliceOfN(rapid.SampledFrom(vocabulary), 0, 2).Draw(t, "words")...)
			}
			checkProperties(t, strings.Join(words, " "))
		}
	})
}
