package rules

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/gobwas/glob"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/keyword"
	"mcp-guardian/internal/policy/operation"
	"mcp-guardian/internal/protocol/mcp"
)

// The names of the built-in rules.
const (
	DefaultRule = "default-action"
	ErrorRule   = "policy-error"
	PinRule     = "pinned-tools"
)

// IsReservedName reports whether name belongs to a built-in rule.
func IsReservedName(name string) bool {
	return name == DefaultRule || name == ErrorRule || name == PinRule
}

// Validate returns an error for the YAML rules of cfg that are invalid or can never match, and warnings for likely
// mistakes.
func Validate(cfg *config.Config) (warnings []string, err error) {
	c := ruleValidator{cfg: cfg, servers: cfg.ServerIDs(), methods: append(mcp.ListControlMethods(),
		mcp.CallTool, mcp.GetPrompt, mcp.ReadResource, mcp.Subscribe, mcp.Listen, mcp.Unsubscribe, mcp.Complete,
		mcp.GetSkill, mcp.ReadDirectory, mcp.SubscribeEvents)}
	c.checkKeywords(cfg.Policy.At("keywords"), cfg.Policy.Keywords)
	for i := range cfg.Policy.Rules {
		c.checkRule(&cfg.Policy.Rules[i])
	}
	keywords := NewSettings(cfg).Keywords
	for i := 1; i < len(keywords); i++ {
		if name := keywords[i].Name(); name == keywords[i-1].Name() {
			c.addError(cfg.Policy.At("rules"), "%q names two different searches in input.keywords; "+
				"reword the keyword that has the parentheses", name)
		}
	}
	return c.warnings, c.errors.Join()
}

type ruleValidator struct {
	cfg      *config.Config
	servers  []string
	methods  []string
	warnings []string
	errors   config.ErrorList
}

func (c *ruleValidator) addError(position config.Pos, format string, args ...any) {
	c.errors.Add(position.Errorf(format, args...))
}

func (c *ruleValidator) addWarning(position config.Pos, format string, args ...any) {
	c.warnings = append(c.warnings, position.Errorf(format, args...).Error())
}

func (c *ruleValidator) checkRule(rule *config.Rule) {
	if IsReservedName(rule.Name) {
		c.addError(rule.At("name"), "the rule name %q is reserved for a built-in rule; choose another", rule.Name)
	}
	c.checkNames(rule.At("methods"), "method", rule.Methods, c.methods)
	c.checkNames(rule.At("servers"), "server", rule.Servers, c.servers)
	c.checkKeywords(rule.At("keywords"), rule.Keywords)
	c.checkOperations(rule)
	c.checkDataRule(rule)
	if rule.Tools != nil && rule.Methods != nil && !MatchesAnyPattern(rule.Methods, mcp.CallTool) {
		c.addError(rule.At("methods"), "only tools/call names a tool, so this rule could never match; "+
			"remove methods. Denied tools are removed from tools/list automatically")
	}
	if rule.SQL != nil {
		c.checkSQL(rule)
	}
	for _, test := range rule.Arguments {
		admitting := test.NotRegex
		if rule.Action == config.Allow {
			admitting = test.Regex
		}
		if slices.ContainsFunc(admitting, func(re string) bool { return !strings.Contains(re, "^") && !strings.Contains(re, "$") }) {
			c.addWarning(test.Pos, "without ^ and $, this regex allows any value that contains a match")
		}
	}
	switch {
	case rule.Action != config.Allow:
		if len(c.cfg.Auth.OIDC) == 0 && len(c.cfg.Servers) > 0 &&
			(rule.OnlyRoles != nil || rule.Claims != nil || rule.Users != nil && !MatchesAnyPattern(rule.Users, "anonymous")) {
			c.addWarning(rule.Pos, "without auth.oidc every caller is \"anonymous\" and has no roles, "+
				"so the rule %q matches no caller", rule.Name)
		}
	case c.cfg.Policy.DefaultAction != config.DefaultAction(config.Deny):
		c.addWarning(rule.Pos, "the ALLOW rule %q has no effect while default-action is ALLOW, and it overrides no DENY", rule.Name)
	case rule.Mode == config.Shadow:
		c.addWarning(rule.Pos, "the ALLOW rule %q allows no request while it is in shadow mode", rule.Name)
	case rule.Keywords != nil:
		c.addWarning(rule.At("keywords"), "a caller can add a keyword to any request, so keywords do not restrict an ALLOW rule")
	}
}

// checkNames reports each pattern that matches no name in known: as an error if its edit distance to one suggests a
// typo, and otherwise as a warning.
func (c *ruleValidator) checkNames(position config.Pos, noun string, patterns []config.Glob, known []string) {
	for _, pattern := range patterns {
		compiled := glob.MustCompile(string(pattern))
		if len(known) == 0 || slices.ContainsFunc(known, compiled.Match) {
			continue
		}
		near := func(name string) bool {
			return levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(string(pattern))) <= min(2, len(name)/4)
		}
		if i := slices.IndexFunc(known, near); i >= 0 {
			c.addError(position, "there is no %s %q; did you mean %q?", noun, pattern, known[i])
		} else {
			c.addWarning(position, "%q matches no known %s", pattern, noun)
		}
	}
}

func (c *ruleValidator) checkKeywords(position config.Pos, texts []string) {
	for _, text := range texts {
		if err := keyword.Validate(text); err != nil {
			c.addError(position, "%v", err)
		}
	}
}

func (c *ruleValidator) checkOperations(rule *config.Rule) {
	if !rule.Match.IsOperation() {
		return
	}
	for _, text := range rule.Keywords {
		if err := new(operation.Matcher).AddKeyword(text, text, operation.Kind(rule.Match)); err != nil {
			c.addError(rule.At("keywords"), "%v", err)
		}
	}
}

// MatchesAnyPattern reports whether one of the patterns matches a name.
func MatchesAnyPattern(patterns []config.Glob, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern config.Glob) bool {
		prefix, rest := splitGlob(pattern)
		return name == prefix && rest == "" || rest != "" && glob.MustCompile(string(pattern)).Match(name)
	})
}
