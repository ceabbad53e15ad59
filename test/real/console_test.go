//go:build real

package real_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	h "mcp-guardian/test/harness"
)

// serveInTerminal starts a gateway on a pseudo-terminal, and returns its URL and the sign-in link that it prints.
func serveInTerminal(t *testing.T, dir string) (url, link string) {
	t.Helper()
	screen, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	cmd := exec.CommandContext(t.Context(), h.GetBinaryPath("mcp-guardian"), "serve")
	cmd.Dir, cmd.Stderr = dir, terminal
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Wait(), screen.Close() }) // the context has ended it

	shown := make(chan string, 1)
	go func() {
		var text string
		for lines := bufio.NewScanner(screen); !strings.Contains(text, "Audit log") && lines.Scan(); {
			text += lines.Text() + "\n"
		}
		shown <- text
		_, _ = io.Copy(io.Discard, screen)
	}()
	text := h.ReceiveValue(t, shown)
	match := regexp.MustCompile(`(?s)msg=ready url=(\S+).*Console +(\S+/#code=\w+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("the terminal shows no link:\n%s", text)
	}
	return match[1], match[2]
}

func TestTheConsoleInChromium(t *testing.T) {
	chromium, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("%v; install Chromium, or name it in CHROMIUM", err)
	}
	issuer, dir := h.NewIssuer(t), t.TempDir()
	failing := h.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	otherSite := h.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<html><title>Another site</title></html>")
	})
	h.WriteFile(t, dir, "guardian.yaml", h.FormatConfig(`
		admin: {listen: "127.0.0.1:0", roles: ops, trace-url: "`+otherSite+`/trace/{traceId}"}
		approvals: {roles: checker}
		audit: {elasticsearch: {urls: "`+failing+`"}}
		`+h.FormatAuthConfig(issuer)+`
		servers:
			db: {url: "`+h.StartSampleDB(t)+`", headers: {X-Key: hunter2}}
			crm: {url: "`+h.StartSampleDB(t)+`", labels: confidential}
			pinned: {url: "`+h.StartSampleDB(t)+`"}
			broken: {url: "`+failing+`/mcp", health-check-url: "`+failing+`"}
		policy:
			rules:
				- {name: no-drop, description: Only administrators may drop, action: DENY, keywords: drop, exempt-roles: admin}
				- {name: review, description: A second person checks updates, action: APPROVE, keywords: update}
				- {name: gently, action: LIMIT, servers: crm, limit: {calls: 100, per: 1m}}
				- {name: no-leak, action: DENY, tools: send, labels: confidential}
				- {name: small-exports, action: REWRITE, tools: export, rewrite: {arguments: {limit: {max: 10}}}}
				- {name: bulk, action: DENY, tools: export, response: {findings: {email: {above: 100}}}}`))
	if r := h.Run(t, dir, "", "tools", "lock", "pinned"); r.Code != 0 {
		t.Fatalf("tools lock: %+v", r)
	}
	lock, _ := os.ReadFile(filepath.Join(dir, "tools.lock.json"))
	h.WriteFile(t, dir, "tools.lock.json", strings.Replace(string(lock), "Runs SQL", "Ran SQL", 1))
	gateway, link := serveInTerminal(t, dir)

	const hostile = "<img src=x onerror=document.title='owned'>"
	cmd := h.NewNodeCommand(t, "console.mjs", h.EncodeJSON(map[string]string{
		"chromium": chromium, "gateway": gateway, "link": link, "dir": dir, "otherSite": otherSite, "hostile": hostile,
		"ana": issuer.IssueToken("ana", "analyst"), "checker": issuer.IssueToken("bo", "checker"), "ops": issuer.IssueToken("cy", "ops"),
		"mallory": issuer.IssueToken(hostile, hostile),
	}))
	r := h.RunCommand(t, cmd)
	if t.Log(r.Stdout); r.Code != 0 {
		t.Errorf("the browser's checks failed: %s", r.Stderr)
	}
}
