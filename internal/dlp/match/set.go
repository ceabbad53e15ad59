package match

import (
	"math/bits"
	"slices"
	"unicode/utf8"
)

// groupSize is the number of patterns that share one pass.
const groupSize = 64

// A PatternSet is a list of patterns that are searched for together.
type PatternSet struct {
	groups      []*patternGroup
	runPatterns []int // indexes of the patterns from NewRunPattern
}

type patternGroup struct {
	*prefilter
	prefixes prefixIndex
	patterns []*Pattern
	first    int    // the index of patterns[0] in the set
	words    uint64 // the patterns whose triggers start a word
	regexps  uint64 // the patterns without an automaton
}

// NewSet prepares the search for patterns.
func NewSet(patterns []*Pattern) *PatternSet {
	var set PatternSet
	for part := range slices.Chunk(patterns, groupSize) {
		g := &patternGroup{prefilter: newPrefilter(part), prefixes: newPrefixIndex(part), patterns: part}
		g.first = len(set.groups) * groupSize
		for n, p := range part {
			if p.dfa == nil && p.re != nil {
				g.regexps |= 1 << n
			}
			if p.isRun {
				set.runPatterns = append(set.runPatterns, g.first+n)
			}
			if p.startsWord() {
				g.words |= 1 << n
			}
		}
		set.groups = append(set.groups, g)
	}
	return &set
}

// A Visitor receives the matches of each pattern in order of offset.
type Visitor interface {
	// Visit returns where the pattern's next match may start, which is after the start of
	// this one. If the match is taken, later patterns that start a word are not tried at its start.
	Visit(pattern int, m Span) (resume int, taken bool)
	// MayStartAt is called for a pattern from WithStartTest. It returns false if Visit would reject any match at offset.
	MayStartAt(pattern, offset int) bool
}

// VisitMatches finds the matches of all patterns in t.
func (s *PatternSet) VisitMatches(t *Text, v Visitor) {
	for _, g := range s.groups {
		scan := groupScan{patternGroup: g, text: t, visitor: v}
		scan.scanText()
		for left := g.regexps | scan.regexpFallback; left != 0; left &= left - 1 {
			scan.runRegexp(bits.TrailingZeros64(left))
		}
	}
	if len(s.runPatterns) > 0 {
		t.visitRuns(func(run Span) {
			for _, n := range s.runPatterns {
				v.Visit(n, run)
			}
		})
	}
}

// VisitCandidates is a cheap test for many short texts, which raw holds with a zero byte between them. It calls visit
// with a span that overlaps each text in which VisitMatches could find a match.
func (s *PatternSet) VisitCandidates(raw []byte, visit func(Span)) {
	t := &Text{Raw: raw}
	for _, g := range s.groups {
		if g.regexps != 0 {
			visit(Span{End: len(raw)})
			return
		}
		scan := groupScan{patternGroup: g, text: t, visitCandidate: visit}
		scan.scanText()
	}
	if len(s.runPatterns) > 0 {
		t.visitRuns(visit)
	}
}

// A groupScan is the state of the search for one patternGroup in one text.
type groupScan struct {
	*patternGroup
	text           *Text
	visitor        Visitor
	visitCandidate func(Span)     // if set, it replaces the automata and visitor
	probed         int            // the positions before this are done
	lastEscape     Span           // the last decoded backslash escape; escapes before its end are done
	resume         [groupSize]int // by pattern
	lookaheadBytes int            // the bytes read beyond matches
	regexpFallback uint64         // the patterns that are left to runRegexp
	candidates     candidateBatch
}

func (p *groupScan) scanText() {
	from := 0
	for _, gap := range p.text.Skip {
		p.scanRange(from, gap.Start)
		from, p.probed = gap.End, gap.End
	}
	p.scanRange(from, len(p.text.Raw))
}

// blockSize is the most bytes that are filtered between two checkpoints.
const blockSize = 1 << 15

func (p *groupScan) scanRange(from, to int) {
	batch := hitBatch{state: initialState}
	for ; to-from > chunkSize; from += batch.scanned {
		p.scanChunks(p.text.Raw[from:min(to, from+blockSize+1)], &batch)
		p.probeHits(from, batch.hits[:batch.count], p.text.Raw, from)
		p.text.Checkpoint()
	}
	// The last bytes are padded with zeros, so that a trigger can end and each hit has a whole window.
	var tail [windowSize + 2*chunkSize + 1]byte
	preceding := min(from, windowSize)
	size := copy(tail[windowSize-preceding:], p.text.Raw[from-preceding:to]) - preceding
	for i := 0; i < size+lookAhead; i += chunkSize {
		p.scanChunks(tail[windowSize+i:][:chunkSize+1], &batch)
		p.probeHits(from+i, batch.hits[:batch.count], tail[:], windowSize+i)
	}
}

// probeHits probes the hits of the prefilter, which are relative to base. It selects them by their bytes in raw, where
// they are relative to rawBase.
func (p *groupScan) probeHits(base int, hits []uint16, raw []byte, rawBase int) {
	for len(hits) > 0 { // slices.Chunk would move the caller's hitBatch to the heap
		part := hits[:min(len(hits), len(p.candidates))]
		hits = hits[len(part):]
		for selected := p.selectCandidates(raw, rawBase, part, &p.candidates); selected != 0; selected &= selected - 1 {
			c := p.candidates[bits.TrailingZeros64(selected)]
			if c.isEscape {
				p.probeAroundEscape(base + int(c.hit))
			}
			if c.prefixes != 0 {
				p.probePosition(base+int(c.hit)-lookAhead, c)
			}
		}
	}
}

