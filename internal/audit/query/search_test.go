package query_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/seal"
)

func TestFiltersSelectMatchingRecords(t *testing.T) {
	f, now := storetest.OpenFixture(t, ""), time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	for i, user := range []string{"alice", "a\"\u202e,b", "alice2"} {
		call := storetest.NewToolCall(t, fmt.Sprint("t", i))
		call.ClaimedUserID, call.Started = user, now.Add(time.Duration(i-3)*time.Hour)
		call.Trace.ID, call.Decision.Replay = strings.Repeat(fmt.Sprint("a", i), 16), `{"userId":"alice"}`
		call.Scan.Result = []string{`{"City":"ÉVORA"}`, "", "city"}[i]
		call.Scan.Request, call.Scan.Reply = [][]chain.Finding{{{Detector: "ticket"}}, nil, nil}[i], [][]chain.Finding{nil, {{Detector: "email"}}, nil}[i]
		storetest.AssertNoError(t, f.FinishCall(call, []chain.Outcome{chain.Succeeded, chain.Denied, chain.Errored}[i]))
	}
	for rawQuery, expected := range map[string]string{
		"":                                       "t0t1t2",
		"user=alice":                             "t0",
		"user=a%22%E2%80%AE,b&user=alice2":       "t1t2",
		"outcome=DENIED,error&tool=t2":           "t2",
		"server=db&method=tools/call&kind=admin": "",
		"found=any":                              "t0t1",
		"found=ticket&found=phone":               "t0",
		"found=EMAIL":                            "t1",
		"text=CITY":                              "t0t2",
		"text=city&text=%22évora":                "t0",
		"text=%E2%80%AE":                         "t1",
		"text=paramsSummary":                     "",
		"text=" + strings.Repeat("0", 32):        "",
		"since=200000d":                          "t0t1t2",
		"since=2h":                               "t1t2",
		"since=1D&until=2027-01-02 10:00":        "t0",
		"since=2027-01-02T18:30:00%2B08:00":      "t2",
		"since=2027-01-02T10:30Z":                "t2",
		"trace=00-" + strings.Repeat("A1", 16) + "-00f067aa0ba902b7-01": "t1",

		"outcome=deny":      `did you mean "denied"`,
		"trace=abc":         "32 hex digits",
		"since=lastweek":    "neither an age",
		"user=":             "user needs a value",
		"-outcome=deny":     `did you mean "denied"`,
		"before=x":          "not a record",
		"tz=Nowhere":        "is not local",
		"since=01/02/2027":  "neither an age",
		"since=1h&until=2h": "is not before",
	} {
		values, err := url.ParseQuery(rawQuery)
		storetest.AssertNoError(t, err)
		filter, err := query.ParseFilter(values, now)
		if err != nil {
			if expected == "" || !strings.Contains(err.Error(), expected) {
				t.Errorf("%s: %v", rawQuery, err)
			}
			continue
		}
		actual := ""
		for r, err := range query.SearchRecords(filter, f.DataDir) {
			storetest.AssertNoError(t, err)
			actual += r.Tool
		}
		if actual != expected {
			t.Errorf("%s: actual %q, expected %q", rawQuery, actual, expected)
		}
	}
}

func TestSearchContinuesAfterAnInvalidLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "export.jsonl")
	storetest.AssertNoError(t, os.WriteFile(path, []byte("\uFEFF"+`{ "tool": "a", "version": 1, "future": 1 }`+"\r\n\r\nsecret\n"+
		strings.Repeat(" ", store.MaxLineBytes)+`{"version":1}`+"\n"+`{"version":2}`+"\n{}\n"+`{"version":1,"tool":"b"}`), 0o600))
	var actual []string
	for r, err := range query.SearchRecords(query.Filter{Tools: []string{"a", "b"}}, path) {
		if err != nil {
			actual = append(actual, strings.TrimPrefix(err.Error(), path)[:12])
		} else {
			actual = append(actual, r.Tool)
		}
	}
	storetest.AssertEqual(t, strings.Join(actual, "|"), "a|:3: this lin|:4: this lin|:5: format 2|:6: this lin|b")
}

