package policy

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/policy/policytest"
)

func TestInvalidRuleErrorSuggestsFix(t *testing.T) {
	for rule, expected := range map[string]string{
		"action: DENY":                       "needs a name",
		"name: r":                            "needs an action",
		"name: default-action, action: DENY": "choose another",
		"name: r, action: DENY}, {name: r, action: DENY":                                                           "also named",
		"name: r, action: BLOCK":                                                                                   "not one of ALLOW, DENY, APPROVE",
		"name: r, action: DENY, keyword: a":                                                                        `did you mean "keywords"`,
		"name: r, action: ALLOW, tools: []":                                                                        "empty list of tools",
		"name: r, action: ALLOW, roles: []":                                                                        "empty list of roles",
		`name: r, action: DENY, keywords: [a, ""]`:                                                                 "item of keywords is empty",
		`name: r, action: DENY, keywords: "\u200b"`:                                                                "visible character",
		"name: r, action: DENY, roles: a, only-roles: b":                                                           "write it out",
		"name: r, action: DENY, match: substring":                                                                  "has none",
		"name: r, action: DENY, methods: tool/call":                                                                `did you mean "tools/call"`,
		"name: r, action: DENY, servers: Files":                                                                    `did you mean "files"`,
		"name: r, action: DENY, tools: 'a['":                                                                       "not a pattern",
		"name: r, action: DENY, tools: a, prompts: b":                                                              "never match",
		"name: r, action: DENY, tools: a, methods: tools/list":                                                     "never match",
		"name: r, action: DENY, arguments: {path: a}":                                                              "a path and a test",
		"name: r, action: DENY, arguments: {path: 'a[0]', min: 1}":                                                 "not an argument",
		"name: r, action: DENY, arguments: {path: a.b.c.d.e, min: 1}":                                              "more than 4 keys",
		"name: r, action: DENY, arguments: {path: a, min: 1_000}":                                                  "not a number",
		"name: r, action: DENY, arguments: {path: a, above: 9, below: 1}":                                          "two rules",
		"name: r, action: DENY, arguments: {path: a, regex: '(?=a)'}":                                              "RE2",
		"name: r, action: DENY, arguments: {path: a, equals: [null]}":                                              "texts, numbers",
		"name: r, action: DENY, arguments: {path: a, inside: docs}":                                                "whole path",
		"name: r, action: DENY, sql: {statements: DELET}":                                                          `did you mean "DELETE"`,
		"name: r, action: DENY, sql: {functions: pg_catalog.now}":                                                  "bare name",
		"name: r, action: ALLOW, sql: {tables: 'main.*'}":                                                          "default of another dialect",
		"name: r, action: DENY, sql: {not-columns: dbo.pay.id}":                                                    "default of another dialect",
		"name: r, action: DENY, servers: files, sql: {statements: DROP}":                                           "declares no SQL argument",
		"name: r, action: DENY, keywords: 'a (substring)'}, {name: s, action: DENY, keywords: a, match: substring": "two different searches",
	} {
		_, err := loadStage(t, "rules: [{"+rule+"}]")
		expectError(t, err, "guardian.yaml:6: ", expected)
	}
}

