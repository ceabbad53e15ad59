package detect

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

var (
	// plainLetters replaces the letters that have no decomposition, and the apostrophe, which keys cannot contain.
	plainLetters  = strings.NewReplacer("ß", "ss", "ø", "o", "ł", "l", "'", " ")
	germanUmlauts = strings.NewReplacer("ä", "ae", "ö", "oe", "ü", "ue")
)

// listSpellings returns the names of a comma-separated list, each also as it is written in ASCII: the key
// rodne_cislo has the name "rodné číslo". It omits a spelling that is one of labelWords, which keeps its role.
func listSpellings(list string) (names []string) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		names = append(names, name)
		for _, variant := range []string{name, germanUmlauts.Replace(name)} {
			ascii := strings.Map(removeMark, norm.NFD.String(plainLetters.Replace(variant)))
			isASCII := !strings.ContainsFunc(ascii, func(r rune) bool { return r > unicode.MaxASCII })
			if isASCII && labelWords.getValue([]byte(ascii)) == noRole {
				names = append(names, ascii)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func removeMark(r rune) rune {
	if unicode.IsMark(r) {
		return -1
	}
	return r
}
