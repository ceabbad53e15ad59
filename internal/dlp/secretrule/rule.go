// Package secretrule holds secret formats in the rule model of gitleaks: a regular expression, keywords, a minimum
// entropy and allowlists. It provides the built-in catalog, and parses gitleaks configuration files.
package secretrule

import (
	"bytes"
	"iter"
	"math"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"
)

// A Rule describes one secret format. It is safe for concurrent use.
type Rule struct {
	ID         string
	Expression string

	keywords    []string // in lower case
	secretGroup int      // 0 selects the first non-empty group, or else the match
	minEntropy  float64  // exclusive, in bits per byte
	allowlists  []*allowlist
	needsPath   bool // gitleaks applies it only to certain files

	compileOnce sync.Once
	compiled    *regexp.Regexp
	requiredRun *requiredRun
}

// compileExpression runs on first use, since most processes need few of the built-in rules.
func (r *Rule) compileExpression() {
	r.compiled = regexp.MustCompile(r.Expression)
	tree, _ := syntax.Parse(r.Expression, syntax.Perl) // it has just compiled
	r.requiredRun = new(findRequiredRun(tree))
}

func (r *Rule) getRegexp() *regexp.Regexp {
	r.compileOnce.Do(r.compileExpression)
	return r.compiled
}

// HasKeywordIn reports whether text contains one of the rule's keywords in any letter case, or the rule has none.
func (r *Rule) HasKeywordIn(text []byte) bool {
	return len(r.keywords) == 0 || containsAnyWord(text, r.keywords)
}

func containsAnyWord(text []byte, lowerCaseWords []string) bool {
	if len(lowerCaseWords) == 0 {
		return false
	}
	text = bytes.ToLower(text)
	return slices.ContainsFunc(lowerCaseWords, func(word string) bool { return bytes.Contains(text, []byte(word)) })
}

// FindSecrets yields the start and end of each secret in text that passes the entropy threshold and the allowlists.
func (r *Rule) FindSecrets(text []byte) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		re := r.getRegexp()
		if !r.requiredRun.occursIn(text) {
			return
		}
		for _, groups := range re.FindAllSubmatchIndex(text, -1) {
			start, end := r.selectSecret(groups)
			if r.isReportable(text, groups[0], groups[1], start, end) && !yield(start, end) {
				return
			}
		}
	}
}

// ConfirmMatch returns the secret in a match of the rule's expression, or start == end if the keywords, the entropy
// threshold or an allowlist reject it. The offsets are in text, which holds the match and its context.
func (r *Rule) ConfirmMatch(text []byte, matchStart, matchEnd int) (start, end int) {
	start, end = matchStart, matchEnd
	if groups := r.getRegexp().FindSubmatchIndex(text[matchStart:matchEnd]); groups != nil {
		start, end = r.selectSecret(groups)
		start, end = matchStart+start, matchStart+end
	}
	if !r.HasKeywordIn(text) || !r.isReportable(text, matchStart, matchEnd, start, end) {
		return 0, 0
	}
	return start, end
}

func (r *Rule) isReportable(text []byte, matchStart, matchEnd, start, end int) bool {
	if end <= start || r.minEntropy > 0 && computeEntropy(text[start:end]) <= r.minEntropy {
		return false
	}
	lineStart := bytes.LastIndexByte(text[:start], '\n') + 1
	lineRest, _, _ := bytes.Cut(text[end:], []byte("\n"))
	found := finding{secret: text[start:end], match: text[matchStart:matchEnd], line: text[lineStart : end+len(lineRest)]}
	return !slices.ContainsFunc(r.allowlists, found.isAllowedBy)
}

func (r *Rule) selectSecret(groups []int) (start, end int) {
	if r.secretGroup > 0 {
		return groups[2*r.secretGroup], groups[2*r.secretGroup+1]
	}
	for group := range slices.Chunk(groups[2:], 2) {
		if group[0] < group[1] {
			return group[0], group[1]
		}
	}
	return groups[0], groups[1]
}

// computeEntropy returns the Shannon entropy of data in bits per byte.
func computeEntropy(data []byte) (entropy float64) {
	var counts [256]int
	for _, b := range data {
		counts[b]++
	}
	for _, count := range counts {
		if count > 0 {
			frequency := float64(count) / float64(len(data))
			entropy -= frequency * math.Log2(frequency)
		}
	}
	return entropy
}

// An allowlist exempts findings by regular expression or by stopword.
type allowlist struct {
	regexes     []*regexp.Regexp
	target      string // what regexes match: "match", "line", or else the secret
	stopwords   []string
	requiresAll bool
}

type finding struct{ secret, match, line []byte }

func (f finding) isAllowedBy(list *allowlist) bool {
	target := f.secret
	switch list.target {
	case "match":
		target = f.match
	case "line":
		target = f.line
	}
	byRegex := slices.ContainsFunc(list.regexes, func(re *regexp.Regexp) bool { return re.Match(target) })
	byStopword := containsAnyWord(f.secret, list.stopwords)
	if list.requiresAll && len(list.regexes) > 0 && len(list.stopwords) > 0 {
		return byRegex && byStopword
	}
	return byRegex || byStopword
}
