// Package search ranks tool definitions against a keyword query, with BM25 over weighted fields.
package search

import (
	"math"
	"slices"
	"unicode/utf8"

	"github.com/kljensen/snowball/english"

	"mcp-guardian/internal/protocol/rawjson"
)

// The usual BM25 parameters: k1 and b.
const (
	termSaturation      = 1.2
	lengthNormalization = 0.75
)

// The number of occurrences that one word in a field counts for.
const (
	nameWeight        = 3
	titleWeight       = 2
	descriptionWeight = 1
	parameterWeight   = 0.5
)

// A toolDocument holds one tool's length, and its frequency of each query term that it contains.
type toolDocument struct {
	tool        rawjson.Value
	length      float64
	frequencies []termFrequency // sorted by termIndex
	score       float64
}

type termFrequency struct {
	termIndex int
	frequency float64
}

// addOccurrence adds weight to the frequency of the term at termIndex.
func (d *toolDocument) addOccurrence(termIndex int, weight float64) {
	compareIndex := func(f termFrequency, index int) int { return f.termIndex - index }
	i, isFound := slices.BinarySearchFunc(d.frequencies, termIndex, compareIndex)
	if !isFound {
		d.frequencies = slices.Insert(d.frequencies, i, termFrequency{termIndex: termIndex})
	}
	d.frequencies[i].frequency += weight
}

// frequencyBlockSize is the minimum number of termFrequency values that are allocated at once for several documents.
const frequencyBlockSize = 256

// A termMatcher maps words to the query's terms.
type termMatcher struct {
	terms []string
	// prefixes has, for the first byte of each word that may have a term as its stem, getByteBit of its second.
	prefixes    [256]uint32
	termsByWord map[string]int // the index in terms, or -1; it avoids stemming a word twice
	word        []byte         // a buffer for the word in lower case
}

// maxAddedSuffixLength is the number of bytes at the end of a stem that its word may lack, as in lying and lie.
const maxAddedSuffixLength = 2

// RankTools returns up to limit elements of the array tools that share a term with query, the best first.
// Tools with equal scores keep their order.
func RankTools(tools rawjson.Value, query string, limit int) []rawjson.Value {
	m := newTermMatcher(query)
	toolCount := 0
	for range tools.Elements() {
		toolCount++
	}
	documents := make([]toolDocument, 0, toolCount)
	var unused []termFrequency // empty, with the capacity that remains of a block
	for tool := range tools.Elements() {
		if cap(unused) < len(m.terms) {
			unused = make([]termFrequency, 0, frequencyBlockSize+2*len(m.terms))
		}
		d := toolDocument{tool: tool, frequencies: unused}
		m.indexTool(&d)
		documents, unused = append(documents, d), d.frequencies[len(d.frequencies):]
	}
	scoreDocuments(documents, len(m.terms))
	return selectBestTools(documents, limit)
}

// selectBestTools returns the tools of up to limit documents with a positive score, the best first.
func selectBestTools(documents []toolDocument, limit int) []rawjson.Value {
	var best []*toolDocument
	for i := range documents {
		d, index := &documents[i], len(best)
		for index > 0 && best[index-1].score < d.score {
			index--
		}
		if d.score > 0 && index < limit {
			best = slices.Insert(best[:min(len(best), limit-1)], index, d)
		}
	}
	ranked := make([]rawjson.Value, len(best))
	for i, d := range best {
		ranked[i] = d.tool
	}
	return ranked
}

func newTermMatcher(query string) *termMatcher {
	m := &termMatcher{termsByWord: map[string]int{}}
	for original, rest := cutWord([]byte(query)); len(original) > 0; original, rest = cutWord(rest) {
		word := string(appendLowerCase(nil, original))
		if english.IsStopWord(word) {
			continue
		}
		term := english.Stem(word, false)
		if !slices.Contains(m.terms, term) {
			m.addTerm(term)
		}
		m.termsByWord[word] = slices.Index(m.terms, term)
	}
	return m
}

