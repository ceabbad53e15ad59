package dlp

import (
	"encoding/base64"
	"encoding/json"
	"testing"

	"mcp-guardian/internal/chain"
)

// A repeated key is classified once, but the words before each occurrence still count.
func TestRepeatedKeyIsReadWithItsOwnContext(t *testing.T) {
	s := newStage(t, "", "")
	for _, sample := range []string{
		"disk used=13912340001 disk used=13912340002 phone used=«13912340003» disk used=13912340004",
		"Profile updated: 415-555-0132, Phone updated: «415-555-0133», Profile updated: 415-555-0134",
		"home security 219099999; social security «219099999»",
	} {
		text, expected := parseSample(sample)
		if got := redactReplyText(t, s, newToolCall("query"), text); got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

func TestLabelAppliesToEveryItemOfItsList(t *testing.T) {
	s := newStage(t, "", "")
	for _, sample := range []string{
		`{"phones":["1234",null,"«415-555-0132»","","n/a","«415-555-0133»"],"codes":["415-555-0134"]}`,
		"{\"phones\": [\n  \"«415-555-0132»\",\n  \"«415-555-0133»\"\n]}",
		`{"phoneNumbers":[{"type":"home","number":"«415-555-0132»"},{"id":"4155550134","value":"«415-555-0133»"}]}`,
		`{"cards":[{"phones":["1","«415-555-0132»"],"password":["«hunter2»"],"number":"«4111111111111112»"}]}`,
		`{"phone_ids":["1","4155550132"],"headphones":["1","4155550132"]}`,
		`{"whatsapp":["12","10.2.3","«415-555-0132»"],"sizes":[12,13912340001]}`,
		`{'ssns': ['none', '«219099999»']}`,
		"phones:\n - «415-555-0132» # home\n - '«415-555-0133»'\ncodes:\n - 415-555-0134",
		"Phones:\n  - «415-555-0132»\n\t- type: work\n    number: «415-555-0133»\n     - «415-555-0134»\nCodes:\n - 415-555-0135",
		"mobile:\r\n- type: home\r\n  number: «415-555-0132»\r\n  codes:\r\n  - 415-555-0134\r\n- «415-555-0133»",
		"Phone: «415-555-0132», «415-555-0133», ref 415-555-0134",
		"Phones:\n\n- «415-555-0132»\n\n- «415-555-0133»\n\nCodes:\n\n- 415-555-0134",
		`{"phones":[{"ids":["4155550134"]},"«415-555-0132»"],"password":[{"id":"a1"},"«hunter2»"]}`,
		`{"whatsapp":["«\u002B1 415 555 0132»","«415-555-0133»"]}`,
		"whatsapp=[&quot;«415-555-0132»&quot;,&quot;«415-555-0133»&quot;]",
		`{"phone":"2027-01-02","4155550132":1}`,
		"whatsapp: [\n  1, «415-555-0132»]",
		"whatsapp=%5B%22«415-555-0132»%22%2C%22«415-555-0133»%22%5D",
		"whatsapp: [«415\u2011555\u20110132», «415\u2011555\u20110133»]",
	} {
		checkSampleInEachForm(t, s, sample)
	}
}

// A list under such a label is often a row, whose other fields are not sizes, times or versions.
func TestQuantityLabelDoesNotExemptTheFieldsOfARow(t *testing.T) {
	s := newStage(t, "", "")
	for _, sample := range []string{
		`{"jobs":[[1,"«13912340001»"],[2,"«110101199003077758»"]]}`,
		`updated: [(1, '«13912340001»'), (2, '«13912340002»')]`,
		`{"created":["2027-01-02","«13912340001»","«4111111111111111»"]}`,
		`{"build":["1","«10.0.0.1»"],"versions":["10.0.0.1","10.0.0.2"]}`,
		`size: ['415-555-0132', '«4111111111111111»']`,
		`size: ['13912340001', '13912340002', '13912340003']`,
	} {
		checkSampleInEachForm(t, s, sample)
	}
}

func TestEachBase64TextIsReadWithItsOwnLabels(t *testing.T) {
	s := newStage(t, "", "")
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for _, first := range []string{"the order: 415-555-0132 ok", `a long text of words and words "order":"415-555-0132"`} {
		const second = "whatsapp : 415-555-0132"
		got := s.RedactText(encode(first) + " " + encode(second))
		if expected := encode(first) + " " + encode("whatsapp : "+Marker); got != expected {
			t.Errorf("after %q: got %s, expected %s", first, got, expected)
		}
	}
}

// checkSampleInEachForm redacts sample in a reply, as text, and as JSON if it is valid JSON.
func checkSampleInEachForm(t *testing.T, s *Stage, sample string) {
	t.Helper()
	text, expected := parseSample(sample)
	if got := redactReplyText(t, s, newToolCall("query"), text); got != expected {
		t.Errorf("in a reply: got %q, expected %q", got, expected)
	}
	if got := s.RedactText(text); got != expected {
		t.Errorf("as text: got %q, expected %q", got, expected)
	}
	if json.Valid([]byte(text)) {
		if got := string(s.RedactJSON(&chain.User{}, "db", "query", []byte(text))); got != expected {
			t.Errorf("as JSON: got %q, expected %q", got, expected)
		}
	}
}
