package test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestSessionIsBoundToUserAndSurvivesRestart(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	for _, kind := range []h.ServerKind{h.Streamable, h.SSE, h.Stdio} {
		t.Run(string(kind), func(t *testing.T) {
			keys := h.NewServer(t, kind).Keys
			g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}, twin: {%[1]s}}\n%s", keys, h.FormatAuthConfig(issuer)))
			const owner = "ana@example.com"
			session := h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(issuer.IssueToken(owner))...)[1]
			ping := func(server, user string) int {
				return h.PostMessage(t, g.Endpoint(server), h.FormatRequest("1", "ping", "{}"), append(h.FormatBearerHeader(issuer.IssueToken(user, "renewed")), session)...).Status
			}
			if thief, elsewhere := ping("db", "ana"), ping("twin", owner); thief != 404 || elsewhere != 404 {
				t.Errorf("another user got %d, and another server %d", thief, elsewhere)
			}
			g.Restart()
			mine := append(h.FormatBearerHeader(issuer.IssueToken(owner)), session)
			if r := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("2", "echo", `{"text":"hi"}`), mine...); r.Text() != "hi" {
				t.Errorf("after a restart: %v", r)
			}
			if r := h.DoRequest(t, http.MethodDelete, g.Endpoint("db"), "", mine...); r.Status/100 != 2 || ping("db", owner) != 404 {
				t.Errorf("the session outlived its DELETE: %v", r)
			}

			stream := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "", mine[0])
			if r := h.PostMessage(t, g.URL+stream.Next().Data, h.InitializeRequest, h.FormatBearerHeader(issuer.IssueToken("ana"))...); r.Status != 404 {
				t.Errorf("on another user's HTTP+SSE session: %v", r)
			}
		})
	}
}

func TestReplicasWithOneKeyShareSessions(t *testing.T) {
	t.Parallel()
	const old, fresh = "an-old-key-of-at-least-32-characters", "a-fresh-key-of-at-least-32-characters"
	// Like the TypeScript and Python SDKs, this server repeats the session id in every response.
	servers := "servers: {db: {url: " + h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Mcp-Session-Id", "s1")
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), `"hello"`) {
			fmt.Fprint(w, `{"jsonrpc":"2.0","id":"hello","result":{}}`)
		} else {
			w.WriteHeader(http.StatusAccepted)
		}
	}) + "/mcp}}\n"
	session := h.OpenSession(t, h.StartGateway(t, servers+"keys: "+old).Endpoint("db"))
	for keys, expected := range map[string]int{fresh + ", " + old: 200, fresh: 404} {
		r := h.PostMessage(t, h.StartGateway(t, servers+"keys: ["+keys+"]").Endpoint("db"), h.FormatRequest(`"hello"`, "ping", "{}"), session...)
		if id := r.Header.Get("Mcp-Session-Id"); r.Status != expected || expected == 200 && "Mcp-Session-Id: "+id != session[0] {
			t.Errorf("with %s: %v in the session %s", keys, r, id)
		}
	}
}

func TestAnIDInFlightIsRefusedInItsSessionOnly(t *testing.T) {
	t.Parallel()
	for _, kind := range []h.ServerKind{h.Streamable, h.Stdio} {
		server := h.NewServer(t, kind)
		g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
		mine, other := h.OpenSession(t, g.Endpoint("db")), h.OpenSession(t, g.Endpoint("db"))
		waiting := h.OpenStream(t, http.MethodPost, g.Endpoint("db"),
			h.FormatRequest("1", "tools/call", `{"name":"wait","arguments":{"text":"x"},"_meta":{"progressToken":1}}`), mine...)
		waiting.NextMessage()
		again := func(session []string) *h.Reply {
			return h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1.0", "echo", `{"text":"hi"}`), session...)
		}
		if r := again(mine); !strings.Contains(r.Body, "still in flight") {
			t.Errorf("%s: %v", kind, r)
		}
		if r := again(other); r.Text() != "hi" {
			t.Errorf("%s, in another session: %v", kind, r)
		}
		server.ReleaseCalls("x")
		if e := waiting.NextMessage(); !strings.Contains(e.Data, "released x") {
			t.Errorf("%s: the first call got %s", kind, e.Data)
		}
		if r := again(mine); r.Text() != "hi" {
			t.Errorf("%s, afterwards: %v", kind, r)
		}
	}
}

func TestAResultOnAResumedStreamIsRedactedAndRecorded(t *testing.T) {
	t.Parallel()
	for _, restart := range []bool{false, true} {
		g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Streamable).Keys+"}}")
		session := append(h.OpenSession(t, g.Endpoint("db")), "MCP-Protocol-Version: 2025-11-25")
		first := h.OpenStream(t, http.MethodPost, g.Endpoint("db"), h.FormatToolCall("1", "poll", `{}`), session...)
		lastID := first.Next().Fields.ID
		for first.Next() != nil { //nolint:revive // the server closes the stream without a result
		}
		expectedTool := "poll"
		if restart {
			g.Restart()
			expectedTool = ""
			g.WaitForRecord("the call that was left", func(r audit.Record) bool { return r.Tool == "poll" && r.Outcome == "shutdown" })
		}
		e := h.OpenStream(t, http.MethodGet, g.Endpoint("db"), "", append(session, "Last-Event-ID: "+lastID)...).NextMessage()
		if !strings.Contains(e.Data, "polled "+h.Marker) || e.Fields.ID == "" {
			t.Errorf("restart %v: %+v", restart, e)
		}
		g.WaitForRecord("the result", func(r audit.Record) bool { return r.Tool == expectedTool && r.DLPRedacted && r.Outcome == "success" })
	}
}

