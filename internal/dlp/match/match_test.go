package match

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"mcp-guardian/internal/protocol/rawjson"
)

type matchCollector map[int][]Span

func (c matchCollector) Visit(pattern int, m Span) (int, bool) {
	c[pattern] = append(c[pattern], m)
	return m.End, false
}

func (matchCollector) MayStartAt(_, offset int) bool { return offset%2 == 0 }

func TestEscapesDecodeToOneRune(t *testing.T) {
	for raw, expected := range map[string]string{
		`a\nb\\nc\\\\nd`:           "a\nb\nc\nd",
		`\"x\\\"y\\"`:              `"x"y\"`,
		`\u0040\\u0040\ud83d!`:     "@@\uFFFD!",
		`li%40x %E5%AF%86 %E5%AF!`: "li@x 密 %E5%AF!",
		`'%4111%' 100%`:            `'%4111%' 100%`,
		`&#64;&#x40;&quot;&amp;&#`: `@@"&amp;&#`,
		"１３９＠\u00a0\u2011":         "139@ -",
		`C:\\bin\dir\`:             `C:\bin\dir\`,
	} {
		text := Text{Raw: []byte(raw)}
		if got := string(text.AppendDecoded(nil, Span{0, len(raw)})); got != expected {
			t.Errorf("%s reads as %q, expected %q", raw, got, expected)
		}
	}
}

var textFragments = []string{
	"a", "b", "c", "ab", "abc", "n", "u", "K", "k", "1", "23", "40", "0040", " ", "\n", "-", "_", "@", ".", `"`, "'", "/", ";",
	`\`, `\\`, `\n`, `\"`, `\/`, `\u0061`, `\u0031`, `\u5bc6`, "%", "%40", "%20", "%E5%AF%86", "%EF%BC%91", "%AF", "&", "&#64;", "&#97;", "&quot;", `\u0026`, "#64;", "quot;",
	"１", "ａ", "密", "é", "\u212a", "\xff", "\xe5", "\u00a0",
}

func generateTexts() *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(textFragments), 0, 40), func(s []string) string { return strings.Join(s, "") })
}

func checkBidirectionalDecoding(t interface{ Fatalf(string, ...any) }, raw string) {
	text := Text{Raw: []byte(raw)}
	for i := 0; i < len(raw); {
		r, next := text.DecodeRuneAt(i)
		if back, start := text.DecodeRuneBefore(next); back != r || start != i {
			t.Fatalf("%q: forwards %q at %d, backwards %q at %d", raw, r, i, back, start)
		}
		for p := i; p < next; p++ {
			if got := text.FindRuneStart(p); got != i {
				t.Fatalf("%q: byte %d starts at %d, expected %d", raw, p, got, i)
			}
		}
		i = next
	}
}

func TestForwardAndBackwardDecodingAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkBidirectionalDecoding(t, generateTexts().Draw(t, "text")) })
}

func FuzzBidirectionalDecoding(f *testing.F) {
	f.Add(strings.Join(textFragments, ""))
	f.Fuzz(func(t *testing.T, raw string) { checkBidirectionalDecoding(t, raw) })
}

func generateExpressions(depth int) *rapid.Generator[string] {
	atoms := rapid.SampledFrom([]string{
		"a", "b", "abc", "(?i:k)", "1", `\d`, `\w`, `\s`, "@", " ", "/", `"`, "密", `\p{Han}`, "[a-c1]", "[^a]", ".", `\b`, `\B`, "^", "$", "(?m:^)", "(?m:$)",
	})
	if depth == 0 {
		return atoms
	}
	return rapid.Custom(func(t *rapid.T) string {
		parts := rapid.SliceOfN(rapid.OneOf(atoms, generateExpressions(depth-1)), 1, 4).Draw(t, "parts")
		joiner := rapid.SampledFrom([]string{"", "", "", "|"}).Draw(t, "joiner")
		repeat := rapid.SampledFrom([]string{"", "", "", "+", "*", "?", "+?", "{2,3}"}).Draw(t, "repeat")
		return "(" + strings.Join(parts, joiner) + ")" + repeat
	})
}

