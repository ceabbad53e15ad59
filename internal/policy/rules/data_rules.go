package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
)

// rewritableMethods are the methods whose params have arguments.
var rewritableMethods = []string{mcp.GetPrompt, mcp.CallTool}

// IsRewritable reports whether rewrites apply to a request with method.
func IsRewritable(method string) bool { return slices.Contains(rewritableMethods, method) }

// HasDataResponse reports whether response rules apply to the response to method. They skip the handshake, the lists
// and the other control methods, except those that can return a task's result.
func HasDataResponse(method string) bool {
	return !mcp.IsControlMethod(method) || mcp.IsTaskMethod(method)
}

func listArgumentRewrites(rewrite *config.RewriteSpec) (all []*config.ArgumentRewrite) {
	for _, name := range slices.Sorted(maps.Keys(rewrite.Arguments)) {
		all = append(all, rewrite.Arguments[name])
	}
	return all
}

func formatRewrite(rule *config.Rule, p *config.Policy) string {
	var changes []string
	for _, argument := range listArgumentRewrites(rule.Rewrite) {
		changes = append(changes, formatLiteral(argument))
	}
	if rule.Rewrite.MaxRows > 0 {
		changes = append(changes, fmt.Sprintf(`{"max_rows": %d}`, rule.Rewrite.MaxRows))
	}
	return fmt.Sprintf("{\n\t\"rule\": %s,\n\t\"mode\": %s,\n\t\"changes\": [\n\t\t%s,\n\t],\n}",
		quoteString(rule.Name), quoteString(getEffectiveMode(rule, p)), strings.Join(changes, ",\n\t\t"))
}

// describeRewrite returns the verb phrase of a REWRITE rule, up to its object.
func describeRewrite(rewrite *config.RewriteSpec) string {
	var changes []string
	for _, argument := range listArgumentRewrites(rewrite) {
		name := quoteString(argument.Path.String())
		switch {
		case argument.Claim != "":
			changes = append(changes, "sets "+name+" to the claim "+quoteString(argument.Claim))
		case argument.Max != "":
			changes = append(changes, "caps "+name+" at "+string(argument.Max))
		default:
			changes = append(changes, "sets "+name+" to "+formatLiteral(argument.Value))
		}
	}
	if rewrite.MaxRows > 0 {
		changes = append(changes, fmt.Sprintf("caps each query at %d rows", rewrite.MaxRows))
	}
	return joinWithAnd(changes...) + " in"
}

// buildRewritableTest restricts a REWRITE rule to rewritableMethods, unless its tools already do.
func buildRewritableTest(rule *config.Rule) ruleBody {
	if rule.Action != config.Rewrite || rule.Tools != nil {
		return nil
	}
	return ruleBody{"input.method in " + formatSet(rewritableMethods)}
}

func buildClaimTests(claims map[string][]string) (tests ruleBody) {
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		values := formatSet(removeDuplicates(claims[name]))
		tests = append(tests, "match.has_claim(input.user.claims, "+quoteString(name)+", "+values+")")
	}
	return tests
}

func describeClaims(claims map[string][]string) string {
	var clauses []string
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		clauses = append(clauses, formatQuotedAlternatives("the claim "+quoteString(name)+" is ", claims[name], ""))
	}
	return joinWithAnd(clauses...)
}

func buildResponseTests(c *config.ResponseCondition) (tests ruleBody) {
	if c == nil {
		return nil
	}
	if c.Has("is-error") {
		tests = append(tests, fmt.Sprint("input.response.is_error == ", c.IsError))
	}
	if c.Bytes != nil {
		tests = append(tests, fmt.Sprintf("input.response.bytes > %d", c.Bytes.Above))
	}
	if c.Findings == nil {
		return tests
	}
	thresholds := map[string]config.Number{}
	for name, threshold := range c.Findings {
		thresholds[name] = threshold.Above
	}
	exceeds := ruleBody{"input.response.findings[detector] > threshold"}
	return append(tests, buildSomeLoop("detector, threshold in "+formatLiteral(thresholds), exceeds)...)
}

func describeResponse(c *config.ResponseCondition) string {
	if c == nil {
		return ""
	}
	var clauses, counts []string
	if c.IsError {
		clauses = append(clauses, "is an error")
	} else if c.Has("is-error") {
		clauses = append(clauses, "is not an error")
	}
	if c.Bytes != nil {
		clauses = append(clauses, "is larger than "+c.Bytes.Above.String())
	}
	for _, name := range slices.Sorted(maps.Keys(c.Findings)) {
		counts = append(counts, fmt.Sprintf("more than %s distinct values of %s", c.Findings[name].Above, quoteString(name)))
	}
	return "the response " + joinWithAnd(append(clauses, formatAlternatives("has ", counts, ""))...)
}

// checkDataRule reports a REWRITE or response rule that can never apply.
func (c *ruleValidator) checkDataRule(rule *config.Rule) {
	isMatched := func(method string) bool { return MatchesAnyPattern(rule.Methods, method) }
	if rule.Response != nil && slices.ContainsFunc(c.methods, isMatched) &&
		!slices.ContainsFunc(c.methods, func(m string) bool { return isMatched(m) && !mcp.IsControlMethod(m) }) {
		c.addError(rule.At("methods"), "response rules skip control methods and decide a task's result as %s, "+
			"so the rule %q could never match", mcp.CallTool, rule.Name)
	}
	if rule.Rewrite == nil {
		return
	}
	if rule.Methods != nil && !slices.ContainsFunc(rewritableMethods, isMatched) {
		c.addError(rule.At("methods"), "only tools/call and prompts/get have arguments, so the rule %q could never rewrite one", rule.Name)
	}
	var declared []config.SQLArgument
	for _, id := range c.servers {
		if rule.Servers == nil || MatchesAnyPattern(rule.Servers, id) {
			declared = append(declared, c.cfg.Servers[id].SQL...)
		}
	}
	if rule.Rewrite.MaxRows > 0 && len(c.servers) > 0 {
		c.checkRowCap(rule, declared)
	}
}

// checkRowCap reports a max-rows that no SQL argument in declared gives a query to.
func (c *ruleValidator) checkRowCap(rule *config.Rule, declared []config.SQLArgument) {
	const hint = `add to the server "sql: {tools: NAME, argument: NAME, dialect: NAME}"`
	if declared == nil {
		c.addError(rule.At("rewrite"), "max-rows has no query to cap, because no server of the rule declares an SQL argument; %s", hint)
		return
	}
	for _, pattern := range rule.Tools {
		tool, rest := splitGlob(pattern)
		hasSQL := func(a config.SQLArgument) bool { return a.Tools == nil || MatchesAnyPattern(a.Tools, tool) }
		if rest == "" && !slices.ContainsFunc(declared, hasSQL) {
			c.addError(rule.At("tools"), "max-rows cannot cap the tool %q, which has no declared SQL argument; %s", tool, hint)
		}
	}
}
