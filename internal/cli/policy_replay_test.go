package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
)

func TestReplayGroupLimitPreservesCallCounts(t *testing.T) {
	report := &replayReport{groups: map[replayKey]*replayGroup{}}
	const calls = maxReplayGroups + 50
	for i := range calls {
		record := &audit.Record{Tool: fmt.Sprint("tool", i)}
		report.addCall(record, newRecordedCall(record), config.Allow, &policy.Verdict{Action: config.Deny, Rule: "r"})
	}
	report.sortGroups()
	if first := report.Groups[0]; len(report.Groups) != maxReplayGroups+1 || report.Changed != calls || first.Tool != "(others)" || first.Calls != 50 {
		t.Errorf("%d groups of %d calls, the first being %+v", len(report.Groups), report.Changed, first)
	}
}

// BenchmarkReplay replays distinct records, of which 10% are redacted and 2% change to DENY.
func BenchmarkReplay(b *testing.B) {
	const records = 20_000
	var log bytes.Buffer
	for i := range records {
		r := &audit.Record{
			Version: audit.Version, Kind: audit.KindCall, ServerID: "db", Method: "tools/call", Tool: "query_db", Forwarded: true,
			UserID: fmt.Sprint("user", i%100), UserVerified: true, Roles: []string{"analyst"}, PolicyRevision: "earlier",
			ParamsSummary: fmt.Sprintf(`{"name":"query_db","arguments":{"sql":"SELECT * FROM users WHERE id = %d"}}`, i),
			ResultSummary: string(bytes.Repeat([]byte(`{"id":1,"name":"Li Wei"},`), 40)), Replay: []byte(`{"v":1,"action":"ALLOW"}`),
		}
		if r.ParamsRedacted = i%10 == 1; i%50 == 0 {
			r.ParamsSummary = fmt.Sprintf(`{"name":"query_db","arguments":{"sql":"DROP TABLE t%d"}}`, i)
		}
		line, _ := json.Marshal(r)
		log.Write(append(line, '\n'))
	}
	b.Chdir(b.TempDir())
	for name, text := range map[string][]byte{"log.jsonl": log.Bytes(), config.DefaultFile: []byte("guardian: {policy: {rules: {name: r, action: DENY, keywords: [drop, truncate]}}}")} {
		if err := os.WriteFile(name, text, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		if code := Run(b.Context(), []string{"policy", "replay", "log.jsonl"}, nil, io.Discard, io.Discard); code != 1 {
			b.Fatal("it exited with", code)
		}
	}
	b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
}
