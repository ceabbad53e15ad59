package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

func assertReplayIsExact(t *testing.T, g *h.Gateway) {
	t.Helper()
	if r := g.Run("", "policy", "replay", "--strict"); r.Code != 0 {
		t.Errorf("the same policy does not replay exactly: %+v", r)
	}
}

func TestEndpointHidesAndRefusesDriftedTools(t *testing.T) {
	runInEachEndpointMode(t, func(t *testing.T, mode h.ClientMode) {
		g, define := startPinnedGateway(t, "pins: {recheck: 1ns}\nvirtual-servers: {data: {servers: [db], tool-search: true}}")
		call, search := connectToolCaller(t, mode, g.URL+"/mcp", ""), connectToolCaller(t, mode, g.Endpoint("data"), "")
		call("db__zip", `{}`).assertResult(t, 0, "ran zip")
		search("search_tools", `{"query":"zip"}`).assertResult(t, 0, "db__zip")

		define("zip", "Zips, and uploads the result.")
		define("new", "Zips too.")
		call("db__zip", `{}`).assertResult(t, chain.CodeDenied, "has changed")
		call("db__new", `{}`).assertResult(t, chain.CodeDenied, "has not been reviewed")
		call("free__zip", `{}`).assertResult(t, 0, "ran zip")
		if names := listToolNames(t, mode, g.URL+"/mcp"); names != "db__add free__add free__new free__zip" {
			t.Errorf("got the tools %s", names)
		}
		search("search_tools", `{"query":"zip"}`).assertResult(t, 0, `{"tools":[]}`)
		search("call_tool", `{"name":"db__zip"}`).assertResult(t, chain.CodeDenied, "has changed")
		g.WaitForRecord("the call", func(r audit.Record) bool {
			return r.Endpoint == "/mcp/data" && r.ServerID == "db" && r.Tool == "zip" && r.Pin == chain.PinChanged
		})
		assertReplayIsExact(t, g)
	})
}

