package policytest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

type jsonObject = map[string]any

// injectionStrings would become Rego code, comments or annotations if they were not escaped.
var injectionStrings = []string{`a"b`, "x\ny", `"} allow := true #`, "\n# METADATA\n# x: [", "`$\"{input}\"`", `b\u0041\`, "%s\u2028\ufeff\x01𝒳z"}

// DrawElement draws one element of from.
func DrawElement[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "one") }

func drawElements[T any](t *rapid.T, least int, from ...T) []T {
	return rapid.SliceOfN(rapid.SampledFrom(from), least, 3).Draw(t, "some")
}

func drawRule(t *rapid.T, i int) jsonObject {
	rule := jsonObject{"name": fmt.Sprint(DrawElement(t, injectionStrings...), i), "action": DrawElement(t, "ALLOW", "DENY", "APPROVE", "LIMIT"), "description": DrawElement(t, injectionStrings...) + "."}
	if rule["action"] == "LIMIT" {
		rule["limit"] = jsonObject{"calls": 1 + i, "per": "1500ms", "by": drawElements(t, 0, "user", "server", "tool")}
	}
	for _, key := range drawElements(t, 0, "mode", "servers", "methods", "tools", "tools", "users", "roles", "keywords", "keywords", "arguments", "arguments", "sql", "findings", "labels", "pin") {
		switch key {
		case "mode":
			rule[key] = DrawElement(t, "shadow", "enforce")
		case "servers":
			rule[key] = drawElements(t, 1, "db", "d*", "*s")
		case "methods":
			rule[key] = append(drawElements(t, 0, "ping", "*/list", "prompts/*"), DrawElement(t, "tools/call", "tools/*"))
		case "tools":
			rule[key] = drawElements(t, 1, "query", "get_*", "*_file", "g?t_*e", "*", `a"b`, `x\*`)
		case "users":
			rule[key] = drawElements(t, 1, "alice", "*@example.com", "x\ny")
		case "roles", "labels":
			if key == "roles" && rule["roles"] == nil && rule["only-roles"] == nil && rule["exempt-roles"] == nil {
				rule[DrawElement(t, "roles", "only-roles", "exempt-roles")] = drawElements(t, 1, injectionStrings[:3]...)
			} else {
				rule["labels"] = drawElements(t, 1, "pii", "secrets", "iban")
			}
		case "pin":
			rule[key] = drawElements(t, 1, "locked", "changed", "new")
		case "keywords":
			rule[key], rule["match"] = drawElements(t, 1, "drop", "file", injectionStrings[0], injectionStrings[2], injectionStrings[4]), DrawElement(t, "word", "substring")
			if DrawElement(t, false, true) {
				rule["in-arguments"] = drawElements(t, 1, "a", "b")
			}
		case "arguments":
			test := jsonObject{"path": drawElements(t, 1, "a", "b", "a.c")}
			for _, part := range drawElements(t, 1, jsonObject{"equals": []any{"drop", 5}}, jsonObject{"not-equals": true}, jsonObject{"regex": []string{`^a"`, "op$"}},
				jsonObject{"not-regex": "^/"}, jsonObject{"min": 1}, jsonObject{"max": 5}, jsonObject{"above": 1}, jsonObject{"below": 5.5}, jsonObject{"inside": "/srv/"}, jsonObject{"outside": []string{"/srv", "/tmp"}})[:1] {
				maps.Copy(test, part)
			}
			if DrawElement(t, false, false, true) {
				test["max"] = 5
			}
			rule[key] = test
		case "sql":
			rule[key] = DrawElement(t, jsonObject{"statements": "select"}, jsonObject{"not-statements": []string{"SELECT", "SHOW"}}, jsonObject{"functions": "pg_*"},
				jsonObject{"statements": []string{"SELECT", "DROP"}, "not-functions": []string{"now", "PG_SLEEP"}})
		case "findings":
			rule[key] = drawElements(t, 1, "email", "jwt")
		}
	}
	return rule
}

