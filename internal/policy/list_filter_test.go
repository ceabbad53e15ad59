package policy

import (
	"fmt"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/policytest"
	"mcp-guardian/internal/protocol/rawjson"
)

func filterResult(t testing.TB, s *Stage, caller *chain.Call, result string) rawjson.Value {
	t.Helper()
	msg := policytest.ParseMessage(`{"jsonrpc":"2.0","id":1,"result":` + result + "}")
	if err := s.Reply(t.Context(), &chain.Call{Server: caller.Server, User: caller.User, Facts: chain.Facts{Pinned: caller.Facts.Pinned}}, msg); err != nil {
		t.Fatal(err)
	}
	return policytest.ParseMessage(string(msg.Bytes())).Result
}

// listVisibleNames returns the names that stay in a list, with spaces between them.
func listVisibleNames(t testing.TB, s *Stage, caller *chain.Call, list, key string, names ...string) string {
	t.Helper()
	var items, kept []string
	for _, name := range names {
		items = append(items, fmt.Sprintf(`{%q:%s}`, key, rawjson.Quote(name)))
	}
	for item := range filterResult(t, s, caller, fmt.Sprintf(`{%q:[%s]}`, list, strings.Join(items, ","))).Get(list).Elements() {
		kept = append(kept, item.Get(key).Str())
	}
	return strings.Join(kept, " ")
}

func newServerCall(server string, u *chain.User) *chain.Call {
	return &chain.Call{Server: server, User: u}
}

func TestToolIsHiddenOnlyIfDeniedForAllArguments(t *testing.T) {
	const all = "query export delete_file"
	for _, c := range []struct{ policy, rego, expected string }{
		{"rules: " + keywordRules, "", "query export"},
		{"rules: {name: r, action: DENY, tools: 'e*'}", "", "query delete_file"},
		{"rules: {name: r, action: DENY, tools: export, exempt-roles: analyst}", "", all},
		{"rules: {name: r, action: DENY, tools: export, mode: shadow}", "", all},
		{"rules: {name: r, action: DENY, tools: export, servers: files}", "", all},
		{"rules: {name: r, action: DENY, tools: export, labels: secrets}", "", all},
		{"rules: {name: r, action: DENY, sql: {not-statements: SELECT}}", "", all},
		{"rules: {name: r, action: DENY, arguments: {path: limit, above: 9}}", "", all},
		{"default-action: DENY", "", ""},
		{"default-action: DENY, mode: shadow", "", all},
		{"default-action: DENY, rules: {name: r, action: APPROVE, tools: export, arguments: {path: n, min: 1}}", "", "export"},
		{"default-action: DENY, rules: {name: r, action: ALLOW, tools: query, sql: {statements: SELECT}}", "", "query"},
		{"default-action: DENY, rules: {name: r, action: ALLOW, sql: {statements: SELECT}}", "", "query"},
		{"default-action: DENY, rules: {name: r, action: ALLOW, sql: {tables: orders}}", "", "query"},
		{"default-action: DENY, rules: {name: r, action: ALLOW, tools: export, arguments: {path: n, max: 9}}", "", "export"},
		{"default-action: DENY, rules: {name: r, action: ALLOW, tools: export, only-roles: dba, arguments: {path: n, max: 9}}", "", ""},
		{"", `deny contains "no" if { input.tool == "export"; not "dba" in input.user.roles }`, "query delete_file"},
		{"", `deny contains sprintf("no %s", [input.params.name]) if startswith(input.params.name, "q")`, "export delete_file"},
		{"", `deny contains "no" if not small` + "\n" + `small if input.arguments.limit <= 9`, all},
		{"", `deny contains "no" if not input.params.arguments.ticket`, all},
		{"", `deny contains "no" if time.now_ns() > 0`, all},
		{"", `deny contains "no" if 1 / count(input.arguments) > 0`, all},
		{"keywords: delete", `deny contains "no" if "delete" in input.keywords`, "query export"},
		{"keywords: please", `deny contains "no" if not "please" in input.keywords`, all},
		{"keywords: [delete, x]", `deny contains "no" if count(input.keywords) == 1`, all},
		{"default-action: DENY", "default allow := false\nallow if { input.tool == \"export\"; input.arguments.limit < 9 }", "export"},
	} {
		s := newStage(t, strings.TrimPrefix(c.policy+", paths: rego", ", "), "rego/r.rego", "package guardian.rules.hand\n"+c.rego)
		for _, round := range []string{"first", "cached"} {
			if actual := listVisibleNames(t, s, newServerCall("db", alice), "tools", "name", strings.Fields(all)...); actual != c.expected {
				t.Errorf("%s %s (%s): got %q, expected %q", c.policy, c.rego, round, actual, c.expected)
			}
		}
	}
}

