package match

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestKernelsAgreeWithPortableVersions(t *testing.T) {
	group := NewSet([]*Pattern{
		MustCompile(`abc|\d\d|密@|1{9}a`, false).WithExcludedPrefixes(`1\d[^"]`), MustCompile(`(?i)k[a-c]`, true), NewKeywordPattern(testKeywords, "x"),
	}).groups[0]
	piece := rapid.OneOf(
		rapid.SampledFrom(slices.Concat(textFragments, testKeywords, []string{strings.Repeat("1", 70), strings.Repeat("1", batchSize), strings.Repeat(" ", 70)})),
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 20), func(b []byte) string { return string(b) }),
	)
	rapid.Check(t, func(t *rapid.T) {
		raw := []byte(strings.Join(rapid.SliceOfN(piece, 20, 200).Draw(t, "pieces"), ""))
		got, expected := hitBatch{state: initialState}, hitBatch{state: initialState}
		for base, more := 0, true; more; base, more = base+got.scanned, got.scanned > 0 {
			group.scanChunks(raw[base:], &got)
			group.scanChunksPortable(raw[base:], &expected)
			hits := got.hits[:got.count]
			if got.state != expected.state || got.scanned != expected.scanned || !slices.Equal(hits, expected.hits[:expected.count]) {
				t.Fatalf("%q at %d: got %v, expected %v", raw, base, got, expected)
			}
			for part := range slices.Chunk(hits, len(candidateBatch{})) {
				var results, reference candidateBatch
				selected := group.selectCandidates(raw, base, part, &results)
				if expected := group.selectCandidatesPortable(raw, base, part, &reference); selected != expected || results != reference {
					t.Fatalf("%q at %d: selected %#x of %v, expected %#x of %v", raw, base, selected, results, expected, reference)
				}
			}
		}
	})
}

// A table from patterns has the same entry for most pairs, which would hide a wrong hash, so the entries are random.
func TestKernelsHashEveryPairLikePortableVersions(t *testing.T) {
	group, random := NewSet([]*Pattern{MustCompile(`ab`, false)}).groups[0], rand.NewChaCha8([32]byte{})
	raw, hits := make([]byte, chunkSize+1), []uint16{chunkSize - windowSize}
	for range 16 { // selectCandidates reads one bit of an entry
		for pair := range pairCount {
			_, _ = random.Read(group.pairs[paddingSize+entrySize*pair:][:2*lanes])
		}
		for pair := range 1 << 16 {
			first, second := byte(pair>>8), byte(pair)
			raw[chunkSize-1], raw[chunkSize] = first, second // the last pair's entry remains in the state
			raw[hits[0]], raw[hits[0]+1] = first, second
			var got, expected hitBatch
			group.scanChunks(raw, &got)
			group.scanChunksPortable(raw, &expected)
			var results, reference candidateBatch
			group.selectCandidates(raw, 0, hits, &results)
			group.selectCandidatesPortable(raw, 0, hits, &reference)
			if got.state != expected.state || results[0] != reference[0] {
				t.Fatalf("pair %#04x: got state %#x and %v, expected %#x and %v", pair, got.state, results[0], expected.state, reference[0])
			}
		}
	}
}

func TestWithWordEndOmitsOnlyMatchesThatItsPredicateRejects(t *testing.T) {
	pattern := MustCompile(`(?i:pass(?:w(?:or)?d|code)?|[_.]key)|密码|a1`, false)
	endsWord := func(after rune) bool { return after < 'a' || after == 's' || after > 'z' }
	sets := []*PatternSet{NewSet([]*Pattern{pattern}), NewSet([]*Pattern{pattern.WithWordEnd(endsWord)})}
	findMatches := func(set *PatternSet, text *Text) []Span {
		matches := matchCollector{}
		set.VisitMatches(text, matches)
		return matches[0]
	}
	if got := findMatches(sets[1], &Text{Raw: []byte("the test passed")}); got != nil {
		t.Errorf("got %v, expected no match", got)
	}
	piece := rapid.SampledFrom([]string{"pass", "Pass", "word", "wd", "code", "_key", "密码", "a1", "s", "e", "X", " ", "=", `\n`, `\u0073`, "%3D", "é"})
	rapid.Check(t, func(t *rapid.T) {
		text := &Text{Raw: []byte(strings.Join(rapid.SliceOfN(piece, 0, 60).Draw(t, "pieces"), ""))}
		isRejected := func(m Span) bool {
			last, _ := text.DecodeRuneBefore(m.End)
			after, _ := text.DecodeRuneAt(m.End)
			return IsLetter(last) && !endsWord(after)
		}
		expected := slices.DeleteFunc(findMatches(sets[0], text), isRejected)
		if got := slices.DeleteFunc(findMatches(sets[1], text), isRejected); !slices.Equal(got, expected) {
			t.Fatalf("%q: got %v, expected %v", text.Raw, got, expected)
		}
	})
}

