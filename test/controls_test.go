package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// runInEachClientMode runs test once for each mode of the official client.
func runInEachClientMode(t *testing.T, test func(*testing.T, h.ClientMode)) {
	t.Parallel()
	for _, clientMode := range []h.ClientMode{h.Legacy, h.Sessions, h.Stateless} {
		t.Run(string(clientMode), func(t *testing.T) {
			t.Parallel()
			test(t, clientMode)
		})
	}
}

// A toolReply is a tool's text, or the message of the error with this code.
type toolReply struct {
	code int64
	text string
}

// connectToolCaller connects to endpoint and returns a function that calls its tools.
func connectToolCaller(t *testing.T, clientMode h.ClientMode, endpoint, token string) func(tool, arguments string) toolReply {
	session := h.ConnectClient(t, clientMode, endpoint, token, (&matrixCase{T: t, serverMessages: make(chan string, 64)}).newClientOptions())
	return func(tool, arguments string) toolReply {
		text, err := h.CallTool(t.Context(), session, tool, arguments)
		if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok {
			return toolReply{refusal.Code, refusal.Message}
		} else if err != nil {
			return toolReply{1, err.Error()}
		}
		return toolReply{0, text}
	}
}

func newToolReply(r *h.Reply) toolReply {
	return toolReply{int64(r.ErrorCode()), r.Text() + r.Error.Get("message").Str()}
}

func (a toolReply) assertResult(t *testing.T, code int64, text string) {
	t.Helper()
	if a.code != code || !strings.Contains(a.text, text) {
		t.Fatalf("got %+v, expected %d and %q", a, code, text)
	}
}

// getPendingApprovalID returns the approval request id from an approval-pending error.
func (a toolReply) getPendingApprovalID(t *testing.T) string {
	t.Helper()
	a.assertResult(t, chain.CodePending, "Repeat it unchanged")
	return regexp.MustCompile(`as request (\w+)`).FindStringSubmatch(a.text)[1]
}

const approvalRule = `{name: four-eyes, description: "Someone must look", action: APPROVE, tools: [echo, elicit]}`

func approveRequest(t *testing.T, g *h.Gateway, token, id string) *h.Reply {
	t.Helper()
	return h.PostMessage(t, g.AdminURL+"/api/approvals/"+id+"/approve", "", h.FormatBearerHeader(token)...)
}

func waitForApprovalRequest(t *testing.T, g *h.Gateway) (id string) {
	t.Helper()
	h.WaitUntil(t, "a request for approval", func() bool {
		match := regexp.MustCompile(`"id":"(\w+)","status":"pending"`).FindStringSubmatch(g.GetAdmin("/api/approvals").Body)
		if match != nil {
			id = match[1]
		}
		return match != nil
	})
	return id
}

