package operation

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/protocol/rawjson"
)

// searchArgument returns the keywords found in one string argument, with commas between them.
func searchArgument(t rapid.TB, name, value string) (string, error) {
	var m Matcher
	if err := errors.Join(m.AddKeyword("drop", "drop table", SQL), m.AddKeyword("rm", "rm -r", Shell)); err != nil {
		t.Fatal(err)
	}
	arguments, err := rawjson.Parse(fmt.Appendf(nil, `{%q:%s}`, name, rawjson.Quote(value)), rawjson.Limits{})
	if err != nil {
		t.Skip("the value is not valid in JSON")
	}
	found, err := m.SearchCall("run", arguments).Finish()
	return strings.Join(found, ","), err
}

func TestQuotedTextIsSkippedAndFollowingCodeIsSearched(t *testing.T) {
	fragments := rapid.SampledFrom([]string{
		"drop table t", "rm -rf x", ";", " ", "\n", "'", `"`, "`", "--", "#", "/*", "*/", "$$", "$(", "<<EOF", "[", "é",
	})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(fragments).Draw(t, "text"), "")
		statement := "SELECT '" + strings.ReplaceAll(text, "'", "''") + "'"
		command := "echo '" + strings.ReplaceAll(text, "'", `'\''`) + "'"
		for _, c := range []struct{ name, value, expected string }{
			{"sql", statement, ""},
			{"sql", statement + "; DROP TABLE t", "drop"},
			{"command", command, ""},
			{"command", command + "; rm -rf x", "rm"},
		} {
			if found, err := searchArgument(t, c.name, c.value); found != c.expected || err != nil {
				t.Fatalf("%q: got %q and %v, expected %q", c.value, found, err, c.expected)
			}
		}
	})
}

func TestCommandOverLimitReturnsError(t *testing.T) {
	for command, expected := range map[string]error{
		strings.Repeat("$(", maxShellDepth):        nil,
		strings.Repeat("$(", 1_000_000):            errShellTooDeep,
		strings.Repeat("a ", maxCommandWords):      nil,
		strings.Repeat("a ", maxCommandWords+1):    errTooManyWords,
		strings.Repeat("<<a ", maxCommandWords+1):  errTooManyWords,
		strings.Repeat("a b\n", 2*maxCommandWords): nil,
	} {
		if _, err := searchArgument(t, "command", command); !errors.Is(err, expected) {
			t.Errorf("%.20q of %d bytes: got %v, expected %v", command, len(command), err, expected)
		}
	}
}

func TestKeywordThatCannotMatchIsAnError(t *testing.T) {
	for text, kind := range map[string]Kind{"delete_file": Tool, "drop;": SQL, "rm [": Shell, " ": Shell, "a": "other"} {
		if err := new(Matcher).AddKeyword("name", text, kind); err == nil {
			t.Errorf("%q with match %s was accepted", text, kind)
		}
	}
}

func FuzzSearchCall(f *testing.F) {
	f.Add("cat <<-EOF | sudo psql -c \"DO $a$ drop table t $a$\" `x` $((1<<2))\n/*! a */ 'b\\' [c]\nEOF")
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"sql", "command"} {
			found, _ := searchArgument(t, name, text)
			if strings.Contains(found, "rm") && !strings.Contains(text, "-") {
				t.Errorf("%q has no option, and got %q", text, found)
			}
		}
		if found, _ := searchArgument(t, "content", text); found != "" {
			t.Errorf("the content %q got %q", text, found)
		}
	})
}

func TestScannedBytesAreLinearInTheSizeOfTheArguments(t *testing.T) {
	var m Matcher
	if err := m.AddKeyword("rm", "rm -r", Shell); err != nil {
		t.Fatal(err)
	}
	for keyCount, expected := range map[int]error{2: nil, 50: errTooManyScans} {
		text := `{"args":["` + strings.Repeat("a", minScanBytes) + `"]`
		for i := range keyCount {
			text += `,"c` + strings.Repeat("_", i) + `ommand":"ls"`
		}
		arguments, err := rawjson.Parse([]byte(text+"}"), rawjson.Limits{})
		if err != nil {
			t.Fatal(err)
		}
		search := m.SearchCall("run", arguments)
		if _, err := search.Finish(); !errors.Is(err, expected) || search.remainingBytes < -len(text) {
			t.Errorf("%d keys: got %v with %d bytes remaining, expected %v", keyCount, err, search.remainingBytes, expected)
		}
	}
}
