//go:build real

package real_test

import (
	"path/filepath"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	h "mcp-guardian/test/harness"
)

func TestADbhubTransactionIsNotSplitAcrossProcesses(t *testing.T) {
	t.Parallel()
	for _, clientMode := range []h.ClientMode{h.Sessions, h.Stateless} {
		t.Run(string(clientMode), func(t *testing.T) {
			script := h.GetToolPath(t, "npm", "node_modules", "@bytebase", "dbhub", "dist", "index.js")
			cmd := h.NewNodeCommand(t, script, "--transport", "stdio", "--dsn", "sqlite://"+filepath.Join(t.TempDir(), "bank.db"))
			g := h.StartGateway(t, "servers: {db: {command: "+h.EncodeJSON(cmd.Args)+", idle-timeout: 3s}}")
			session := h.ConnectClient(t, clientMode, g.Endpoint("db"), "", nil)
			executeSQL := func(sql string) (string, error) {
				return h.CallTool(t.Context(), session, "execute_sql", `{"sql":`+h.EncodeJSON(sql)+`}`)
			}
			for _, sql := range []string{
				"CREATE TABLE accounts (id INTEGER, balance INTEGER)", "INSERT INTO accounts VALUES (1, 100), (2, 100)",
				"BEGIN", "UPDATE accounts SET balance = balance - 50 WHERE id = 1",
			} {
				if result, err := executeSQL(sql); !strings.Contains(result, `"success": true`) {
					t.Fatalf("%s: %s, %v", sql, result, err)
				}
			}
			h.WaitUntil(t, "idle-timeout", func() bool { return strings.Contains(g.GetAdmin("/api/status").Body, `"processes":0`) })

			_, err := executeSQL("UPDATE accounts SET balance = balance + 50 WHERE id = 2")
			if err == nil || !strings.Contains(err.Error(), "such as an open transaction, is lost") {
				t.Errorf("the credit got %v", err)
			}
			balances, err := executeSQL("SELECT group_concat(balance, ' and ') AS balances FROM accounts")
			if !strings.Contains(balances, "100 and 100") {
				t.Fatalf("expected the balances 100 and 100, got %s, %v", balances, err)
			}
			g.WaitForRecord("the replacement", func(r audit.Record) bool { return r.Kind == "process" && r.ServerID == "db" })
		})
	}
}

func TestReplicasWithValkeyReportEveryMoveOfAStdioCaller(t *testing.T) {
	t.Parallel()
	address := h.FindFreeAddress(t)
	startValkey(t, address, t.TempDir())
	config := "servers: {db: {" + h.NewServer(t, h.Stdio).Keys + "}}\nkeys: [" + strings.Repeat("0123456789abcdef", 4) + "]\n" +
		"state: {redis: {url: 'redis://:sesame@" + address + "', timeout: 10s}}"
	first, second := h.StartGateway(t, config), h.StartGateway(t, config)
	session := h.OpenSession(t, first.Endpoint("db"))
	for clientMode, getPID := range map[string]func(*h.Gateway) *h.Reply{
		"session": func(g *h.Gateway) *h.Reply {
			return h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "pid", `{}`), session...)
		},
		"single": func(g *h.Gateway) *h.Reply { return g.CallTool("db", "", "pid", `{}`) },
	} {
		seenPIDs := map[string]bool{"": true}
		for moveCount, g := range []*h.Gateway{first, second, first} {
			if moveCount > 0 {
				if r := getPID(g); r.ErrorCode() != -31009 {
					t.Errorf("%s: the first call after move %d got %v", clientMode, moveCount, r)
				}
			}
			r := getPID(g)
			if seenPIDs[r.Text()] {
				t.Errorf("%s: expected a new process after move %d, got %v", clientMode, moveCount, r)
			}
			seenPIDs[r.Text()] = true
		}
	}
}
