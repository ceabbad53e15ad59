package index

import (
	"bytes"
	"iter"
	"slices"
	"unicode"

	"mcp-guardian/internal/audit"
)

// maxWordsPerRecord bounds the entries of fieldWord for one record.
const maxWordsPerRecord = 64

// iterateWords yields the words of folded text that are not numbers.
func iterateWords(folded []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for word := range bytes.FieldsFuncSeq(folded, func(r rune) bool { return !audit.IsWordRune(r) }) {
			if bytes.ContainsFunc(word, func(r rune) bool { return !unicode.IsDigit(r) }) && !yield(word) {
				return
			}
		}
	}
}

// addUnlistedTables indexes a record for which HasUnlistedTables is true by the words of its params.
func (b *indexBuilder) addUnlistedTables(r *audit.Record) {
	b.addTerm(NewTerm(fieldUnlistedTables, ""))
	if r.ParamsTruncated {
		b.addTerm(NewTerm(fieldUnlistedWords, ""))
		return
	}
	terms := make([]Term, 0, maxWordsPerRecord)
	for form := range audit.IterateFoldedForms([]byte(r.ParamsSummary)) {
		for word := range iterateWords(form) {
			if term := NewTerm(fieldWord, word); slices.Contains(terms, term) {
				continue
			} else if terms = append(terms, term); len(terms) == maxWordsPerRecord {
				b.addTerm(NewTerm(fieldUnlistedWords, ""))
				return
			}
		}
	}
	for _, term := range terms {
		b.addTerm(term)
	}
}

// ListTableTerms returns terms of which a record has one if it lists table, or if it has unlisted tables and its
// params are truncated or hold the table's unqualified name as a word.
func ListTableTerms(table string) []Term {
	name := audit.GetUnqualifiedName(table)
	terms := []Term{NewTerm(fieldTable, name), NewTerm(fieldUnlistedWords, "")}
	words := slices.Collect(iterateWords(audit.FoldText([]byte(name))))
	if len(words) == 0 {
		return append(terms, NewTerm(fieldUnlistedTables, ""))
	}
	return append(terms, NewTerm(fieldWord, slices.MaxFunc(words, func(a, b []byte) int { return len(a) - len(b) })))
}
