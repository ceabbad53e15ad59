package rules

import (
	"slices"
	"strings"

	"mcp-guardian/internal/config"
)

// A ruleBody is a conjunction of Rego expressions.
type ruleBody []string

// buildBodies returns the alternative bodies of rule. The rule matches if one of them is true.
func buildBodies(rule *config.Rule) []ruleBody {
	common := slices.Concat(
		buildGlobTest("input.server", "server", rule.Servers),
		buildGlobTest("input.method", "method", rule.Methods),
		buildRewritableTest(rule),
		buildGlobTest("input.tool", "tool", rule.Tools),
		buildGlobTest("input.prompt", "prompt", rule.Prompts),
		buildGlobTest("input.resource", "resource", expandResourceGlobs(rule.Resources)),
		buildGlobTest("input.user.id", "user", rule.Users),
		buildGlobTest("input.client", "client", rule.Clients),
		buildIntersectionTest("input.user.roles", "role", rule.OnlyRoles),
		buildIntersectionTest("input.findings", "finding", rule.Findings),
		buildIntersectionTest("input.labels", "label", rule.Labels),
		buildGlobTest("input.pin", "pin", listPinStates(rule)),
	)
	// OPA cannot index these expressions.
	last := slices.Concat(buildControlMethodTest(rule), buildResponseTests(rule.Response), buildClaimTests(rule.Claims))
	for _, role := range removeDuplicates(rule.ExemptRoles) {
		last = append(last, "not "+quoteString(role)+" in input.user.roles")
	}
	for _, test := range rule.Arguments {
		last = append(last, buildArgumentTest(&test, rule.Action == config.Allow))
	}
	var all []ruleBody
	for _, keywords := range buildKeywordBodies(rule) {
		for _, sql := range buildSQLBodies(rule) {
			all = append(all, moveLoopsLast(slices.Concat(common, keywords, last, sql)))
		}
	}
	return all
}

// moveLoopsLast moves the "some" loops of b to its end, so that the other expressions are evaluated once.
func moveLoopsLast(b ruleBody) ruleBody {
	var plain, loops ruleBody
	for _, expression := range b {
		if strings.HasPrefix(expression, "some ") {
			loops = append(loops, expression)
		} else {
			plain = append(plain, expression)
		}
	}
	return append(plain, loops...)
}

// excludesControlMethods reports whether rule is a LIMIT without methods, which does not count control methods.
func excludesControlMethods(rule *config.Rule) bool {
	return rule.Action == config.Limit && rule.Methods == nil
}

func buildControlMethodTest(rule *config.Rule) ruleBody {
	if !excludesControlMethods(rule) {
		return nil
	}
	return ruleBody{"not input.method in upkeep"}
}

func listPinStates(rule *config.Rule) (states []config.Glob) {
	for _, state := range rule.Pin {
		states = append(states, config.Glob(state))
	}
	return states
}

// buildGlobTest returns expressions that match the string at ref against patterns, in a form that OPA can index where
// possible. noun is the prefix of the loop variable.
func buildGlobTest(ref, noun string, patterns []config.Glob) ruleBody {
	patterns = removeDuplicates(patterns)
	if len(patterns) == 0 {
		return nil
	}
	var prefixes, suffixes []string
	literal, prefixed, suffixed := true, true, true
	for _, pattern := range patterns {
		prefix, rest := splitGlob(pattern)
		suffix, more := splitGlob(config.Glob(strings.TrimPrefix(string(pattern), "*")))
		prefixes, suffixes = append(prefixes, prefix), append(suffixes, suffix)
		literal, prefixed = literal && rest == "", prefixed && rest == "*"
		suffixed = suffixed && pattern[0] == '*' && more == ""
	}
	switch {
	case literal:
		return ruleBody{formatMembershipTest(ref+" == %s", ref+" in %s", prefixes)}
	case suffixed && !prefixed:
		return ruleBody{formatMembershipTest("endswith("+ref+", %s)", "strings.any_suffix_match("+ref+", %s)", suffixes)}
	}
	guard := ruleBody{formatMembershipTest("startswith("+ref+", %s)", "strings.any_prefix_match("+ref+", %s)", prefixes)}
	if prefixed {
		return guard
	}
	if slices.Contains(prefixes, "") {
		guard = nil
	}
	return append(guard, buildGlobMatch(ref, noun, patterns)...)
}

func buildGlobMatch(ref, noun string, patterns []config.Glob) ruleBody {
	if len(patterns) == 1 {
		return ruleBody{"glob.match(" + quoteString(patterns[0]) + ", null, " + ref + ")"}
	}
	return buildSomeLoop(noun+"_pattern in "+formatSet(patterns), ruleBody{"glob.match(" + noun + "_pattern, null, " + ref + ")"})
}

// splitGlob returns the unescaped literal prefix of pattern, and the rest from its first metacharacter.
func splitGlob(pattern config.Glob) (prefix, rest string) {
	var text []byte
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\' && i+1 < len(pattern):
			i++
		case strings.IndexByte(`*?[{\`, c) >= 0:
			return string(text), string(pattern[i:])
		}
		text = append(text, pattern[i])
	}
	return string(text), ""
}

// buildIntersectionTest returns expressions that are true if the array at ref contains one of values.
func buildIntersectionTest(ref, noun string, values []string) ruleBody {
	switch values = removeDuplicates(values); len(values) {
	case 0:
		return nil
	case 1:
		return ruleBody{quoteString(values[0]) + " in " + ref}
	}
	// The first expression lets OPA's index skip the rule when the array is empty, which is the common case.
	return append(ruleBody{ref + "[0]"}, buildSomeLoop(noun+" in "+ref, ruleBody{noun + " in " + formatSet(values)})...)
}

func buildKeywordBodies(rule *config.Rule) []ruleBody {
	var names []string
	for _, k := range listKeywords(rule) {
		names = append(names, k.Name())
	}
	found := buildIntersectionTest("input.keywords", "keyword", names)
	if rule.InArguments == nil {
		return []ruleBody{found}
	}
	unclear := "match.unclear(input.arguments, " + formatLiteral(rule.InArguments) + ")"
	if rule.Action == config.Allow {
		return []ruleBody{append(found, "not "+unclear)}
	}
	return []ruleBody{found, {unclear}}
}

func buildArgumentTest(test *config.ArgumentCondition, every bool) string {
	function := "match.some_value"
	if every {
		function = "match.every_value"
	}
	return function + "(input.arguments, " + formatLiteral(test.Path) + ", " + formatLiteral(test) + ")"
}

func buildSomeLoop(domain string, tests ruleBody) ruleBody {
	if tests == nil {
		return nil
	}
	return ruleBody{"some " + domain + "\n" + strings.Join(tests, "\n")}
}

func buildEveryLoop(domain string, tests ruleBody) ruleBody {
	if tests == nil {
		return nil
	}
	return ruleBody{"every " + domain + " {\n\t" + strings.ReplaceAll(strings.Join(tests, "\n"), "\n", "\n\t") + "\n}"}
}
