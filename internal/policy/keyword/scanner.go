package keyword

import (
	"slices"
	"unicode/utf8"
)

// A partialMatch is a keyword prefix that ends at the current offset. Inside a gap, node is the gap's target.
type partialMatch struct {
	node  *trieNode
	state gapState
}

// A textScanner matches keywords in one text, which may arrive in chunks.
type textScanner struct {
	*Matcher
	found         *[]string
	previousClass charClass
	active, spare []partialMatch
}

// scanChunk searches text, followed by an implicit gap.
func (s *textScanner) scanChunk(text []byte) {
	var buffer [4]foldedChar
	for len(text) > 0 {
		remaining := 1 // bytes to consume before the prefilter runs again
		if len(s.active) == 0 {
			end, found := s.prefilter.findCandidate(text, s.previousClass)
			if !found {
				s.previousClass = classOther
				return
			}
			start := s.rewindToWindow(text[:end])
			text, remaining = text[start:], end-start
		}
		for remaining > 0 {
			parts, size := decodeNextChar(buffer[:], text)
			for _, c := range parts {
				s.consumeChar(c)
			}
			text, remaining = text[size:], remaining-size
		}
	}
	s.consumeChar(asciiChars['\n'])
}

// rewindToWindow returns the offset of the last window of text, and sets s.previousClass for scanning from there.
func (s *textScanner) rewindToWindow(text []byte) (start int) {
	var buffer [4]foldedChar
	start = len(text)
	for seen := 0; len(text) > 0; {
		_, size := utf8.DecodeLastRune(text)
		parts, _ := decodeNextChar(buffer[:], text[len(text)-size:])
		text = text[:len(text)-size]
		if seen < windowSize {
			start, seen = len(text), seen+min(len(parts), 1)
			continue
		}
		for _, c := range slices.Backward(parts) {
			if !c.isMark {
				s.previousClass = c.class
				return start
			}
		}
	}
	return start
}

// endText discards the partial matches, so that the next chunk starts a new text.
func (s *textScanner) endText() { s.active = s.active[:0] }

func (s *textScanner) consumeChar(c foldedChar) {
	old := s.active
	s.active, s.spare = s.spare[:0], old
	isBoundary := isWordBoundary(s.previousClass, c.class)
	for _, t := range old {
		if t.state == stateLiteral {
			if isBoundary {
				s.reportKeywords(t.node.wordMatches)
			}
			s.addPartialMatch(t.node.gap, getGapStartState(c.r))
		} else {
			first, second := t.state.getNextStates(c.r)
			s.addPartialMatch(t.node, first)
			s.addPartialMatch(t.node, second)
		}
		if t.state == stateLiteral || t.state == stateInGap || t.state == stateVersionComment {
			s.followEdge(t.node, c.r)
		}
	}
	if isBoundary {
		s.followEdge(&s.words, c.r)
	}
	s.followEdge(&s.substrings, c.r)
	if !c.isMark {
		s.previousClass = c.class
	}
}

func (s *textScanner) followEdge(from *trieNode, r rune) {
	if to := from.getChild(r); to != nil {
		s.reportKeywords(to.matches)
		s.addPartialMatch(to, stateLiteral)
	}
}

func (s *textScanner) addPartialMatch(node *trieNode, state gapState) {
	if t := (partialMatch{node, state}); node != nil && state != stateRejected && !slices.Contains(s.active, t) {
		s.active = append(s.active, t)
	}
}

func (s *textScanner) reportKeywords(names []string) {
	for _, name := range names {
		if i, known := slices.BinarySearch(*s.found, name); !known {
			*s.found = slices.Insert(*s.found, i, name)
		}
	}
}
