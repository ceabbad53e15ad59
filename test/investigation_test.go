package test

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

const (
	// keywordRule does not read input.sql, and records have sqlTables all the same.
	keywordRule     = "policy: {rules: [{name: no-drop, action: DENY, keywords: drop}]}"
	customerAddress = "zhao.min@example.com"
	// lastRow is beyond the part of a result that a record holds.
	lastRow = "the last row, with salary 9100"
)

// An investigation is a gateway with capture: full in front of a database server.
type investigation struct {
	*harness.Gateway
	issuer *harness.Issuer
	config string
}

func startInvestigation(t *testing.T) investigation {
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		t.Fatal(err)
	}
	url := harness.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, harness.FormatResponse(m, harness.FormatTextResult(harness.Secret+strings.Repeat(" a row,", 3000)+lastRow)))
	})
	issuer := harness.NewIssuer(t)
	config := fmt.Sprintf("servers: {db: {url: %q, capture: full, sql: {argument: sql, dialect: postgres}}}\n"+
		"audit: {capture-recipients: %s}\n%s\n%s\n", url, identity.Recipient(), harness.FormatAuthConfig(issuer), keywordRule)
	g := harness.StartGateway(t, config)
	harness.WriteFile(t, g.Dir, "investigator.key", "\uFEFF# a comment\r\n"+identity.String()+"\r\n")
	return investigation{g, issuer, config}
}

func (i investigation) runQuery(user, role, sql string) *harness.Reply {
	return i.CallTool("db", i.issuer.IssueToken(user, role), "query", `{"sql":`+harness.EncodeJSON(sql)+`}`)
}

// searchColumn returns one CSV column of the records that audit search selects with flags.
func (i investigation) searchColumn(t *testing.T, column string, flags ...string) string {
	t.Helper()
	result := i.Run("", append([]string{"audit", "search", "--csv"}, flags...)...)
	rows, err := csv.NewReader(strings.NewReader(result.Stdout)).ReadAll()
	if err != nil || result.Code != 0 {
		t.Fatalf("%v: %v, %+v", flags, err, result)
	}
	var cells []string
	for _, row := range rows[1:] {
		cells = append(cells, row[slices.Index(rows[0], column)])
	}
	return strings.Join(cells, " ")
}

func (i investigation) assertUsers(t *testing.T, expected string, flags ...string) {
	t.Helper()
	if actual := i.searchColumn(t, "userId", flags...); actual != expected {
		t.Errorf("%v selects %q, expected %q", flags, actual, expected)
	}
}

