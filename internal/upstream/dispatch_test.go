package upstream

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

func TestUnreadEventQueueOverflowsAndReleasesMemory(t *testing.T) {
	const limit = 10 * eventOverhead
	for key, limits := range map[string]config.Limits{
		"message-size":    {MessageSize: limit, InFlight: 100 * limit},
		"bytes-in-flight": {MessageSize: 100 * limit, InFlight: limit},
	} {
		resources := NewResources(limits, "test", slog.Default())
		queue := resources.newEventQueue(t.Context(), chain.NewAnonymousUser(), overflowEnd, func() {})
		for range 1000 {
			queue.pushEvent(Event{})
		}
		if used := resources.Bytes.Used(); used > limit+eventOverhead {
			t.Errorf("%s: it holds %d bytes", key, used)
		}
		queue.endWithError(io.EOF)
		var err error
		for err == nil {
			_, err = queue.Next()
		}
		queue.Close()
		if !errors.As(err, new(*chain.Refusal)) || !strings.Contains(err.Error(), key) || resources.Bytes.Used() != 0 {
			t.Errorf("%s: it ended with %v, and holds %d bytes", key, err, resources.Bytes.Used())
		}
	}
}

func TestSessionIDContainsBoundedHandshake(t *testing.T) {
	for padding, expected := range map[int]string{
		1:    `{"protocolVersion":"2025-06-18","capabilities":{"x":"y"},"clientInfo":{"name":"c","version":"2"}}`,
		5000: `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"unknown","version":"0"}}`,
	} {
		params, _ := rawjson.Parse([]byte(`{"protocolVersion":"2025-06-18","capabilities":{"x": "`+strings.Repeat("y", padding)+
			`"},"clientInfo":{"name":"c","version":"2","icons":[]}}`), rawjson.Limits{})
		if got := extractHandshake(newSessionID(params)); string(got) != expected {
			t.Errorf("got %s", got)
		}
	}
}

func TestStripRootsCoversEveryField(t *testing.T) {
	for text, expected := range map[string]string{
		`{"id":1,"method":"initialize","params":{"capabilities":{"roots":{},"sampling":{}}}}`:                     `{"id":1,"method":"initialize","params":{"capabilities":{"sampling":{}}}}`,
		`{"id":1,"method":"m","params":{"_meta":{"io.modelcontextprotocol/clientCapabilities":{"roots":{}}}}}`:    `{"id":1,"method":"m","params":{"_meta":{"io.modelcontextprotocol/clientCapabilities":{}}}}`,
		`{"id":1,"method":"m","params":{"inputResponses":{"a":{"Roots":[{"uri":"file:///"}]},"b":{"action":1}}}}`: `{"id":1,"method":"m","params":{"inputResponses":{"b":{"action":1}}}}`,
		`{"id":0,"result":{"roots":[{"uri":"file:///"}]}}`:                                                        "",
		`{"method":"notifications/roots/list_changed"}`:                                                           "",
	} {
		m, _ := jsonrpc.Parse([]byte(text), rawjson.Limits{})
		if kept := stripRoots(m); kept != (expected != "") || kept && string(m.Bytes()) != expected {
			t.Errorf("%s became %s, kept: %v", text, m.Bytes(), kept)
		}
	}
}

func TestInitializeAndClientMetaDeclareCapabilities(t *testing.T) {
	s := &Server{Resources: &Resources{Capabilities: `{"sampling":{}}`}}
	stateless := jsonrpc.NewRequest([]byte("1"), "tools/list", nil)
	if err := s.addClientMeta(stateless); err != nil {
		t.Fatal(err)
	}
	for _, m := range []*jsonrpc.Message{s.newInitializeRequest(), stateless} {
		if !strings.Contains(string(m.Bytes()), `apabilities":{"sampling":{}}`) {
			t.Errorf("got %s", m.Bytes())
		}
	}
}
