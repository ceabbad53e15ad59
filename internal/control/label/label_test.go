package label

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/state"
)

func TestOnlyRepliesWithDataAddLabels(t *testing.T) {
	const data, both = `{"id":1,"result":{"content":[]}}`, "confidential untrusted"
	newCall := func(method, tool string) *chain.Call {
		return &chain.Call{Message: jsonrpc.NewRequest([]byte("1"), method, nil), Method: method, Tool: tool}
	}
	resumed, denied, quoted := newCall("ping", ""), newCall("tools/call", "fetch"), newCall("tools/call", "other")
	resumed.Resumed, denied.Refusal = true, chain.NewDenial("rule", "no")
	quoted.Refusal = &chain.Refusal{Code: chain.CodeUpstream}
	chain.BeginWrite(chain.TrackDelivery(t.Context(), quoted))

	cfg := &config.Config{DataDir: config.Path(t.TempDir()), Servers: map[string]*config.Server{"db": {ServerControls: config.ServerControls{
		Labels: []config.Label{"confidential"}, ToolLabels: map[config.Glob][]config.Label{"fetch*": {"untrusted"}},
	}}}}
	cfg.Labels.Window = time.Hour
	store, err := state.Open(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	for name, c := range map[string]struct {
		call              *chain.Call
		message, expected string
	}{
		"a tool's result":                    {newCall("tools/call", "other"), data, "confidential"},
		"a labelled tool's error":            {newCall("tools/call", "fetch_url"), `{"id":1,"error":{}}`, both},
		"progress":                           {newCall("tools/call", "fetch"), `{"method":"notifications/progress"}`, both},
		"a resource":                         {newCall("resources/read", ""), data, "confidential"},
		"a method that is not known":         {newCall("vendor/peek", ""), data, "confidential"},
		"a task's result":                    {newCall("tasks/result", ""), data, both},
		"a task notification":                {newCall("subscriptions/listen", ""), `{"method":"notifications/tasks"}`, both},
		"a result without a request":         {&chain.Call{}, data, both},
		"a result on a resumed ping stream":  {resumed, data, both},
		"a log message":                      {&chain.Call{}, `{"method":"notifications/message","params":{"level":"info"}}`, both},
		"a server request":                   {&chain.Call{}, `{"id":1,"method":"sampling/createMessage"}`, both},
		"an error page that a refusal shows": {quoted, `{"id":1,"error":{}}`, "confidential"},
		"a handshake":                        {newCall("initialize", ""), data, ""},
		"a list":                             {newCall("tools/list", ""), data, ""},
		"a list without a request":           {&chain.Call{}, `{"id":1,"result":{"tools":[]}}`, ""},
		"a keep-alive comment":               {&chain.Call{}, `{"method":"notifications/message","params":{"data":"ping"}}`, ""},
		"a list_changed notification":        {&chain.Call{}, `{"method":"notifications/tools/list_changed"}`, ""},
		"a denial":                           {denied, `{"id":1,"error":{}}`, ""},
	} {
		msg, _ := jsonrpc.Parse([]byte(c.message), rawjson.Limits{})
		c.call.Server, c.call.User = "db", &chain.User{Key: name}
		err := New(cfg, store, nil).Reply(t.Context(), c.call, msg)
		if labels, _ := store.GetLabels(t.Context(), name); err != nil || strings.Join(labels, " ") != c.expected {
			t.Errorf("%s gave %v, %v; expected %q", name, labels, err, c.expected)
		}
	}
}