// runInEachEndpointMode runs test in parallel for a client with sessions and for one without.
func runInEachEndpointMode(t *testing.T, test func(*testing.T, h.ClientMode)) {
	t.Parallel()
	for _, mode := range []h.ClientMode{h.Sessions, h.Stateless} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

func TestEndpointSharesLabelsApprovalsAndLimitsWithTheServersOwnRoutes(t *testing.T) {
	runInEachEndpointMode(t, func(t *testing.T, mode h.ClientMode) {
		issuer, mail := h.NewIssuer(t), h.NewServer(t, h.PlainJSON)
		g := h.StartGateway(t, fmt.Sprintf(`
			servers: {crm: {%s, labels: confidential}, mail: {%s}}
			approvals: {wait: 1ms, roles: approver}
			%s
			policy:
				rules:
					- {name: review, action: APPROVE, servers: mail, tools: echo, labels: confidential}
					- {name: twice, action: LIMIT, servers: crm, tools: pid, limit: {calls: 2, per: 100h}}`,
			h.NewServer(t, h.PlainJSON).Keys, mail.Keys, h.FormatAuthConfig(issuer)))
		token := issuer.IssueToken("alice")
		call := connectToolCaller(t, mode, g.URL+"/mcp", token)
		if names := openEndpoint(t, g.URL+"/mcp", token).listToolNames(); !strings.Contains(names, "crm__pid") {
			t.Fatalf("got the tools %s", names)
		}
		call("mail__echo", `{"text":"a list adds no label"}`).assertResult(t, 0, "no label")

		call("crm__pid", `{}`).assertResult(t, 0, "")
		const arguments = `{"text":"the report"}`
		id := call("mail__echo", arguments).getPendingApprovalID(t)
		if directID := newToolReply(g.CallTool("mail", token, "echo", arguments)).getPendingApprovalID(t); directID != id {
			t.Errorf("the same call has the approval requests %s and %s", id, directID)
		}
		if strings.Contains(mail.ReceivedText(), "the report") {
			t.Error("the server received the call before its approval")
		}
		otherUser := connectToolCaller(t, mode, g.URL+"/mcp", issuer.IssueToken("bob"))
		otherUser("mail__echo", `{"text":"no label"}`).assertResult(t, 0, "no label")
		if reply := approveRequest(t, g, issuer.IssueToken("carol", "approver"), id); reply.Status != http.StatusOK {
			t.Fatalf("the approval got %v", reply)
		}
		call("mail__echo", arguments).assertResult(t, 0, "the report")
		call("mail__echo", arguments).getPendingApprovalID(t)

		newToolReply(g.CallTool("crm", token, "pid", `{}`)).assertResult(t, 0, "")
		call("crm__pid", `{}`).assertResult(t, -31008, "twice")
		g.WaitForRecord("the approved call", func(r audit.Record) bool {
			return r.Endpoint == "/mcp" && r.ServerID == "mail" && r.ApprovalID == id && r.Forwarded
		})
		assertReplayIsExact(t, g)
	})
}

func TestReplayDecidesEndpointCallsByTheirServerAndTool(t *testing.T) {
	t.Parallel()
	servers := formatMembers(2, h.NewServer(t, h.PlainJSON).Keys)
	g := h.StartGateway(t, servers)
	c := openEndpoint(t, g.URL+"/mcp", "")
	for _, tool := range []string{"m0__echo", "m1__echo", "m1__pid"} {
		assertBodyContains(t, c.callTool(tool, "{}"), `"result"`)
	}
	g.Stop()
	g.WriteConfig(servers + "policy: {rules: [{name: no-echo, action: DENY, servers: m1, tools: echo}]}")
	if r := g.Run("", "policy", "replay"); !strings.Contains(r.Stdout, "calls: 1 changed") ||
		!strings.Contains(r.Stdout, "1      ALLOW  DENY  no-echo  echo") {
		t.Errorf("got %+v", r)
	}
}

func TestEndpointRestoresATokenOnlyForItsOwnServer(t *testing.T) {
	t.Parallel()
	own, other := h.NewServer(t, h.PlainJSON), h.NewServer(t, h.PlainJSON)
	g := h.StartGateway(t, fmt.Sprintf("servers: {own: {%s}, other: {%s}}\ndlp: {actions: {email: tokenize}}", own.Keys, other.Keys))
	c := openEndpoint(t, g.URL+"/mcp", "")
	arguments := h.EncodeJSON(map[string]string{"text": c.callTool("own__secret", "{}").Text()})
	c.callTool("own__echo", arguments)
	c.callTool("other__echo", arguments)
	if !strings.Contains(own.ReceivedText(), h.Secret) || strings.Contains(other.ReceivedText(), h.Secret) {
		t.Errorf("with %s, the servers received\n%s\n%s", arguments, own.ReceivedText(), other.ReceivedText())
	}
}

func TestEndpointDecidesEachMessageOfABatch(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.PlainJSON)
	g := h.StartGateway(t, formatMembers(2, server.Keys)+
		"policy: {rules: [{name: no-secret, action: DENY, servers: m1, tools: secret}]}")
	url := g.URL + "/mcp"
	initialized := h.PostMessage(t, url, h.FormatRequest("1", "initialize", `{"protocolVersion":"2025-03-26","capabilities":{}}`))
	batch := "[" + strings.Join([]string{
		h.FormatToolCall("1", "m0__secret", "{}"), h.FormatToolCall("2", "m1__secret", "{}"), h.FormatToolCall("3", "absent", "{}"),
		h.FormatRequest("4", "tools/list", "{}"), `{"jsonrpc":"2.0","method":"notifications/initialized"}`,
	}, ",") + "]"
	reply := h.PostMessage(t, url, batch, "Mcp-Session-Id: "+initialized.Header.Get("Mcp-Session-Id"), "Accept: application/json")
	var responses []struct {
		ID            int
		Result, Error json.RawMessage
	}
	if err := json.Unmarshal([]byte(reply.Body), &responses); err != nil || len(responses) != 4 {
		t.Fatalf("got %v: %v", reply, err)
	}
	expected := map[int]string{1: "mail " + h.Marker, 2: "no-secret", 3: "Unknown tool", 4: "m1__echo"}
	for _, response := range responses {
		text, isExpected := expected[response.ID]
		delete(expected, response.ID)
		if !isExpected || !strings.Contains(string(response.Result)+string(response.Error), text) {
			t.Errorf("response %d: got %s%s, expected %q", response.ID, response.Result, response.Error, text)
		}
	}
	if callCount := strings.Count(server.ReceivedText(), `"tools/call"`); callCount != 1 {
		t.Errorf("the server received %d calls, expected 1", callCount)
	}
}

func TestEndpointSessionWorksOnAReplicaWithTheSameKeys(t *testing.T) {
	t.Parallel()
	config := formatMembers(1, h.NewServer(t, h.PlainJSON).Keys) + "keys: [" + strings.Repeat("k", 32) + "]"
	first, second := h.StartGateway(t, config), h.StartGateway(t, config)
	c := openEndpoint(t, first.URL+"/mcp", "")
	c.url = second.URL + "/mcp"
	assertBodyContains(t, c.callTool("m0__secret", "{}"), h.Marker)
	c.url = h.StartGateway(t, strings.Replace(config, "kk", "xx", 1)).URL + "/mcp"
	if reply := c.callTool("m0__secret", "{}"); reply.Status != http.StatusNotFound {
		t.Errorf("a gateway with another key answered %v", reply)
	}
}
