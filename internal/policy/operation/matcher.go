// Package operation finds keywords where a tool call would execute them: as an SQL statement, as a shell
// command, or as the verb of the tool. File contents, titles, string literals and identifiers never match.
//
// The scanners accept any text in any dialect, as neither the database nor the shell is known.
// They detect an agent's mistakes, not deliberate obfuscation.
package operation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gobwas/glob"
)

// A Kind is the syntax in which a keyword is searched.
type Kind string

// The kinds.
const (
	SQL   Kind = "sql"
	Shell Kind = "shell"
	Tool  Kind = "tool"
)

// A Matcher searches for a fixed set of keywords. Once they are added, it can be used concurrently.
type Matcher struct {
	sql, shell, tool []keyword
}

type keyword struct {
	name  string
	words []wordPattern
	// absentWord is the last word of an SQL keyword such as "update without where", which then is not in words.
	absentWord string
}

// A wordPattern is one word of a keyword.
type wordPattern struct {
	text    string
	matches func(word string) bool // of a word in lower case
}

// AddKeyword makes m search for text in one syntax, and report it under name.
func (m *Matcher) AddKeyword(name, text string, kind Kind) error {
	added := keyword{name: name}
	for word := range strings.FieldsSeq(text) {
		lower := strings.ToLower(word)
		matches := func(other string) bool { return other == lower }
		if strings.ContainsAny(word, `*?[{\`) {
			compiled, err := glob.Compile(lower)
			if err != nil {
				return fmt.Errorf("%q in the keyword %q is not a pattern: %w", word, text, err)
			}
			matches = compiled.Match
		} else if kind != Shell && strings.ContainsFunc(word, func(r rune) bool { return !isWordRune(r, kind) }) {
			return fmt.Errorf("with match: %s, the keyword %q can never match; write words with spaces between them", kind, text)
		}
		added.words = append(added.words, wordPattern{word, matches})
	}
	if kind == SQL && len(added.words) == 3 && added.words[1].matches("without") {
		added.words, added.absentWord = added.words[:1], strings.ToLower(added.words[2].text)
	}
	switch {
	case added.words == nil:
		return errors.New("a keyword needs a visible character")
	case kind == SQL:
		m.sql = append(m.sql, added)
	case kind == Shell:
		m.shell = append(m.shell, added)
	case kind == Tool:
		m.tool = append(m.tool, added)
	default:
		return fmt.Errorf("match %q is not one of sql, shell, tool", kind)
	}
	return nil
}

// isWordRune reports whether r can be part of a word of SQL or of a tool's name.
func isWordRune(r rune, kind Kind) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r >= 0x80 || r == '_' && kind == SQL
}

// isPrefixOf reports whether words start with the words of k.
func (k *keyword) isPrefixOf(words []string) bool {
	for i, word := range k.words {
		if i >= len(words) || !word.matches(words[i]) {
			return false
		}
	}
	return true
}

// A Search collects the keywords in one call.
type Search struct {
	matcher *Matcher
	found   []string
	err     error

	remainingBytes int // that may still be scanned

	isSearchTool, isDatabaseTool, isTerminalTool, isReadingTool bool
}

// A search scans at most maxScanFactor times the size of the arguments, plus minScanBytes.
const (
	maxScanFactor = 8
	minScanBytes  = 1 << 20
)

var errTooManyScans = fmt.Errorf("the commands need a search of more than %d times their size", maxScanFactor)

// chargeScan counts a scan of size bytes, and reports whether the search may continue.
func (s *Search) chargeScan(size int) bool {
	s.remainingBytes -= size
	if s.remainingBytes < 0 && s.err == nil {
		s.err = errTooManyScans
	}
	return s.err == nil
}

// Finish returns the names of the keywords found. An error means that part of the call was not searched.
func (s *Search) Finish() ([]string, error) { return s.found, s.err }

func (s *Search) reportKeyword(k *keyword) {
	if !slices.Contains(s.found, k.name) {
		s.found = append(s.found, k.name)
	}
}

func newWordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
