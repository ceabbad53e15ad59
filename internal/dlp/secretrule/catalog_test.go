package secretrule

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCatalogHasAtLeast250Rules(t *testing.T) {
	ids := map[string]bool{}
	for _, rule := range GetCatalog().rules {
		if ids[rule.ID] || len(rule.keywords) == 0 {
			t.Errorf("rule %q is a duplicate or has no keywords", rule.ID)
		}
		ids[rule.ID] = true
	}
	if t.Log(len(ids), "rules"); len(ids) < 250 {
		t.Errorf("got %d rules, expected at least 250", len(ids))
	}
}

func TestExcludedRulesExist(t *testing.T) {
	defaults := loadDefaultRules()
	for _, id := range excludedRules {
		if !slices.ContainsFunc(defaults, func(r *Rule) bool { return r.ID == id }) {
			t.Errorf("gitleaks has no rule %q", id)
		}
	}
}

func TestParseFileNamesTheCauseOfAnError(t *testing.T) {
	const rule = "[[rules]]\nid = 'a'\n"
	for text, expected := range map[string]string{
		"":                                     "no [[rules]] table",
		"[[rules]]\nregex = 'a'":               "id is missing",
		rule + "regexp = 'a'":                  "regex is missing",
		rule + "regex = '(a'":                  `rule 1 (id "a"): error parsing regexp`,
		rule + "regex = 'a*'":                  "matches empty text",
		rule + "regex = 'a'\nsecretGroup = 1":  "secretGroup is 1, but regex has 0 groups",
		rule + "regex = 'a'\nentropy = 'high'": "line 4",
		rule + "regex = 'a'\n[allowlist]\nregexes = ['(']": "global allowlist",
	} {
		if _, err := parseFile([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got error %v, expected %q", text, err, expected)
		}
	}
}

func TestEveryMatchContainsTheRequiredRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expression := rapid.OneOf(
			rapid.SampledFrom([]string{`(?i)x[k-s]{3}`, `a([^b]{2,4})c{9}`, `[a-c]{4}|x`, `(?:[ab]{5})?x[é-ü]{2}`}),
			rapid.Map(rapid.SampledFrom(GetCatalog().rules), func(r *Rule) string { return r.Expression }),
		).Draw(t, "expression")
		rule := &Rule{Expression: expression}
		text := []byte(rapid.StringMatching(expression).Draw(t, "text"))
		if rule.getRegexp().Match(text) && !rule.requiredRun.occursIn(text) {
			t.Fatalf("%s matches %q, which lacks its run of %d bytes", expression, text, rule.requiredRun.minLength)
		}
	})
}
