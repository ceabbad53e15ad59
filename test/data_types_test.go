package test

import (
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

const limitsData = `limits:
  export: "1000"
  rows: 1000
  size: 10 MB
  unset:
  by_role: {analyst: 100, support: "50"}
  tiers: [{max: "5"}]
freeze: {until: "2027-03-01", enabled: "true", prefix: 7, tools: [export], user: 1042}
`

// checkRuleBody runs "check --offline" on a deny rule with the given body, on line 5, and limitsData.
func checkRuleBody(t *testing.T, body string) h.CommandResult {
	t.Helper()
	directory := t.TempDir()
	h.WriteFile(t, directory, "policies/data.yaml", limitsData)
	h.WriteFile(t, directory, "policies/exports.rego", "package guardian.rules.exports\nimport data.limits\n"+
		"export_limit := limits.export\ndeny contains \"too large\" if {\n\t"+body+"\n}\n")
	return runOfflineCheck(t, directory, h.FormatConfig("servers: {db: {url: 'http://localhost:1'}}\npolicy: {paths: policies}"))
}

func TestDataValueOfTheWrongTypeFailsAtLoad(t *testing.T) {
	t.Parallel()
	const export = `data.limits.export is the string "1000"`
	for _, c := range []struct{ body, expected string }{
		{"input.arguments.limit > data.limits.export", export + ", so > would order the operands by type"},
		{"limits.export <= input.arguments.limit", export},
		{"input.arguments.limit > export_limit", export},
		{"all_limits := data.limits; input.arguments.limit > all_limits.export", export},
		{`input.arguments.limit > object.get(data.limits, "export", 0)`, export},
		{"is_number(input.arguments.limit); input.arguments.limit > limits.export", export},
		{"count(input.arguments.ids) == limits.export", export + ", and = compares it with a number"},
		{"input.arguments.limit > limits.export * 2", export + ", and operand 1 of * must be number"},
		{"input.arguments.size > limits.size", `data.limits.size is the string "10 MB"`},
		{"input.arguments.limit > limits.unset", "data.limits.unset is null"},
		{"some role in input.user.roles; input.arguments.limit > limits.by_role[role]", `data.limits.by_role[_] is the string "50"`},
		{"every tier in limits.tiers { input.arguments.limit > tier.max }", `data.limits.tiers[_].max is the string "5"`},
		{"time.now_ns() < data.freeze.until", `data.freeze.until is the string "2027-03-01"`},
		{"data.freeze.enabled == true", `data.freeze.enabled is the string "true"`},
		{"input.user.id == data.freeze.user", "data.freeze.user is the number 1042"},
		{"startswith(input.tool, data.freeze.prefix)", "data.freeze.prefix is the number 7"},
		{`input.arguments.limit > "1000"`, `an operand is the string "1000"`},
	} {
		result := checkRuleBody(t, c.body)
		if result.Code != 2 || !strings.Contains(result.Stderr, "exports.rego:5: "+c.expected) {
			t.Errorf("%s: got %+v, expected %q", c.body, result, c.expected)
		}
	}
}

func TestDataValueOfTheRightTypeLoads(t *testing.T) {
	t.Parallel()
	body := strings.Join([]string{
		"input.arguments.limit > limits.rows + 1",
		"input.arguments.limit > to_number(limits.export)",
		"input.arguments.limit > limits.by_role.analyst",
		"input.arguments.date < data.freeze.until",
		"input.arguments.code == limits.export",
		"is_string(input.arguments.version); input.arguments.version < limits.export",
		"input.tool in data.freeze.tools; count(data.freeze.tools) > 0",
		"limits.unset != 5",
		"some key; startswith(input.tool, data.freeze[key])",
	}, "\n\t")
	if result := checkRuleBody(t, body); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
}
