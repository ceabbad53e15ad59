package detect

import (
	"math/rand/v2"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/dlp/secretrule"
)

// generateMatch writes a random match of re. Repetitions are long, as in real tokens.
func generateMatch(out *strings.Builder, re *syntax.Regexp, random *rand.Rand) {
	switch re.Op { //nolint:exhaustive // the others match empty text
	case syntax.OpLiteral:
		out.WriteString(string(re.Rune))
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		out.WriteByte('.')
	case syntax.OpCharClass:
		var members []byte
		for b := byte(' '); b < 0x7F; b++ {
			for pair := range slices.Chunk(re.Rune, 2) {
				if pair[0] <= rune(b) && rune(b) <= pair[1] && !strings.ContainsRune(`\%&="`, rune(b)) {
					members = append(members, b)
				}
			}
		}
		out.WriteByte(members[random.IntN(len(members))])
	case syntax.OpAlternate:
		generateMatch(out, re.Sub[random.IntN(len(re.Sub))], random)
	case syntax.OpConcat, syntax.OpCapture:
		for _, sub := range re.Sub {
			generateMatch(out, sub, random)
		}
	case syntax.OpRepeat, syntax.OpPlus, syntax.OpStar:
		count := max(re.Min, min(re.Max, 40))
		if re.Op != syntax.OpRepeat {
			count = 12
		} else if re.Min == 0 {
			count = 0
		}
		for range count {
			generateMatch(out, re.Sub[0], random)
		}
	}
}

func TestProviderKeywordCountsAfterWordsWithoutOne(t *testing.T) {
	const secret, word = "3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e6b8d0f1a", "0123456789abcdef0123"
	sc := NewScanner(ListBuiltinDetectors())
	for _, prefix := range []string{word + ` `, word + `","` + word + `","`, word + `\n`, word + "," + word + "-"} {
		text := prefix + `datadog = "` + secret + `"`
		start := strings.Index(text, secret)
		isSecret := func(f Finding) bool { return f.Span == span{Start: start, End: start + len(secret)} }
		if findings := sc.ScanText(Input{Raw: []byte(text)}, nil).Findings; !slices.ContainsFunc(findings, isSecret) {
			t.Errorf("%q: got %v, expected a finding at %d", text, findings, start)
		}
	}
}

// The reference is each rule applied alone to the whole text, without the run filter or the keyword index.
func TestScannerFindsTheSecretsOfEveryCatalogRule(t *testing.T) {
	const sampleCount = 10
	sc, random := NewScanner(ListBuiltinDetectors()), rand.New(rand.NewPCG(1, 2))
	for rule := range secretrule.GetCatalog().All() {
		tree, err := syntax.Parse(rule.Expression, syntax.Perl)
		if err != nil {
			t.Fatal(err)
		}
		checkedCount := 0
		for attempt := 0; checkedCount < sampleCount && attempt < 50*sampleCount; attempt++ {
			var sample strings.Builder
			generateMatch(&sample, tree, random)
			text := []byte("facebook " + sample.String() + " end") // one rule has a keyword outside its expression
			for start, end := range rule.FindSecrets(text) {
				if !rule.HasKeywordIn(text) {
					break
				}
				checkedCount++
				// A dedicated detector may leave out a scheme or a checksum.
				coversSecret := func(f Finding) bool { return f.Start <= start+len("https://") && f.End >= end-len(".0123456789") }
				if !slices.ContainsFunc(sc.ScanText(Input{Raw: text}, nil).Findings, coversSecret) {
					t.Errorf("%s: no finding for %q in %q", rule.ID, text[start:end], text)
				}
			}
		}
		if checkedCount == 0 {
			t.Errorf("%s: no generated sample passes the rule", rule.ID)
		}
	}
}
