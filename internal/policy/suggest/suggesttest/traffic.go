// Package suggesttest simulates the audit log of an organization that follows a known policy.
package suggesttest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// Config is the configuration under which the traffic is recorded. It allows every call.
const Config = `guardian:
  servers:
    db: {url: "http://localhost:3001", sql: {tools: [query], argument: sql, dialect: postgres}}
    files: {url: "http://localhost:3002"}
    git: {url: "http://localhost:3003"}
    tickets: {url: "http://localhost:3004"}
    deploy: {url: "http://localhost:3005"}
  policy:
    rules:
      - {name: no-drop, action: DENY, match: sql, keywords: [drop]}
`

// The size of the simulation.
const (
	UserCount = 200
	Period    = 30 * 24 * time.Hour
)

var (
	startTime = time.Date(2026, 11, 1, 0, 0, 0, 0, time.UTC)
	roles     = []string{"analyst", "support", "developer", "sre", "finance", "hr"}
)

// An operation is a kind of call. In arguments, # stands for a random number.
type operation struct {
	roles                   string // those that the intended policy allows
	weight                  int
	server, tool, arguments string
}

// operations is the intended policy. No role is allowed those without roles.
var operations = []operation{
	{"analyst finance", 20, "db", "query", `{"sql":"SELECT id, total FROM orders WHERE id > #"}`},
	{"analyst", 8, "db", "query", `{"sql":"SELECT count(*), sum(o.total) FROM orders o JOIN customers c ON c.id = o.customer_id WHERE c.region = 'r#'"}`},
	{"analyst", 3, "db", "query", `{"sql":"SELECT * FROM products LIMIT #"}`},
	{"support", 20, "db", "query", `{"sql":"SELECT name, email FROM customers WHERE id = #"}`},
	{"support", 3, "db", "query", `{"sql":"UPDATE customers SET email = 'e#' WHERE id = #"}`},
	{"finance", 10, "db", "query", `{"sql":"SELECT * FROM invoices WHERE id = #"}`},
	{"finance", 4, "db", "query", `{"sql":"INSERT INTO invoices (id, amount) VALUES (#, #)"}`},
	{"finance hr", 6, "db", "query", `{"sql":"SELECT name, department FROM employees WHERE id = #"}`},
	{"hr", 10, "db", "query", `{"sql":"SELECT name, salary FROM employees WHERE id = #"}`},
	{"analyst support finance hr", 2, "db", "list_tables", `{}`},
	{"analyst support developer sre finance hr", 8, "files", "read_file", `{"path":"/srv/handbook/page#.md"}`},
	{"analyst finance", 6, "files", "read_file", `{"path":"/srv/reports/#/summary.csv"}`},
	{"analyst", 3, "files", "write_file", `{"path":"/srv/reports/#/summary.csv","content":"row #"}`},
	{"hr", 8, "files", "read_file", `{"path":"/srv/people/contract#.pdf"}`},
	{"sre", 8, "files", "read_file", `{"path":"/var/log/app/#.log"}`},
	{"developer sre", 15, "git", "get_file", `{"repo":"web","file":"src/#.go"}`},
	{"developer sre", 8, "git", "get_file", `{"repo":"api","file":"src/#.go"}`},
	{"sre", 8, "git", "get_file", `{"repo":"infra","file":"#.tf"}`},
	{"developer", 5, "git", "create_pull_request", `{"repo":"web","title":"Change #"}`},
	{"developer", 2, "git", "create_pull_request", `{"repo":"api","title":"Change #"}`},
	{"support developer sre", 10, "tickets", "search", `{"query":"error #"}`},
	{"support developer sre", 5, "tickets", "comment", `{"id":#,"text":"note #"}`},
	{"support", 5, "tickets", "close", `{"id":#}`},
	{"developer sre", 4, "deploy", "release", `{"environment":"staging","version":"1.#"}`},
	{"sre", 4, "deploy", "release", `{"environment":"production","version":"1.#"}`},
	{"sre", 1, "deploy", "rollback", `{"environment":"production"}`},
	{"", 1, "db", "query", `{"sql":"DELETE FROM orders WHERE id = #"}`},
	{"", 1, "db", "query", `{"sql":"UPDATE employees SET salary = # WHERE id = #"}`},
	{"", 1, "db", "query", `{"sql":"SELECT card_number FROM customers WHERE id = #"}`},
	{"", 1, "db", "query", `{"sql":"SELECT pg_sleep(#)"}`},
	{"", 1, "files", "read_file", `{"path":"/srv/handbook/../keys/#.pem"}`},
	{"", 1, "files", "write_file", `{"path":"/srv/handbook/page#.md","content":"x"}`},
	{"", 1, "git", "delete_repository", `{"repo":"web"}`},
}

// NewRecord returns the record of a successful tool call.
func NewRecord(at time.Time, userID string, roles []string, server, tool, arguments string) *audit.Record {
	return &audit.Record{
		Version: audit.Version, Kind: audit.KindCall, Timestamp: at, UserID: userID, UserVerified: true, Roles: roles,
		ServerID: server, Method: mcp.CallTool, Tool: tool, Outcome: chain.Succeeded, Forwarded: true,
		ParamsSummary:  `{"name":` + string(rawjson.AppendQuoted(nil, tool)) + `,"arguments":` + arguments + `}`,
		PolicyRevision: "recorded", ResultSummary: strings.Repeat("result ", 40),
	}
}

// WriteRecord writes r as a line of a log, without a signature.
func WriteRecord(w io.Writer, r *audit.Record) error {
	_, err := w.Write(append(r.AppendBody(nil), "}\n"...))
	return err
}

// WriteTraffic writes callCount calls that are spread over Period. If isIntended is set, each is within the intended
// policy, and otherwise outside it. One user in ten has two roles.
func WriteTraffic(w io.Writer, seed uint64, callCount int, isIntended bool) error {
	random := rand.New(rand.NewPCG(seed, 0))
	for i := 0; i < callCount; {
		user := int(UserCount * random.Float64() * (0.5 + random.Float64()/2)) // some users are more active
		userRoles := []string{roles[user%len(roles)]}
		if user%10 == 9 {
			userRoles = append(userRoles, roles[(user+1+user/10%5)%len(roles)])
		}
		o := operations[random.IntN(len(operations))]
		isAllowed := slices.ContainsFunc(userRoles, func(role string) bool { return strings.Contains(o.roles, role) })
		if isAllowed != isIntended || isIntended && random.IntN(20) >= o.weight {
			continue
		}
		at := startTime.Add(Period / time.Duration(callCount) * time.Duration(i))
		arguments := strings.ReplaceAll(o.arguments, "#", fmt.Sprint(1+random.IntN(100_000)))
		if err := WriteRecord(w, NewRecord(at, fmt.Sprint("user", user), userRoles, o.server, o.tool, arguments)); err != nil {
			return err
		}
		i++
	}
	return nil
}
