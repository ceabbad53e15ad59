package audit

import (
	"net/url"
	"slices"
	"strings"
)

// sqlVerbs are the words by which params count as SQL.
var sqlVerbs = []string{
	"select", "insert", "update", "delete", "merge", "replace", "truncate", "table", "copy", "grant", "revoke",
	"describe", "desc", "explain", "handler", "create", "alter", "drop", "show",
}

// HasUnlistedTables reports whether the call may name a table that SQLTables lacks: the list is truncated, or it is
// empty although the params are truncated or contain an SQL verb. It reads only SQLTables, FieldsTruncated,
// ParamsTruncated and ParamsSummary.
func (r *Record) HasUnlistedTables() bool {
	if len(r.SQLTables) > 0 {
		return r.FieldsTruncated || slices.Contains(r.SQLTables, redactedName)
	}
	if r.ParamsTruncated {
		return true
	}
	params := strings.ToLower(r.ParamsSummary)
	return strings.Contains(params, `\u00`) || // the verb may be escaped
		slices.ContainsFunc(sqlVerbs, func(verb string) bool { return containsVerb(params, verb) })
}

// containsVerb reports whether verb occurs in the JSON text params before a character that neither
// continues the word nor ends its JSON string.
func containsVerb(params, verb string) bool {
	for {
		_, rest, isFound := strings.Cut(params, verb)
		if !isFound || rest == "" {
			return false
		} else if c := rest[0]; c != '"' && c != '_' && (c < 'a' || c > 'z') {
			return true
		}
		params = rest
	}
}

// UnescapeTableName decodes the %xx escapes of a name in SQLTables. It returns name unchanged if one is invalid.
func UnescapeTableName(name string) string {
	if unescaped, err := url.PathUnescape(name); err == nil {
		return unescaped
	}
	return name
}

// GetUnqualifiedName returns the name of table without its schema.
func GetUnqualifiedName(table string) string { return table[strings.LastIndexByte(table, '.')+1:] }
