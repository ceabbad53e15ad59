package policy

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/policytest"
	"mcp-guardian/internal/protocol/rawjson"
)

const analystsPolicy = `default-action: DENY, rules: {name: analysts, action: ALLOW, only-roles: analyst,
	sql: {statements: [SELECT], tables: [customers, orders, employees], not-columns: [employees.salary]}}`

func newSQLCall(text string) *chain.Call {
	return policytest.NewToolCall(alice, "query", `{"sql":`+string(rawjson.Quote(text))+`}`)
}

func loadExampleStage(t *testing.T, name string) *Stage {
	t.Helper()
	path := filepath.Join("..", "..", "policies", "examples", name, "guardian.yaml")
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse(path, text)
	if err != nil {
		t.Fatal(err)
	}
	stage, err := Load(t.Context(), cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return stage
}

// The cases are model-labelled.
func TestLabelledSQLCases(t *testing.T) {
	lines, err := os.ReadFile("testdata/sql.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(lines)) {
		var c struct{ Policy, Dialect, SQL, Expected string }
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		call, expected := newSQLCall(c.SQL), map[string]string{"ALLOW": "allow", "DENY": "deny default-action"}[c.Expected]
		if c.Policy == "analysts" {
			policytest.ExpectOutcome(t, newStage(t, analystsPolicy), call, expected)
			continue
		}
		call.Server = c.Dialect
		policytest.ExpectOutcome(t, loadExampleStage(t, "read-only-"+c.Dialect), call, expected)
	}
}

// A name is certainly covered by a pattern, possibly covered, or not covered. Each of the four kinds of list must
// resolve "possibly" by denying.
func TestTableAndColumnPatterns(t *testing.T) {
	const certain, possible, never = "certain", "possible", "never"
	for _, c := range []struct {
		key, pattern string
		coverage     map[string]string // by the text after SELECT
	}{
		{"tables", "Orders", map[string]string{
			"FROM orders": certain, "FROM public.ORDERS": certain, "FROM hr.orders": possible, "FROM orders2": never,
			"FROM my_orders": never, "FROM orders.t": never, `FROM "a,orders"`: never, "query_to_xml('')": possible,
		}},
		{"tables", "hr.pay", map[string]string{"FROM hr.pay": certain, "FROM pay": possible, "FROM it.pay": never}},
		{"tables", "hr.*", map[string]string{"FROM hr.pay": certain, "FROM pay": never}},
		{"tables", "public.*", map[string]string{"FROM pay": certain, "FROM hr.pay": never, "query_to_xml('')": possible}},
		{"tables", "pg_catalog.*", map[string]string{"FROM pg_authid": possible, "FROM pay": never}},
		{"tables", "*", map[string]string{"FROM pay": certain, "FROM hr.pay": possible, "query_to_xml('')": possible}},
		{"tables", "*.*", map[string]string{"FROM pay": certain, "FROM hr.pay": certain, "query_to_xml('')": certain}},
		{"tables", "log_20??", map[string]string{"FROM log_2027": certain, "FROM log_202": never}},
		{"tables", "客户 (a+$)", map[string]string{`FROM "客户 (a+$)"`: certain, `FROM "客户 aa"`: never}},
		{"columns", "t.pay", map[string]string{
			"pay FROM t": certain, "* FROM t": possible, "pay FROM hr.t": possible, "payday FROM t": never, "pay FROM u": never,
		}},
		{"columns", "t.*", map[string]string{"pay FROM t": certain, "* FROM t": certain, "a FROM t.u": never}},
		{"columns", "t.?", map[string]string{"a FROM t": certain, "* FROM t": possible}},
		{"columns", "*.pay", map[string]string{"pay FROM t": certain, "* FROM u": possible, "a FROM pay": never}},
	} {
		for _, list := range []struct {
			policy     string
			allowedFor string
		}{
			{"default-action: DENY, rules: {name: r, action: ALLOW, sql: {%s: %q}}", certain},
			{"default-action: DENY, rules: {name: r, action: ALLOW, sql: {not-%s: %q}}", never},
			{"rules: {name: r, action: DENY, sql: {%s: %q}}", never},
			{"rules: {name: r, action: DENY, sql: {not-%s: %q}}", certain},
		} {
			section := fmt.Sprintf(list.policy, c.key, c.pattern)
			stage := newStage(t, section)
			for text, coverage := range c.coverage {
				outcome := policytest.GetOutcome(t, stage, newSQLCall("SELECT "+text))
				if (outcome == "allow") != (coverage == list.allowedFor) {
					t.Errorf("%s: SELECT %s: got %q", section, text, outcome)
				}
			}
		}
	}
}

func TestDenyRuleNeedsOneTableToPassBothLists(t *testing.T) {
	stage := newStage(t, "rules: {name: r, action: DENY, sql: {tables: 'hr.*', not-tables: hr.offices}}")
	policytest.ExpectOutcome(t, stage, newSQLCall("SELECT FROM hr.offices, orders"), "allow")
	policytest.ExpectOutcome(t, stage, newSQLCall("SELECT FROM hr.offices, hr.pay"), "deny r")
}

func TestMalformedNamePatternIsRejected(t *testing.T) {
	for condition, expected := range map[string]string{
		`not-columns: salary`:      "with its table",
		`not-tables: '"Orders"'`:   "unquoted names",
		`not-tables: 'a, b'`:       "unquoted names",
		`not-columns: 'orders.'`:   "unquoted names",
		"not-tables: 'a`) or (`b'": "unquoted names",
	} {
		_, err := policytest.ParseConfig(t, "rules: {name: r, action: ALLOW, sql: {"+condition+"}}")
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", condition, err, expected)
		}
	}
}

