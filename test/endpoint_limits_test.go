package test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// formatMembers returns the key servers with memberCount servers, m0 and so on, that have the same keys.
func formatMembers(memberCount int, keys string) string {
	config := "servers:"
	for i := range memberCount {
		config += fmt.Sprintf("\n  m%d: {%s}", i, keys)
	}
	return config + "\n"
}

// initializeAs opens a session for a client with this name.
func initializeAs(t *testing.T, url, token, clientName string) *endpointClient {
	t.Helper()
	params := `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"` + clientName + `","version":"7"}}`
	headers := append(h.FormatBearerHeader(token), "Mcp-Protocol-Version: 2025-11-25")
	reply := h.PostMessage(t, url, h.FormatRequest("1", "initialize", params), headers...)
	return &endpointClient{t, url, append(headers, "Mcp-Session-Id: "+reply.Header.Get("Mcp-Session-Id"))}
}

func TestFiftyMembersDoNotExhaustAUsersStreamsOrSessions(t *testing.T) {
	t.Parallel()
	const memberCount, clientCount = 50, 2
	for _, kind := range []h.ServerKind{h.Streamable, h.SSE} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			issuer, server := h.NewIssuer(t), h.NewServer(t, kind)
			g := h.StartGateway(t, formatMembers(memberCount, server.Keys)+
				"limits: {sessions-per-user: 25, member-timeout: 30s}\n"+h.FormatAuthConfig(issuer))
			token := issuer.IssueToken("alice")
			for i := range clientCount {
				c := initializeAs(t, g.URL+"/mcp", token, fmt.Sprint("client", i))
				if stream := h.OpenStream(t, http.MethodGet, c.url, "", c.headers...); stream.Status != http.StatusOK {
					t.Fatalf("the stream of client %d got the status %d", i, stream.Status)
				}
				h.WaitUntil(t, "a stream from each member", func() bool {
					return strings.Count(server.ReceivedText(), "GET /") >= (i+1)*memberCount
				})
				if count := strings.Count(c.listToolNames(), "__echo"); count != memberCount {
					t.Fatalf("client %d lists %d members", i, count)
				}
				if sessionHeader := c.headers[len(c.headers)-1]; len(sessionHeader) > 120 {
					t.Errorf("got the header %s", sessionHeader)
				}
			}
			direct := openEndpoint(t, g.Endpoint("m0"), token)
			if stream := h.OpenStream(t, http.MethodGet, direct.url, "", direct.headers...); stream.Status != http.StatusOK {
				t.Errorf("the stream on a server's own route got the status %d", stream.Status)
			}
		})
	}
}

func TestEndpointListsMoreStdioMembersThanAUserHasProcesses(t *testing.T) {
	t.Parallel()
	const memberCount = 6
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, formatMembers(memberCount, h.NewServer(t, h.Stdio).Keys)+
		"limits: {processes-per-user: 4, member-timeout: 30s}\n"+h.FormatAuthConfig(issuer))
	c := openEndpoint(t, g.URL+"/mcp", issuer.IssueToken("alice"))
	h.OpenStream(t, http.MethodGet, c.url, "", c.headers...)
	if names := c.listToolNames(); strings.Count(names, "__echo") != memberCount {
		t.Errorf("got the tools %s", names)
	}
	for i := range 4 { // a process that has served a call is not evicted
		assertBodyContains(t, c.callTool(fmt.Sprint("m", i, "__echo"), `{"text":"answered"}`), `"text":"answered"`)
	}
}

func TestEndpointRoutesWithACatalogThatIsTooLargeToCache(t *testing.T) {
	t.Parallel()
	tools := `{"name":"long.name"}`
	for i := range 1500 { // over 192 KiB as a catalog
		tools += fmt.Sprintf(`,{"name":"t%d"}`, i)
	}
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, formatMembers(1, startScriptedMember(t, map[string]string{
		"initialize": initializeResult, "tools/list": `{"tools":[` + tools + `]}`, "tools/call": receivedResult,
	}))+"limits: {bytes-in-flight-per-user: 1536KiB, request-size: 64KiB, message-size: 64KiB}\n"+h.FormatAuthConfig(issuer))
	c := openEndpoint(t, g.URL+"/mcp", issuer.IssueToken("alice"))
	shortenedName := strings.Fields(c.listToolNames())[0]
	for name, expected := range map[string]string{shortenedName: "long.name", "m0__t7": `\"t7\"`, "t8": `\"t8\"`} {
		assertBodyContains(t, c.callTool(name, "{}"), expected)
	}
	g.Stop()
	if listCount := countRecords(g, func(r audit.Record) bool { return r.Method == "tools/list" }); listCount != 4 {
		t.Errorf("got %d lists, expected one for each request", listCount)
	}
}

