package query

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/visible"
)

// truncatedFlag is in each line with paramsCut, valuesCut or fieldsCut.
var truncatedFlag = []byte(`Cut":true`)

// A textPattern is a text to search for, in the form that audit.FoldText returns.
type textPattern []byte

// mayOccurIn reports whether the pattern can occur in a string of line after decoding.
func (p textPattern) mayOccurIn(line []byte) bool {
	if bytes.ContainsFunc(p, func(r rune) bool { return r == '"' || r == '\\' || r == '/' || visible.IsHidden(r) }) {
		return true // such a character has a short escape
	}
	return bytes.Contains(line, []byte(`\u`)) || bytes.Contains(audit.FoldText(line), p)
}

// occursIn reports whether contains finds the pattern in text, at any level of decoding.
func (p textPattern) occursIn(text []byte, contains func(text, pattern []byte) bool) bool {
	for form := range audit.IterateFoldedForms(text) {
		if contains(form, p) {
			return true
		}
	}
	return false
}

// containsWord reports whether word occurs in text other than inside a longer identifier.
func containsWord(text, word []byte) bool {
	for start := 0; start < len(text); start++ {
		i := bytes.Index(text[start:], word)
		if i < 0 {
			return false
		}
		start += i
		before, _ := utf8.DecodeLastRune(text[:start])
		after, _ := utf8.DecodeRune(text[start+len(word):])
		if !audit.IsWordRune(before) && !audit.IsWordRune(after) {
			return true
		}
	}
	return false
}

// hashMembers are the members of a record that a text search skips, because a short text would occur in them by chance.
var hashMembers = []string{"key", "prev", "hash", "replyDigest", "valueHashes", "paramsCapture", "resultCapture"}

// newTextCondition matches text in each string and string array of a record, except hashMembers.
func newTextCondition(text string) filterCondition {
	pattern := textPattern(audit.FoldText([]byte(text)))
	containsText := func(v rawjson.Value) bool { return pattern.occursIn(v.Text(), bytes.Contains) }
	return filterCondition{
		mayMatch: func(line []byte) bool { return bytes.Contains(line, truncatedFlag) || pattern.mayOccurIn(line) },
		matches: func(r *audit.Record) bool {
			root, _ := rawjson.Parse(r.Line, rawjson.Limits{}) // DecodeRecord has validated the line
			for key, value := range root.Members() {
				if slices.ContainsFunc(hashMembers, key.EqualsString) {
					continue
				}
				if containsText(value) || slices.ContainsFunc(slices.Collect(value.Elements()), containsText) {
					return true
				}
			}
			return false
		},
		mayHideMatch: func(r *audit.Record) bool { return r.ParamsTruncated },
	}
}

// newTableCondition matches records whose SQLTables has one of tables. If that list is incomplete, it also matches
// the table's name as a word of the params.
func newTableCondition(tables []string) filterCondition {
	var names []textPattern
	for _, table := range tables {
		names = append(names, audit.FoldText([]byte(audit.GetUnqualifiedName(table))))
	}
	isSelected := func(listed string) bool {
		listed = audit.UnescapeTableName(listed)
		return slices.ContainsFunc(tables, func(table string) bool {
			// A name without its schema or database can resolve to any, in the SQL and in the filter.
			return listed == table || strings.HasSuffix(listed, "."+table) || strings.HasSuffix(table, "."+listed)
		})
	}
	return filterCondition{
		mayMatch: func(line []byte) bool {
			return bytes.Contains(line, truncatedFlag) ||
				slices.ContainsFunc(names, func(name textPattern) bool { return name.mayOccurIn(line) })
		},
		matches: func(r *audit.Record) bool {
			return slices.ContainsFunc(r.SQLTables, isSelected) || r.HasUnlistedTables() &&
				slices.ContainsFunc(names, func(name textPattern) bool { return name.occursIn([]byte(r.ParamsSummary), containsWord) })
		},
		mayHideMatch: func(r *audit.Record) bool { return r.ParamsTruncated && r.HasUnlistedTables() },
	}
}

// newValueCondition matches records whose arguments held one of values: by its hash under any of keys if DLP
// redacted it, and otherwise as a word of the params.
func newValueCondition(values []string, keys seal.Keys) filterCondition {
	var patterns []textPattern
	var hashFunctions []func(recordID string) string
	for _, value := range values {
		patterns = append(patterns, audit.FoldText([]byte(strings.TrimSpace(value))))
		for _, hasher := range audit.NewHashers(keys) {
			valueHash := hasher.HashValue([]byte(value))
			hashFunctions = append(hashFunctions, func(recordID string) string { return hasher.BindValueHash(recordID, valueHash) })
		}
	}
	knownKeyIDs := slices.Concat(
		store.NewSigner(keys, store.PurposeRecord).ListKeyIDs(), store.NewSigner(keys, store.PurposeExtract).ListKeyIDs())
	flags := [][]byte{truncatedFlag, []byte(`Hashes":[`), []byte(`paramsRedacted":true`)}
	return filterCondition{
		mayMatch: func(line []byte) bool {
			return containsAnyText(line, flags) || slices.ContainsFunc(patterns, func(p textPattern) bool { return p.mayOccurIn(line) })
		},
		matches: func(r *audit.Record) bool {
			return slices.ContainsFunc(hashFunctions, func(hash func(string) string) bool {
				return len(r.ValueHashes) > 0 && slices.Contains(r.ValueHashes, hash(r.ID))
			}) || slices.ContainsFunc(patterns, func(p textPattern) bool { return p.occursIn([]byte(r.ParamsSummary), containsWord) })
		},
		mayHideMatch: func(r *audit.Record) bool {
			hasUsableHashes := len(r.ValueHashes) > 0 && slices.Contains(knownKeyIDs, r.Key)
			return r.ParamsTruncated || r.ValuesTruncated || r.ParamsRedacted && !hasUsableHashes
		},
	}
}
