package test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	h "mcp-guardian/test/harness"
)

// startScriptedSSEServer runs an HTTP+SSE server for one stream, which sends
// what respond returns for each message. It returns the server's configuration keys.
func startScriptedSSEServer(t *testing.T, respond func(*jsonrpc.Message) []string) string {
	t.Helper()
	events := make(chan string, 64)
	return "url: " + h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			body, _ := io.ReadAll(r.Body)
			if m, err := jsonrpc.Parse(body, rawjson.Limits{}); err == nil {
				for _, event := range respond(m) {
					events <- event
				}
			}
			w.WriteHeader(http.StatusAccepted)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "event: endpoint\ndata: /message\n\n")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				fmt.Fprintf(w, "data: %s\n\n", event)
			case <-r.Context().Done():
				return
			}
		}
	}) + "/sse"
}

func formatNotification(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/%s","params":%s}`, method, params)
}

func TestSharedIsolationRoutesRepliesOf300UsersCorrectly(t *testing.T) {
	t.Parallel()
	const userCount, concurrency = 300, 30
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, fmt.Sprintf("servers: {a: {%s}, b: {%[1]s}, c: {%[1]s}}\n%s", server.Keys+", isolation: shared", h.FormatAuthConfig(issuer)))
	runUser := func(user string) error {
		server.ReleaseCalls(user)
		for _, id := range []string{"a", "b", "c"} {
			headers := h.FormatBearerHeader(issuer.IssueToken(user))
			r, err := h.TryRequest(t.Context(), http.MethodPost, g.Endpoint(id), h.InitializeRequest, headers...)
			if err != nil || !r.Result.Get("serverInfo").Exists() {
				return fmt.Errorf("initialize on %s: %v, %w", id, r, err)
			}
			// Every user sends the same id. No session is ended.
			call := h.FormatRequest("1", "tools/call", fmt.Sprintf(`{"name":"wait","arguments":{"text":%q},"_meta":{"progressToken":%[1]q}}`, user))
			headers = append(headers, "Mcp-Session-Id: "+r.Header.Get("Mcp-Session-Id"))
			if r, err = h.TryRequest(t.Context(), http.MethodPost, g.Endpoint(id), call, headers...); err != nil {
				return err
			}
			hasOwnProgress := strings.Contains(r.Body, `"progressToken":"`+user+`"`)
			if r.Text() != "released "+user || string(r.ID.Raw()) != "1" || !hasOwnProgress || strings.Count(r.Body, `"jsonrpc"`) != 2 {
				return fmt.Errorf("expected exactly its own progress and result from %s, got %v", id, r)
			}
		}
		return nil
	}
	var workers sync.WaitGroup
	for worker := range concurrency {
		workers.Go(func() {
			for index := worker; index < userCount; index += concurrency {
				if err := runUser(fmt.Sprint("user-", index)); err != nil {
					t.Errorf("user-%d: %v", index, err)
				}
			}
		})
	}
	workers.Wait()
	if status := g.GetAdmin("/api/status").Body; !strings.Contains(status, `"processes":12,`) {
		t.Errorf("expected 4 processes for each server: %s", status)
	}
}

func TestUserIsolationSharesAProcessWithinAUserAndReplacesItSilently(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Stdio).Keys+", isolation: user}}\nlimits: {processes: 1}\n"+h.FormatAuthConfig(issuer))
	token := issuer.IssueToken("first")
	call := newSessionCaller(t, g, token)
	pid := call("pid", `{}`).Text()
	for _, other := range []toolCaller{newSessionCaller(t, g, token), newSingleCaller(t, g, token)} {
		if r := other("pid", `{}`); r.Text() != pid || pid == "" {
			t.Errorf("another client of the user got %v, expected pid %s", r, pid)
		}
	}
	for _, next := range []toolCaller{newSingleCaller(t, g, issuer.IssueToken("second")), newSessionlessCaller(t, g, token), call} {
		r := next("pid", `{}`)
		if r.Text() == "" || r.Text() == pid {
			t.Errorf("expected a process other than %s, got %v", pid, r)
		}
		pid = r.Text()
	}
}