func countRecords(g *h.Gateway, matches func(audit.Record) bool) (count int) {
	for _, r := range g.ReadRecords() {
		if matches(r) {
			count++
		}
	}
	return count
}

func TestDeletedSessionStaysDeletedAfterRestart(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, formatMembers(1, h.NewServer(t, h.PlainJSON).Keys))
	for _, url := range []string{g.Endpoint("m0"), g.URL + "/mcp"} {
		deleted, kept := openEndpoint(t, url, ""), openEndpoint(t, url, "")
		h.DoRequest(t, http.MethodDelete, url, "", deleted.headers...)
		g.Restart()
		for c, expected := range map[*endpointClient]int{deleted: http.StatusNotFound, kept: http.StatusOK} {
			if reply := c.sendRequest("tools/list", "{}"); reply.Status != expected {
				t.Errorf("%s: got %v, expected the status %d", url, reply, expected)
			}
		}
	}
}

func TestPolicySeesTheClientsOwnInfoInEachHandshake(t *testing.T) {
	t.Parallel()
	directory, server := t.TempDir(), h.NewServer(t, h.PlainJSON)
	h.WriteFile(t, directory, "policies/clients.rego", `package guardian.rules.clients

deny contains "This client is not allowed" if {
	input.method == "initialize"
	input.params.clientInfo != {"name": "approved", "version": "7"}
}
`)
	g := h.StartGatewayIn(t, directory, formatMembers(1, server.Keys)+"policy: {paths: [policies]}")
	approved := initializeAs(t, g.URL+"/mcp", "", "approved")
	assertBodyContains(t, approved.sendRequest("tools/list", "{}"), "m0__echo")
	other := initializeAs(t, g.URL+"/mcp", "", "other")
	assertBodyContains(t, other.sendRequest("tools/list", "{}"), "This client is not allowed")

	g.Restart() // the calls need new handshakes
	assertBodyContains(t, approved.callTool("m0__echo", `{"text":"allowed"}`), `"text":"allowed"`)
	assertBodyContains(t, other.callTool("m0__echo", `{"text":"refused"}`), "This client is not allowed")
	if received := server.ReceivedText(); strings.Contains(received, "refused") || strings.Contains(received, "mcp-guardian\",") {
		t.Errorf("the server received\n%s", received)
	}
}

func TestRefusedElicitationResponseIsAnsweredAsOnTheServersOwnRoute(t *testing.T) {
	t.Parallel()
	directory, issuer := t.TempDir(), h.NewIssuer(t)
	h.WriteFile(t, directory, "policies/answers.rego", `package guardian.rules.answers

deny contains "A guest may not answer" if {
	input.method == ""
	"guest" in input.user.roles
}
`)
	g := h.StartGatewayIn(t, directory,
		formatMembers(1, h.NewServer(t, h.Streamable).Keys)+"policy: {paths: [policies]}\n"+h.FormatAuthConfig(issuer))
	staff := h.FormatBearerHeader(issuer.IssueToken("alice", "staff"))
	guest := h.FormatBearerHeader(issuer.IssueToken("alice", "guest"))
	const params = `{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"c","version":"1"}}`
	for url, tool := range map[string]string{g.Endpoint("m0"): "elicit", g.URL + "/mcp": "m0__elicit"} {
		sessionID := h.PostMessage(t, url, h.FormatRequest("1", "initialize", params), staff...).Header.Get("Mcp-Session-Id")
		session := []string{"Mcp-Protocol-Version: 2025-11-25", "Mcp-Session-Id: " + sessionID}
		headers := slices.Concat(session, staff)
		h.PostMessage(t, url, `{"jsonrpc":"2.0","method":"notifications/initialized"}`, headers...)
		stream := h.OpenStream(t, http.MethodPost, url, h.FormatToolCall("2", tool, "{}"), headers...)
		id := string(stream.NextMessage().ID.Raw())
		sendAnswer := func(answer string, authorization []string) *h.Reply {
			result := `{"action":"accept","content":{"answer":"` + answer + `"}}`
			return h.PostMessage(t, url, `{"jsonrpc":"2.0","id":`+id+`,"result":`+result+`}`, slices.Concat(session, authorization)...)
		}
		if reply := sendAnswer("drop it", guest); reply.Status != http.StatusBadRequest || !strings.Contains(reply.Body, "A guest") {
			t.Errorf("%s: the refused answer got %v", url, reply)
		}
		if reply := sendAnswer("keep it", staff); reply.Status != http.StatusAccepted {
			t.Errorf("%s: the allowed answer got %v", url, reply)
		}
		if result := stream.NextMessage(); !strings.Contains(string(result.Result.Raw()), "keep it") {
			t.Errorf("%s: the call got %s", url, result.Data)
		}
	}
}

