package policy

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/keyword"
	"mcp-guardian/internal/policy/policytest"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/policies"
)

func loadStage(t testing.TB, policy string, files ...string) (*Stage, error) {
	t.Helper()
	cfg, err := policytest.ParseConfig(t, policy, files...)
	if err != nil {
		return nil, err
	}
	return New(t.Context(), cfg, slog.New(slog.DiscardHandler))
}

func newStage(t testing.TB, policy string, files ...string) *Stage {
	t.Helper()
	s, err := loadStage(t, policy, files...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

var alice = policytest.NewUser("alice", "analyst")

//go:embed testdata/keyword_rules.yaml
var keywordRulesFile string

// keywordRules are the rules of testdata/keywords.jsonl, as YAML on one line.
var keywordRules = strings.TrimSpace(keywordRulesFile)

func TestKeywordCasesGetExpectedVerdict(t *testing.T) {
	s := newStage(t, "rules: "+keywordRules)
	lines, err := os.ReadFile("testdata/keywords.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(lines)) {
		var c struct {
			Tool, DeniedBy string
			Arguments      json.RawMessage
		}
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		expected := "allow"
		if c.DeniedBy != "" {
			expected = "deny " + c.DeniedBy
		}
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, c.Tool, string(c.Arguments)), expected)
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(policytest.NewUser("root", "analyst", "admin"), c.Tool, string(c.Arguments)), "allow")
	}
}

func TestControlMethodsMatchInGoAndRego(t *testing.T) {
	s := newStage(t, "default-action: DENY")
	var methods []string
	ast.WalkTerms(s.compiler.Modules["guardian/protocol.rego"].Rules[2].Head, func(term *ast.Term) bool {
		methods = append(methods, formatSetElements(term.Value)...)
		return false
	})
	slices.Sort(methods)
	if !slices.Equal(methods, mcp.ListControlMethods()) {
		t.Errorf("Rego has %q, Go has %q", methods, mcp.ListControlMethods())
	}
	policytest.ExpectOutcome(t, s, &chain.Call{User: alice, Message: policytest.ParseMessage(`{"jsonrpc":"2.0","id":1,"result":{}}`)}, "allow")
	for _, method := range methods[1:] {
		policytest.ExpectOutcome(t, s, policytest.NewCall(alice, method, `{}`), "allow")
	}
	for _, method := range []string{"tools/call", "prompts/get", "completion/complete", "notifications/tools/call", "tasks/run", "Ping"} {
		policytest.ExpectOutcome(t, s, policytest.NewCall(alice, method, `{"name":"a"}`), "deny default-action")
	}
}

func TestInputFieldsMatchSchema(t *testing.T) {
	var schema struct {
		Properties map[string]struct{ Properties map[string]json.RawMessage }
	}
	if err := json.Unmarshal([]byte(policies.InputSchema), &schema); err != nil {
		t.Fatal(err)
	}
	var actual, expected []string
	for name, property := range schema.Properties {
		if name != "user" {
			expected = append(expected, "input."+name)
			continue
		}
		for inner := range property.Properties {
			expected = append(expected, "input.user."+inner)
		}
	}
	for _, ref := range allFacts.InputRefs() {
		actual = append(actual, ref.String())
	}
	slices.Sort(actual)
	if !slices.Equal(actual, slices.Sorted(slices.Values(expected))) {
		t.Errorf("the facts are %q, the schema has %q", actual, expected)
	}
}

