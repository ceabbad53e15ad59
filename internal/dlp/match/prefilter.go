package match

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

// A prefilter finds the offsets where a trigger may start, by shift-or over pairs of bytes. The trigger prefixes
// are distributed over 15 buckets. A pair's entry has one 16-bit mask for each lane, in which a bucket's bit is clear
// if one of its prefixes accepts that pair in that lane. The last bucket looks ahead for an escape, which no prefix
// covers; the offsets before it are then probed individually.
type prefilter struct {
	// pairs holds the entries, each with its last lane first. Zeros precede every entry, so reading it from up to
	// three masks earlier shifts it.
	pairs [paddingSize + entrySize*pairCount]byte

	// used has a bit for each character of a trigger, which it shares with a few rare others.
	used [slots / 64]uint64
}

const (
	// lanes is the number of pairs in a triggerPrefix. The first is the byte before a trigger and its first byte.
	lanes = triggerLen - 1
	// lookAhead is the distance from the start of a trigger to the pair in its last lane.
	lookAhead = lanes - 2

	entrySize   = 16
	paddingSize = entrySize - 2*lanes
	pairCount   = 1 << 15

	buckets      = 15
	escapeBucket = 1 << buckets

	slots = 1 << 16
)

// hashPair returns the index of a pair's entry. first is signed, because VPMADDUBSW in the assembly reads it so. With a
// factor near a power of two, the pairs of lower-case letters would compete for a few cache sets.
func hashPair(first, second byte) int {
	return (111*int(int8(first)) + int(foldByte(second))) & (pairCount - 1)
}

// foldByte drops the high bit, which the next pair tests.
func foldByte(b byte) byte { return b & 0x7F }

// getEntry returns the masks of a pair.
func (s *prefilter) getEntry(first, second byte) *[2 * lanes]byte {
	return (*[2 * lanes]byte)(s.pairs[paddingSize+entrySize*hashPair(first, second):])
}

// isEscapePair reports whether the escape bucket accepts a pair.
func (s *prefilter) isEscapePair(first, second byte) bool {
	return binary.LittleEndian.Uint16(s.getEntry(first, second)[:])&escapeBucket == 0
}

func (s *prefilter) isTriggerRune(r rune) bool { return s.used[uint16(r)/64]>>(r&63)&1 != 0 }

const (
	// chunkSize is the number of pairs that are filtered in one step.
	chunkSize = 64
	// batchSize is the number of hits after which no further chunk is filtered. The stages after the prefilter evict
	// its table from the CPU's cache, so a batch fills several candidateBatches.
	batchSize = 248
	maxHits   = batchSize + chunkSize
	// initialState is the state before a text. Any trigger may start at its first byte, and an escape at any byte.
	initialState = (escapeBucket - 1) * (1<<32 | 1<<16 | 1)
)

// A hitBatch is the result of one call of scanChunks. A hit is the offset of a pair with which a bucket has accepted
// all lanes.
type hitBatch struct {
	state   uint64 // the masks for the next four pairs, from the pairs before them
	scanned int    // the number of pairs
	count   int
	hits    [maxHits]uint16
}

// scanChunksPortable filters whole chunks of raw, until batch is full or less than a chunk and one byte remains.
func (s *prefilter) scanChunksPortable(raw []byte, batch *hitBatch) {
	state, count, i := batch.state, 0, 0
	for count < batchSize && i+chunkSize < len(raw) {
		for end := i + chunkSize; i < end; i++ {
			entry := s.getEntry(raw[i], raw[i+1])
			if uint16(state)|binary.LittleEndian.Uint16(entry[:]) != 0xFFFF {
				batch.hits[count] = uint16(i)
				count++
			}
			state = state>>16 | binary.LittleEndian.Uint64(entry[2:])
		}
	}
	batch.state, batch.scanned, batch.count = state, i, count
}

// A prefilterBuilder holds the intermediate tables of newPrefilter.
type prefilterBuilder struct {
	*prefilter
	buckets [buckets + 1]bucket // the last is the escape bucket
}

func newPrefilter(patterns []*Pattern) *prefilter {
	d := &prefilterBuilder{prefilter: new(prefilter)}
	var prefixes []*triggerPrefix
	for _, p := range patterns {
		for _, tr := range p.triggers {
			for _, set := range tr[:min(len(tr), lanes)] {
				d.addTriggerRunes(set)
			}
			preceding := []byteSet{p.getPrecedingBytes(tr).union(escapeLetters)}
			prefixes = append(prefixes, new(newTriggerPrefix(preceding, tr, p.getFollowingBytes(tr))))
		}
	}
	d.addDecodedEscapes()
	for lane := range lanes - 1 {
		d.buckets[buckets].lanes[lane].addPairs(newFullByteSet(), newFoldedSet(newFullByteSet()))
	}
	for _, prefix := range sortDistinctPrefixes(prefixes) {
		addToBestBucket(d.buckets[:buckets], prefix)
	}
	d.writeEntries()
	return d.prefilter
}

// writeEntries converts d.buckets to d.pairs.
func (d *prefilterBuilder) writeEntries() {
	rejectsAll := bytes.Repeat([]byte{0xFF}, 2*lanes)
	for pair := range pairCount {
		copy(d.pairs[paddingSize+entrySize*pair:], rejectsAll)
	}
	for bucket := range d.buckets {
		for lane := range lanes {
			maskByte := paddingSize + 2*(lanes-1-lane) + bucket/8
			for first, seconds := range &d.buckets[bucket].lanes[lane].seconds {
				for second := range seconds.all() {
					pair := hashPair(byte(first), byte(second))
					d.pairs[maskByte+entrySize*pair] &^= 1 << (bucket % 8)
				}
			}
		}
	}
}

func (d *prefilterBuilder) addEscapePairs(first, second byteSet) {
	d.buckets[buckets].lanes[lanes-1].addPairs(first, newFoldedSet(second))
}

// addEscape adds the first two bytes of s to the escape bucket.
func (d *prefilterBuilder) addEscape(s string) {
	d.addEscapePairs(newSingleByteSet(s[0]), newSingleByteSet(s[1]))
}

// addDecodedEscapes adds the escapes that Text decodes to the escape bucket.
func (d *prefilterBuilder) addDecodedEscapes() {
	for _, start := range []string{`\\`, `\u`, "&#", "&q", "\uFF01", "\uFF5E", "\u00A0", "\u2010", "\u3000"} {
		d.addEscape(start)
	}
	for _, digit := range "0234567cdefCDEF" {
		d.addEscape("%" + string(digit))
	}
	for letter, r := range map[string]rune{`"`: '"', "'": '\'', "/": '/', "b": '\b', "f": '\f', "n": '\n', "r": '\r', "t": '\t'} {
		if d.isTriggerRune(r) {
			d.addEscape(`\` + letter)
		}
	}
}

// addTriggerRunes marks the runes of set as used. Those that a triggerPrefix omits are added to the escape bucket.
func (d *prefilterBuilder) addTriggerRunes(set runeSet) {
	isEncoded := set.encodeBytes() != nil
	all := set.has(utf8.RuneError)
	for _, x := range set {
		all = all || x.hi-x.lo >= slots
		for r := x.lo; r <= min(x.hi, x.lo+slots); r++ {
			if d.used[uint16(r)/64] |= 1 << (r & 63); r >= utf8.RuneSelf && !all && !isEncoded {
				d.addEscape(string(r))
			}
		}
	}
	if all {
		d.addEscapePairs(byteSet{2: ^uint64(0), 3: ^uint64(0)}, newFullByteSet())
	}
}