func TestSingleCallRenewsExpiredUpstreamSession(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
	g.CallTool("db", "", "echo", `{}`)
	g.CallTool("db", "", "echo", `{}`)
	_, rest, _ := strings.Cut(server.ReceivedText(), "Mcp-Session-Id: ")
	h.DoRequest(t, http.MethodDelete, server.URL, "", "Mcp-Session-Id: "+strings.Fields(rest)[0])
	r := g.CallTool("db", "", "echo", `{"text":"hi"}`)
	if handshakes := strings.Count(server.ReceivedText(), `"initialize"`); r.Text() != "hi" || handshakes != 2 {
		t.Errorf("after %d handshakes: %v", handshakes, r)
	}
}

func TestTaskIsBoundToItsUser(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		id := m.Params.Get("taskId").Str()
		fmt.Fprint(w, h.FormatResponse(m, map[string]string{
			"tools/call":   `{"task":{"taskId":"of-` + m.Params.Get("name").Str() + `","status":"working"}}`,
			"tasks/list":   `{"tasks":[{"taskId":"of-ana"},{"taskId":"of-bo"}]}`,
			"tasks/get":    `{"taskId":"` + id + `","status":"completed","statusMessage":"` + id + " for " + h.Secret + `"}`,
			"tasks/result": `{"content":[],"_meta":{"io.modelcontextprotocol/related-task":{"taskId":"` + id + `"}}}`,
		}[m.Method]))
	})
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\n"+h.FormatAuthConfig(issuer))
	ask := func(user, method, params string) *h.Reply {
		return h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", method, params), h.FormatBearerHeader(issuer.IssueToken(user))...)
	}
	ask("bo", "tools/call", `{"name":"bo"}`)
	id := ask("ana", "tools/call", `{"name":"ana"}`).Result.Get("task", "taskId").Str()
	if r := ask("ana", "tasks/list", `{}`); string(r.Result.Get("tasks").Raw()) != `[{"taskId":"`+id+`"}]` {
		t.Errorf("the list is %v", r)
	}
	g.Restart()
	if r := ask("ana", "tasks/get", `{"taskId":"`+id+`"}`); !r.Result.Get("taskId").EqualsString(id) || !r.Result.Get("statusMessage").EqualsString("of-ana for "+h.Marker) {
		t.Errorf("the owner got %v", r)
	}
	if r := ask("ana", "tasks/result", `{"taskId":"`+id+`"}`); !strings.Contains(r.Body, id) {
		t.Errorf("the result is %v", r)
	}
	for method, params := range map[string]string{
		"tasks/get":            `{"taskId":"` + id + `"}`,
		"tasks/cancel":         `{"taskId":"of-ana"}`,
		"tools/call":           `{"name":"x","_meta":{"io.modelcontextprotocol/related-task":{"taskId":"of-ana"}}}`,
		"subscriptions/listen": `{"notifications":{"taskIds":["` + id + `"]}}`,
	} {
		if r := ask("bo", method, params); !strings.Contains(r.Body, "Task not found") {
			t.Errorf("another user's %s: %v", method, r)
		}
	}
}

func TestAServersRequestDuringASingleCallIsAnswered(t *testing.T) {
	t.Parallel()
	for _, kind := range []h.ServerKind{h.Streamable, h.SSE, h.Stdio} {
		g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, kind).Keys+"}}\nlimits: {silence-timeout: 10s}")
		if r := g.CallTool("db", "", "ping", `{}`); !strings.Contains(r.Text(), "cannot take requests") {
			t.Errorf("%s: %v", kind, r)
		}
	}
}

func TestCallCancelledWhilePendingIsNotForwarded(t *testing.T) {
	t.Parallel()
	asked, release := make(chan struct{}, 1), make(chan struct{})
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Streamable)
	slow := issuer.IssueToken("ana", "slow")
	provider := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("subject_token") == slow {
			asked <- struct{}{}
			<-release
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token":"traded"}`)
	})
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+", credential: {type: token-exchange, client-id: g, token-url: "+provider+"}}}\n"+h.FormatAuthConfig(issuer))
	session := h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(issuer.IssueToken("ana"))...)
	go h.TryRequest(t.Context(), http.MethodPost, g.Endpoint("db"), h.FormatToolCall("1", "echo", `{}`), append(h.FormatBearerHeader(slow), session[1])...) //nolint:errcheck // its record tells
	h.ReceiveValue(t, asked)
	h.PostMessage(t, g.Endpoint("db"), `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`, session...)
	close(release)
	if r := g.WaitForRecord("the call", func(r audit.Record) bool { return r.Tool == "echo" }); r.Outcome != "cancelled" || strings.Contains(server.ReceivedText(), `"echo"`) {
		t.Errorf("it ended as %s, and the server saw\n%s", r.Outcome, server.ReceivedText())
	}
}

func TestRequestIDStaysInFlightAfterStreamDisconnect(t *testing.T) {
	t.Parallel()
	url := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Session-Id") == "" {
			w.Header().Set("Mcp-Session-Id", "s1")
			fmt.Fprint(w, `{"jsonrpc":"2.0","id":"hello","result":{}}`)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, ": working\n\n")
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"/mcp}}")
	session := h.OpenSession(t, g.Endpoint("db"))
	for _, expected := range []string{"without an answer", "still in flight"} {
		if r := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "echo", `{}`), session...); !strings.Contains(r.Body, expected) {
			t.Errorf("got %v, expected %q", r, expected)
		}
	}
}
