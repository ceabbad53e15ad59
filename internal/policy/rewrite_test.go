package policy

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/policytest"
	"mcp-guardian/internal/protocol/rawjson"
)

func newUserWithClaims(claims string) *chain.User {
	user := policytest.NewUser("alice")
	user.Claims = []byte(claims)
	return user
}

func expectErrorText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, expected one with %q", err, part)
		}
	}
}

// expectForwarded passes call to s. expected is the forwarded arguments as JSON, or else a part of the denial's message.
func expectForwarded(t *testing.T, s *Stage, call *chain.Call, expected string) {
	t.Helper()
	sent := string(call.Message.Params.Raw())
	err := s.Request(t.Context(), call)
	if !strings.HasPrefix(expected, "{") {
		expectErrorText(t, err, expected)
		if _, isRefusal := errors.AsType[*chain.Refusal](err); !isRefusal || !call.Decision.Blocked {
			t.Errorf("%s: the decision is %+v", sent, call.Decision)
		}
		return
	}
	actual := policytest.ParseMessage(string(call.Message.Bytes())).Params.Get("arguments").Raw()
	if err != nil || !IsEqualJSON(actual, []byte(expected)) {
		t.Errorf("%s: got %s and the error %v, expected %s", sent, actual, err, expected)
	}
}

func TestRewriteSetsAndCapsArguments(t *testing.T) {
	s := newStage(t, `rules: [
		{name: own, action: REWRITE, tools: export, rewrite: {arguments: {tenant: {claim: org.id}, dry_run: {value: true}}}},
		{name: cap, action: REWRITE, tools: list, rewrite: {arguments: {page.size: {max: 1000}}}}]`)
	user := newUserWithClaims(`{"org":{"id":"acme"}}`)
	for _, c := range [][3]string{
		{"export", `{"tenant":"other","dry_run":false,"n":9007199254740993}`, `{"tenant":"acme","dry_run":true,"n":9007199254740993}`},
		{"export", `{}`, `{"tenant":"acme","dry_run":true}`},
		{"export", `null`, `{"tenant":"acme","dry_run":true}`},
		{"export", `{"t\u0065nant":["a","b"]}`, `{"tenant":"acme","dry_run":true}`},
		{"export", `{"Tenant":"other"}`, `"tenant" is written in another letter case`},
		{"export", `[{"tenant":"other"}]`, "not an object"},
		{"list", `{"page":{"size":5}}`, `{"page":{"size":5}}`},
		{"list", `{"page":{"size":1e999}}`, `{"page":{"size":1000}}`},
		{"list", `{"page":{"size":1000.00000000000000000001}}`, `{"page":{"size":1000}}`},
		{"list", `{"page":[{"size":2000},{"size":1},{}]}`, `{"page":[{"size":1000},{"size":1},{"size":1000}]}`},
		{"list", `{"page":{"size":null}}`, `{"page":{"size":1000}}`},
		{"list", `{}`, `{"page":{"size":1000}}`},
		{"list", `{"page":{"size":"2000"}}`, "must be a number"},
		{"list", `{"page":{"size":-1}}`, "must not be negative"},
		{"list", `{"page":"size=2000"}`, "not an object"},
		{"list", `{"page":[]}`, "inside an empty list"},
		{"other", `{"tenant":"other"}`, `{"tenant":"other"}`},
	} {
		expectForwarded(t, s, policytest.NewToolCall(user, c[0], c[1]), c[2])
	}
	expectForwarded(t, s, policytest.NewCall(user, "tools/call", `{"name":"list"}`), `{"page":{"size":1000}}`)
	for _, claims := range []string{``, `{}`, `{"org.id":null}`, `{"org.id":""}`, `{"org.id":[]}`, `{"org.id":{"$ne":1}}`, `{"org.id":["a",{}]}`} {
		expectForwarded(t, s, policytest.NewToolCall(newUserWithClaims(claims), "export", `{"tenant":"a"}`), `the claim "org.id"`)
	}
}

