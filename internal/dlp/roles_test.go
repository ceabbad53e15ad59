package dlp

import (
	"strings"
	"testing"
)

func TestActionsDependOnRoles(t *testing.T) {
	s := newStage(t, "roles: {support: {actions: {email: mask}}, analyst: {action: observe}}",
		"tools: {strict: {actions: {pii: redact}}, open: {roles: {support: {actions: {phone_cn: mask}}}}}")
	for _, c := range []struct{ tool, roles, expected string }{
		{"q", "guest", "M M"},
		{"q", "support guest", "u***@example.com M"},
		{"q", "analyst", "user@example.com 13812345678"},
		{"q", "analyst support", "u***@example.com M"},
		{"strict", "analyst", "M M"},
		{"open", "support", "u***@example.com 138****5678"},
		{"", "analyst", "M M"}, // a resumed reply
	} {
		call := newToolCall(c.tool, strings.Fields(c.roles)...)
		call.Resumed = c.tool == ""
		got := strings.ReplaceAll(redactReplyText(t, s, call, "user@example.com 13812345678"), Marker, "M")
		if got != c.expected || strings.Contains(call.Scan.Result, "example.com") {
			t.Errorf("%+v: got %s, summary %s", c, got, call.Scan.Result)
		}
	}
	const cacheable = `{"id":1,"result":{"cacheScope":"public","contents":[{"text":"user@example.com"}]}}`
	if got := runReply(t, s, newToolCall("q", "analyst"), cacheable); !strings.Contains(got, `"private"`) {
		t.Errorf("a shared cache may store %s", got)
	}
	if _, err := loadStage("roles: {support: {actions: {emial: mask}}}", ""); err == nil || !strings.Contains(err.Error(), `"email"`) {
		t.Errorf("an unknown detector gave %v", err)
	}
}
