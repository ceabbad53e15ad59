package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-guardian/internal/audit"
	h "mcp-guardian/test/harness"
)

const curlMode h.ClientMode = "curl"

var (
	kinds       = []h.ServerKind{h.Streamable, h.PlainJSON, h.SSE, h.Stdio}
	clientModes = []h.ClientMode{h.Legacy, h.Sessions, h.Stateless, curlMode}
)

// A matrixCase is one combination of client mode and server kind.
type matrixCase struct {
	*testing.T
	clientMode     h.ClientMode
	kind           h.ServerKind
	server         *h.Server
	gateway        *h.Gateway
	session        *mcp.ClientSession // nil for curl
	serverMessages chan string        // notifications and requests from the server
}

func TestEveryClientWithEveryServer(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server := h.NewServer(t, kind)
			g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\n%s\n%s", server.Keys, h.FormatAuthConfig(issuer), h.DropRule))
			for _, clientMode := range clientModes {
				if clientMode == h.Stateless && kind == h.SSE {
					continue // client and server have no protocol revision in common
				}
				t.Run(string(clientMode), func(t *testing.T) {
					c := &matrixCase{T: t, clientMode: clientMode, kind: kind, server: server, gateway: g, serverMessages: make(chan string, 16)}
					c.runScenarios(issuer.IssueToken(string(clientMode)))
				})
			}
			if strings.Contains(g.Log(), h.Secret) {
				t.Error("the secret is in the gateway's log")
			}
		})
	}
}

func (c *matrixCase) runScenarios(token string) {
	call := func(tool, arguments string) (string, error) {
		r := c.gateway.CallTool("db", token, tool, arguments)
		if r.IsError() {
			return "", &jsonrpc.Error{Code: int64(r.ErrorCode()), Message: r.Error.Get("message").Str()}
		}
		return r.Text(), nil
	}
	if c.clientMode != curlMode {
		c.session = h.ConnectClient(c.T, c.clientMode, c.gateway.Endpoint("db"), token, c.newClientOptions())
		call = func(tool, arguments string) (string, error) {
			return h.CallTool(c.Context(), c.session, tool, arguments)
		}
	}

	_, err := call("echo", `{"text":"DROP TABLE users"}`)
	if denial, _ := errors.AsType[*jsonrpc.Error](err); denial == nil || denial.Code != -32602 || !strings.Contains(denial.Message, "Only administrators") {
		c.Errorf("the denial is %v", err)
	}
	for tool, expected := range map[string]string{"secret": "mail " + h.Marker, "poll": "polled " + h.Marker} {
		if tool == "poll" && c.kind == h.PlainJSON {
			continue // it has no stream to close
		}
		if got, err := call(tool, `{}`); got != expected {
			c.Errorf("%s gave %q, %v", tool, got, err)
		}
		c.waitForToolRecord(tool, func(r audit.Record) bool {
			return r.DLPRedacted && r.Outcome == "success" && strings.Contains(r.ResultSummary, h.Marker)
		})
	}
	c.waitForToolRecord("echo", func(r audit.Record) bool { return r.PolicyBlocked && r.PolicyRule == "no-drop" && !r.Forwarded })
	if seen := c.server.ReceivedText(); strings.Contains(seen, "DROP") || strings.Contains(seen, token) || !strings.Contains(seen, `"secret"`) {
		c.Errorf("the server saw the denied call or the token, or not the allowed call:\n%s", seen)
	}

	if c.clientMode == curlMode {
		return
	}
	if c.kind != h.PlainJSON { // a JSON response cannot carry messages before the result
		c.checkProgressAndCancellation()
		c.checkServerRequests()
	}
	c.checkSubscription()
}

func (c *matrixCase) waitForToolRecord(tool string, matches func(audit.Record) bool) {
	c.Helper()
	r := c.gateway.WaitForRecord(tool, func(r audit.Record) bool { return r.UserID == string(c.clientMode) && r.Tool == tool })
	if !matches(r) || len(r.TraceID) != 32 || r.ServerID != "db" || strings.Contains(string(r.Line), h.Secret) {
		c.Errorf("the record of %s is %s", tool, r.Line)
	}
}

func (c *matrixCase) newClientOptions() *mcp.ClientOptions {
	return &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			c.serverMessages <- fmt.Sprint(r.Params.ProgressToken, " ", r.Params.Message)
		},
		ResourceUpdatedHandler: func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { c.serverMessages <- r.Params.URI },
		CreateMessageHandler: func(_ context.Context, r *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			c.serverMessages <- r.Params.Messages[0].Content.(*mcp.TextContent).Text
			return &mcp.CreateMessageResult{Role: "assistant", Model: "m", Content: &mcp.TextContent{Text: "the answer"}}, nil
		},
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			c.serverMessages <- r.Params.Message
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "the answer"}}, nil
		},
	}
}

func (c *matrixCase) waitForServerMessage(expected string) {
	c.Helper()
	if got := h.ReceiveValue(c.T, c.serverMessages); got != expected {
		c.Errorf("the client was told %q, expected %q", got, expected)
	}
}

func (c *matrixCase) checkProgressAndCancellation() {
	ctx, cancel := context.WithCancel(c.Context())
	name := strings.ReplaceAll(string(c.clientMode), "+", "")
	go h.CallTool(ctx, c.session, "wait", `{"text":"`+name+`"}`) //nolint:errcheck // it is cancelled below
	c.waitForServerMessage("p asking " + h.Marker)
	cancel()
	c.server.WaitForReceivedText(c.T, "cancelled: "+name)
	c.waitForToolRecord("wait", func(r audit.Record) bool {
		// In a session the client closes the stream and sends notifications/cancelled, in either order.
		return r.Outcome == "cancelled" || r.Outcome == "disconnected" && c.clientMode == h.Sessions
	})
}

