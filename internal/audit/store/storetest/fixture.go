// Package storetest opens audit logs in temporary directories, for the tests of the audit packages.
package storetest

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

// Key is the signing key of a new Fixture.
const Key = "a key for tests, and for nothing else"

// A Fixture is a log and its stage. Maintenance runs only when the test calls Log.RunMaintenance.
type Fixture struct {
	Log      *store.Log
	t        testing.TB
	DataDir  string
	Keys     seal.Keys
	settings string
	Stdout   io.Writer
	Messages LockedBuffer
	Stage    chain.Interceptor
}

// NewFixture returns an unopened fixture. settings holds members of the audit section in YAML flow style.
func NewFixture(t testing.TB, settings string) *Fixture {
	return &Fixture{t: t, DataDir: t.TempDir(), Keys: seal.Keys{Key}, settings: settings, Stdout: io.Discard}
}

// OpenFixture returns an opened NewFixture.
func OpenFixture(t testing.TB, settings string) *Fixture { return NewFixture(t, settings).Open() }

// ParseConfig returns the fixture's configuration.
func (f *Fixture) ParseConfig() *config.Config {
	f.t.Helper()
	cfg, err := config.Parse("guardian.yaml", fmt.Appendf(nil, `
guardian:
  data-dir: %q
  servers:
    db: {url: "http://127.0.0.1:1/mcp"}
    arguments: {url: "http://127.0.0.1:1/mcp", capture: arguments}
    results: {url: "http://127.0.0.1:1/mcp", capture: results}
    none: {url: "http://127.0.0.1:1/mcp", capture: NONE}
  audit: {sync-interval: 24h, replica: one, %s}`, f.DataDir, f.settings))
	AssertNoError(f.t, err)
	return cfg
}

// TryOpen returns the result of store.Open, without changing the fixture.
func (f *Fixture) TryOpen() (*store.Log, error) {
	cfg, logger := f.ParseConfig(), slog.New(slog.NewTextHandler(&f.Messages, nil))
	return store.Open(cfg, f.Keys, logger, export.NewShipperFactory(cfg.Audit, f.Stdout, logger))
}

// Open opens the log until the end of the test, and returns f.
func (f *Fixture) Open() *Fixture {
	f.t.Helper()
	l, err := f.TryOpen()
	AssertNoError(f.t, err)
	f.t.Cleanup(func() { l.Close() })
	f.Log, f.Stage = l, audit.NewStage(l, f.ParseConfig(), nopRedactor{})
	return f
}

type nopRedactor struct{}

func (nopRedactor) RedactText(text string) string { return text }

func (nopRedactor) RedactSecrets(text string) string { return text }

// NewCall returns an anonymous call to the server db with a JSON-RPC message.
func NewCall(t testing.TB, message string) *chain.Call {
	msg, err := jsonrpc.Parse([]byte(message), rawjson.Limits{})
	AssertNoError(t, err)
	return &chain.Call{
		Started: time.Now(), Server: "db", Routed: true, User: chain.NewAnonymousUser(), ClientAddr: "127.0.0.1",
		Message: msg, Method: msg.Method, Tool: msg.Params.Get("name").Str(),
		Trace: chain.Trace{ID: "4bf92f3577b34da6a3ce929d0e0e4736", SpanID: "00f067aa0ba902b7"},
		Scan:  chain.ScanResult{Params: string(msg.Params.Raw())},
	}
}

// NewToolCall returns a NewCall of tool.
func NewToolCall(t testing.TB, tool string) *chain.Call {
	return NewCall(t, `{"id":1,"method":"tools/call","params":{"name":"`+tool+`"}}`)
}

// ForwardCall passes call through the stage's Request, and marks it as forwarded.
func (f *Fixture) ForwardCall(call *chain.Call) *chain.Call {
	f.t.Helper()
	AssertNoError(f.t, f.Stage.Request(f.t.Context(), call))
	call.Forwarded = time.Now()
	return call
}

// FinishCall sets the outcome of call, and returns the result of the stage's Finish.
func (f *Fixture) FinishCall(call *chain.Call, outcome chain.Outcome) error {
	call.Outcome = outcome
	return f.Stage.Finish(call)
}

// CallTools records a successful call of each of tools.
func (f *Fixture) CallTools(tools ...string) {
	f.t.Helper()
	for _, tool := range tools {
		AssertNoError(f.t, f.FinishCall(f.ForwardCall(NewToolCall(f.t, tool)), chain.Succeeded))
	}
}

// NewToolNames returns the names t1 to tn.
func NewToolNames(n int) (tools []string) {
	for i := range n {
		tools = append(tools, fmt.Sprint("t", i+1))
	}
	return tools
}

