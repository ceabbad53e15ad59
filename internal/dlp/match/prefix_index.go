package match

import (
	"math"
	"math/bits"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// prefixLen is the most characters that are looked at to choose the patterns to try.
const prefixLen = 12

// runeHashCount is the number of results of hashRune.
const runeHashCount = utf8.RuneSelf + 32

// A prefixIndex selects candidate patterns from the first runes at an offset. It is indexed by hashRune of the
// first rune.
type prefixIndex [runeHashCount]*prefixRow

// A prefixRow holds the prefixes with one first rune. Similar prefixes share a bit of each mask.
type prefixRow struct {
	masks    [prefixLen][runeHashCount]uint32 // by offset and character; offset 0 stands for the preceding byte
	excluded uint32                           // the bits that are cleared if exclusionBit is set
	patterns [classCount + 1]uint64           // by bit
	covered  [classCount + 1]uint32           // by bit, the bits that add no pattern to it
}

const (
	// classCount is the number of bits of a mask that stand for a prefixClass.
	classCount = 31
	// exclusionBit stands for the row's excluded prefix, which accepts no wildcard. See WithExcludedPrefixes.
	exclusionBit = 1 << classCount
)

// A prefixClass is the union of the prefixes that share a bit of a prefixRow.
type prefixClass struct {
	sets     [prefixLen]byteSet // indexed as prefixRow.masks is
	patterns uint64
	cost     float64 // the expected number of patterns that it selects at a position of ordinary text
}

func (c *prefixClass) union(other *prefixClass) prefixClass {
	merged := prefixClass{patterns: c.patterns | other.patterns}
	merged.cost = float64(bits.OnesCount64(merged.patterns))
	for k, set := range &other.sets {
		if merged.sets[k] = c.sets[k].union(set); merged.sets[k] != newFullByteSet() {
			merged.cost *= merged.sets[k].estimateProbability()
		}
	}
	return merged
}

// A prefixIndexBuilder holds the classes of each row.
type prefixIndexBuilder [runeHashCount][]prefixClass

// wildcardByte is DEL, which every pattern accepts. It replaces a byte that was not read.
const wildcardByte = 0x7F

// newPrefixIndex returns the index of at most groupSize patterns. No row is nil, and that of wildcardByte accepts
// everything.
func newPrefixIndex(patterns []*Pattern) (index prefixIndex) {
	var builder prefixIndexBuilder
	for n, p := range patterns {
		if p.dfa != nil {
			builder.addProgram(n, p)
		}
		if p.trie != nil {
			builder.addKeywords(n, p)
		}
	}
	empty := newPrefixRow(nil)
	for i, classes := range builder {
		if index[i] = empty; len(classes) > 0 {
			index[i] = newPrefixRow(classes)
		}
	}
	for n, p := range patterns {
		for _, prefix := range p.excludedPrefixes {
			for first := range prefix[0].all() {
				index[first].addExclusion(n, prefix)
			}
		}
	}
	index[wildcardByte] = newPrefixRow(nil)
	for k := range prefixLen {
		index[wildcardByte].addMaskBits(k, newFullByteSet(), math.MaxUint32)
	}
	return index
}

// addExclusion makes prefix clear the classes that hold only pattern n, unless the row has an exclusion.
func (row *prefixRow) addExclusion(n int, prefix []byteSet) {
	if row.excluded != 0 || !slices.Contains(row.patterns[:], 1<<n) {
		return
	}
	row.excluded = exclusionBit
	for bit, patterns := range row.patterns {
		if patterns == 1<<n {
			row.excluded |= 1 << bit
		}
	}
	for k := range prefixLen {
		set := newFullByteSet()
		if 0 < k && k < len(prefix) {
			set = prefix[k]
		}
		row.addMaskBits(k, set, exclusionBit)
	}
}

// addMaskBits sets bits in the masks of the characters in set at offset k.
func (row *prefixRow) addMaskBits(k int, set byteSet, bits uint32) {
	for c := range set.all() {
		if c >= runeHashCount {
			break
		}
		row.masks[k][c] |= bits
	}
}

func newPrefixRow(classes []prefixClass) *prefixRow {
	row := new(prefixRow)
	for bit, class := range classes {
		row.patterns[bit] = class.patterns
	}
	for bit, patterns := range row.patterns {
		for other, otherPatterns := range row.patterns {
			if otherPatterns&^patterns == 0 {
				row.covered[bit] |= 1 << other
			}
		}
	}
	for k := range prefixLen {
		bitsBySet := map[byteSet]uint32{} // most classes accept every character at their later offsets
		for bit := range classes {
			bitsBySet[classes[bit].sets[k]] |= 1 << bit
		}
		for set, bits := range bitsBySet {
			set.add(wildcardByte)
			row.addMaskBits(k, set, bits)
		}
	}
	return row
}

// hashRune maps ASCII other than wildcardByte to itself, and every other rune to one of the values above.
func hashRune(r rune) byte {
	if uint32(r) < wildcardByte {
		return byte(r)
	}
	return byte(r)%(runeHashCount-utf8.RuneSelf) | utf8.RuneSelf
}

func hashRuneSet(set runeSet) (s byteSet) {
	for _, x := range set {
		for r := x.lo; r <= min(x.hi, x.lo+runeHashCount); r++ {
			s.add(int(hashRune(r)))
		}
	}
	return s
}

// maxPathCount is the number of prefixes that one first instruction of a program is split into, at most.
const maxPathCount = 8

// addProgram adds the ways in which the matches of pattern n can begin, from its triggers on.
func (p *prefixIndexBuilder) addProgram(n int, pattern *Pattern) {
	w := epsilonWalker{prog: pattern.tail, seen: make([]int, len(pattern.tail.Inst))}
	// addPaths adds at most pathCount prefixes that start with sets and continue with one of the instructions ready.
	var addPaths func(sets []byteSet, ready []*syntax.Inst, pathCount int)
	addPaths = func(sets []byteSet, ready []*syntax.Inst, pathCount int) {
		var threads []uint32
		var set byteSet
		for _, in := range ready {
			threads, set = append(threads, in.Out), set.union(hashRuneSet(getInstructionRunes(in)))
		}
		if sets = append(slices.Clip(sets), set); len(sets) == prefixLen {
			p.addPrefix(n, pattern, nil, sets)
			return
		}
		ready = slices.Clone(w.computeClosure(threads, allAssertions))
		if i := slices.IndexFunc(ready, func(in *syntax.Inst) bool { return in.Op == syntax.InstMatch }); i >= 0 {
			if pattern.afterWord == nil || !set.intersects(letters) {
				p.addPrefix(n, pattern, nil, sets)
				return
			}
			p.addPrefix(n, pattern, nil, append(slices.Clip(sets), *pattern.afterWord))
			ready = slices.Delete(ready, i, i+1)
		}
		if len(ready) > pathCount {
			addPaths(sets, ready, pathCount)
			return
		}
		for i := range ready {
			addPaths(sets, ready[i:i+1], pathCount/len(ready))
		}
	}
	for _, first := range slices.Clone(w.computeClosure([]uint32{uint32(pattern.tail.Start)}, allAssertions)) {
		addPaths(nil, []*syntax.Inst{first}, maxPathCount)
	}
}

// addKeywords adds the triggers of the keyword pattern n.
func (p *prefixIndexBuilder) addKeywords(n int, pattern *Pattern) {
	for _, tr := range pattern.triggers {
		sets := make([]byteSet, len(tr), prefixLen+1)
		for k, set := range tr {
			sets[k] = hashRuneSet(set)
		}
		p.addPrefix(n, pattern, tr, sets)
	}
}

// addPrefix adds a prefix of pattern n. sets holds the hashes of its runes, and tr is its trigger if it is a keyword.
func (p *prefixIndexBuilder) addPrefix(n int, pattern *Pattern, tr trigger, sets []byteSet) {
	prefix := prefixClass{patterns: 1 << n}
	for k := copy(prefix.sets[:], append(sets, pattern.getFollowingBytes(tr))); k < prefixLen; k++ {
		prefix.sets[k] = newFullByteSet()
	}
	firsts := prefix.sets[0]
	prefix.sets[0] = pattern.getPrecedingBytes(tr)
	for first := range firsts.all() {
		if first < runeHashCount {
			p[first] = addToBestClass(p[first], &prefix)
		}
	}
}

// addToBestClass gives prefix a class of its own while a bit is free, and then adds it to the class whose cost grows
// least.
func addToBestClass(classes []prefixClass, prefix *prefixClass) []prefixClass {
	if len(classes) < classCount {
		return append(classes, prefix.union(prefix))
	}
	best, leastGrowth := &classes[0], math.Inf(1)
	for i := range classes {
		if growth := classes[i].union(prefix).cost - classes[i].cost; growth < leastGrowth {
			best, leastGrowth = &classes[i], growth
		}
	}
	*best = best.union(prefix)
	return classes
}
