package test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestShutdownLetsCallsFinishUntilTheDeadline(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Stdio)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\nlimits: {drain-timeout: 3s}")
	results := map[string]chan string{"quick": make(chan string, 1), "endless": make(chan string, 1)}
	for name, result := range results {
		session := h.ConnectClient(t, h.Legacy, g.Endpoint("db"), "", nil)
		go func() { result <- fmt.Sprint(h.CallTool(t.Context(), session, "wait", `{"text":"`+name+`"}`)) }()
		server.WaitForReceivedText(t, "waiting: "+name)
	}
	g.Signal(syscall.SIGTERM)
	h.WaitUntil(t, "readiness to fail", func() bool { return g.GetAdmin("/ready").Status == http.StatusServiceUnavailable })
	if r := g.CallTool("db", "", "echo", `{}`); r.Status != http.StatusServiceUnavailable {
		t.Errorf("a new call got %v", r)
	}
	server.ReleaseCalls("quick")
	if got := h.ReceiveValue(t, results["quick"]); got != "released quick<nil>" {
		t.Errorf("the quick call got %s", got)
	}
	if code := g.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	for name, expected := range map[string]string{"quick": "success", "endless": "shutdown"} {
		g.WaitForRecord(name, func(r audit.Record) bool {
			return strings.Contains(r.ParamsSummary, name) && string(r.Outcome) == expected
		})
	}
}

func TestSlowClientsTimeOutWithoutBlockingOthers(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Stdio).Keys+"}}\nlimits: {client-timeout: 3s}")
	start := func(length int, body string) {
		conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "POST /mcp/db/message HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", length, body)
	}
	big := h.FormatToolCall("1", "big", `{"size":20000000}`)
	start(len(big), big) // this client never reads the response
	g.WaitForRecord("the unread reply", func(r audit.Record) bool { return r.Tool == "big" })
	start(16<<20, `{"jsonrpc"`) // this client never completes the body
	if r := g.CallTool("db", "", "echo", `{"text":"hi"}`); r.Text() != "hi" {
		t.Errorf("a call through the same process got %v", r)
	}
	g.WaitForRecord("the stalled request", func(r audit.Record) bool { return r.Outcome == "invalid" })
	h.WaitUntil(t, "their bytes to be released", func() bool { return strings.Contains(g.GetAdmin("/api/status").Body, `"bytesInFlight":0,`) })
}

func TestPerUserAndGlobalLimitsAreEnforced(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\n"+h.FormatAuthConfig(issuer)+`
limits: {sessions: 3, sessions-per-user: 2, request-size: 1MiB, message-size: 1MiB, bytes-in-flight-per-user: 1MiB,
  memory-timeout: 50ms}`)
	var statuses []int
	for _, user := range []string{"ana", "ana", "ana", "bo", "bo"} {
		statuses = append(statuses, h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "", h.FormatBearerHeader(issuer.IssueToken(user))...).Status)
	}
	if fmt.Sprint(statuses) != "[200 200 429 200 429]" {
		t.Errorf("streams got %v", statuses)
	}

	padding := strings.Repeat(" ", 700<<10)
	for range 2 { // one fills the user's limit, and one takes the overdraft
		h.OpenStream(t, http.MethodPost, g.Endpoint("db"), padding+h.FormatRequest("1", "tools/call", `{"name":"wait","arguments":{"text":"x"},"_meta":{"progressToken":1}}`),
			h.OpenSession(t, g.Endpoint("db"), h.FormatBearerHeader(issuer.IssueToken("ana"))...)...).NextMessage()
	}
	for user, expected := range map[string]int{"ana": -31003, "bo": 0} {
		if r := g.CallTool("db", issuer.IssueToken(user), "echo", padding+`{}`); r.ErrorCode() != expected {
			t.Errorf("%s got %v", user, r)
		}
	}
}

func formatDenyRule(word string) string {
	return "policy: {rules: [{name: no-" + word + ", action: DENY, keywords: " + word + "}]}"
}

func TestReloadsUnderLoadFailNoRequest(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult(h.Secret)))
	})
	config := func(i int) string {
		return fmt.Sprintf("servers: {db: {url: %s, headers: {X-Round: %d}}}\n%s", url, i/2, formatDenyRule(fmt.Sprint("word", i)))
	}
	g := h.StartGateway(t, config(0))
	var (
		load  sync.WaitGroup
		done  atomic.Bool
		calls atomic.Int64
	)
	for _, endpoint := range []string{g.Endpoint("db"), g.Endpoint("db") + "/message"} {
		load.Go(func() {
			for !done.Load() && calls.Add(1) < 1_000_000 {
				if r, err := h.TryRequest(t.Context(), http.MethodPost, endpoint, h.FormatToolCall("1", "x", `{}`)); err != nil || r.Text() != h.Marker {
					t.Errorf("got %v, %v", r, err)
					return
				}
			}
		})
	}
	const reloads = 200
	for i := 1; i <= reloads && !t.Failed(); i++ {
		if g.WriteConfig(config(i)); !g.Reload() {
			t.Errorf("reload %d failed", i)
		}
	}
	done.Store(true)
	load.Wait()
	if r := g.CallTool("db", "", fmt.Sprint("word", reloads), `{}`); r.ErrorCode() != -32602 || calls.Load() < reloads {
		t.Errorf("after %d calls the last rule gave %v", calls.Load(), r)
	}
}

func TestConfigMapSwapReloadsAndInvalidFileIsRejected(t *testing.T) {
	t.Parallel()
	servers := "servers: {db: {" + h.NewServer(t, h.Streamable).Keys + "}}\n"
	g := h.StartGateway(t, servers)
	link := func(target, name string) {
		path := filepath.Join(g.Dir, name)
		if err := errors.Join(os.Symlink(target, path+".new"), os.Rename(path+".new", path)); err != nil {
			t.Fatal(err)
		}
	}
	denied := func(word string) bool {
		return g.CallTool("db", "", "echo", `{"text":"`+word+`"}`).ErrorCode() == -32602
	}
	for _, word := range []string{"one", "two"} {
		h.WriteFile(t, g.Dir, ".."+word+"/guardian.yaml", h.FormatConfig(servers+formatDenyRule(word)))
		if link(".."+word, "..data"); word == "one" {
			link("..data/guardian.yaml", "guardian.yaml")
		}
		h.WaitUntil(t, "the rule about "+word, func() bool { return denied(word) })
	}
	g.WriteConfig(servers + "policy: {rule: []}")
	g.WaitForLog(`level=ERROR msg="reload failed.*guardian.yaml:3: unknown key`)
	if status := g.GetAdmin("/api/status").Body; !denied("two") || denied("one") || !strings.Contains(status, "reload failed") {
		t.Errorf("the last good policy is not in force, or the status hides the failure: %s", status)
	}
	g.WaitForRecord("the failed reload", func(r audit.Record) bool { return r.Kind == audit.KindReload && r.Outcome == "failed" })
	g.WriteConfig(servers + "limits: {nesting: 50}")
	g.WaitForLog(`until a restart" settings=limits`)
}

