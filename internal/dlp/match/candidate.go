package match

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// A candidate is a hit of the prefilter, with the result of comparing its first bytes with the prefixes.
type candidate struct {
	prefixes uint32 // the bits of those that accept the bytes
	hit      uint16
	read     uint8 // prefixLen if every character was compared, or else the number of leading plain bytes
	isEscape bool  // an escape may start at hit
}

// A candidate is selected by a window of raw bytes, in which lookBehind bytes precede the trigger.
const windowSize, lookBehind = 16, 2

// escapedQuote is \" in little-endian order. It follows each short key and value of JSON inside a string, so the bytes
// after it are compared too.
const escapedQuote = '\\' | '"'<<8

// maxEscapedQuotes is the number of backslashes that can be removed from a window.
const maxEscapedQuotes = windowSize - lookBehind - prefixLen

// A candidateBatch holds the candidate of each hit at the index of that hit. If they were compacted, each would wait
// for the address of the previous one.
type candidateBatch [64]candidate

// selectCandidatesPortable fills results, and returns a bit for each hit that some prefix or the escape bucket
// accepts. hits are relative to base, and must fit in results.
func (g *patternGroup) selectCandidatesPortable(raw []byte, base int, hits []uint16, results *candidateBatch) (selected uint64) {
	for n, hit := range hits {
		c := candidate{prefixes: math.MaxUint32, hit: hit, isEscape: true}
		if start := base + int(hit) - lookAhead - lookBehind; start >= 0 && start+windowSize <= len(raw) {
			window := (*[windowSize]byte)(raw[start:])
			pair := window[lookBehind+lookAhead:]
			c.isEscape = mayStartEscape[pair[0]] && g.isEscapePair(pair[0], pair[1])
			c.prefixes, c.read = g.prefixes.compareWindow(window)
		}
		if results[n] = c; c.prefixes != 0 || c.isEscape {
			selected |= 1 << n
		}
	}
	return selected
}

// compareWindow returns the fields of the candidate at window[lookBehind]. From the first byte that may start an
// escape other than the first escapedQuotes, every character is a wildcard.
func (p *prefixIndex) compareWindow(window *[windowSize]byte) (prefixes uint32, read uint8) {
	before := window[lookBehind-1]
	if mayStartEscape[before] || mayStartEscape[window[0]] {
		before = wildcardByte
	}
	chars := [prefixLen]byte(window[lookBehind:])
	read = countPlainBytes(&chars)
	plainCount := read
	for removed := range uint8(maxEscapedQuotes) {
		rest := window[lookBehind+plainCount+removed:]
		if plainCount == prefixLen || binary.LittleEndian.Uint16(rest) != escapedQuote {
			break
		}
		copy(chars[plainCount:], rest[1:])
		if plainCount = countPlainBytes(&chars); plainCount == prefixLen {
			read = prefixLen
		}
	}
	if plainCount == 0 {
		chars[0] = wildcardByte
	}
	row := p[chars[0]]
	prefixes = row.masks[0][before]
	for k := uint8(1); k < prefixLen; k++ {
		if k >= plainCount {
			chars[k] = wildcardByte
		}
		prefixes &= row.masks[k][chars[k]]
	}
	if prefixes&exclusionBit != 0 {
		prefixes &^= row.excluded
	}
	return prefixes, read
}

func countPlainBytes(chars *[prefixLen]byte) (count uint8) {
	for count < prefixLen && !mayStartEscape[chars[count]] {
		count++
	}
	return count
}

// findPatterns returns the patterns that could match at i. It decodes those of the first
// maxKeywordTrigger characters that c has not read.
func (p *prefixIndex) findPatterns(t *Text, i int, c candidate) (patterns uint64) {
	r, next := t.DecodeRuneAt(i)
	row, prefixes, read := p[hashRune(r)], c.prefixes, int(c.read)
	if i += read; read == 0 {
		prefixes, read, i = row.masks[0][wildcardByte], 1, next
	}
	for ; read < maxKeywordTrigger && prefixes != 0; read++ {
		r, i = t.DecodeRuneAt(i)
		prefixes &= row.masks[read][hashRune(r)]
	}
	for prefixes != 0 {
		bit := bits.TrailingZeros32(prefixes)
		patterns, prefixes = patterns|row.patterns[bit], prefixes&^row.covered[bit]
	}
	return patterns
}
