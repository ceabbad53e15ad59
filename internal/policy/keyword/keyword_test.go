package keyword

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/protocol/rawjson"
)

func newTestMatcher(substring bool, keywords ...string) *Matcher {
	m := NewMatcher()
	for _, k := range keywords {
		if err := m.AddKeyword(k, k, substring); err != nil {
			panic(err)
		}
	}
	return m
}

func findKeywords(m *Matcher, json []byte) ([]string, error) {
	v, err := rawjson.Parse(json, rawjson.Limits{})
	if err != nil {
		return nil, err
	}
	search := NewSearch()
	search.ScanValue(m, v)
	return search.Finish()
}

func TestKeywordsInText(t *testing.T) {
	for keyword, texts := range map[string]struct{ found, absent []string }{
		"drop": {
			[]string{"drop", "dRoP", "x_drop", "drop2", "myDrop", "dropAll", "𝐝𝐫𝐨𝐩", "ⓓrop", "d\u00adro\u2060p", "dro\ufe0fp", "删drop表", "dropы"},
			[]string{"dro", "drops", "DROPS", "Dropdown", "édrop", "e\u0301drop", "dropé", "x\u200bdrop", "dr op", "SQLDROP"},
		},
		"delete from": {
			[]string{
				"DELETE\u00a0FROM", "delete/**/from", "delete/***/from", "delete /* a */ -- b\r\n /* c */from", "delete#x\nfrom",
				"delete /* a /* b */ c */ from", "delete /* a /* b */ from", "delete /*/ a */ from", "delete /*!from*/", "/*!50000delete*//*!50000 from*/",
				"delete --a\rfrom", "delete --a\rb\nfrom", "/* delete from */", "delete /* delete from", "delete fromage", "delete delete from",
			},
			[]string{"deletefrom", "delete x from", "delete /* a */ b */ from", "delete -- from", "delete - from", "undelete from", "delete /* from"},
		},
		"git push --force": {[]string{"git  push\t--force-with-lease"}, []string{"git push --dry-run"}},
		"/etc/passwd":      {[]string{"cat a/etc/passwd"}, []string{"/etc/pass"}},
		"删除":               {[]string{"请删除表", "a删除b"}, []string{"删表"}},
		" Café ":           {[]string{"CAFÉ", "cafe\u0301!"}, []string{"cafe", "cafés"}},
		"strasse":          {[]string{"ſtraſſe"}, nil},
	} {
		m := newTestMatcher(false, keyword)
		for _, text := range slices.Concat(texts.found, texts.absent) {
			actual, err := findKeywords(m, rawjson.Quote(text))
			if expected := slices.Contains(texts.found, text); err != nil || expected != (actual != nil) {
				t.Errorf("%q in %q: got %q, %v; expected found = %t", keyword, text, actual, err, expected)
			}
		}
	}
}

func TestKeywordsInJSON(t *testing.T) {
	m := newTestMatcher(false, "drop", "rm -rf")
	for text, expected := range map[string]string{
		`{"drop":1}`:                            "drop",
		`"\u0064rop"`:                           "drop",
		`["rm","-rf",["drop"]]`:                 "drop,rm -rf",
		`"[\"rm\", \"-rf\"]"`:                   "rm -rf",
		`"{\"a\":\"\\u0064rop\"}"`:              "drop",
		`"curl -d '{\"q\":\"1;\\ndrop t\"}' x"`: "drop",
		`"{\"q\":\"1;\\ndrop t"`:                "drop",
		`["dr","op"]`:                           "",
		`["rm",1,"-rf"]`:                        "",
		`[["rm"],["-rf"]]`:                      "",
		`{"rm":"-rf"}`:                          "",
		`{"a":"rm","-rf":1}`:                    "",
		`"{\"a\":\"rm\",\"-rf\":1}"`:            "",
	} {
		if actual, err := findKeywords(m, []byte(text)); err != nil || strings.Join(actual, ",") != expected {
			t.Errorf("%s: got %q, %v; expected %q", text, actual, err, expected)
		}
	}
}

func TestNestedJSONIsSearchedUpToMaxDepth(t *testing.T) {
	m, text := newTestMatcher(false, "drop"), rawjson.Quote("1;\ndrop")
	for depth := range MaxDepth + 2 {
		actual, err := findKeywords(m, text)
		if depth <= MaxDepth && (err != nil || actual == nil) || depth > MaxDepth && !errors.Is(err, ErrTooDeep) {
			t.Errorf("at depth %d: got %q, %v", depth, actual, err)
		}
		text = rawjson.Quote(`{"a":` + string(text) + "}")
	}
}

func TestKeywordRequiresVisibleCharacter(t *testing.T) {
	if err := NewMatcher().AddKeyword("k", " \u200b\n", false); err == nil {
		t.Error("it was accepted")
	}
}