// ReadRecords returns all records of the log.
func (f *Fixture) ReadRecords() (records []*audit.Record) {
	f.t.Helper()
	for r, err := range query.SearchRecords(query.Filter{}, f.DataDir) {
		AssertNoError(f.t, err)
		records = append(records, r)
	}
	return records
}

// SummarizeRecords joins "tool:outcome" of each call and the kind of each other record.
func SummarizeRecords(records []*audit.Record) string {
	var words []string
	for _, r := range records {
		if r.Kind == audit.KindCall {
			words = append(words, r.Tool+":"+string(r.Outcome))
		} else {
			words = append(words, string(r.Kind))
		}
	}
	return strings.Join(words, " ")
}

// VerifyLog returns the result of query.Verify for the whole log.
func (f *Fixture) VerifyLog() *query.VerifyResult {
	f.t.Helper()
	v, err := query.VerifyLog(f.Keys, 0, f.DataDir)
	AssertNoError(f.t, err)
	return v
}

// AssertRecords compares SummarizeRecords of the log with expected, and verifies the hash chain.
func (f *Fixture) AssertRecords(expected string) {
	f.t.Helper()
	AssertEqual(f.t, SummarizeRecords(f.ReadRecords()), expected)
	if v := f.VerifyLog(); v.Break != nil {
		f.t.Fatalf("the chain is broken: %+v", v.Break)
	}
}

// ListSegments returns the log's segments, the oldest first.
func (f *Fixture) ListSegments() []store.Segment {
	segments, err := store.ListSegments(f.GetLogDir())
	AssertNoError(f.t, err)
	return segments
}

// RewriteFirstSegment replaces the lines of the first segment by the result of change. Lines include the newline.
func (f *Fixture) RewriteFirstSegment(change func(lines []string) []string) {
	path := f.ListSegments()[0].Path(f.GetLogDir())
	data, err := os.ReadFile(path)
	AssertNoError(f.t, err)
	lines := strings.SplitAfter(string(data), "\n")
	AssertNoError(f.t, os.WriteFile(path, []byte(strings.Join(change(lines[:len(lines)-1]), "")), 0o600))
}

// FillSegments records a call and runs maintenance for each of tools. With segment-size 1, each gets its own
// segment.
func (f *Fixture) FillSegments(tools ...string) {
	for _, tool := range tools {
		f.CallTools(tool)
		f.Log.RunMaintenance()
	}
}

// BackdateSegments sets the modification time of segments to 48 hours ago.
func (f *Fixture) BackdateSegments(segments ...store.Segment) {
	old := time.Now().Add(-48 * time.Hour)
	for _, s := range segments {
		AssertNoError(f.t, os.Chtimes(s.Path(f.GetLogDir()), old, old))
	}
}

// NewDetailedCall returns a call with a verified user, a policy decision and DLP findings.
func NewDetailedCall(t testing.TB) *chain.Call {
	call := NewCall(t, `{"id":1,"method":"tools/call","params":{"name":"query_db","arguments":{"sql":"SELECT * FROM users WHERE id = 12345 LIMIT 10"}}}`)
	call.Session, call.Protocol, call.ReplySize = "session-001", "2025-11-25", 1024
	call.User = &chain.User{ID: "alice", Issuer: "https://login.example.com", Subject: "u-1", ClientID: "ide", Roles: []string{"analyst"}}
	call.Decision = chain.Decision{Revision: "3f9a12c4d5e6", Replay: `{"keywords":[]}`}
	call.Scan.Changed, call.Scan.Reply = true, []chain.Finding{{Detector: "email", Count: 2}}
	call.Scan.Result = `{"content":[{"type":"text","text":"[` + strings.Repeat(`{\"id\":1,\"email\":\"[REDACTED_BY_GUARDIAN]\"},`, 4)
	return call
}

// NewClosedFixture returns a closed log with five records.
func NewClosedFixture(t *testing.T) *Fixture {
	f := OpenFixture(t, "")
	f.CallTools(NewToolNames(5)...)
	AssertNoError(t, f.Log.Close())
	return f
}

// SummarizeResult formats the verified range or the first break of v.
func SummarizeResult(v *query.VerifyResult) string {
	if v.Break == nil {
		return fmt.Sprintf("intact %d-%d", v.First, v.Last)
	}
	return fmt.Sprintf("%s %d at line %d", v.Break.Problem, v.Break.Seq, v.Break.Line)
}

// GetLogDir returns the directory that holds the segments.
func (f *Fixture) GetLogDir() string { return filepath.Join(f.DataDir, "audit") }
