package query_test

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/index"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
)

// openSegmentedFixture returns a log with three complete segments of 20 records, and an empty one.
func openSegmentedFixture(t *testing.T, settings string) *storetest.Fixture {
	f := storetest.OpenFixture(t, "segment-size: 1, "+settings)
	for i := range 60 {
		commitRecords(t, f, audit.Record{
			UserID: fmt.Sprint("ü", i%7), ServerID: fmt.Sprint("s", i%2), Tool: []string{"", "a", "b"}[i%3],
			TraceID: fmt.Sprintf("%032x", i), ParamsTruncated: i%11 == 0,
			SQLTables: [][]string{nil, {"orders"}, {"hr.payroll", "orders"}, nil, nil}[i%5],
			ParamsSummary: []string{
				"SELECT * FROM orders", "", strings.Repeat("x", 5000), "orders", `SELECT * FROM\nORDERS, \"Pay roll\", 订单, \u00c9t\u00e9`,
				"SELECT " + strings.Join(storetest.NewToolNames(100), ",") + " FROM payroll", `SELECT 1 FROM orders_2, \"2024\"`,
			}[i%7],
			Timestamp: getFixtureTime(i), Roles: [][]string{nil, {"a", "b"}}[i/7%2], Count: i % 4,
		})
		if i%20 == 19 {
			f.Log.RunMaintenance()
		}
	}
	return f
}

func getFixtureTime(recordIndex int) time.Time {
	return time.Date(2027, 1, 2, 0, recordIndex, 0, 0, time.UTC)
}

// assertLimitedSearch checks that a search with limit equals an unlimited one that starts after the omitted results.
func assertLimitedSearch(t *testing.T, f *storetest.Fixture, filter query.Filter, limit int) {
	var timestamps []time.Time
	for r, err := range query.SearchRecords(filter, f.DataDir) {
		storetest.AssertNoError(t, err)
		timestamps = append(timestamps, r.Timestamp)
	}
	unlimited := query.Searcher{Filter: filter}
	if len(timestamps) > limit {
		unlimited.Filter.Since = timestamps[len(timestamps)-limit-1].Add(time.Second)
	}
	expected := summarizeSearch(t, unlimited, f.DataDir)
	for _, ignoresIndexes := range []bool{false, true} {
		searcher := query.Searcher{Filter: filter, Limit: limit, IgnoresIndexes: ignoresIndexes}
		storetest.AssertEqual(t, summarizeSearch(t, searcher, f.DataDir), expected)
		for _, err := range searcher.SearchRecords(f.DataDir) {
			if err != nil {
				t.Fatal(err)
			}
			break
		}
		storetest.AssertEqual(t, searcher.IsTruncated, len(timestamps) > limit)
	}
}

func TestTotalsEqualAScan(t *testing.T) {
	f := openSegmentedFixture(t, "")
	sumRecords := func(records iter.Seq2[*audit.Record, error]) (summary string, recordCount int) {
		counts, latest := map[string]int{}, map[string]int64{}
		for r, err := range records {
			storetest.AssertNoError(t, err)
			key := fmt.Sprint(r.Kind, r.ServerID, r.Method, r.Tool, r.Outcome, r.Roles)
			counts[key] += max(r.Count, 1)
			latest[key] = max(latest[key], r.Timestamp.Unix())
			recordCount++
		}
		return fmt.Sprint(counts, latest), recordCount
	}
	for _, firstIndex := range []int{0, 19, 20, 21} {
		since := getFixtureTime(firstIndex)
		expected, scannedCount := sumRecords(query.SearchRecords(query.Filter{Since: since}, f.DataDir))
		actual, totalsCount := sumRecords(query.ReadTotals(since, f.DataDir))
		if actual != expected || totalsCount >= scannedCount {
			t.Errorf("from record %d: %d totals %s, expected %s from fewer than %d", firstIndex, totalsCount, actual, expected, scannedCount)
		}
	}
}

func listIndexes(t *testing.T, f *storetest.Fixture) []string {
	paths, err := filepath.Glob(filepath.Join(f.GetLogDir(), store.StateDir, "*.index*"))
	storetest.AssertNoError(t, err)
	return paths
}

