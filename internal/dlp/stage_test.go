package dlp

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
)

func runRequest(t *testing.T, s *Stage, call *chain.Call, params string) (string, error) {
	t.Helper()
	call.Message = parseMessage(t, `{"jsonrpc":"2.0","id":1,"method":"`+call.Method+`","params":`+params+`}`)
	err := s.Request(t.Context(), call)
	return string(call.Message.Params.Bytes()), err
}

func getDenialRule(err error) string {
	if refusal, ok := errors.AsType[*chain.Refusal](err); ok {
		return refusal.Rule
	}
	return ""
}

func TestDataIsRedactedAndTheProtocolIsKept(t *testing.T) {
	s := newStage(t, "fields: [salary, text]", "")
	for _, sample := range []string{
		`{"id":"a@b.com","result":{"nextCursor":"a@b.com","requestState":"a@b.com","structuredContent":{"id":"«a@b.com»","data":"«a@b.com»"}}}`,
		`{"id":13912340001,"error":{"code":-1,"message":"«a@b.com»","data":{"x":["«a@b.com»"]}},"other":"«a@b.com»"}`,
		`{"method":"notifications/progress","params":{"progressToken":"a@b.com","progress":13912340001,"message":"«a@b.com»"}}`,
		`{"id":1,"result":{"content":[{"type":"image","data":"x/13912340001+"},{"type":"text","text":"hi \ud83d «a@b.com»"}],"_meta":{"v":"«a@b.com»"}}}`,
		`{"id":1,"result":{"inputRequests":{"a@b.com":{"method":"elicitation/create","params":{"message":"«a@b.com»"}}}}}`,
		`{"id":1,"result":{"tools":[{"name":"13912340001","inputSchema":{"properties":{"salary":{"type":"string","description":"or «a@b.com»"}}}}]}}`,
		`{"id":1,"result":{"instructions":"«a@b.com»"},"result":{"structuredContent":{"Salary":{"net":"«5k»"},"text":"«x»","«a@b.com»":1}}}`,
	} {
		message, expected := parseSample(sample)
		if got := runReply(t, s, &chain.Call{Server: "db", User: chain.NewAnonymousUser()}, message); got != expected {
			t.Errorf("\n got %s\nwant %s", got, expected)
		}
	}
}