func TestTheOfficialClientWorksWithPooledServers(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	for kind, isolation := range map[h.ServerKind]string{h.Stdio: "shared", h.SSE: "user"} {
		server := h.NewServer(t, kind)
		g := h.StartGateway(t, "servers: {db: {"+server.Keys+", isolation: "+isolation+"}}\n"+h.FormatAuthConfig(issuer))
		for _, clientMode := range []h.ClientMode{h.Legacy, h.Sessions, h.Stateless} {
			if clientMode == h.Stateless && kind == h.SSE {
				continue
			}
			t.Run(fmt.Sprint(kind, "/", clientMode), func(t *testing.T) {
				c := &matrixCase{T: t, clientMode: clientMode, kind: kind, server: server, gateway: g, serverMessages: make(chan string, 16)}
				c.session = h.ConnectClient(t, clientMode, g.Endpoint("db"), issuer.IssueToken(string(clientMode)), c.newClientOptions())
				c.checkProgressAndCancellation()
				c.checkSubscription()
			})
		}
	}
}

// startSharedSSEGateway runs a gateway with one shared stream. A tools/call makes the server
// send the messages in its argument "emit" and then, unless "hold" is set, its result.
func startSharedSSEGateway(t *testing.T, issuer *h.Issuer) (g *h.Gateway, received <-chan *jsonrpc.Message) {
	t.Helper()
	messages := make(chan *jsonrpc.Message, 64)
	keys := startScriptedSSEServer(t, func(m *jsonrpc.Message) (events []string) {
		if m.Kind == jsonrpc.Response || m.Method == "resources/unsubscribe" {
			messages <- m
		}
		for event := range m.Params.Get("arguments", "emit").Elements() {
			events = append(events, string(event.Raw()))
		}
		if m.Kind == jsonrpc.Request && !m.Params.Get("arguments", "hold").Exists() {
			events = append(events, h.FormatResponse(m, "{}"))
		}
		return events
	})
	return h.StartGateway(t, "servers: {db: {"+keys+", isolation: shared}}\nlimits: {processes: 1}\n"+h.FormatAuthConfig(issuer)), messages
}

func formatEmitCall(messages ...string) string {
	return h.FormatToolCall("1", "emit", `{"emit":[`+strings.Join(messages, ",")+`]}`)
}

func TestUnattributableSharedServerMessageIsDropped(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g, received := startSharedSSEGateway(t, issuer)
	url := g.Endpoint("db")
	first, second := h.OpenSession(t, url, h.FormatBearerHeader(issuer.IssueToken("first"))...), h.OpenSession(t, url, h.FormatBearerHeader(issuer.IssueToken("second"))...)
	logMessage := formatNotification("message", `{"level":"info","data":"private"}`)
	question := h.FormatRequest(`"question"`, "elicitation/create", `{"message":"private"}`)

	// While the stream has had only one user, server messages go to that user, and only that user can respond.
	stream := h.OpenStream(t, http.MethodPost, url, h.FormatToolCall("2", "emit", `{"hold":true,"emit":[`+logMessage+","+question+`]}`), first...)
	for _, expected := range []string{"notifications/message", "elicitation/create"} {
		if event := stream.NextMessage(); event.Method != expected {
			t.Fatalf("got %s, expected %s", event.Data, expected)
		}
	}
	h.PostMessage(t, url, `{"jsonrpc":"2.0","id":"question","result":{"action":"accept"}}`, second...)
	h.PostMessage(t, url, `{"jsonrpc":"2.0","id":"question","result":{"action":"decline"}}`, first...)
	if answer := h.ReceiveValue(t, received); !answer.Result.Get("action").EqualsString("decline") {
		t.Errorf("the server got %s", answer.Bytes())
	}
	stream.Close()

	// Each of these messages could belong to the first user's disconnected call.
	r := h.PostMessage(t, url, formatEmitCall(
		logMessage, question, formatNotification("progress", `{"message":"private"}`),
		formatNotification("progress", `{"progressToken":1,"message":"private"}`), formatNotification("custom", `{"x":"private"}`),
		`{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"private"}}`,
	), second...)
	if !r.Result.Exists() || strings.Contains(r.Body, "private") {
		t.Errorf("the second user got %v", r)
	}
	if answer := h.ReceiveValue(t, received); !answer.IsError() || !answer.ID.EqualsString("question") {
		t.Errorf("the server got %s", answer.Bytes())
	}
}