func TestApprovalAuthorizesOneCallOnce(t *testing.T) {
	issuer := h.NewIssuer(t)
	runInEachClientMode(t, func(t *testing.T, clientMode h.ClientMode) {
		server := h.NewServer(t, h.Streamable)
		g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\n%s\napprovals: {roles: approver, wait: 1ms}\npolicy: {rules: [%s]}", server.Keys, h.FormatAuthConfig(issuer), approvalRule))
		aliceToken, bob := issuer.IssueToken("alice", "approver"), issuer.IssueToken("bob", "approver")
		alice := connectToolCaller(t, clientMode, g.Endpoint("db"), aliceToken)

		id := alice("echo", `{"text":"pay","size":1}`).getPendingApprovalID(t)
		if again := alice("echo", `{ "size":1, "text":"p\u0061y" }`).getPendingApprovalID(t); again != id {
			t.Errorf("a repeat made the request %s beside %s", again, id)
		}
		for who, token := range map[string]string{"the caller": aliceToken, "someone without the role": issuer.IssueToken("carol")} {
			if r := approveRequest(t, g, token, id); r.Status != http.StatusForbidden {
				t.Errorf("%s got %v", who, r)
			}
		}
		if r := approveRequest(t, g, bob, id); r.Status != http.StatusOK {
			t.Fatal(r)
		}
		other := alice("echo", `{"text":"pay","size":2}`).getPendingApprovalID(t)
		newToolReply(g.CallTool("db", bob, "echo", `{"text":"pay","size":1}`)).getPendingApprovalID(t)
		if strings.Contains(server.ReceivedText(), "pay") {
			t.Fatal("something ran before the approved call was repeated")
		}
		alice("echo", `{"text":"pay","size":1}`).assertResult(t, 0, "pay")
		if next := alice("echo", `{"text":"pay","size":1}`).getPendingApprovalID(t); next == id {
			t.Error("a used request came back")
		}

		if r := g.Run("", "approvals", "deny", other, "-m", "Too much.", "--url", g.AdminURL); r.Code != 0 {
			t.Fatalf("%+v", r)
		}
		alice("echo", `{"text":"pay","size":2}`).assertResult(t, chain.CodeDenied, "Too much.")
		if r := g.Run("", "approvals", "approve", other, "--url", g.AdminURL); r.Code != 1 || !strings.Contains(r.Stderr, "admin-token has denied it") {
			t.Errorf("approving a denied request: %+v", r)
		}

		// From 2026-07-28 on, this takes two requests.
		approveRequest(t, g, bob, alice("elicit", `{}`).getPendingApprovalID(t))
		alice("elicit", `{}`).assertResult(t, 0, "question")
		alice("elicit", `{}`).getPendingApprovalID(t)

		g.WaitForRecord("the wait", func(r audit.Record) bool { return r.ApprovalID == id && r.Outcome == chain.Pending && !r.Forwarded })
		g.WaitForRecord("the decision", func(r audit.Record) bool {
			return r.Method == "approve" && r.UserID == "bob" && strings.Contains(r.Detail, id)
		})
		g.WaitForRecord("the run", func(r audit.Record) bool {
			return r.ApprovalID == id && r.Approver == "bob" && r.Forwarded && r.PolicyRule == "four-eyes"
		})
	})
}

func TestCallsPendingApproval(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\npolicy: {rules: [%s]}", server.Keys, approvalRule))
	call := func(ctx context.Context, text string) <-chan *h.Reply {
		reply := make(chan *h.Reply, 1)
		go func() {
			r, _ := h.TryRequest(ctx, http.MethodPost, g.Endpoint("db")+"/message", h.FormatToolCall("1", "echo", `{"text":"`+text+`"}`))
			reply <- r
		}()
		return reply
	}

	t.Run("one that is approved in time runs without a repeat", func(t *testing.T) {
		reply := call(t.Context(), "held")
		approveRequest(t, g, g.AdminToken(), waitForApprovalRequest(t, g))
		newToolReply(h.ReceiveValue(t, reply)).assertResult(t, 0, "held")
	})
	t.Run("one whose client has left does not run", func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		call(ctx, "left")
		id := waitForApprovalRequest(t, g)
		leave()
		g.WaitForRecord("the call", func(r audit.Record) bool { return r.ApprovalID == id && r.Outcome == chain.Disconnected })
		if approveRequest(t, g, g.AdminToken(), id); strings.Contains(server.ReceivedText(), "left") {
			t.Error("it ran")
		}
		newToolReply(h.ReceiveValue(t, call(t.Context(), "left"))).assertResult(t, 0, "left")
	})
	t.Run("one is decided again after a reload", func(t *testing.T) {
		reply := call(t.Context(), "revoked")
		id := waitForApprovalRequest(t, g)
		g.WriteConfig(fmt.Sprintf("servers: {db: {%s}}\npolicy: {rules: [%s, {name: new, action: DENY, keywords: revoked}]}", server.Keys, approvalRule))
		g.Reload()
		approveRequest(t, g, g.AdminToken(), id)
		newToolReply(h.ReceiveValue(t, reply)).getPendingApprovalID(t)
		newToolReply(h.ReceiveValue(t, call(t.Context(), "revoked"))).assertResult(t, chain.CodeDenied, "new")
	})
	t.Run("one is told to come back at shutdown", func(t *testing.T) {
		reply := call(t.Context(), "late")
		waitForApprovalRequest(t, g)
		g.Stop()
		newToolReply(h.ReceiveValue(t, reply)).getPendingApprovalID(t)
	})
}

