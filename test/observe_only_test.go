package test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestObserveOnlyChangesNoTrafficAndRecordsDenials(t *testing.T) {
	t.Parallel()
	const listing = `{"cacheScope":"public","tools":[{"name":"denied","outputSchema":{"properties":{"n":{"type":"integer"}}}}]}`
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		result := listing
		if m.Method == "tools/call" {
			result = h.FormatTextResult(m.Params.Get("arguments", "text").Str())
		}
		fmt.Fprint(w, h.FormatResponse(m, result))
	})
	settings := "servers: {db: {url: " + url + "}}\ndlp: {actions: {github_token: block}}\npolicy: {rules: [" +
		"{name: deny, action: DENY, tools: denied}, {name: hold, action: APPROVE, tools: held}, " +
		"{name: once, action: LIMIT, tools: limited, limit: {calls: 1, per: 1h}}]}\n"
	g := h.StartGateway(t, settings+"observe-only: true")
	if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "tools/list", `{}`)); string(reply.Result.Raw()) != listing {
		t.Errorf("the list became %v", reply)
	}
	g.CallTool("db", "", "limited", `{}`)
	for _, c := range []struct{ tool, text, rule string }{
		{"denied", h.Secret, "deny"},
		{"held", h.Secret, "hold"},
		{"limited", h.Secret, "once"},
		{"write", h.Secret + " " + h.Marker, "dlp-marker"},
		{"read", h.Secret + " " + sampleGitHubToken, "dlp-block"},
	} {
		if reply := g.CallTool("db", "", c.tool, `{"text":"`+c.text+`"}`); reply.Text() != c.text {
			t.Fatalf("%s: got %v", c.tool, reply)
		}
		record := g.WaitForRecord(c.rule, func(r audit.Record) bool { return slices.Contains(r.WouldDeny, c.rule) })
		if !record.Forwarded || record.PolicyBlocked || record.DLPRedacted || len(record.ReplyFindings) == 0 {
			t.Errorf("%s: the record is %s", c.tool, h.EncodeJSON(record))
		}
	}
	if log := h.EncodeJSON(g.ReadRecords()); strings.Contains(log, h.Secret) || strings.Contains(log, sampleGitHubToken) {
		t.Errorf("the log holds %s", log)
	}

	g.WriteConfig(settings)
	g.Reload()
	if reply := g.CallTool("db", "", "denied", `{}`); getRefusalRule(reply) != "deny" {
		t.Errorf("without observe-only: got %v", reply)
	}
}