func TestNumbersAndKeysStayValidJSON(t *testing.T) {
	s := newStage(t, "", "")
	const data = `{"a@b.com":13912340001,"c@d.com":[1,13912340001],"n":{"e@f.com":13912340001.0}}`
	expected := strings.ReplaceAll(`{"M":"M","M#2":[1,"M"],"n":{"M":"M"}}`, "M", Marker)
	checkText(t, s, data, expected)
	checkText(t, s, quoteJSON(data), quoteJSON(expected))
	if got := string(s.RedactJSON(chain.NewAnonymousUser(), "db", "", []byte(data))); got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

func TestTextInsideBase64IsRedactedAndEncodedAgain(t *testing.T) {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	s := newStage(t, "", "")
	text, expected := parseSample("é: «ann@example.com»\npassword=«hunter2»\n")
	const result = `{"id":1,"result":{"contents":[{"blob":"%s"}],"structuredContent":{"data":"%[1]s"}}}`
	if got := runReply(t, s, newToolCall("read"), fmt.Sprintf(result, encode(text))); got != fmt.Sprintf(result, encode(expected)) {
		t.Errorf("got %s", got)
	}
	checkText(t, s, "see "+encode("mail ann@example.com"), "see "+encode("mail "+Marker))
}

func TestEveryDetectorWorksWithEveryAction(t *testing.T) {
	for _, action := range []string{"redact", "mask", "tokenize", "block", "observe"} {
		s := newStage(t, "enable: personal, action: "+action, "")
		for _, d := range detect.ListBuiltinDetectors() {
			hits, _ := d.Samples()
			text, _ := parseSample(hits[0])
			_, value, _ := strings.Cut(hits[0], "«")
			value, _, _ = strings.Cut(value, "»")
			value = strings.Trim(quoteJSON(value), `"`)
			call, msg := newToolCall("query"), parseMessage(t, formatTextResult(text))
			err := s.Reply(t.Context(), call, msg)
			shown := err == nil && strings.Contains(string(msg.Bytes()), value)
			if shown != (action == "observe") || (getDenialRule(err) == RuleBlock) != (action == "block") || len(call.Scan.Reply) == 0 || strings.Contains(call.Scan.Result, value) {
				t.Errorf("%s with %s: %v, %s, %+v", d.Name, action, err, msg.Bytes(), call.Scan)
			}
		}
	}
}

func TestMaskOmitsANSICodesInsideAValue(t *testing.T) {
	s := newStage(t, "action: mask", "")
	for text, expected := range map[string]string{
		"ann@\x1b[01;31m\x1b[Kexample\x1b[m\x1b[K.com": "a***@example.com",
		"1\x1b[1m0.1.2.3":    "10.***.***.***",
		"1381234567\x1b[1m8": "138****5678",
	} {
		if got := redactReplyText(t, s, newToolCall("query"), text); got != expected {
			t.Errorf("%q: got %q, expected %q", text, got, expected)
		}
	}
}

func TestRandomTokenInsideAVisibleFindingIsRedacted(t *testing.T) {
	const token = "«acme_pat_Zk3Qw8Rt5Yp2Lm9Xv4Bn7Hs6Jd»"
	for settings, sample := range map[string]string{
		"actions: {credential: observe}":          "token: " + token,
		"fields: note, actions: {field: observe}": `note: "` + token + `"`,
		"allow: ['*@corp.example']":               token + "@corp.example",
	} {
		text, expected := parseSample(sample)
		if got := redactReplyText(t, newStage(t, settings, ""), newToolCall("query"), text); got != expected {
			t.Errorf("%s: got %s, expected %s", settings, got, expected)
		}
	}
}

func TestCountsAndActionsSurviveEvictionFromRecentDetectors(t *testing.T) {
	var detectors []string
	var row, expectedRow string
	var expectedCounts []chain.Finding
	for n := range 2 * typicalDetectorCount {
		detectors = append(detectors, fmt.Sprintf("{name: d%d, regex: 'ID%[1]dX'}", n))
		expectedCounts = append(expectedCounts, chain.Finding{Detector: fmt.Sprint("d", n), Count: 3})
		value := fmt.Sprintf("ID%dX", n)
		if row += value + " "; n != 1 {
			value = Marker
		}
		expectedRow += value + " "
	}
	s, call := newStage(t, "actions: {d1: observe}, custom: ["+strings.Join(detectors, ",")+"]", ""), newToolCall("query")
	got, expected := redactReplyText(t, s, call, strings.Repeat(row, 3)), strings.Repeat(expectedRow, 3)
	if got != expected || !slices.Equal(call.Scan.Reply, expectedCounts) {
		t.Errorf("got %q and %v, expected %q and %v", got, call.Scan.Reply, expected, expectedCounts)
	}
}

func TestSettingsAreInheritedAndOverridden(t *testing.T) {
	s := newStage(t, `actions: {pii: mask}, allow: ["*@corp.example"], clear-roles: dpo, custom: [{name: staff, regex: 'EMP-(?P<value>\d+)'}]`,
		"detectors: secrets, tools: {people: {enable: pii, disable: private_ip, fields: dob}}")
	const text = "user@example.com 13812345678 it@corp.example 10.1.2.3 EMP-7 dob=1990-01-02"
	other, resumed := newToolCall("x"), newToolCall("x")
	other.Server, resumed.Resumed = "other", true
	const people = "u***@example.com 138****5678 it@corp.example 10.1.2.3 EMP-M dob=M"
	for call, expected := range map[*chain.Call]string{
		other:                        "u***@example.com 138****5678 it@corp.example 10.***.***.*** EMP-M dob=1990-01-02",
		newToolCall("x"):             "user@example.com 13812345678 it@corp.example 10.1.2.3 EMP-M dob=1990-01-02",
		newToolCall("people"):        people,
		resumed:                      people,
		newToolCall("people", "dpo"): text,
	} {
		if got := strings.ReplaceAll(redactReplyText(t, s, call, text), Marker, "M"); got != expected || strings.Contains(call.Scan.Result, "EMP-7") {
			t.Errorf("%s of %s:\n got %s\nwant %s\nsummary %s", call.Tool, call.Server, got, expected, call.Scan.Result)
		}
	}
}

func TestInvalidSettingsReportLineAndFix(t *testing.T) {
	for settings, expected := range map[string]string{
		"disable: emial":                      `guardian.yaml:3: there is no detector or group "emial"; did you mean "email"?`,
		"custom: [{name: email, regex: a}]":   "is taken",
		"custom: [{name: x, regex: 'a*'}]":    "matches empty text",
		"custom: [{name: x, regex: '(?=a)'}]": "RE2",
	} {
		if _, err := loadStage(settings, ""); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", settings, err, expected)
		}
	}
}