func TestExplainReturnsInputAndRuleLocation(t *testing.T) {
	s := newStage(t, "default-action: DENY, keywords: drop, paths: r.rego, rules: {name: y, action: ALLOW, tools: y}", "r.rego", `package guardian.rules.r
deny contains "one" if input.tool == "one"
deny contains "two" if input.tool == "two"
allow if input.tool == "query"
approve contains {"msg": "ask"} if input.tool == "ask"
deny contains "never" if { input.tool == "broken"; 1 / 0 }`)
	for tool, expected := range map[string]string{
		"two": "DENY r two r.rego:3", "query": "ALLOW r  r.rego:4", "ask": "APPROVE r ask r.rego:5", "y": "ALLOW y  guardian.yaml:6",
		"other":  "DENY default-action No rule allows this request: tool \"other\" is not allowed guardian.yaml:6",
		"broken": "DENY r The policy could not decide this request: eval_builtin_error at r.rego:6 r.rego:6",
	} {
		x, err := s.ExplainCall(t.Context(), policytest.NewToolCall(alice, tool, `{"sql":"drop table t","n":9007199254740993}`), nil, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		if actual := fmt.Sprintf("%s %s %s %s:%d", x.Action, x.Rule, x.Message, filepath.Base(x.File), x.Line); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
		const input = `{"annotations":{},"arguments":{"n":9007199254740993,"sql":"drop table t"},"client":"","findings":[],"keywords":["drop"],"labels":[],"method":"tools/call",` +
			`"params":{"arguments":{"n":9007199254740993,"sql":"drop table t"},"name":"query"},"server":"db","sql":{"columns":["t.*"],"functions":[],"has_where":false,"limit":null,"statement_count":1,"statements":["DROP"],"tables":["t"]},` +
			`"tool":"query","user":{"claims":{},"id":"alice","roles":["analyst"],"scopes":[]}}`
		if tool == "query" && string(x.Input) != input {
			t.Errorf("the input is %s", x.Input)
		}
	}
}

func TestIndirectInputReferencesGetFacts(t *testing.T) {
	for _, rego := range []string{
		"import input.user as u\ndeny contains \"no\" if \"analyst\" in u.roles",
		`deny contains "no" if "analyst" in object.get(input, ["user", "roles"], [])`,
		`deny contains "no" if { some key; input.user[key] == "alice" }`,
		`deny contains "no" if { walk(input, [_, "x"]) }`,
		"deny contains \"no\" if f\nf := false if input.tool == \"z\"\nelse := input.arguments.a == \"x\"",
		"deny contains m if m := who\nwho := input.user.id",
	} {
		policytest.ExpectOutcome(t, newStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\n"+rego), policytest.NewToolCall(alice, "t", `{"a":"x"}`), "deny r")
	}
}

func TestEvaluationErrorDeniesWithoutQuotingPayload(t *testing.T) {
	for rego, expected := range map[string]string{
		`deny contains "big" if to_number(input.arguments.n) > 9`:                                                   "deny r",
		`deny contains "big" if not regex.match(input.arguments.n, "a")`:                                            "deny r",
		"deny contains x if true\nx := input.arguments.n\nx := input.tool":                                          "deny r",
		`deny contains "slow" if { some a in numbers.range(1, 9999); some b in numbers.range(1, 9999); a + b < 0 }`: "deny policy-error",
	} {
		var log strings.Builder
		s := newStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\n"+rego)
		s.log = slog.New(slog.NewTextHandler(&log, nil))
		if strings.Contains(rego, "slow") {
			s.timeout = 20 * time.Millisecond
		}
		call := policytest.NewToolCall(alice, "t", `{"n":"(hunter2"}`)
		policytest.ExpectOutcome(t, s, call, expected)
		if said := s.Request(t.Context(), call).Error() + log.String(); strings.Contains(said, "hunter2") || !strings.Contains(log.String(), "could not decide") {
			t.Errorf("%s: it said %q", rego, said)
		}
	}
}

func TestShadowRuleErrorDoesNotDeny(t *testing.T) {
	files := []string{"p/r.rego", "package guardian.rules.r\ndeny contains \"big\" if to_number(input.arguments.n) > 9", "p/s.rego", "package guardian.rules.s\ndeny contains \"no\" if input.tool == \"s\""}
	s := newStage(t, "paths: p, shadow-rules: r", files...)
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", `{"n":10}`), "allow [r]")
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", `{"n":"x"}`), "allow [r]")
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "s", `{"n":"x"}`), "deny s [r]")
	policytest.ExpectOutcome(t, newStage(t, "paths: p, shadow-rules: s", files...), policytest.NewToolCall(alice, "t", `{"n":"x"}`), "deny r")
	policytest.ExpectOutcome(t, newStage(t, "paths: p, mode: shadow", files...), policytest.NewToolCall(alice, "s", `{"n":"x"}`), "allow [r]")
}