func TestDenialNamesTheTableOrColumn(t *testing.T) {
	stage := newStage(t, analystsPolicy)
	for text, expected := range map[string]string{
		"SELECT * FROM employees":      "column employees.salary is not allowed; name the columns instead of *",
		"SELECT id FROM orders, audit": "table audit is not allowed",
	} {
		if err := stage.Request(t.Context(), newSQLCall(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
}

func TestSQLFactsReachRegoAndTheDecision(t *testing.T) {
	stage := newStage(t, "paths: r.rego", "r.rego", `package guardian.rules.r
deny contains "no" if input.sql == {
	"statements": ["SELECT"], "functions": ["max"], "tables": ["hr.pay"], "columns": ["hr.pay.a", "hr.pay.b"],
	"statement_count": 1, "limit": 5, "has_where": true,
}`)
	call := newSQLCall("SELECT max(a) FROM hr.pay WHERE b LIMIT 5")
	policytest.ExpectOutcome(t, stage, call, "deny r")
	if !slices.Equal(call.Decision.Tables, []string{"hr.pay"}) {
		t.Errorf("got the tables %q", call.Decision.Tables)
	}
}

func TestInputHasOnlyTheSQLMembersThatRulesRead(t *testing.T) {
	for condition, expectedCount := range map[string]int{
		`input.sql.tables == ["t"]`:                      1,
		`{ input.sql.limit == 5; input.sql.columns[0] }`: 2,
		`count(input.sql) == 7`:                          len(sqlFields),
		`input.sql[_] == 5`:                              len(sqlFields),
		`{ facts := input.sql; facts.limit == 5 }`:       len(sqlFields),
		`input[_].limit == 5`:                            len(sqlFields),
	} {
		stage := newStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\ndeny contains \"no\" if "+condition)
		call := newSQLCall("SELECT a FROM t LIMIT 5")
		policytest.ExpectOutcome(t, stage, call, "deny r")
		input := stage.BuildInput(newCallRequest(call), stage.dependencies.Facts)
		if facts := getMember(input.Value, "sql").(ast.Object); facts.Len() != expectedCount {
			t.Errorf("%s: got %v, expected %d members", condition, facts, expectedCount)
		}
	}
}

func TestTablesAreRecordedWheneverTheServerDeclaresSQL(t *testing.T) {
	stage := newStage(t, "rules: []")
	for server, expected := range map[string][]string{"db": {"t"}, "undeclared": nil} {
		call := newSQLCall("SELECT a FROM t")
		call.Server = server
		policytest.ExpectOutcome(t, stage, call, "allow")
		if !slices.Equal(call.Decision.Tables, expected) {
			t.Errorf("server %s: got the tables %q, expected %q", server, call.Decision.Tables, expected)
		}
	}
}

func BenchmarkSQLDecision(b *testing.B) {
	const join = "SELECT c.name, o.total FROM customers c JOIN orders o ON o.customer_id = c.id WHERE o.total > 100"
	for _, c := range []struct{ name, policy, text string }{
		{"one-table", analystsPolicy, "SELECT id, name, email, phone FROM customers WHERE id > 4711 LIMIT 10"},
		{"joins=1", analystsPolicy, join},
		{"joins=10", analystsPolicy, join + strings.Repeat(" UNION "+join, 9)},
		{"joins=100", analystsPolicy, join + strings.Repeat(" UNION "+join, 99)},
		{"joins=1000", analystsPolicy, join + strings.Repeat(" UNION "+join, 999)},
		{"no-sql-rule", allowList, join},
	} {
		b.Run(c.name, func(b *testing.B) {
			stage, call := newStage(b, c.policy), newSQLCall(c.text)
			b.ReportAllocs()
			for b.Loop() {
				if err := stage.Request(b.Context(), call); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
