package dlp

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var fragments = []string{
	"ann@example.com", "13912340001", "4111 1111 1111 1111", "10.1.2.3", "password", "password=", "token: ", "salary", "hunter2", "redis://a:b@c",
	" ", " ", "\n", ",", ":", `"`, "'", `\`, "[", "]", "{", "}", "|", "%40", "手机", "x", "\x1b[1m",
}

func generateConcatenations(parts []string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 8), func(s []string) string { return strings.Join(s, "") })
}

func generateDocuments(depth int) *rapid.Generator[string] {
	texts := rapid.Map(generateConcatenations(fragments), quoteJSON)
	scalars := rapid.OneOf(texts, rapid.SampledFrom([]string{"13912340001", "-13912340001", "4111111111111111", "1.5", "true", "null"}))
	if depth == 0 {
		return scalars
	}
	inner := generateDocuments(depth - 1)
	members := rapid.Custom(func(t *rapid.T) string { return texts.Draw(t, "key") + ":" + inner.Draw(t, "value") })
	return rapid.OneOf(scalars, rapid.Map(inner, quoteJSON),
		rapid.Map(rapid.SliceOfN(inner, 0, 3), func(s []string) string { return "[" + strings.Join(s, ",") + "]" }),
		rapid.Map(rapid.SliceOfN(members, 0, 3), func(s []string) string { return "{" + strings.Join(s, ",") + "}" }))
}

func TestRepliesStayValidJSON(t *testing.T) {
	stages := []*Stage{newStage(t, "fields: salary", ""), newStage(t, "action: mask", ""), newStage(t, "action: tokenize", "")}
	rapid.Check(t, func(t *rapid.T) {
		message := `{"id":1,"result":{"structuredContent":` + generateDocuments(3).Draw(t, "document") + `}}`
		for _, s := range stages {
			runReply(t, s, newToolCall("q"), message) // which fails on invalid JSON
		}
	})
}

func TestJSONInsideAStringStaysValid(t *testing.T) {
	s := newStage(t, "fields: salary", "")
	rapid.Check(t, func(t *rapid.T) {
		document := `{"d":` + generateDocuments(2).Draw(t, "document") + "}"
		if got := redactReplyText(t, s, newToolCall("q"), document); !json.Valid([]byte(got)) {
			t.Fatalf("%s became %s", document, got)
		}
	})
}

func TestRedactionIsIdempotent(t *testing.T) {
	s := newStage(t, "fields: salary", "")
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(generateConcatenations(fragments), generateDocuments(2)).Draw(t, "text")
		for _, redact := range []func(string) string{s.RedactText, func(text string) string { return redactReplyText(t, s, newToolCall("q"), text) }} {
			if once := redact(text); redact(once) != once {
				t.Fatalf("%s\nbecame %s\nand then %s", text, once, redact(once))
			}
		}
	})
}

func TestTextWithoutFindingsIsUnchanged(t *testing.T) {
	s := newStage(t, "", "")
	clean := generateConcatenations([]string{"word ", "2027-01-02 ", "0.25 ", `\`, `"`, "\r\n", "%41", "&#", "é", "\xff", "[", "@ ", "你好", "\x00"})
	rapid.Check(t, func(t *rapid.T) {
		text := clean.Draw(t, "text")
		validText := strings.ToValidUTF8(text, "") // a stream refuses other input
		if message := formatTextResult(text); redactThroughStream(t, s, validText) != validText || runReply(t, s, newToolCall("q"), message) != message {
			t.Fatalf("%q was changed", text)
		}
	})
}

func FuzzReply(f *testing.F) {
	s := newStage(f, "fields: salary", "")
	f.Add(strings.Join(fragments, ""))
	f.Add(`{"columns":["password"],"rows":[["a"]]}` + "\nid,token\n1,abcdef\n<th>password</th> +1 415 555 0132")
	f.Fuzz(func(t *testing.T, text string) {
		redactReplyText(t, s, newToolCall("q"), text)
		s.RedactText(text)
	})
}

func TestTableAndKeyBlockAreDetectedAcrossWindows(t *testing.T) {
	s := newStage(t, "", "")
	for _, text := range []string{
		"id,password\n" + strings.Repeat("1,hunter\n", windowSize/4),
		strings.Repeat("a\n", windowSize/2-30) + "-----BEGIN PRIVATE KEY-----\n" + strings.Repeat("MIIEvQ1hunterBAD4NBgk\n", 20) + "-----END PRIVATE KEY-----\n",
	} {
		if got := redactThroughStream(t, s, text); strings.Contains(got, "hunter") || !strings.HasPrefix(got, text[:10]) {
			t.Errorf("%.20q leaks at byte %d", text, strings.Index(got, "hunter"))
		}
	}
}
