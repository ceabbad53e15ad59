package test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

func TestEndpointMergesPagesAndRoutesShortenedAndBareNames(t *testing.T) {
	t.Parallel()
	longName := strings.Repeat("long.", 20)
	newMember := func(firstPage, secondPage string) string {
		return startScriptedMember(t, map[string]string{
			"initialize": initializeResult, "tools/list": firstPage, "tools/list2": secondPage, "tools/call": receivedResult,
		})
	}
	g := h.StartGateway(t, fmt.Sprintf("servers: {b: {%s}, a: {%s}, loop: {%s}}",
		newMember(`{"tools":[{"name":"query"},{"name":"`+longName+`"}]}`, ""),
		newMember(`{"tools":[{"name":"query","annotations":{"destructiveHint":false}}],"nextCursor":"2"}`, `{"tools":[{"name":"only"}]}`),
		newMember(`{"tools":[],"nextCursor":"2"}`, `{"tools":[],"nextCursor":"2"}`)))
	c := openEndpoint(t, g.URL+"/mcp", "")
	names := c.listToolNames()
	if !regexp.MustCompile(`^a__query a__only b__query b_long_[\w-]{57}$`).MatchString(names) {
		t.Fatalf("got the names %s", names)
	}
	assertBodyContains(t, c.sendRequest("tools/list", "{}"), `"destructiveHint":false`, `"server":"loop"`, "repeats a cursor")
	assertBodyContains(t, c.sendRequest("prompts/list", "{}"), `"result":{"prompts":[]}`)
	assertBodyContains(t, c.callTool("only", "{}"), "may be ambiguous", "server loop", `"not_run"`)

	g.Restart() // the shortened name must resolve without a preceding list
	assertBodyContains(t, c.callTool(strings.Fields(names)[3], "{}"), longName)
	for name, expected := range map[string]string{"query": "a__query, b__query", "nowhere__x": "Unknown tool", "a__absent": "Unknown tool"} {
		assertBodyContains(t, c.callTool(name, "{}"), expected, `"not_run"`)
		g.WaitForRecord(name, func(r audit.Record) bool {
			return r.Tool == strings.TrimPrefix(name, "a__") && r.Outcome == chain.Invalid && !r.Forwarded && r.Endpoint == "/mcp"
		})
	}
}

