package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	h "mcp-guardian/test/harness"
)

// isProcessRunning reports whether process pid exists and is not a zombie.
func isProcessRunning(pid string) bool {
	n, err := strconv.Atoi(pid)
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && syscall.Kill(n, 0) == nil && !strings.Contains(string(stat), ") Z")
}

func TestProcessesStartOnDemandAndAreNeverShared(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+", idle-timeout: 10h}}\nlimits: {processes: 3, processes-per-user: 2}\n"+h.FormatAuthConfig(issuer), "ES_API_KEY=hidden")
	if !strings.Contains(g.GetAdmin("/api/status").Body, `"processes":0`) {
		t.Error("a process was started before any call")
	}
	ana, bo := issuer.IssueToken("ana"), issuer.IssueToken("bo")
	pid := func(token string) string { return g.CallTool("db", token, "pid", `{}`).Text() }
	if first := pid(ana); first != pid(ana) || first == "" {
		t.Error("one user's single calls do not share a process")
	}
	session := h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(ana)...)
	own := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "pid", `{}`), session...).Text()
	if r := h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest, h.FormatBearerHeader(ana)...); r.ErrorCode() != -31003 {
		t.Errorf("past the user's cap: %v", r)
	}
	if pids := map[string]bool{"": true, own: true, pid(ana): true, pid(bo): true}; len(pids) != 4 {
		t.Errorf("processes are shared: %v", pids)
	}
	if r := g.CallTool("db", issuer.IssueToken("cy"), "pid", `{}`); r.ErrorCode() != -31003 {
		t.Errorf("past the overall cap: %v", r)
	}
	if secret, path := g.CallTool("db", bo, "env", `{"text":"ES_API_KEY"}`), g.CallTool("db", bo, "env", `{"text":"PATH"}`); secret.Text() != "" || path.Text() == "" {
		t.Errorf("the environment has %v and %v", secret, path)
	}
	h.DoRequest(t, http.MethodDelete, g.Endpoint("db"), "", session...)
	h.WaitUntil(t, "the process of a deleted session to make room", func() bool { return pid(issuer.IssueToken("cy")) != "" && !isProcessRunning(own) })
	g.WaitForLog(`started for \[REDACTED`)
}

func TestIdleProcessIsEvictedUnlessItHasAListener(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Stdio).Keys+", idle-timeout: 1m}}\nlimits: {processes: 2}")
	pid := func(session []string) string {
		return h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "pid", `{}`), session...).Text()
	}
	listened := h.OpenSession(t, g.Endpoint("db"))
	h.OpenStream(t, http.MethodGet, g.Endpoint("db"), "", listened...)
	kept, abandoned := pid(listened), pid(h.OpenSession(t, g.Endpoint("db")))
	h.WaitUntil(t, "a third session to be admitted", func() bool { return h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest).Result.Exists() })
	if !isProcessRunning(kept) || isProcessRunning(abandoned) {
		t.Error("the wrong process made room")
	}
}

func TestSessionSurvivesProcessExit(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+", idle-timeout: 500ms}}")
	session := h.ConnectClient(t, h.Sessions, g.Endpoint("db"), "", nil)
	call := func(tool string) (string, error) { return h.CallTool(t.Context(), session, tool, `{"text":"x"}`) }

	idle, _ := call("pid")
	h.WaitUntil(t, "the idle process to end", func() bool { return !isProcessRunning(idle) })
	if _, err := call("echo"); !strings.Contains(fmt.Sprint(err), stateLostText) {
		t.Errorf("the first call after idle-timeout got %v", err)
	}
	bystander := make(chan error, 1)
	go func() { _, err := call("wait"); bystander <- err }()
	server.WaitForReceivedText(t, "waiting: x")
	_, err := call("crash")
	for _, err := range []error{err, h.ReceiveValue(t, bystander)} {
		if !strings.Contains(fmt.Sprint(err), "exit status 3") {
			t.Errorf("a call in flight at the crash got %v", err)
		}
	}
	if _, err := call("echo"); !strings.Contains(fmt.Sprint(err), stateLostText) {
		t.Errorf("the first call after the crash got %v", err)
	}
	if got, err := call("echo"); got != "x" || strings.Count(server.ReceivedText(), `"crash"`) != 1 {
		t.Errorf("after the crash: %q, %v; the server saw\n%s", got, err, server.ReceivedText())
	}
}

func TestClientsThatShareAProcessKeepTheirIDsAndProgress(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
	streams := map[string]*h.Stream{}
	for _, name := range []string{"a", "b"} {
		streams[name] = h.OpenStream(t, http.MethodPost, g.Endpoint("db"), h.FormatRequest("1", "tools/call", `{"name":"wait","arguments":{"text":"`+name+`"},
			"_meta":{"progressToken":7,"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}`),
			"MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: wait")
		if e := streams[name].NextMessage(); string(e.Params.Get("progressToken").Raw()) != "7" {
			t.Errorf("%s got %s", name, e.Data)
		}
	}
	for name, stream := range streams {
		server.ReleaseCalls(name)
		if e := stream.NextMessage(); string(e.ID.Raw()) != "1" || !strings.Contains(e.Data, "released "+name) {
			t.Errorf("%s got %s", name, e.Data)
		}
	}
}

func TestShutdownTerminatesAllChildProcesses(t *testing.T) {
	t.Parallel()
	// It ignores both the end of its input and SIGTERM, and so does its child.
	const stubborn = `trap '' TERM; sleep 100 & echo $! $$ > pids; echo not json; read line; echo '{"jsonrpc":"2.0","id":"hello","result":{}}'; wait`
	for name, stop := range map[string]func(*h.Gateway){"SIGTERM": func(g *h.Gateway) { g.Stop() }, "SIGKILL": (*h.Gateway).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := h.StartGateway(t, "servers: {db: {command: [sh, -c, "+h.EncodeJSON(stubborn)+"]}}")
			if r := h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest); !r.Result.Exists() {
				t.Fatalf("got %v", r)
			}
			data, _ := os.ReadFile(filepath.Join(g.Dir, "pids"))
			pids := strings.Fields(string(data))
			if len(pids) != 2 || !isProcessRunning(pids[0]) || !isProcessRunning(pids[1]) {
				t.Fatalf("the processes %v are not running", pids)
			}
			stop(g)
			h.WaitUntil(t, "the processes to end", func() bool { return !isProcessRunning(pids[0]) && !isProcessRunning(pids[1]) })
		})
	}
}

func TestCancelledHandshakeTerminatesTheProcess(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {command: [sh, -c, 'cat > /dev/null']}}\nlimits: {keep-alive: 10ms}")
	h.OpenStream(t, http.MethodPost, g.Endpoint("db"), h.InitializeRequest).Close()
	h.WaitUntil(t, "the process to end", func() bool { return strings.Contains(g.GetAdmin("/api/status").Body, `"processes":0`) })
}

func TestOversizedLinesAreNotLogged(t *testing.T) {
	t.Parallel()
	const noisy = `read line; printf '%0200000dx\n' 0; printf '%0200000dx\n' 0 >&2; echo '{"jsonrpc":"2.0","id":"hello","result":{}}'; read line`
	g := h.StartGateway(t, "servers: {db: {command: [sh, -c, "+h.EncodeJSON(noisy)+"]}}")
	if r := h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest); !r.Result.Exists() {
		t.Errorf("got %v", r)
	}
	g.WaitForLog(`(?s)an overlong line.*an overlong line`)
}
