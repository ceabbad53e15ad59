package test

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	h "mcp-guardian/test/harness"
)

// smallMemoryLimits also raises policy-timeout: under -race, concurrent decisions on 900 KiB can exceed the default of 1s.
const smallMemoryLimits = "limits: {request-size: 1MiB, message-size: 2MiB, bytes-in-flight: 8MiB, bytes-in-flight-per-user: 4MiB, " +
	"policy-timeout: 30s}"

func getBytesInFlight(g *h.Gateway) int {
	status, _ := rawjson.Parse([]byte(g.GetAdmin("/api/status").Body), rawjson.Limits{})
	size, _ := strconv.Atoi(string(status.Get("bytesInFlight").Raw()))
	return size
}

func buildArray(element string, count int) string {
	return "[" + strings.Repeat(element+",", count-1) + element + "]"
}

// startCalls starts count tool calls in parallel, each of which must get a result.
func startCalls(t *testing.T, g *h.Gateway, count int, token, tool, arguments string) *sync.WaitGroup {
	var calls sync.WaitGroup
	for range count {
		calls.Go(func() {
			reply, err := h.TryRequest(t.Context(), http.MethodPost, g.Endpoint("db")+"/message", h.FormatToolCall("1", tool, arguments), h.FormatBearerHeader(token)...)
			if err != nil || !reply.Result.Exists() {
				t.Errorf("%s got %v, %v", tool, reply, err)
			}
		})
	}
	return &calls
}

// runBlockedLoad fills one user's budget with calls whose replies the server leaves
// incomplete. Another user's call must succeed meanwhile, and every call afterwards.
func runBlockedLoad(t *testing.T, policy, arguments, result string) {
	issuer, unblocked := h.NewIssuer(t), make(chan struct{})
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		if m.Params.Get("name").EqualsString("echo") {
			fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult("hi")))
			return
		}
		fmt.Fprint(w, h.FormatResponse(m, result))
		w.(http.Flusher).Flush()
		<-unblocked
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\n"+h.FormatAuthConfig(issuer)+"\n"+smallMemoryLimits+"\n"+policy)
	calls := startCalls(t, g, 16, issuer.IssueToken("ana"), "load", arguments)
	h.WaitUntil(t, "the budget to fill", func() bool { return getBytesInFlight(g) > 3<<20 || t.Failed() })
	if reply := g.CallTool("db", issuer.IssueToken("bo"), "echo", `{}`); reply.Text() != "hi" {
		t.Errorf("the bystander got %v", reply)
	}
	close(unblocked)
	calls.Wait()
	h.WaitUntil(t, "the memory to be released", func() bool { return getBytesInFlight(g) == 0 })
}

func TestRepliesWaitForMemory(t *testing.T) {
	t.Parallel()
	runBlockedLoad(t, "", `{}`, h.FormatTextResult(strings.Repeat("word ", 300_000)))
}

func TestRequestsWaitForMemory(t *testing.T) {
	t.Parallel()
	row := `{"id":1,"note":"` + strings.Repeat("word ", 100) + `"}`
	runBlockedLoad(t, `policy: {rules: [{name: no-negative-ids, action: DENY, tools: load, arguments: {path: rows.id, below: 0}}]}`,
		`{"rows":`+buildArray(row, 1800)+`}`, `{}`)
}

func TestLargeRepliesOnASharedConnectionWaitForMemory(t *testing.T) {
	t.Parallel()
	for _, kind := range []h.ServerKind{h.Stdio, h.SSE} {
		g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, kind).Keys+"}}\n"+
			"limits: {request-size: 1MiB, message-size: 1MiB, bytes-in-flight: 1MiB}")
		startCalls(t, g, 8, "", "big", `{"size":900000}`).Wait()
		h.WaitUntil(t, "the memory to be released", func() bool { return getBytesInFlight(g) == 0 })
	}
}

func TestRequestWithoutMemoryIsRefusedBeforeItIsSent(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}\n"+
		"limits: {request-size: 1MiB, message-size: 1MiB, bytes-in-flight: 1MiB, memory-timeout: 50ms}")
	padding := strings.Repeat(" ", 700<<10)
	calls := startCalls(t, g, 1, "", "wait", padding+`{"text":"first"}`)
	server.WaitForReceivedText(t, "waiting: first")
	reply := g.CallTool("db", "", "echo", padding+`{"text":"second"}`)
	if reply.ErrorCode() != -31003 || !reply.Error.Get("data", "callStatus").EqualsString("not_run") || strings.Contains(server.ReceivedText(), "second") {
		t.Errorf("got %v", reply)
	}
	server.ReleaseCalls("first")
	calls.Wait()
}

