package rawjson

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"
)

// shortStringSize is the length in bytes up to which a string without escapes is faster to read without vectors.
const shortStringSize = 24

// skipShortString is skipPlainBytes for the first shortStringSize bytes of the string whose quote is at offset start.
func skipShortString(src []byte, start int) int {
	return skipPlainBytes(src[:min(start+1+shortStringSize, len(src))], start+1)
}

// parseString indexes the string at p.offset.
func (p *parser) parseString() error {
	src, start := p.src, p.offset+1
	end, isClosed := findClosingQuote(src, skipValidContent(src, start))
	if !isClosed {
		return &SyntaxError{end, "a character or escape of a string, or its closing quote"}
	}
	var flags uint32
	if bytes.IndexByte(src[start:end], '\\') >= 0 {
		flags = escapedFlag
	}
	p.addScalar(end+1, flags)
	return nil
}

// These masks repeat a value in each byte of a word.
const lowBits, highBits = 0x0101010101010101, 0x8080808080808080

// skipPlainBytes returns the index of the first quote, backslash or control character from i on, reading eight bytes
// at a time. It does not examine a final group of fewer than eight bytes.
func skipPlainBytes(src []byte, i int) int {
	for ; i <= len(src)-8; i += 8 {
		w := binary.LittleEndian.Uint64(src[i : i+8])
		// The XOR with 2 moves the quote next to the control characters, so one subtraction finds both.
		if special := ((w ^ lowBits*2 - lowBits*'!') | (w ^ lowBits*'\\' - lowBits)) &^ w & highBits; special != 0 {
			return i + bits.TrailingZeros64(special)>>3
		}
	}
	return i
}

// The states of the string automaton. Each is the bit offset of its next state within an entry of transitions, so a
// transition is one shift and has no branch to mispredict.
const (
	inText = iota * 6
	afterBackslash
	fourDigitsLeft
	threeDigitsLeft
	twoDigitsLeft
	oneDigitLeft
	stringClosed
	stringInvalid
)

var transitions = func() (table [256]uint64) {
	for c := range table {
		for state := inText; state <= stringInvalid; state += 6 {
			table[c] |= uint64(getNextState(state, byte(c))) << state
		}
	}
	return table
}()

func getNextState(state int, c byte) int {
	switch {
	case state == inText && c == '"':
		return stringClosed
	case state == inText && c == '\\':
		return afterBackslash
	case state == inText && c >= ' ', state == afterBackslash && shortEscapes[c] != 0:
		return inText
	case state == afterBackslash && c == 'u':
		return fourDigitsLeft
	case state >= fourDigitsLeft && state <= oneDigitLeft && strings.IndexByte("0123456789abcdefABCDEF", c) >= 0:
		return (state + 6) % stringClosed
	}
	return stringInvalid
}

// findClosingQuote returns the index of a string's closing quote and true, or the index of the first invalid byte
// and false. i must be outside any escape.
func findClosingQuote(src []byte, i int) (end int, ok bool) {
	if hasByteAt(src, i, '"') {
		return i, true
	}
	t, state := &transitions, uint64(inText)
	for ; i <= len(src)-16; i += 16 {
		b := (*[16]byte)(src[i:])
		s := t[b[3]] >> (t[b[2]] >> (t[b[1]] >> (t[b[0]] >> (state & 63) & 63) & 63) & 63)
		s = t[b[7]] >> (t[b[6]] >> (t[b[5]] >> (t[b[4]] >> (s & 63) & 63) & 63) & 63)
		s = t[b[11]] >> (t[b[10]] >> (t[b[9]] >> (t[b[8]] >> (s & 63) & 63) & 63) & 63)
		s = t[b[15]] >> (t[b[14]] >> (t[b[13]] >> (t[b[12]] >> (s & 63) & 63) & 63) & 63)
		if s&63 >= stringClosed {
			break
		}
		state = s
	}
	for ; i < len(src); i++ {
		switch state = t[src[i]] >> (state & 63) & 63; state {
		case stringClosed:
			return i, true
		case stringInvalid:
			return i, false
		}
	}
	return i, false
}
