package dlp

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Truncated and concatenated structures reach every reader in states that complete samples do not.
func TestFragmentsOfStructuresKeepJSONValid(t *testing.T) {
	data, err := os.ReadFile("testdata/structures.txt")
	if err != nil {
		t.Fatal(err)
	}
	text, _ := parseSample(string(data))
	samples := strings.Split(text, "\n\n")
	fragments := rapid.Custom(func(t *rapid.T) string {
		sample := []rune(rapid.SampledFrom(samples).Draw(t, "sample") + "\n")
		start := rapid.IntRange(0, len(sample)).Draw(t, "start")
		return string(sample[start : len(sample)-rapid.IntRange(0, len(sample)-start).Draw(t, "removed")])
	})
	s := newStage(t, "fields: salary", "")
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(fragments, 1, 4).Draw(t, "parts")
		s.RedactText(strings.Join(parts, ""))
		redactReplyText(t, s, newToolCall("q"), strings.Join(parts, "")) // which fails on invalid JSON
		document, _ := json.Marshal(parts)                               // strings always encode
		runReply(t, s, newToolCall("q"), `{"id":1,"result":{"structuredContent":`+string(document)+`}}`)
		if got := redactReplyText(t, s, newToolCall("q"), string(document)); !json.Valid([]byte(got)) {
			t.Fatalf("%s became %s", document, got)
		}
	})
}