// probeAroundEscape probes the offsets whose trigger the prefilter may have missed because of the escape at
// escapeOffset.
func (p *groupScan) probeAroundEscape(escapeOffset int) {
	raw := p.text.Raw
	if escapeOffset < p.lastEscape.End || escapeOffset >= len(raw) || !mayStartEscape[raw[escapeOffset]] {
		return
	}
	r, next := p.text.decodeEscapedRune(escapeOffset)
	if next == escapeOffset+1 && raw[escapeOffset] < utf8.RuneSelf { // not an escape, as in %s
		return
	}
	if raw[escapeOffset] == '\\' {
		p.lastEscape = Span{escapeOffset, next}
	}
	hidesWord := next-escapeOffset > 2 && next < len(raw) && IsAlnum(rune(raw[next-1])) && !mayStartEscape[raw[next]]
	if !p.isTriggerRune(r) && !hidesWord {
		return
	}
	for i := max(escapeOffset-(lanes-1), p.probed); i <= escapeOffset; {
		p.probePosition(i, candidate{})
		_, size := utf8.DecodeRune(raw[i:])
		i += size
	}
	if hidesWord {
		p.probePosition(next, candidate{})
	}
}

// probePosition runs the patterns that have a trigger at i, unless i has already been passed.
func (p *groupScan) probePosition(i int, c candidate) {
	t := p.text
	if i < p.probed || i >= len(t.Raw) {
		return
	}
	p.probed = i + 1
	if i < p.lastEscape.End && i > p.lastEscape.Start { // decoding a run of backslashes at each would take quadratic time
		return
	}
	candidates := p.prefixes.findPatterns(t, i, c) &^ p.regexpFallback
	if candidates == 0 {
		return
	}
	if p.visitCandidate != nil {
		p.visitCandidate(Span{i, i + 1})
		return
	}
	if i > 0 && !isWordSeparator[t.Raw[i-1]] {
		if t.isInsideRune(i) {
			return
		}
		if candidates&p.words != 0 {
			if before, _ := t.DecodeRuneBefore(i); IsAlnum(before) {
				candidates &^= p.words
			}
		}
	}
	for candidates != 0 {
		n := bits.TrailingZeros64(candidates)
		pattern := p.patterns[n]
		switch candidates &= candidates - 1; {
		case i < p.resume[n], pattern.hasStartTest && !p.visitor.MayStartAt(p.first+n, i):
		case pattern.trie != nil:
			if m := pattern.FindMatchAt(t, i); !m.Empty() {
				p.resume[n], _ = p.visitor.Visit(p.first+n, m)
			}
		case pattern.leadingClasses != nil:
			p.matchBeforeTrigger(n, i)
		case p.matchPattern(n, i):
			candidates &^= p.words
		}
	}
}

// matchBeforeTrigger runs pattern n at each offset from which it could reach the trigger at i.
func (p *groupScan) matchBeforeTrigger(n, i int) {
	t, pattern := p.text, p.patterns[n]
	from := t.SkipBytesBackward(i, p.resume[n], pattern.leadingBytes)
	before, at := t.DecodeRuneBefore(from)
	for before != End && at >= p.resume[n] && pattern.leadingClasses[pattern.dfa.getClass(before)] {
		from = at
		before, at = t.DecodeRuneBefore(from)
	}
	for from <= i && p.resume[n] <= i && p.regexpFallback&(1<<n) == 0 {
		if from >= p.resume[n] && (!pattern.word || !IsAlnum(before)) {
			p.matchPattern(n, from)
		}
		before, from = t.DecodeRuneAt(from)
	}
	if p.regexpFallback&(1<<n) == 0 {
		p.resume[n] = max(p.resume[n], i+1)
	}
}

// A pattern such as \w+@ can read far and fail at every position. Once the bytes
// read beyond matches exceed this bound, it runs on package regexp, which is slow but linear.
const (
	maxLookaheadPerByte = 16
	baseLookaheadBudget = 1 << 12
)

func (p *groupScan) matchPattern(n, i int) (taken bool) {
	pattern := p.patterns[n]
	end, reached, plainEnd := pattern.dfa.findMatchAt(p.text, i)
	if end > i {
		p.text.plainSpan = Span{i, plainEnd}
		p.resume[n], taken = p.visitor.Visit(p.first+n, Span{i, end})
		p.text.plainSpan = Span{}
	}
	if !pattern.word {
		if p.lookaheadBytes += reached - max(i, end); p.lookaheadBytes > baseLookaheadBudget+maxLookaheadPerByte*len(p.text.Raw) {
			p.regexpFallback |= 1 << n
		}
	}
	return taken
}

// runRegexp finds the remaining matches of pattern n with package regexp, in a decoded copy of each string.
func (p *groupScan) runRegexp(n int) {
	t, pattern := p.text, p.patterns[n]
	read := pattern.selectDecoder(t)
	var plain []byte
	for i := 0; i < len(t.Raw); i++ {
		t.Checkpoint()
		at, done := i, 0
		for plain = plain[:0]; i < len(t.Raw) && !t.IsStringBoundary(i); {
			var r rune
			r, i = read(i)
			plain = utf8.AppendRune(plain, r)
		}
		for _, found := range pattern.re.FindAllIndex(plain, -1) {
			m := Span{Start: advanceDecodedOffset(read, at, found[0]-done)}
			m.End = advanceDecodedOffset(read, m.Start, found[1]-found[0])
			if at, done = m.End, found[1]; m.Start >= p.resume[n] && !m.Empty() {
				p.resume[n], _ = p.visitor.Visit(p.first+n, m)
			}
		}
	}
}
