package policy

import (
	"fmt"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/policytest"
)

func generateToolRules(n int) string {
	var rules []string
	for i := range n {
		tools := []string{"tool_%d", "group_%d_*", "[one_%d, two_%[1]d]", "get_%d_*_now"}[i%4]
		rules = append(rules, fmt.Sprintf("{name: r%[1]d, action: DENY, exempt-roles: admin, tools: "+strings.Replace(tools, "%d", "%[1]d", 1)+"}", i))
	}
	return "rules: [" + strings.Join(rules, ",") + "]"
}

const allowList = "default-action: DENY, rules: {name: r, action: ALLOW, tools: query, only-roles: analyst}"

const smallQuery = `{"sql":"SELECT id, name, email, phone FROM users WHERE id > 4711 LIMIT 10"}`

func BenchmarkDecision(b *testing.B) {
	for _, c := range []struct{ name, policy, tool, arguments string }{
		{"keywords", "rules: " + keywordRules, "query", smallQuery},
		{"keywords-and-pattern", "rules: " + strings.TrimSuffix(keywordRules, "]") + ", {name: r, action: DENY, tools: 'admin_*', exempt-roles: admin}]", "query", smallQuery},
		{"keywords-denied", "rules: " + keywordRules, "query", `{"sql":"DROP TABLE users"}`},
		{"match-sql", "rules: {name: r, action: DENY, match: sql, keywords: [drop, truncate, delete]}", "query", smallQuery},
		{"2-rules", generateToolRules(2), "query", smallQuery},
		{"1000-rules", generateToolRules(1000), "query", smallQuery},
		{"2-rules-denied", generateToolRules(2), "tool_0", smallQuery},
		{"1000-rules-denied", generateToolRules(1000), "tool_0", smallQuery},
		{"allow-list", allowList, "query", smallQuery},
		{"allow-list-denied", allowList, "export", smallQuery},
		{"1000-allow-rules-denied", "default-action: DENY, " + strings.ReplaceAll(generateToolRules(1000), "DENY", "ALLOW"), "query", smallQuery},
		{"rego", "paths: rego", "export", `{"limit":10}`},
		{"rego-other-tool", "paths: rego", "query", smallQuery},
		{"sql", "default-action: DENY, rules: {name: r, action: ALLOW, sql: {statements: SELECT, not-functions: 'pg_*'}}", "query", smallQuery},
		{"range", "rules: {name: r, action: DENY, arguments: {path: limit, above: 1000}}", "export", `{"limit":10}`},
		{"directory", "rules: {name: r, action: DENY, arguments: {path: [path, paths], outside: /srv}}", "read", `{"path":"/srv/docs/a.txt"}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, call := newStage(b, c.policy, "rego/exports.rego", exportsRego), policytest.NewToolCall(alice, c.tool, c.arguments)
			if c.name != "sql" {
				call.Server = "files" // it declares no SQL argument, so nothing is parsed
			}
			b.ReportAllocs()
			for b.Loop() {
				_ = s.Request(b.Context(), call)
			}
		})
	}
}

func BenchmarkDataRules(b *testing.B) {
	for name, rewrite := range map[string]string{"max-rows": "{max-rows: 5}", "argument": "{arguments: {dry_run: {value: true}}}"} {
		b.Run(name, func(b *testing.B) {
			s := newStage(b, "rules: {name: r, action: REWRITE, tools: query, rewrite: "+rewrite+"}")
			message := string(policytest.NewToolCall(alice, "query", smallQuery).Message.Bytes())
			for b.Loop() {
				_ = s.Request(b.Context(), &chain.Call{Server: "db", User: alice, Method: "tools/call", Message: policytest.ParseMessage(message)})
			}
		})
	}
	for name, method := range map[string]string{"response": "tools/call", "task-response": "tasks/result"} {
		b.Run(name, func(b *testing.B) {
			s := newStage(b, "rules: {name: r, action: DENY, tools: query, response: {findings: {email: {above: 100}}}}").NewResponseStage()
			call, reply := policytest.NewCall(alice, method, `{"name":"query"}`), policytest.ParseMessage(emptyResult)
			for b.Loop() {
				_ = s.Reply(b.Context(), call, reply)
			}
		})
	}
}

func BenchmarkListOf100(b *testing.B) {
	var tools []string
	for i := range 100 {
		tools = append(tools, fmt.Sprintf(`{"name":"tool_%d","description":"Does a thing.","inputSchema":{"type":"object"}}`, i))
	}
	reply := `{"jsonrpc":"2.0","id":1,"result":{"tools":[` + strings.Join(tools, ",") + `]}}`
	for _, rules := range []int{40, 1000} {
		s, call := newStage(b, generateToolRules(rules)), &chain.Call{Server: "db", User: alice}
		_ = s.Reply(b.Context(), call, policytest.ParseMessage(reply))
		for _, known := range []bool{true, false} {
			b.Run(fmt.Sprintf("rules=%d/known=%t", rules, known), func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					msg := policytest.ParseMessage(reply)
					if !known {
						s.visibility.hidden = nil
					}
					b.StartTimer()
					_ = s.Reply(b.Context(), call, msg)
				}
			})
		}
	}
}

// BenchmarkHugeList filters a list with too many names to cache, of which every tenth is hidden.
func BenchmarkHugeList(b *testing.B) {
	const toolCount = 18_000
	tools := make([]string, toolCount)
	for i := range tools {
		tools[i] = fmt.Sprintf(`{"name":"%s_report_%d","inputSchema":{"type":"object"}}`, []string{"admin", "get"}[min(i%10, 1)], i)
	}
	reply := `{"jsonrpc":"2.0","id":1,"result":{"tools":[` + strings.Join(tools, ",") + `]}}`
	s := newStage(b, "rules: "+strings.TrimSuffix(keywordRules, "]")+", {name: r, action: DENY, tools: 'admin_*'}]")
	for b.Loop() {
		b.StopTimer()
		msg := policytest.ParseMessage(reply)
		b.StartTimer()
		_ = s.Reply(b.Context(), &chain.Call{Server: "files", User: alice}, msg)
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, rules := range []int{2, 1000} {
		b.Run(fmt.Sprint(rules, "-rules"), func(b *testing.B) {
			for b.Loop() {
				newStage(b, generateToolRules(rules))
			}
		})
	}
}

const exportsRego = `package guardian.rules.exports

deny contains "exports are limited to 1000 rows" if {
	input.tool == "export"
	not "dba" in input.user.roles
	not small
}

small if {
	is_number(input.arguments.limit)
	input.arguments.limit >= 1
	input.arguments.limit <= 1000
}
`
