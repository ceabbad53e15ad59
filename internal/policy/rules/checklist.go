package rules

import (
	"maps"
	"slices"
	"strings"

	"mcp-guardian/internal/config"
)

// A Checklist is a YAML rule split into conditions that can be evaluated separately, to explain why it does not match.
// It has no effect on a decision. The JSON keys are part of the output of "policy compile".
type Checklist struct {
	Rule       string        `json:"rule"`
	Action     config.Action `json:"action"`
	IsShadow   bool          `json:"shadow,omitempty"`
	Conditions []Condition   `json:"conditions"` // in the order of conditionKeys
}

// A Condition is one test of a rule.
type Condition struct {
	Key     string   `json:"key"`     // the YAML key, one of conditionKeys
	Queries []string `json:"queries"` // Rego in package guardian; the condition holds if one of them is true

	// Requirement is an English clause that is true if the condition holds.
	Requirement string `json:"requirement,omitempty"`
	// Field is the key of input, or of input.sql if Key starts with "sql.", whose value the condition tests.
	Field string `json:"field,omitempty"`
	// Pattern is the element of not-columns that the condition tests.
	Pattern string `json:"pattern,omitempty"`
}

// conditionKeys orders conditions from general to specific: the caller, the target, then the request's content.
var conditionKeys = []string{
	"users", "only-roles", "exempt-roles", "claims", "clients",
	"servers", "methods", "tools", "prompts", "resources",
	"pin", "labels", "findings", "keywords", "arguments",
	"sql", "sql.statements", "sql.tables", "sql.functions", "sql.columns", "response",
}

// Rank returns the index of c.Key in conditionKeys. A rule whose first failed condition has a higher rank is nearer to
// matching.
func (c *Condition) Rank() int { return slices.Index(conditionKeys, c.Key) }

// IsAboutCaller reports whether c selects the users that its rule applies to.
func (c *Condition) IsAboutCaller() bool { return c.Rank() < slices.Index(conditionKeys, "servers") }

// ListChecklists returns the checklist of each rule of p.
func ListChecklists(p *config.Policy) []Checklist {
	all := make([]Checklist, len(p.Rules))
	for i := range p.Rules {
		rule := &p.Rules[i]
		b := checklistBuilder{rule: rule}
		b.addCallerConditions()
		b.addRequestConditions()
		b.addSQLConditions()
		b.addCondition(Condition{Key: "response"}, config.Rule{Response: rule.Response})
		all[i] = Checklist{rule.Name, rule.Action, rule.Mode == config.Shadow, b.conditions}
	}
	return all
}

type checklistBuilder struct {
	rule       *config.Rule
	conditions []Condition
}

// addCondition completes c from part, which has one key of b.rule, and adds it. It does nothing if that key is unset.
func (b *checklistBuilder) addCondition(c Condition, part config.Rule) {
	part.Action = config.Deny
	if b.rule.Action == config.Allow {
		part.Action = config.Allow
	}
	for _, body := range buildBodies(&part) {
		if len(body) == 0 {
			return
		}
		c.Queries = append(c.Queries, strings.Join(body, "\n"))
	}
	if c.Requirement == "" {
		c.Requirement = strings.Join(describeConditions(&part), ", and ")
	}
	b.conditions = append(b.conditions, c)
}

func (b *checklistBuilder) addCallerConditions() {
	r := b.rule
	users := formatQuotedAlternatives("the user is ", r.Users, "")
	b.addCondition(Condition{Key: "users", Requirement: users}, config.Rule{Users: r.Users})
	b.addCondition(Condition{Key: "only-roles"}, config.Rule{OnlyRoles: r.OnlyRoles})
	exempt := formatQuotedAlternatives("the user does not have the role ", r.ExemptRoles, "")
	b.addCondition(Condition{Key: "exempt-roles", Requirement: exempt}, config.Rule{ExemptRoles: r.ExemptRoles})
	for _, name := range slices.Sorted(maps.Keys(r.Claims)) {
		b.addCondition(Condition{Key: "claims"}, config.Rule{Claims: map[string][]string{name: r.Claims[name]}})
	}
	b.addCondition(Condition{Key: "clients"}, config.Rule{Clients: r.Clients})
}

func (b *checklistBuilder) addRequestConditions() {
	r := b.rule
	addTarget := func(field string, patterns []config.Glob, part config.Rule) {
		requirement := formatQuotedAlternatives("the "+field+" is ", patterns, "")
		b.addCondition(Condition{Key: field + "s", Field: field, Requirement: requirement}, part)
	}
	addMethodTest := func(test ruleBody, requirement string) {
		if test != nil {
			b.conditions = append(b.conditions, Condition{Key: "methods", Queries: test, Requirement: requirement})
		}
	}
	addTarget("server", r.Servers, config.Rule{Servers: r.Servers})
	addTarget("method", r.Methods, config.Rule{Methods: r.Methods})
	addMethodTest(buildControlMethodTest(r), "the method is not a control method")
	addMethodTest(buildRewritableTest(r), formatAlternatives("the method is ", rewritableMethods, ""))
	addTarget("tool", r.Tools, config.Rule{Tools: r.Tools})
	addTarget("prompt", r.Prompts, config.Rule{Prompts: r.Prompts})
	addTarget("resource", r.Resources, config.Rule{Resources: r.Resources})
	b.addCondition(Condition{Key: "pin"}, config.Rule{Pin: r.Pin})
	b.addCondition(Condition{Key: "labels"}, config.Rule{Labels: r.Labels})
	b.addCondition(Condition{Key: "findings"}, config.Rule{Findings: r.Findings})
	b.addCondition(Condition{Key: "keywords"}, config.Rule{Keywords: r.Keywords, Match: r.Match, InArguments: r.InArguments})
	for i := range r.Arguments {
		b.addCondition(Condition{Key: "arguments"}, config.Rule{Arguments: r.Arguments[i : i+1]})
	}
}

// addSQLConditions splits the sql of an ALLOW rule by list. That of another rule stays whole, because one element
// must pass both of its list's tests.
func (b *checklistBuilder) addSQLConditions() {
	test := b.rule.SQL
	if test == nil || b.rule.Action != config.Allow {
		b.addCondition(Condition{Key: "sql"}, config.Rule{SQL: test})
		return
	}
	const readable = "the request has SQL that the gateway can parse"
	b.addCondition(Condition{Key: "sql", Requirement: readable}, config.Rule{SQL: &config.SQLCondition{}})
	addList := func(field, pattern string, isSet bool, part config.SQLCondition) {
		if isSet {
			b.addCondition(Condition{Key: "sql." + field, Field: field, Pattern: pattern}, config.Rule{SQL: &part})
		}
	}
	addList("statements", "", test.Statements != nil || test.NotStatements != nil,
		config.SQLCondition{Statements: test.Statements, NotStatements: test.NotStatements})
	addList("tables", "", test.Tables != nil || test.NotTables != nil,
		config.SQLCondition{Tables: test.Tables, NotTables: test.NotTables})
	addList("functions", "", test.Functions != nil || test.NotFunctions != nil,
		config.SQLCondition{Functions: test.Functions, NotFunctions: test.NotFunctions})
	for _, pattern := range test.NotColumns {
		addList("columns", string(pattern), true, config.SQLCondition{NotColumns: []config.Glob{pattern}})
	}
	addList("columns", "", test.Columns != nil, config.SQLCondition{Columns: test.Columns})
}
