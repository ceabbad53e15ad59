package detect

import (
	"bytes"
	"maps"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
)

// A keyRule declares values that are sensitive under certain keys, columns or preceding labels.
type keyRule struct {
	// names is a comma-separated list in lower case. A space in a name matches any separator, or none. A key matches
	// if it ends with a name, optionally followed by keySuffixWords: "passport" matches customerPassportNo.
	// Diacritics are optional; see listSpellings.
	names string
	// value is a regex that must match at the start of the value, and end at a word boundary. It may match spaces.
	// If it is empty, the whole value is taken, as for a configured field.
	value string
	// validate, if set, receives the decoded value and reports whether it is sensitive.
	validate func(value []byte) bool

	detector   *Detector
	getPattern func() *match.Pattern // of value, compiled on first use; nil without a value
}

func (r *keyRule) takesWholeValue() bool { return r.getPattern == nil }

// keySuffixWords may follow the name of a keyRule in a key or label.
var keySuffixWords = []string{
	"numbers", "number", "nummer", "numero", "num", "nbr", "no", "nr", "id", "code", "value", "号码", "號碼", "编号", "番号", "번호", "号", "號",
}

func (d *Detector) compileKeyRules() {
	for i := range d.keyRules {
		rule := &d.keyRules[i]
		rule.detector = d
		if rule.value != "" {
			rule.getPattern = sync.OnceValue(func() *match.Pattern { return match.MustCompile(rule.value, true) })
		}
	}
}

// A keyRuleIndex maps normalized names to the rules that list them.
type keyRuleIndex map[string][]*keyRule

// newKeyRuleIndex indexes the key rules of detectors, and returns the auxiliary detector that matches their names.
func newKeyRuleIndex(detectors []*Detector) (keyRuleIndex, *Detector) {
	index, names := keyRuleIndex{}, map[string]bool{}
	for _, d := range detectors {
		for i := range d.keyRules {
			for _, name := range listSpellings(d.keyRules[i].names) {
				normalized := string(appendNormalizedName(nil, []byte(name)))
				index[normalized], names[name] = append(index[normalized], &d.keyRules[i]), true
			}
		}
	}
	var suffixInitials []byte
	for _, suffix := range keySuffixWords {
		suffixInitials = append(suffixInitials, suffix[0])
	}
	pattern := match.NewKeywordPattern(slices.Collect(maps.Keys(names)), string(suffixInitials))
	return index, &Detector{pattern: pattern, inWord: true, confirm: visitRuleKey}
}

// findRules returns the rules for the longest name that key ends with.
func (index keyRuleIndex) findRules(key []byte) []*keyRule {
	if len(index) == 0 || len(key) > maxKeyLen {
		return nil
	}
	var buf [2 * maxKeyLen]byte
	var isBoundary [2*maxKeyLen + 1]bool
	name, previous := buf[:0], ' '
	for i, r := range string(key) {
		if unicode.IsLetter(r) || unicode.IsMark(r) || r == '\'' {
			isBoundary[len(name)] = !unicode.IsLetter(previous) && previous != '\'' || isCJK(r) || isCJK(previous) ||
				unicode.IsUpper(r) && (unicode.IsLower(previous) || i+1 < len(key) && isLower(rune(key[i+1])))
			name = utf8.AppendRune(name, unicode.ToLower(r))
		} else if match.IsDigit(r) {
			isBoundary[len(name)] = true
			name = append(name, byte(r))
		}
		previous = r
	}
	for len(name) > 0 {
		for start := range name {
			if !isBoundary[start] {
				continue
			}
			if rules := index[string(name[start:])]; rules != nil {
				return rules
			}
		}
		shorter := trimKeySuffix(name)
		if len(shorter) == len(name) {
			break
		}
		name = shorter
	}
	return nil
}

// trimKeySuffix removes a trailing digit or one of keySuffixWords from a normalized name.
func trimKeySuffix(name []byte) []byte {
	for _, suffix := range keySuffixWords {
		if shorter, found := bytes.CutSuffix(name, []byte(suffix)); found {
			return shorter
		}
	}
	return bytes.TrimRight(name, "0123456789")
}