func TestUndefinedDecisionDenies(t *testing.T) {
	for _, decision := range []string{`decision := {"allow": true} if input.tool == "z"`, `decision := {"allow": "true"}`, "decision := true"} {
		s := newStage(t, "paths: p", "p/guardian/settings/data.json", `{"format":1}`, "p/d.rego", "package guardian\n"+decision)
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", "{}"), "deny policy-error")
	}
}

func TestFastPathPreservesCustomDecision(t *testing.T) {
	for rego, expected := range map[string]string{
		`decision := {"allow": true} if admitted`:                                           "allow",
		`decision := {"allow": false, "rule": "first"} if admitted`:                         "deny first",
		`decision := {"allow": true} if not admitted else := {"allow": false, "rule": "b"}`: "deny b",
		`decision := {"allow": input.tool != "query", "rule": input.tool}`:                  "deny query",
		"decision := {\"allow\": true}\ndecision := {\"allow\": false}":                     "deny policy-error",
		"decision := {\"allow\": true} if admitted\nadmitted := false if input.tool":        "deny policy-error",
		`default decision := {"allow": false, "rule": "fallback"}`:                          "deny fallback",
	} {
		s := newStage(t, "paths: build", "build/guardian/settings/data.json", `{"format": 1}`,
			"build/own.rego", "package guardian\nadmitted := true\n"+rego)
		if actual := policytest.GetOutcome(t, s, policytest.NewToolCall(alice, "query", "{}")); actual != expected {
			t.Errorf("%s: got %q, expected %q", rego, actual, expected)
		}
	}
}

func TestKeywordSearchSkipsOnlyProtocolFields(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, keywords: drop}")
	for params, expected := range map[string]string{
		`"requestState":"drop","cursor":"drop","_meta":{"progressToken":"drop","io.modelcontextprotocol/clientInfo":{"name":"drop"}}`: "allow",
		`"_meta":{"vendor":"drop"}`:                      "deny r",
		`"_meta":"drop"`:                                 "deny r",
		`"arguments":{"cursor":"drop"}`:                  "deny r",
		`"arguments":{"_meta":{"progressToken":"drop"}}`: "deny r",
		`"inputResponses":{"a":{"content":"drop"}}`:      "deny r",
		`"drop":1`: "deny r",
	} {
		policytest.ExpectOutcome(t, s, policytest.NewCall(alice, "tools/call", `{"name":"t",`+params+"}"), expected)
	}
	deep := `"x"`
	for range keyword.MaxDepth + 1 {
		deep = string(rawjson.Quote(deep))
	}
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", `{"a":`+deep+"}"), "deny policy-error")
}

func TestOverlongNameIsDeniedBeforePatternMatching(t *testing.T) {
	s, name := newStage(t, `rules: {name: r, action: DENY, tools: "*a*b*c"}`), strings.Repeat("a", maxNameLength)
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, name, "{}"), "allow")
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, name+"c", "{}"), "deny policy-error")
	policytest.ExpectOutcome(t, s, policytest.NewCall(alice, "subscriptions/listen", `{"notifications":{"resourceSubscriptions":["a:`+name+`"]}}`), "deny policy-error")
}