// countConcurrentSuccesses makes n calls concurrently and returns how many succeeded.
func countConcurrentSuccesses(t *testing.T, n int, url, body string, headers ...string) int {
	succeeded := make(chan struct{}, n)
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			if r, err := h.TryRequest(t.Context(), http.MethodPost, url, body, headers...); err != nil {
				t.Error(err)
			} else if r.Result.Exists() {
				succeeded <- struct{}{}
			}
		})
	}
	calls.Wait()
	return len(succeeded)
}

func TestApproverAuthorizationAndLimits(t *testing.T) {
	t.Parallel()
	issuer, server, posts := h.NewIssuer(t), h.NewServer(t, h.Streamable), make(chan string, 16)
	stalling := h.StartHTTPServer(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- string(body)
		<-r.Context().Done()
	})
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {db: {%s}}
		%s
		admin: {listen: "127.0.0.1:0", roles: operator}
		dlp: {clear-roles: officer}
		approvals: {roles: approver, wait: 1ms, open-per-user: 2, max-size: 64KiB, webhook: {url: %s}}
		policy: {rules: [%s]}`, server.Keys, h.FormatAuthConfig(issuer), stalling, approvalRule))
	alice, bob := issuer.IssueToken("alice"), issuer.IssueToken("bob", "approver")
	arguments := `{"text":"` + h.Secret + ` \u001b[2J` + strings.Repeat(" word", 10_000) + ` the end"}`
	id := newToolReply(g.CallTool("db", alice, "echo", arguments)).getPendingApprovalID(t)

	if post := h.ReceiveValue(t, posts); !strings.Contains(post, id) || !strings.Contains(post, `"userId":"alice"`) || strings.Contains(post, "word") {
		t.Errorf("the webhook got %.500s", post)
	}
	for _, c := range [][2]string{{bob, h.Marker}, {issuer.IssueToken("dora", "approver", "officer"), h.Secret}, {issuer.IssueToken("olga", "operator"), `"canDecide":false`}} {
		if r := h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/approvals", "", h.FormatBearerHeader(c[0])...); !strings.Contains(r.Body, c[1]) || !strings.Contains(r.Body, "the end") {
			t.Errorf("got %v, expected %s", r, c[1])
		}
	}
	if r := g.Run("", "approvals", "list", "--url", g.AdminURL); !strings.Contains(r.Stdout, "the end") || strings.Contains(r.Stdout, "\x1b") || strings.Contains(r.Stdout, h.Secret) {
		t.Errorf("list shows %.500q, %s", r.Stdout, r.Stderr)
	}
	if r := approveRequest(t, g, issuer.IssueToken("olga", "operator"), id); r.Status != http.StatusForbidden {
		t.Errorf("an admin who is no approver got %v", r)
	}
	if r := h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/audit", "", h.FormatBearerHeader(bob)...); r.Status != http.StatusForbidden {
		t.Errorf("an approver who is no admin got %v", r)
	}

	newToolReply(g.CallTool("db", bob, "echo", `{"text":"`+strings.Repeat("x", 64<<10)+`"}`)).assertResult(t, chain.CodeLimit, "approvals.max-size")
	newToolReply(g.CallTool("db", alice, "echo", `{"text":"second"}`)).getPendingApprovalID(t)
	newToolReply(g.CallTool("db", alice, "echo", `{"text":"third"}`)).assertResult(t, chain.CodeLimit, "approvals.open-per-user")
	newToolReply(g.CallTool("db", bob, "echo", `{"text":"third"}`)).getPendingApprovalID(t)

	approveRequest(t, g, bob, id)
	if n := countConcurrentSuccesses(t, 20, g.Endpoint("db")+"/message", h.FormatToolCall("1", "echo", arguments), h.FormatBearerHeader(alice)...); n != 1 {
		t.Errorf("one approval ran %d calls", n)
	}
}

func TestAnApprovalExpires(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\napprovals: {wait: 1ms, expiry: 1s}\npolicy: {rules: [%s]}", h.NewServer(t, h.Streamable).Keys, approvalRule))
	h.WaitUntil(t, "an approval in time", func() bool {
		return approveRequest(t, g, g.AdminToken(), newToolReply(g.CallTool("db", "", "echo", `{}`)).getPendingApprovalID(t)).Status == http.StatusOK
	})
	h.WaitUntil(t, "it to expire", func() bool { return strings.TrimSpace(g.GetAdmin("/api/approvals").Body) == "[]" })
	newToolReply(g.CallTool("db", "", "echo", `{}`)).getPendingApprovalID(t)
}

const leakRule = `{name: no-leak, action: DENY, servers: mail, methods: tools/call, labels: [confidential, pii]}`

func TestLabelsAreScopedToTheUser(t *testing.T) {
	issuer := h.NewIssuer(t)
	runInEachClientMode(t, func(t *testing.T, clientMode h.ClientMode) {
		server := h.NewServer(t, h.Streamable)
		g := h.StartGateway(t, fmt.Sprintf(`
			servers:
				crm: {%s, labels: confidential}
				web: {%[1]s, tool-labels: {"p*": confidential}}
				mail: {%[1]s}
			%s
			policy: {rules: [%s]}`, server.Keys, h.FormatAuthConfig(issuer), leakRule))
		send := func(user string) toolReply {
			return newToolReply(g.CallTool("mail", issuer.IssueToken(user), "echo", `{"text":"sent"}`))
		}

		for _, c := range []struct {
			user, server, tool string
			labelled           bool
		}{
			{"reads a labelled server", "crm", "echo", true},
			{"reads a labelled tool", "web", "pid", true},
			{"reads on a resumed stream", "web", "poll", true},
			{"reads what DLP finds", "web", "secret", true},
			{"reads another tool", "web", "echo", false},
		} {
			call := connectToolCaller(t, clientMode, g.Endpoint(c.server), issuer.IssueToken(c.user))
			send(c.user).assertResult(t, 0, "sent") // connecting sets no label
			call(c.tool, `{}`).assertResult(t, 0, "")
			if got := send(c.user); (got.code == chain.CodeDenied) != c.labelled {
				t.Errorf("a user who %s got %+v", c.user, got)
			}
		}
		g.WaitForRecord("the read", func(r audit.Record) bool {
			return r.Tool == "secret" && slices.Equal(r.AddedLabels, []string{"email", "pii"})
		})
		g.WaitForRecord("the denial", func(r audit.Record) bool {
			return r.PolicyRule == "no-leak" && slices.Contains(r.ReadLabels, "confidential")
		})
		if r := g.Run("", "policy", "replay", "--strict"); r.Code != 0 {
			t.Errorf("the same policy does not replay exactly: %+v", r)
		}
	})
}

func TestLabelIsPersistedBeforeProgressIsForwarded(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, fmt.Sprintf("servers: {web: {%s}, mail: {%[1]s}, crm: {%[1]s, labels: confidential}}\npolicy: {rules: [%s]}", server.Keys, leakRule))
	session := h.OpenSession(t, g.Endpoint("web"))
	stream := h.OpenStream(t, http.MethodPost, g.Endpoint("web"), h.FormatRequest("1", "tools/call", `{"name":"wait","_meta":{"progressToken":1}}`), session...)
	if m := stream.NextMessage(); m.Method != "notifications/progress" {
		t.Fatal(m.Data)
	}
	g.Kill()
	g.Restart()
	newToolReply(g.CallTool("mail", "", "echo", `{}`)).assertResult(t, chain.CodeDenied, "no-leak")
}

func TestUndefinedLabelIsAnError(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "guardian.yaml", h.FormatConfig("servers: {mail: {url: 'http://127.0.0.1:1/mcp', labels: confidental}}\npolicy: {rules: ["+leakRule+"]}"))
	if r := h.Run(t, dir, "", "check", "--offline"); r.Code != 2 || !strings.Contains(r.Stderr, `did you mean "confidental"`) {
		t.Errorf("%+v", r)
	}
}

func TestRateLimits(t *testing.T) {
	issuer := h.NewIssuer(t)
	runInEachClientMode(t, func(t *testing.T, clientMode h.ClientMode) {
		g := h.StartGateway(t, fmt.Sprintf(`
			servers: {db: {%s}}
			%s
			approvals: {wait: 1ms}
			policy:
				rules:
					- {name: no-drop, action: DENY, keywords: drop}
					- {name: held, action: APPROVE, keywords: hold}
					- {name: each-tool, action: LIMIT, limit: {calls: 2, per: 2h, by: [user, tool]}, exempt-roles: batch}
					- {name: each-user, action: LIMIT, limit: {calls: 3, per: 3h}, exempt-roles: batch}
					- {name: trial, action: LIMIT, limit: {calls: 1, per: 1h, by: server}, mode: shadow}`, h.NewServer(t, h.Streamable).Keys, h.FormatAuthConfig(issuer)))
		token := issuer.IssueToken("alice")
		alice := connectToolCaller(t, clientMode, g.Endpoint("db"), token)
		var id string
		for range 3 { // these calls consume no rate limit
			alice("echo", `{"text":"drop"}`).assertResult(t, chain.CodeDenied, "no-drop")
			id = alice("echo", `{"text":"hold"}`).getPendingApprovalID(t)
			if r := h.PostMessage(t, g.Endpoint("db")+"/message", h.FormatRequest("1", "tools/list", "{}"), h.FormatBearerHeader(token)...); r.IsError() {
				t.Fatal(r)
			}
		}
		alice("echo", `{}`).assertResult(t, 0, "")
		alice("echo", `{}`).assertResult(t, 0, "")
		alice("echo", `{}`).assertResult(t, chain.CodeRateLimited, "Try again in ")
		alice("pid", `{}`).assertResult(t, 0, "") // the call that each-tool rejected was refunded to each-user
		r := g.CallTool("db", token, "pid", `{}`)
		if data := r.Error.Get("data"); !data.Get("rule").EqualsString("each-user") || !regexp.MustCompile(`^3[56]\d\d$`).Match(data.Get("retryAfterSeconds").Raw()) {
			t.Errorf("got %v", r)
		}
		newToolReply(g.CallTool("db", issuer.IssueToken("bob"), "echo", `{}`)).assertResult(t, 0, "")

		approveRequest(t, g, g.AdminToken(), id)
		alice("echo", `{"text":"hold"}`).assertResult(t, chain.CodeRateLimited, "")
		newToolReply(g.CallTool("db", issuer.IssueToken("alice", "batch"), "echo", `{"text":"hold"}`)).assertResult(t, 0, "hold") // the approval was not consumed

		g.WaitForRecord("the refusal", func(r audit.Record) bool { return r.PolicyRule == "each-tool" && r.PolicyBlocked && !r.Forwarded })
		g.WaitForRecord("the shadow", func(r audit.Record) bool { return r.Forwarded && slices.Equal(r.WouldDeny, []string{"trial"}) })
		if r := g.Run("", "policy", "replay", "--strict"); r.Code != 0 {
			t.Errorf("the same policy does not replay exactly: %+v", r)
		}
	})
}

func TestRegoRateLimitAllowsExactCallCount(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h.WriteFile(t, dir, "rate.rego", "package guardian.rules.rate\n\n"+
		`rate_limit contains {"calls": 10, "seconds": 36000} if input.tool == "echo"`+"\n\n"+
		`rate_limit contains {"calls": input.arguments.size, "seconds": 1} if input.tool == "big"`+"\n")
	g := h.StartGatewayIn(t, dir, "servers: {db: {"+h.NewServer(t, h.PlainJSON).Keys+"}}\npolicy: {paths: rate.rego}")
	if n := countConcurrentSuccesses(t, 40, g.Endpoint("db")+"/message", h.FormatToolCall("1", "echo", "{}")); n != 10 {
		t.Errorf("%d calls were admitted", n)
	}
	newToolReply(g.CallTool("db", "", "big", `{"size":0}`)).assertResult(t, chain.CodeDenied, "could not decide")
}

func TestStoreOutageRejectsOnlyDependentCalls(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, fmt.Sprintf(`
		servers: {crm: {%s, labels: confidential}, web: {%[1]s}, mail: {%[1]s}}
		keys: %s
		state: {redis: {url: "redis://:hunter2@%s"}}
		policy:
			rules:
				- %s
				- {name: held, action: APPROVE, keywords: hold}
				- {name: rate, action: LIMIT, tools: pid, limit: {calls: 9, per: 1s}}
				- {name: trial, action: LIMIT, mode: shadow, limit: {calls: 9, per: 1s}}`, server.Keys, strings.Repeat("k", 32), h.FindFreeAddress(t), leakRule))
	for _, c := range [][3]string{{"crm", "echo", "unsent"}, {"mail", "echo", "unsent"}, {"web", "echo", "hold unsent"}, {"web", "pid", "unsent"}, {"web", "secret", ""}} {
		newToolReply(g.CallTool(c[0], "", c[1], `{"text":"`+c[2]+`"}`)).assertResult(t, chain.CodeUnavailable, "state store is unavailable")
	}
	newToolReply(g.CallTool("web", "", "echo", `{"text":"fine"}`)).assertResult(t, 0, "fine")
	h.OpenSession(t, g.Endpoint("crm"))
	if strings.Contains(server.ReceivedText(), "unsent") || strings.Contains(g.Log(), "hunter2") || !strings.Contains(g.GetAdmin("/metrics").Body, "guardian_state_up 0") {
		t.Error("a refused call ran, the password is in the log, or the gauge is not 0")
	}
	if r := g.Run("", "check"); r.Code != 1 || !strings.Contains(r.Stdout, "FAIL  state") {
		t.Errorf("check says %+v", r)
	}
	if r := g.Run("", "policy", "replay"); r.Code != 0 {
		t.Errorf("the same policy changes a decision: %+v", r)
	}
}

func TestTheDataFlowExample(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile(filepath.Join(h.GetProjectRoot(), "examples", "data-flow.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	_, config, _ := strings.Cut(string(example), "\nguardian:\n")
	url := h.NewServer(t, h.Streamable).URL
	g := h.StartGateway(t, config+"  approvals: {wait: 1ms}", "CRM_URL="+url, "MAIL_URL="+url)
	newToolReply(g.CallTool("mail", "", "echo", `{}`)).assertResult(t, 0, "")
	newToolReply(g.CallTool("crm", "", "echo", `{}`)).assertResult(t, 0, "")
	id := newToolReply(g.CallTool("mail", "", "echo", `{}`)).getPendingApprovalID(t)
	if r := g.Run("", "approvals", "approve", id, "--url", g.AdminURL); !strings.Contains(r.Stdout, "has read  confidential") {
		t.Errorf("%+v", r)
	}
	newToolReply(g.CallTool("mail", "", "echo", `{}`)).assertResult(t, 0, "")
}
