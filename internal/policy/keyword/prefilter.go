package keyword

import (
	"encoding/binary"
	"math"
	"slices"
	"unicode"
	"unicode/utf8"
)

// windowSize is the number of leading characters of a keyword that the prefilter tests.
const windowSize = 4

// A prefilter finds the offsets at which a keyword may start. It has no false negatives; textScanner verifies each
// candidate.
//
// It runs the shift-or algorithm over pairs of characters, with the keywords in eight groups. The entry of a pair has
// one byte for each index in the window. Each byte has one bit for each group, which is clear if a keyword of that
// group can have the pair at that index. The first pair starts before the keyword, so it also tests the word boundary.
type prefilter struct {
	pairs   [1 << 15]uint32
	nibbles nibbleFilter
}

// getPairIndex returns the table index of two codes, which equals their little-endian load from ASCII text.
func getPairIndex(first, second byte) uint16 { return (uint16(first) | uint16(second)<<8) & 0x7F7F }

// getPrefilterCode returns c itself if it is ASCII. Otherwise it returns a non-letter, so that a word boundary is
// assumed on both sides of c.
func (c foldedChar) getPrefilterCode() byte {
	switch {
	case c.r >= utf8.RuneSelf:
		return byte(c.r & 63)
	case c.class == classUpper:
		return byte(c.r) - 'a' + 'A'
	}
	return byte(c.r)
}

func newPrefilter() *prefilter {
	s := new(prefilter)
	for i := range s.pairs {
		s.pairs[i] = math.MaxUint32
	}
	return s
}

// listMatchingCodes returns the prefilter codes of the characters that match the keyword character c.
func listMatchingCodes(c foldedChar) []byte {
	switch {
	case c.r == ' ':
		return filterASCIICodes(func(c foldedChar) bool { return getGapStartState(c.r) != stateRejected })
	case c.r < utf8.RuneSelf:
		return []byte{byte(c.r), byte(unicode.ToUpper(c.r))}
	}
	return []byte{c.getPrefilterCode()}
}

func filterASCIICodes(test func(foldedChar) bool) (codes []byte) {
	for code, c := range asciiChars {
		if test(c) {
			codes = append(codes, byte(code))
		}
	}
	return codes
}

func (s *prefilter) addKeyword(chars []foldedChar, substring bool) {
	known := chars[:min(len(chars), windowSize)]
	if gap := slices.IndexFunc(known, func(c foldedChar) bool { return c.r == ' ' }); gap >= 0 {
		known = known[:gap+1] // a gap has variable length, so only its first character is tested
	}
	// A short keyword accepts any pair in the last indexes of the window, so each short length has its own group.
	group := len(known) - 1
	if len(known) == windowSize {
		group += int(known[1].r+known[2].r) % (8 - group)
	}
	allCodes := filterASCIICodes(func(foldedChar) bool { return true })
	firsts := allCodes
	for index, c := range known {
		seconds := listMatchingCodes(c)
		s.nibbles.addCodes(index, group, seconds)
		for _, first := range firsts {
			for _, second := range seconds {
				if index > 0 || substring || isWordBoundary(asciiChars[first].class, asciiChars[second].class) {
					s.pairs[getPairIndex(first, second)] &^= 1 << (8*index + group)
				}
			}
		}
		firsts = seconds
	}
	for index := len(known); index < windowSize; index++ {
		if bit := uint32(1) << (8*index + group); s.pairs[0]&bit != 0 {
			for i := range s.pairs {
				s.pairs[i] &^= bit
			}
			s.nibbles.addCodes(index, group, allCodes)
		}
	}
}

// A prefilterState is the prefilter's state after the first end bytes of a text.
type prefilterState struct {
	end      int
	previous byte   // the code of the last character
	mask     uint64 // in byte n, a clear bit for each group that the last n+1 characters may start
}

func (s *prefilter) consumeCode(p prefilterState, code byte) prefilterState {
	return prefilterState{p.end, code, p.mask<<8 | uint64(s.pairs[getPairIndex(p.previous, code)])}
}