func TestEveryURIFormMustBeAllowed(t *testing.T) {
	deny := newStage(t, `rules: {name: r, action: DENY, resources: ["file:///etc/*", "file:///my%20key", "https://wiki.example/*", "db://crm/customers"]}`)
	allow := newStage(t, `default-action: DENY, rules: {name: r, action: ALLOW, resources: ["file:///srv/my%20docs/*", "db://Users/*"]}`)
	read := func(uri string) *chain.Call {
		return policytest.NewCall(alice, "resources/read", `{"uri":`+string(rawjson.Quote(uri))+"}")
	}
	for _, uri := range []string{
		"file:///etc/passwd", "FILE:///etc/passwd", "file:///%65tc/passwd", "file:///tmp/../etc/passwd", "file:///tmp/%2e%2E%2fetc/passwd", `file:///tmp\..\etc/passwd`,
		"file://localhost/etc/passwd", "file:/etc/passwd", "file:////etc/passwd", " file:///e\ttc/passwd", "file:///etc/../tmp/a", "file:///my key?x#y",
		"file:///tmp/a%2fb/../../etc/passwd", "file:///tmp/../etc//../passwd", "file://%6cocalhost/etc/passwd", "db://@crm:/customers",
		"https://wiki.example:443/a", "https:wiki.example/a", "https:///wiki.example/a", "https://%77iki.example/a", "https://ｗiki.example/a", "https://wiki.example",
	} {
		policytest.ExpectOutcome(t, deny, read(uri), "deny r")
	}
	policytest.ExpectOutcome(t, deny, read("db://"+strings.Repeat("@:", 600)+"a/1"), "deny policy-error")
	policytest.ExpectOutcome(t, deny, read("db://a/?"+strings.Repeat("@:", 600)), "allow")
	policytest.ExpectOutcome(t, deny, read("file:///tmp/100%/etc/a%"), "allow")
	policytest.ExpectOutcome(t, allow, read("file:///srv/my%20docs/a%20b"), "allow")
	policytest.ExpectOutcome(t, allow, read("db://Users/1?x=..%2f"), "allow")
	policytest.ExpectOutcome(t, allow, read("file:///srv/my%20docs/%2E./key"), "deny default-action")
	policytest.ExpectOutcome(t, allow, read("file:///srv/my%20docs/a%2fb/../../key"), "deny default-action")
}

func TestSubscriptionRequiresReadPermission(t *testing.T) {
	s := newStage(t, `default-action: DENY, rules: [{name: r, action: ALLOW, methods: resources/read, resources: "a://*"},
		{name: ask, action: APPROVE, resources: "b://*"}, {name: new, action: DENY, mode: shadow, resources: "a://2"}]`)
	for uris, expected := range map[string]string{
		`null`: "allow", `["a://1"]`: "allow", `["a://2","a://1","a://2"]`: "allow [new]", `["b://1","a://1"]`: "approve ask",
		`["a://1","b://1","c://1"]`: "deny default-action", `"c://1"`: "deny policy-error", `[["c://1"]]`: "deny policy-error",
	} {
		policytest.ExpectOutcome(t, s, policytest.NewCall(alice, "subscriptions/listen", `{"notifications":{"toolsListChanged":true,"resourceSubscriptions":`+uris+"}}"), expected)
	}
	policytest.ExpectOutcome(t, s, policytest.NewCall(alice, "resources/subscribe", `{"uri":"a://1"}`), "allow")
	policytest.ExpectOutcome(t, s, policytest.NewCall(alice, "resources/subscribe", `{"uri":"c://1"}`), "deny default-action")
	policytest.ExpectOutcome(t, s, policytest.NewCall(alice, "completion/complete", `{"ref":{"type":"ref/resource","uri":"b://{id}"}}`), "approve ask")
}

func TestSQLIsExtractedOnlyFromDeclaredArgument(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, sql: {not-statements: select}}")
	for arguments, expected := range map[string]string{
		`{"sql":"SELECT 'drop me'","note":"DROP TABLE t"}`: "allow",
		`{"sql":["SELECT 1","SELECT 2"]}`:                  "allow",
		`{"sql":["SELECT 1","DROP TABLE t"]}`:              "deny r",
		`{"sql":"DROP TABLE t","query":"SELECT 1"}`:        "deny r",
		`{"query":"SELECT 1"}`:                             "deny r",
		`{"ſql":"SELECT 1"}`:                               "deny r",
		`{"sql":{"text":"SELECT 1"}}`:                      "deny r",
		`null`:                                             "deny r",
	} {
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "query", arguments), expected)
	}
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "list_tables", "{}"), "allow")
}

func TestFindingsContainDetectorsAndGroups(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, findings: [secrets, iban]}")
	for detector, expected := range map[string]string{"jwt": "deny r", "iban": "deny r", "email": "allow"} {
		call := policytest.NewToolCall(alice, "t", "{}")
		call.Scan.Request = []chain.Finding{{Detector: detector, Count: 1}}
		policytest.ExpectOutcome(t, s, call, expected)
	}
	_, err := loadStage(t, "rules: {name: r, action: DENY, findings: [jwt, secret]}")
	expectError(t, err, `guardian.yaml:6: "secret" is neither`, `did you mean "secrets"`)
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, expected an error with %q", err, part)
		}
	}
}
