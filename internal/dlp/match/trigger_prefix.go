package match

import (
	"iter"
	"math/bits"
	"strings"
	"unicode/utf8"
)

// A triggerPrefix holds the possible bytes at each of the first offsets of an unescaped trigger.
type triggerPrefix [triggerLen]byteSet

// newTriggerPrefix returns the prefix of tr, between preceding and following. Of a rune set that encodeBytes rejects,
// it includes only ASCII.
func newTriggerPrefix(preceding []byteSet, tr trigger, following byteSet) triggerPrefix {
	sets := append(make([]byteSet, 0, triggerLen+utf8.UTFMax), preceding...)
	for _, set := range tr {
		if len(sets) >= triggerLen {
			break
		}
		if encoded := set.encodeBytes(); encoded != nil {
			sets = append(sets, encoded...)
		} else {
			sets = append(sets, newASCIISet(set))
		}
	}
	for sets = append(sets, following); len(sets) < triggerLen; {
		sets = append(sets, newFullByteSet())
	}
	return triggerPrefix(sets)
}

var (
	// escapeLetters holds the last bytes of escapes such as \n, after which a word may start. probeAroundEscape finds
	// a word after an escape that ends in hex digits.
	escapeLetters = newByteSet(func(r rune) bool { return strings.ContainsRune("bfnrt", r) })
	letters       = newByteSet(IsLetter)
	nonLetters    = newByteSet(func(r rune) bool { return !IsLetter(r) })
	nonAlnums     = newByteSet(func(r rune) bool { return !IsAlnum(r) })
)

// getPrecedingBytes returns the unescaped bytes that may precede tr. Only those of a keyword depend on tr.
func (p *Pattern) getPrecedingBytes(tr trigger) byteSet {
	switch {
	case p.startsWord():
		return nonAlnums
	case p.trie != nil && 'a' <= tr[0][0].lo && tr[0][0].lo <= 'z':
		return nonLetters
	}
	return newFullByteSet()
}

// estimateProbability estimates how likely a position of ordinary text is to fit o.
func (o triggerPrefix) estimateProbability() float64 {
	product := 1.0
	for _, set := range o {
		product *= set.estimateProbability()
	}
	return product
}

// A byteSet has a bit for each byte.
type byteSet [4]uint64

func newFullByteSet() byteSet { return byteSet{^uint64(0), ^uint64(0), ^uint64(0), ^uint64(0)} }

func newByteSet(contains func(rune) bool) (s byteSet) {
	for b := range 1 << 8 {
		if contains(rune(b)) {
			s.add(b)
		}
	}
	return s
}

func newASCIISet(set runeSet) (s byteSet) {
	for _, x := range set {
		for r := x.lo; r <= min(x.hi, utf8.RuneSelf-1); r++ {
			s.add(int(r))
		}
	}
	return s
}

func (s *byteSet) add(b int) { s[b/64] |= 1 << (b % 64) }

func (s *byteSet) has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }

func newSingleByteSet(b byte) (s byteSet) {
	s.add(int(b))
	return s
}

func (s byteSet) union(t byteSet) byteSet {
	return byteSet{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]}
}

func (s byteSet) intersects(t byteSet) bool { return s[0]&t[0]|s[1]&t[1]|s[2]&t[2]|s[3]&t[3] != 0 }

func (s byteSet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(64*i + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// estimateProbability estimates how likely a byte of ordinary text is to be in s.
func (s byteSet) estimateProbability() float64 {
	const (
		lower  = (1<<26 - 1) << ('a' - 64)
		digits = (1<<10 - 1) << '0'
	)
	count := bits.OnesCount64
	common := count(s[0]&digits) + 2*count(s[1]&lower) + 8*count(s[0]&(1<<' '))
	return min(1, 0.009*float64(common)+0.003*float64(count(s[0])+count(s[1]))+0.0001*float64(count(s[2])+count(s[3])))
}