func TestEndpointServesOtherMembersAndAnnouncesRecovery(t *testing.T) {
	t.Parallel()
	var isUp atomic.Bool
	flaky := startFilteringProxy(t, h.NewServer(t, h.Streamable), func(*http.Request, string) int {
		return map[bool]int{false: http.StatusBadGateway}[isUp.Load()]
	})
	hanging := startFilteringProxy(t, h.NewServer(t, h.Streamable), func(r *http.Request, _ string) int {
		<-r.Context().Done()
		return http.StatusBadGateway
	})
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {db: {%s}, flaky: {%s}, hanging: {%s}, missing: {command: [./no-such-program]}}
		virtual-servers: {broken: {servers: [hanging, missing]}}
		limits: {member-timeout: 2s}`, h.NewServer(t, h.PlainJSON).Keys, flaky, hanging))
	c := openEndpoint(t, g.URL+"/mcp", "")
	assertBodyContains(t, c.sendRequest("tools/list", "{}"),
		`"db__echo"`, `"server":"flaky"`, `"server":"hanging"`, "limits.member-timeout", `"server":"missing"`)
	assertBodyContains(t, c.callTool("db__echo", `{"text":"alive"}`), "alive")
	assertBodyContains(t, c.callTool("missing__echo", "{}"), `"not_run"`)
	assertBodyContains(t, openEndpoint(t, g.Endpoint("broken"), "").sendRequest("tools/list", "{}"), `"error"`, "No server")

	stream := h.OpenStream(t, http.MethodGet, c.url, "", c.headers...)
	isUp.Store(true)
	if e := stream.NextMessage(); e.Method != "notifications/tools/list_changed" || !strings.Contains(c.listToolNames(), "flaky__echo") {
		t.Errorf("got %s and the tools %s", e.Data, c.listToolNames())
	}
}

func TestEndpointRetriesTheListThatFailed(t *testing.T) {
	t.Parallel()
	var failureCount atomic.Int64
	keys := startFilteringProxy(t, h.NewServer(t, h.PlainJSON), func(_ *http.Request, body string) int {
		return map[bool]int{true: http.StatusBadGateway}[strings.Contains(body, "resources/list") && failureCount.Add(1) <= 2]
	})
	c := openEndpoint(t, h.StartGateway(t, "servers: {db: {"+keys+"}}").URL+"/mcp", "")
	assertBodyContains(t, c.sendRequest("resources/list", "{}"), "No server")
	h.OpenStream(t, http.MethodGet, c.url, "", c.headers...).NextMessage()
	assertBodyContains(t, c.sendRequest("resources/list", "{}"), h.NotesURI)
}

func TestEndpointAnnouncesServerAddedByReload(t *testing.T) {
	t.Parallel()
	keys := h.NewServer(t, h.PlainJSON).Keys
	g := h.StartGateway(t, "servers: {a: {"+keys+"}}")
	c := openEndpoint(t, g.URL+"/mcp", "")
	stream := h.OpenStream(t, http.MethodGet, c.url, "", c.headers...)
	g.WriteConfig("servers: {b: {" + keys + "}}")
	g.Reload()
	e, names := stream.NextMessage(), c.listToolNames()
	if e.Method != "notifications/tools/list_changed" || !strings.Contains(names, "b__echo") || strings.Contains(names, "a__") {
		t.Errorf("got %s and the tools %s", e.Data, names)
	}
}

func TestEndpointReopensExpiredMemberSessionAndReportsLostState(t *testing.T) {
	t.Parallel()
	var isExpired atomic.Bool
	keys := startFilteringProxy(t, h.NewServer(t, h.PlainJSON), func(r *http.Request, _ string) int {
		return map[bool]int{true: http.StatusNotFound}[r.Header.Get("Mcp-Session-Id") != "" && isExpired.Swap(false)]
	})
	c := openEndpoint(t, h.StartGateway(t, "servers: {db: {"+keys+"}}").URL+"/mcp", "")
	isExpired.Store(true)
	assertBodyContains(t, c.sendRequest("tools/list", "{}"), "db__echo")
	assertBodyContains(t, c.callTool("db__echo", `{"text":"first"}`), "first")
	isExpired.Store(true)
	assertBodyContains(t, c.callTool("db__echo", `{"text":"second"}`), "-31009", `"not_run"`)
	assertBodyContains(t, c.callTool("db__echo", `{"text":"third"}`), "third")
}

func TestEndpointSessionIsBoundAndSurvivesRestart(t *testing.T) {
	t.Parallel()
	issuer, stdio, web := h.NewIssuer(t), h.NewServer(t, h.Stdio), h.NewServer(t, h.PlainJSON)
	g := h.StartGateway(t, fmt.Sprintf("servers: {local: {%s}, web: {%s}}\nvirtual-servers: {data: {servers: [web]}}\n%s",
		stdio.Keys, web.Keys, h.FormatAuthConfig(issuer)))
	token := issuer.IssueToken("alice")
	clients := []*endpointClient{openEndpoint(t, g.URL+"/mcp", token), openEndpoint(t, g.URL+"/mcp", token), openEndpoint(t, g.URL+"/mcp", token)}
	for _, c := range clients {
		assertBodyContains(t, c.sendRequest("tools/list", "{}"), "local__pid")
	}
	if processCount := strings.Count(stdio.ReceivedText(), `"initialize"`); processCount != 1 {
		t.Errorf("three sessions started %d processes to list", processCount)
	}
	c := clients[0]
	if first, second := c.callTool("local__pid", "{}").Text(), clients[1].callTool("local__pid", "{}").Text(); first == second {
		t.Errorf("two sessions share the process %q", first)
	}
	c.callTool("web__echo", "{}")
	sessionHeader := c.headers[len(c.headers)-1]
	for url, token := range map[string]string{c.url: issuer.IssueToken("bob"), g.Endpoint("data"): token} {
		reply := h.PostMessage(t, url, h.FormatRequest("1", "ping", "{}"), append(h.FormatBearerHeader(token), sessionHeader)...)
		if reply.Status != http.StatusNotFound || len(sessionHeader) > 120 {
			t.Errorf("%s with %s: got %v", url, sessionHeader, reply)
		}
	}

	g.Restart()
	assertBodyContains(t, c.callTool("web__echo", `{"text":"kept"}`), "kept")
	assertBodyContains(t, c.callTool("local__echo", `{"text":"lost"}`), "-31009")
	assertBodyContains(t, c.callTool("local__echo", `{"text":"new"}`), `"new"`)
	h.DoRequest(t, http.MethodDelete, c.url, "", c.headers...)
	web.WaitForReceivedText(t, "DELETE /mcp")
	if reply := c.sendRequest("ping", "{}"); reply.Status != http.StatusNotFound {
		t.Errorf("after DELETE: got %v", reply)
	}
}

func TestEndpointSignInAppliesEachMembersAudienceAndScopes(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	newMember := func(name string) string {
		return startScriptedMember(t, map[string]string{
			"initialize": `{"protocolVersion":"2025-11-25","capabilities":{},"instructions":"Use ` + name + `."}`,
			"tools/list": `{"tools":[{"name":"t"}]}`, "tools/call": receivedResult,
		})
	}
	g := h.StartGateway(t, fmt.Sprintf(`
		public-url: https://mcp.example.com
		servers: {open: {%s}, scoped: {%s, required-scopes: [hr]}, own: {%s, audience: own-api}}
		virtual-servers: {people: {servers: [scoped]}}
		%s`, newMember("open"), newMember("scoped"), newMember("own"), h.FormatAuthConfig(issuer)))
	for _, path := range []string{"/mcp", "/mcp/people"} {
		challenge := h.PostMessage(t, g.URL+path, h.InitializeRequest).Header.Get("WWW-Authenticate")
		if !strings.Contains(challenge, `oauth-protected-resource`+path+`", scope="hr"`) {
			t.Errorf("%s: got the challenge %s", path, challenge)
		}
		assertBodyContains(t, h.DoRequest(t, http.MethodGet, g.URL+"/.well-known/oauth-protected-resource"+path, ""),
			`"resource":"https://mcp.example.com`+path+`"`, `["hr"]`)
	}
	for expected, claims := range map[string]h.Claims{
		"open__t":           {"aud": "https://mcp.example.com/mcp"},
		"open__t scoped__t": {"scope": "hr"},
		"own__t":            {"aud": "own-api"},
	} {
		token := issuer.IssueTokenWithClaims(claims)
		c := openEndpoint(t, g.URL+"/mcp", token)
		if names := c.listToolNames(); names != expected {
			t.Errorf("%v: got %q, expected %q", claims, names, expected)
		}
		instructions := h.PostMessage(t, c.url, h.InitializeRequest, h.FormatBearerHeader(token)...).Result.Get("instructions").Str()
		for _, id := range []string{"open", "scoped", "own"} {
			isListed := strings.Contains(expected, id)
			if reply := c.callTool(id+"__t", "{}"); reply.IsError() == isListed || strings.Contains(instructions, "# "+id+"\n\nUse "+id) != isListed {
				t.Errorf("%v on %s: got %v and the instructions %q", claims, id, reply, instructions)
			}
		}
	}
	virtualToken := h.FormatBearerHeader(issuer.IssueTokenWithClaims(h.Claims{"aud": "https://mcp.example.com/mcp/people", "scope": "hr"}))
	for path, expected := range map[string]int{"/mcp/people": 200, "/mcp": 401, "/mcp/scoped": 401} {
		if reply := h.PostMessage(t, g.URL+path, h.InitializeRequest, virtualToken...); reply.Status != expected {
			t.Errorf("a virtual server's token on %s: got %v", path, reply)
		}
	}
	if reply := h.PostMessage(t, g.Endpoint("people"), h.InitializeRequest, h.FormatBearerHeader(issuer.IssueToken("bob"))...); reply.Status != 403 {
		t.Errorf("without the scope: got %v", reply)
	}
}