func TestIneffectiveRegoIsRejected(t *testing.T) {
	const r = "package guardian.rules.r\n"
	for rego, expected := range map[string]string{
		r + `deny contains "no" if not "dba" in input.user.role`:     "2: undefined ref: input.user.role",
		r + `deny contains "no" if input.tool == 1`:                  "2: match error",
		r + `deny[msg] { msg := "no" }`:                              "2: `if` keyword is required",
		r + `deny if input.tool == "a"`:                              "2: deny must be a set",
		r + `deny[msg] if msg := "no"`:                               "2: deny must be a set",
		r + `approve := "ask"`:                                       "2: approve must be a set",
		r + `deny(x) := {x}`:                                         "2: deny must be a set",
		r + `allow contains "yes"`:                                   "2: allow must be true or false",
		r + `allow := input.arguments.ok`:                            "2: allow must be true or false",
		r + `violation contains "no"`:                                "2: violation in package guardian.rules.r would be ignored",
		r + `deny_exports contains "no"`:                             "would be ignored",
		r + `inner.deny contains "no"`:                               "would be ignored",
		"package guardian.rules.r.deeper\ndeny contains \"no\"":      "2: deny in package guardian.rules.r.deeper would be ignored",
		"package guardian.rules\ndeny contains \"no\"":               "would be ignored",
		"package main\ndeny contains \"no\"":                         "would be ignored",
		"package guardian\nadmitted := true":                         "1: package guardian is reserved by the gateway",
		"package guardian.rules.y\ndeny contains \"no\"":             `1: another rule is also named "y"`,
		r + `deny contains "no" if http.send({"method": "GET"})`:     "policy.allow-network",
		r + `deny contains "no" if net.lookup_ip_addr("localhost")`:  "policy.allow-network",
		r + `deny contains "no" if "select" in input.sql.statements`: `did you mean "SELECT"`,

		r + `deny contains "no" if "alter" in input.keywords`:                                        `2: the keyword "alter" is not declared`,
		r + `deny contains "no" if not "alter" in input.keywords`:                                    `"alter" is not declared`,
		r + `deny contains "no" if input.keywords[_] == "alter"`:                                     `"alter" is not declared`,
		r + `deny contains k if { some k in input.keywords; k in {"drop", "alter"} }`:                `"alter" is not declared`,
		r + `deny contains k if { some k in ["alter"]; k in input.keywords }`:                        `"alter" is not declared`,
		r + `deny contains k if { some k in data.words; k in input.keywords }`:                       `"alter" is not declared`,
		r + "bad := {\"alter\"}\ndeny contains k if { some k in input.keywords; bad[k] }":            `"alter" is not declared`,
		r + "import input.keywords\nhas(k) if k in keywords\ndeny contains \"no\" if has(\"alter\")": `4: the keyword "alter"`,
	} {
		_, err := loadStage(t, "paths: p, keywords: drop, rules: {name: y, action: DENY, tools: y}", "p/r.rego", rego, "p/data.json", `{"words":["alter"]}`)
		expectError(t, err, "r.rego:", expected)
	}
}

const bannedRego = "package guardian.rules.r\ndeny contains \"no\" if input.user.id in data.banned.users"

func TestDataFilesLoadAsInOPA(t *testing.T) {
	const data = "base: &b {users: [alice], n: 0x10, 7: ~}\nbanned:\n  <<: *b\n  day: 2027-01-02\n  far: 1e3\n  text: |\n    ${NAME}\n---\n"
	s := newStage(t, "paths: p", "p/data.yaml", data, "p/r.rego", bannedRego)
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", "{}"), "deny r")

	s = newStage(t, "paths: p", "p/data.yaml", "banned: {user: [alice]}", "p/r.rego", bannedRego)
	if actual := strings.Join(s.Warnings(), "\n"); !strings.Contains(actual, `r.rego:2: data.banned.users is undefined; did you mean "user"`) {
		t.Errorf("the warnings are %q", actual)
	}
}