func TestListsAreFilteredPerUser(t *testing.T) {
	s := newStage(t, "paths: r.rego", "r.rego", `package guardian.rules.r
deny contains "no" if input.tool == input.user.id
deny contains "no" if input.tool in input.user.roles
deny contains "no" if input.tool in input.user.scopes
deny contains "no" if input.tool == input.user.claims.team
deny contains "no" if input.tool == input.server`)
	for _, c := range []struct {
		server   string
		user     chain.User
		expected string
	}{
		{"db", chain.User{ID: "x"}, "a b ab"},
		{"files", chain.User{ID: "x"}, "a b ab db"},
		{"db", chain.User{ID: "a"}, "b ab"},
		{"db", chain.User{ID: "x", Roles: []string{"a", "b"}}, "ab"},
		{"db", chain.User{ID: "x", Roles: []string{"ab"}}, "a b"},
		{"db", chain.User{ID: "x", Scopes: []string{"b"}}, "a ab"},
		{"db", chain.User{ID: "x", Claims: []byte(`{"team":"a"}`)}, "b ab"},
	} {
		if actual := listVisibleNames(t, s, newServerCall(c.server, &c.user), "tools", "name", "a", "b", "ab", "db"); actual != c.expected {
			t.Errorf("%+v on %s: got %q, expected %q", c.user, c.server, actual, c.expected)
		}
	}
}

func TestPromptsResourcesAndTemplatesAreFiltered(t *testing.T) {
	s := newStage(t, `rules: [{name: p, action: DENY, prompts: secret}, {name: r, action: DENY, resources: ["hr://*", "db://users/*/salary", "db://t/"]}]`)
	for _, c := range [][4]string{
		{"prompts", "name", "secret plain", "plain"},
		{"tools", "name", "secret plain", "secret plain"},
		{"resources", "uri", "hr://a db://users/1/salary db://users/1", "db://users/1"},
		{"resourceTemplates", "uriTemplate", "hr://{id} hr://a/{id} db://users/{id}/{field} db://t/{id} {uri}", "db://users/{id}/{field} db://t/{id} {uri}"},
	} {
		if actual := listVisibleNames(t, s, newServerCall("db", alice), c[0], c[1], strings.Fields(c[2])...); actual != c[3] {
			t.Errorf("%s: got %q, expected %q", c[0], actual, c[3])
		}
	}
}

func TestUserDependentResultHasPrivateCacheScope(t *testing.T) {
	byRole, byTool := newStage(t, "rules: "+keywordRules), newStage(t, "rules: {name: r, action: DENY, tools: x}")
	for _, c := range []struct {
		s                *Stage
		result, expected string
	}{
		{byRole, `{"tools":[],"cacheScope":"public"}`, `{"tools":[],"cacheScope":"private"}`},
		{byRole, `{"contents":[],"resultType":"complete"}`, `{"cacheScope":"private","contents":[],"resultType":"complete"}`},
		{byRole, `{"tools":[1,{"name":2}],"nextCursor":"a"}`, `{"tools":[1,{"name":2}],"nextCursor":"a"}`},
		{byTool, `{"tools":[{"name":"y"}],"cacheScope":"public"}`, `{"tools":[{"name":"y"}],"cacheScope":"public"}`},
		{byTool, `{"tools":[{"name":"\u0078"}],"cacheScope":"public"}`, `{"tools":[],"cacheScope":"private"}`},
	} {
		if actual := string(filterResult(t, c.s, newServerCall("db", alice), c.result).Raw()); actual != c.expected {
			t.Errorf("got %s, expected %s", actual, c.expected)
		}
	}
}

func TestVisibilityCacheIsBounded(t *testing.T) {
	var l visibilityCache
	for i := range uint64(maxVisibilityEntries + 1) {
		l.putEntry(visibilityKey{itemHash: i}, true)
	}
	if hidden, _ := l.getEntry(visibilityKey{itemHash: maxVisibilityEntries}); !hidden || len(l.hidden) > maxVisibilityEntries {
		t.Errorf("it holds %d, and the last one: %t", len(l.hidden), hidden)
	}
}

func TestIsBannedRequiresUnconditionalDenial(t *testing.T) {
	for policy, expected := range map[string]bool{
		"rules: {name: r, action: DENY, users: alice}":            true,
		"rules: {name: r, action: DENY, servers: db, roles: dba}": true,
		"paths: r.rego": true,
		"rules: {name: r, action: DENY, users: bob}":                   false,
		"rules: {name: r, action: DENY, users: alice, servers: files}": false,
		"rules: {name: r, action: DENY, users: alice, methods: ping}":  false,
		"rules: {name: r, action: DENY, users: alice, mode: shadow}":   false,
		"rules: {name: r, action: APPROVE, users: alice}":              false,

		"default-action: DENY": false,
	} {
		s := newStage(t, policy, "r.rego", "package guardian.rules.r\ndeny contains \"gone\" if input.user.id == \"alice\"")
		if actual := s.IsBanned(t.Context(), alice, "db"); actual != expected {
			t.Errorf("%s: got %t", policy, actual)
		}
	}
}
