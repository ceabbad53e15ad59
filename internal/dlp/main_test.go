package dlp

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

var testKeys = seal.Keys{strings.Repeat("k", seal.MinKeyLength)}

func loadStage(global, server string) (*Stage, error) {
	cfg, err := config.Parse("guardian.yaml", []byte("guardian:\n  data-dir: .\n  dlp: {"+global+"}\n  servers:\n"+
		"    db: {url: 'http://127.0.0.1:1/mcp', dlp: {"+server+"}}\n    other: {url: 'http://127.0.0.1:1/mcp'}\n"))
	if err != nil {
		return nil, err
	}
	return New(cfg, testKeys)
}

// newStage returns a stage with the servers db and other. Its settings are YAML in flow style.
func newStage(t testing.TB, global, server string) *Stage {
	t.Helper()
	s, err := loadStage(global, server)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// testReporter is what the helpers need of a test or a property.
type testReporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parseMessage(t testReporter, text string) *jsonrpc.Message { return parseBytes(t, []byte(text)) }

func parseBytes(t testReporter, text []byte) *jsonrpc.Message {
	msg, err := jsonrpc.Parse(text, rawjson.Limits{})
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return msg
}

func newToolCall(tool string, roles ...string) *chain.Call {
	return &chain.Call{Server: "db", User: &chain.User{Key: "ann", Roles: roles}, Method: "tools/call", Tool: tool}
}

// runReply returns a message as the client gets it.
func runReply(t testReporter, s *Stage, call *chain.Call, message string) string {
	t.Helper()
	msg := parseMessage(t, message)
	if err := s.Reply(context.Background(), call, msg); err != nil {
		t.Fatalf("%s: %v", message, err)
	}
	if !json.Valid(msg.Bytes()) {
		t.Fatalf("%s became invalid JSON: %s", message, msg.Bytes())
	}
	return string(msg.Bytes())
}

func quoteJSON(text string) string { return string(rawjson.Quote(text)) }

func formatTextResult(text string) string {
	return `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":` + quoteJSON(text) + `}]}}`
}

// redactReplyText returns the text of a tool's result as the client gets it.
func redactReplyText(t testReporter, s *Stage, call *chain.Call, text string) string {
	t.Helper()
	for block := range parseMessage(t, runReply(t, s, call, formatTextResult(text))).Result.Get("content").Elements() {
		return block.Get("text").Str()
	}
	return ""
}

func redactThroughStream(t testReporter, s *Stage, text string) string {
	t.Helper()
	var out bytes.Buffer
	if err := s.RedactStream(&out, strings.NewReader(text), Stream{}); err != nil {
		t.Fatalf("%v", err)
	}
	return out.String()
}

// In a sample, «» marks what is redacted.
func parseSample(sample string) (text, redacted string) {
	for i, part := range strings.Split(strings.ReplaceAll(sample, "»", "«"), "«") {
		if text += part; i%2 == 1 {
			part = Marker
		}
		redacted += part
	}
	return text, redacted
}
