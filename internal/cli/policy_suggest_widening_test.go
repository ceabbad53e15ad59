package cli

import (
	"fmt"
	"slices"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/policy/suggest"
	"mcp-guardian/internal/policy/suggest/suggesttest"
)

// expectReviewItems checks that report lists each of expected.
func (f *suggestFixture) expectReviewItems(report suggestReport, expected ...suggest.ReviewItem) {
	f.t.Helper()
	for _, item := range expected {
		if !slices.Contains(report.Review, item) {
			f.t.Errorf("review items %+v, expected %+v among them", report.Review, item)
		}
	}
}

func TestSuggestGrantsNoSQLForCallsWithoutAStatement(t *testing.T) {
	f := newSuggestFixture(t, `guardian:
  servers:
    named: {url: "http://localhost:3001", sql: {tools: [query], argument: sql, dialect: postgres}}
    any: {url: "http://localhost:3002", sql: {argument: sql, dialect: postgres}}
`)
	f.addCalls(9, "r", "named", "query", `{"sql":";"}`)
	f.addCalls(9, "r", "any", "explain", `{"sql":"-- comment"}`)
	f.addCalls(9, "r", "any", "query", `{"saved_query":"daily"}`)
	f.addCalls(9, "other", "any", "query", `{"sql":"SELECT id FROM orders"}`)
	f.addCalls(9, "r", "any", "list_tables", `{}`)
	report := f.suggestPolicy("--holdout", "0")
	for _, target := range [][2]string{{"named", "query"}, {"any", "explain"}, {"any", "query"}} {
		f.expectDecision(config.Deny, "r", target[0], target[1], `{"sql":"DROP TABLE orders"}`, "{}")
		f.expectReviewItems(report, suggest.ReviewItem{
			Reason: "unknown-sql", Role: "r", Server: target[0], Target: target[1], Detail: "no statement", Calls: 9,
		})
	}
	f.expectDecision(config.Allow, "r", "any", "list_tables", `{}`, "{}")
	f.expectDecision(config.Allow, "other", "any", "query", `{"sql":"SELECT id FROM orders"}`, "{}")
}

func TestSuggestKeepsArgumentTestsDespiteManyRareValues(t *testing.T) {
	t.Run("before the frequent value", func(t *testing.T) { checkArgumentTestsWithRareValues(t, 0) })
	t.Run("after the frequent value", func(t *testing.T) { checkArgumentTestsWithRareValues(t, 4500) })
}

// checkArgumentTestsWithRareValues checks a log in which earlierCount of 4500 equal calls precede 40 different ones.
func checkArgumentTestsWithRareValues(t *testing.T, earlierCount int) {
	const frequentArguments = `{"path":"/srv/docs/a.md","root":"/srv/a.md","mode":"text"}`
	f := newSuggestFixture(t, suggesttest.Config)
	f.addCalls(earlierCount, "r", "files", "read", frequentArguments)
	for i := range 40 {
		f.addCalls(1, "r", "files", "read", fmt.Sprintf(`{"path":"/srv/x%d/a","root":"/x%d/a","mode":"m%d"}`, i, i, i))
	}
	f.addCalls(4500-earlierCount, "r", "files", "read", frequentArguments)
	report := f.suggestPolicy("--holdout", "0")
	for arguments, expected := range map[string]config.Action{
		`{"path":"/srv/docs/b.md","root":"/srv/b","mode":"text"}`:  config.Allow,
		`{"path":"/srv/keys/a.pem","root":"/srv/b","mode":"text"}`: config.Deny,
		`{"path":"/srv/docs/b.md","root":"/etc/b","mode":"text"}`:  config.Deny,
		`{"path":"/srv/docs/b.md","root":"/srv/b","mode":"m39"}`:   config.Deny,
	} {
		f.expectDecision(expected, "r", "files", "read", arguments, "{}")
	}
	for _, detail := range []string{"path inside further entries of /srv", "mode = further values"} {
		f.expectReviewItems(report,
			suggest.ReviewItem{Reason: "rare", Role: "r", Server: "files", Target: "read", Detail: detail, Calls: 9})
	}
}