func TestReloadClosesOnlyStreamsOfDeniedUsers(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Stdio)
	config := func(keys string) string {
		return "servers: {db: {" + server.Keys + keys + "}}\n" + h.FormatAuthConfig(issuer) + "\n"
	}
	g := h.StartGateway(t, config(""))
	banned := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "", h.FormatBearerHeader(issuer.IssueToken("bo"))...)
	banned.Next()
	session, result := h.ConnectClient(t, h.Legacy, g.Endpoint("db"), issuer.IssueToken("ana"), nil), make(chan string, 1)
	before, _ := h.CallTool(t.Context(), session, "pid", `{}`)
	go func() { result <- fmt.Sprint(h.CallTool(t.Context(), session, "wait", `{"text":"x"}`)) }()
	server.WaitForReceivedText(t, "waiting: x")

	if g.WriteConfig(config(", idle-timeout: 1h") + "policy: {rules: [{name: ban, action: DENY, users: bo}]}"); !g.Reload() {
		t.Fatal("the reload failed")
	}
	if e := banned.Next(); e != nil {
		t.Errorf("the banned user's stream goes on with %+v", e)
	}
	server.ReleaseCalls("x")
	if got := h.ReceiveValue(t, result); got != "released x<nil>" {
		t.Errorf("the call in flight got %s", got)
	}
	h.WaitUntil(t, "the old server's process to end", func() bool { return !isProcessRunning(before) })
	if _, err := h.CallTool(t.Context(), session, "pid", `{}`); !strings.Contains(fmt.Sprint(err), stateLostText) {
		t.Errorf("the first call after the reload got %v", err)
	}
	if after, err := h.CallTool(t.Context(), session, "pid", `{}`); err != nil || after == before {
		t.Errorf("the session did not move to the changed server: %s, %v", after, err)
	}
}

func TestReloadClosesStreamsWithUnauthorizedTokens(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.Streamable)
	config := func(keys string) string {
		return "servers: {db: {" + server.Keys + keys + "}}\n" + h.FormatAuthConfig(issuer)
	}
	g := h.StartGateway(t, config(""))
	open := func(claims h.Claims) (*h.Stream, func()) {
		auth := h.FormatBearerHeader(issuer.IssueTokenWithClaims(claims))
		stream := h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "", auth...)
		endpoint := g.URL + stream.Next().Data
		return stream, func() { h.PostMessage(t, endpoint, h.InitializeRequest, auth...) }
	}
	both := []string{h.Audience, "db"}
	noScope, _ := open(h.Claims{"aud": both})
	otherAudience, _ := open(h.Claims{"scope": "query"})
	suited, greet := open(h.Claims{"aud": both, "scope": "query"})

	if g.WriteConfig(config(", audience: db, required-scopes: query")); !g.Reload() {
		t.Fatal("the reload failed")
	}
	if a, b := noScope.Next(), otherAudience.Next(); a != nil || b != nil {
		t.Errorf("streams go on with %+v and %+v", a, b)
	}
	if greet(); suited.NextMessage().IsError() {
		t.Error("the stream with a suitable token does not work")
	}
}