// The reference implementation tries each keyword at each index, with a regex for the gaps.
func TestMatcherAgreesWithNaiveSearch(t *testing.T) {
	letter := func(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }
	edge := func(s string, i int) bool {
		return i == 0 || i == len(s) || !letter(s[i-1]) || !letter(s[i]) || s[i-1] >= 'a' && s[i] < 'a'
	}
	rapid.Check(t, func(t *rapid.T) {
		keywords := rapid.SliceOfN(rapid.StringMatching(`[ab_]{1,2}( [ab_-]{1,2})?`), 1, 4).Draw(t, "keywords")
		pieces := rapid.SampledFrom([]string{"a", "b", "A", "B", "_", "-", " ", "\n", "/*a*/", "/* */", "--b\n"})
		text, substring := strings.Join(rapid.SliceOf(pieces).Draw(t, "text"), ""), rapid.Bool().Draw(t, "substring")
		var expected []string
		for _, k := range keywords {
			re := regexp.MustCompile(`(?i)^` + strings.ReplaceAll(k, " ", `(?:\s|/\*[a ]\*/|--.*\n|\*/)+`))
			for i := range len(text) {
				match := re.FindString(text[i:])
				if match != "" && (substring || edge(text, i) && (strings.ContainsAny(k, "_ ") || edge(text, i+len(match)))) {
					expected = append(expected, k)
				}
			}
		}
		slices.Sort(expected)
		if actual, _ := findKeywords(newTestMatcher(substring, keywords...), rawjson.Quote(text)); !slices.Equal(actual, slices.Compact(expected)) {
			t.Fatalf("in %q: got %q, expected %q", text, actual, expected)
		}
	})
}

// scanWithoutPrefilter is Search.scanStringLiteral without fast paths: it consumes every character of every string.
func scanWithoutPrefilter(s *textScanner, raw []byte) {
	text := string(rawjson.AppendUnescaped(nil, raw))
	for _, r := range text + "\n" {
		for _, c := range appendDecomposedRune(nil, r) {
			s.consumeChar(c)
		}
	}
	inner := &textScanner{Matcher: s.Matcher, found: s.found}
	for rest := text; bytes.Contains(raw, []byte(`\`)); {
		parts := nextString.FindStringSubmatch(rest)
		if parts == nil {
			return
		}
		rest = rest[len(parts[0]):]
		if strings.TrimSpace(parts[1]) != "," || strings.HasPrefix(strings.TrimLeft(rest, " \t\r\n"), ":") {
			inner.endText()
		}
		scanWithoutPrefilter(inner, []byte(parts[2]))
	}
}

var nextString = regexp.MustCompile(`(?s)^([^"]*)"((?:[^"\\]|\\.?)*)"?`)

func expectSameAsReference(t interface{ Fatalf(string, ...any) }, m *Matcher, items ...[]byte) {
	var expected []string
	plain := &textScanner{Matcher: m, found: &expected}
	for _, item := range items {
		scanWithoutPrefilter(plain, item[1:len(item)-1])
	}
	list := fmt.Appendf(nil, "[%s]", bytes.Join(items, []byte(",")))
	if actual, err := findKeywords(m, list); !errors.Is(err, ErrTooDeep) && (err != nil || !slices.Equal(actual, expected)) {
		t.Fatalf("in %+q: got %q, %v; expected %q", list, actual, err, expected)
	}
}

func TestFastPathsPreserveResults(t *testing.T) {
	letters := []string{"a", "b", "f", "i", "A", "B", "_", "é", "ß", "删", "д", " "}
	pieces := slices.Concat(letters, []string{
		"Д", "ａ", "𝐁", "ﬃ", "㎀", "É", "\u0301", "\u200b", "\u3000", "\xe5", "\x88", "\t", "\n", "/*", "*/", "--", "#", "xxxxxxxxx", "X. . . . .",
		`"`, `","`, `", "`, `":"`, `\"`, `\\`, `\n`, `\u0061`,
	})
	for range 30 {
		rapid.Check(t, func(t *rapid.T) {
			m, some := NewMatcher(), pieces
			for i, spelling := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(letters), 1, 6), 1, 5).Draw(t, "keywords") {
				_ = m.AddKeyword(fmt.Sprint(i), strings.Join(spelling, ""), rapid.Bool().Draw(t, "substring")) // it may be all spaces
				cut := rapid.IntRange(0, len(spelling)).Draw(t, "cut")
				head, tail := strings.Join(spelling[:cut], ""), strings.Join(spelling[cut:], "")
				noise := rapid.SampledFrom(pieces).Draw(t, "noise")
				some = append([]string{head + tail, head, tail, head + noise + tail, strings.ToUpper(head) + tail}, some...)
			}
			var items [][]byte
			for _, item := range rapid.SliceOfN(rapid.SliceOf(rapid.SampledFrom(some)), 1, 3).Draw(t, "items") {
				items = append(items, []byte(`"`+escaper.Replace(strings.Join(item, ""))+`"`))
			}
			expectSameAsReference(t, m, items...)
		})
	}
}

// escaper keeps invalid UTF-8, which rawjson.Quote would replace.
var escaper = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", `\n`, "\t", `\t`)

func FuzzFastPathsPreserveResults(f *testing.F) {
	f.Add(`x ["rm", "-rf"] {"a":"\u0064rop"} oﬃce 删除 myDrop`)
	m := newTestMatcher(false, "drop", "rm -rf", "office", "fi", "删除", "a b", "é")
	f.Fuzz(func(t *testing.T, text string) { expectSameAsReference(t, m, rawjson.Quote(text)) })
}

func FuzzAppendedKeywordIsFound(f *testing.F) {
	f.Add(`delete /* "a\\" \u0041`)
	m := newTestMatcher(false, "drop", "delete from")
	f.Fuzz(func(t *testing.T, text string) {
		actual, err := findKeywords(m, rawjson.Quote(text+" delete from"))
		if err == nil && !slices.Contains(actual, "delete from") {
			t.Fatalf("got %q", actual)
		}
	})
}
