//go:build real

package real_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// A valkeyServer is a server with default settings, apart from its arguments.
type valkeyServer struct {
	t       *testing.T
	address string
	args    []string
	process *h.Process
	client  *redis.Client
}

func startDefaultValkey(t *testing.T, args ...string) *valkeyServer {
	t.Helper()
	v := &valkeyServer{t: t, address: h.FindFreeAddress(t)}
	host, port, _ := net.SplitHostPort(v.address)
	v.args = append([]string{"--bind", host, "--port", port, "--dir", t.TempDir()}, args...)
	v.client = redis.NewClient(&redis.Options{Addr: v.address})
	t.Cleanup(func() { v.client.Close() })
	v.startProcess()
	return v
}

func (v *valkeyServer) startProcess() {
	v.t.Helper()
	v.process = h.StartProcess(v.t, exec.Command(h.GetToolPath(v.t, "env", "bin", "valkey-server"), v.args...))
	h.WaitUntil(v.t, "Valkey", func() bool { return strings.Contains(v.process.Stdout(), "Ready to accept connections") })
}

func (v *valkeyServer) killAndRestart() {
	v.process.Kill()
	v.startProcess()
}

func (v *valkeyServer) runCommand(name string) {
	v.t.Helper()
	if err := v.client.Do(v.t.Context(), name).Err(); err != nil {
		v.t.Fatal(err)
	}
}

// formatStateConfig returns a configuration in which reading crm closes mail. settings go under state.redis.
func formatStateConfig(server *h.Server, settings string) string {
	return fmt.Sprintf(`
		servers: {crm: {%s, labels: confidential}, mail: {%[1]s}, web: {%[1]s}}
		keys: %s
		state: {redis: {timeout: 10s, %s}}
		approvals: {wait: 1ms}
		policy:
			rules:
				- {name: no-leak, action: DENY, servers: mail, methods: tools/call, labels: confidential}
				- {name: reviewed, action: APPROVE, tools: env}
				- {name: daily, action: LIMIT, tools: pid, limit: {calls: 1, per: 1d}}`, server.Keys, oldKey, settings)
}

// expectCallCode calls a tool until the store is reachable, and checks the error code and a part of the reply.
func expectCallCode(t *testing.T, g *h.Gateway, server, tool string, code int64, text string) {
	t.Helper()
	var r *h.Reply
	h.WaitUntil(t, "the store to be reachable", func() bool {
		r = g.CallTool(server, "", tool, `{}`)
		return !strings.Contains(r.Body, "state store is unavailable")
	})
	if int64(r.ErrorCode()) != code || !strings.Contains(r.Body, text) {
		t.Fatalf("%s on %s gave %v, expected code %d and %q", tool, server, r, code, text)
	}
}

func isDamageRecord(r audit.Record) bool { return r.Kind == audit.KindDamage }

func TestValkeyDataLossFailsClosedOnEveryReplica(t *testing.T) {
	server := h.NewServer(t, h.Streamable)
	for name, loseData := range map[string]func(*valkeyServer, *h.Gateway){
		"flushed": func(v *valkeyServer, _ *h.Gateway) { v.runCommand("FLUSHALL") },
		"killed":  func(v *valkeyServer, _ *h.Gateway) { v.killAndRestart() },
		"killed with the gateway": func(v *valkeyServer, writer *h.Gateway) {
			writer.Kill()
			v.killAndRestart()
			writer.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := startDefaultValkey(t)
			config := formatStateConfig(server, "url: redis://"+v.address)
			writer, other := h.StartGateway(t, config), h.StartGateway(t, config)
			expectCallCode(t, other, "mail", "echo", 0, "")
			expectCallCode(t, writer, "web", "pid", 0, "")
			v.runCommand("SAVE") // a killed server returns with the counter and without the label
			expectCallCode(t, writer, "crm", "echo", 0, "")
			loseData(v, writer)
			for _, g := range []*h.Gateway{writer, other} {
				expectCallCode(t, g, "mail", "echo", chain.CodeUnavailable, "lost its stored labels")
				expectCallCode(t, g, "web", "pid", chain.CodeUnavailable, "lost its stored rate limit counters")
				expectCallCode(t, g, "web", "echo", 0, "")
				g.WaitForRecord("the loss", isDamageRecord)
			}
			if r := other.Run("", "state", "reset", "--url", other.AdminURL); r.Code != 0 {
				t.Fatalf("state reset: %+v", r)
			}
			expectCallCode(t, writer, "mail", "echo", 0, "")
		})
	}
}

