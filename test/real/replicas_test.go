//go:build real

package real_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/state/statetest"
	h "mcp-guardian/test/harness"
)

// startValkey starts a server that keeps its data in dir.
func startValkey(t *testing.T, address, dir string) *h.Process {
	t.Helper()
	host, port, _ := net.SplitHostPort(address)
	p := h.StartProcess(t, exec.Command(h.GetToolPath(t, "env", "bin", "valkey-server"),
		"--bind", host, "--port", port, "--dir", dir, "--appendonly", "yes", "--appendfsync", "always", "--requirepass", "sesame"))
	h.WaitUntil(t, "Valkey", func() bool { return strings.Contains(p.Stdout(), "Ready to accept connections") })
	return p
}

func TestTheStoreInValkey(t *testing.T) {
	address := h.FindFreeAddress(t)
	startValkey(t, address, t.TempDir())
	statetest.Run(t, func(t *testing.T) (state.Store, func() state.Store) {
		cfg := &config.Config{DataDir: config.Path(t.TempDir())}
		cfg.State.Redis = &config.Redis{URL: config.Secret("redis://:sesame@" + address), Prefix: t.Name(), Timeout: h.DefaultTimeout}
		open := func() state.Store {
			store, err := state.Open(cfg, slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { store.Close() })
			return store
		}
		return open(), open
	})
}

// A replicaSet is three gateways behind nginx, configured by examples/replicas/nginx.conf.
type replicaSet struct {
	url      string
	replicas [3]*h.Gateway
	issuer   *h.Issuer
	db       *h.Server
	config   string // with %s for the keys

	t                      *testing.T // the processes stop when this test ends
	store                  *h.Process
	storeAddress, storeDir string
}

var oldKey, newKey = strings.Repeat("o", 32), strings.Repeat("n", 32)

func startReplicaSet(t *testing.T) *replicaSet {
	c := &replicaSet{t: t, issuer: h.NewIssuer(t), db: h.NewServer(t, h.Streamable), storeAddress: h.FindFreeAddress(t), storeDir: t.TempDir()}
	c.store = startValkey(t, c.storeAddress, c.storeDir)
	front := h.FindFreeAddress(t)
	c.url = "http://" + front
	c.config = fmt.Sprintf(`
		servers:
			db: {%s}
			crm: {%[1]s, labels: confidential}
			mail: {%[1]s}
			files: {%s}
			legacy: {%s}
			everything: {%s}
		%s
		public-url: %s
		keys: [%%s]
		state: {redis: {url: "redis://:sesame@%s", timeout: 3s}}
		approvals: {roles: approver}
		policy:
			rules:
				- {name: no-drop, action: DENY, methods: tools/call, keywords: drop}
				- {name: no-leak, action: DENY, servers: mail, methods: tools/call, labels: confidential}
				- {name: four-eyes, action: APPROVE, keywords: transfer}
				- {name: hundred, action: LIMIT, tools: pid, limit: {calls: 100, per: 100h}}`,
		c.db.Keys, h.NewServer(t, h.Stdio).Keys, h.NewServer(t, h.SSE).Keys, startEverythingServer(t, "streamableHttp"), h.FormatAuthConfig(c.issuer), c.url, c.storeAddress)

	changes := []string{"127.0.0.1:8080", front, "proxy_buffering off;", "proxy_buffering off; add_header X-Replica http://$upstream_addr;"}
	for i := range c.replicas {
		c.replicas[i] = h.StartGateway(t, fmt.Sprintf(c.config, oldKey))
		changes = append(changes, fmt.Sprint("127.0.0.1:", 8101+i), strings.TrimPrefix(c.replicas[i].URL, "http://"))
	}
	example, err := os.ReadFile(filepath.Join(h.GetProjectRoot(), "examples", "replicas", "nginx.conf"))
	if err != nil {
		t.Fatal(err)
	}
	dir, temporary := t.TempDir(), ""
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		temporary += kind + "_temp_path " + kind + ";\n"
	}
	file := h.WriteFile(t, dir, "nginx.conf", "daemon off; master_process off; user root; pid nginx.pid; events {}\nhttp {\naccess_log off;\n"+
		temporary+strings.NewReplacer(changes...).Replace(string(example))+"}\n")
	h.StartProcess(t, exec.Command(h.GetToolPath(t, "env", "bin", "nginx"), "-p", dir, "-c", file, "-e", "stderr"))
	h.WaitForListener(t, front)
	return c
}

// countReplicasWithRecord returns how many replicas have a record that matches.
func (c *replicaSet) countReplicasWithRecord(matches func(audit.Record) bool) (replicas int) {
	for _, g := range c.replicas {
		if slices.ContainsFunc(g.ReadRecords(), matches) {
			replicas++
		}
	}
	return replicas
}

func (c *replicaSet) getEndpoint(server string) string { return c.url + "/mcp/" + server }

