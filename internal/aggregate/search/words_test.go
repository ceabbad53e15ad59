package search

import (
	"strings"
	"testing"

	"github.com/kljensen/snowball/english"
	"pgregory.net/rapid"
)

func TestTextIsSplitAtPunctuationCamelCaseAndUnspacedCharacters(t *testing.T) {
	for text, expected := range map[string]string{
		"":                        "",
		" _-\xff":                 "",
		"listInvoices":            "list|invoices",
		"db__get_HTTPStatus v2, ": "db|get|httpstatus|v2",
		"ÉtéChaud e\u0301t":       "été|chaud|e\u0301t",
		"a查询b":                    "a|查|询|b",
	} {
		var words []string
		for word, rest := cutWord([]byte(text)); len(word) > 0; word, rest = cutWord(rest) {
			words = append(words, string(appendLowerCase(nil, word)))
		}
		if actual := strings.Join(words, "|"); actual != expected {
			t.Errorf("%q: got %q, expected %q", text, actual, expected)
		}
	}
}

func TestEachWordMayHaveItsStem(t *testing.T) {
	checkWord := func(fatalf func(string, ...any), word string) {
		if stem := english.Stem(word, false); !mayHaveStem([]byte(word), stem) {
			fatalf("the stem of %q is %q", word, stem)
		}
	}
	for word := range strings.FieldsSeq("skies dying lying tying ugly only ties hoping possibility") {
		checkWord(t.Fatalf, word)
	}
	words := rapid.StringMatching(`[a-zé0-9]{0,5}(s|ies|ied|sses|ed|eed|ing|ingly|y|e|ational|tional|ization|ator|ability|` +
		`ibility|ivity|ality|ency|ably|ogy|icate|ness|ful|ement|ion){1,2}`)
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			checkWord(t.Fatalf, words.Draw(t, "word"))
		}
	})
}
