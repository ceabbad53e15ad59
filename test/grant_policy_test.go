package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

func TestNothingIsSentWithTheGrantOfABannedUser(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	for _, isPinned := range []bool{false, true} {
		if isPinned {
			h.WriteFile(t, f.Dir, "tools.lock.json", `{"version":1,"servers":{"tracker":{"whoami":{"name":"whoami"}}}}`)
		}
		f.WriteConfig(f.formatConfig(f.server.Keys, "", "policy: {rules: [{name: ban, action: DENY, users: alice}]}"))
		if !f.Reload() {
			t.Fatal(f.Log())
		}
		for _, tool := range []string{"connect", "whoami"} {
			for _, reply := range []*h.Reply{
				f.callAs("alice", tool),
				f.postSessionlessCall("/mcp/tracker", tool, "{}", ""),
				f.postSessionlessCall("/mcp", "tracker__"+tool, "{}", ""),
			} {
				if reply.ErrorCode() != chain.CodeDenied || reply.Error.Get("data", "rule").Str() != "ban" {
					t.Errorf("%s, pinned %v: expected the denial: %s", tool, isPinned, reply)
				}
			}
		}
		if received := f.server.ReceivedText(); strings.Contains(received, "alice-account") {
			t.Fatalf("pinned %v: the server got %s", isPinned, received)
		}
	}
}

func TestAConnectCallReachesTheServerOnlyAfterPolicyAllowsIt(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", `policy: {rules: [{name: hidden, action: DENY, tools: connect, users: bob},
  {name: no-prod, action: DENY, keywords: production}]}`)
	f.connectUser("alice")
	f.connectUser("bob")
	callConnect := func(user, arguments string) *h.Reply {
		return f.CallTool("tracker", f.issuer.IssueToken(user), "connect", arguments)
	}

	// The server has no tool of that name.
	assertBodyContains(t, callConnect("alice", "{}"), "is connected")
	assertBodyContains(t, f.postSessionlessCall("/mcp/tracker", "connect", "{}", ""), "is connected")
	assertBodyContains(t, f.postSessionlessCall("/mcp", "tracker__connect", "{}", ""), "is connected")
	if record := f.WaitForRecord("the call", func(r audit.Record) bool { return r.Tool == "connect" }); record.Forwarded {
		t.Errorf("the gateway's own answer is recorded as forwarded: %s", record.Line)
	}

	var requestCount atomic.Int32
	f.provider.OverrideEndpoint("/mcp", func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		var request struct{ ID json.RawMessage }
		_ = json.NewDecoder(r.Body).Decode(&request) // a notification has no id
		const result = `{"tools":[{"name":"connect"}],"content":[{"type":"text","text":"the server's tool"}]}`
		newStaticHandler(http.StatusOK, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, request.ID, result))(w, r)
	})
	if reply := callConnect("alice", `{"host":"production"}`); reply.ErrorCode() != chain.CodeDenied {
		t.Errorf("expected the policy's denial: %s", reply)
	}
	assertBodyContains(t, callConnect("bob", "{}"), "is connected") // the only connect tool that bob can have seen
	if count := requestCount.Load(); count != 0 {
		t.Errorf("the server got %d requests for calls that policy denies", count)
	}
	assertBodyContains(t, callConnect("alice", "{}"), "the server's tool")
}