func TestValkeyRollbackDoesNotRestoreAUsedApproval(t *testing.T) {
	v := startDefaultValkey(t)
	g := h.StartGateway(t, formatStateConfig(h.NewServer(t, h.Streamable), "url: redis://"+v.address))
	expectCallCode(t, g, "web", "env", chain.CodePending, "")
	id := regexp.MustCompile(`"id":"(\w+)"`).FindStringSubmatch(g.GetAdmin("/api/approvals").Body)[1]
	g.Run("", "approvals", "approve", id, "--url", g.AdminURL)
	v.runCommand("SAVE")
	expectCallCode(t, g, "web", "env", 0, "")
	v.killAndRestart()
	expectCallCode(t, g, "web", "env", chain.CodePending, "")
}

func TestOrderlyValkeyRestartIsNoLoss(t *testing.T) {
	v := startDefaultValkey(t)
	g := h.StartGateway(t, formatStateConfig(h.NewServer(t, h.Streamable), "url: redis://"+v.address))
	expectCallCode(t, g, "crm", "pid", 0, "")
	v.process.Stop()
	v.startProcess()
	g.Restart()
	expectCallCode(t, g, "mail", "echo", chain.CodeDenied, "no-leak")
	expectCallCode(t, g, "web", "pid", chain.CodeRateLimited, "daily")
	if slices.ContainsFunc(g.ReadRecords(), isDamageRecord) {
		t.Error("intact state was recorded as damaged")
	}
}

func TestCheckRejectsUnsafeValkey(t *testing.T) {
	server := h.NewServer(t, h.Streamable)
	_, primaryPort, _ := net.SplitHostPort(startDefaultValkey(t).address)
	_, busPort, _ := net.SplitHostPort(h.FindFreeAddress(t))
	for args, expected := range map[string]string{
		"--replicaof 127.0.0.1 " + primaryPort:            "FAIL  state: the server is a replica",
		"--cluster-enabled yes --cluster-port " + busPort: "FAIL  state: the server is in cluster mode",
		"--maxmemory-policy volatile-lru":                 "FAIL  state: maxmemory-policy",
		"--appendonly no":                                 "warn  state",
		"--appendonly yes --appendfsync always":           "ok    state",
	} {
		v, directory := startDefaultValkey(t, strings.Fields(args)...), t.TempDir()
		h.WriteFile(t, directory, "guardian.yaml", h.FormatConfig(formatStateConfig(server, "url: redis://"+v.address)))
		r := h.Run(t, directory, "", "check")
		if !strings.Contains(r.Stdout, expected) || (r.Code == 1) != strings.HasPrefix(expected, "FAIL") {
			t.Errorf("%s: expected %q, got %+v", args, expected, r)
		}
		v.process.Kill()
	}
}

func TestIdleTLSConnectionsToValkeyFailNoCall(t *testing.T) {
	certificateSource := httptest.NewTLSServer(nil)
	certificateSource.Close()
	keyBytes, err := x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	directory, address := t.TempDir(), h.FindFreeAddress(t)
	h.WriteFile(t, directory, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw})))
	h.WriteFile(t, directory, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})))
	certificate := filepath.Join(directory, "cert.pem")
	_, port, _ := net.SplitHostPort(address)
	v := startDefaultValkey(t, "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", filepath.Join(directory, "key.pem"),
		"--tls-auth-clients", "no", "--timeout", "1")
	g := h.StartGateway(t, formatStateConfig(h.NewServer(t, h.Streamable), fmt.Sprintf("url: 'rediss://%s', tls: {ca: %q}", address, certificate)))
	countConnections := func() int { return strings.Count(v.client.ClientList(t.Context()).Val(), "laddr="+address) }
	callConcurrently := func() {
		var calls sync.WaitGroup
		for range 16 {
			calls.Go(func() {
				if r := g.CallTool("crm", "", "echo", `{}`); r.IsError() {
					t.Error(r)
				}
			})
		}
		calls.Wait()
	}
	h.WaitUntil(t, "several pooled connections", func() bool { callConcurrently(); return countConnections() > 2 })
	h.WaitUntil(t, "the server to close the idle ones", func() bool { return countConnections() <= 1 })
	callConcurrently()
	if strings.Contains(g.Log(), "the state store is down") {
		t.Error("a closed idle connection counted as an outage")
	}
}
