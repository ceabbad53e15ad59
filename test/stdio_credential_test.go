package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	h "mcp-guardian/test/harness"
)

func waitForProcessExit(t *testing.T, pid string) {
	t.Helper()
	number, err := strconv.Atoi(pid)
	if err != nil {
		t.Fatal(err)
	}
	h.WaitUntil(t, "the exit of process "+pid, func() bool {
		process, err := os.FindProcess(number)
		return err != nil || process.Signal(syscall.Signal(0)) != nil
	})
}

func TestAProcessServesOnlyTheTokenThatItWasStartedWith(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"session", "user"} {
		t.Run(isolation, func(t *testing.T) {
			issuer, server := h.NewIssuer(t), h.NewServer(t, h.Stdio)
			g := h.StartGateway(t, fmt.Sprintf("%s\nservers: {files: {%s, isolation: %s, "+
				"credential: {type: user-token, from-header: X-Files-Token, env: %s}}}",
				h.FormatAuthConfig(issuer), server.Keys, isolation, h.TokenVariable))
			callTool := func(user, token, tool, arguments string) *h.Reply {
				return h.PostMessage(t, g.Endpoint("files")+"/message", h.FormatToolCall("1", tool, arguments),
					"Authorization: Bearer "+issuer.IssueToken(user), "X-Files-Token: "+token)
			}
			getProcessID := func(user, token string) string {
				t.Helper()
				pid := callTool(user, token, "pid", "{}").Text()
				server.WaitForReceivedText(t, "process "+pid+" has "+token+"\n")
				return pid
			}
			first := getProcessID("alice", "planted-first-value")
			if getProcessID("bob", "planted-first-value") == first || getProcessID("alice", "planted-first-value") != first {
				t.Error("each user must have a process of their own")
			}
			assertBodyContains(t, callTool("alice", "", "pid", "{}"), "in the header X-Files-Token")
			assertBodyContains(t, callTool("alice", "planted-first-value", "env", `{"text":"`+h.TokenVariable+`"}`),
				"contained your token for it, so it was withheld")

			// A running call finishes before its process is replaced.
			replies := make(chan *h.Reply, 2)
			go func() { replies <- callTool("alice", "planted-first-value", "wait", `{"text":"slow"}`) }()
			server.WaitForReceivedText(t, "waiting: slow")
			changed := make(chan *h.Reply, 1)
			go func() { changed <- callTool("alice", "planted-second-value", "pid", "{}") }()
			getProcessID("bob", "planted-first-value")
			server.ReleaseCalls("slow")
			if reply := h.ReceiveValue(t, replies); reply.IsError() {
				t.Errorf("the running call failed: %s", reply)
			}
			if reply := h.ReceiveValue(t, changed); isolation == "session" {
				assertBodyContains(t, reply, fmt.Sprint(chain.CodeStateLost), "its credential was refreshed, changed or revoked")
			}
			getProcessID("alice", "planted-second-value")
			waitForProcessExit(t, first)

			if g.WaitForLog("running with"); strings.Contains(g.Log()+h.ReadAllFiles(t, g.DataDir()), "planted") {
				t.Errorf("a token is in the log or the data-dir:\n%s", g.Log())
			}
			if check := g.Run("", "check"); check.Code != 0 || !strings.Contains(check.Stdout, "only with a user's token") {
				t.Errorf("check: %+v", check)
			}
		})
	}
}

func TestAProcessGetsItsUsersGrantAndEndsWithIt(t *testing.T) {
	t.Parallel()
	f, server := newGrantFixture(t, h.Streamable), h.NewServer(t, h.Stdio)
	f.Gateway = h.StartGateway(t, f.formatConfig(server.Keys, fmt.Sprintf("issuer: %s, env: %s", f.provider.URL, h.TokenVariable), ""))
	session := h.ConnectClient(t, h.Sessions, f.Endpoint("tracker"), f.issuer.IssueToken("alice"), nil)
	f.expectLink(f.callAs("alice", "pid"), "You have not connected")
	if server.ReceivedText() != "" {
		t.Error("a process started without a grant")
	}
	f.connectUser("alice")
	pid, err := h.CallTool(t.Context(), session, "pid", "{}")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(server.ReceivedText(), "process "+pid+" has ")
	token, _, _ := strings.Cut(rest, "\n")
	if account, _ := f.provider.FindAccount(token); account != "alice-account" {
		t.Errorf("the process has the token %q", token)
	}
	if text, err := h.CallTool(t.Context(), session, "env", `{"text":"`+h.TokenVariable+`"}`); text != h.Marker {
		t.Error(text, err)
	}
	f.runGrantsCommand("revoke", "--user", "alice")
	waitForProcessExit(t, pid)
	if strings.Contains(f.Log(), "planted") {
		t.Errorf("a token is in the log:\n%s", f.Log())
	}
}

func TestAnUnsafeOrIncompleteStdioCredentialIsRefused(t *testing.T) {
	t.Parallel()
	const userToken = "type: user-token, from-header: X-Token, env: TOKEN"
	for keys, expected := range map[string]string{
		"command: [x], isolation: shared, credential: {" + userToken + "}":  "isolation: shared cannot be used with the per-user",
		"command: [x], env: {TOKEN: y}, credential: {" + userToken + "}":    "both env and credential set TOKEN",
		"url: https://tracker.example/mcp, credential: {" + userToken + "}": "env applies only to a server with a command",
		"command: [x], credential: {type: oauth, env: TOKEN}":               "oauth needs issuer",
		"url: http://tracker.example/mcp, credential: {type: oauth}":        "uses plain HTTP",
	} {
		text := "guardian: {auth: {oidc: {issuer: https://login.example, audience: a}}, servers: {s: {" + keys + "}}}"
		if _, err := config.Parse(filepath.Join(t.TempDir(), "guardian.yaml"), []byte(text)); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: got %v, expected %q", keys, err, expected)
		}
	}
}
