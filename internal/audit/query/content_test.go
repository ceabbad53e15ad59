package query_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
)

func commitRecords(t testing.TB, f *storetest.Fixture, records ...audit.Record) {
	for _, r := range records {
		entry := f.Log.NewEntry()
		r.ID, r.Forwarded = entry.Record().ID, true
		*entry.Record() = r
		storetest.AssertNoError(t, entry.Commit("", ""))
	}
}

func parseFilter(t testing.TB, rawQuery string) query.Filter {
	values, err := url.ParseQuery(rawQuery)
	storetest.AssertNoError(t, err)
	filter, err := query.ParseFilter(values, time.Date(2027, 1, 2, 20, 0, 0, 0, time.UTC))
	storetest.AssertNoError(t, err)
	return filter
}

// summarizeSearch returns the seq of each match, and the number of inconclusive records.
func summarizeSearch(t testing.TB, searcher query.Searcher, path string) string {
	var seqs []uint64
	for r, err := range searcher.SearchRecords(path) {
		storetest.AssertNoError(t, err)
		seqs = append(seqs, r.Seq)
	}
	return fmt.Sprint(seqs, searcher.InconclusiveCount)
}

func TestContentFiltersReadDecodedTextAndCountInconclusiveRecords(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	commitRecords(t, f,
		audit.Record{ParamsSummary: `{"sql":"SELECT 'M\u00fcller' FROM\nPayroll WHERE salary \u003e 9000"}`, Outcome: chain.Succeeded},
		audit.Record{ParamsSummary: `{"path":"C:\\Users","url":"a\/b","note":"payroll"}`, Roles: []string{"hr"}, Outcome: chain.Denied},
		audit.Record{ResultSummary: `{"text":"{\"name\":\"Mu\\u0308ller`, SQLTables: []string{"hr.payroll"}},
		audit.Record{ParamsSummary: `{"sql":"SELECT 1`, ParamsTruncated: true},
		audit.Record{ParamsSummary: `{"sql":"SELECT payroll FROM payroll_old"}`, SQLTables: []string{"payroll_old"}, ParamsRedacted: true},
		audit.Record{SQLTables: []string{"payroll"}, ParamsTruncated: true},
	)
	for rawQuery, expected := range map[string]string{
		"text=MÜLLER":                 "[1 3] 2",
		"text=salary > 9000":          "[1] 2",
		`text=C:\Users`:               "[2] 2",
		"text=a/b&role=hr":            "[2] 0",
		"table=Public.payroll":        "[1 3 6] 1",
		"table=sales.payroll":         "[1 6] 1",
		"value=9000":                  "[1] 3",
		"value=900":                   "[] 3",
		"outcome=Allowed":             "[1] 0",
		"-outcome=denied&before=4":    "[1 3] 0",
		"role=&-text=müller&-table=x": "[4 5 6] 0",
	} {
		if actual := summarizeSearch(t, query.Searcher{Filter: parseFilter(t, rawQuery)}, f.DataDir); actual != expected {
			t.Errorf("%s: actual %s, expected %s", rawQuery, actual, expected)
		}
	}
}

func TestTimesAreReadInTheGivenZone(t *testing.T) {
	for rawQuery, expected := range map[string]string{
		"since=yesterday&until=Today":      "since=2027-01-01T00:00:00Z until=2027-01-02T00:00:00Z",
		"since=yesterday&tz=%2B08:00":      "since=2027-01-01T16:00:00Z",
		"since=2027-01-02 09:00&tz=-05:00": "since=2027-01-02T14:00:00Z",
	} {
		storetest.AssertEqual(t, strings.Join(parseFilter(t, rawQuery).ListConditions(), " "), expected)
	}
}

func TestUnknownDetectorIsAnError(t *testing.T) {
	storetest.AssertNoError(t, parseFilter(t, "found=any,email").CheckDetectors([]string{"email"}))
	err := parseFilter(t, "-found=emial").CheckDetectors([]string{"email"})
	if err == nil || !strings.Contains(err.Error(), `did you mean "email"`) {
		t.Errorf("the error is %v", err)
	}
}

func TestUsageCountsEachRoleAndSummary(t *testing.T) {
	call := audit.Record{Kind: audit.KindCall, ServerID: "db", Method: "tools/call", Tool: "query", Roles: []string{"b", "a", "a"}}
	allowed, summary, ping, reload := call, call, call, call
	allowed.Forwarded, allowed.ReplyFindings = true, []audit.Finding{{Detector: "email", Count: 3}}
	summary.Kind, summary.Count, summary.Outcome, summary.Roles = audit.KindSummary, 7, chain.Denied, []string{"a"}
	ping.Method, reload.Kind = "ping", audit.KindReload
	var usage query.UsageReport
	for _, r := range []*audit.Record{&allowed, &summary, &ping, &reload} {
		usage.AddRecord(r)
	}
	var actual string
	for _, row := range usage.ListRows() {
		actual += fmt.Sprintln(row.Role, row.Tool, row.Calls, row.Forwarded, row.Denials, row.Findings)
	}
	storetest.AssertEqual(t, actual, "a query 8 1 7 3\nb query 1 1 0 3\n")
}

func TestTableFilterFindsEachSpellingWithAndWithoutIndexes(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 1")
	commitRecords(t, f,
		audit.Record{ParamsSummary: `{"sql":"SELECT'x',salary FROM payroll"}`},
		audit.Record{ParamsSummary: `{"sql":"SELECT-salary FROM payroll"}`},
		audit.Record{ParamsSummary: `{"sql":"DESC payroll"}`},
		audit.Record{ParamsSummary: `{"selected":"payroll","show":true}`},
		audit.Record{ParamsSummary: `{"sql":"SELECT 1 FROM hr.staff"}`, SQLTables: []string{"hr.staff"}},
		audit.Record{ParamsSummary: `{"sql":"SELECT 1 FROM \"r&d\", \"a.b\""}`, SQLTables: []string{"a%2eb", "r%26d"}},
	)
	f.Log.RunMaintenance() // completes the segment, so that it can be indexed
	for table, expected := range map[string]string{
		"payroll": "[1 2 3] 0", "corp.hr.staff": "[5] 0", "corp.it.staff": "[] 0",
		"R&D": "[6] 0", `"a.b"`: "[6] 0", "a%2eb": "[6] 0",
	} {
		for _, ignoresIndexes := range []bool{true, false} {
			searcher := query.Searcher{Filter: parseFilter(t, "table="+url.QueryEscape(table)), IgnoresIndexes: ignoresIndexes}
			if actual := summarizeSearch(t, searcher, f.DataDir); actual != expected {
				t.Errorf("%s, IgnoresIndexes %v: actual %s, expected %s", table, ignoresIndexes, actual, expected)
			}
		}
	}
	storetest.AssertEqual(t, len(listIndexes(t, f)), 1)
}