func TestIndexedSearchAndPagingEqualAScan(t *testing.T) {
	f := openSegmentedFixture(t, "")
	conditions := rapid.SampledFrom([]string{
		"user=ü1", "user=ü2", "user=x", "server=s0", "tool=a", "tool=", "table=orders", "table=payroll", "table=hr.payroll",
		"table=pay roll", "table=订单", "table=été", "table=2024", "-user=ü1",
		"until=2027-01-02T00:20Z", "until=2027-01-02T00:20:00.001Z", "since=2027-01-02T00:19Z", "before=22", fmt.Sprintf("trace=%032x", 22),
	})
	rapid.Check(t, func(rt *rapid.T) {
		filter := parseFilter(t, strings.Join(rapid.SliceOfN(conditions, 1, 3).Draw(rt, "conditions"), "&"))
		expected := summarizeSearch(t, query.Searcher{Filter: filter, IgnoresIndexes: true}, f.DataDir)
		if actual := summarizeSearch(t, query.Searcher{Filter: filter}, f.DataDir); actual != expected {
			rt.Fatalf("with indexes %s, without %s", actual, expected)
		}
		var seqs []uint64
		inconclusiveCount, limit := 0, rapid.IntRange(1, 25).Draw(rt, "limit")
		assertLimitedSearch(t, f, filter, limit)
		for isFirst := true; isFirst || filter.BeforeSeq > 0; isFirst = false {
			page, err := query.ReadPage(t.Context(), f.DataDir, limit, filter)
			storetest.AssertNoError(t, err)
			storetest.AssertEqual(t, page.LastSeq, 60)
			for _, r := range slices.Backward(page.Records) {
				seqs = slices.Insert(seqs, 0, r.Seq)
			}
			filter.BeforeSeq, inconclusiveCount = page.NextBeforeSeq, inconclusiveCount+page.InconclusiveCount
		}
		if actual := fmt.Sprint(seqs, inconclusiveCount); actual != expected {
			rt.Fatalf("the pages hold %s, expected %s", actual, expected)
		}
	})
	storetest.AssertEqual(t, len(listIndexes(t, f)), 3)
}

func TestDamagedIndexNeverChangesTheResult(t *testing.T) {
	f := openSegmentedFixture(t, "")
	searcher := query.Searcher{Filter: parseFilter(t, "user=ü1&server=s1")}
	const expected = "[2 16 30 44 58] 0"
	storetest.AssertEqual(t, summarizeSearch(t, searcher, f.DataDir), expected)
	path := listIndexes(t, f)[0]
	original, err := os.ReadFile(path)
	storetest.AssertNoError(t, err)
	rapid.Check(t, func(rt *rapid.T) {
		damaged, offset := slices.Clone(original), rapid.IntRange(0, len(original)-1).Draw(rt, "offset")
		if rapid.Bool().Draw(rt, "isTruncated") {
			damaged = damaged[:offset]
		} else {
			clear(damaged[offset:])
		}
		storetest.AssertNoError(t, os.WriteFile(path, damaged, 0o600))
		if actual := summarizeSearch(t, searcher, f.DataDir); actual != expected {
			rt.Fatalf("the result is %s", actual)
		}
	})

	storetest.AssertNoError(t, os.WriteFile(path, original, 0o600))
	f.RewriteFirstSegment(func(lines []string) []string { return lines[2:] })
	storetest.AssertEqual(t, summarizeSearch(t, searcher, f.DataDir), "[16 30 44 58] 0")
	f.RewriteFirstSegment(func(lines []string) []string { return append(lines, "not a record\n") })
	var lineErrors []string
	for _, err := range searcher.SearchRecords(f.DataDir) {
		if err != nil {
			lineErrors = append(lineErrors, filepath.Base(err.Error()))
		}
	}
	storetest.AssertEqual(t, fmt.Sprint(lineErrors), "[0000000000000001.jsonl:19: this line is not an audit record]")
}

func TestVerifyReportsAnIndexOfOtherContent(t *testing.T) {
	f := openSegmentedFixture(t, "")
	segment, other := store.Segment(1).Path(f.GetLogDir()), filepath.Join(t.TempDir(), "other")
	f.Log.IndexNextSegment(t.Context(), 0)
	storetest.AssertEqual(t, storetest.SummarizeResult(f.VerifyLog()), "intact 1-60")

	data, err := os.ReadFile(segment)
	storetest.AssertNoError(t, err)
	storetest.AssertNoError(t, os.WriteFile(other, []byte(strings.ReplaceAll(string(data), "ü1", "ü2")), 0o600))
	info, err := os.Stat(segment)
	storetest.AssertNoError(t, err)
	storetest.AssertNoError(t, os.Chtimes(other, info.ModTime(), info.ModTime()))
	storetest.AssertNoError(t, index.Write(t.Context(), other, store.GetIndexPath(segment)))
	storetest.AssertEqual(t, f.VerifyLog().Break.Problem, "index")
	storetest.AssertEqual(t, strings.Count(writeExtract(t, f, "user=ü1"), `"userId":"ü1"`), 9)
}

func TestGatewayIndexesCompleteSegmentsAndDeletesPrunedIndexes(t *testing.T) {
	f := openSegmentedFixture(t, "retention: 1d")
	var indexedThrough store.Segment
	for range 5 {
		indexedThrough = f.Log.IndexNextSegment(t.Context(), indexedThrough)
	}
	storetest.AssertEqual(t, len(listIndexes(t, f)), 3)
	storetest.AssertNoError(t, f.Log.Close())
	f.BackdateSegments(1)
	f.Open().Log.RunMaintenance()
	storetest.AssertEqual(t, len(listIndexes(t, f)), 2)
}