func TestUnreadArgumentsAreNotConverted(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, `{}`))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\n"+
		`policy: {rules: [{name: no-payroll, action: DENY, tools: insert, arguments: {path: table, equals: payroll}}]}`)
	getAllocationCount := func() float64 {
		match := regexp.MustCompile(`\ngo_memstats_mallocs_total (\S+)`).FindStringSubmatch(g.GetAdmin("/metrics").Body)
		count, _ := strconv.ParseFloat(match[1], 64)
		return count
	}
	const rowCount = 50_000
	rows := buildArray(`{"id":1}`, rowCount)
	before := getAllocationCount()
	for arguments, expectedCode := range map[string]int{`"table":"orders"`: 0, `"table":"payroll"`: -32602, `"TABLE":"x"`: -32602} {
		if reply := g.CallTool("db", "", "insert", `{`+arguments+`,"rows":`+rows+`}`); reply.ErrorCode() != expectedCode {
			t.Errorf("%s got %v", arguments, reply)
		}
	}
	if count := getAllocationCount() - before; count > 3*rowCount {
		t.Errorf("3 calls of %d rows made %.0f allocations", rowCount, count)
	}
}

func TestIndexAndEditsAreCounted(t *testing.T) {
	t.Parallel()
	const count, indexEntrySize, editSize = 1_000_000, 12, 12
	for name, c := range map[string]struct {
		result      string
		derivedSize int
	}{
		"index": {`{"rows":` + buildArray("12345678901234", count) + `}`, count * indexEntrySize},
		"edits": {h.FormatTextResult(strings.Repeat("192.168.100.200 ", count)), count * editSize},
	} {
		url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
			fmt.Fprint(w, h.FormatResponse(m, c.result))
		})
		g := h.StartGateway(t, "servers: {db: {url: "+url+"}}")
		unread := h.OpenStream(t, http.MethodPost, g.Endpoint("db")+"/message", h.FormatToolCall("1", "select", `{}`))
		if size := getBytesInFlight(g); size < len(c.result)+c.derivedSize {
			t.Errorf("%s: %d bytes are counted for a reply of %d", name, size, len(c.result))
		}
		unread.Close()
		h.WaitUntil(t, "the memory to be released", func() bool { return getBytesInFlight(g) == 0 })
	}
}

func TestDisconnectedCallsReleaseTheirMemory(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {db: {"+server.Keys+"}}")
	session := h.OpenSession(t, g.Endpoint("db"))
	const padding = 1 << 20
	for id := range 4 {
		params := `{"name":"wait","arguments":{"text":"x"` + strings.Repeat(" ", padding) + `},"_meta":{"progressToken":1}}`
		stream := h.OpenStream(t, http.MethodPost, g.Endpoint("db"), h.FormatRequest(strconv.Itoa(id), "tools/call", params), session...)
		stream.NextMessage()
		stream.Close()
	}
	h.WaitUntil(t, "the requests to be released", func() bool { return getBytesInFlight(g) < padding })
	if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("0", "ping", `{}`), session...); reply.ErrorCode() != -32600 {
		t.Errorf("the id of an abandoned call was accepted again: %v", reply)
	}
}

func TestDisconnectCancelsTheScan(t *testing.T) {
	t.Parallel()
	element := `"` + base64.StdEncoding.EncodeToString([]byte("mail ann@example.com")) + `"`
	result := `{"rows":` + buildArray(element, 1_000_000) + `}`
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, result))
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}")
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	go func() {
		_, _ = h.TryRequest(ctx, http.MethodPost, g.Endpoint("db")+"/message", h.FormatToolCall("1", "select", `{}`))
	}()
	h.WaitUntil(t, "the scan to start", func() bool {
		profile, err := gzip.NewReader(strings.NewReader(g.GetAdmin("/api/debug/goroutine").Body))
		if err != nil {
			t.Fatal(err)
		}
		stacks, _ := io.ReadAll(profile)
		return strings.Contains(string(stacks), "scanBlob")
	})
	disconnect()
	record := g.WaitForRecord("the call", func(r audit.Record) bool { return r.Tool == "select" })
	if record.Outcome != "disconnected" {
		t.Errorf("the outcome is %q, so the scan ran to its end", record.Outcome)
	}
	h.WaitUntil(t, "the memory to be released", func() bool { return getBytesInFlight(g) == 0 })
}
