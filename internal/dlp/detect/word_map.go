package detect

import (
	"math/bits"
	"strings"
)

// A wordMap is a fixed map from lower-case words to values, in which a lookup ignores ASCII letter case. It hashes
// three bytes of a word and copies none, which is several times faster than a built-in map of a converted word.
type wordMap[V any] struct {
	entries []wordEntry[V] // with open addressing; the length is a power of two
}

type wordEntry[V any] struct {
	word  string // empty in an unused entry
	value V
}

// newWordMap returns a map from each of the space-separated words in a list to the list's key.
func newWordMap[V comparable](lists map[V]string) *wordMap[V] {
	const minEntriesPerWord = 3
	count := 0
	for _, list := range lists {
		count += len(strings.Fields(list))
	}
	m := &wordMap[V]{make([]wordEntry[V], 1<<bits.Len(uint(minEntriesPerWord*count)))}
	for value, list := range lists {
		for word := range strings.FieldsSeq(list) {
			*m.findEntry([]byte(word)) = wordEntry[V]{word, value}
		}
	}
	return m
}

// findEntry returns the entry of word, which is not empty, or the unused entry where it would be.
func (m *wordMap[V]) findEntry(word []byte) *wordEntry[V] {
	const multiplier = 0x9E3779B1
	sample := uint32(word[0]) | uint32(word[len(word)/2])<<8 | uint32(word[len(word)-1])<<16 | 0x202020 | uint32(len(word))<<24
	for i := int(sample * multiplier >> 16); ; i++ {
		if entry := &m.entries[i&(len(m.entries)-1)]; entry.word == "" || equalsLowerCase(word, entry.word) {
			return entry
		}
	}
}

// getValue returns the value of word, or the zero value.
func (m *wordMap[V]) getValue(word []byte) (value V) {
	if len(word) == 0 {
		return value
	}
	return m.findEntry(word).value
}

// equalsLowerCase reports whether text is lowerCase in any ASCII letter case.
func equalsLowerCase(text []byte, lowerCase string) bool {
	if len(text) != len(lowerCase) {
		return false
	}
	for i, b := range text {
		if b != lowerCase[i] && byte(toLower(rune(b))) != lowerCase[i] {
			return false
		}
	}
	return true
}

// A wordSet is a fixed set of lower-case words.
type wordSet struct{ words *wordMap[bool] }

func newWordSet(list string) wordSet { return wordSet{newWordMap(map[bool]string{true: list})} }

// has reports whether the set holds a word, in any letter case.
func (set wordSet) has(word []byte) bool { return set.words.getValue(word) }
