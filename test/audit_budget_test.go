package test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

// largeArguments fills a record's paramsSummary.
var largeArguments = `{"text":"` + strings.Repeat("lorem ipsum ", 350) + `"}`

// countAuditedCalls returns how many calls of a user have a record or are counted in a summary.
func countAuditedCalls(g *harness.Gateway, user string) (count int) {
	for _, record := range g.ReadRecords() {
		if record.UserID == user {
			count += max(record.Count, 1)
		}
	}
	return count
}

func TestRejectionRecordsAreRateLimitedPerUser(t *testing.T) {
	const batchCount, batchSize = 400, 64
	issuer := harness.NewIssuer(t)
	g, _ := startAuditedGateway(t, harness.FormatAuthConfig(issuer))
	token := issuer.IssueToken("mallory")
	batch := "[" + strings.Repeat("1,", batchSize-1) + "1]"
	for range batchCount {
		if r := harness.PostMessage(t, g.Endpoint("db"), batch, harness.FormatBearerHeader(token)...); r.Status != http.StatusBadRequest {
			t.Fatalf("expected 400, got %v", r)
		}
	}
	g.CallTool("db", issuer.IssueToken("alice"), "drop", `{"text":"denied to alice"}`)
	g.CallTool("db", token, "echo", `{"text":"forwarded for mallory"}`)
	g.Stop()

	files := audittest.ReadLogFiles(t, g)
	if len(files) > 9<<20 {
		t.Errorf("the log has %d bytes; expected at most the budget of 8 MiB and the summaries", len(files))
	}
	for _, arguments := range []string{"denied to alice", "forwarded for mallory"} {
		if !strings.Contains(files, arguments) {
			t.Errorf("no record holds %q", arguments)
		}
	}
	if actual, expected := countAuditedCalls(g, "mallory"), batchCount*batchSize+1; actual != expected {
		t.Errorf("%d calls are recorded or counted; expected %d", actual, expected)
	}
	assertAuditCommand(t, g, 0, "are intact", "verify")
}

func TestSummaryCountsSurviveACrash(t *testing.T) {
	g, _ := startAuditedGateway(t, "audit: {refusal-budget: 1, sync-interval: 10ms}")
	for range 5 {
		g.CallTool("db", "", "drop", "{}")
	}
	harness.WaitUntil(t, "the count in the journal", func() bool { return strings.Contains(audittest.ReadLogFiles(t, g), `"count":5`) })
	g.Kill()
	g.Restart()
	records := g.ReadRecords()
	if len(records) != 1 {
		t.Fatalf("%d records; expected one summary", len(records))
	}
	if r := records[0]; r.Kind != audit.KindSummary || r.Count != 5 || r.Outcome != chain.Denied || r.PolicyRule != "no-drop" {
		t.Errorf("unexpected summary: %s", r.Line)
	}
	assertAuditCommand(t, g, 0, "5 more requests", "search", "--kind", "summary", "--tool", "drop")
	assertAuditCommand(t, g, 0, "are intact", "verify")
}

func TestTheDiskForecastIsShownWithoutRetention(t *testing.T) {
	g, server := startAuditedGateway(t, "")
	g.CallTool("db", "", "echo", "{}")
	forecast := regexp.MustCompile(`audit: .* will last [\d,]+ days?`)
	if r := g.Run("", "check", "--offline"); r.Code != 0 || !forecast.MatchString(r.Stdout) {
		t.Errorf("check shows no forecast: %+v", r)
	}
	if body := g.GetAdmin("/api/status").Body; !strings.Contains(body, `"daysLeft":`) {
		t.Errorf("the status has no forecast: %s", body)
	}
	g.WriteConfig("servers: {db: {" + server.Keys + "}}\naudit: {retention: 30d}")
	if r := g.Run("", "check", "--offline"); r.Code != 0 || forecast.MatchString(r.Stdout) {
		t.Errorf("check shows a forecast despite retention: %+v", r)
	}
}
