package search

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// A runeClass says how a character takes part in a word.
type runeClass uint8

const (
	classSeparator runeClass = iota
	classLower
	classUpper
	classCaseless // a digit, a mark, or a letter without case
	classUnspaced // a character of a script without spaces, which is a word of its own
)

func classifyRune(r rune) runeClass {
	switch {
	case !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r):
		return classSeparator
	case r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai):
		return classUnspaced
	case unicode.IsUpper(r):
		return classUpper
	case unicode.IsLower(r):
		return classLower
	}
	return classCaseless
}

var asciiClasses = func() (classes [utf8.RuneSelf]runeClass) {
	for r := range classes {
		classes[r] = classifyRune(rune(r))
	}
	return classes
}()

// cutWord returns the first word of text, which is empty if there is none, and the text after it.
// It splits at punctuation and at camelCase boundaries.
func cutWord(text []byte) (word, rest []byte) {
	start, previous := 0, classSeparator
	for i := 0; i < len(text); {
		class, size := asciiClasses[text[i]%utf8.RuneSelf], 1
		if text[i] >= utf8.RuneSelf {
			var r rune
			r, size = utf8.DecodeRune(text[i:])
			class = classifyRune(r)
		}
		switch {
		case class == classLower && previous == classLower:
		case previous == classSeparator:
			start = i
		case class == classSeparator, class == classUnspaced, previous == classUnspaced,
			class == classUpper && previous == classLower:
			return text[start:i], text[i:]
		}
		previous, i = class, i+size
		for class == classLower && i < len(text) && text[i]-'a' < 26 { // most of a word
			i++
		}
	}
	if previous == classSeparator {
		return nil, nil
	}
	return text[start:], nil
}

func appendLowerCase(dst, word []byte) []byte {
	for i, c := range word {
		if c >= utf8.RuneSelf {
			return append(dst, bytes.ToLower(word[i:])...)
		}
		if asciiClasses[c] == classUpper {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}
