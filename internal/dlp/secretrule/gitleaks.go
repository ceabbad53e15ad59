package secretrule

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A parsedFile is a validated gitleaks configuration file.
type parsedFile struct {
	// rules omits the rules that have no regex, that report nothing, or that equal one of gitleaks' defaults.
	rules []*Rule
	// extendedPath is the value of extend.path.
	extendedPath string
}

type fileDeclaration struct {
	Extend struct {
		Path       string
		UseDefault bool
	}
	Rules      []ruleDeclaration
	Allowlist  allowlistDeclaration
	Allowlists []allowlistDeclaration
}

type ruleDeclaration struct {
	ID, Regex, Path string
	SecretGroup     int
	Entropy         float64
	Keywords        []string
	SkipReport      bool
	Allowlist       allowlistDeclaration
	Allowlists      []allowlistDeclaration
}

type allowlistDeclaration struct {
	Condition, RegexTarget                          string
	Regexes, Stopwords, Paths, Commits, TargetRules []string
}

// parseFile parses a gitleaks configuration file and validates its regular expressions.
func parseFile(data []byte) (*parsedFile, error) {
	declared, err := decodeFile(data)
	if err != nil {
		return nil, err
	}
	if len(declared.Rules) == 0 && declared.Extend.Path == "" && !declared.Extend.UseDefault {
		return nil, errors.New("no [[rules]] table; expected a gitleaks configuration file")
	}
	for i, rule := range declared.Rules {
		if err := rule.validate(); err != nil {
			return nil, fmt.Errorf("rule %d (id %q): %w", i+1, rule.ID, err)
		}
	}
	rules, err := declared.buildRules()
	if err != nil {
		return nil, err
	}
	defaults := map[string]string{}
	for _, rule := range loadDefaultRules() {
		defaults[rule.ID] = rule.Expression
	}
	rules = slices.DeleteFunc(rules, func(r *Rule) bool { return defaults[r.ID] == r.Expression })
	return &parsedFile{rules: rules, extendedPath: declared.Extend.Path}, nil
}

func decodeFile(data []byte) (*fileDeclaration, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	declared := new(fileDeclaration)
	err = toml.NewDecoder(bytes.NewReader(data)).Decode(declared)
	if decodeError, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := decodeError.Position()
		return nil, fmt.Errorf("line %d, column %d: %w", line, column, err)
	}
	return declared, err
}

func (d *ruleDeclaration) validate() error {
	if strings.TrimSpace(d.ID) == "" {
		return errors.New("id is missing")
	}
	if d.Regex == "" {
		if d.Path == "" && len(d.Allowlists) == 0 && len(d.Allowlist.Regexes)+len(d.Allowlist.Paths)+len(d.Allowlist.Stopwords) == 0 {
			return errors.New("regex is missing")
		}
		return nil
	}
	re, err := regexp.Compile(d.Regex)
	switch {
	case err != nil:
		return err
	case re.MatchString(""):
		return errors.New("regex matches empty text")
	case d.SecretGroup < 0 || d.SecretGroup > re.NumSubexp():
		return fmt.Errorf("secretGroup is %d, but regex has %d groups", d.SecretGroup, re.NumSubexp())
	}
	return nil
}

// generatedSyntax rewrites two fragments that gitleaks' rule generator emits. The optional prefix never changes
// the secret and only slows matching. The terminator lacks the punctuation that follows a token in prose, URLs and
// markup.
var generatedSyntax = strings.NewReplacer(
	`[\w.-]{0,50}?(`, `(`,
	`(?:[\x60'"\s;]|\\[nr]|$)`, `(?:[^\w+=-]|$)`,
)

func (f *fileDeclaration) buildRules() ([]*Rule, error) {
	var rules []*Rule
	for _, d := range f.Rules {
		if d.Regex == "" || d.SkipReport {
			continue
		}
		rule := &Rule{
			ID: d.ID, Expression: generatedSyntax.Replace(d.Regex), keywords: convertToLowerCase(d.Keywords),
			secretGroup: d.SecretGroup, minEntropy: d.Entropy, needsPath: d.Path != "",
		}
		if err := addAllowlists([]*Rule{rule}, append(d.Allowlists, d.Allowlist)); err != nil {
			return nil, fmt.Errorf("allowlist of rule %q: %w", d.ID, err)
		}
		rules = append(rules, rule)
	}
	if err := addAllowlists(rules, append(f.Allowlists, f.Allowlist)); err != nil {
		return nil, fmt.Errorf("global allowlist: %w", err)
	}
	return rules, nil
}

func addAllowlists(rules []*Rule, declarations []allowlistDeclaration) error {
	for _, d := range declarations {
		list := &allowlist{
			target: d.RegexTarget, stopwords: convertToLowerCase(d.Stopwords),
			requiresAll: strings.EqualFold(d.Condition, "and") || d.Condition == "&&",
		}
		if list.requiresAll && len(d.Paths)+len(d.Commits) > 0 || len(d.Regexes)+len(d.Stopwords) == 0 {
			continue // a message has no path and no commit, so the allowlist never applies
		}
		for _, expression := range d.Regexes {
			re, err := regexp.Compile(expression)
			if err != nil {
				return err
			}
			list.regexes = append(list.regexes, re)
		}
		for _, rule := range rules {
			if len(d.TargetRules) == 0 || slices.Contains(d.TargetRules, rule.ID) {
				rule.allowlists = append(rule.allowlists, list)
			}
		}
	}
	return nil
}

func convertToLowerCase(words []string) []string {
	for i, word := range words {
		words[i] = strings.ToLower(word)
	}
	return words
}
