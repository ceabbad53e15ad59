package cli

import (
	"bufio"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
)

func TestArgumentsCellIsDecodedAndOnOneLine(t *testing.T) {
	for params, expected := range map[string]string{
		``: "-",
		`{"name":"q","arguments":{"sql":"a \u003e\n  'M\u00fcller'","n":[1]}}`: `sql=a > 'Müller' n=[1]`,
		`{"uri":"C:\\Users\u001b[2J","_meta":{}}`:                              `uri=C:\Users\x1b[2J`,
		`{"arguments":{"a":"\u00fc`:                                            `{"arguments":{"a":"ü`,
		`{"a":"` + strings.Repeat("密", 99) + `z"}`:                             "a=" + strings.Repeat("密", 34) + "…" + strings.Repeat("密", 34) + "z",
	} {
		if actual := formatArgumentsCell(&audit.Record{ParamsSummary: params}); actual != expected {
			t.Errorf("%s: actual %s, expected %s", params, actual, expected)
		}
	}
}

func TestReportCSVEscapesFormulas(t *testing.T) {
	var out strings.Builder
	err := printUsageCSV(&out, []query.UsageRow{{Role: "=a", Server: "+b", Method: "-c", Tool: "@d"}})
	if err != nil || !strings.Contains(out.String(), "\n'=a,'+b,'-c,'@d,") {
		t.Errorf("%q, %v", out.String(), err)
	}
}

func TestProgressIsErasedBeforeOutput(t *testing.T) {
	var terminal strings.Builder
	progress := &progressLine{terminal: &terminal, label: "Searching"}
	out := bufio.NewWriter(progress.wrapOutput(&terminal))
	progress.flushOutput = out.Flush
	for _, doneBytes := range []int64{256, 512} {
		_, _ = out.WriteString("row\n") // a strings.Builder accepts every write
		progress.nextUpdate = time.Time{}
		progress.updateProgress(doneBytes, 1024)
	}
	erasure := "\r" + strings.Repeat(" ", len("Searching: 25% of 1.0 KiB")) + "\r"
	if expected := "row\nSearching: 25% of 1.0 KiB" + erasure + "row\nSearching: 50% of 1.0 KiB"; terminal.String() != expected {
		t.Errorf("actual %q, expected %q", terminal.String(), expected)
	}
}
