package rules

import (
	"slices"
	"strings"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/operation"
	"mcp-guardian/internal/policy/sql"
)

// The versions of Settings and of the queries that package guardian must support. A policy is written with the lowest
// version that has its features, and a gateway refuses a version above its FormatVersion.
const (
	operationsFormat = 2 // added Keyword.Operation
	DataRulesFormat  = 3 // added rewrites and response rules
	FormatVersion    = DataRulesFormat
)

// Settings is data.guardian.settings: the policy configuration other than rules. The gateway computes facts from
// Settings and not from its configuration, so a compiled bundle gives the same verdicts on every gateway.
type Settings struct {
	Format        int                      `json:"format"`
	DefaultAction config.DefaultAction     `json:"default_action"`
	Mode          config.Mode              `json:"mode"`
	ShadowRules   []string                 `json:"shadow_rules"`
	Keywords      []Keyword                `json:"keywords"`
	SQL           map[string][]SQLArgument `json:"sql"` // by server
}

// IsShadowRule reports whether a rule that is written in Rego is in shadow mode.
func (s *Settings) IsShadowRule(rule string) bool {
	return s.Mode == config.Shadow || slices.Contains(s.ShadowRules, rule)
}

// A Keyword defines one search. If it matches, its Name is added to input.keywords.
type Keyword struct {
	Text      string   `json:"text"`
	Substring bool     `json:"substring,omitempty"`
	Argument  []string `json:"argument,omitempty"`

	Operation operation.Kind `json:"operation,omitempty"`
}

// Name returns what input.keywords holds if k is found: "drop", or for a
// narrower or wider search "drop (in sql)", "drop (substring)" and "rm -r (shell)".
func (k Keyword) Name() string {
	var how []string
	if k.Substring {
		how = append(how, "substring")
	}
	if k.Operation != "" {
		how = append(how, string(k.Operation))
	}
	if k.Argument != nil {
		how = append(how, "in", config.ArgumentPath(k.Argument).String())
	}
	if how == nil {
		return k.Text
	}
	return k.Text + " (" + strings.Join(how, " ") + ")"
}

// A SQLArgument declares the argument in which tools receive SQL.
type SQLArgument struct {
	Tools    []config.Glob `json:"tools,omitempty"`
	Argument []string      `json:"argument"`
	Dialect  sql.Dialect   `json:"dialect"`
}

// NewSettings returns the settings of a configuration.
func NewSettings(cfg *config.Config) Settings {
	p := &cfg.Policy
	s := Settings{
		Format: 1, DefaultAction: p.DefaultAction, Mode: p.Mode,
		ShadowRules: append([]string{}, p.ShadowRules...), Keywords: []Keyword{}, SQL: map[string][]SQLArgument{},
	}
	for _, text := range p.Keywords {
		s.Keywords = append(s.Keywords, Keyword{Text: text})
	}
	for i := range p.Rules {
		s.Keywords = append(s.Keywords, listKeywords(&p.Rules[i])...)
		if p.Rules[i].Match.IsOperation() {
			s.Format = operationsFormat
		}
	}
	slices.SortStableFunc(s.Keywords, func(a, b Keyword) int { return strings.Compare(a.Name(), b.Name()) })
	s.Keywords = slices.CompactFunc(s.Keywords, func(a, b Keyword) bool { return a.Text == b.Text && a.Name() == b.Name() })
	for id, server := range cfg.Servers {
		for _, a := range server.SQL {
			s.SQL[id] = append(s.SQL[id], SQLArgument{a.Tools, a.Argument, sql.Dialect(a.Dialect)})
		}
	}
	return s
}

func listKeywords(rule *config.Rule) []Keyword {
	arguments := rule.InArguments
	if arguments == nil {
		arguments = []config.ArgumentPath{nil}
	}
	var kind operation.Kind
	if rule.Match.IsOperation() {
		kind = operation.Kind(rule.Match)
	}
	var all []Keyword
	for _, text := range rule.Keywords {
		for _, argument := range arguments {
			all = append(all, Keyword{text, rule.Match == config.Substring, argument, kind})
		}
	}
	return all
}
