package sql

import (
	"fmt"
	"strings"
	"testing"
)

func BenchmarkReadQueryShapes(b *testing.B) {
	const (
		join   = "SELECT c.name, o.total FROM customers c JOIN orders o ON o.customer_id = c.id WHERE o.total > 100"
		report = `WITH recent AS (SELECT customer_id, sum(total) AS spent FROM orders WHERE placed > '2026-01-01'
			GROUP BY customer_id) SELECT c.region, count(*), max(r.spent) FROM customers c LEFT JOIN recent r
			ON r.customer_id = c.id WHERE c.id IN (SELECT customer_id FROM refunds) GROUP BY c.region ORDER BY 2 DESC`
	)
	listColumns := func(count int) string {
		columns := make([]string, count)
		for i := range columns {
			columns[i] = fmt.Sprint("column_", i)
		}
		return "SELECT " + strings.Join(columns, ", ") + " FROM wide"
	}
	for _, dialect := range allDialects {
		for _, c := range []struct{ name, text string }{
			{"update", "UPDATE orders SET status = 'sent', total = total + 5 WHERE id = 4711"},
			{"report", report},
			{"joins=1", join},
			{"joins=10", join + strings.Repeat(" UNION "+join, 9)},
			{"joins=100", join + strings.Repeat(" UNION "+join, 99)},
			{"columns=100", listColumns(100)},
			{"columns=1000", listColumns(1000)},
		} {
			b.Run(string(dialect)+"/"+c.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					var facts Facts
					facts.Read(dialect, c.text)
					if facts.IsUnreadable() || facts.Columns() == nil {
						b.Fatal("the text has no columns or is unreadable")
					}
				}
			})
		}
	}
}
