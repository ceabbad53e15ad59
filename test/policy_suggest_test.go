package test

import (
	"fmt"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestPolicySuggestedFromAGatewayRunIsEnforced(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, h.FormatAuthConfig(issuer)+
		"\nservers: {db: {url: "+h.StartSampleDB(t)+", sql: {tools: query_db, argument: sql, dialect: sqlite}}}\n"+h.DropRule)
	runQuery := func(sql string, roles ...string) *h.Reply {
		token := issuer.IssueToken(strings.Join(roles, "-"), roles...)
		return g.CallTool("db", token, "query_db", `{"sql":`+h.EncodeJSON(sql)+`}`)
	}
	const redactedAddress = "zhao.min@example.com"
	for i := range 4 {
		runQuery(fmt.Sprint("SELECT id FROM users WHERE id = ", i), "analyst")
		runQuery(fmt.Sprint("SELECT id FROM users WHERE id = ", i), "employee")
		runQuery("SELECT name FROM users WHERE email = '"+redactedAddress+"'", `"support"`, "employee")
		runQuery("SELECT id FROM missing_table", "analyst")
		runQuery("DROP TABLE users", "analyst")
	}

	result := g.Run("", "policy", "suggest", "--out", "suggested", "--holdout", "0")
	if result.Code != 0 || !strings.Contains(result.Stdout, "from 12 calls") {
		t.Fatalf("expected a suggestion from the 12 successful calls: %+v", result)
	}
	for _, command := range []string{"test", "replay"} {
		// The calls of missing_table were allowed and failed, so they are not granted.
		result := g.Run("", "policy", command, "--config", "suggested/preview.yaml")
		if command == "test" && result.Code != 0 || command == "replay" && !strings.Contains(result.Stdout, "20 calls: 4 changed") {
			t.Errorf("policy %s: %+v", command, result)
		}
	}
	suggested := readTextFile(t, g.Dir, "suggested/guardian.yaml")
	if text := suggested + readTextFile(t, g.Dir, "suggested/guardian_test.yaml"); strings.Contains(text, redactedAddress) {
		t.Errorf("the suggestion holds a redacted value:\n%s", text)
	}

	g.Stop()
	h.WriteFile(t, g.Dir, "guardian.yaml", suggested)
	g.Restart()
	for _, c := range []struct {
		role, sql string
		isAllowed bool
	}{
		{"analyst", "SELECT id FROM users WHERE id = 9", true},
		{`"support"`, "SELECT name FROM users WHERE email = 'other@example.com'", true},
		{"employee", "SELECT name FROM users", false},
		{"analyst", "SELECT email FROM users", false},
		{"analyst", "DELETE FROM users WHERE id = 1", false},
		{"analyst", "SELECT id FROM missing_table", false},
		{"intern", "SELECT id FROM users WHERE id = 9", false},
	} {
		reply := runQuery(c.sql, c.role)
		records := g.ReadRecords()
		if last := records[len(records)-1]; last.Forwarded != c.isAllowed || last.PolicyBlocked == c.isAllowed {
			t.Errorf("%s as %s: got %v under\n%s", c.sql, c.role, reply, suggested)
		}
	}
}