func (m *termMatcher) addTerm(term string) {
	m.terms = append(m.terms, term)
	secondBytes := uint32(math.MaxUint32)
	if getSharedPrefixLength(term) > 1 {
		secondBytes = getByteBit(term[1])
	}
	m.prefixes[term[0]] |= secondBytes
	if 'a' <= term[0] && term[0] <= 'z' {
		m.prefixes[term[0]-'a'+'A'] |= secondBytes
	}
}

// getByteBit returns one bit, which is the same for both cases of an ASCII letter.
func getByteBit(c byte) uint32 { return 1 << (c % 32) }

// mayMatchWord returns false if the first two bytes of word show that its stem is not a term.
func (m *termMatcher) mayMatchWord(word []byte) bool {
	first, second := word[0], word[min(1, len(word)-1)]
	return m.prefixes[first]&getByteBit(second) != 0 || first|second >= utf8.RuneSelf
}

// indexTool sets the length and the frequencies of d.
func (m *termMatcher) indexTool(d *toolDocument) {
	var name, title, annotations, description, inputSchema rawjson.Value
	for key, value := range d.tool.Members() {
		switch string(key.Text()) {
		case "name":
			name = value
		case "title":
			title = value
		case "annotations":
			annotations = value
		case "description":
			description = value
		case "inputSchema":
			inputSchema = value
		}
	}
	if len(title.Text()) == 0 {
		title = annotations.Get("title")
	}
	m.addText(d, name.Text(), nameWeight)
	m.addText(d, title.Text(), titleWeight)
	m.addText(d, description.Text(), descriptionWeight)
	for parameter, schema := range inputSchema.Get("properties").Members() {
		m.addText(d, parameter.Text(), parameterWeight)
		m.addText(d, schema.Get("description").Text(), parameterWeight)
	}
}

func (m *termMatcher) addText(d *toolDocument, text []byte, weight float64) {
	for word, rest := cutWord(text); len(word) > 0; word, rest = cutWord(rest) {
		d.length += weight
		if !m.mayMatchWord(word) {
			continue
		}
		if index := m.findTerm(word); index >= 0 {
			d.addOccurrence(index, weight)
		}
	}
}

// findTerm returns the index of the term that word has as its stem, or -1.
func (m *termMatcher) findTerm(word []byte) int {
	m.word = appendLowerCase(m.word[:0], word)
	index, isKnown := m.termsByWord[string(m.word)]
	if !isKnown {
		index = -1
		if slices.ContainsFunc(m.terms, func(term string) bool { return mayHaveStem(m.word, term) }) {
			index = slices.Index(m.terms, english.Stem(string(m.word), false))
		}
		m.termsByWord[string(m.word)] = index
	}
	return index
}

// mayHaveStem returns false if word, in lower case, lacks the prefix that stem shares with each of its words.
func mayHaveStem(word []byte, stem string) bool {
	length := getSharedPrefixLength(stem)
	return len(word) >= length && string(word[:length]) == stem[:length]
}

// getSharedPrefixLength returns the number of leading bytes that stem shares with each of its words.
func getSharedPrefixLength(stem string) int { return max(1, len(stem)-maxAddedSuffixLength) }

func scoreDocuments(documents []toolDocument, termCount int) {
	documentCount, totalLength := float64(len(documents)), 0.0
	matchCounts := make([]float64, termCount)
	for _, d := range documents {
		totalLength += d.length
		for _, f := range d.frequencies {
			matchCounts[f.termIndex]++
		}
	}
	inverseFrequencies := make([]float64, termCount)
	for term, matchCount := range matchCounts {
		inverseFrequencies[term] = math.Log1p((documentCount - matchCount + 0.5) / (matchCount + 0.5))
	}
	for i := range documents {
		d := &documents[i]
		for _, f := range d.frequencies {
			lengthFactor := 1 - lengthNormalization + lengthNormalization*d.length*documentCount/totalLength
			d.score += inverseFrequencies[f.termIndex] * f.frequency * (termSaturation + 1) /
				(f.frequency + termSaturation*lengthFactor)
		}
	}
}
