//go:build real

package real_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	trace "go.opentelemetry.io/proto/otlp/trace/v1"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

const allDocuments, callDocuments = `{"match_all":{}}`, `{"term":{"kind":"call"}}`

func waitUntilShipped(t *testing.T, g *harness.Gateway) {
	t.Helper()
	waitForCluster(t, "shipping", func() bool { return audittest.GetMetric(g, "guardian_audit_shipping_lag_records") == 0 })
}

// A callTracker records which numbered calls the server received and which outcomes the clients got.
type callTracker struct {
	t        *testing.T
	g        *harness.Gateway
	url      string
	next     atomic.Int64
	mu       sync.Mutex
	seen     map[string]bool          // received by the server, keyed by the call's params
	answered map[string]chain.Outcome // the outcome that the client received
}

func (l *callTracker) handleCall(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
	l.mu.Lock()
	l.seen[string(m.Params.Raw())] = true
	l.mu.Unlock()
	fmt.Fprint(w, harness.FormatResponse(m, harness.FormatTextResult("mail "+harness.Secret)))
}

// sendCall makes one call, of which every tenth is denied, and reports whether the gateway answered.
func (l *callTracker) sendCall() bool {
	n, tool, expected := l.next.Add(1), "query", chain.Succeeded
	if n%10 == 0 {
		tool, expected = "drop", chain.Denied
	}
	params := fmt.Sprintf(`{"name":%q,"arguments":{"n":%d}}`, tool, n)
	r, err := harness.TryRequest(l.t.Context(), http.MethodPost, l.url, harness.FormatRequest("1", "tools/call", params))
	if err != nil {
		return false
	}
	if (expected == chain.Denied) != (r.ErrorCode() == chain.CodeDenied) || (expected == chain.Succeeded) != r.Result.Exists() {
		l.t.Errorf("%s: %v", params, r)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered[params] = expected
	return true
}

// runPhase completes 10,000 calls and kills the gateway while they run.
func (l *callTracker) runPhase(name string) {
	const calls, clients = 10_000, 8
	var left atomic.Int64
	left.Store(calls)
	times := make([]time.Duration, calls)
	half := make(chan struct{})
	var load sync.WaitGroup
	for range clients {
		load.Go(func() {
			for i := left.Add(-1); i >= 0 && !l.t.Failed(); i = left.Add(-1) {
				if i == calls/2 {
					close(half)
				}
				for deadline := time.Now().Add(harness.DefaultTimeout); times[i] == 0; {
					if start := time.Now(); l.sendCall() {
						times[i] = time.Since(start)
					} else if time.Sleep(20 * time.Millisecond); time.Now().After(deadline) {
						l.t.Error("the gateway did not come back")
						return
					}
				}
			}
		})
	}
	defer load.Wait()
	harness.ReceiveValue(l.t, half)
	l.g.Kill()
	l.g.Restart()
	load.Wait()
	slices.Sort(times)
	l.t.Logf("%s: median %v, 99th percentile %v", name, times[calls/2], times[calls*99/100])
}

func TestEveryCallIsIndexedOnceThroughOutagesAndKills(t *testing.T) {
	c := startOpenSearch(t, "http.max_content_length=1mb") // a batch of a backlog is larger, and gets 413
	l := &callTracker{t: t, seen: map[string]bool{}, answered: map[string]chain.Outcome{}}
	l.g = harness.StartGateway(t, fmt.Sprintf("servers: {db: {url: %q}}\naudit: {segment-size: 4MiB, sync-interval: 200ms, elasticsearch: %s}\n%s",
		harness.StartMockServer(t, l.handleCall), c.formatConfig(), harness.DropRule))
	l.url = l.g.Endpoint("db") + "/message"
	block := func(on bool) {
		c.requestDataStream(http.MethodPut, "/_settings", fmt.Sprintf(`{"index.blocks.read_only_allow_delete":%v}`, on))
	}

	l.runPhase("search server up")
	c.process.Stop()
	l.runPhase("search server stopped")
	l.g.WaitForLog("audit records wait on disk")
	c.startProcess()
	l.runPhase("search server starting")
	c.waitUntilReady()
	waitUntilShipped(t, l.g)
	block(true)
	l.runPhase("search server answering 429")
	l.g.WaitForLog("HTTP 429")
	block(false)
	l.runPhase("search server catching up")
	waitUntilShipped(t, l.g)

	indexed, unknown := map[string]chain.Outcome{}, 0
	for _, source := range c.searchDocuments(callDocuments) {
		var r struct {
			ParamsSummary string
			Outcome       chain.Outcome
		}
		if err := json.Unmarshal(source, &r); err != nil || indexed[r.ParamsSummary] != "" {
			t.Fatalf("a second document, or %v: %s", err, source)
		}
		if indexed[r.ParamsSummary] = r.Outcome; r.Outcome == chain.Unknown {
			unknown++
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for params := range l.seen {
		if indexed[params] == "" {
			t.Fatalf("the server saw %s, which is not in the index", params)
		}
	}
	for params, expected := range l.answered {
		if indexed[params] != expected {
			t.Fatalf("%s ended in %s, and the index says %q", params, expected, indexed[params])
		}
	}
	r, records := l.g.Run("", "audit", "verify"), len(l.g.ReadRecords())
	if r.Code != 0 || c.countDocuments(allDocuments) != records || len(l.answered) != 50_000 || audittest.GetMetric(l.g, "guardian_audit_set_aside") != 0 {
		t.Errorf("%d calls, %d records, %d documents; verify says %+v", len(l.answered), records, c.countDocuments(allDocuments), r)
	}
	t.Logf("%d calls answered, %d seen by the server, %d documents, %d of them unknown", len(l.answered), len(l.seen), len(indexed), unknown)
}

func TestIndexedDocumentContent(t *testing.T) {
	c := getOrStartCluster(t)
	server, collector := harness.NewServer(t, harness.Streamable), audittest.NewCollector(t, "http/protobuf")
	g := harness.StartGateway(t, fmt.Sprintf("servers: {db: {url: %q}, traced: {%s}}\naudit: {elasticsearch: %s}\n%s",
		audittest.StartEchoServer(t), server.Keys, c.formatConfig(), harness.DropRule), collector.Env...)
	harness.PostMessage(t, g.Endpoint("traced")+"/message", harness.FormatToolCall("1", "echo", "{}"), "Traceparent: "+audittest.Traceparent, "X-User-Id: alice")
	odd := strings.Repeat("中\x00", 20_000)
	harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatToolCall("1", odd, `{"a.b":1,"a":{"b":`+harness.EncodeJSON(odd)+`},"":1e300}`), "X-Session-Id: \xff")
	calls := 2 + audittest.SendSecret(t, g)
	waitUntilShipped(t, g)
	metrics, check := g.GetAdmin("/metrics").Body, g.Run("", "check")
	g.Stop()

	t.Run("one trace ID from the client to the index", func(t *testing.T) {
		inbound, _ := collector.FindSpan(t, "tools/call echo", trace.Span_SPAN_KIND_SERVER)
		found := c.searchDocuments(fmt.Sprintf(`{"bool":{"filter":[{"term":{"trace.id":%q}},{"term":{"span.id":%q}},{"term":{"user.id":"alice"}},
			{"term":{"event.outcome":"success"}},{"term":{"clientAddress":"127.0.0.0/8"}},{"range":{"@timestamp":{"gte":"now-1h"}}}]}}`, audittest.TraceID, inbound))
		if len(found) != 1 || !strings.Contains(server.ReceivedText(), "Traceparent: 00-"+audittest.TraceID) {
			t.Errorf("%d documents, and the server saw\n%s", len(found), server.ReceivedText())
		}
	})
	t.Run("no caller gets a record rejected", func(t *testing.T) {
		if n := c.countDocuments(allDocuments); n != calls {
			t.Errorf("%d documents of %d calls", n, calls)
		}
	})
	t.Run("a planted secret is nowhere", func(t *testing.T) {
		for place, text := range map[string]string{
			"documents": fmt.Sprintf("%s", c.searchDocuments(allDocuments)), "spans": collector.Text(),
			"log": g.Log(), "metrics": metrics, "files": audittest.ReadLogFiles(t, g),
		} {
			if text == "" || audittest.ContainsSecret(text) {
				t.Errorf("%s: empty or leaking, at %d bytes", place, len(text))
			}
		}
	})
	t.Run("check reaches the cluster", func(t *testing.T) {
		if check.Code != 0 || !strings.Contains(strings.ToLower(check.Stdout), "elasticsearch") {
			t.Errorf("%+v", check)
		}
	})
	t.Run("a record that the mapping rejects is set aside", func(t *testing.T) { testDeadLetters(t, c.withNewDataStream(t)) })
	t.Run("a repeat after a rollover is stored once", func(t *testing.T) { testRollover(t, c.withNewDataStream(t)) })
}

func testRollover(t *testing.T, c *searchCluster) {
	g := harness.StartGateway(t, fmt.Sprintf("servers: {db: {url: %q}}\naudit: {elasticsearch: %s}", audittest.StartEchoServer(t), c.formatConfig()))
	g.CallTool("db", "", "before", "{}")
	g.Stop()
	c.requestDataStream(http.MethodPost, "/_rollover", "")
	c.requestDataStream(http.MethodPost, "/_refresh", "")
	if err := os.Remove(filepath.Join(g.DataDir(), "audit", "state", "elasticsearch-checkpoint.json")); err != nil {
		t.Fatal(err)
	}
	g.Restart()
	g.CallTool("db", "", "after", "{}")
	waitUntilShipped(t, g)
	if n := c.countDocuments(callDocuments); n != 2 {
		t.Errorf("%d documents of 2 calls", n)
	}
}

func testDeadLetters(t *testing.T, c *searchCluster) {
	g := harness.StartGateway(t, fmt.Sprintf("servers: {db: {url: %q}}\naudit: {elasticsearch: %s}", audittest.StartEchoServer(t), c.formatConfig()))
	theirs := strings.Replace(g.Run("", "audit", "template").Stdout, `"tool": { "type": "keyword", "ignore_above": 1024 }`, `"tool": { "type": "long" }`, 1)
	if r, err := c.tryRequest(t.Context(), http.MethodPut, "/_index_template/"+c.stream, theirs); err != nil || r.Status != http.StatusOK {
		t.Fatal(r, err)
	}
	for _, tool := range []string{"1", "not a number", "3"} {
		g.CallTool("db", "", tool, "{}")
	}
	waitUntilShipped(t, g)
	if aside := audittest.GetMetric(g, "guardian_audit_set_aside"); aside != 1 || c.countDocuments(allDocuments) != 2 || !strings.Contains(audittest.ReadLogFiles(t, g), "parsing_exception") {
		t.Errorf("%v set aside, %d documents", aside, c.countDocuments(allDocuments))
	}
}

// writeBacklog writes records unshipped audit records to dir.
func writeBacklog(t *testing.T, dir string, records int) {
	cfg, err := config.Parse(filepath.Join(dir, "guardian.yaml"), []byte("guardian: {data-dir: data, keys: "+backlogKey+"}"))
	if err != nil {
		t.Fatal(err)
	}
	logger := slog.New(slog.DiscardHandler)
	log, err := store.Open(cfg, []string{backlogKey}, logger, export.NewShipperFactory(cfg.Audit, io.Discard, logger))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	redactor, err := dlp.New(cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	stage := audit.NewStage(log, cfg, redactor)
	for n := range records {
		if err := stage.Finish(&chain.Call{
			Started: time.Now(), Server: "db", User: chain.NewAnonymousUser(), Method: "tools/call", Tool: "query", Outcome: chain.Succeeded,
			Trace: chain.Trace{ID: fmt.Sprintf("%032x", n)}, Scan: chain.ScanResult{Params: fmt.Sprintf(`{"n":%d}`, n), Result: `{"content":[]}`},
		}); err != nil {
			t.Fatal(err)
		}
		if n%10_000 == 0 {
			log.RunMaintenance() // at sync-interval alone, a faster machine would write larger segments
		}
	}
}

const backlogKey = "a-key-for-the-backlog-of-this-test"

func TestABacklogOfAMillionRecordsDrainsInConstantMemory(t *testing.T) {
	const records = 1_000_000
	// The backlog has about 540 MiB. The limit leaves room for garbage and for the build of one segment's index.
	const maxPeakMiB = 200
	c, dir := startOpenSearch(t), t.TempDir()
	writeBacklog(t, dir, records)
	started := time.Now()
	g := harness.StartGatewayIn(t, dir, fmt.Sprintf("keys: %s\nservers: {db: {url: %q}}\naudit: {elasticsearch: %s}",
		backlogKey, audittest.StartEchoServer(t), strings.Replace(c.formatConfig(), "{", "{keep-shipped: 100MiB, ", 1)))
	var peak [10]float64 // peak resident MiB in each tenth of the backlog
	for tenth := range peak {
		waitForCluster(t, "the next tenth of the backlog", func() bool {
			peak[tenth] = max(peak[tenth], audittest.GetMetric(g, "process_resident_memory_bytes")/(1<<20))
			return audittest.GetMetric(g, "guardian_audit_shipping_lag_records") <= float64(records-(tenth+1)*records/10)
		})
	}
	t.Logf("drained in %v, with %.0f MiB resident", time.Since(started).Round(time.Second), peak)
	if peakMiB := slices.Max(peak[:]); peakMiB > maxPeakMiB {
		t.Errorf("peak resident memory is %.0f MiB, expected at most %d MiB", peakMiB, maxPeakMiB)
	}
	waitForCluster(t, "shipped segments to be deleted", func() bool { return g.Run("", "audit", "search", "--kind", "prune").Stdout != "" })
	if n, r := c.countDocuments(callDocuments), g.Run("", "audit", "verify"); n != records || r.Code != 0 {
		t.Errorf("%d documents; verify says %+v", n, r)
	}
}