// findAllMatches is the reference for Set: the matches of package regexp in the decoded text of each string.
func findAllMatches(re *regexp.Regexp, text *Text) (found []Span) {
	var plain []byte
	var offsets []int
	for i := 0; i <= len(text.Raw); {
		r, next := text.DecodeRuneAt(i)
		if r == End || text.IsStringBoundary(i) {
			offsets = append(offsets, i)
			for _, m := range re.FindAllIndex(plain, -1) {
				if m[0] < m[1] {
					found = append(found, Span{offsets[m[0]], offsets[m[1]]})
				}
			}
			plain, offsets, i = nil, nil, i+1
			continue
		}
		plain = utf8.AppendRune(plain, r)
		offsets, i = append(offsets, slices.Repeat([]int{i}, utf8.RuneLen(r))...), next
	}
	return found
}

func checkAgainstRegexp(t interface{ Fatalf(string, ...any) }, patterns []*Pattern, set *PatternSet, text *Text) {
	got := matchCollector{}
	set.VisitMatches(text, got)
	for n, p := range patterns {
		if expected := findAllMatches(p.re, text); !slices.Equal(got[n], expected) {
			t.Fatalf("%s in %.200q: got %v, expected %v", p.re, text.Raw, got[n], expected)
		}
	}
}

func TestSetFindsWhatRegexpFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var patterns []*Pattern
		for _, expr := range rapid.SliceOfN(generateExpressions(2), 1, 3).Draw(t, "expressions") {
			patterns = append(patterns, MustCompile(expr, false))
		}
		set := NewSet(patterns)
		for _, raw := range rapid.SliceOfN(generateTexts(), 10, 20).Draw(t, "texts") {
			checkAgainstRegexp(t, patterns, set, &Text{Raw: []byte(raw)})
			checkAgainstRegexp(t, patterns, set, &Text{Raw: rawjson.Quote(raw), JSON: true})
		}
	})
}

func TestPatternsPastEachBoundStillMatch(t *testing.T) {
	many := make([]string, 2*groupSize+1)
	for n := range many {
		many[n] = fmt.Sprintf(`X%d-\d+`, n)
	}
	for name, c := range map[string]struct {
		exprs []string
		text  string
	}{
		"too many states":       {[]string{`[ab]*a[ab]{20}c`}, strings.Repeat("ab", 30) + "ac " + strings.Repeat("a", 30) + "c"},
		"too much read in vain": {[]string{`\w+@\w+!`}, "a@b! " + strings.Repeat("a", 1<<14) + "@bbbb c@d!"},
		"more than one group":   {many, "X0-1 X64-2 X128-3"},
	} {
		t.Run(name, func(t *testing.T) {
			var patterns []*Pattern
			for _, expr := range c.exprs {
				patterns = append(patterns, MustCompile(expr, false))
			}
			checkAgainstRegexp(t, patterns, NewSet(patterns), &Text{Raw: []byte(c.text)})
		})
	}
}

func TestPatternWithEscapeSyntaxMatchesRawText(t *testing.T) {
	for expr, value := range map[string]string{`CORP\\\w+`: `CORP\tom`, `工号：\d+`: "工号：42", `id%3D\d+`: "id%3D7"} {
		text := Text{Raw: rawjson.Quote("see " + value + "."), JSON: true}
		got := matchCollector{}
		NewSet([]*Pattern{MustCompile(expr, false)}).VisitMatches(&text, got)
		if expected := []Span{{len(`"see `), len(text.Raw) - len(`."`)}}; !slices.Equal(got[0], expected) {
			t.Errorf("%s in %s: got %v, expected %v", expr, text.Raw, got[0], expected)
		}
	}
}

// In quadratic time this would exceed the timeout of the test binary.
func TestLongRunOfBackslashesIsScanned(t *testing.T) {
	patterns := []*Pattern{MustCompile(`abc|"a`, false)}
	run := strings.Repeat(`\`, 2<<20)
	checkAgainstRegexp(t, patterns, NewSet(patterns), &Text{Raw: []byte("abc" + run + `"abc` + run[1:] + `"abc`)})
}