func TestWithPrefixOmitsOnlyMatchesWithoutThatPrefix(t *testing.T) {
	const prefix = `tel(?:[^"]|"[^:])`
	pattern, prefixPattern := MustCompile(`tel`, false), MustCompile(prefix, false)
	set := NewSet([]*Pattern{pattern.WithPrefix(prefix)})
	omitted := matchCollector{}
	if set.VisitMatches(&Text{Raw: []byte(`{"tel":1, \"tel\":2, "other": 3}`)}, omitted); len(omitted) > 0 {
		t.Errorf("got %v, expected no match", omitted)
	}
	piece := rapid.SampledFrom([]string{"tel", `"`, `\"`, `\\\"`, ":", `\u003a`, "%22", "a", " ", "é"})
	rapid.Check(t, func(t *rapid.T) {
		text, got := &Text{Raw: []byte(strings.Join(rapid.SliceOfN(piece, 0, 60).Draw(t, "pieces"), ""))}, matchCollector{}
		set.VisitMatches(text, got)
		for _, m := range findAllMatches(pattern.re, text) {
			if !prefixPattern.FindMatchAt(text, m.Start).Empty() && !slices.Contains(got[0], m) {
				t.Fatalf("%q: got %v, expected it to contain %v", text.Raw, got[0], m)
			}
		}
	})
}

func TestWithStartTestOmitsRejectedOffsets(t *testing.T) {
	got := matchCollector{} // accepts even offsets
	NewSet([]*Pattern{MustCompile(`ab`, false).WithStartTest()}).VisitMatches(&Text{Raw: []byte("ab ab ab")}, got)
	if expected := []Span{{0, 2}, {6, 8}}; !slices.Equal(got[0], expected) {
		t.Errorf("got %v, expected %v", got[0], expected)
	}
}

func TestWithExcludedPrefixesOmitsOnlyMatchesWithSuchAPrefix(t *testing.T) {
	const excluded = `1\d-[^a]`
	pattern, excludedPattern := MustCompile(`\d\d`, false), MustCompile(`1\d-(?:[^a]|$)`, false)
	set := NewSet([]*Pattern{pattern.WithExcludedPrefixes(excluded), MustCompile(`1\d-`, false)})
	got := matchCollector{}
	if set.VisitMatches(&Text{Raw: []byte(`  12-\" 12-a`)}, got); !slices.Equal(got[0], []Span{{8, 10}}) || len(got[1]) != 2 {
		t.Errorf("got %v, expected the second number for pattern 0 and both for pattern 1", got)
	}
	piece := rapid.SampledFrom([]string{" 12", " 22", "-", `\u002d`, `\"`, "a", `\u0061`, "%20", "é", "\x7f"})
	rapid.Check(t, func(t *rapid.T) {
		text, got := &Text{Raw: []byte(strings.Join(rapid.SliceOfN(piece, 0, 60).Draw(t, "pieces"), ""))}, matchCollector{}
		set.VisitMatches(text, got)
		for _, m := range findAllMatches(pattern.re, text) {
			if excludedPattern.FindMatchAt(text, m.Start).Empty() && !slices.Contains(got[0], m) {
				t.Fatalf("%q: got %v, expected it to contain %v", text.Raw, got[0], m)
			}
		}
	})
}

func TestVisitCandidatesCoversEachTextWithAMatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patterns := []*Pattern{NewKeywordPattern(testKeywords, "x"), NewRunPattern()}
		for _, expr := range rapid.SliceOfN(generateExpressions(1), 1, 2).Draw(t, "expressions") {
			if pattern, err := Compile(expr); err == nil && !pattern.re.MatchString("") {
				patterns = append(patterns, pattern)
			}
		}
		piece := rapid.SampledFrom(slices.Concat(textFragments, testKeywords, []string{"Zx81mQp4Lr7Tn2Vb9Kd3", "      "}))
		var raw []byte
		var texts, candidates []Span
		for _, pieces := range rapid.SliceOfN(rapid.SliceOfN(piece, 1, 5), 1, 20).Draw(t, "texts") {
			start := len(raw) + 1
			raw = append(append(raw, 0), strings.Join(pieces, "")...)
			texts = append(texts, Span{start, len(raw)})
		}
		set := NewSet(patterns)
		set.VisitCandidates(raw, func(candidate Span) { candidates = append(candidates, candidate) })
		for _, text := range texts {
			matches := matchCollector{}
			set.VisitMatches(&Text{Raw: raw[text.Start:text.End]}, matches)
			overlaps := func(candidate Span) bool { return candidate.Start < text.End && text.Start < candidate.End }
			if len(matches) > 0 && !slices.ContainsFunc(candidates, overlaps) {
				t.Fatalf("%q: no candidate in %v, which has the matches %v", raw, text, matches)
			}
		}
	})
}
