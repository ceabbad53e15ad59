package secretrule

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

// excludedRules lists the rules of gitleaks that the catalog omits, besides those that need a file path.
var excludedRules = strings.Fields(
	// Package detect reads keys, commands, URLs, JWTs and key blocks more precisely.
	"generic-api-key curl-auth-header curl-auth-user jwt jwt-base64 private-key sidekiq-secret sidekiq-sensitive-url " +
		// These values are public identifiers.
		"adobe-client-id asana-client-id bitbucket-client-id discord-client-id linkedin-client-id looker-client-id " +
		"messagebird-client-id plaid-client-id sendbird-access-id sumologic-access-id flutterwave-public-key " +
		"lob-pub-api-key mailgun-pub-key new-relic-browser-api-token " +
		// These match commit hashes or code, capture the wrong group, or need a keyword. formats.go replaces them.
		"sourcegraph-access-token dropbox-api-token airtable-personnal-access-token microsoft-teams-webhook vault-service-token")

// loadDefaultRules parses the configuration that the gitleaks module embeds.
func loadDefaultRules() []*Rule {
	declared, err := decodeFile([]byte(gitleaks.DefaultConfig))
	if err != nil {
		panic(err)
	}
	rules, err := declared.buildRules()
	if err != nil {
		panic(err)
	}
	return rules
}

// A Catalog selects rules by their keywords.
type Catalog struct {
	rules []*Rule
	// buckets holds, by hashTrigram of a keyword's first bytes, an index into keywords. Index 0 is an empty list.
	buckets  [1 << 15]uint16
	keywords [][]ruleKeyword
	// isKeywordByte marks the bytes of the keywords, with the bit for lower case set.
	isKeywordByte [1 << 8]bool
}

type ruleKeyword struct {
	text string
	rule *Rule
}

// GetCatalog returns the built-in rules: those of gitleaks and those of formats.go. The first call loads them.
func GetCatalog() *Catalog { return loadCatalog() }

var loadCatalog = sync.OnceValue(func() *Catalog {
	rules := slices.DeleteFunc(loadDefaultRules(), func(r *Rule) bool {
		return r.needsPath || slices.Contains(excludedRules, r.ID)
	})
	c := &Catalog{rules: append(rules, buildFormatRules()...), keywords: make([][]ruleKeyword, 1)}
	for _, rule := range c.rules {
		for _, keyword := range rule.keywords {
			c.addKeyword(keyword, rule)
		}
	}
	return c
})

// All yields every rule of the catalog.
func (c *Catalog) All() iter.Seq[*Rule] { return slices.Values(c.rules) }

// hashTrigram hashes the three low bytes of word, and ignores letter case.
func hashTrigram(word uint32) uint32 { return (word | 0x202020) * 0x3779B100 >> 17 }

// addKeyword indexes a keyword of at least two bytes.
func (c *Catalog) addKeyword(keyword string, rule *Rule) {
	for _, b := range []byte(keyword) {
		c.isKeywordByte[b|0x20] = true
	}
	for third := range uint32(1 << 8) {
		if third&0x20 == 0 || len(keyword) > 2 && uint32(keyword[2]|0x20) != third {
			continue
		}
		index := &c.buckets[hashTrigram(uint32(keyword[0])|uint32(keyword[1])<<8|third<<16)]
		if *index == 0 {
			*index, c.keywords = uint16(len(c.keywords)), append(c.keywords, nil)
		}
		c.keywords[*index] = append(c.keywords[*index], ruleKeyword{keyword, rule})
	}
}

// IsKeywordRune reports whether r may be part of a keyword.
func (c *Catalog) IsKeywordRune(r rune) bool {
	return uint32(r) >= utf8.RuneSelf || c.isKeywordByte[r|0x20]
}

// HasKeywordIn reports whether SelectRules yields a rule for text.
func (c *Catalog) HasKeywordIn(text []byte) bool {
	for range c.SelectRules(text) {
		return true
	}
	return false
}

// SelectRules yields, once each, the rules that have a keyword in text.
func (c *Catalog) SelectRules(text []byte) iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		selected := make([]*Rule, 0, 16)
		for i, index := c.findTrigram(text, 0); index != 0; i, index = c.findTrigram(text, i+1) {
			for _, keyword := range c.keywords[index] {
				if !hasKeywordPrefix(text[i:], keyword.text) || slices.Contains(selected, keyword.rule) {
					continue
				}
				if selected = append(selected, keyword.rule); !yield(keyword.rule) {
					return
				}
			}
		}
	}
}

// findTrigram returns the first offset from i on at which a keyword may start and its bucket, or bucket 0.
func (c *Catalog) findTrigram(text []byte, i int) (offset int, index uint16) {
	for buckets := &c.buckets; i+8 <= len(text); i += 4 { // one branch for four offsets
		w := binary.LittleEndian.Uint64(text[i : i+8])
		if buckets[hashTrigram(uint32(w))]|buckets[hashTrigram(uint32(w>>8))]|
			buckets[hashTrigram(uint32(w>>16))]|buckets[hashTrigram(uint32(w>>24))] != 0 {
			break
		}
	}
	if i+2 >= len(text) {
		return i, 0
	}
	word := uint32(text[i])<<8 | uint32(text[i+1])<<16
	for n, b := range text[i+2:] {
		word = word>>8 | uint32(b)<<16
		if index = c.buckets[hashTrigram(word)]; index != 0 {
			return i + n, index
		}
	}
	return i, 0
}

func hasKeywordPrefix(text []byte, keyword string) bool {
	if len(text) < len(keyword) {
		return false
	}
	for i := range len(keyword) {
		if text[i]|0x20 != keyword[i]|0x20 {
			return false
		}
	}
	return true
}
