package aggregate

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestQualifiedNamesAreValidAndDistinct(t *testing.T) {
	random, valid := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	generateText := func(parts ...string) (text string) {
		for range random.IntN(4) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	owners := map[string][2]string{}
	for range 20_000 {
		pair := [2]string{
			"a" + generateText("a", "_", "__", ".", "-", strings.Repeat("s", 20)),
			generateText("a", "_", "__", ".", "é", " ", strings.Repeat("t", 30)) + "a",
		}
		name := QualifyName(pair[0], pair[1])
		if other, exists := owners[name]; exists && other != pair || !valid.MatchString(name) {
			t.Fatalf("%q has the name %q, which is invalid or belongs to %q", pair, name, other)
		}
		owners[name] = pair
		if serverID, own, found := strings.Cut(name, nameSeparator); found && [2]string{serverID, own} != pair {
			t.Fatalf("the name %q of %q routes to %q", name, pair, serverID)
		}
	}
}

func FuzzQualifiedURIRoundTrips(f *testing.F) {
	for _, uri := range []string{"", "file:///a", "ui://app/x", "skill://pdf/SKILL.md", "mcp://b/ui://x", "{+path}"} {
		f.Add(uri)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		if serverID, original := splitURI(qualifyURI("db.1", uri)); serverID != "db.1" || original != uri {
			t.Errorf("got %q and %q", serverID, original)
		}
	})
}
