package test

import (
	"net/http"
	"testing"

	"mcp-guardian/internal/protocol/mcp"
	h "mcp-guardian/test/harness"
)

func TestProtocolVersionMustBeADate(t *testing.T) {
	t.Parallel()
	url, requestCount := startCountingMock(t, h.FormatTextResult("done"))
	endpoint := h.StartGateway(t, "servers: {db: {url: "+url+"}}").Endpoint("db")
	call := h.FormatToolCall("1", "echo", `{}`)
	for _, version := range []string{"latest", "1.0", "2026-13-45", "2025-11-25x"} {
		for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodDelete} {
			if reply := h.DoRequest(t, method, endpoint, call, "Mcp-Protocol-Version: "+version); reply.Status != http.StatusBadRequest {
				t.Errorf("%s with version %s: %v", method, version, reply)
			}
		}
	}
	inMeta := h.FormatRequest("1", "tools/call", `{"name":"echo","_meta":{"`+mcp.MetaVersion+`":"latest"}}`)
	if reply := h.PostMessage(t, endpoint+"/message", inMeta); reply.Status != http.StatusBadRequest || requestCount.Load() != 0 {
		t.Errorf("got %v after %d upstream requests", reply, requestCount.Load())
	}
	if reply := h.PostMessage(t, endpoint, call, "Mcp-Protocol-Version: 2099-01-01"); reply.Text() != "done" {
		t.Errorf("a future revision: %v", reply)
	}
}

func TestParamHeaderMustEqualAnArgument(t *testing.T) {
	t.Parallel()
	url, _ := startCountingMock(t, h.FormatTextResult("done"))
	endpoint := h.StartGateway(t, "servers: {db: {url: "+url+"}}").Endpoint("db")
	call := h.FormatRequest("1", "tools/call",
		`{"name":"echo","arguments":{"region":"é","options":{"limit":42,"dry":true}},"_meta":{`+statelessMeta+`}}`)
	for value, expectedCode := range map[string]int{
		"=?base64?w6k=?=": 0, "42": 0, "42.0": 0, "true": 0,
		"us": mcp.CodeHeaderMismatch, "region": mcp.CodeHeaderMismatch, "42.000000000000000004111111111111111": mcp.CodeHeaderMismatch,
	} {
		reply := h.PostMessage(t, endpoint, call,
			"Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: echo", "Mcp-Param-Value: "+value)
		if reply.ErrorCode() != expectedCode || reply.Result.Exists() != (expectedCode == 0) {
			t.Errorf("%s: %v", value, reply)
		}
	}
}