func TestToolSearchHasARecordWithTheRedactedQuery(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, formatMembers(1, h.NewServer(t, h.PlainJSON).Keys)+
		"virtual-servers: {data: {servers: [m0], tool-search: true}}")
	c := openEndpoint(t, g.Endpoint("data"), "")
	assertBodyContains(t, c.callTool("search_tools", `{"query":"echo `+h.Secret+`"}`), "m0__echo")
	g.WaitForRecord("the search", func(r audit.Record) bool {
		return r.Tool == "search_tools" && r.Endpoint == "/mcp/data" && r.Outcome == chain.Succeeded && !r.Forwarded &&
			strings.Contains(r.ParamsSummary, "echo "+h.Marker)
	})
	for _, command := range [][]string{{"policy", "replay", "--strict"}, {"policy", "suggest", "--out", "suggested"}} {
		assertBodyContains(t, c.callTool("m0__echo", "{}"), `"result"`)
		if r := g.Run("", command...); r.Code != 0 || strings.Contains(r.Stdout+r.Stderr, "search_tools") {
			t.Errorf("%q: got %+v", command, r)
		}
	}
}

func TestCheckReportsRevisionsAndShortenedNames(t *testing.T) {
	t.Parallel()
	old := startScriptedMember(t, map[string]string{
		"initialize":   `{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"old","version":"1"}}`,
		"tools/list":   `{"tools":[{"name":"plain"}],"nextCursor":"2"}`,
		"tools/list2":  `{"tools":[{"name":"files.read"}]}`,
		"prompts/list": `{"prompts":[{"name":"daily report"}]}`,
	})
	g := h.StartGateway(t, fmt.Sprintf("servers: {a: {%s}, b: {%s}}", old, startSingleRevisionServer(t, h.Stateless).Keys))
	listedName := strings.Fields(openEndpoint(t, g.URL+"/mcp", "").listToolNames())[1]
	result := g.Run("", "check")
	assertCheckOutput(t, result, 0, "revision 2025-03-26", "revision 2026-07-28",
		`on /mcp, the tool "files.read" is `+listedName+"\n", `on /mcp, the prompt "daily report" is a_daily_report_`)
	if strings.Count(result.Stdout, "on /mcp") != 2 {
		t.Errorf("got\n%s", result.Stdout)
	}
}

func TestDefaultLimitsLetAUserCallTwentyStdioMembers(t *testing.T) {
	t.Parallel()
	const memberCount = 20
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, formatMembers(memberCount, h.NewServer(t, h.Stdio).Keys)+
		"limits: {member-timeout: 30s}\n"+h.FormatAuthConfig(issuer))
	c := openEndpoint(t, g.URL+"/mcp", issuer.IssueToken("alice"))
	h.OpenStream(t, http.MethodGet, c.url, "", c.headers...)
	for i := range memberCount {
		assertBodyContains(t, c.callTool(fmt.Sprint("m", i, "__echo"), `{"text":"answered"}`), `"text":"answered"`)
	}
	if names := c.listToolNames(); strings.Count(names, "__echo") != memberCount {
		t.Errorf("got the tools %s", names)
	}
}

func TestConcurrentListsWaitForAStatelessProcess(t *testing.T) {
	t.Parallel()
	const memberCount, listCount = 4, 3
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, formatMembers(memberCount, h.NewServer(t, h.Stdio).Keys)+
		"limits: {processes-per-user: 2, member-timeout: 30s}\n"+h.FormatAuthConfig(issuer))
	token := issuer.IssueToken("alice")
	var lists sync.WaitGroup
	for i := range listCount {
		lists.Go(func() {
			c := initializeAs(t, g.URL+"/mcp", token, fmt.Sprint("client", i))
			if names := c.listToolNames(); strings.Count(names, "__echo") != memberCount {
				t.Errorf("client %d got the tools %s", i, names)
			}
		})
	}
	lists.Wait()
}
