package test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// The policy would hide and deny a tool named connect on the server itself.
const grantPolicy = `policy: {default-action: DENY, rules: [{name: tools, action: ALLOW, tools: [whoami, write]},
  {name: notes, action: ALLOW, methods: resources/read}]}`

func listClientTools(t *testing.T, session *mcp.ClientSession) (names []string) {
	t.Helper()
	for tool, err := range session.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, tool.Name)
	}
	return names
}

func TestAClientSeesTheConnectToolAndContinuesAfterConnecting(t *testing.T) {
	t.Parallel()
	for _, kind := range []h.ServerKind{h.Streamable, h.StreamableWithSessions, h.SSE} {
		f := startGrantFixture(t, kind, "", grantPolicy)
		for index, test := range []struct {
			mode         h.ClientMode
			path, prefix string
		}{
			{h.Legacy, "/mcp/tracker", ""},
			{h.Sessions, "/mcp/tracker", ""},
			{h.Stateless, "/mcp/tracker", ""},
			{h.Sessions, "/mcp", "tracker__"},
			{h.Stateless, "/mcp", "tracker__"},
		} {
			t.Run(fmt.Sprint(kind, " ", test.mode, " ", test.path), func(t *testing.T) {
				user, changes := fmt.Sprint("user", index), make(chan struct{}, 100)
				session := h.ConnectClient(t, test.mode, f.URL+test.path, f.issuer.IssueToken(user), &mcp.ClientOptions{
					ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changes <- struct{}{} },
				})
				if names := listClientTools(t, session); !slices.Equal(names, []string{test.prefix + "connect"}) {
					t.Fatalf("before connecting, the tools are %q", names)
				}
				if text, err := h.CallTool(t.Context(), session, test.prefix+"connect", "{}"); !strings.Contains(text, f.formatLink()) {
					t.Fatal(text, err)
				}
				if _, err := h.CallTool(t.Context(), session, test.prefix+"whoami", "{}"); !strings.Contains(fmt.Sprint(err), f.formatLink()) {
					t.Fatal(err)
				}

				browser := f.connectUser(user)
				h.ReceiveValue(t, changes)
				if names := listClientTools(t, session); !slices.Equal(names, []string{test.prefix + "whoami", test.prefix + "write"}) {
					t.Fatalf("after connecting, the tools are %q", names)
				}
				if text, err := h.CallTool(t.Context(), session, test.prefix+"whoami", "{}"); text != user+"-account" {
					t.Fatal(text, err)
				}
				if text, err := h.CallTool(t.Context(), session, test.prefix+"connect", "{}"); !strings.Contains(text, "is connected") {
					t.Fatal(text, err)
				}
				if resources, err := session.ListResources(t.Context(), nil); err != nil || len(resources.Resources) != 1 {
					t.Fatal(resources, err)
				}

				browser.DisconnectServer(f.URL, "tracker")
				if names := listClientTools(t, session); !slices.Equal(names, []string{test.prefix + "connect"}) {
					t.Fatalf("after disconnecting, the tools are %q", names)
				}
			})
		}
	}
}

func TestURLElicitationNeedsTheClientsCapability(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	header := h.FormatBearerHeader(f.issuer.IssueToken("alice"))
	for path, tool := range map[string]string{"/mcp/tracker": "whoami", "/mcp": "tracker__whoami"} {
		for capabilities, isDeclared := range map[string]bool{
			`{}`: false, `{"elicitation":{}}`: false, `{"elicitation":{"form":{}}}`: false, `{"elicitation":{"url":{}}}`: true,
		} {
			initialize := strings.Replace(h.InitializeRequest, `"capabilities":{}`, `"capabilities":`+capabilities, 1)
			session := "Mcp-Session-Id: " + h.PostMessage(t, f.URL+path, initialize, header...).Header.Get("Mcp-Session-Id")
			inSession := h.PostMessage(t, f.URL+path, h.FormatToolCall("1", tool, "{}"), header[0], session)
			sessionless := f.postSessionlessCall(path, tool, capabilities, "")
			if !isDeclared {
				f.expectLink(inSession, "You have not connected")
				f.expectLink(sessionless, "You have not connected")
				continue
			}
			assertBodyContains(t, inSession, fmt.Sprint(`"code":`, chain.CodeURLElicitation), "Open "+f.formatLink(),
				`"elicitations":[{"mode":"url","url":"`+f.formatLink()+`"`, `"elicitationId":"`)
			assertBodyContains(t, sessionless, `"resultType":"input_required"`, `"mode":"url","url":"`+f.formatLink()+`"`)
			f.expectLink(f.postSessionlessCall(path, tool, capabilities, `"inputResponses":{"mcp-guardian/connect":{"action":"decline"}},`), "")
		}
	}
}

