package rules

import (
	"cmp"
	"slices"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/sql"
)

const unreadableTest = `"` + sql.Unreadable + `" in input.sql.statements`

// buildSQLBodies returns the alternative bodies of rule's sql condition. An ALLOW needs every element of each list of
// input.sql to pass. Another action needs some element of each tested list to pass, or unreadable SQL.
func buildSQLBodies(rule *config.Rule) []ruleBody {
	test := rule.SQL
	if test == nil {
		return []ruleBody{nil}
	}
	var statement, function ruleBody
	if test.Statements != nil {
		statement = append(statement, formatMembershipTest("statement == %s", "statement in %s", test.Statements))
	}
	if test.NotStatements != nil {
		statement = append(statement, formatMembershipTest("statement != %s", "not statement in %s", test.NotStatements))
	}
	if test.Functions != nil {
		function = append(function, buildFunctionTest(test.Functions, "called == %s", ""))
	}
	if test.NotFunctions != nil {
		function = append(function, buildFunctionTest(test.NotFunctions, "called != %s", "not "))
	}
	tables := nameTest{"table", newPatternList(test.Tables, false), newPatternList(test.NotTables, false)}
	columns := nameTest{"column", newPatternList(test.Columns, true), newPatternList(test.NotColumns, true)}
	if rule.Action == config.Allow {
		return []ruleBody{slices.Concat(
			buildEveryStatementTest(test, statement),
			buildEveryLoop("called in input.sql.functions", function),
			tables.buildEveryTest(), columns.buildEveryTest(),
		)}
	}
	return []ruleBody{
		slices.Concat(
			buildSomeLoop("statement in input.sql.statements", statement),
			buildSomeLoop("called in input.sql.functions", function),
			tables.buildSomeTest(), columns.buildSomeTest(),
		),
		{unreadableTest},
	}
}

// buildEveryStatementTest returns the shortest body that is true if there is a statement, none is unreadable, and each
// passes tests.
func buildEveryStatementTest(test *config.SQLCondition, tests ruleBody) ruleBody {
	body := ruleBody{"input.sql.statements != []"}
	switch {
	case test.Statements == nil || slices.Contains(test.Statements, sql.Unreadable):
		body = append(body, "not "+unreadableTest)
	case len(test.Statements) == 1 && test.NotStatements == nil:
		return ruleBody{"input.sql.statements == [" + quoteString(test.Statements[0]) + "]"}
	}
	return append(body, buildEveryLoop("statement in input.sql.statements", tests)...)
}

// buildFunctionTest returns one expression that matches the variable called against patterns. Names without wildcards
// are one set lookup, so a long allowlist costs no more than a short one.
func buildFunctionTest(patterns []config.Glob, comparison, negation string) string {
	var names []string
	for _, pattern := range patterns {
		name, rest := splitGlob(pattern)
		if rest != "" {
			return negation + "match.any_glob(called, " + formatSet(removeDuplicates(patterns)) + ")"
		}
		names = append(names, name)
	}
	return formatMembershipTest(comparison, negation+"called in %s", names)
}

// A nameTest is the pair tables and not-tables, or columns and not-columns. Doubt denies: a name passes an ALLOW only
// if it certainly does, and passes another action's test if it possibly does.
type nameTest struct {
	noun               string
	included, excluded sql.PatternList
}

func newPatternList(patterns []config.Glob, isColumns bool) sql.PatternList {
	list := sql.PatternList{IsColumns: isColumns}
	for _, pattern := range removeDuplicates(patterns) {
		list.Patterns = append(list.Patterns, string(pattern))
	}
	return list
}

// formatJoinedFacts returns an expression for all names in one string. One regex over it is several times faster than
// a loop in Rego.
func (t nameTest) formatJoinedFacts() string {
	return "concat(" + quoteString(sql.FactSeparator) + ", input.sql." + t.noun + "s)"
}

func (t nameTest) buildEveryTest() (body ruleBody) {
	if t.included.Patterns != nil {
		body = append(body, formatRegexMatch(t.included.BuildCertainRegex(), t.formatJoinedFacts()))
	}
	if t.excluded.Patterns != nil {
		body = append(body, "not "+formatRegexMatch(t.excluded.BuildPossibleRegex(), t.formatJoinedFacts()))
	}
	return body
}