func TestTokenIsRestoredOnlyForItsUserAndServer(t *testing.T) {
	s := newStage(t, "action: tokenize", "")
	token := strings.TrimPrefix(redactReplyText(t, s, newToolCall("q"), "password=hunter2"), "password=")
	// Tokens that agents hold must open in every later release.
	if expected := "[PASSWORD_g1wumsayd3epevebch6tztdfrnddkkwj5522yli]"; token != expected {
		t.Errorf("got %s, expected %s", token, expected)
	}
	params := `{"name":"q","arguments":{"with":"password=` + token + `"}}`
	own, stranger, elsewhere := newToolCall("q"), newToolCall("q"), newToolCall("q")
	stranger.User.Key, elsewhere.Server = "bob", "other"
	for call, expected := range map[*chain.Call]string{own: strings.ReplaceAll(params, token, "hunter2"), stranger: params, elsewhere: params} {
		got, err := runRequest(t, s, call, params)
		if got != expected || (getDenialRule(err) == RuleMarker) != (call != own) || call == own && err != nil || strings.Contains(call.Scan.Params, "hunter2") {
			t.Errorf("got %s, %v, summary %s; expected %s", got, err, call.Scan.Params, expected)
		}
	}
	if got := redactReplyText(t, s, own, "you sent hunter2"); got != "you sent "+token {
		t.Errorf("the echo is %s", got)
	}
}

func TestTooManyTokensAreRefused(t *testing.T) {
	s := newStage(t, "action: tokenize", "")
	var values strings.Builder
	for n := range maxRestored + 1 {
		fmt.Fprintf(&values, "password=hunter%d\n", n)
	}
	if _, err := runRequest(t, s, newToolCall("q"), `{"arguments":{"a":`+quoteJSON(redactReplyText(t, s, newToolCall("q"), values.String()))+`}}`); getDenialRule(err) != RuleTokens {
		t.Errorf("got %v", err)
	}
}

func TestLinkIsTokenizedAndRestored(t *testing.T) {
	s := newStage(t, "", "")
	const uri = `"crm://people/li%40example.cn/orders"`
	result := parseMessage(t, runReply(t, s, newToolCall("q"), `{"id":1,"result":{"cacheScope":"public","contents":{"uri":`+uri+`}}}`)).Result
	shown, read := string(result.Get("contents", "uri").Raw()), newToolCall("")
	read.Method = "resources/read"
	if got, err := runRequest(t, s, read, `{"uri":`+shown+`}`); strings.Contains(shown, "example") || got != `{"uri":`+uri+`}` || err != nil || !result.Get("cacheScope").EqualsString("private") {
		t.Errorf("%s became %s, %v", result.Raw(), got, err)
	}
}

func TestWritingTheMarkerBackIsRefused(t *testing.T) {
	s := newStage(t, "", "tools: {note: {allow-marker: true}}")
	for _, content := range []string{"pw=" + Marker, base64.StdEncoding.EncodeToString([]byte("pw=" + Marker))} {
		for tool, expected := range map[string]string{"write": RuleMarker, "note": ""} {
			if _, err := runRequest(t, s, newToolCall(tool), `{"arguments":{"content":"`+content+`"}}`); getDenialRule(err) != expected {
				t.Errorf("%s of %s: got %v", tool, content, err)
			}
		}
	}
}

func TestARequestIsCountedAndSummarizedButNotChanged(t *testing.T) {
	call, params := newToolCall("q"), `{"arguments":{"to":"a@b.com","text":"`+strings.Repeat("密 c@d.com ", maxParamsSummary)+`"}}`
	got, err := runRequest(t, newStage(t, "action: block", ""), call, params)
	scan := call.Scan
	if got != params || err != nil || len(scan.Request) != 1 || scan.Request[0] != (chain.Finding{Detector: "email", Count: maxParamsSummary + 1}) {
		t.Errorf("got %v, %v", scan.Request, err)
	}
	if len(scan.Params) > maxParamsSummary || !scan.ParamsTruncated || !scan.ParamsRedacted || strings.Contains(scan.Params, "@") || !utf8.ValidString(scan.Params) {
		t.Errorf("the summary is %s", scan.Params)
	}
}

func TestAnOutputSchemaAdmitsARequiredKeyThatIsRedacted(t *testing.T) {
	const schema = `{"type":"object","properties":{"ann@example.com":{},"n":{}},"required":["ann@example.com","n"],"additionalProperties":false}`
	const expected = `{"patternProperties":{"REDACTED_BY_GUARDIAN":{}},"type":"object","properties":{"ann@example.com":{},"n":{}},"required":["n"],"additionalProperties":false}`
	list := func(schema string) string {
		return `{"id":1,"result":{"tools":[{"name":"q","outputSchema":` + schema + `}]}}`
	}
	if got := runReply(t, newStage(t, "", ""), newToolCall(""), list(schema)); got != list(expected) {
		t.Errorf("got %s", got)
	}
}
