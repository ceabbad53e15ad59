package match

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MinKeywordLength is the minimum length of a keyword in bytes.
const MinKeywordLength = 3

// maxKeywordTrigger is the most characters of a keyword's trigger. Each space among them doubles the triggers.
const maxKeywordTrigger = 8

// keywordSeparators holds the characters that a space in a keyword matches.
const keywordSeparators = " _.-"

// NewKeywordPattern returns a pattern for the longest of keywords at the start of a word, also inside camelCase. A
// keyword that starts with a non-ASCII character matches anywhere. Letter case is ignored, and a space matches one of
// keywordSeparators or nothing. Keywords are in lower case and have at least MinKeywordLength bytes.
//
// A keyword of MinKeywordLength letters starts many words, so no lower-case ASCII letter may follow it except those
// of continuations.
func NewKeywordPattern(keywords []string, continuations string) *Pattern {
	p := &Pattern{trie: new(trieNode)}
	p.afterShortKeyword = newByteSet(func(r rune) bool { return r < 'a' || r > 'z' || strings.ContainsRune(continuations, r) })
	for _, keyword := range slices.Sorted(slices.Values(keywords)) { // so that similar ones share a bucket
		p.addKeywordTriggers(nil, keyword)
		node := p.trie
		for _, r := range keyword {
			node = node.addChild(r)
		}
		node.isKeyword = true
	}
	p.trie.asciiChildren = new([utf8.RuneSelf]*trieNode)
	for i, label := range p.trie.labels {
		if label < utf8.RuneSelf {
			p.trie.asciiChildren[label] = p.trie.children[i]
		}
	}
	return p
}

// addKeywordTriggers adds a trigger for each way in which the characters of rest can follow those of start. An initial
// ASCII letter has a trigger for each case, because only a capital can follow another letter.
func (p *Pattern) addKeywordTriggers(start trigger, rest string) {
	if rest == "" || len(start) == maxKeywordTrigger {
		p.triggers = append(p.triggers, start)
		return
	}
	r, size := utf8.DecodeRuneInString(rest)
	forms := []string{string(r) + string(unicode.ToUpper(r))}
	if r == ' ' {
		forms = []string{keywordSeparators}
		p.addKeywordTriggers(start, rest[size:])
	} else if len(start) == 0 && IsLetter(r) {
		forms = strings.Split(forms[0], "")
	}
	for _, form := range forms {
		var set runeSet
		for _, variant := range form {
			set = append(set, runeSet{{variant, variant}}...)
		}
		p.addKeywordTriggers(append(slices.Clip(start), set), rest[size:])
	}
}

type trieNode struct {
	labels         []rune
	children       []*trieNode
	afterSeparator *trieNode // the child for a space
	isKeyword      bool
	asciiChildren  *[utf8.RuneSelf]*trieNode // set for the root, which has too many children to search
}

func (n *trieNode) addChild(label rune) *trieNode {
	if label == ' ' {
		n.afterSeparator = cmp.Or(n.afterSeparator, new(trieNode))
		return n.afterSeparator
	}
	i := slices.Index(n.labels, label)
	if i < 0 {
		i, n.labels, n.children = len(n.labels), append(n.labels, label), append(n.children, new(trieNode))
	}
	return n.children[i]
}

// findMatchAt returns the end of the longest keyword suffix below n that starts at i, or -1.
func (n *trieNode) findMatchAt(t *Text, i int) int {
	for end := -1; ; {
		if n.isKeyword {
			end = max(end, i)
		}
		r, next := t.DecodeRuneAt(i)
		if IsLetter(r) {
			r |= 0x20
		} else if r >= utf8.RuneSelf {
			r = unicode.ToLower(r)
		}
		if n.afterSeparator != nil && isKeywordSeparator(r) {
			end = max(end, n.afterSeparator.findMatchAt(t, next))
		} else if n.afterSeparator != nil {
			end = max(end, n.afterSeparator.findMatchAt(t, i))
		}
		if n, i = n.findChild(r), next; n == nil {
			return end
		}
	}
}

func (n *trieNode) findChild(label rune) *trieNode {
	if n.asciiChildren != nil && uint32(label) < utf8.RuneSelf {
		return n.asciiChildren[label]
	}
	for i, other := range n.labels {
		if other == label {
			return n.children[i]
		}
	}
	return nil
}

func isKeywordSeparator(r rune) bool { return r < 'a' && strings.ContainsRune(keywordSeparators, r) }

// findKeywordAt returns the end of the keyword of p that starts at i, or -1.
func (p *Pattern) findKeywordAt(t *Text, i int) int {
	end := p.trie.findMatchAt(t, i)
	if end < 0 || !t.isKeywordStart(i) {
		return -1
	}
	isShort := end-i == MinKeywordLength && IsLetter(rune(t.Raw[i]))
	if after, _ := t.DecodeRuneAt(end); isShort && !p.afterShortKeyword.has(hashRune(after)) {
		return -1
	}
	return end
}

// getFollowingBytes returns the bytes, or the hashes of the runes, that may follow the trigger tr.
func (p *Pattern) getFollowingBytes(tr trigger) byteSet {
	if p.trie != nil && len(tr) == MinKeywordLength && IsLetter(tr[0][0].lo) {
		return p.afterShortKeyword
	}
	return newFullByteSet()
}

// isKeywordStart reports whether a keyword may start with the character at i.
func (t *Text) isKeywordStart(i int) bool {
	r, next := t.DecodeRuneAt(i)
	if !IsLetter(r) {
		return r >= utf8.RuneSelf
	}
	if i > 0 && t.Raw[i-1] == '\\' {
		return false
	}
	before, _ := t.DecodeRuneBefore(i)
	if !IsLetter(before) {
		return true
	}
	after, _ := t.DecodeRuneAt(next)
	return unicode.IsUpper(r) && (unicode.IsLower(before) || unicode.IsLower(after))
}