func TestTornLastLineIsIgnoredOnlyInSegments(t *testing.T) {
	for _, c := range []struct {
		name, text string
		reported   bool
	}{
		{store.Segment(1).Path(""), `{"version":1,"id`, false},
		{store.Segment(1).Path(""), "{\"version\":1}\r{\"version\":1}\r", true},
		{"export.jsonl", `{"version":1,"id`, true},
	} {
		path := filepath.Join(t.TempDir(), c.name)
		storetest.AssertNoError(t, os.WriteFile(path, []byte(c.text), 0o600))
		reported := false
		for _, err := range query.SearchRecords(query.Filter{}, path) {
			reported = err != nil
		}
		v, err := query.VerifyLog(seal.Keys{storetest.Key}, 0, path)
		if err != nil || reported != c.reported || (v.Break != nil) != c.reported {
			t.Errorf("%+v: reported is %v, and Verify says %+v, %v", c, reported, v, err)
		}
	}
}

func TestTailAndFollowReturnAllRecordsAcrossSegments(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 1")
	f.FillSegments("a", "b", "c")
	records, last, err := query.ReadTail(t.Context(), f.DataDir, 2, query.Filter{})
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, storetest.SummarizeRecords(records), "b:success c:success")
	if none, newest, _ := query.ReadTail(t.Context(), f.DataDir, 0, query.Filter{}); len(none) != 0 || newest != 3 {
		t.Errorf("%d records, the newest is %d", len(none), newest)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	f.CallTools("t0")
	n := 0
	for r, err := range query.FollowLog(ctx, f.DataDir, last, query.Filter{}) {
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, r.Tool, fmt.Sprint("t", n))
		if n++; n == 5 {
			break
		}
		f.FillSegments(fmt.Sprint("t", n))
	}
	storetest.AssertEqual(t, n, 5)
}

func TestReadTailStopsOnCancellation(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.CallTools("a")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err := query.ReadTail(ctx, f.DataDir, 1, query.Filter{})
	storetest.AssertEqual(t, err, context.Canceled)
}

func TestSegmentIsSkippedOnlyIfModTimeAndLastRecordPrecedeSince(t *testing.T) {
	f, since := storetest.OpenFixture(t, "segment-size: 1"), query.Filter{Since: time.Now().Add(-time.Hour)}
	old := audit.Record{Timestamp: time.Now().Add(-2 * time.Hour), Outcome: chain.Succeeded}
	long, unknown := old, old
	long.DurationMs, unknown.Outcome = (2 * time.Hour).Milliseconds(), chain.Unknown
	for i, last := range []audit.Record{old, old, long, unknown, old} {
		f.CallTools(fmt.Sprint("t", i))
		entry := f.Log.NewEntry()
		*entry.Record() = last
		storetest.AssertNoError(t, entry.Commit("", ""))
		f.Log.RunMaintenance()
	}
	f.BackdateSegments(1, 5, 7, 9)
	var found []*audit.Record
	for r, err := range query.SearchRecords(since, f.DataDir) {
		storetest.AssertNoError(t, err)
		found = append(found, r)
	}
	storetest.AssertEqual(t, storetest.SummarizeRecords(found), "t1:success t2:success t3:success")
	_, last, err := query.ReadTail(t.Context(), f.DataDir, 9, since)
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, last, 10)
}

func BenchmarkReadLog(b *testing.B) {
	const records = 20_000
	f, call := storetest.OpenFixture(b, ""), storetest.NewDetailedCall(b)
	for range records {
		storetest.AssertNoError(b, f.FinishCall(call, chain.Succeeded))
	}
	search := func(filter query.Filter) {
		for _, err := range query.SearchRecords(filter, f.DataDir) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
	for name, read := range map[string]func(){
		"all":    func() { search(query.Filter{}) },
		"search": func() { search(query.Filter{Users: []string{"bob"}}) },
		"verify": func() { f.VerifyLog() },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				read()
			}
			b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

// singleLineCache is a query.LineCache with one line.
type singleLineCache []byte

func (c singleLineCache) CopyRecentLines(uint64) ([][]byte, uint64) { return [][]byte{c}, 1 }

func FuzzUserFilter(f *testing.F) {
	fixture := storetest.OpenFixture(f, "")
	for _, call := range []*chain.Call{storetest.NewDetailedCall(f), storetest.NewToolCall(f, "alice")} {
		storetest.AssertNoError(f, fixture.FinishCall(call, chain.Succeeded))
	}
	for _, record := range fixture.ReadRecords() {
		f.Add(record.Line)
	}
	filter := query.Filter{Users: []string{"alice"}, Since: time.Unix(1, 0)}
	f.Fuzz(func(t *testing.T, line []byte) {
		records, _ := query.ListRecordsAfter(singleLineCache(line), 0, 1, filter)
		if len(records) > 0 && records[0].UserID != "alice" {
			t.Fatalf("the filter matched the user %q", records[0].UserID)
		}
	})
}
