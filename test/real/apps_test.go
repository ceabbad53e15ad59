//go:build real

package real_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestMCPAppCodePassesUnchanged(t *testing.T) {
	for name, uri := range map[string]string{
		"server-pdf":         "ui://pdf-viewer/mcp-app.html",
		"server-sheet-music": "ui://sheet-music/mcp-app.html",
	} {
		t.Run(name, func(t *testing.T) {
			// The directory replaces server-pdf's default document, which is a remote URL.
			arguments := []string{h.FindPackageScript(t, name), "--stdio", t.TempDir()}
			g := h.StartGateway(t, "servers: {app: {command: "+h.EncodeJSON(append([]string{"node"}, arguments...))+"}}")
			direct := h.RunCommand(t, h.NewNodeCommand(t, "apps.mjs", append([]string{uri}, arguments...)...))
			relayed := h.RunCommand(t, h.NewNodeCommand(t, "apps.mjs", uri, g.Endpoint("app")))
			if !strings.Contains(direct.Stdout, `"hasScripts":true,"hasAppTool":true`) || relayed.Stdout != direct.Stdout {
				t.Errorf("directly: %.600v\nthrough the gateway: %.600v", direct, relayed)
			}
		})
	}
}

func TestPlaywrightSessionIsRedacted(t *testing.T) {
	chromium, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("%v; install Chromium, or name it in CHROMIUM", err)
	}
	const password = "Tangerine-Falcon-42"
	submitted := make(chan string, 1)
	page := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			submitted <- r.FormValue("new")
		}
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<h1>Account of `+h.Secret+`</h1><form method="post">`+
			`<label>New password <input id="new" name="new" type="password"></label><button>Save</button></form>`)
	})
	directory := t.TempDir()
	config := h.WriteFile(t, directory, "playwright.json", `{"browser":{"browserName":"chromium","launchOptions":{"args":[`+
		`"--disable-gpu","--disable-quic","--disable-background-networking","--disable-component-update","--disable-sync",`+
		`"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]}}}`)
	command := []string{
		"node", h.GetToolPath(t, "npm", "node_modules", "@playwright", "mcp", "cli.js"), "--config", config,
		"--headless", "--isolated", "--no-sandbox", "--executable-path", chromium, "--output-dir", directory,
	}
	g := h.StartGateway(t, "servers: {browser: {command: "+h.EncodeJSON(command)+"}}")
	calls := `[["browser_navigate",{"url":"` + page + `"}],` +
		`["browser_type",{"element":"New password","target":"#new","text":"` + password + `"}],["browser_snapshot",{}],` +
		`["browser_click",{"element":"Save","target":"button"}],["browser_close",{}]]`
	r := h.RunCommand(t, h.NewNodeCommand(t, "dlp.mjs", g.Endpoint("browser"), calls))
	replies := strings.Split(r.Stdout, "\n")
	if len(replies) < 3 || !strings.Contains(replies[2], "Account of "+h.Marker) || strings.Contains(r.Stdout, h.Secret) {
		t.Fatalf("got %+v", r)
	}
	if got := h.ReceiveValue(t, submitted); got != password {
		t.Errorf("the page received %q, expected %q", got, password)
	}
	if strings.Contains(r.Stdout, password) {
		t.Errorf("the replies are %s", r.Stdout)
	}
	for _, record := range g.ReadRecords() {
		if text := h.EncodeJSON(record); strings.Contains(text, password) {
			t.Errorf("the log holds %s", text)
		}
	}
}
