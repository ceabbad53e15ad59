package test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// startStatefulGateway starts a gateway on which reading crm closes mail, and the tool pid runs once a day.
func startStatefulGateway(t *testing.T, window string) *h.Gateway {
	t.Helper()
	return h.StartGateway(t, fmt.Sprintf(`
		servers: {crm: {%s, labels: confidential}, mail: {%[1]s}, web: {%[1]s}}
		labels: {window: %s}
		policy:
			rules:
				- %s
				- {name: daily, action: LIMIT, tools: pid, limit: {calls: 1, per: 1d}}`,
		h.NewServer(t, h.Streamable).Keys, window, leakRule))
}

func expectCallResult(t *testing.T, g *h.Gateway, server, tool string, code int64, text string) {
	t.Helper()
	newToolReply(g.CallTool(server, "", tool, `{}`)).assertResult(t, code, text)
}

func corruptStateFile(t *testing.T, g *h.Gateway, name string, damage func([]byte) []byte) {
	t.Helper()
	path := filepath.Join(g.DataDir(), name)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if data = damage(data); data == nil {
		err = os.Remove(path)
	} else {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func deleteContent([]byte) []byte { return nil }

func TestLostLabelsFailClosedUntilReset(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte) []byte{
		"deleted":                 deleteContent,
		"emptied":                 func(data []byte) []byte { return data[:0] },
		"zeroed":                  func(data []byte) []byte { return make([]byte, len(data)) },
		"truncated within a line": func(data []byte) []byte { return data[:len(data)-5] },
		"truncated after a line":  func(data []byte) []byte { return data[:bytes.IndexByte(data, '\n')+1] },
	} {
		t.Run(name, func(t *testing.T) {
			g := startStatefulGateway(t, "1h")
			expectCallResult(t, g, "crm", "echo", 0, "")
			g.Kill()
			corruptStateFile(t, g, "labels.jsonl", damage)
			for range 2 { // another restart does not end the refusals
				g.Restart()
				expectCallResult(t, g, "mail", "echo", chain.CodeUnavailable, "lost its stored labels")
			}
			expectCallResult(t, g, "web", "pid", 0, "")
			if r := g.Run("", "audit", "verify"); r.Code != 1 || !strings.Contains(r.Stdout, "labels.jsonl is damaged") {
				t.Errorf("audit verify: %+v", r)
			}

			if r := h.DoRequest(t, http.MethodPost, g.AdminURL+"/api/state/reset", ""); r.Status != http.StatusUnauthorized {
				t.Errorf("a reset without a token: %v", r)
			}
			if r := g.Run("", "state", "reset", "--url", g.AdminURL); r.Code != 0 {
				t.Fatalf("state reset: %+v", r)
			}
			g.WaitForRecord("the reset", func(r audit.Record) bool { return r.Kind == audit.KindAdmin && r.Method == "state-reset" })
			g.Restart()
			expectCallResult(t, g, "mail", "echo", 0, "")
		})
	}
}

func TestLostLabelsFailClosedForOneWindow(t *testing.T) {
	t.Parallel()
	g := startStatefulGateway(t, "1s")
	expectCallResult(t, g, "crm", "echo", 0, "")
	g.Kill()
	corruptStateFile(t, g, "labels.jsonl", deleteContent)
	g.Restart()
	g.WaitForRecord("the loss", func(r audit.Record) bool { return r.Kind == audit.KindDamage })
	h.WaitUntil(t, "the window to end", func() bool { return !g.CallTool("mail", "", "echo", `{}`).IsError() })
}

func TestRateLimitSurvivesRestart(t *testing.T) {
	t.Parallel()
	g := startStatefulGateway(t, "1h")
	expectCallResult(t, g, "web", "pid", 0, "")
	g.Kill()
	for range 2 { // after a crash, then after an orderly stop
		g.Restart()
		expectCallResult(t, g, "web", "pid", chain.CodeRateLimited, "daily")
	}
	if slices.ContainsFunc(g.ReadRecords(), func(r audit.Record) bool { return r.Kind == audit.KindDamage }) {
		t.Error("intact state was recorded as damaged")
	}

	g.Kill()
	corruptStateFile(t, g, "limits.jsonl", deleteContent)
	g.Restart()
	expectCallResult(t, g, "web", "pid", chain.CodeUnavailable, "lost its stored rate limit counters")
	expectCallResult(t, g, "mail", "echo", 0, "")
	g.Run("", "state", "reset", "--url", g.AdminURL)
	expectCallResult(t, g, "web", "pid", 0, "")
}

func TestStateFilesDeletedTogetherWithTheirCheckpointFailClosed(t *testing.T) {
	t.Parallel()
	g := startStatefulGateway(t, "1h")
	expectCallResult(t, g, "crm", "echo", 0, "")
	g.Kill()
	corruptStateFile(t, g, "labels.jsonl", deleteContent)
	corruptStateFile(t, g, "state-checkpoint.json", deleteContent)
	g.Restart()
	expectCallResult(t, g, "mail", "echo", chain.CodeUnavailable, "lost its stored labels")
	if r := g.Run("", "audit", "verify"); r.Code != 1 || !strings.Contains(r.Stdout, "state-checkpoint.json is damaged") {
		t.Errorf("audit verify: %+v", r)
	}
}
