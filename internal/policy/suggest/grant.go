package suggest

import (
	"regexp"
	"slices"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
)

// An UnusedGrant is an existing ALLOW rule, or an item of one, that matches no successful call in the log.
type UnusedGrant struct {
	Rule string `json:"rule"`
	Key  string `json:"key,omitempty"` // "" if the whole rule is unused
	Item string `json:"item,omitempty"`
}

// A grant is an existing ALLOW rule. The suggested rules that replace it inherit the conditions that learning does
// not evaluate, such as claims, so they are never wider than it. The nil grant is default-action ALLOW.
type grant struct {
	rule      *config.Rule
	index     int // in policy.rules
	isUsed    bool
	usedItems map[UnusedGrant]bool
	regexes   map[regexKey]*regexp.Regexp
}

type regexKey struct {
	pattern               config.Glob
	isColumns, isExcluded bool
}

type grantList struct {
	all           []*grant
	isDefaultDeny bool
	isEnforced    bool // false in shadow mode and with observe-only
}

func newGrantList(cfg *config.Config) *grantList {
	list := &grantList{
		isDefaultDeny: cfg.Policy.DefaultAction == config.DefaultAction(config.Deny),
		isEnforced:    cfg.Policy.Mode != config.Shadow && !cfg.ObserveOnly,
	}
	for i := range cfg.Policy.Rules {
		if rule := &cfg.Policy.Rules[i]; rule.Action == config.Allow {
			list.all = append(list.all, &grant{
				rule: rule, index: i, usedItems: map[UnusedGrant]bool{}, regexes: map[regexKey]*regexp.Regexp{},
			})
		}
	}
	return list
}

// matchCall marks the grants that match c as used, and returns those under which c is learned.
func (l *grantList) matchCall(c *observedCall) []*grant {
	var matching []*grant
	for _, g := range l.all {
		if g.matchesCall(c) {
			g.markUsed(c)
			if g.rule.Mode != config.Shadow {
				matching = append(matching, g)
			}
		}
	}
	if !l.isDefaultDeny || !l.isEnforced && matching == nil {
		return []*grant{nil}
	}
	if i := slices.IndexFunc(matching, (*grant).isFullyEvaluated); i >= 0 {
		return matching[i : i+1]
	}
	return matching
}

// inheritedKeys are the keys that a suggested rule copies from its grant.
var inheritedKeys = []string{
	"methods", "users", "exempt-roles", "claims", "clients", "keywords", "match", "in-arguments", "arguments",
	"findings", "labels", "pin",
}

// isFullyEvaluated reports whether matchesCall tests every condition of g.
func (g *grant) isFullyEvaluated() bool {
	return !slices.ContainsFunc([]string{"claims", "keywords", "arguments", "findings", "labels", "pin"}, g.rule.Has)
}

// filterRoles returns those of roles that g is granted to.
func (g *grant) filterRoles(roles []string) []string {
	if g == nil || g.rule.OnlyRoles == nil {
		return roles
	}
	return slices.DeleteFunc(slices.Clone(roles), func(role string) bool { return !slices.Contains(g.rule.OnlyRoles, role) })
}

func (g *grant) getTargetPatterns() (targetKind, []config.Glob) {
	switch {
	case g.rule.Prompts != nil:
		return kindPrompt, g.rule.Prompts
	case g.rule.Resources != nil:
		return kindResource, g.rule.Resources
	}
	return kindTool, g.rule.Tools
}

func (g *grant) matchesCall(c *observedCall) bool {
	matches := func(patterns []config.Glob, name string) bool {
		return patterns == nil || rules.MatchesAnyPattern(patterns, name)
	}
	r := g.rule
	kind, targets := g.getTargetPatterns()
	return matches(r.Servers, c.server) && matches(r.Methods, c.method) &&
		(targets == nil || kind == c.kind) && matches(targets, c.target) &&
		matches(r.Users, c.userID) && matches(r.Clients, c.clientID) &&
		(r.OnlyRoles == nil || len(g.filterRoles(c.roles)) > 0) &&
		!slices.ContainsFunc(c.roles, func(role string) bool { return slices.Contains(r.ExemptRoles, role) }) &&
		(r.SQL == nil || c.hasUnknownSQL || c.sql != nil && g.matchesSQL(c.sql))
}