func (p prefilterState) hasCandidate() bool { return uint8(p.mask>>(8*(windowSize-1))) != 0xFF }

// findCandidate returns the end offset of the first window in which a keyword may start. The last window may be
// incomplete, because a keyword can continue in the next chunk.
func (s *prefilter) findCandidate(text []byte, before charClass) (end int, found bool) {
	var buffer [4]foldedChar
	p := prefilterState{previous: " aA"[before], mask: math.MaxUint64}
	for p.end < len(text) {
		parts, size := decodeNextChar(buffer[:], text[p.end:])
		p.end += size
		for _, c := range parts {
			p = s.consumeCode(p, c.getPrefilterCode())
			if p.hasCandidate() {
				return p.end, true
			}
		}
		if size == 1 {
			p = s.skipASCII(text, p)
		} else {
			p = s.skipNonASCII(text, p)
		}
	}
	return p.end, uint32(s.consumeCode(p, '\n').mask)|0xFF != math.MaxUint32
}

// scalarRunSize is the number of bytes that skipASCII consumes before each use of the nibbleFilter. It bounds the cost
// of that filter where it skips little: in short or non-ASCII text, and with many keywords.
const scalarRunSize = 32

// skipASCII consumes ASCII text. It stops before a group of four bytes with a candidate or a non-ASCII byte.
func (s *prefilter) skipASCII(text []byte, p prefilterState) prefilterState {
	const noPartialWindow = 1<<(8*(windowSize-1)) - 1
	pairs := &s.pairs
	for {
		for runEnd := p.end + scalarRunSize; p.end < runEnd; p.end += 4 {
			if p.end+7 > len(text) {
				return s.skipLastBytes(text, p)
			}
			w := binary.LittleEndian.Uint64(text[p.end-1 : p.end+7])
			state := p.mask<<32 | uint64(pairs[w&0x7F7F])<<24 | uint64(pairs[w>>8&0x7F7F])<<16 |
				uint64(pairs[w>>16&0x7F7F])<<8 | uint64(pairs[w>>24&0x7F7F])
			if w&0x8080808080 != 0 || uint32(state>>24) != math.MaxUint32 {
				return p
			}
			p.mask, p.previous = state, byte(w>>32)
		}
		if p.mask&noPartialWindow == noPartialWindow {
			p.end += s.nibbles.skipText(text[p.end:])
			p.previous = text[p.end-1]
		}
	}
}

// skipLastBytes consumes ASCII text byte by byte. It stops before a candidate or a non-ASCII byte.
func (s *prefilter) skipLastBytes(text []byte, p prefilterState) prefilterState {
	for p.end < len(text) && text[p.end] < utf8.RuneSelf {
		after := s.consumeCode(p, text[p.end])
		if after.hasCandidate() {
			break
		}
		p = after
		p.end++
	}
	return p
}

// skipNonASCII consumes multi-byte text. It stops before a candidate, a run of ASCII, or a character with noCode.
func (s *prefilter) skipNonASCII(text []byte, p prefilterState) prefilterState {
	codes := &getBMPTable().codes
	for p.end+4 <= len(text) {
		var code byte
		w, size := binary.LittleEndian.Uint32(text[p.end:p.end+4]), 1
		switch { // this is twice as fast as utf8.DecodeRune
		case w&0xC0E0 == 0x80C0 && w&0x1E != 0:
			code, size = codes[w&0x1F<<6|w>>8&0x3F], 2
		case w&0xC0C0F0 == 0x8080E0 && w&0x200F != 0 && w&0x200F != 0x200D:
			code, size = codes[w&0x0F<<12|w>>2&0xFC0|w>>16&0x3F], 3
		case w&0x80 == 0 && w&0x80808000 != 0:
			code = byte(w)
		default:
			return p
		}
		after := s.consumeCode(p, code)
		if code == noCode || after.hasCandidate() {
			break
		}
		p = after
		p.end += size
	}
	return p
}