func (f *grantFixture) postSessionlessCall(path, tool, capabilities, members string) *h.Reply {
	params := fmt.Sprintf(`{"name":%q,%s"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",`+
		`"io.modelcontextprotocol/clientCapabilities":%s}}`, tool, members, capabilities)
	return h.PostMessage(f.t, f.URL+path, h.FormatRequest("1", "tools/call", params), "Mcp-Protocol-Version: 2026-07-28",
		"Mcp-Method: tools/call", "Mcp-Name: "+tool, "Authorization: Bearer "+f.issuer.IssueToken("alice"))
}

func TestAnAcceptedElicitationCompletesTheOriginalCall(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	for user, test := range map[string]struct{ path, tool string }{
		"ann": {"/mcp/tracker", "whoami"}, "bob": {"/mcp", "tracker__whoami"},
	} {
		links, results := make(chan string, 10), make(chan string, 1)
		session := h.ConnectClient(t, h.Stateless, f.URL+test.path, f.issuer.IssueToken(user), &mcp.ClientOptions{
			Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}}},
			ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				links <- req.Params.URL
				return &mcp.ElicitResult{Action: "accept"}, nil
			},
		})
		go func() {
			text, err := h.CallTool(t.Context(), session, test.tool, "{}")
			results <- fmt.Sprint(text, " ", err)
		}()
		if link := h.ReceiveValue(t, links); link != f.formatLink() {
			t.Fatalf("the link is %s", link)
		}
		f.connectUser(user)
		if result := h.ReceiveValue(t, results); result != user+"-account <nil>" {
			t.Error(result)
		}
	}
	if received := f.server.ReceivedText(); strings.Contains(received, "inputResponses") {
		t.Errorf("the server got the response to the gateway's elicitation: %s", received)
	}
}

func TestADeferredSessionKeepsItsServerSessionAcrossARestart(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	headers := h.OpenSession(t, f.Endpoint("tracker"), h.FormatBearerHeader(f.issuer.IssueToken("alice"))...)
	callTool := func() *h.Reply {
		return h.PostMessage(t, f.Endpoint("tracker"), h.FormatToolCall("1", "whoami", "{}"), headers...)
	}
	f.connectUser("alice")
	assertBodyContains(t, callTool(), "alice-account")
	f.Restart()
	assertBodyContains(t, callTool(), "alice-account")
	if count := strings.Count(f.server.ReceivedText(), `"method":"initialize"`); count != 1 {
		t.Errorf("the server got %d handshakes, expected 1", count)
	}

	browser := f.signIn("alice")
	f.provider.Configure(func(s *h.ProviderSettings) { s.Account = "another-account" })
	browser.ConnectServer(f.URL, "tracker")
	if reply := callTool(); reply.Status != http.StatusNotFound {
		t.Errorf("the first account's session answered %s, expected 404", reply)
	}
	f.WriteConfig(strings.Replace(f.formatConfig(f.server.Keys, "", ""), ", credential: {type: oauth, }", "", 1))
	if !f.Reload() || callTool().Status != http.StatusNotFound {
		t.Errorf("without the credential, the session answered %s, expected 404", callTool())
	}
}

func TestARevocationEndsAnOpenStream(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	headers := h.OpenSession(t, f.Endpoint("tracker"), h.FormatBearerHeader(f.issuer.IssueToken("alice"))...)
	stream := h.OpenStream(t, http.MethodGet, f.Endpoint("tracker"), "", headers...)
	f.server.WaitForReceivedText(t, "alice-account GET")
	f.runGrantsCommand("revoke", "--user", "alice")
	if event := stream.NextMessage(); event.Method != "notifications/tools/list_changed" {
		t.Errorf("the stream got %s", event.Data)
	}
	for event := stream.Next(); event != nil; event = stream.Next() {
		if event.Data != "" && !strings.HasSuffix(event.Method, "/list_changed") {
			t.Errorf("the stream got %s", event.Data)
		}
	}
}
