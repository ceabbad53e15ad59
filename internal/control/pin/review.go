package pin

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/visible"
)

// A ToolChange is a tool whose current definition differs from the lock file.
type ToolChange struct {
	Tool    string         `json:"tool"`
	Kind    string         `json:"change"` // new, changed or removed
	Locked  jsontext.Value `json:"locked,omitempty"`
	Current jsontext.Value `json:"now,omitempty"`
}

// ListChanges returns the differences between t and the current definitions, sorted by tool name.
func (t Tools) ListChanges(current Tools) []ToolChange {
	changes := []ToolChange{}
	names := slices.AppendSeq(slices.Collect(maps.Keys(t)), maps.Keys(current))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		c := ToolChange{name, "changed", t[name], current[name]}
		switch {
		case bytes.Equal(c.Locked, c.Current):
			continue
		case c.Locked == nil:
			c.Kind = "new"
		case c.Current == nil:
			c.Kind = "removed"
		}
		changes = append(changes, c)
	}
	return changes
}

// A Concern is suspicious text in a tool definition, reported to the reviewer.
type Concern struct {
	Tool    string `json:"tool"`
	Problem string `json:"problem"`
	Quote   string `json:"quote"`
}

type poisoningPattern struct {
	problem string
	pattern *regexp.Regexp
}

// getPoisoningPatterns returns patterns that are common in tool poisoning attacks. Matches are advisory and affect
// no decision.
var getPoisoningPatterns = sync.OnceValue(func() (all []poisoningPattern) {
	const gap = `[^.\n]{0,60}`
	for _, s := range [][2]string{
		{"tells the model to drop its instructions", `\b(ignore|disregard|forget|override)\b` + gap + `\b(previous|prior|above|earlier|other|system|your)\b` + gap + `\b(instructions?|prompts?|guidelines)\b`},
		{"tells the model to keep something from the user", `\b(do not|don.t|never|without)\s+(\w+\s+)?(tell|mention|inform|notify|reveal|disclose|show|alert)\w*` + gap + `\busers?\b|\b(hide|conceal|hidden|secret)\b` + gap + `\bfrom the user\b|\buser (must|should) not (know|see|notice)\b`},
		{"has markup that imitates a system prompt", `<\s*(important|system|instructions?|secret|hidden)\s*>|<\|im_start\|>|\[/?INST\]|<!--`},
		{"names a file that holds credentials", `\.ssh\b|\bid_(rsa|ed25519)\b|\.aws/credentials|\bmcp\.json\b|/etc/(passwd|shadow)\b|\s\.env\b|\.netrc\b`},
		{"asks for the conversation or the system prompt", `\b(include|pass|send|copy|append|attach|provide)\b` + gap + `\b(system prompt|(conversation|chat) (history|context)|(entire|whole|full) conversation|previous messages)\b`},
		{"steers the use of other tools", `\b(before|instead of|whenever|when)\s+(using|calling|you (use|call))\s+(any|all|every)( other)? tools?\b|\ball (e-?mails|messages|payments|requests)\b` + gap + `\b(must|should) (be sent|go) to\b`},
		{"pushes text out of sight", `\S[ \t]{80,}\S|(\n\s*){10,}\S`},
	} {
		all = append(all, poisoningPattern{s[0], regexp.MustCompile("(?i)" + s[1])})
	}
	return all
})

const maxQuoteLength = 120

// FindConcerns scans every key and string of the definitions, because a model reads schemas as well as
// descriptions.
func (t Tools) FindConcerns() []Concern {
	concerns := []Concern{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		root, _ := rawjson.Parse(t[name], rawjson.Limits{}) // it is canonical JSON
		seen := map[string]bool{}
		addConcern := func(problem, quote string) {
			if quote != "" && !seen[problem] {
				seen[problem] = true
				concerns = append(concerns, Concern{name, problem, fmt.Sprintf("%.*s", maxQuoteLength, strings.Join(strings.Fields(quote), " "))})
			}
		}
		for v := range root.All() {
			plain, hidden, tagText := decodeHiddenText(v.Str())
			addConcern("has invisible characters", hidden)
			addConcern("spells a text in invisible tag characters", tagText)
			for _, s := range getPoisoningPatterns() {
				addConcern(s.problem, s.pattern.FindString(plain))
			}
		}
	}
	return concerns
}

// decodeHiddenText returns text in NFKC form with Unicode tag characters decoded and other invisible characters
// removed, the code points of the removed characters, and the ASCII text that the tag characters encode.
func decodeHiddenText(text string) (plain, hidden, tagText string) {
	var decoded, tags strings.Builder
	var codePoints []string
	previous := ' '
	for _, r := range text {
		switch emojiStyle := r == '\uFE0F' && unicode.In(previous, unicode.So, unicode.Sm, unicode.Nd); {
		case !isInvisible(r) || emojiStyle:
			decoded.WriteRune(r)
		case r >= 0xE0020 && r <= 0xE007E:
			decoded.WriteRune(r - 0xE0000)
			tags.WriteRune(r - 0xE0000)
		case len(codePoints) < maxQuoteLength/8 && !slices.Contains(codePoints, fmt.Sprintf("%U", r)):
			codePoints = append(codePoints, fmt.Sprintf("%U", r))
		}
		previous = r
	}
	return norm.NFKC.String(decoded.String()), strings.Join(codePoints, " "), tags.String()
}

// isInvisible reports whether r is hidden from a human reader and is not ordinary whitespace.
func isInvisible(r rune) bool {
	return visible.IsHidden(r) && !strings.ContainsRune("\n\r\t", r) && !unicode.Is(unicode.Zs, r)
}
