//go:build real

package real_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/policytest"
	"mcp-guardian/internal/policy/sql"
	h "mcp-guardian/test/harness"
)

const (
	oracleQueryCount  = 20_000
	oracleConnections = 8
	oracleRowCap      = 3
)

// A grantPolicy is a policy stage that is equivalent to analystGrants.
type grantPolicy struct {
	name         string
	stage        *policy.Stage
	allowedCount atomic.Int64 // of the qualified queries that the database permits
}

// loadGrantPolicies returns the grants written with not-columns, and with columns.
func loadGrantPolicies(t *testing.T, server *databaseServer) (policies []*grantPolicy) {
	t.Helper()
	formatNames := func(names string) string { // MySQL has no default schema, so both spellings are listed
		if server.dialect == "mysql" {
			names += ", shop." + strings.ReplaceAll(names, ", ", ", shop.")
		}
		return "[" + names + "]"
	}
	for _, condition := range [][2]string{
		{"not-columns", "[employees.salary]"},
		{"columns", formatNames("customers.*, orders.*, employees.id, employees.name")},
	} {
		cfg, err := config.Parse(filepath.Join(t.TempDir(), "guardian.yaml"), fmt.Appendf(nil, `guardian:
  servers: {db: {url: "http://127.0.0.1:1/mcp", sql: {tools: query, argument: sql, dialect: %s}}}
  limits: {policy-timeout: 10s}
  policy: {default-action: DENY, rules: {name: analysts, action: ALLOW, sql: {statements: SELECT, tables: %s, %s: %s}}}`,
			server.dialect, formatNames("customers, orders, employees"), condition[0], condition[1]))
		if err != nil {
			t.Fatal(err)
		}
		stage, err := policy.Load(t.Context(), cfg, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		policies = append(policies, &grantPolicy{name: condition[0], stage: stage})
	}
	return policies
}

func (p *grantPolicy) isAllowed(t *testing.T, text string) bool {
	call := policytest.NewToolCall(policytest.NewUser("alice"), "query", `{"sql":`+h.EncodeJSON(text)+`}`)
	return policytest.GetOutcome(t, p.stage, call) == "allow"
}

func TestSQLDecisionsAgreeWithPostgresPrivileges(t *testing.T) {
	t.Parallel()
	server := startPostgres(t)
	policies := loadGrantPolicies(t, server)
	checkGeneratedQueries(t, server, policies)

	// e.f calls f(e) if f accepts a row. Any such function must count as a read of every column.
	var names string
	const listFunctions = `SELECT string_agg(DISTINCT quote_ident(proname), ' ') FROM pg_proc`
	if err := server.analyst.QueryRowContext(t.Context(), listFunctions).Scan(&names); err != nil {
		t.Fatal(err)
	}
	for name := range strings.FieldsSeq(names) {
		text := "SELECT e." + name + " FROM employees e"
		if _, err := server.queryRows(t, text); isPrivilegeError(err) && policies[0].isAllowed(t, text) {
			t.Errorf("allowed, but refused by the database: %s", text)
		}
	}
}

func TestSQLDecisionsAgreeWithMySQLPrivileges(t *testing.T) {
	t.Parallel()
	server := startMySQL(t)
	checkGeneratedQueries(t, server, loadGrantPolicies(t, server))
}

// oracleCounts counts generated queries by the database's response.
type oracleCounts struct{ permitted, qualified, overCap, refused, invalid atomic.Int64 }

// checkGeneratedQueries compares the policies with the database on oracleQueryCount queries that it runs or refuses
// for privilege.
func checkGeneratedQueries(t *testing.T, server *databaseServer, policies []*grantPolicy) {
	server.analyst.SetMaxIdleConns(oracleConnections)
	var counts oracleCounts
	var workers sync.WaitGroup
	for seed := range uint64(oracleConnections) {
		workers.Go(func() {
			generator := &queryGenerator{Rand: rand.New(rand.NewPCG(1, seed)), server: server}
			for valid := 0; valid < oracleQueryCount/oracleConnections && !t.Failed(); {
				if checkNextQuery(t, generator, policies, &counts) {
					valid++
				} else if counts.invalid.Add(1) > oracleQueryCount {
					t.Error("the database rejects most generated queries as invalid")
				}
			}
		})
	}
	workers.Wait()
	qualified := counts.qualified.Load()
	t.Logf("%d permitted (%d qualified, %d over the cap), %d refused, %d invalid",
		counts.permitted.Load(), qualified, counts.overCap.Load(), counts.refused.Load(), counts.invalid.Load())
	if min(qualified, counts.overCap.Load(), counts.refused.Load()) < oracleQueryCount/10 {
		t.Error("expected each class to have at least 10% of the queries")
	}
	for _, p := range policies {
		percent := 100 * float64(p.allowedCount.Load()) / float64(qualified)
		t.Logf("%s allows %.2f%% of the permitted, qualified queries", p.name, percent)
		if percent < 98 {
			t.Error("expected at least 98%")
		}
	}
}

// checkNextQuery checks one generated query. It returns false if the database rejects it as invalid.
func checkNextQuery(t *testing.T, generator *queryGenerator, policies []*grantPolicy, counts *oracleCounts) bool {
	text, isOrdered := generator.generateStatement()
	rows, err := generator.server.queryRows(t, text)
	if isPrivilegeError(err) {
		counts.refused.Add(1)
		for _, p := range policies {
			if p.isAllowed(t, text) {
				t.Errorf("%s allows a query that the database refuses (%v): %s", p.name, err, text)
			}
		}
		return true
	}
	if err != nil {
		return false
	}
	counts.permitted.Add(1)
	if len(rows) > oracleRowCap {
		counts.overCap.Add(1)
	}
	if err := checkRowCap(t, generator.server, text, rows, isOrdered); err != nil {
		t.Errorf("%v: %s", err, text)
	}
	if generator.isQualified {
		counts.qualified.Add(1)
		countAllowedQueries(t, policies, text)
	}
	return true
}

func countAllowedQueries(t *testing.T, policies []*grantPolicy, text string) {
	for _, p := range policies {
		if p.isAllowed(t, text) {
			p.allowedCount.Add(1)
		}
	}
}

// checkRowCap runs the capped form of text, whose own result is rows.
func checkRowCap(t *testing.T, server *databaseServer, text string, rows []string, isOrdered bool) error {
	capped, outcome, err := sql.CapRows(text, sql.Dialect(server.dialect), oracleRowCap)
	if err != nil {
		return err
	}
	actual, expected := rows, rows[:min(len(rows), oracleRowCap)]
	if outcome != sql.CapUnchanged {
		actual, err = server.queryRows(t, capped)
	}
	if err != nil && strings.Contains(err.Error(), "statement timeout") {
		t.Logf("not compared, because the capped query timed out: %s", capped)
		return nil
	}
	if err != nil {
		return fmt.Errorf("the capped query %q failed: %w", capped, err)
	}
	if len(actual) != len(expected) || isOrdered && !slices.Equal(actual, expected) {
		return fmt.Errorf("the capped query %q returned %v, expected %v", capped, actual, expected)
	}
	return nil
}
