package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"mcp-guardian/internal/config"
)

// DescribeRule returns a one-line English description of rule, which belongs to p.
func DescribeRule(rule *config.Rule, p *config.Policy) string {
	verb := map[config.Action]string{config.Allow: "allows", config.Deny: "denies", config.Approve: "holds for approval"}[rule.Action]
	if l := rule.Limit; l != nil {
		verb = fmt.Sprintf("limits, to %d in %s", l.Calls, config.FormatDuration(l.Per))
		separator := " for each "
		for _, key := range l.By {
			verb, separator = verb+separator+string(key), " and "
		}
		verb += ","
	}
	if rule.Rewrite != nil {
		verb = describeRewrite(rule.Rewrite)
	} else if rule.Response != nil {
		verb = "withholds the response to"
	}
	if rule.Mode == config.Shadow || rule.Action != config.Allow && getEffectiveMode(rule, p) == config.Shadow {
		verb = "is in shadow mode; enforced, it " + verb
	}
	text := "Rule " + quoteString(rule.Name) + " " + verb + " any" + formatQuotedAlternatives(" ", rule.Methods, "") + " request" +
		formatQuotedAlternatives(" to the server ", rule.Servers, "") +
		formatQuotedAlternatives(" for the tool ", rule.Tools, "") +
		formatQuotedAlternatives(" for the prompt ", rule.Prompts, "") +
		formatQuotedAlternatives(" for the resource ", rule.Resources, "") +
		formatQuotedAlternatives(" by the user ", rule.Users, "")
	if excludesControlMethods(rule) && rule.Tools == nil {
		text += " other than control methods"
	}
	if clauses := describeConditions(rule); len(clauses) > 0 {
		text += " if " + strings.Join(clauses, ", and ")
	}
	return text + formatQuotedAlternatives(", unless the user has the role ", rule.ExemptRoles, "") + "."
}

func describeConditions(rule *config.Rule) []string {
	subject, kind := "it", " holds the keyword "
	if rule.InArguments != nil {
		subject = formatQuotedAlternatives("the argument ", formatPaths(rule.InArguments), "")
	}
	switch rule.Match {
	case config.Substring:
		kind = " holds the text "
	case config.MatchSQL:
		kind = " runs the SQL statement "
	case config.MatchShell:
		kind = " runs the shell command "
	case config.MatchTool:
		kind = " calls a tool whose name or action has the word "
	}
	clauses := []string{
		formatQuotedAlternatives("the user has the role ", rule.OnlyRoles, ""),
		describeClaims(rule.Claims),
		formatQuotedAlternatives("the OAuth client is ", rule.Clients, ""),
		formatQuotedAlternatives("the user has recently read something labelled ", rule.Labels, ""),
		formatQuotedAlternatives("the lock file shows the tool as ", rule.Pin, ""),
		formatQuotedAlternatives("DLP finds ", rule.Findings, " in its arguments"),
		formatQuotedAlternatives(subject+kind, rule.Keywords, ""),
	}
	quantifier := "some"
	if rule.Action == config.Allow {
		quantifier = "every"
	}
	for _, t := range rule.Arguments {
		clauses = append(clauses, formatQuotedAlternatives(quantifier+" value of ", formatPaths(t.Path), " ")+joinWithAnd(
			formatAlternatives("is ", formatLiterals(t.Equals), ""), formatAlternatives("is not ", formatLiterals(t.NotEquals), ""),
			formatQuotedAlternatives("matches ", t.Regex, ""), formatQuotedAlternatives("does not match ", t.NotRegex, ""),
			formatBound("is at least ", t.Min), formatBound("is at most ", t.Max),
			formatBound("is above ", t.Above), formatBound("is below ", t.Below),
			formatQuotedAlternatives("is inside ", t.Inside, ""), formatQuotedAlternatives("is not inside ", t.Outside, ""),
		))
	}
	if rule.SQL != nil {
		clauses = append(clauses, describeSQLCondition(rule.SQL, quantifier)...)
	}
	return removeEmptyItems(append(clauses, describeResponse(rule.Response)))
}

// formatQuotedAlternatives is formatAlternatives with each value quoted.
func formatQuotedAlternatives[S ~string](prefix string, values []S, suffix string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quoteString(value)
	}
	return formatAlternatives(prefix, quoted, suffix)
}

// formatAlternatives returns "a, b or c" between prefix and suffix, or "" if values is empty.
func formatAlternatives(prefix string, values []string, suffix string) string {
	switch last := len(values) - 1; last {
	case -1:
		return ""
	case 0:
		return prefix + values[0] + suffix
	default:
		return prefix + strings.Join(values[:last], ", ") + " or " + values[last] + suffix
	}
}

func formatBound(words string, n config.Number) string {
	if n == "" {
		return ""
	}
	return words + string(n)
}

func joinWithAnd(parts ...string) string { return strings.Join(removeEmptyItems(parts), " and ") }

func removeEmptyItems(parts []string) []string {
	return slices.DeleteFunc(parts, func(part string) bool { return part == "" })
}

func formatPaths(paths []config.ArgumentPath) (all []string) {
	for _, path := range paths {
		all = append(all, path.String())
	}
	return all
}

func formatLiterals(values []json.RawMessage) (all []string) {
	for _, value := range values {
		all = append(all, formatLiteral(value))
	}
	return all
}