func (c *matrixCase) checkServerRequests() {
	for _, tool := range []string{"sample", "elicit"} {
		if got, err := h.CallTool(c.Context(), c.session, tool, `{}`); !strings.Contains(got, "the answer") {
			c.Fatalf("%s gave %q, %v", tool, got, err)
		}
		c.waitForServerMessage("about " + h.Marker)
	}
	got, _ := h.CallTool(c.Context(), c.session, "roots", `{}`)
	if gotRoots := strings.Contains(got, "file:///"); gotRoots != (c.kind != h.Stdio) {
		c.Errorf("a server must get the client's roots unless it runs on the gateway's host; it got %q", got)
	}
}

func (c *matrixCase) checkSubscription() {
	if err := c.session.Subscribe(c.Context(), &mcp.SubscribeParams{URI: h.NotesURI}); err != nil {
		c.Fatal(err)
	}
	// From 2026-07-28 on, Subscribe returns before the server has received the subscription.
	h.WaitUntil(c.T, "an update", func() bool {
		_, err := h.CallTool(c.Context(), c.session, "touch", `{}`)
		return err != nil || len(c.serverMessages) > 0
	})
	c.waitForServerMessage(h.NotesURI)
}

func TestMessageSizeLimitDoesNotCloseTheSession(t *testing.T) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, kind).Keys+"}}\nlimits: {request-size: 9MiB, message-size: 9MiB}")
			clientMode := map[h.ServerKind]h.ClientMode{h.Streamable: h.Sessions, h.PlainJSON: h.Legacy, h.SSE: h.Legacy, h.Stdio: h.Sessions}[kind]
			session := h.ConnectClient(t, clientMode, g.Endpoint("db"), "", nil)
			call := func(tool, arguments string) (string, error) { return h.CallTool(t.Context(), session, tool, arguments) }

			large := strings.Repeat("word ", 8<<20/5)
			if got, err := call("echo", `{"text":"`+large+`"}`); got != large {
				t.Errorf("8 MiB came back as %d bytes, %v", len(got), err)
			}
			if _, err := call("big", `{"size":10000000}`); !strings.Contains(fmt.Sprint(err), "limits.message-size") {
				t.Errorf("an oversized reply gave %v", err)
			}
			if _, err := call("echo", `{"text":"`+large+large[:2<<20]+`"}`); !strings.Contains(fmt.Sprint(err), "limits.request-size") {
				t.Errorf("an oversized request gave %v", err)
			}
			if got, err := call("echo", `{"text":"still here"}`); got != "still here" {
				t.Errorf("afterwards: %q, %v", got, err)
			}
		})
	}
}

func TestBatchElementsAreEvaluatedIndividually(t *testing.T) {
	t.Parallel()
	batch := "[" + strings.Join([]string{
		h.FormatToolCall("1", "echo", `{"text":"drop it"}`), h.FormatToolCall("2", "secret", `{}`),
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"echo","arguments":{"text":"drop without an id"}}}`,
	}, ",") + "]"
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			server := h.NewServer(t, kind)
			g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\n"+h.DropRule)
			session := h.OpenSession(t, g.Endpoint("db"))
			check := func(how, body string) {
				t.Helper()
				if strings.Count(body, "-32602") != 2 || !strings.Contains(body, "mail "+h.Marker) {
					t.Errorf("%s: %s", how, body)
				}
			}
			check("as events", h.PostMessage(t, g.Endpoint("db"), batch, session...).Body)
			for how, r := range map[string]*h.Reply{
				"as JSON":          h.PostMessage(t, g.Endpoint("db"), batch, append(session, "Accept: application/json")...),
				"as a single POST": h.PostMessage(t, g.Endpoint("db")+"/message", batch),
			} {
				if check(how, r.Body); !json.Valid([]byte(r.Body)) {
					t.Errorf("%s is not JSON: %s", how, r.Body)
				}
			}
			stream := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "")
			endpoint := g.URL + stream.Next().Data
			h.PostMessage(t, endpoint, strings.Replace(h.InitializeRequest, "2025-11-25", "2025-03-26", 1))
			stream.NextMessage()
			h.PostMessage(t, endpoint, h.Initialized)
			h.PostMessage(t, endpoint, batch)
			check("on an HTTP+SSE stream", stream.NextMessage().Data+stream.NextMessage().Data+stream.NextMessage().Data)

			if r := h.PostMessage(t, g.Endpoint("db"), batch, append(session, "MCP-Protocol-Version: 2025-06-18")...); r.Status != http.StatusBadRequest {
				t.Errorf("in a revision without batches: %v", r)
			}
			outcomes := map[string]int{}
			for _, r := range g.ReadRecords() {
				if r.Method == "tools/call" {
					outcomes[string(r.Outcome)]++
				}
			}
			if expected := "map[denied:8 invalid:3 success:4]"; fmt.Sprint(outcomes) != expected || strings.Contains(server.ReceivedText(), "drop") {
				t.Errorf("recorded %v, expected %s, and the server saw:\n%s", outcomes, expected, server.ReceivedText())
			}
		})
	}
}