func TestSuggestRestrictsRelativePathsToTheirDirectories(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	for i := range 100 {
		f.addCalls(1, "r", "files", "read", fmt.Sprintf(`{"path":"docs/%d.md","other":"d%[1]d/a","type":"text/plain"}`, i))
		f.addCalls(1, "r", "files", "read", fmt.Sprintf(`{"path":"./src/c++/%d.cc","other":"e%[1]d/a","type":"text/plain"}`, i))
	}
	f.addCalls(9, "r", "files", "read", `{"path":"keys/a.pem","type":"text/plain"}`, markUntrusted)
	f.addCalls(9, "r", "files", "read", `{"path":"./docs/a.md","type":"text/plain"}`, markUntrusted)
	report := f.suggestPolicy("--holdout", "0")
	for path, expected := range map[string]config.Action{
		"docs/new/a.md": config.Allow, "./docs/a.md": config.Allow, "docs": config.Allow, "src/c++/a.h": config.Allow,
		"src/cc/a.h": config.Deny, "src/a.h": config.Deny, "docs2/a.md": config.Deny, "/docs/a.md": config.Deny,
		"docs/../keys/a.pem": config.Deny, `docs/a\\b`: config.Deny, `keys\ndocs/a`: config.Deny, `docs/a\u0000`: config.Deny,
		"docs/%2e%2e/keys/a.pem": config.Deny, "docs/.%2E/keys/a.pem": config.Deny, "docs/a%20b.md": config.Allow,
	} {
		f.expectDecision(expected, "r", "files", "read", `{"path":"`+path+`","type":"text/plain"}`, "{}")
	}
	f.expectDecision(config.Deny, "r", "files", "read", `{"path":"docs/a.md","type":"text/html"}`, "{}")
	expected := []suggest.ReviewItem{
		{Reason: "untrusted", Role: "r", Server: "files", Target: "read", Detail: "path inside keys", Calls: 9},
		{
			Reason: "unrestricted", Role: "r", Server: "files", Target: "read", Calls: 200,
			Detail: "argument other holds paths, but not always or with no common directory",
		},
	}
	if f.expectReviewItems(report, expected...); len(report.Review) != len(expected) {
		t.Errorf("review items %+v, expected only %+v", report.Review, expected)
	}
}

func TestSuggestOmitsNamesThatWouldNotLoad(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	f.addCalls(9, "r", "db", "query", `{"sql":"SELECT id FROM orders"}`)
	f.addCalls(9, "r", "db", "query", `{"sql":"SELECT id FROM dbo.payroll"}`)
	for _, method := range []string{"tools/cal", "vendor/status"} {
		f.addCalls(9, "r", "git", "", `{}`, func(r *audit.Record) { r.Method = method })
	}
	report := f.suggestPolicy("--holdout", "0")
	f.expectReviewItems(report,
		suggest.ReviewItem{
			Reason: "invalid-name", Role: "r", Server: "git", Target: "tools/cal", Detail: "a near miss of a known method", Calls: 9,
		},
		suggest.ReviewItem{
			Reason: "invalid-name", Role: "r", Server: "db", Target: "query", Calls: 9,
			Detail: "SELECT: table dbo.payroll is in the default schema of another dialect",
		})
	if report.Rules != 2 {
		t.Errorf("%d rules, expected one for orders and one for vendor/status", report.Rules)
	}
	f.expectDecision(config.Allow, "r", "db", "query", `{"sql":"SELECT id FROM orders"}`, "{}")
	f.expectDecision(config.Deny, "r", "db", "query", `{"sql":"SELECT id FROM payroll"}`, "{}")
}

func TestSuggestListsGrantsWiderThanTheCallsOrThePolicy(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config+`      - {name: database, action: ALLOW, servers: db}
    default-action: DENY
    mode: shadow
`)
	f.addCalls(9, "r", "db", "query", `{"sql":"INSERT INTO archive SELECT * FROM payroll"}`)
	f.addCalls(9, "r", "db", "query", `{"sql":"SELECT * FROM archive, payroll"}`)
	f.addCalls(9, "r", "git", "merge", `{}`, func(r *audit.Record) { r.WouldDeny = []string{"default-action"} })
	expected := []suggest.ReviewItem{
		{
			Reason: "unrestricted", Role: "r", Server: "db", Target: "query", Calls: 9,
			Detail: "INSERT,SELECT: granted on each table, including those that were only read",
		},
		{Reason: "new-grant", Role: "r", Server: "git", Target: "merge", Calls: 9},
	}
	if report := f.suggestPolicy("--holdout", "0"); !slices.Equal(report.Review, expected) {
		t.Errorf("review items %+v, expected %+v", report.Review, expected)
	}
}

func TestSuggestDistrustsSQLThatRedactionMayHaveChanged(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	// Each call read orders.id only: the redacted password ended the string and started a comment.
	for _, exposedSQL := range []string{"bonus FROM payroll", "id, margin FROM orders"} {
		arguments := `{"sql":"SELECT 'postgres://u:` + detect.Marker + `@h/x', ` + exposedSQL + ` --*/, id FROM orders"}`
		f.addCalls(9, "r", "db", "query", arguments, func(r *audit.Record) {
			r.ParamsRedacted, r.SQLTables = true, []string{"orders"}
		})
	}
	f.addCalls(9, "r", "db", "query", `{"sql":"SELECT id FROM orders"}`)
	expected := []suggest.ReviewItem{
		{Reason: "unknown-sql", Role: "r", Server: "db", Target: "query", Calls: 9},
		{Reason: "redacted-sql", Role: "r", Server: "db", Target: "query", Detail: "SELECT: column orders.margin", Calls: 9},
	}
	if report := f.suggestPolicy("--holdout", "0"); !slices.Equal(report.Review, expected) {
		t.Errorf("review items %+v, expected %+v", report.Review, expected)
	}
	f.expectDecision(config.Deny, "r", "db", "query", `{"sql":"SELECT bonus FROM payroll"}`, "{}")
}
