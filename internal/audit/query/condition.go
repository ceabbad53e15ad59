package query

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	"mcp-guardian/internal/audit"
)

// A matchResult is the result of testing a record. The verdict of several conditions is their minimum.
type matchResult uint8

const (
	rejected     matchResult = iota
	inconclusive             // the record lacks the data that could match
	matched
)

// A filterCondition is one test of a Filter.
type filterCondition struct {
	// mayMatch reports whether an undecoded line in the gateway's own encoding can match. nil accepts every line.
	mayMatch func(line []byte) bool
	matches  func(*audit.Record) bool
	// mayHideMatch reports whether a record that does not match is inconclusive. nil means never.
	mayHideMatch func(*audit.Record) bool
}

func (c *filterCondition) evaluateRecord(r *audit.Record) matchResult {
	switch {
	case c.matches(r):
		return matched
	case c.mayHideMatch != nil && c.mayHideMatch(r):
		return inconclusive
	}
	return rejected
}

func containsAnyText(text []byte, substrings [][]byte) bool {
	return slices.ContainsFunc(substrings, func(substring []byte) bool { return bytes.Contains(text, substring) })
}

// newFieldCondition matches records whose string member key, which getField returns, is one of values.
func newFieldCondition(key string, values []string, getField func(*audit.Record) string) filterCondition {
	c := filterCondition{matches: func(r *audit.Record) bool { return slices.Contains(values, getField(r)) }}
	if slices.Contains(values, "") { // an empty member may be omitted
		return c
	}
	var substrings [][]byte
	for _, value := range values {
		substrings = append(substrings, encodeMemberSuffix(key, value))
	}
	c.mayMatch = func(line []byte) bool { return containsAnyText(line, substrings) }
	return c
}

// encodeMemberSuffix returns the encoded JSON member from the first upper-case letter of key. A substring search is
// several times faster if it starts with a rare byte instead of a quote.
func encodeMemberSuffix(key, value string) []byte {
	return audit.AppendJSONString([]byte(key[max(0, strings.IndexFunc(key, unicode.IsUpper)):]+`":`), value)
}

// newStringPrefilter accepts the lines that hold one of values at the end of a JSON string.
func newStringPrefilter(values []string) func(line []byte) bool {
	var substrings [][]byte
	for _, value := range values {
		substrings = append(substrings, audit.AppendJSONString(nil, value)[1:])
	}
	return func(line []byte) bool { return containsAnyText(line, substrings) }
}

// newRuleCondition matches records whose PolicyRule or WouldDeny (shadow mode) names one of rules.
func newRuleCondition(rules []string) filterCondition {
	isSelected := func(rule string) bool { return slices.Contains(rules, rule) }
	return filterCondition{mayMatch: newStringPrefilter(rules), matches: func(r *audit.Record) bool {
		return isSelected(string(r.PolicyRule)) || slices.ContainsFunc(r.WouldDeny, isSelected)
	}}
}

func newRoleCondition(roles []string) filterCondition {
	isSelected := func(role string) bool { return slices.Contains(roles, role) }
	return filterCondition{mayMatch: newStringPrefilter(roles), matches: func(r *audit.Record) bool {
		return slices.ContainsFunc(r.Roles, isSelected) || len(r.Roles) == 0 && isSelected("")
	}}
}

func newSeveralRolesCondition() filterCondition {
	return filterCondition{
		mayMatch: func(line []byte) bool {
			_, roles, _ := bytes.Cut(line, []byte(`roles":["`))
			firstRole, rest, _ := bytes.Cut(roles, []byte(`"`))
			return bytes.HasPrefix(rest, []byte(",")) || bytes.HasSuffix(firstRole, []byte(`\`))
		},
		matches: func(r *audit.Record) bool { return len(r.Roles) > 1 },
	}
}

func newFindingCondition(detectors []string) filterCondition {
	anyDetector := slices.Contains(detectors, "any")
	isSelected := func(f audit.Finding) bool { return anyDetector || slices.Contains(detectors, f.Detector) }
	var substrings [][]byte
	for _, detector := range detectors {
		substrings = append(substrings, encodeMemberSuffix("detector", detector))
	}
	if anyDetector {
		substrings = [][]byte{[]byte(`Findings":`)}
	}
	return filterCondition{
		mayMatch: func(line []byte) bool { return containsAnyText(line, substrings) },
		matches: func(r *audit.Record) bool {
			return slices.ContainsFunc(r.RequestFindings, isSelected) || slices.ContainsFunc(r.ReplyFindings, isSelected)
		},
	}
}