func TestEndpointRoundTripsURIsAndTaskIDs(t *testing.T) {
	t.Parallel()
	keys := startScriptedMember(t, map[string]string{
		"initialize":               initializeResult,
		"tools/list":               `{"tools":[{"name":"t","_meta":{"ui":{"resourceUri":"ui://app/main"}}}]}`,
		"prompts/list":             `{"prompts":[{"name":"p"}]}`,
		"resources/list":           `{"resources":[{"uri":"file:///a"},{"uri":"mailto:` + h.Secret + `"}]}`,
		"resources/templates/list": `{"resourceTemplates":[{"uriTemplate":"file:///{path}"}]}`,
		"skills/list":              `{"skills":[{"uri":"skill://pdf/SKILL.md","resources":[{"uri":"skill://pdf/a.md"}]}]}`,
		"resources/read":           `{"contents":[{"uri":"file:///a","text":$received}]}`,
		"tools/call": `{"content":[{"type":"resource_link","uri":"x:` + h.Secret + `"},{"type":"resource","resource":{"uri":"file:///e"}}],` +
			`"task":{"taskId":"7"}}`,
		"prompts/get": receivedResult, "completion/complete": receivedResult, "skills/get": receivedResult, "tasks/get": receivedResult,
	})
	g := h.StartGateway(t, "servers: {a: {"+keys+"}, b: {"+keys+"}}")
	c := openEndpoint(t, g.URL+"/mcp", "")
	for _, step := range [][]string{
		{"tools/list", "{}", `"ui://a/app/main"`, `"ui://b/app/main"`},
		{"resources/list", "{}", `"mcp://a/file:///a"`, `"mcp://b/file:///a"`, "mcp://a/mailto:~EMAIL_"},
		{"resources/templates/list", "{}", `"mcp://b/file:///{path}"`},
		{"skills/list", "{}", `"skill://a/pdf/SKILL.md"`, `"skill://b/pdf/a.md"`},
		{"skills/get", `{"uri":"skill://a/pdf/SKILL.md"}`, `\"skill://pdf/SKILL.md\"`},
		{"resources/read", `{"uri":"mcp://b/file:///a"}`, `"uri":"mcp://b/file:///a"`, `\"file:///a\"`},
		{"resources/read", `{"uri":"ui://a/app/main"}`, `\"ui://app/main\"`},
		{"resources/read", `{"uri":"file:///a"}`, "names no server"},
		{"prompts/get", `{"name":"b__p"}`, `\"name\":\"p\"`},
		{"completion/complete", `{"ref":{"type":"ref/prompt","name":"a__p"}}`, `\"name\":\"p\"`},
		{"completion/complete", `{"ref":{"type":"ref/resource","uri":"mcp://a/file:///{path}"}}`, `\"file:///{path}\"`},
		{"tools/call", `{"name":"a__t"}`, "mcp://a/x:~EMAIL_", `"mcp://a/file:///e"`},
		{"tools/call", `{"name":"a__t","requestState":"b:1"}`, "not issued by this server"},
		{"events/list", "{}", "-32601"},
	} {
		assertBodyContains(t, c.sendRequest(step[0], step[1]), step[2:]...)
	}
	taskID := c.callTool("a__t", "{}").Result.Get("task", "taskId").Str()
	assertBodyContains(t, c.sendRequest("tasks/get", `{"taskId":"`+taskID+`"}`), `\"taskId\":\"7\"`)
	assertBodyContains(t, c.sendRequest("tasks/get", `{"taskId":"b`+taskID[1:]+`"}`), "Task not found")
}

