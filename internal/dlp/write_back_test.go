package dlp

import (
	"strings"
	"testing"

	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

func TestEverySampleIsRestoredOrRefusedOnWriteBack(t *testing.T) {
	tokenizing, masking := newStage(t, "enable: personal, action: tokenize", ""), newStage(t, "enable: personal, action: mask", "")
	formatParams := func(content string) string { return `{"arguments":{"content":` + quoteJSON(content) + `}}` }
	for _, detector := range detect.ListBuiltinDetectors() {
		hits, _ := detector.Samples()
		for _, hit := range hits {
			text, _ := parseSample(hit)
			shown := redactReplyText(t, tokenizing, newToolCall("read"), text)
			got, err := runRequest(t, tokenizing, newToolCall("write"), formatParams(shown))
			expected := formatParams(text)
			if strings.Count(shown, `"`) > strings.Count(text, `"`) { // a JSON number stays a string
				got, expected = strings.ReplaceAll(got, `\"`, ""), strings.ReplaceAll(expected, `\"`, "")
			}
			if err != nil || got != expected {
				t.Errorf("%s: %q became %s, %v", detector.Name, shown, got, err)
			}
			shown = redactReplyText(t, masking, newToolCall("read"), text)
			if _, err := runRequest(t, masking, newToolCall("write"), formatParams(shown)); getDenialRule(err) != RuleMarker {
				t.Errorf("%s: writing %q gave %v", detector.Name, shown, err)
			}
		}
	}
}

func TestOrdinaryAsterisksAreNotMasks(t *testing.T) {
	for _, text := range []string{"***bold***", "src/**/*.go", "/**********/", "*****NOTE*****", "a ** b", "* * * * *", "***"} {
		if containsMask([]byte(text)) {
			t.Errorf("%q counts as a mask", text)
		}
	}
}

func TestValueMustNotBreakTheEnclosingQuotes(t *testing.T) {
	for _, c := range []struct {
		key, template, value string
		expected             bool
	}{
		{"sql", "TOKEN", "o'b", false},
		{"sql", "WHERE a = 'TOKEN'", "o'b", true},
		{"sql", "WHERE a = 'TOKEN'", "o''b", false},
		{"sql", "WHERE a = 'TOKEN'", `ob\`, true},
		{"sql", "WHERE a = 'TOKEN'", `o\'b`, true},
		{"text", "WHERE a LIKE N'%TOKEN%'", "o'b", true},
		{"text", `psql -c "select 'x', 'to TOKEN'"`, "o'b", true},
		{"command", "mail TOKEN", "o'b", true},
		{"command", `login "TOKEN"`, "a$(b)", true},
		{"command", `login 'TOKEN'`, "a$(b)", false},
		{"content", `{"a": "TOKEN"}`, `o'b\"`, false},
		{"content", `{"a": "TOKEN"}`, `o"b`, true},
		{"content", "O'Brien,'x',TOKEN", "o'b", false},
	} {
		key, _ := rawjson.Parse(rawjson.Quote(c.key), rawjson.Limits{})
		argument, _ := rawjson.Parse(rawjson.Quote(c.template), rawjson.Limits{})
		tracker, start := newQuoteTracker(key, argument), strings.Index(string(argument.Raw()), "TOKEN")
		if got := tracker.breaksQuoting(match.Span{Start: start, End: start + len("TOKEN")}, []byte(c.value)); got != c.expected {
			t.Errorf("%s in %s: got %v", c.value, c.template, got)
		}
	}
}

func TestEnumValueIsRestoredUnderAnyArgumentName(t *testing.T) {
	s := newStage(t, "", "")
	const listing = `{"id":1,"result":{"tools":[{"name":"q","inputSchema":{"properties":{"a":{"enum":["13912340001"]}}}}]}}`
	token := "~" + strings.Split(runReply(t, s, newToolCall(""), listing), "~")[1] + "~"
	got, err := runRequest(t, s, newToolCall("q"), `{"arguments":{"order_no":"`+token+`"}}`)
	if err != nil || got != `{"arguments":{"order_no":"13912340001"}}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestTokenInAnElicitationAnswerIsRestored(t *testing.T) {
	s, call := newStage(t, "action: tokenize", ""), newToolCall("")
	token := redactReplyText(t, s, call, "a@b.com")
	call.Method, call.Message = "", parseMessage(t, `{"id":1,"result":{"action":"accept","content":{"to":"`+token+`"}}}`)
	if err := s.Request(t.Context(), call); err != nil || !call.Message.Result.Get("content", "to").EqualsString("a@b.com") {
		t.Errorf("got %s, %v", call.Message.Bytes(), err)
	}
}
