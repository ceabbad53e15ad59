// Package detect finds sensitive values in text: by their format, by their key, label or column, and inside base64.
// It has no knowledge of MCP, and does not modify the text.
//
// A scan runs all patterns in one pass. A match is either a value, which its detector's confirm function validates,
// or the start of a structure. Structures are handled in two layers:
//
//   - A reader (reader_*.go) parses one kind of structure, and yields each value with its context as an assignment.
//   - The classifier (*classifier.go) decides whether that value is sensitive, and for which detector.
//
// Both use a cursor, which handles escapes (cursor.go), line prefixes and wrapped lines (line.go).
package detect

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"mcp-guardian/internal/dlp/match"
)

type span = match.Span

// The groups of built-in detectors.
const (
	Secrets = "secrets"
	PII     = "pii"
	// Personal is off unless a setting names it.
	Personal = "personal"
)

// A Detector finds one kind of value.
type Detector struct {
	Name  string
	Group string

	// regex matches the value, or a word that precedes it. Unless inWord is set,
	// a match does not start after a letter or digit.
	regex  string
	inWord bool
	// These optional fields only save time. At each match that confirm accepts, the text starts with a match of the
	// regex prefix and of none of excludedPrefixes, which may all extend beyond the match, and mayStartAt is true.
	prefix           string
	excludedPrefixes []string
	mayStartAt       func(s *scanState, offset int) bool
	// confirm returns the value for a match, or an empty span.
	// Without one, every match is a value.
	confirm func(s *scanState, m span) span
	// resume returns where the next match may start after confirm has rejected m. That is after m.Start.
	resume func(s *scanState, m span) int
	// roles lists the roles of the keys and columns whose values it takes.
	roles []keyRole
	// keyRules lists the keys, columns and labels whose values it takes. A detector that has some needs no regex.
	keyRules []keyRule
	// mask returns what may be shown of a value. Without one, nothing may.
	mask func(value string) string

	// hits are samples with each value in «», and misses are look-alikes. Tests check both.
	hits, misses []string

	fields  *NameSet
	pattern *match.Pattern
	// isUserDefined is set for custom and imported detectors, which use no reader.
	isUserDefined bool
}

// MaskValue returns a value with most of it hidden.
func (d *Detector) MaskValue(value string) string {
	if d.mask == nil {
		return "********" // a fixed length, so that the secret's length is not disclosed
	}
	return d.mask(removeANSICodes(value))
}

// Samples returns texts in which d finds a value, marked with «», and texts in which it finds none.
func (d *Detector) Samples() (hits, misses []string) { return d.hits, d.misses }

// ListBuiltinDetectors returns the built-in detectors, the more specific ones first.
func ListBuiltinDetectors() []*Detector { return slices.Clone(getBuiltinDetectors()) }

var getBuiltinDetectors = sync.OnceValue(func() []*Detector {
	return slices.Concat(
		compileDetectors(PII, append(newPIIDetectors(), newIdentityDetectors()...)),
		compileDetectors(Secrets, newSecretDetectors()),
		compileDetectors(Personal, newPersonalDetailDetectors()),
	)
})

// getAuxiliaryDetectors returns the detectors that only start a reader or a decoder, and have no findings of their
// own.
var getAuxiliaryDetectors = sync.OnceValue(func() []*Detector {
	return compileDetectors("", []*Detector{newColumnTrigger(), newBase64Trigger(), newANSITrigger(), newMarkerTrigger(), newSnapshotTrigger()})
})

func compileDetectors(group string, detectors []*Detector) []*Detector {
	for _, d := range detectors {
		d.Group = group
		d.compileKeyRules()
		if d.regex != "" {
			d.pattern = match.MustCompile(d.regex, !d.inWord)
		}
		if d.prefix != "" {
			d.pattern = d.pattern.WithPrefix(d.prefix)
		}
		if d.excludedPrefixes != nil {
			d.pattern = d.pattern.WithExcludedPrefixes(d.excludedPrefixes...)
		}
		if d.mayStartAt != nil {
			d.pattern = d.pattern.WithStartTest()
		}
	}
	return detectors
}

// NewCustomDetector returns a detector for a regular expression that does not match empty
// text. If that has a group named value, only the group is sensitive.
func NewCustomDetector(name, regex string) (*Detector, error) {
	pattern, err := match.Compile(regex)
	if err != nil {
		return nil, err
	}
	d := &Detector{Name: name, regex: regex, inWord: true, isUserDefined: true, pattern: pattern, mask: newEdgeMask(0)}
	if group := pattern.Regexp().SubexpIndex("value"); group >= 0 {
		d.confirm = func(s *scanState, m span) span { return pattern.FindGroup(&s.Text, m, group) }
	}
	return d, nil
}

// FieldName is the name of the detector that NewFieldDetector returns.
const FieldName = "field"

// NewFieldDetector returns a detector for the values under the keys and columns in names. Letter case and separators
// are ignored, and * matches any text.
func NewFieldDetector(names []string) *Detector {
	var plain, forms []string
	for _, name := range names {
		name = string(appendNormalizedName(nil, []byte(name)))
		longest := slices.MaxFunc(strings.Split(name, "*"), func(a, b string) int { return len(a) - len(b) })
		letters := strings.Split(longest, "")
		for i, letter := range letters {
			letters[i] = regexp.QuoteMeta(letter)
		}
		plain, forms = append(plain, name), append(forms, strings.Join(letters, "[ _.-]?"))
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) }) // the first that matches wins
	d := &Detector{
		Name: FieldName, regex: "(?i)" + strings.Join(forms, "|"), inWord: true,
		confirm: visitKey, roles: []keyRole{field}, fields: NewNameSet(plain),
	}
	return compileDetectors("", []*Detector{d})[0]
}

// newEdgeMask returns a mask that shows leading letters and digits, as many as first, and the last four, if it hides
// at least four.
func newEdgeMask(first int) func(string) string {
	const last = 4
	return func(value string) string {
		chars := []rune(strings.Map(func(r rune) rune {
			if r < 0x80 && !match.IsAlnum(r) {
				return -1
			}
			return r
		}, value))
		if hidden := len(chars) - first - last; hidden >= 4 {
			return string(chars[:first]) + strings.Repeat("*", hidden) + string(chars[first+hidden:])
		}
		return "********"
	}
}

// NameSet is a set of case-insensitive names in which * matches any text.
type NameSet struct {
	exact map[string]bool
	globs *regexp.Regexp
}

// NewNameSet returns the set of names.
func NewNameSet(names []string) *NameSet {
	n := &NameSet{exact: map[string]bool{}}
	var globs []string
	for _, name := range names {
		if name = strings.ToLower(name); strings.Contains(name, "*") {
			globs = append(globs, strings.ReplaceAll(regexp.QuoteMeta(name), `\*`, ".*"))
		} else {
			n.exact[name] = true
		}
	}
	if len(globs) > 0 {
		n.globs = regexp.MustCompile("^(?:" + strings.Join(globs, "|") + ")$")
	}
	return n
}

// Has reports whether text is in the set.
func (n *NameSet) Has(text string) bool {
	text = strings.ToLower(text)
	return n.exact[text] || n.globs != nil && n.globs.MatchString(text)
}