func TestEndpointMergesCapabilitiesAndMirrorsHeaders(t *testing.T) {
	t.Parallel()
	newMember := func(ttlMs int) string {
		return startScriptedMember(t, map[string]string{
			"server/discover": strings.Replace(discoverResult, "{}", `{"extensions":{"io.modelcontextprotocol/ui":{},"x/unroutable":{}}}`, 1),
			"tools/list": fmt.Sprintf(`{"ttlMs":%d,"cacheScope":"public","tools":[{"name":"t","inputSchema":`+
				`{"properties":{"region":{"type":"string","x-mcp-header":"Region"}}}}]}`, ttlMs),
			"tools/call": receivedResult,
		})
	}
	old := startScriptedMember(t, map[string]string{
		"initialize": `{"protocolVersion":"2024-11-05","capabilities":{"completions":{},"tasks":{"list":{}}}}`,
	})
	g := h.StartGateway(t, fmt.Sprintf("servers: {a: {%s}, b: {%s}, old: {%s}}", newMember(9000), newMember(4000), old))
	url := g.URL + "/mcp"
	const expected = `{"completions":{},"extensions":{"io.modelcontextprotocol/ui":{}},"prompts":{"listChanged":true},` +
		`"resources":{"listChanged":true},"tools":{"listChanged":true}}`
	assertBodyContains(t, postSessionless(t, url, "server/discover", "", ""), expected, `["2026-07-28",`)
	assertBodyContains(t, postSessionless(t, url, "tools/list", "", ""), `"ttlMs":4000`, `"cacheScope":"private"`, `"resultType":"complete"`)
	assertBodyContains(t, postSessionless(t, url, "tools/call", "a__t", `"name":"a__t","arguments":{"region":"eu"},`), "[t] [eu]")
	assertBodyContains(t, h.PostMessage(t, url, h.InitializeRequest), `"protocolVersion":"2025-11-25"`, `"tasks":{"list":{}}`)
	assertBodyContains(t, openEndpoint(t, url, "").callTool("b__t", `{"region":"us"}`), "[t] [us]")
}

