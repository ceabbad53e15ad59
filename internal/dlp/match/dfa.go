package match

import (
	"encoding/binary"
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

// maxTransitions bounds an automaton. A pattern that needs more runs on package regexp.
const maxTransitions = 1 << 16

// A dfa finds the match that package regexp would find at one offset, with one table lookup for each rune. Runes
// that the pattern does not distinguish share a class. The table next is stored by class column, so that a run of
// digits stays within one cache line. Whether a match ends before a rune can depend on that rune (\b, $), so the
// state after it carries the match flag in its lowest bit.
type dfa struct {
	byteColumns   [1 << 8]uint16 // the column of each byte, or 0 if it must be decoded first
	next          []uint16
	height        uint16 // of a column
	hasAssertions bool   // the character before a match matters
	starts        [len(contexts)]uint16
	ascii         [utf8.RuneSelf]uint8
	bounds        []rune  // where each range of other characters starts
	classes       []uint8 // the class of each of those ranges
}

const (
	endClass = 0
	dead     = 0
	matched  = 1
)

// contexts holds one character of each kind that ^, $ and \b tell apart.
var contexts = [...]rune{End, '\n', 'a', ' '}

func getContextIndex(r rune) int {
	switch {
	case r == End:
		return 0
	case r == '\n':
		return 1
	case syntax.IsWordChar(r):
		return 2
	}
	return 3
}

// findMatchAt returns the end of the match that starts at i, or -1, the offset up to which it read, and an offset before
// which it read no escape.
func (d *dfa) findMatchAt(t *Text, i int) (end, reached, plainEnd int) {
	state := uint(d.starts[0])
	if d.hasAssertions {
		if r, at := t.DecodeRuneBefore(i); !t.IsStringBoundary(at) {
			state = uint(d.starts[getContextIndex(r)])
		}
	}
	for end, plainEnd = -1, len(t.Raw); ; {
		// If the last transition ends the match, its end does not depend on a lookup, so the CPU can run ahead.
		state, i, end = d.readPlainBytes(t.Raw, state, i, end)
		switch plainEnd = min(plainEnd, i); state {
		case dead | matched:
			return i - 1, i, plainEnd
		case dead:
			return end, i, plainEnd
		}
		class, next := uint8(endClass), i+1
		if i+1 < len(t.Raw) && binary.LittleEndian.Uint16(t.Raw[i:]) == escapedQuote {
			class, next = d.ascii['"'], i+2
		} else if i < len(t.Raw) && !t.IsStringBoundary(i) {
			var r rune
			r, next = t.decodeEscapedRune(i)
			class = d.getClass(r)
		}
		switch state = d.getNextState(state, class); {
		case state == dead|matched:
			return i, next, plainEnd
		case state == dead:
			return end, next, plainEnd
		case state&matched != 0:
			end = i
		}
		i = next
	}
}

// readPlainBytes is the inner loop of findMatchAt for unescaped ASCII bytes. It makes no calls, so that its variables stay
// in registers.
func (d *dfa) readPlainBytes(raw []byte, state uint, i, end int) (uint, int, int) {
	for table := d.next; uint(i) < uint(len(raw)) && state > dead|matched; i++ {
		column := d.byteColumns[raw[i]]
		if column == 0 {
			break
		}
		if state = uint(table[uint(column)+state]); state&matched != 0 {
			end = i
		}
	}
	return state, i, end
}

// matchesPrefix reports whether text starts with a match. It decodes no escapes.
func (d *dfa) matchesPrefix(text []byte) bool {
	state := uint(d.starts[0])
	for len(text) > 0 && state != dead && state&matched == 0 {
		r, size := utf8.DecodeRune(text)
		state, text = d.getNextState(state, d.getClass(r)), text[size:]
	}
	return (state|d.getNextState(state, endClass))&matched != 0
}

func (d *dfa) getNextState(state uint, class uint8) uint {
	return uint(d.next[uint(class)*uint(d.height)+state])
}

func (d *dfa) getClass(r rune) uint8 {
	if r < utf8.RuneSelf {
		return d.ascii[r]
	}
	i, exact := slices.BinarySearch(d.bounds, r)
	if !exact {
		i--
	}
	return d.classes[i]
}

// newDFA returns nil if the automaton would be too large.
func newDFA(prog *syntax.Prog) *dfa {
	d := &dfa{hasAssertions: slices.ContainsFunc(prog.Inst, func(in syntax.Inst) bool { return in.Op == syntax.InstEmptyWidth })}
	examples := d.buildClasses(prog)
	if examples == nil {
		return nil
	}
	type state struct {
		threads []uint32 // in order of preference
		before  int      // the context
		number  int
	}
	var states []state
	var key []byte
	numbers, free := map[string]int{}, [...]int{2, 3} // the next even and odd number
	number := func(threads []uint32, before, flag int) uint16 {
		if len(threads) == 0 {
			return uint16(dead + flag)
		}
		if !d.hasAssertions {
			before = 0
		}
		key = append(key[:0], byte(before), byte(flag))
		for _, pc := range threads {
			key = append(key, byte(pc), byte(pc>>8), byte(pc>>16))
		}
		if numbers[string(key)] == 0 {
			numbers[string(key)], states = free[flag], append(states, state{slices.Clone(threads), before, free[flag]})
			free[flag] += 2
		}
		return uint16(numbers[string(key)]) // which fits, or else newDFA returns nil
	}
	for context := range contexts {
		d.starts[context] = number([]uint32{uint32(prog.Start)}, context, 0)
	}
	w := epsilonWalker{prog: prog, seen: make([]int, len(prog.Inst))}
	var threads []uint32
	var rows []uint16
	for n := 0; n < len(states); n++ { //nolint:intrange // each row may add states
		if max(free[0], free[1])*len(examples) > maxTransitions {
			return nil
		}
		for _, r := range examples {
			flag := 0
			threads = threads[:0]
			for _, in := range w.computeClosure(states[n].threads, syntax.EmptyOpContext(contexts[states[n].before], r)) {
				if in.Op == syntax.InstMatch {
					flag = matched
					break // what follows is less preferred than this match
				}
				if r != End && in.MatchRune(r) {
					threads = append(threads, in.Out)
				}
			}
			rows = append(rows, number(threads, getContextIndex(r), flag))
		}
	}
	height := max(free[0], free[1])
	d.height, d.next = uint16(height), make([]uint16, height*len(examples))
	for i, to := range rows {
		d.next[i%len(examples)*height+states[i/len(examples)].number] = to
	}
	for b, class := range d.ascii {
		if !mayStartEscape[b] && b != '"' {
			d.byteColumns[b] = uint16(class) * d.height
		}
	}
	return d
}

// buildClasses partitions the runes into equivalence classes and returns one rune of each, or nil if there are
// more than 256.
func (d *dfa) buildClasses(prog *syntax.Prog) []rune {
	var readers []*syntax.Inst
	distinct := map[string]bool{}
	d.bounds = []rune{utf8.RuneSelf}
	for pc := range prog.Inst {
		in := &prog.Inst[pc]
		set := getInstructionRunes(in)
		if key := fmt.Sprint(set); set != nil && !distinct[key] {
			distinct[key], readers = true, append(readers, in)
			for _, r := range set {
				d.bounds = append(d.bounds, max(r.lo, utf8.RuneSelf), max(r.hi+1, utf8.RuneSelf))
			}
		}
	}
	slices.Sort(d.bounds)
	d.bounds = slices.Compact(d.bounds)

	examples, known := []rune{End}, map[string]int{}
	classOf := func(r rune) uint8 {
		signature := make([]byte, len(readers)+1)
		for i, in := range readers {
			if in.MatchRune(r) {
				signature[i] = 1
			}
		}
		if d.hasAssertions {
			signature[len(readers)] = byte(getContextIndex(r))
		}
		if known[string(signature)] == 0 {
			known[string(signature)], examples = len(examples), append(examples, r)
		}
		return uint8(known[string(signature)])
	}
	for r := range d.ascii {
		d.ascii[r] = classOf(rune(r))
	}
	for _, r := range d.bounds {
		d.classes = append(d.classes, classOf(r))
	}
	if len(examples) > 1<<8 {
		return nil
	}
	return examples
}

// A runeSet is a set of characters, as ranges.
type runeSet []struct{ lo, hi rune }

func (s runeSet) has(r rune) bool {
	return slices.ContainsFunc(s, func(x struct{ lo, hi rune }) bool { return x.lo <= r && r <= x.hi })
}

// encodeBytes returns the possible bytes at each offset of the UTF-8 of s, if s is one non-ASCII letter in one or two
// cases of the same length, and otherwise nil. U+FFFD does not count, since it matches any invalid byte.
func (s runeSet) encodeBytes() (sets []byteSet) {
	if len(s) == 0 || len(s) > 2 || s[0].lo < utf8.RuneSelf {
		return nil
	}
	sets = make([]byteSet, len(string(s[0].lo)))
	for _, x := range s {
		if x.lo != x.hi || x.lo == utf8.RuneError || utf8.RuneLen(x.lo) != len(sets) {
			return nil
		}
		for k, b := range []byte(string(x.lo)) {
			sets[k].add(int(b))
		}
	}
	return sets
}

// getInstructionRunes returns the characters that an instruction reads, or nil if it reads none.
func getInstructionRunes(in *syntax.Inst) (set runeSet) {
	if len(in.Rune) == 1 {
		first := in.Rune[0]
		set = runeSet{{first, first}}
		for r := unicode.SimpleFold(first); r != first && in.MatchRune(r); r = unicode.SimpleFold(r) {
			set = append(set, runeSet{{r, r}}...)
		}
		return set
	}
	for pair := range slices.Chunk(in.Rune, 2) {
		set = append(set, runeSet{{pair[0], pair[1]}}...)
	}
	return set
}

// allAssertions is the context in which ^, $ and \b all hold.
const allAssertions = ^syntax.EmptyOp(0)

// An epsilonWalker follows the instructions of a program that consume no input.
type epsilonWalker struct {
	prog  *syntax.Prog
	seen  []int // the round in which each instruction was last reached
	round int
	found []*syntax.Inst
}

// computeClosure returns, in priority order, the instructions reachable from threads that consume a rune or match.
// The result is valid until the next call.
func (w *epsilonWalker) computeClosure(threads []uint32, context syntax.EmptyOp) []*syntax.Inst {
	w.round, w.found = w.round+1, w.found[:0]
	for _, pc := range threads {
		w.visitInstruction(pc, context)
	}
	return w.found
}

func (w *epsilonWalker) visitInstruction(pc uint32, context syntax.EmptyOp) {
	if w.seen[pc] == w.round {
		return
	}
	w.seen[pc] = w.round
	switch in := &w.prog.Inst[pc]; in.Op {
	case syntax.InstFail:
	case syntax.InstAlt, syntax.InstAltMatch:
		w.visitInstruction(in.Out, context)
		w.visitInstruction(in.Arg, context)
	case syntax.InstEmptyWidth:
		if syntax.EmptyOp(in.Arg)&^context == 0 {
			w.visitInstruction(in.Out, context)
		}
	case syntax.InstCapture, syntax.InstNop:
		w.visitInstruction(in.Out, context)
	default:
		w.found = append(w.found, in)
	}
}
