package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	h "mcp-guardian/test/harness"
)

// assertCallStatus checks that an error reports callStatus in its data and in its message.
func assertCallStatus(t *testing.T, response *jsonrpc.Message, callStatus string) {
	t.Helper()
	sentence := map[string]string{
		"not_run": "The call has not run.", "may_have_run": "may or may not have run", "ran": "The call has run.",
	}[callStatus]
	message, data := response.Error.Get("message").Str(), response.Error.Get("data")
	if !data.Get("callStatus").EqualsString(callStatus) || strings.Count(message, sentence) != 1 {
		t.Errorf("expected callStatus %s, got %s", callStatus, response.Error.Raw())
	}
	advisesRetry := strings.Contains(strings.ToLower(message), "try again") || data.Get("retryAfterSeconds").Exists()
	if callStatus != "not_run" && advisesRetry {
		t.Errorf("the error advises a retry: %s", response.Error.Raw())
	}
}

// getClosedPortURL returns a loopback URL on which connections are refused.
func getClosedPortURL(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// The local port of an open connection has no listener, and no other test can bind it.
	connection, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { connection.Close(); accepted.Close() })
	return "http://" + connection.LocalAddr().String()
}

func TestEveryErrorReportsWhetherTheCallRan(t *testing.T) {
	t.Parallel()
	mockURL := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		switch m.Params.Get("name").Str() {
		case "disconnect":
			panic(http.ErrAbortHandler)
		case "error-page":
			w.WriteHeader(http.StatusInternalServerError)
		case "secret":
			fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult(h.Secret)))
		}
	})
	closedURL := getClosedPortURL(t)
	g := h.StartGateway(t, fmt.Sprintf(`
		servers:
			mock: {url: %s, dlp: {action: block}}
			closed: {url: %s/mcp}
			closed-sse: {url: %[2]s/sse}
			missing: {command: [./no-such-program]}
			process: {%s}`, mockURL, closedURL, h.NewServer(t, h.Stdio).Keys))
	for _, c := range []struct{ server, tool, callStatus string }{
		{"unknown", "echo", "not_run"},
		{"closed", "echo", "not_run"},
		{"closed-sse", "echo", "not_run"},
		{"missing", "echo", "not_run"},
		{"mock", "disconnect", "may_have_run"},
		{"mock", "error-page", "may_have_run"},
		{"process", "crash", "may_have_run"},
		{"mock", "secret", "ran"},
	} {
		t.Run(c.server+" "+c.tool, func(t *testing.T) {
			// A 2026-07-28 call needs no handshake, so the call itself meets the failure.
			params := fmt.Sprintf(`{"name":%q,"_meta":{%s}}`, c.tool, statelessMeta)
			withHandshake := g.CallTool(c.server, "", c.tool, `{}`)
			stateless := h.PostMessage(t, g.Endpoint(c.server)+"/message", h.FormatRequest("1", "tools/call", params))
			for _, reply := range []*h.Reply{withHandshake, stateless} {
				assertCallStatus(t, &reply.Message, c.callStatus)
				traceID := reply.Error.Get("data", "traceId").Str()
				record := g.WaitForRecord("the call", func(r audit.Record) bool { return r.TraceID == traceID })
				if record.Forwarded != (c.callStatus != "not_run") {
					t.Errorf("forwarded is %v", record.Forwarded)
				}
			}
		})
	}
	assertCallStatus(t, &h.PostMessage(t, g.Endpoint("mock"), "{").Message, "not_run")
	assertCallStatus(t, &h.PostMessage(t, g.URL+"/nowhere", h.InitializeRequest).Message, "not_run")
}