func TestToolSearchShowsAndCallsOnlyPermittedTools(t *testing.T) {
	t.Parallel()
	keys := startScriptedMember(t, map[string]string{
		"initialize": initializeResult, "tools/call": receivedResult,
		"tools/list": `{"tools":[{"name":"listInvoices"},{"name":"delete_invoice"},{"name":"send_mail"}]}`,
	})
	g := h.StartGateway(t, `
		servers: {db: {`+keys+`}}
		virtual-servers: {data: {servers: [db], tool-search: true}}
		policy: {rules: [{name: no-delete, action: DENY, tools: delete_invoice}]}`)
	c := openEndpoint(t, g.Endpoint("data"), "")
	if found := c.callTool("search_tools", `{"query":"delete an invoice"}`).Text(); found != `{"tools":[{"name":"db__listInvoices"}]}` {
		t.Errorf("found %s", found)
	}
	if names := c.listToolNames(); names != "search_tools call_tool" {
		t.Errorf("got the tools %s", names)
	}
	assertBodyContains(t, c.callTool("call_tool", `{"name":"db__send_mail","arguments":{"to":"x"}}`), `{\"name\":\"send_mail\",\"arguments\":{\"to\":\"x\"}`)
	assertBodyContains(t, c.callTool("call_tool", `{"name":"db__delete_invoice"}`), `"rule":"no-delete"`)
	assertBodyContains(t, c.callTool("call_tool", `{"name":"db__send_mail","arguments":{"to":"x","TO":"y"}}`), "letter case")
	assertBodyContains(t, c.callTool("call_tool", `{"name":"db__send_mail","to":"x"}`), "into arguments")
	assertBodyContains(t, c.callTool("search_tools", `{"query":"mail","limit":0}`), "from 1 to 25")
	g.WaitForRecord("the denial", func(r audit.Record) bool {
		return r.Tool == "delete_invoice" && r.ServerID == "db" && r.PolicyBlocked && r.Endpoint == "/mcp/data"
	})
}

func TestEndpointDecidesRedactsAndRecordsLikeTheServersOwnRoute(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {a: {%s, dlp: {actions: {email: tokenize}}}, b: {%s}}
		%s
		policy:
			rules:
				- {name: no-drop, action: DENY, methods: tools/call, keywords: drop, exempt-roles: admin}
				- {name: no-secret, action: DENY, servers: b, tools: secret, exempt-roles: admin}`,
		h.NewServer(t, h.PlainJSON).Keys, h.NewServer(t, h.Stdio).Keys, h.FormatAuthConfig(issuer)))
	random, traceID := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`"trace(Id|parent)":"[\w-]+"`)
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	const callsPerUser = 40
	for _, role := range []string{"admin", "analyst"} {
		token := issuer.IssueToken(role, role)
		merged := openEndpoint(t, g.URL+"/mcp", token)
		direct := map[string]*endpointClient{"a": openEndpoint(t, g.Endpoint("a"), token), "b": openEndpoint(t, g.Endpoint("b"), token)}
		emailToken := strings.TrimPrefix(direct["a"].callTool("secret", "{}").Text(), "mail ")
		for range callsPerUser {
			server, tool := pick("a", "b"), pick("echo", "echo", "secret", "big")
			arguments := h.EncodeJSON(map[string]string{"text": pick("plain", "drop it", h.Secret, emailToken, "é\n\"") + pick("", " 4111 1111 1111 1111")})
			expected, actual := direct[server].callTool(tool, arguments), merged.callTool(server+"__"+tool, arguments)
			format := func(r *h.Reply) string {
				return traceID.ReplaceAllString(string(r.Result.Raw())+string(r.Error.Raw()), "")
			}
			if format(expected) != format(actual) {
				t.Fatalf("%s on %s with %s: got %v, expected %v", tool, server, arguments, actual, expected)
			}
		}
	}
	g.Stop()
	byEndpoint := map[string][]string{}
	for _, r := range g.ReadRecords() {
		if r.Method == "tools/call" && strings.Contains(r.ParamsSummary, "text") {
			byEndpoint[r.Endpoint] = append(byEndpoint[r.Endpoint], traceID.ReplaceAllString(fmt.Sprintln(
				r.UserID, r.Roles, r.ServerID, r.Tool, r.Outcome, r.Forwarded, r.PolicyBlocked, r.PolicyRule, r.DLPRedacted, r.Protocol,
				r.ParamsSummary, r.ResultSummary, r.RequestFindings, r.ReplyFindings, r.ErrorCode, string(r.Replay)), ""))
		}
	}
	actual, expected := byEndpoint["/mcp"], byEndpoint[""]
	if len(actual) != 2*callsPerUser || len(expected) != len(actual) {
		t.Fatalf("got %d records for /mcp and %d for the servers' own routes", len(actual), len(expected))
	}
	for i := range actual {
		if actual[i] != expected[i] {
			t.Fatalf("got the record\n%sexpected\n%s", actual[i], expected[i])
		}
	}
}