func TestInvalidFilesAreRejected(t *testing.T) {
	for _, c := range []struct {
		policy, expected string
		files            []string
	}{
		{"paths: nowhere", "guardian.yaml:6: ", nil},
		{"paths: a.txt", "not a directory or", []string{"a.txt", ""}},
		{"paths: p", "a.json:2: ", []string{"p/a.json", "{\n,}"}},
		{"paths: p", "a.json:2: ", []string{"p/a.json", "{\"banned\": [1],\n\"banned\": [2]}"}},
		{"paths: p", "a.yaml:2: ", []string{"p/a.yaml", "banned: [1]\nbanned: [2]"}},
		{"paths: p", "a.yaml:3: a second YAML document", []string{"p/a.yaml", "a: 1\n---\nbanned: [2]"}},
		{"paths: p", "r.rego:2: no data file or rule defines data.banned.users", []string{"p/banned.yaml", "users: [a]", "p/r.rego", bannedRego}},
		{"paths: p", "r.rego:2: no data file or rule defines data.banned.users", []string{"p/data.yaml", "", "p/r.rego", bannedRego}},
		{"paths: p", "under a key", []string{"p/a.json", "[1]"}},
		{"paths: p", "data.a.b is also set", []string{"p/a.json", `{"a":{"b":1}}`, "p/a/data.yaml", "b: 2"}},
		{"paths: p", "verdicts must be defined in Rego", []string{"p/guardian/rules/r/data.json", `{"allow":true}`}},
		{"paths: p", "conflicting rule for data path guardian/admitted", []string{"p/guardian/data.json", `{"admitted":true}`}},
		{"paths: p", "compile again", []string{"p/guardian/settings/data.json", `{"default_action":"ALLOW"}`}},
		{"paths: p", "later release", []string{"p/guardian/settings/data.json", `{"format":99}`}},
		{"paths: p, mode: shadow", "policy.mode cannot be set with a compiled policy", []string{"p/guardian/settings/data.json", `{"format":1}`}},
		{"rules: {name: r, action: DENY}, shadow-rules: r", `give it "mode: shadow"`, nil},
		{"paths: p, shadow-rules: export", `did you mean "exports"`, []string{"p/r.rego", exportsRego}},
	} {
		_, err := loadStage(t, c.policy, c.files...)
		expectError(t, err, c.expected)
	}
}

func TestLikelyMistakesProduceWarnings(t *testing.T) {
	for policy, expected := range map[string]string{
		"paths: lib.rego":   "lib.rego:1: the decision does not depend on package lib",
		"paths: typo.rego":  "typo.rego:1: the decision does not depend on package guardian.rules.typo",
		"paths: allow.rego": "allow.rego:2: this allow has no effect",
		"rules: {name: r, action: DENY, users: mallory}": "matches no caller",
		"paths: empty": "contains no Rego",
		"rules: {name: r, action: ALLOW, tools: a}":                           "has no effect",
		"rules: {name: r, action: DENY, servers: github}":                     "matches no known server",
		"rules: {name: r, action: DENY, arguments: {path: a, not-regex: ok}}": "without ^ and $",
		"rules: {name: r, action: DENY, sql: {statements: DO, functions: f}}": "write two rules",
		"default-action: DENY, rules: {name: r, action: ALLOW, keywords: ok}": "keywords do not restrict",
		"default-action: DENY, paths: [allow.rego, lib.rego, user.rego]":      "",
	} {
		s := newStage(t, policy, "lib.rego", "package lib\nallow_list := [1]\nok := true", "typo.rego", "package guardian.rules.typo\ndenny contains 1",
			"allow.rego", "package guardian.rules.a\nallow if input.tool", "empty/README", "", "user.rego", "package guardian.rules.u\nallow if data.lib.ok")
		if actual := strings.Join(s.Warnings(), "\n"); !strings.Contains(actual, expected) || expected == "" && actual != "" {
			t.Errorf("%s: got %q, expected %q", policy, actual, expected)
		}
	}
}

func TestTestModulesDoNotAffectDecision(t *testing.T) {
	s := newStage(t, "paths: p", "p/a_test.rego", "package guardian.rules.a\ndeny contains \"no\"", "p/b.rego", "package guardian.rules.b_test\ndeny contains \"no\"", "p/c_test.yaml", "[")
	if actual := strings.Join(s.Warnings(), "\n"); strings.Count(actual, ":2: this verdict is ignored") != 2 {
		t.Errorf("the warnings are %q", actual)
	}
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", "{}"), "allow")
}

