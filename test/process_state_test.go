package test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"mcp-guardian/internal/audit"
	h "mcp-guardian/test/harness"
)

const (
	stateLostText = "such as an open transaction, is lost"
	stateLostCode = -31009
)

// A toolCaller calls a tool of the server "db" as one client.
type toolCaller func(tool, arguments string) *h.Reply

func newSessionCaller(t *testing.T, g *h.Gateway, token string) toolCaller {
	t.Helper()
	session := h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(token)...)
	return func(tool, arguments string) *h.Reply {
		return h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", tool, arguments), session...)
	}
}

func newSingleCaller(_ *testing.T, g *h.Gateway, token string) toolCaller {
	return func(tool, arguments string) *h.Reply { return g.CallTool("db", token, tool, arguments) }
}

func newSessionlessCaller(t *testing.T, g *h.Gateway, token string) toolCaller {
	const meta = `{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	return func(tool, arguments string) *h.Reply {
		params := fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":%s}`, tool, arguments, meta)
		headers := append(h.FormatBearerHeader(token), "MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: "+tool)
		return h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "tools/call", params), headers...)
	}
}

var callerFactories = map[string]func(*testing.T, *h.Gateway, string) toolCaller{
	"session": newSessionCaller, "single": newSingleCaller, "2026-07-28": newSessionlessCaller,
}

// checkLossIsReportedOnce expects one refused call, whose error contains reason, and then a successful one.
func checkLossIsReportedOnce(t *testing.T, call toolCaller, server *h.Server, reason string) {
	t.Helper()
	r := call("echo", `{"text":"must not run"}`)
	isReported := r.ErrorCode() == stateLostCode && strings.Contains(r.Body, stateLostText) && strings.Contains(r.Body, reason)
	if !isReported || r.Error.Get("data", "callStatus").Str() != "not_run" || strings.Contains(server.ReceivedText(), "must not run") {
		t.Errorf("the first call on the new process got %v; expected a loss with the reason %q", r, reason)
	}
	if r := call("echo", `{"text":"later"}`); r.Text() != "later" {
		t.Errorf("the second call on the new process got %v", r)
	}
}

func waitUntilNoProcessRuns(t *testing.T, g *h.Gateway) {
	t.Helper()
	h.WaitUntil(t, "the processes to exit", func() bool { return strings.Contains(g.GetAdmin("/api/status").Body, `"processes":0`) })
}

func killProcess(t *testing.T, pid string) {
	t.Helper()
	number, err := strconv.Atoi(pid)
	if err != nil || number <= 1 {
		t.Fatalf("invalid pid %q", pid)
	}
	if err := syscall.Kill(number, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

func TestLostProcessStateIsReportedOnceAndAudited(t *testing.T) {
	t.Parallel()
	for clientMode, newCaller := range callerFactories {
		t.Run(clientMode, func(t *testing.T) {
			t.Parallel()
			server := h.NewServer(t, h.Stdio)
			g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
			call := newCaller(t, g, "")

			killProcess(t, call("pid", `{}`).Text())
			h.WaitUntil(t, "the gateway to notice the exit", func() bool {
				return !strings.Contains(g.GetAdmin("/metrics").Body, `guardian_upstream_processes{server="db"}`)
			})
			checkLossIsReportedOnce(t, call, server, "it exited")

			g.Kill()
			g.Restart()
			checkLossIsReportedOnce(t, call, server, "the gateway restarted")

			g.WriteConfig("servers: {db: {" + server.Keys + ", idle-timeout: 1s}}")
			if !g.Reload() {
				t.Fatal("the reload failed")
			}
			checkLossIsReportedOnce(t, call, server, "a reload")

			waitUntilNoProcessRuns(t, g)
			checkLossIsReportedOnce(t, call, server, "idle-timeout")

			replacements := slices.DeleteFunc(g.ReadRecords(), func(r audit.Record) bool { return r.Kind != "process" })
			if len(replacements) != 4 || replacements[0].ServerID != "db" || replacements[0].UserID != "anonymous" {
				t.Errorf("expected 4 process records of the server and user, got %+v", replacements)
			}
			g.WaitForRecord("the refused call", func(r audit.Record) bool { return r.ErrorCode == stateLostCode && !r.Forwarded })
		})
	}
}

func TestLostStreamStateIsReportedToTheNextCallAndNotToAList(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.SSE)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
	session := h.OpenSession(t, g.Endpoint("db"))
	call := func(tool, arguments string) *h.Reply {
		return h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", tool, arguments), session...)
	}
	callOfUnusedSession := newSessionCaller(t, g, "")
	call("echo", `{}`)
	g.Restart()
	for _, method := range []string{"ping", "tools/list"} {
		if r := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", method, "{}"), session...); !r.Result.Exists() {
			t.Errorf("%s got %v", method, r)
		}
	}
	checkLossIsReportedOnce(t, call, server, "the gateway restarted")
	if r := callOfUnusedSession("echo", `{"text":"first"}`); r.Text() != "first" {
		t.Errorf("a session that had made no call got %v", r)
	}
}

func TestSessionOnAnotherReplicaReportsStateLoss(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Stdio)
	config := "servers: {db: {" + server.Keys + "}}\nkeys: [" + strings.Repeat("0123456789abcdef", 4) + "]"
	first, second := h.StartGateway(t, config), h.StartGateway(t, config)
	session := h.OpenSession(t, first.Endpoint("db"))
	h.PostMessage(t, first.Endpoint("db"), h.FormatToolCall("1", "echo", `{}`), session...)
	checkLossIsReportedOnce(t, func(tool, arguments string) *h.Reply {
		return h.PostMessage(t, second.Endpoint("db"), h.FormatToolCall("1", tool, arguments), session...)
	}, server, "replicas")
}

func TestAnIdleProcessOfAnotherUserIsEvictedAtTheCap(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+", idle-timeout: 1m}}\nlimits: {processes: 1}\n"+h.FormatAuthConfig(issuer))
	callAsFirstUser := newSessionCaller(t, g, issuer.IssueToken("first"))
	pid := callAsFirstUser("pid", `{}`).Text()
	h.WaitUntil(t, "another user to get a process", func() bool {
		return h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest, h.FormatBearerHeader(issuer.IssueToken("second"))...).Result.Exists()
	})
	if isProcessRunning(pid) {
		t.Error("the idle process still runs")
	}
	// The second user's process has served no call, so it is evicted without delay.
	checkLossIsReportedOnce(t, callAsFirstUser, server, "evicted")
}

func TestAFullProcessPoolIsLoggedAndMeasured(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+", idle-timeout: 10h}}\n"+
		"limits: {processes: 3, processes-per-user: 1}\n"+h.FormatAuthConfig(issuer))
	h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(issuer.IssueToken("bystander"))...)
	token := issuer.IssueToken("user")
	newSessionCaller(t, g, token)("echo", `{}`)
	if r := h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest, h.FormatBearerHeader(token)...); r.ErrorCode() != -31003 {
		t.Errorf("past limits.processes-per-user: %v", r)
	}
	metrics := g.GetAdmin("/metrics").Body
	for _, expected := range []string{
		`guardian_pool_used{pool="processes"} 2`, `guardian_pool_limit{pool="processes"} 3`,
		`guardian_pool_used{pool="sessions"} 2`, `guardian_pool_used{pool="streams"} 0`, `guardian_pool_used{pool="bytes"}`,
		`guardian_upstream_processes{server="db"} 2`,
	} {
		if !strings.Contains(metrics, expected) {
			t.Fatalf("/metrics lacks %s", expected)
		}
	}
	g.WaitForLog(`a call was refused.*server=db.*limits.processes`)
}
