package mcp

import (
	"fmt"
	"net/http"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

func TestMessageHeadersAreEncodedAndPassValidation(t *testing.T) {
	for name, expected := range map[string]string{
		"plain": "plain", " padded": "=?base64?IHBhZGRlZA==?=", "a\r\nX: y": "=?base64?YQ0KWDogeQ==?=", "=?base64?YQ==?=": "=?base64?PT9iYXNlNjQ/WVE9PT89?=",
	} {
		m := jsonrpc.NewRequest([]byte("1"), CallTool, fmt.Appendf(nil, `{"name":%s,"_meta":{%q:"2026-07-28"}}`, rawjson.Quote(name), MetaVersion))
		h := http.Header{}
		SetMessageHeaders(h, m)
		if h.Get(HeaderName) != expected || CheckHeaders(h, m, true) != nil {
			t.Errorf("%q: %v, %v", name, h, CheckHeaders(h, m, true))
		}
	}
}

func TestCopyParamHeadersAppliesArgumentChanges(t *testing.T) {
	before, _ := rawjson.Parse([]byte(`{"to":{"mail":"[EMAIL_x]"},"region":"eu","card":4111111111111111}`), rawjson.Limits{})
	after, _ := rawjson.Parse([]byte(`{"to":{"mail":"é@example.com"},"region":"eu","card":"gone"}`), rawjson.Limits{})
	got := http.Header{}
	CopyParamHeaders(got, http.Header{"Mcp-Param-Mail": {"[EMAIL_x]"}, "Mcp-Param-Region": {"eu"}, "Mcp-Param-Card": {"4111111111111111"}, "Cookie": {"a"}}, before, after)
	if expected := "map[Mcp-Param-Card:[gone] Mcp-Param-Mail:[=?base64?w6lAZXhhbXBsZS5jb20=?=] Mcp-Param-Region:[eu]]"; fmt.Sprint(got) != expected {
		t.Errorf("got %v", got)
	}
}
