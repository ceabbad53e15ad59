package sql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A PatternList is the tables or columns of a rule. A pattern has dot-separated parts, with the wildcards * and ?.
type PatternList struct {
	Patterns  []string
	IsColumns bool // the last part of each pattern is a column
}

// The regexes of a PatternList match one fact, or several that are joined by FactSeparator.
const (
	FactSeparator = ","
	partRegex     = `[^.,]+`
	nameRuneRegex = `[^.,*]`
	// nonCatalogRegex matches a name that does not start with pg_, as every table in PostgreSQL's pg_catalog does.
	nonCatalogRegex = `(?:pg?|(?:[^.,*p]|p[^.,*g]|pg[^.,*_])` + nameRuneRegex + `*)`
)

// BuildCertainRegex returns a regex that matches if each fact is certainly covered by a pattern. A pattern without a
// schema covers only the default schema.
func (l PatternList) BuildCertainRegex() string {
	var alternatives []string
	for _, pattern := range l.Patterns {
		qualifiers, table, column := l.splitPattern(pattern)
		regex := buildCertainTable(qualifiers, table)
		if l.IsColumns {
			regex += `\.` + buildPartRegex(column)
		}
		alternatives = append(alternatives, regex)
	}
	return `^(?:(?:` + strings.Join(alternatives, "|") + `)(?:,|$))*$`
}

// BuildPossibleRegex returns a regex that matches if some fact could be covered by a pattern. A pattern without a
// schema covers every schema, and the Wildcard table or column could be any.
func (l PatternList) BuildPossibleRegex() string {
	var suffixes, wholeFacts []string // a suffix can follow any qualifiers
	for _, pattern := range l.Patterns {
		qualifiers, table, column := l.splitPattern(pattern)
		columnRegex := ""
		if l.IsColumns {
			columnRegex = `\.(?:` + buildPartRegex(column) + `|\*)`
		}
		suffixes = append(suffixes, buildQualifiersRegex(qualifiers)+buildPartRegex(table)+columnRegex)
		for _, shortened := range listShortenedTables(qualifiers, table) {
			wholeFacts = append(wholeFacts, shortened+columnRegex)
		}
	}
	unknown := `\*` // it never has qualifiers
	if l.IsColumns {
		unknown = `\*\.\*`
	}
	regex := `(?:^|[.,])(?:` + strings.Join(append(suffixes, unknown), "|") + `)`
	if wholeFacts != nil {
		regex = `(?:` + regex + `|(?:^|,)(?:` + strings.Join(wholeFacts, "|") + `))`
	}
	return regex + `(?:,|$)`
}

// splitPattern returns the folded parts of pattern. column is "" unless l.IsColumns.
func (l PatternList) splitPattern(pattern string) (qualifiers []string, table, column string) {
	parts := strings.Split(foldName(pattern), ".")
	if l.IsColumns {
		parts, column = parts[:len(parts)-1], parts[len(parts)-1]
	}
	return parts[:len(parts)-1], parts[len(parts)-1], column
}

func buildCertainTable(qualifiers []string, table string) string {
	prefix := buildQualifiersRegex(qualifiers)
	if isDefaultSchema(qualifiers) {
		if table == Wildcard && qualifiers[0] != Wildcard { // pg_catalog precedes the default schema on the search path
			return `(?:` + prefix + nameRuneRegex + `+|` + nonCatalogRegex + `)`
		}
		prefix = `(?:` + prefix + `)?`
	}
	if table == Wildcard && !slices.Equal(qualifiers, []string{Wildcard}) { // only *.* covers an unknown table
		return prefix + nameRuneRegex + `+`
	}
	return prefix + buildPartRegex(table)
}

// listShortenedTables returns a regex for each name of a table that omits leading qualifiers, which the session's search
// path can supply. For schema.* that would cover every unqualified table, so there only the default schema is assumed.
func listShortenedTables(qualifiers []string, table string) (regexes []string) {
	for i := 1; i <= len(qualifiers); i++ {
		if table != Wildcard || isDefaultSchema(qualifiers[:i]) {
			regexes = append(regexes, buildQualifiersRegex(qualifiers[i:])+buildPartRegex(table))
		}
	}
	if table == Wildcard && slices.Equal(qualifiers, []string{"pg_catalog"}) { // always on the search path
		regexes = append(regexes, `pg_`+partRegex)
	}
	return regexes
}

// FindForeignSchema returns the first pattern that names the default schema of another dialect, or "". Facts do not
// say which dialect omitted their schema, so in dialect that pattern would also admit every unqualified name.
func (l PatternList) FindForeignSchema(dialect Dialect) string {
	nameCount := 1
	if l.IsColumns {
		nameCount = 2
	}
	for _, pattern := range l.Patterns {
		parts := strings.Split(foldName(pattern), ".")
		qualifiers := parts[:max(0, len(parts)-nameCount)]
		if isDefaultSchema(qualifiers) && qualifiers[0] != Wildcard && !matchesPart(qualifiers[0], defaultSchemas[dialect]) {
			return pattern
		}
	}
	return ""
}

// isDefaultSchema reports whether qualifiers is one pattern that covers a schema which facts omit.
func isDefaultSchema(qualifiers []string) bool {
	if len(qualifiers) != 1 {
		return false
	}
	for _, name := range defaultSchemas {
		if matchesPart(qualifiers[0], name) {
			return true
		}
	}
	return false
}

func matchesPart(part, name string) bool {
	return regexp.MustCompile(`^` + buildPartRegex(part) + `$`).MatchString(name)
}

func buildQualifiersRegex(qualifiers []string) string {
	var regex strings.Builder
	for _, qualifier := range qualifiers {
		regex.WriteString(buildPartRegex(qualifier) + `\.`)
	}
	return regex.String()
}

// buildPartRegex returns the regex of one part of a pattern. It contains no backquote and no invisible character.
func buildPartRegex(part string) string {
	if part == Wildcard {
		return partRegex
	}
	var regex strings.Builder
	for _, r := range part {
		switch {
		case r == '*':
			regex.WriteString(nameRuneRegex + `*`)
		case r == '?':
			regex.WriteString(nameRuneRegex)
		case r == '%' || r == '_' || r == '-' || r == ' ' || unicode.IsLetter(r) || unicode.IsDigit(r):
			regex.WriteRune(r)
		case isPlainNameRune(r):
			fmt.Fprintf(&regex, `\x{%x}`, r)
		default:
			regex.WriteString(formatName(string(r)))
		}
	}
	return regex.String()
}
