package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestEndpointEndsMemberSessionsOfEvictedListingSession(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.PlainJSON)
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\nlimits: {sessions-per-user: 2}\n%s", server.Keys, h.FormatAuthConfig(issuer)))
	token := issuer.IssueToken("alice")
	c := openEndpoint(t, g.URL+"/mcp", token)
	for _, capability := range []string{"sampling", "elicitation"} {
		params := `{"protocolVersion":"2025-11-25","capabilities":{"` + capability + `":{}}}`
		assertBodyContains(t, h.PostMessage(t, c.url, h.FormatRequest("1", "initialize", params), h.FormatBearerHeader(token)...), `"result"`)
	}
	server.WaitForReceivedText(t, "DELETE /mcp")
	assertBodyContains(t, c.sendRequest("tools/list", "{}"), "db__echo")
}

func TestEndpointRefusesBareNameWhileAListIsUnknown(t *testing.T) {
	t.Parallel()
	var isUp atomic.Bool
	flaky := startFilteringProxy(t, h.NewServer(t, h.PlainJSON), func(*http.Request, string) int {
		return map[bool]int{false: http.StatusBadGateway}[isUp.Load()]
	})
	other := startScriptedMember(t, map[string]string{
		"initialize": initializeResult, "tools/list": `{"tools":[{"name":"echo"},{"name":"only"}]}`, "tools/call": receivedResult,
	})
	c := openEndpoint(t, h.StartGateway(t, fmt.Sprintf("servers: {flaky: {%s}, other: {%s}}", flaky, other)).URL+"/mcp", "")
	assertBodyContains(t, c.callTool("echo", "{}"), "may be ambiguous", "server flaky", `"not_run"`)
	for _, isMemberUp := range []bool{true, false} { // the second iteration uses the cached list
		isUp.Store(isMemberUp)
		assertBodyContains(t, c.callTool("only", "{}"), `\"name\":\"only\"`)
		assertBodyContains(t, c.callTool("echo", "{}"), "flaky__echo, other__echo")
	}
}

func TestEndpointRefusalAfterChainKeepsApprovalAndRateLimit(t *testing.T) {
	t.Parallel()
	var isUp atomic.Bool
	keys := startFilteringProxy(t, h.NewServer(t, h.PlainJSON), func(*http.Request, string) int {
		return map[bool]int{false: http.StatusBadGateway}[isUp.Load()]
	})
	g := h.StartGateway(t, `
		servers: {db: {`+keys+`}}
		approvals: {wait: 1ms}
		policy:
			rules:
				- {name: review, action: APPROVE, tools: echo}
				- {name: once, action: LIMIT, tools: echo, limit: {calls: 1, per: 1h}}`)
	c := openEndpoint(t, g.URL+"/mcp", "")
	const arguments = `{"text":"approved text"}`
	id := newToolReply(c.callTool("db__echo", arguments)).getPendingApprovalID(t)
	approvalURL := g.AdminURL + "/api/approvals/" + id + "/approve"
	if reply := h.PostMessage(t, approvalURL, "{}", h.FormatBearerHeader(g.AdminToken())...); reply.Status != http.StatusOK {
		t.Fatalf("the approval got %v", reply)
	}
	assertBodyContains(t, c.callTool("db__echo", arguments), "502", `"not_run"`)
	isUp.Store(true)
	assertBodyContains(t, c.callTool("db__echo", arguments), "approved text")
}

func TestEndpointInstructionsFollowTheUsersRoles(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	keys := startScriptedMember(t, map[string]string{
		"initialize": `{"protocolVersion":"2025-11-25","capabilities":{},"instructions":"Ask ` + h.Secret + ` first."}`,
	})
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\ndlp: {clear-roles: officer}\n%s", keys, h.FormatAuthConfig(issuer)))
	for _, role := range []string{"officer", "staff", "officer"} {
		reply := h.PostMessage(t, g.URL+"/mcp", h.InitializeRequest, h.FormatBearerHeader(issuer.IssueToken("alice", role))...)
		assertBodyContains(t, reply, "Ask ")
		if strings.Contains(reply.Body, h.Secret) != (role == "officer") {
			t.Errorf("the role %s got %s", role, reply.Body)
		}
	}
}
