package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
)

// A rule is a suggested ALLOW rule.
type rule struct {
	name      string
	roles     []string // nil if the rule names its users instead
	userIDs   []string
	server    string
	kind      targetKind
	patterns  []string
	sql       *sqlNames
	arguments []argumentTest
	parent    *grant
	evidence  evidence
	samples   []sampleCall
}

func (g *grant) getIndex() int {
	if g == nil {
		return -1
	}
	return g.index
}

func (l *policyLearner) buildRules() []*rule {
	roleCalls := map[string]int{}
	for _, g := range l.groups {
		roleCalls[g.role] += g.evidence.count
	}
	groups := slices.SortedFunc(maps.Values(l.groups), func(a, b *ruleGroup) int {
		return cmp.Or(cmp.Compare(a.role, b.role), cmp.Compare(a.server, b.server), cmp.Compare(a.kind, b.kind),
			cmp.Compare(a.pattern, b.pattern), cmp.Compare(a.statements, b.statements), a.parent.getIndex()-b.parent.getIndex())
	})
	var all []*rule
	for _, g := range groups {
		if g.unknownSQLCount > 0 {
			l.addReviewItem(g, ReasonUnknown, "", g.unknownSQLCount)
		}
		switch {
		case g.evidence.count == 0:
		case l.isRare(g.evidence.count, roleCalls[g.role]):
			l.addReviewItem(g, ReasonRare, "", g.evidence.count)
		case g.kind == kindTool && g.statements == "" && l.sqlTools[toolKey{g.server, g.pattern}]:
			// No condition matches the absence of SQL, and a rule without one would allow every statement.
			l.addReviewItem(g, ReasonUnknown, "no statement", g.evidence.count)
		case g.kind == kindMethod && !isValidMethodPattern(g.pattern):
			l.addReviewItem(g, ReasonInvalid, "a near miss of a known method", g.evidence.count)
		default:
			r := l.buildRule(g)
			l.reviewGrant(g)
			l.reviewUntrustedDetails(g, r)
			all = append(all, r)
			continue
		}
		if g.untrustedCount > 0 {
			l.addReviewItem(g, ReasonUntrusted, "", g.untrustedCount)
		}
	}
	all = mergeRules(all, func(r *rule) []string { return slices.Concat(r.roles, []string{""}, r.userIDs) })
	all = mergeRules(all, func(r *rule) []string { return slices.Concat(r.patterns, []string{""}, r.userIDs) })
	l.assignNames(all)
	return all
}

func (l *policyLearner) buildRule(g *ruleGroup) *rule {
	r := &rule{server: g.server, kind: g.kind, patterns: []string{g.pattern}, parent: g.parent, samples: g.samples}
	r.evidence.addEvidence(&g.evidence)
	if g.role != "" {
		r.roles = []string{g.role}
	} else { // a rule without roles or users would apply to everyone
		for index, id := range l.userIDs {
			if g.evidence.users.bits.Bit(index) == 1 {
				r.userIDs = append(r.userIDs, id)
			}
		}
		slices.Sort(r.userIDs)
	}
	if g.statements != "" {
		r.sql = l.selectSQLNames(g)
	}
	for _, name := range slices.Sorted(maps.Keys(g.arguments)) {
		if test := l.buildArgumentTest(g, name); test != nil {
			r.arguments = append(r.arguments, *test)
		}
	}
	return r
}

// reviewGrant lists the ways in which the rule for g is wider than its calls or than the current policy.
func (l *policyLearner) reviewGrant(g *ruleGroup) {
	if g.completeCount == 0 && g.kind == kindTool {
		l.addReviewItem(g, ReasonOpen, "the log has no complete arguments", g.evidence.count)
	}
	if g.multiTableCount > 0 && g.statements != "SELECT" {
		l.addReviewItem(g, ReasonOpen, "granted on each table, including those that were only read", g.multiTableCount)
	}
	hasGrants := len(l.grants.all) > 0 || l.cfg.Policy.Paths != nil || l.cfg.Policy.Bundle != nil
	if g.parent == nil && l.grants.isDefaultDeny && hasGrants {
		l.addReviewItem(g, ReasonNew, "", g.evidence.count)
	}
}