func TestInvestigationFromQuestionToVerifiedExtract(t *testing.T) {
	t.Parallel()
	g := startInvestigation(t)
	ids := strings.Repeat("12345, ", 4000)
	g.runQuery("alice", "analyst", "SELECT 1 WHERE 1 IN ("+ids+"0) UNION SELECT salary FROM payroll WHERE id IN ("+ids+"0)")
	reply := g.runQuery("bob", "support", "SELECT * FROM customers WHERE email = '"+customerAddress+"'")
	g.runQuery("carol", "support", "SELECT 'payroll' FROM customers WHERE email = 'other@example.com' AND name = 'Müller'")
	g.runQuery("dave", "analyst", "SELECT * FROM public.Payroll")
	g.runQuery("dave", "analyst", "DROP TABLE customers")

	// Who read the table? The name is in the omitted middle of alice's SQL.
	g.assertUsers(t, "alice dave", "--table", "payroll", "--since", "yesterday")
	g.assertUsers(t, "", "--table", "payroll", "--until", "yesterday")
	assertAuditCommand(t, g.Gateway, 0, "sql=SELECT * FROM public.Payroll", "search", "--table", "payroll")
	assertAuditCommand(t, g.Gateway, 0, "1 record with truncated or unsearchable arguments could hide a match", "search", "--text", "FROM payroll")
	g.assertUsers(t, "alice", "--text", "FROM payroll", "--inconclusive")

	g.assertUsers(t, "dave", "--table", "payroll", "-n", "1")
	assertAuditCommand(t, g.Gateway, 0, "these are the newest 1. For all, add -n 0", "search", "--table", "payroll", "-n", "1")

	// Who looked up the address?
	g.assertUsers(t, "bob", "--value", strings.ToUpper(customerAddress))
	g.assertUsers(t, "carol", "--value", "müller")
	if files := audittest.ReadLogFiles(t, g.Gateway); strings.Contains(files, customerAddress) || strings.Contains(files, lastRow) {
		t.Error("the audit directory holds a redacted value or a captured result in clear")
	}

	// What did they get back?
	id := g.searchColumn(t, "id", "--value", customerAddress)
	assertAuditCommand(t, g.Gateway, 0, "add --identity", "show", id)
	shown := assertAuditCommand(t, g.Gateway, 0, customerAddress, "show", id, "--identity", "investigator.key", "--json")
	if !strings.Contains(shown, `"result":`+string(reply.Result.Raw())) || strings.Contains(shown, harness.Secret) {
		t.Errorf("the captured result is not the one that the client got: %.300s", shown)
	}
	trace := g.searchColumn(t, "traceId", "--user", "bob")
	assertAuditCommand(t, g.Gateway, 0, lastRow, "show", trace, "--identity", "investigator.key")
	harness.WriteFile(t, g.Dir, "reply.json", reply.Body)
	assertAuditCommand(t, g.Gateway, 0, "is the reply of record 2", "show", id, "--reply", "reply.json")
	harness.WriteFile(t, g.Dir, "reply.json", strings.Replace(reply.Body, "a row", "a rox", 1))
	assertAuditCommand(t, g.Gateway, 1, "does not match the replyDigest", "show", id, "--reply", "reply.json")

	assertAuditCommand(t, g.Gateway, 0, "\nanalyst,db,tools/call,query,3,2,1,2,", "report", "--csv")
	assertAuditCommand(t, g.Gateway, 0, "support  db      query  2      0        4", "report")

	assertAuditCommand(t, g.Gateway, 0, "It has 2 records", "export", "--out", "extract.jsonl", "--table", "payroll")
	assertAuditCommand(t, g.Gateway, 2, "already exists", "export", "--out", "extract.jsonl")
	assertAuditCommand(t, g.Gateway, 0, "Filters: table=payroll", "verify", "extract.jsonl")
	g.assertUsers(t, "alice dave", "extract.jsonl")
	extract, err := os.ReadFile(filepath.Join(g.Dir, "extract.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, g.Dir, "extract.jsonl", strings.Replace(string(extract), `"userId":"dave"`, `"userId":"erin"`, 1))
	assertAuditCommand(t, g.Gateway, 1, "extract.jsonl:3: this line of the extract was edited", "verify", "extract.jsonl")
}

func TestValueSearchCoversRotatedKeys(t *testing.T) {
	t.Parallel()
	const oldKey, newKey = "the-first-key-of-sufficient-length", "the-second-key-of-sufficient-length"
	g := startInvestigation(t)
	for user, keys := range []string{"", "keys: " + oldKey, "keys: [" + newKey + ", " + oldKey + "]"} {
		g.WriteConfig(g.config + keys)
		g.Restart()
		g.runQuery(fmt.Sprint("user", user), "support", "SELECT * FROM customers WHERE email = '"+customerAddress+"'")
	}
	g.assertUsers(t, "user0 user1 user2", "--value", customerAddress)
	g.Stop()
	g.WriteConfig(g.config + "keys: " + newKey)
	g.assertUsers(t, "user0 user2", "--value", customerAddress)
	g.assertUsers(t, "user1", "--value", customerAddress, "--inconclusive")
}

func TestCallIsRefusedIfItsCaptureCannotBeWritten(t *testing.T) {
	t.Parallel()
	g := startInvestigation(t)
	blocker := harness.WriteFile(t, g.DataDir(), "audit/capture", "a file in place of the directory")
	if reply := g.runQuery("alice", "analyst", "SELECT 1"); reply.ErrorCode() != -31006 || g.ReadRecords()[0].Forwarded {
		t.Errorf("the call was not refused: %.300s", reply)
	}
	if err := os.Remove(blocker); err != nil {
		t.Fatal(err)
	}
	if reply := g.runQuery("alice", "analyst", "SELECT 1"); !strings.Contains(reply.Text(), lastRow) {
		t.Errorf("the call failed: %.300s", reply)
	}
}

func TestInvalidCaptureSettingsAreRejected(t *testing.T) {
	identity, err := age.GenerateX25519Identity() //nolint:staticcheck // the gateway accepts both kinds of key
	if err != nil {
		t.Fatal(err)
	}
	for settings, expected := range map[string]string{
		"capture: full": "needs an age public key",
		"capture-recipients: " + identity.String(): "item 1 of capture-recipients is not an age public key",
	} {
		dir := t.TempDir()
		harness.WriteFile(t, dir, "guardian.yaml", harness.FormatConfig("audit: {"+settings+"}"))
		result := harness.Run(t, dir, "", "audit", "search")
		if result.Code != 2 || !strings.Contains(result.Stderr, expected) || strings.Contains(result.Stderr, identity.String()) {
			t.Errorf("expected %q: %+v", expected, result)
		}
	}
}

func TestCapturedParamsOfARunningCallSurviveACrash(t *testing.T) {
	identity, err := age.GenerateX25519Identity() //nolint:staticcheck // the gateway accepts both kinds of key
	if err != nil {
		t.Fatal(err)
	}
	g, server := startAuditedGateway(t, fmt.Sprintf("audit: {capture: full, capture-recipients: %s}", identity.Recipient()))
	harness.WriteFile(t, g.Dir, "investigator.key", identity.String())
	startBlockedCall(t.Context(), t, g.Endpoint("db")+"/message", server, customerAddress)
	g.Kill()
	g.Restart()
	shown := assertAuditCommand(t, g, 0, customerAddress, "show", g.ReadRecords()[0].ID, "--identity", "investigator.key", "--json")
	if !strings.Contains(shown, `"outcome":"unknown"`) {
		t.Errorf("the record is not from the journal: %s", shown)
	}
}