func TestASharedServersResourceUpdatesReachOnlyTheirSubscribers(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g, received := startSharedSSEGateway(t, issuer)
	url := g.Endpoint("db")
	sessions, listeners := map[string][]string{}, map[string]*h.Stream{}
	for _, user := range []string{"first", "second"} {
		sessions[user] = h.OpenSession(t, url, h.FormatBearerHeader(issuer.IssueToken(user))...)
		listeners[user] = h.OpenStream(t, http.MethodGet, url, "", sessions[user]...)
		for _, uri := range []string{"test://" + user, "test://both"} {
			h.PostMessage(t, url, h.FormatRequest("1", "resources/subscribe", `{"uri":"`+uri+`"}`), sessions[user]...)
		}
	}
	r := h.PostMessage(t, url, h.FormatRequest("1", "resources/unsubscribe", `{"uri":"test://both"}`), sessions["second"]...)
	if !r.Result.Exists() || len(received) > 0 {
		t.Errorf("unsubscribe got %v, and reached the server %d times", r, len(received))
	}
	formatUpdate := func(name string) string { return formatNotification("resources/updated", `{"uri":"test://`+name+`"}`) }
	h.PostMessage(t, url, formatEmitCall(
		formatNotification("message", `{"data":"private"}`), formatUpdate("both"), formatUpdate("second"), formatUpdate("first"),
	), sessions["first"]...)
	for user, expectedNames := range map[string][]string{"first": {"both", "first"}, "second": {"second"}} {
		for _, name := range expectedNames {
			if event := listeners[user].NextMessage(); !event.Params.Get("uri").EqualsString("test://" + name) {
				t.Errorf("%s got %s, expected the update of %s", user, event.Data, name)
			}
		}
	}
}

func TestASharedProcessListsOnlyTheUsersOwnTasks(t *testing.T) {
	t.Parallel()
	const script = `while read -r line; do
id=$(echo "$line" | sed -n 's/.*"id":\("[^"]*"\).*/\1/p')
result='{"tasks":[{"taskId":"t","statusMessage":"private"},{"taskId":"u","statusMessage":"own"}]}'
case "$line" in *tools/call*) result='{"task":{"taskId":"u"}}';; esac
[ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done`
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, "servers: {db: {command: [sh, -c, "+h.EncodeJSON(script)+"], isolation: shared}}\n"+h.FormatAuthConfig(issuer))
	session := h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(issuer.IssueToken("user"))...)
	h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "start", "{}"), session...)
	r := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "tasks/list", "{}"), session...)
	if !strings.Contains(r.Body, `"statusMessage":"own"`) || strings.Contains(r.Body, "private") {
		t.Errorf("got %v", r)
	}
}

func TestUnsafeIsolationConfigIsRejected(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	sseURL := "url: " + issuer.URL + "/sse"
	for keys, expected := range map[string]string{
		sseURL + ", isolation: shared, credential: {type: user-token, from-header: X-Token}": "per-user credential",
		sseURL + ", isolation: shared, identity-headers: true":                               "one user's identity-headers",
		"command: [cat], isolation: user, forward-roots: true":                               "one client's roots",
		"url: " + issuer.URL + "/mcp, isolation: user":                                       "only to stdio and HTTP+SSE",
	} {
		dir := t.TempDir()
		h.WriteFile(t, dir, "guardian.yaml", h.FormatConfig("servers: {db: {"+keys+"}}\n"+h.FormatAuthConfig(issuer)))
		if result := h.Run(t, dir, "", "check"); result.Code == 0 || !strings.Contains(result.Stdout+result.Stderr, expected) {
			t.Errorf("%s: got %+v", keys, result)
		}
	}
}