func (t nameTest) buildSomeTest() ruleBody {
	switch {
	case t.included.Patterns != nil && t.excluded.Patterns != nil:
		return buildSomeLoop(t.noun+" in input.sql."+t.noun+"s", ruleBody{
			formatRegexMatch(t.included.BuildPossibleRegex(), t.noun),
			"not " + formatRegexMatch(t.excluded.BuildCertainRegex(), t.noun),
		})
	case t.included.Patterns != nil:
		return ruleBody{formatRegexMatch(t.included.BuildPossibleRegex(), t.formatJoinedFacts())}
	case t.excluded.Patterns != nil:
		return ruleBody{"not " + formatRegexMatch(t.excluded.BuildCertainRegex(), t.formatJoinedFacts())}
	}
	return nil
}

// formatRegexMatch returns a call of regex.match. The regexes of sql.PatternList cannot end a raw string.
func formatRegexMatch(regex, operand string) string {
	return "regex.match(`" + regex + "`, " + operand + ")"
}

// describeSQLCondition returns one English clause for each list that test has.
func describeSQLCondition(test *config.SQLCondition, quantifier string) (clauses []string) {
	add := func(noun, included, excluded string) {
		if predicate := joinWithAnd(included, excluded); predicate != "" {
			clauses = append(clauses, quantifier+" SQL "+noun+" "+predicate)
		}
	}
	addPatterns := func(noun string, included, excluded []config.Glob) {
		add(noun, formatQuotedAlternatives("is ", included, ""), formatQuotedAlternatives("is not ", excluded, ""))
	}
	add("statement", formatAlternatives("is ", test.Statements, ""), formatAlternatives("is not ", test.NotStatements, ""))
	addPatterns("function called", test.Functions, test.NotFunctions)
	addPatterns("table", test.Tables, test.NotTables)
	addPatterns("column", test.Columns, test.NotColumns)
	return clauses
}

func (c *ruleValidator) checkSQL(rule *config.Rule) {
	position, test := rule.At("sql"), rule.SQL
	for _, kind := range slices.Concat(test.Statements, test.NotStatements) {
		if kinds := sql.ListStatementKinds(); !slices.Contains(kinds, kind) {
			c.addError(position, "%q is not a kind of statement; %s", kind, config.SuggestName(kind, kinds))
		}
	}
	declared := false
	for _, id := range c.servers {
		has := c.cfg.Servers[id].SQL != nil
		declared = declared || has
		if rule.Servers == nil || MatchesAnyPattern(rule.Servers, id) {
			c.checkSchemas(rule, id)
		}
		if !has && slices.Contains(rule.Servers, config.Glob(id)) {
			c.addError(position, "the server %s declares no SQL argument; add \"sql: {argument: NAME, dialect: NAME}\"", id)
		}
	}
	if !declared {
		c.addError(position, "no server declares an SQL argument; add to a server \"sql: {argument: NAME, dialect: NAME}\"")
	}
	if rule.Action == config.Allow {
		return
	}
	var nouns []string // a statement with a table, as in "DELETE on orders", is a usual conjunction
	if test.Statements != nil || test.NotStatements != nil {
		nouns = append(nouns, "statement")
	}
	if test.Functions != nil || test.NotFunctions != nil {
		nouns = append(nouns, "function")
	}
	if (test.Tables != nil || test.NotTables != nil) && (test.Columns != nil || test.NotColumns != nil) {
		nouns = []string{"table", "column"}
	}
	if len(nouns) == 2 {
		c.addWarning(position, "the rule %q needs both a %s and a %s to match; to match either, write two rules",
			rule.Name, nouns[0], nouns[1])
	}
}

// checkSchemas rejects a pattern of rule that admits names and whose schema is the default of another dialect than
// the one that serverID declares.
func (c *ruleValidator) checkSchemas(rule *config.Rule, serverID string) {
	tables, columns := rule.SQL.Tables, rule.SQL.Columns
	if rule.Action != config.Allow {
		tables, columns = rule.SQL.NotTables, rule.SQL.NotColumns
	}
	for _, argument := range c.cfg.Servers[serverID].SQL {
		dialect := sql.Dialect(argument.Dialect)
		pattern := cmp.Or(
			newPatternList(tables, false).FindForeignSchema(dialect),
			newPatternList(columns, true).FindForeignSchema(dialect),
		)
		if pattern != "" {
			c.addError(rule.At("sql"), "the schema of %q is the default of another dialect, so on the server %s (%s) it "+
				"would also admit unqualified tables; limit the rule with \"servers\", or test input.sql in Rego",
				pattern, serverID, dialect)
			return
		}
	}
}