func isValidMethodPattern(pattern string) bool {
	rule := config.Rule{Name: "method", Action: config.Allow, Methods: []config.Glob{config.Glob(pattern)}}
	_, err := rules.Validate(&config.Config{Policy: config.Policy{Rules: []config.Rule{rule}}})
	return err == nil
}

// removeForeignTables deletes the tables of g whose schema is the default of another dialect than the server's.
func (l *policyLearner) removeForeignTables(g *ruleGroup) {
	for name, count := range g.tables {
		for _, declared := range l.cfg.Servers[g.server].SQL {
			if (sql.PatternList{Patterns: []string{name}}).FindForeignSchema(sql.Dialect(declared.Dialect)) != "" {
				l.addReviewItem(g, ReasonInvalid, "table "+name+" is in the default schema of another dialect", count)
				delete(g.tables, name)
				break
			}
		}
	}
}

func (l *policyLearner) selectSQLNames(g *ruleGroup) *sqlNames {
	l.removeForeignTables(g)
	selectNames := func(kind detailKind, counts map[string]int) (selected []string) {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			if l.isRare(counts[name], g.completeCount) {
				l.addReviewItem(g, ReasonRare, string(kind)+" "+name, counts[name])
				continue
			}
			selected = append(selected, name)
			if redactedCount := g.redactedNames[kind][name]; l.isRare(counts[name]-redactedCount, g.completeCount) {
				l.addReviewItem(g, ReasonRedacted, string(kind)+" "+name, redactedCount)
			}
		}
		return selected
	}
	columns := maps.Clone(g.columns)
	maps.DeleteFunc(columns, func(name string, _ int) bool {
		table := getTableName(name)
		isCovered := name != table+".*" && !l.isRare(g.columns[table+".*"], g.completeCount)
		return isCovered || l.isRare(g.tables[table], g.completeCount)
	})
	return &sqlNames{
		statements: strings.Split(g.statements, ","), functions: selectNames(detailFunction, g.functions),
		tables: selectNames(detailTable, g.tables), columns: selectNames(detailColumn, columns),
	}
}

// mergeRules joins the rules that have equal conditions and an equal result of getKey. getKey must return the targets
// or the roles, so that a merged rule grants no combination that its parts did not.
func mergeRules(all []*rule, getKey func(*rule) []string) (merged []*rule) {
	byKey := map[string]*rule{}
	for _, r := range all {
		key := fmt.Sprintf("%q %s %s %d %#v %#v", getKey(r), r.server, r.kind, r.parent.getIndex(), r.sql, r.arguments)
		first := byKey[key]
		if first == nil {
			byKey[key], merged = r, append(merged, r)
			continue
		}
		first.roles = slices.Compact(append(first.roles, r.roles...))
		if !slices.Equal(first.patterns, r.patterns) {
			first.patterns = append(first.patterns, r.patterns...)
		}
		first.evidence.addEvidence(&r.evidence)
		first.samples = append(first.samples, r.samples...)
	}
	return merged
}

var nameSeparators = regexp.MustCompile(`[^\pL\pN_]+`)

// maxRuleNameRunes bounds a rule's name, before the suffix that makes it unique.
const maxRuleNameRunes = 60

func (l *policyLearner) assignNames(all []*rule) {
	taken := map[string]bool{}
	for _, existing := range l.cfg.Policy.Rules {
		taken[existing.Name] = true
	}
	for _, r := range all {
		parts := []string{"users", r.server}
		switch {
		case len(r.roles) > 2:
			parts[0] = "shared"
		case len(r.roles) > 0:
			parts[0] = strings.Join(r.roles, "-")
		}
		switch {
		case r.sql != nil:
			parts = append(parts, r.sql.statements...)
		case r.kind != kindTool:
			parts = append(parts, string(r.kind))
		case len(r.patterns) == 1:
			parts = append(parts, r.patterns[0])
		}
		slug := nameSeparators.ReplaceAllString(strings.ToLower(strings.Join(parts, "-")), "-")
		base := strings.Trim(fmt.Sprintf("%.*s", maxRuleNameRunes, slug), "-")
		r.name = base
		for suffix := 2; taken[r.name] || rules.IsReservedName(r.name); suffix++ {
			r.name = fmt.Sprintf("%s-%d", base, suffix)
		}
		taken[r.name] = true
	}
}
