//go:build real

package real_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// dbhubExportConfig adds the tool export, whose result shows the arguments that reached the database.
const dbhubExportConfig = `
[[sources]]
id = "db"
dsn = %q

[[tools]]
name = "execute_sql"
source = "db"

[[tools]]
name = "export"
description = "Exports the rows of a tenant"
source = "db"
statement = "SELECT concat_ws('/', $1::text, $2::boolean::text, $3::integer) AS received"
parameters = [
  {name = "tenant", type = "string", description = "The tenant"},
  {name = "dry_run", type = "boolean", description = "Whether to change nothing"},
  {name = "limit", type = "integer", description = "The maximum row count"},
]
`

// dbhub connects as the superuser, so only the gateway enforces the restrictions.
func TestDataPolicyProtectsPostgresBehindDbhub(t *testing.T) {
	t.Parallel()
	server, issuer := startPostgres(t), h.NewIssuer(t)
	script := h.GetToolPath(t, "npm", "node_modules", "@bytebase", "dbhub", "dist", "index.js")
	configPath := filepath.Join(t.TempDir(), "dbhub.toml")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, dbhubExportConfig, server.adminDSN), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := h.NewNodeCommand(t, script, "--transport", "stdio", "--config", configPath)
	g := h.StartGateway(t, h.FormatAuthConfig(issuer)+`
servers:
  db: {command: `+h.EncodeJSON(cmd.Args)+`, sql: {tools: [execute_sql], argument: sql, dialect: postgres}}
policy:
  default-action: DENY
  rules:
    - name: analysts
      action: ALLOW
      only-roles: analyst
      claims: {department: [finance, sales]}
      sql: {statements: [SELECT], tables: [customers, orders, employees], not-columns: [employees.salary]}
    - {name: row-cap, action: REWRITE, tools: execute_sql, rewrite: {max-rows: 100}}
    - {name: exports, action: ALLOW, only-roles: analyst, tools: export}
    - name: own-tenant
      action: REWRITE
      tools: export
      rewrite: {arguments: {tenant: {claim: tenant_id}, dry_run: {value: true}, limit: {max: 1000}}}
    - {name: bulk-email, action: DENY, response: {findings: {email: {above: 100}}}}
    - {name: huge-replies, action: DENY, response: {bytes: {above: 5MiB}}}`)
	token := issuer.IssueTokenWithClaims(h.Claims{
		"sub": "alice", "roles": []string{"analyst"}, "department": "finance", "tenant_id": "o'neil",
	})
	session := h.ConnectClient(t, h.Sessions, g.Endpoint("db"), token, nil)
	for text, expected := range map[string]string{
		"SELECT name FROM employees":                    `"count": 5`,
		"SELECT n FROM generate_series(1, 500) AS x(n)": `"count": 100`,
		"SELECT e FROM employees e":                     "column employees.salary is not allowed",
		"SELECT id FROM employees WHERE salary > 9000":  "column employees.salary is not allowed",
		"SELECT id FROM hr.employees":                   "table hr.employees is not allowed",
		"DELETE FROM orders":                            "statement DELETE is not allowed",
		"SELECT repeat('ab ', 2000000)":                 "huge-replies",

		"SELECT string_agg('user' || n || '@contoso.com', ' ') FROM generate_series(1, 101) AS x(n)": "bulk-email",
	} {
		result, err := h.CallTool(t.Context(), session, "execute_sql", `{"sql":`+h.EncodeJSON(text)+`}`)
		if actual := fmt.Sprint(result, err); !strings.Contains(actual, expected) {
			t.Errorf("%s: got %.300q, expected %q", text, actual, expected)
		}
	}
	result, err := h.CallTool(t.Context(), session, "export", `{"tenant":"other","dry_run":false,"limit":5000}`)
	if actual, expected := fmt.Sprint(result, err), "o'neil/true/1000"; !strings.Contains(actual, expected) {
		t.Errorf("export: got %.300q, expected %q", actual, expected)
	}
}