func TestThreeReplicasBehindNginx(t *testing.T) {
	c := startReplicaSet(t)
	t.Run("serve every client style with every kind of server", c.testClientModes)
	t.Run("admit 100 calls in all", c.testRateLimit)
	t.Run("share labels", c.testLabels)
	t.Run("share approvals", c.testApproval)
	t.Run("refuse what needs the store while it hangs or is gone, and recover", c.testStoreOutage)
	t.Run("lose only what a killed replica held", c.testReplicaCrash)
	t.Run("keep sessions, approvals and logs through a rotation of keys", c.testKeyRotation)
}

func (c *replicaSet) testClientModes(t *testing.T) {
	for _, server := range []string{"db", "files", "legacy"} {
		for _, clientMode := range []h.ClientMode{h.Legacy, h.Sessions, h.Stateless} {
			if clientMode == h.Stateless && server == "legacy" {
				continue // client and server have no protocol revision in common
			}
			user := server + " " + string(clientMode)
			session := h.ConnectClient(t, clientMode, c.getEndpoint(server), c.issuer.IssueToken(user), nil)
			for range 9 {
				if text, err := h.CallTool(t.Context(), session, "secret", `{}`); text != "mail "+h.Marker {
					t.Fatalf("%s got %q, %v", user, text, err)
				}
			}
			if text, err := h.CallTool(t.Context(), session, "roots", `{}`); server == "db" && !strings.Contains(text, "file:///") {
				t.Errorf("%s: a server's question gave %q, %v", user, text, err)
			}
			expected := 1
			if server == "db" && clientMode != h.Legacy {
				expected = 3
			}
			if n := c.countReplicasWithRecord(func(r audit.Record) bool { return r.UserID == user }); n != expected {
				t.Errorf("%d replicas served %s, expected %d", n, user, expected)
			}
		}
		if r := h.PostMessage(t, c.getEndpoint(server)+"/message", h.FormatToolCall("1", "secret", "{}"), h.FormatBearerHeader(c.issuer.IssueToken("curl"))...); r.Text() != "mail "+h.Marker {
			t.Errorf("a single call to %s got %v", server, r)
		}
	}
	for _, suffix := range []string{"", "/sse"} {
		r := runInspector(t, c.getEndpoint("everything")+suffix, "--header", h.FormatBearerHeader(c.issuer.IssueToken("node"))[0],
			"--method", "tools/call", "--tool-name", "echo", "--tool-arg", "message="+h.Secret)
		if !strings.Contains(r.Stdout, "Echo: "+h.Marker) {
			t.Errorf("the inspector got %+v", r)
		}
	}
}

func (c *replicaSet) testRateLimit(t *testing.T) {
	session := h.OpenSession(t, c.getEndpoint("db"), h.FormatBearerHeader(c.issuer.IssueToken("greedy"))...)
	var admitted, limited atomic.Int64
	var clients sync.WaitGroup
	for client := range 30 {
		clients.Go(func() {
			for i := range 10 {
				switch r, err := h.TryRequest(t.Context(), http.MethodPost, c.getEndpoint("db"), h.FormatToolCall(fmt.Sprint(client*10+i), "pid", "{}"), session...); {
				case err == nil && r.Result.Exists():
					admitted.Add(1)
				case err == nil && r.ErrorCode() == chain.CodeRateLimited:
					limited.Add(1)
				}
			}
		})
	}
	clients.Wait()
	if n := c.countReplicasWithRecord(func(r audit.Record) bool { return r.Tool == "pid" && r.Forwarded }); admitted.Load() != 100 || limited.Load() != 200 || n != 3 {
		t.Errorf("%d replicas admitted %d calls and limited %d", n, admitted.Load(), limited.Load())
	}
}

// callReplica makes a single call on one replica.
func (c *replicaSet) callReplica(t *testing.T, replica int, server, user, text string) *h.Reply {
	t.Helper()
	return h.PostMessage(t, c.replicas[replica].Endpoint(server)+"/message", h.FormatToolCall("1", "echo", `{"text":"`+text+`"}`), h.FormatBearerHeader(c.issuer.IssueToken(user))...)
}

func (c *replicaSet) testLabels(t *testing.T) {
	before, _, after := c.callReplica(t, 1, "mail", "reader", "x"), c.callReplica(t, 0, "crm", "reader", "x"), c.callReplica(t, 2, "mail", "reader", "x")
	if before.IsError() || !after.Error.Get("data", "rule").EqualsString("no-leak") {
		t.Errorf("before: %v, after: %v", before, after)
	}
}

