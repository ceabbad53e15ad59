package dlp

import (
	"encoding/base64"
	"strings"
	"testing"
)

// Short blobs share a buffer and a scan state, which must not carry text or findings from one to the next.
func TestShortBlobsAreRedactedIndependently(t *testing.T) {
	formatList := func(replacer *strings.Replacer) string {
		var items []string
		for _, text := range []string{
			"first page of the results", "contact ann@example.com", "second page of the results",
			"third page of the results",
			"a longer note for li.wei@example.org", "the password is not here", "last page of the results",
		} {
			items = append(items, quoteJSON(base64.StdEncoding.EncodeToString([]byte(replacer.Replace(text)))))
		}
		return `{"id":1,"result":{"structuredContent":[` + strings.Join(items, ",") + `]}}`
	}
	got := runReply(t, newStage(t, "", ""), newToolCall("query"), formatList(strings.NewReplacer()))
	expected := formatList(strings.NewReplacer("ann@example.com", Marker, "li.wei@example.org", Marker))
	if got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

func TestBlobWithANSICodesAtTheEndOfAMessage(t *testing.T) {
	message := `{"id":1,"result":{"structuredContent":["abcd` + strings.Repeat(`\u001b[1m`, 20) + `"]}}`
	if got := runReply(t, newStage(t, "", ""), newToolCall("query"), message); got != message {
		t.Errorf("got %s, expected %s", got, message)
	}
}