const statelessMeta = `"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
	`"io.modelcontextprotocol/clientCapabilities":{},"io.modelcontextprotocol/clientInfo":{"name":"test","version":"1"}`

func TestPolicyDenialKeepsItsMessageAndReportsCallStatus(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Streamable).Keys+"}}\n"+h.DropRule)
	reply := g.CallTool("db", "", "echo", `{"text":"drop"}`)
	if !reply.Error.Get("message").EqualsString("Only administrators may drop") || !reply.Error.Get("data", "callStatus").EqualsString("not_run") {
		t.Error(reply)
	}
}

func TestOversizedReplyReportsThatTheCallRan(t *testing.T) {
	t.Parallel()
	mockURL := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult(strings.Repeat("word ", 1<<20))))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+mockURL+"}}\n"+
		"limits: {request-size: 1MiB, message-size: 2MiB}")
	assertCallStatus(t, &g.CallTool("db", "", "pay", `{}`).Message, "ran")
}

func TestSSECallFinishesAfterItsTokenExpires(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\n"+h.FormatAuthConfig(issuer))
	g.CallTool("db", issuer.IssueToken("alice"), "echo", `{}`) // loads the issuer's keys
	headers := h.FormatBearerHeader(issuer.IssueTokenWithClaims(h.Claims{"exp": time.Now().Add(4 * time.Second).Unix()}))
	stream := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "", headers...)
	endpoint := g.URL + stream.Next().Data
	idleStream := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "", headers...)
	h.PostMessage(t, endpoint, h.InitializeRequest, headers...)
	stream.NextMessage()
	h.PostMessage(t, endpoint, h.Initialized, headers...)
	h.PostMessage(t, endpoint, h.FormatToolCall("7", "wait", `{"text":"payment"}`), headers...)
	server.WaitForReceivedText(t, "waiting: payment")

	for event := idleStream.Next(); event != nil; { // it closes when the token expires
		event = idleStream.Next()
	}
	assertCallStatus(t, &h.PostMessage(t, endpoint, h.FormatToolCall("8", "echo", `{}`), headers...).Message, "not_run")
	server.ReleaseCalls("payment")
	if event := stream.NextMessage(); !strings.Contains(event.Data, "released payment") {
		t.Errorf("expected the result, got %s", event.Data)
	}
	if event := stream.Next(); event != nil {
		t.Errorf("expected the end of the stream, got %+v", event)
	}
}

func TestUnsentCallKeepsApprovalAndRateLimit(t *testing.T) {
	t.Parallel()
	var isProviderUp atomic.Bool
	providerURL := h.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) {
		if !isProviderUp.Load() {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token":"granted","token_type":"Bearer"}`)
	})
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {db: {%s, credential: {type: client-credentials, token-url: %s, client-id: gw, client-secret: s}}}
		approvals: {wait: 1ms}
		policy: {rules: [%s, {name: daily, action: LIMIT, tools: echo, limit: {calls: 1, per: 1d}}]}`,
		h.NewServer(t, h.Streamable).Keys, providerURL, approvalRule))
	callTool := func() *h.Reply { return g.CallTool("db", "", "echo", `{"text":"paid"}`) }
	approveRequest(t, g, g.AdminToken(), newToolReply(callTool()).getPendingApprovalID(t))

	for range 2 {
		reply := callTool()
		newToolReply(reply).assertResult(t, chain.CodeUpstream, "could not get a token")
		assertCallStatus(t, &reply.Message, "not_run")
	}
	if record := g.WaitForRecord("the failure", func(r audit.Record) bool { return r.Outcome == chain.Failed }); record.Forwarded {
		t.Error("the unsent call is recorded as forwarded")
	}
	g.WaitForLog(`cannot get the upstream credential.*` + strings.TrimPrefix(providerURL, "http://"))

	isProviderUp.Store(true)
	var reply *h.Reply
	h.WaitUntil(t, "the cached provider error to expire", func() bool {
		reply = callTool()
		return reply.ErrorCode() != chain.CodeUpstream
	})
	newToolReply(reply).assertResult(t, 0, "paid")
	approveRequest(t, g, g.AdminToken(), newToolReply(callTool()).getPendingApprovalID(t))
	newToolReply(callTool()).assertResult(t, chain.CodeRateLimited, "The call has not run. Try again in")
}

func TestConcurrentApprovalDecisionsAuditOnlyAppliedOnes(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\napprovals: {wait: 1ms}\npolicy: {rules: [%s]}",
		h.NewServer(t, h.Streamable).Keys, approvalRule))
	headers := h.FormatBearerHeader(g.AdminToken())
	var acceptedCount atomic.Int64
	for index := range 20 {
		// Large params take a while to redact, which makes the decisions overlap.
		arguments := fmt.Sprintf(`{"size":%d,"text":%q}`, index, strings.Repeat("a@example.com ", 5000))
		id := newToolReply(g.CallTool("db", "", "echo", arguments)).getPendingApprovalID(t)
		var decisions sync.WaitGroup
		for _, action := range []string{"approve", "deny", "approve", "deny"} {
			decisions.Go(func() {
				reply, err := h.TryRequest(t.Context(), http.MethodPost, g.AdminURL+"/api/approvals/"+id+"/"+action, "", headers...)
				if err == nil && reply.Status == http.StatusOK {
					acceptedCount.Add(1)
				} else if err != nil || reply.Status != http.StatusConflict {
					t.Errorf("%s: %v, %v", action, reply, err)
				}
			})
		}
		decisions.Wait()
	}
	var successCount int64
	for _, record := range g.ReadRecords() {
		if (record.Method == "approve" || record.Method == "deny") && record.Outcome == chain.Succeeded {
			successCount++
		}
	}
	if successCount != acceptedCount.Load() || successCount < 20 {
		t.Errorf("%d decisions were accepted and %d recorded as successful", acceptedCount.Load(), successCount)
	}
}

func TestCallThatTheServerRejectsUnprocessedIsRefunded(t *testing.T) {
	t.Parallel()
	mockURL := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, _ := jsonrpc.Parse(body, rawjson.Limits{})
		if status, err := strconv.Atoi(m.Params.Get("name").Str()); err == nil {
			w.WriteHeader(status)
			return
		}
		w.Header().Set("Mcp-Session-Id", "session")
		fmt.Fprint(w, h.FormatResponse(m, `{"protocolVersion":"2025-06-18","capabilities":{}}`))
	})
	for status, callStatus := range map[string]string{"401": "not_run", "404": "not_run", "403": "may_have_run"} {
		g := h.StartGateway(t, "servers: {db: {url: "+mockURL+"/mcp}}\n"+
			"policy: {rules: [{name: daily, action: LIMIT, tools: '4*', limit: {calls: 1, per: 1d}}]}")
		reply := g.CallTool("db", "", status, `{}`)
		assertCallStatus(t, &reply.Message, callStatus)
		if record := g.WaitForRecord("the call", func(r audit.Record) bool { return r.Tool == status }); !record.Forwarded {
			t.Errorf("%s: forwarded is false", status)
		}
		retry := g.CallTool("db", "", status, `{}`)
		if isRefunded := retry.ErrorCode() == reply.ErrorCode(); isRefunded != (callStatus == "not_run") {
			t.Errorf("%s: the retry got %v", status, retry)
		}
	}
}
