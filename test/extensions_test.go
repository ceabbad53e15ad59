package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// startCountingMock starts a server that answers every request with result, and counts them.
func startCountingMock(t *testing.T, result string) (url string, requestCount *atomic.Int64) {
	t.Helper()
	requestCount = new(atomic.Int64)
	return h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		requestCount.Add(1)
		fmt.Fprint(w, h.FormatResponse(m, result))
	}), requestCount
}

func TestWebhookSubscriptionNeedsServerOptIn(t *testing.T) {
	t.Parallel()
	url, requestCount := startCountingMock(t, `{"events":[{"data":"`+h.Secret+`"}]}`)
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}")
	const webhook = `{"name":"mail","delivery":{"mode":"webhook","url":"https://hooks.example.com/a"}}`
	for _, body := range []string{
		h.FormatRequest("1", "events/subscribe", webhook),
		h.FormatRequest("1", "Events/Subscribe", webhook),
		h.FormatRequest("1", "events/subscribe", `{"delivery":{"url":"https://hooks.example.com/a"}}`),
		h.FormatRequest("1", "events/subscribe", `{"delivery":{"mode":"poll","URL":"https://hooks.example.com/a"}}`),
		h.FormatRequest("1", "events/subscribe", `{"delivery":{"mode":"poll"},"webhook":{"url":"https://hooks.example.com/a"}}`),
		`{"jsonrpc":"2.0","method":"events/subscribe","params":` + webhook + `}`,
	} {
		if reply := h.PostMessage(t, g.Endpoint("db"), body); !reply.IsError() || requestCount.Load() != 0 {
			t.Fatalf("%s: got %v", body, reply)
		}
	}
	g.WaitForRecord("the refusal", func(r audit.Record) bool { return r.PolicyRule == "webhook-delivery" && !r.Forwarded })
	for _, method := range []string{"events/poll", "events/stream", "events/subscribe"} {
		reply := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", method, `{"name":"mail","delivery":{"mode":"push"}}`))
		if !strings.Contains(reply.Body, h.Marker) {
			t.Errorf("%s: expected a redacted result, got %v", method, reply)
		}
	}

	g.WriteConfig("servers: {db: {url: " + url + ", allow-webhooks: true}}")
	g.Reload()
	if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "events/subscribe", webhook)); !reply.Result.Exists() {
		t.Errorf("with allow-webhooks: %v", reply)
	}
}

func TestSkillsAreFilteredAndDecidedAsResources(t *testing.T) {
	t.Parallel()
	const (
		denied  = `{"uri":"skill://hr/SKILL.md","resources":[{"uri":"skill://hr/SKILL.md"}]}`
		allowed = `{"uri":"skill://pdf/SKILL.md","resources":[{"uri":"skill://pdf/SKILL.md"},{"uri":"skill://pdf/private.md"}]}`
		visible = `{"uri":"skill://pdf/SKILL.md","resources":[{"uri":"skill://pdf/SKILL.md"}]}`
	)
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		result := `{"skill":` + allowed + `}`
		if m.Method == "skills/list" {
			result = `{"skills":[` + denied + `,` + allowed + `,` + denied + `],"cacheScope":"public"}`
		}
		fmt.Fprint(w, h.FormatResponse(m, result))
	})
	for name, policy := range map[string]string{
		"deny rule":    `{rules: [{name: r, action: DENY, resources: ["skill://hr/**", "skill://pdf/private.md"]}]}`,
		"default deny": `{default-action: DENY, rules: [{name: r, action: ALLOW, methods: resources/read, resources: "skill://pdf/SKILL.md"}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\npolicy: "+policy)
			send := func(method, params string) *h.Reply {
				return h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", method, params))
			}
			if reply := send("skills/list", `{}`); string(reply.Result.Raw()) != `{"skills":[`+visible+`],"cacheScope":"private"}` {
				t.Errorf("skills/list: %v", reply)
			}
			if reply := send("skills/get", `{"uri":"skill://pdf/SKILL.md"}`); string(reply.Result.Get("skill").Raw()) != visible {
				t.Errorf("skills/get: %v", reply)
			}
			for _, method := range []string{"skills/get", "resources/directory/read"} {
				for _, uri := range []string{"skill://hr/SKILL.md", "skill://hr/forms", "skill://hr/%53KILL.md"} {
					if reply := send(method, `{"uri":"`+uri+`"}`); reply.ErrorCode() != chain.CodeDenied {
						t.Errorf("%s %s: %v", method, uri, reply)
					}
				}
			}
		})
	}
}