// startPendingCall starts a call on replica 0 that needs approval, and returns its id as replica 1 lists it.
func (c *replicaSet) startPendingCall(ctx context.Context, t *testing.T, text string) (id string, reply <-chan *h.Reply) {
	replies, token := make(chan *h.Reply, 1), c.issuer.IssueToken("payer")
	go func() {
		r, _ := h.TryRequest(ctx, http.MethodPost, c.replicas[0].Endpoint("db")+"/message", h.FormatToolCall("1", "echo", `{"text":"`+text+`"}`), h.FormatBearerHeader(token)...)
		replies <- r
	}()
	h.WaitUntil(t, "the request", func() bool {
		if match := regexp.MustCompile(`"id":"(\w+)"`).FindStringSubmatch(c.replicas[1].GetAdmin("/api/approvals").Body); match != nil {
			id = match[1]
		}
		return id != ""
	})
	return id, replies
}

func (c *replicaSet) approveRequest(t *testing.T, id string) {
	t.Setenv("GUARDIAN_TOKEN", c.issuer.IssueToken("boss", "approver"))
	if r := h.Run(t, t.TempDir(), "", "approvals", "approve", id, "--url", c.replicas[2].AdminURL); !strings.Contains(r.Stdout, "approved by boss") {
		t.Fatalf("%+v", r)
	}
}

func (c *replicaSet) testApproval(t *testing.T) {
	id, reply := c.startPendingCall(t.Context(), t, "transfer 1")
	c.approveRequest(t, id)
	if r := h.ReceiveValue(t, reply); r.Text() != "transfer 1" {
		t.Error(r)
	}
}

func (c *replicaSet) testKeyRotation(t *testing.T) {
	session := h.OpenSession(t, c.getEndpoint("db"), h.FormatBearerHeader(c.issuer.IssueToken("patient"))...)
	id, _ := c.startPendingCall(t.Context(), t, "transfer 2")
	for _, keys := range []string{oldKey + ", " + newKey, newKey + ", " + oldKey} {
		for _, g := range c.replicas {
			g.Stop()
			g.WriteConfig(fmt.Sprintf(c.config, keys))
			g.Restart()
			for i := range 3 {
				if r := h.PostMessage(t, c.getEndpoint("db"), h.FormatToolCall(fmt.Sprint(i), "echo", "{}"), session...); !r.Result.Exists() {
					t.Fatalf("with the keys %s: %v", keys, r)
				}
			}
		}
	}
	c.approveRequest(t, id)
	if r := c.callReplica(t, 1, "db", "payer", "transfer 2"); r.Text() != "transfer 2" {
		t.Error(r)
	}
	if r := c.replicas[0].Run("", "audit", "verify"); r.Code != 0 {
		t.Errorf("%+v", r)
	}
}

func (c *replicaSet) testStoreOutage(t *testing.T) {
	for _, fail := range []func(){func() { c.store.Signal(syscall.SIGSTOP) }, c.store.Kill} {
		fail()
		if needs, free := c.callReplica(t, 0, "mail", "anyone", "x"), c.callReplica(t, 0, "db", "anyone", "x"); needs.ErrorCode() != chain.CodeUnavailable || free.IsError() {
			t.Errorf("got %v and %v", needs, free)
		}
	}
	startValkey(c.t, c.storeAddress, c.storeDir)
	for i := range c.replicas {
		h.WaitUntil(t, "the label to be back", func() bool { return c.callReplica(t, i, "mail", "reader", "x").ErrorCode() == chain.CodeDenied })
	}
}

func (c *replicaSet) testReplicaCrash(t *testing.T) {
	session := h.OpenSession(t, c.getEndpoint("db"), h.FormatBearerHeader(c.issuer.IssueToken("survivor"))...)
	victim := c.replicas[1]
	var streams []*h.Stream
	held := map[string]int{}
	for i := 0; len(held) < 3 || i < 9; i++ {
		if i == 200 {
			t.Fatalf("the calls went to %v", held)
		}
		call := h.FormatRequest(fmt.Sprint(i), "tools/call", fmt.Sprintf(`{"name":"wait","arguments":{"text":"kill"},"_meta":{"progressToken":%d}}`, i))
		stream := h.OpenStream(t, http.MethodPost, c.getEndpoint("db"), call, session...)
		stream.NextMessage()
		streams = append(streams, stream)
		held[stream.Header.Get("X-Replica")]++
	}
	victim.Kill()
	defer victim.Restart()
	c.db.ReleaseCalls("kill")
	for _, stream := range streams {
		answered := false
		for e := stream.Next(); e != nil; e = stream.Next() {
			answered = answered || e.Result.Exists()
		}
		if replica := stream.Header.Get("X-Replica"); answered == (replica == victim.URL) {
			t.Errorf("a call on %s was answered: %v", replica, answered)
		}
	}
	for i := range 30 {
		if r := h.PostMessage(t, c.getEndpoint("db"), h.FormatToolCall(fmt.Sprint(1000+i), "echo", "{}"), session...); !r.Result.Exists() {
			t.Fatalf("the session did not go on: %v", r)
		}
	}
	if runs := strings.Count(c.db.ReceivedText(), "waiting: kill"); runs != len(streams) {
		t.Errorf("%d calls ran %d times", len(streams), runs)
	}
	t.Logf("calls held by each replica: %v; killed: %s", held, victim.URL)
}