// formatFlowYAML formats value as flow-style YAML, which accepts Go's string escapes.
func formatFlowYAML(value any) string {
	var items []string
	switch v := value.(type) {
	case string:
		return strconv.QuoteToASCII(config.EscapeVariables(v))
	case jsonObject:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			items = append(items, key+": "+formatFlowYAML(v[key]))
		}
		return "{" + strings.Join(items, ", ") + "}"
	case []string:
		for _, item := range v {
			items = append(items, formatFlowYAML(item))
		}
	case []any:
		for _, item := range v {
			items = append(items, formatFlowYAML(item))
		}
	default:
		return fmt.Sprint(v)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// DrawPolicy draws a policy section with up to four rules, in the form that ParseConfig takes.
func DrawPolicy(t *rapid.T) string {
	rules := []any{}
	for i := range rapid.IntRange(0, 4).Draw(t, "rules") {
		rules = append(rules, drawRule(t, i))
	}
	return fmt.Sprintf("default-action: %s, mode: %s, rules: %s", DrawElement(t, "ALLOW", "DENY"), DrawElement(t, "enforce", "enforce", "shadow"), formatFlowYAML(rules))
}

// A GeneratedCall is a random call with its decoded tool name and arguments.
type GeneratedCall struct {
	*chain.Call
	Tool      string
	Arguments jsonObject
}

var toolNames = []string{"query", "query", "get_file", "get_one", "put_file", `a"b`, "x*", "xy", "drop"}

// DrawCall draws a call whose values overlap with the conditions that DrawPolicy generates.
func DrawCall(t *rapid.T) GeneratedCall {
	value := func() any {
		return DrawElement[any](t, "drop", "dropdown", "a drop", injectionStrings[0], injectionStrings[2], injectionStrings[4], "/srv/a", "/srv/../tmp/x", "/etc", "srv", 0.0, 1.0, 5.0, 6.0, true, false, nil, jsonObject{})
	}
	arguments := jsonObject{}
	for _, key := range drawElements(t, 0, "a", "a", "a", "b", "b", "A") {
		arguments[key] = DrawElement(t, value(), value(), any([]any{}), any([]any{value(), value()}), any(jsonObject{"c": value()}), any([]any{jsonObject{"c": value()}, jsonObject{DrawElement(t, "c", "C", "d"): value()}}))
	}
	if key := DrawElement(t, "sql", "sql", "sql", "SQL", ""); key != "" {
		arguments[key] = DrawElement[any](t, "SELECT 1", "SELECT now()", "SELECT pg_sleep(1), max(1)", "SELECT 1; DROP TABLE t", "SHOW x", "SELECT '", "", 1.0)
	}
	u := NewUser(DrawElement(t, "alice", "bob@example.com", "x\ny"), drawElements(t, 0, injectionStrings[:4]...)...)
	encoded, _ := json.Marshal(arguments)
	c := GeneratedCall{Tool: DrawElement(t, toolNames...), Arguments: arguments}
	c.Call = NewToolCall(u, c.Tool, string(encoded))
	if DrawElement(t, true, false, false, false, false) {
		c = GeneratedCall{Call: NewCall(u, DrawElement(t, "ping", "tools/list", "vendor/x"), "{}"), Arguments: jsonObject{}}
	}
	c.Server, c.Facts.Labels = DrawElement(t, "db", "db", "files"), drawElements(t, 0, "pii", "secrets", "iban", "jwt")
	c.Facts.LabelState = chain.LabelsKnown
	if c.Tool != "" {
		c.Facts.Pin = DrawElement(t, "", "", "", chain.PinLocked, chain.PinLocked, chain.PinNew)
	}
	for _, detector := range drawElements(t, 0, "email", "jwt", "iban") {
		c.Scan.Request = append(c.Scan.Request, chain.Finding{Detector: detector, Count: 1})
	}
	return c
}
