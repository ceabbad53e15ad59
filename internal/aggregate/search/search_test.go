package search

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/rawjson"
)

func TestToolsAreRankedByStemInAnyCase(t *testing.T) {
	list, _ := rawjson.Parse([]byte(`[{"name":"a"},{"name":"lying"},{"name":"REPORTS"},{"name":"b","description":"report"},`+
		`{"name":"Reporting"},{"name":"repo"},{"name":"ÉTÉ"},{"name":"o\u212Ara"}]`), rawjson.Limits{})
	for query, expected := range map[string]string{
		"reported": "REPORTS Reporting", "lies": "lying", "été": "ÉTÉ", "kra": "o\u212Ara", "b": "b", "the": "",
	} {
		var names []string
		for _, tool := range RankTools(list, query, 2) {
			names = append(names, tool.Get("name").Str())
		}
		if actual := strings.Join(names, " "); actual != expected {
			t.Errorf("%s: got %q, expected %q", query, actual, expected)
		}
	}
}

func TestMemoryDoesNotGrowWithTheProductOfToolsAndTerms(t *testing.T) {
	const toolCount, termCount, maxBytesPerTool = 10_000, 400, 200
	list, _ := rawjson.Parse([]byte("["+strings.Repeat(`{"name":"a"},`, toolCount)+`{"name":"7"}]`), rawjson.Limits{})
	var query strings.Builder
	for i := range termCount {
		fmt.Fprint(&query, i, " ")
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	ranked := RankTools(list, query.String(), 5)
	runtime.ReadMemStats(&after)
	if size := after.TotalAlloc - before.TotalAlloc; len(ranked) != 1 || size > toolCount*maxBytesPerTool {
		t.Errorf("got %d results and allocated %d bytes for each tool", len(ranked), size/toolCount)
	}
}

func BenchmarkRankTools(b *testing.B) {
	tools := make([]string, 100)
	for i := range tools {
		tools[i] = fmt.Sprintf(`{"name":"db__report_%d","description":"Returns report number %[1]d for a customer, with the `+
			`totals of each month in the given range.","inputSchema":{"type":"object","properties":{"customer":`+
			`{"type":"string","description":"The customer's id"},"months":{"type":"integer"}}}}`, i)
	}
	list, _ := rawjson.Parse([]byte("["+strings.Join(tools, ",")+"]"), rawjson.Limits{})
	b.ReportAllocs()
	for b.Loop() {
		if ranked := RankTools(list, "monthly totals of report 42", 5); ranked[0].Get("name").Str() != "db__report_42" {
			b.Fatalf("the first result is %s", ranked[0].Raw())
		}
	}
}
