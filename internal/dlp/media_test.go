package dlp

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestSkippingLargeImageMissesNoFinding(t *testing.T) {
	const secret = "li@example.com"
	image := base64.StdEncoding.EncodeToString([]byte("\x89PNG" + strings.Repeat("\x00\xff", minMedia)))
	s := newStage(t, "", "")
	for padding := range 9 { // the scanner takes several bytes at a time
		text := `{"type":"text","text":"` + strings.Repeat(" ", padding) + secret + `"}`
		block := `{"type":"image","alt":"` + secret + `","data":"` + image + `","` + secret + `":1}`
		message := `{"id":1,"result":{"content":[` + text + "," + block + "," + block + "," + text + `]}}`
		if got := runReply(t, s, newToolCall("query"), message); got != strings.ReplaceAll(message, secret, Marker) {
			t.Fatalf("got %s", strings.ReplaceAll(got, image, "..."))
		}
	}
	call := newToolCall("query")
	runReply(t, s, call, `{"id":1,"result":{"content":[{"type":"image","data":"`+secret+" "+image+`"}]}}`)
	if !strings.Contains(call.Scan.Result, Marker) {
		t.Errorf("the summary is %s", call.Scan.Result)
	}
}