func TestClaimValueStaysData(t *testing.T) {
	s := newStage(t, `rules: [{name: own, action: REWRITE, rewrite: {arguments: {sql: {claim: tenant}}}}]`)
	pieces := []string{`"`, `\`, `"},"name":"drop`, "'; --", "\n", "\u2028", "${HOME}", "%s", "é", "\x00", "input.user"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		text := pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))]
		user := newUserWithClaims(fmt.Sprintf(`{"tenant":%s}`, rawjson.Quote(text)))
		expectForwarded(t, s, policytest.NewToolCall(user, "export", `{"a":1}`), fmt.Sprintf(`{"a":1,"sql":%s}`, rawjson.Quote(text)))
	}
	expectForwarded(t, s, policytest.NewToolCall(newUserWithClaims(`{"tenant":"select 1"}`), "query", `{}`), "holds SQL")
}

func TestRewritesCombineOrConflict(t *testing.T) {
	for _, c := range [][3]string{
		{`n: {max: 10}`, `n: {max: 5}`, `{"n":5}`},
		{`n: {max: 5}`, `n: {max: 10}`, `{"n":5}`},
		{`n: {max: 10}`, `n: {value: 7}`, `{"n":7}`},
		{`n: {value: 7}`, `n: {claim: seven}`, `{"n":7}`},
		{`o.a: {value: 1}`, `o.b: {value: 2}`, `{"n":99,"o":{"a":1,"b":2}}`},
		{`n: {max: 5}`, `n: {value: 7}`, "conflict"},
		{`n: {max: 5}`, `n: {value: all}`, "conflict"},
		{`n: {value: 8}`, `n: {claim: seven}`, "conflict"},
		{`o: {value: {a: 1}}`, `o.a: {value: 1}`, "conflict"},
		{`m: {value: 1}`, `M: {value: 1}`, "conflict"},
	} {
		s := newStage(t, fmt.Sprintf(`rules: [{name: a, action: REWRITE, rewrite: {arguments: {%s}}},
			{name: b, action: REWRITE, rewrite: {arguments: {%s}}}]`, c[0], c[1]))
		expectForwarded(t, s, policytest.NewToolCall(newUserWithClaims(`{"seven":7}`), "t", `{"n":99}`), c[2])
	}
}

func TestBothFormsOfRewrittenCallAreDecided(t *testing.T) {
	s := newStage(t, `rules: [
		{name: route, action: REWRITE, rewrite: {arguments: {target: {claim: target}}}},
		{name: closed, action: DENY, arguments: {path: target, equals: closed}},
		{name: review, action: APPROVE, arguments: {path: target, equals: production}}]`)
	for _, c := range [][3]string{
		{"test", "test", "allow"},
		{"closed", "test", "deny closed"},
		{"test", "closed", "deny closed"},
		{"production", "test", "approve review"},
		{"test", "production", "approve review"},
		{"production", "closed", "deny closed"},
	} {
		user := newUserWithClaims(fmt.Sprintf(`{"target":%q}`, c[1]))
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(user, "deploy", fmt.Sprintf(`{"target":%q}`, c[0])), c[2])
	}
	s = newStage(t, `default-action: DENY, rules: {name: cap, action: REWRITE, rewrite: {arguments: {n: {max: 1}}}}`)
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "t", `{}`), "deny default-action")
}

func TestRowCapIsAppliedAndReported(t *testing.T) {
	s := newStage(t, `paths: r.rego, rules: {name: wide, action: REWRITE, rewrite: {max-rows: 500}}`,
		"r.rego", "package guardian.rules.narrow\nrewrite contains {\"max_rows\": 100} if \"analyst\" in input.user.roles")
	const notice = `{"type":"text","text":"The gateway limited the query to 100 rows (rule narrow), so the result may be incomplete."}`
	for _, c := range [][4]string{
		{"select a from t limit 900", "select a from t limit 100", `{"content":[{"type":"text","text":"a"} ]}`, `{"content":[{"type":"text","text":"a"},` + notice + `]}`},
		{"select a from t limit 900", "select a from t limit 100", `{"content":[]}`, `{"content":[` + notice + `]}`},
		{"select a from t limit 900", "select a from t limit 100", `{"structuredContent":{}}`, `{"structuredContent":{},"content":[` + notice + `]}`},
		{"select a from t limit 5", "select a from t limit 5", `{"content":[]}`, `{"content":[]}`},
	} {
		call := policytest.NewToolCall(alice, "query", fmt.Sprintf(`{"sql":%q}`, c[0]))
		expectForwarded(t, s, call, fmt.Sprintf(`{"sql":%q}`, c[1]))
		reply := policytest.ParseMessage(`{"jsonrpc":"2.0","id":1,"result":` + c[2] + `}`)
		if err := s.Reply(t.Context(), call, reply); err != nil || !IsEqualJSON(reply.Result.Bytes(), []byte(c[3])) {
			t.Errorf("%s: got %s and the error %v", c[2], reply.Result.Bytes(), err)
		}
	}
	for arguments, expected := range map[string]string{
		`{"sql":"select 'open"}`: "at most 100 rows", `{"sql":1}`: "not a string", `{}`: "is missing", `{"SQL":"select 1"}`: "another letter case",
	} {
		expectForwarded(t, s, policytest.NewToolCall(alice, "query", arguments), expected)
	}
	expectForwarded(t, s, policytest.NewToolCall(alice, "other", `{"sql":"select a from t"}`), `{"sql":"select a from t"}`)
}

func TestTaskResultHasNoticeIfRewriteCanApplyToUser(t *testing.T) {
	s := newStage(t, `rules: {name: cap, action: REWRITE, tools: query, only-roles: analyst, rewrite: {max-rows: 5}}`)
	for user, expected := range map[*chain.User]bool{alice: true, policytest.NewUser("bob"): false} {
		for _, result := range []string{`{"content":[]}`, `{"taskId":"a","result":{"content":[]}}`} {
			reply := policytest.ParseMessage(`{"jsonrpc":"2.0","id":1,"result":` + result + `}`)
			err := s.Reply(t.Context(), policytest.NewCall(user, "tasks/get", `{"taskId":"a"}`), reply)
			if err != nil || strings.Contains(string(reply.Bytes()), "may be incomplete") != expected {
				t.Errorf("%s got %s and the error %v", user.ID, reply.Bytes(), err)
			}
		}
	}
}

func TestShadowRewriteIsOnlyRecorded(t *testing.T) {
	s := newStage(t, `paths: r.rego, shadow-rules: r, rules: [
		{name: trial, action: REWRITE, mode: shadow, rewrite: {arguments: {n: {max: 5}}}},
		{name: live, action: REWRITE, rewrite: {arguments: {m: {value: 1}}}}]`, "r.rego", `package guardian.rules.r
rewrite contains {"argument": "a", "value": 1 / 0} if input.tool == "broken"
rewrite contains {"unknown": 1} if input.tool == "malformed"`)
	for _, c := range [][4]string{
		{"t", "9", "[trial]", "[]"},
		{"t", "1", "[]", "[]"},
		{"t", `"x"`, "[]", "[trial]"},
		{"broken", "1", "[]", "[r]"},
		{"malformed", "1", "[]", "[r]"},
	} {
		call := policytest.NewToolCall(alice, c[0], `{"n":`+c[1]+`}`)
		expectForwarded(t, s, call, `{"m":1,"n":`+c[1]+`}`)
		d := call.Decision
		if fmt.Sprint(d.WouldRewrite) != c[2] || fmt.Sprint(d.WouldDeny) != c[3] || !slices.Equal(d.Rewrites, []string{"live"}) {
			t.Errorf("%v: the decision is %+v", c, d)
		}
	}
}

func TestMalformedRegoRewriteDenies(t *testing.T) {
	for _, change := range []string{
		`"text"`, `{}`, `{"max_rows": 0}`, `{"max_rows": 1.5}`, `{"argument": "a"}`, `{"value": 1}`, `{"argument": [], "value": 1}`,
		`{"argument": "a", "max": "1"}`, `{"argument": "a", "value": 1, "max": 1}`, `{"argument": "a", "max_rows": 1}`,
	} {
		s := newStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\nrewrite contains "+change+` if input.tool == "t"`)
		expectForwarded(t, s, policytest.NewToolCall(alice, "t", `{}`), "a rewrite of the rule r is not like")
	}
}

func TestRewriteThatReadsUnknownLabelsIsRefused(t *testing.T) {
	s := newStage(t, `rules: {name: cap, action: REWRITE, tools: t, labels: pii, rewrite: {arguments: {n: {max: 1}}}}`)
	for tool, isRefused := range map[string]bool{"t": true, "other": false} {
		call := policytest.NewToolCall(alice, tool, `{}`)
		call.Facts.LabelState = chain.LabelsUnknown
		if err := s.Request(t.Context(), call); (err != nil) != isRefused {
			t.Errorf("%s: got the error %v", tool, err)
		}
	}
}

func TestInvalidDataRulesFailAtLoad(t *testing.T) {
	for rule, expected := range map[string]string{
		`action: REWRITE`:                                                "go together",
		`action: DENY, rewrite: {max-rows: 1}`:                           "go together",
		`action: REWRITE, rewrite: {}`:                                   "needs max-rows or arguments",
		`action: REWRITE, rewrite: {arguments: {a: {value: 1, max: 2}}}`: "exactly one of",
		`action: REWRITE, rewrite: {arguments: {"a[0]": {value: 1}}}`:    "is not an argument",
		`action: REWRITE, servers: files, rewrite: {max-rows: 1}`:        "declares an SQL argument",
		`action: REWRITE, tools: export, rewrite: {max-rows: 1}`:         "no declared SQL argument",
		`action: REWRITE, methods: ping, rewrite: {max-rows: 1}`:         "could never rewrite",
		`action: ALLOW, response: {bytes: {above: 1}}`:                   "action: DENY",
		`action: DENY, response: {}`:                                     "response needs",
		`action: DENY, response: {findings: {email: {above: -1}}}`:       "whole number",
		`action: DENY, response: {findings: {emial: {above: 1}}}`:        `"email"`,
		`action: DENY, methods: tools/list, response: {is-error: true}`:  "could never match",
		`action: DENY, claims: {team: []}`:                               "no value",
	} {
		_, err := loadStage(t, "rules: {name: r, "+rule+"}")
		expectErrorText(t, err, "guardian.yaml:6", expected)
	}
	for rego, expected := range map[string]string{
		`rewrite := {"max_rows": 1}`:                                       "must be a set",
		`deny_response if input.response.bytes > 1`:                        "must be a set",
		`deny contains "no" if input.response.bytes > 1`:                   "only deny_response",
		`deny_response contains "no" if input.response.findings.emial > 1`: `"email"`,
		`deny_response contains "no" if input.response.body`:               "input.response.body",
	} {
		_, err := loadStage(t, "paths: r.rego", "r.rego", "package guardian.rules.r\n"+rego)
		expectErrorText(t, err, "r.rego:2", expected)
	}
}
