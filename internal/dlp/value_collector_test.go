package dlp

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestDistinctValuesAreCountedOnRequest(t *testing.T) {
	text := `a@b.com A@b.com a%40b.com c@d.com 13812345678 password=hunter2 ` +
		base64.StdEncoding.EncodeToString([]byte("mail a@b.com or e@f.com"))
	for _, settings := range []string{"", "action: observe", "clear-roles: dpo"} {
		s, call := newStage(t, settings, ""), newToolCall("q", "dpo")
		if redactReplyText(t, s, call, text); call.Scan.Distinct != nil {
			t.Errorf("%q: counted %v without a request", settings, call.Scan.Distinct)
		}
		s.EnableDistinctCounts()
		expected := map[string]int{"email": 3, "phone_cn": 1, "pii": 4, "password": 1, "secrets": 1}
		if redactReplyText(t, s, call, text); !maps.Equal(call.Scan.Distinct, expected) {
			t.Errorf("%q: got %v, expected %v", settings, call.Scan.Distinct, expected)
		}
		if redactReplyText(t, s, call, "nothing"); len(call.Scan.Distinct) != 0 {
			t.Errorf("%q: the next message has %v", settings, call.Scan.Distinct)
		}
	}
}

func TestRequestValuesArePassedToTheHasher(t *testing.T) {
	s := newStage(t, "action: tokenize", "")
	s.SetValueHasher(func(value []byte) string { return strings.ToUpper(string(value)) })
	call, token := newToolCall("q"), redactReplyText(t, s, newToolCall("q"), "c@d.com")
	_, err := runRequest(t, s, call, `{"arguments":{"to":["a\u0040b.com","a@b.com","`+token+`"]}}`)
	if expected := []string{"A@B.COM", "C@D.COM"}; err != nil || !slices.Equal(call.Scan.ValueHashes, expected) {
		t.Errorf("got %v, %v; expected %v", call.Scan.ValueHashes, err, expected)
	}

	var addresses strings.Builder
	for index := range MaxValueHashes + 1 {
		fmt.Fprintf(&addresses, "user%d@b.com ", index)
	}
	call = newToolCall("q")
	_, err = runRequest(t, s, call, `{"arguments":{"to":"`+addresses.String()+`"}}`)
	if err != nil || len(call.Scan.ValueHashes) != MaxValueHashes || !call.Scan.ValueHashesTruncated {
		t.Errorf("got %d hashes, %v", len(call.Scan.ValueHashes), err)
	}
}