func TestBOMAndCRLFDoNotChangeRevision(t *testing.T) {
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	const data = "limits:\n  rows: 5\n"
	clean := newStage(t, "paths: p", "p/r.rego", exportsRego, "p/d.yaml", data, "p/e.json", "{\n}")
	saved := newStage(t, "paths: p", "p/other.REGO", windows("# A comment.\n"+exportsRego), "p/d.yml", windows(data), "p/e.json", windows("{\n}"))
	changed := newStage(t, "paths: p", "p/r.rego", exportsRego, "p/d.yaml", strings.Replace(data, "5", "6", 1))
	if clean.Revision() != saved.Revision() || clean.Revision() == changed.Revision() {
		t.Errorf("clean %s, saved on Windows %s, changed %s", clean.Revision(), saved.Revision(), changed.Revision())
	}
}

func TestConfigMapSymlinksAreLoadedOnce(t *testing.T) {
	cfg, err := policytest.ParseConfig(t, "paths: p", "p/..2027/r.rego", "package guardian.rules.r\ndeny contains \"no\" if input.tool == data.tool", "p/..2027/d.json", `{"tool":"x"}`)
	if err != nil {
		t.Fatal(err)
	}
	link := func(target, name string) error {
		return os.Symlink(target, filepath.Join(string(cfg.Policy.Paths[0]), name))
	}
	if err := errors.Join(link("..2027", "..data"), link("..data/r.rego", "r.rego"), link("..data/d.json", "d.json"), link(".", "loop")); err != nil {
		t.Fatal(err)
	}
	s, err := Load(t.Context(), cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "x", "{}"), "deny r")
}

func TestRegoConnectsOnlyToAllowedHosts(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	rego := "package guardian.rules.r\ndeny contains \"no\" if http.send({\"method\": \"GET\", \"url\": \"" + server.URL + "\"}).status_code != 200"
	policytest.ExpectOutcome(t, newStage(t, "paths: r.rego, allow-network: 127.0.0.1", "r.rego", rego), policytest.NewToolCall(alice, "t", "{}"), "allow")
	policytest.ExpectOutcome(t, newStage(t, "paths: r.rego, allow-network: localhost", "r.rego", rego), policytest.NewToolCall(alice, "t", "{}"), "deny r")
}

func TestDescribeRulesFormatsEachRule(t *testing.T) {
	s := newStage(t, `default-action: DENY, paths: r.rego, shadow-rules: exports, rules: [
		{name: a, action: deny, methods: tools/call, keywords: [drop, truncate, delete from], roles: [admin, dba]},
		{name: b, action: allow, servers: db, tools: query, roles: analyst, sql: {statements: select, not-functions: "pg_*"}},
		{name: c, action: approve, mode: shadow, labels: secrets, arguments: {path: [a.b, c], above: 1, max: 5}}]`, "r.rego", exportsRego)
	expected := `Rule "a" denies any "tools/call" request if it holds the keyword "drop", "truncate" or "delete from", unless the user has the role "admin" or "dba".
Rule "b" allows any request to the server "db" for the tool "query" if the user has the role "analyst", and every SQL statement is SELECT, and every SQL function called is not "pg_*".
Rule "c" is in shadow mode; enforced, it holds for approval any request if the user has recently read something labelled "secrets", and some value of "a.b" or "c" is at most 5 and is above 1.
Rule "exports" is in shadow mode, and is written in Rego in ` + string(s.cfg.Policy.Paths[0]) + `.
Anything else is denied, apart from control methods.`
	if actual := strings.Join(s.DescribeRules(), "\n"); actual != expected {
		t.Errorf("got\n%s", actual)
	}
}

func TestLockFileAddsPinRuleDescription(t *testing.T) {
	for policy, expected := range map[string]string{"": "denies", "shadow-rules: pinned-tools": "is in shadow mode;"} {
		s := newStage(t, policy)
		s.SetLock(&pin.Lock{})
		if actual := s.DescribeRules(); !strings.HasPrefix(actual[0], `Rule "pinned-tools" `+expected) {
			t.Errorf("with %q: got %q", policy, actual)
		}
	}
}
