package keyword

import (
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A charClass classifies a character for the detection of word boundaries.
type charClass uint8

const (
	classOther charClass = iota
	classLower           // a Latin letter in lower case, or without case
	classUpper
)

// isWordBoundary reports whether a word can start or end between two characters.
func isWordBoundary(before, after charClass) bool {
	return before == classOther || after == classOther || before == classLower && after == classUpper
}

// A foldedChar is a character after NFKD decomposition and case folding.
type foldedChar struct {
	r      rune // case-folded; all white space except CR and LF is ' '
	class  charClass
	isMark bool // a combining mark, which belongs to the preceding letter
}

var asciiChars = func() (chars [utf8.RuneSelf]foldedChar) {
	for r := range rune(len(chars)) {
		chars[r] = foldRune(r)
	}
	return chars
}()

func foldRune(r rune) foldedChar {
	switch {
	case r == '\n' || r == '\r':
		return foldedChar{r: r}
	case unicode.IsSpace(r):
		return foldedChar{r: ' '}
	}
	c := foldedChar{r: unicode.ToLower(unicode.ToUpper(r))}
	switch {
	case !unicode.Is(unicode.Latin, r):
		c.isMark = unicode.Is(unicode.Mn, r)
	case unicode.IsUpper(r):
		c.class = classUpper
	default:
		c.class = classLower
	}
	return c
}

func isInvisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// decodeNextChar returns the folded form of the first character of text, and its size in bytes. The result may alias
// buffer.
func decodeNextChar(buffer []foldedChar, text []byte) ([]foldedChar, int) {
	if b := text[0]; b < utf8.RuneSelf {
		return asciiChars[b : b+1], 1
	}
	r, size := utf8.DecodeRune(text)
	if r >= planeSize {
		return appendDecomposedRune(buffer[:0], r), size
	}
	p := getBMPTable()
	return p.chars[p.starts[r]:p.starts[r+1]], size
}

const planeSize = 1 << 16

// A foldingTable holds the folded form of each character in the Basic Multilingual Plane.
type foldingTable struct {
	chars  []foldedChar
	starts [planeSize + 1]uint32 // offsets into chars
	codes  [planeSize]byte       // prefilter codes; noCode unless the folded form is one character
}

const noCode = 0xFF

var getBMPTable = sync.OnceValue(func() *foldingTable {
	p := &foldingTable{chars: make([]foldedChar, 0, planeSize+planeSize/8)}
	for r := range rune(planeSize) {
		p.chars, p.codes[r] = appendDecomposedRune(p.chars, r), noCode
		p.starts[r+1] = uint32(len(p.chars))
		if p.starts[r+1] == p.starts[r]+1 {
			p.codes[r] = p.chars[p.starts[r]].getPrefilterCode()
		}
	}
	return p
})

func appendDecomposedRune(dst []foldedChar, r rune) []foldedChar {
	if isInvisible(r) {
		return dst
	}
	parts := norm.NFKD.PropertiesString(string(r)).Decomposition()
	if parts == nil {
		return append(dst, foldRune(r))
	}
	for _, part := range string(parts) {
		dst = append(dst, foldRune(part))
	}
	return dst
}

// normalizeKeyword returns the folded characters of keyword, trimmed, with one ' ' for each run of white space.
func normalizeKeyword(keyword string) []foldedChar {
	var all []foldedChar
	for _, r := range keyword {
		all = appendDecomposedRune(all, r)
	}
	var kept []foldedChar
	gap := false
	for _, c := range all {
		switch {
		case unicode.IsSpace(c.r):
			gap = kept != nil
		case gap:
			kept, gap = append(kept, foldedChar{r: ' '}, c), false
		default:
			kept = append(kept, c)
		}
	}
	return kept
}