func (g *grant) matchesSQL(names *sqlNames) bool {
	test := g.rule.SQL
	for _, kind := range names.statements {
		if test.Statements != nil && !slices.Contains(test.Statements, kind) || slices.Contains(test.NotStatements, kind) {
			return false
		}
	}
	for _, name := range names.functions {
		if test.Functions != nil && !rules.MatchesAnyPattern(test.Functions, name) ||
			rules.MatchesAnyPattern(test.NotFunctions, name) {
			return false
		}
	}
	return g.allowsNames(names.tables, test.Tables, test.NotTables, false) &&
		g.allowsNames(names.columns, test.Columns, test.NotColumns, true)
}

func (g *grant) allowsNames(names []string, included, excluded []config.Glob, isColumns bool) bool {
	for _, name := range names {
		isIncluded := func(p config.Glob) bool { return g.getRegex(regexKey{p, isColumns, false}).MatchString(name) }
		isExcluded := func(p config.Glob) bool { return g.getRegex(regexKey{p, isColumns, true}).MatchString(name) }
		if included != nil && !slices.ContainsFunc(included, isIncluded) || slices.ContainsFunc(excluded, isExcluded) {
			return false
		}
	}
	return true
}

func (g *grant) getRegex(key regexKey) *regexp.Regexp {
	if g.regexes[key] == nil {
		list := sql.PatternList{Patterns: []string{string(key.pattern)}, IsColumns: key.isColumns}
		source := list.BuildCertainRegex()
		if key.isExcluded {
			source = list.BuildPossibleRegex()
		}
		g.regexes[key] = regexp.MustCompile(source)
	}
	return g.regexes[key]
}

// visitItems calls visit with each role, server, target, statement kind and table of g, and a function that reports
// whether a call uses that item.
func (g *grant) visitItems(visit func(item UnusedGrant, isUsedBy func(*observedCall) bool)) {
	name := g.rule.Name
	for _, role := range g.rule.OnlyRoles {
		visit(UnusedGrant{name, "only-roles", role}, func(c *observedCall) bool { return slices.Contains(c.roles, role) })
	}
	for i, pattern := range g.rule.Servers {
		visit(UnusedGrant{name, "servers", string(pattern)}, func(c *observedCall) bool {
			return rules.MatchesAnyPattern(g.rule.Servers[i:i+1], c.server)
		})
	}
	kind, targets := g.getTargetPatterns()
	for i, pattern := range targets {
		visit(UnusedGrant{name, string(kind), string(pattern)}, func(c *observedCall) bool {
			return rules.MatchesAnyPattern(targets[i:i+1], c.target)
		})
	}
	if g.rule.SQL == nil {
		return
	}
	for _, statement := range g.rule.SQL.Statements {
		visit(UnusedGrant{name, "statements", statement}, func(c *observedCall) bool {
			return c.sql != nil && slices.Contains(c.sql.statements, statement)
		})
	}
	for _, pattern := range g.rule.SQL.Tables {
		visit(UnusedGrant{name, "tables", string(pattern)}, func(c *observedCall) bool {
			return c.sql != nil && slices.ContainsFunc(c.sql.tables, g.getRegex(regexKey{pattern: pattern}).MatchString)
		})
	}
}

func (g *grant) markUsed(c *observedCall) {
	g.isUsed = true
	g.visitItems(func(item UnusedGrant, isUsedBy func(*observedCall) bool) {
		if !g.usedItems[item] && isUsedBy(c) {
			g.usedItems[item] = true
		}
	})
}

func (l *grantList) listUnusedGrants() []UnusedGrant {
	unused := []UnusedGrant{}
	for _, g := range l.all {
		if !g.isUsed {
			unused = append(unused, UnusedGrant{Rule: g.rule.Name})
			continue
		}
		g.visitItems(func(item UnusedGrant, _ func(*observedCall) bool) {
			if !g.usedItems[item] {
				unused = append(unused, item)
			}
		})
	}
	return unused
}
