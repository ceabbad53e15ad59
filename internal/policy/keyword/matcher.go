// Package keyword finds keywords in the strings of a request, regardless of letter case, spacing and escaping.
//
// The keywords form a trie. A textScanner tracks every trie node that the text so far can reach, so time is linear in
// the text length. While there is no partial match, a prefilter skips the text in which no keyword can start.
package keyword

import (
	"errors"
	"slices"
)

// A Matcher searches for a fixed set of keywords. Once they are added, it can be used concurrently.
type Matcher struct {
	words, substrings trieNode
	prefilter         *prefilter
}

// NewMatcher returns a Matcher without keywords.
func NewMatcher() *Matcher { return &Matcher{prefilter: newPrefilter()} }

type trieNode struct {
	runes       []rune      // the labels of the outgoing edges
	children    []*trieNode // the target of each edge in runes
	gap         *trieNode   // the target of the edge for a gap between words
	matches     []string    // the keywords that end at this node
	wordMatches []string    // the keywords that end at this node if a word boundary follows
}

// Validate returns an error if keyword has no visible character.
func Validate(keyword string) error {
	if normalizeKeyword(keyword) == nil {
		return errors.New("a keyword needs a visible character")
	}
	return nil
}

// AddKeyword registers keyword, which is reported as name. If substring is true, it also matches inside words.
func (m *Matcher) AddKeyword(name, keyword string, substring bool) error {
	if err := Validate(keyword); err != nil {
		return err
	}
	node, isWord, chars := &m.words, !substring, normalizeKeyword(keyword)
	if substring {
		node = &m.substrings
	}
	for _, c := range chars {
		node, isWord = node.addChild(c.r), isWord && (c.class != classOther || c.isMark)
	}
	if isWord {
		node.wordMatches = append(node.wordMatches, name)
	} else {
		node.matches = append(node.matches, name)
	}
	m.prefilter.addKeyword(chars, substring)
	return nil
}

func (n *trieNode) getChild(r rune) *trieNode {
	if i := slices.Index(n.runes, r); i >= 0 {
		return n.children[i]
	}
	return nil
}

func (n *trieNode) addChild(r rune) *trieNode {
	if r == ' ' {
		if n.gap == nil {
			n.gap = &trieNode{}
		}
		return n.gap
	}
	if n.getChild(r) == nil {
		n.runes, n.children = append(n.runes, r), append(n.children, &trieNode{})
	}
	return n.getChild(r)
}
