//go:build real

package real_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/test/harness"
)

func TestClientsSignInAndConnectAnOAuthServerInChromium(t *testing.T) {
	chromium, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("%v; install Chromium, or name it in CHROMIUM", err)
	}
	const trackerName = `Tracker <b>"&"</b>`
	// The provider needs the gateway's port, so the first start only assigns one.
	g := harness.StartGateway(t, `servers: {unused: {url: "http://127.0.0.1:1/mcp"}}`)
	services := harness.StartProcess(t, harness.NewNodeCommand(t, "oauth_services.mjs", g.URL))
	addresses := services.WaitForLog(`issuer (http\S+) tracker (http\S+)\n`)
	g.WriteConfig(fmt.Sprintf(`
		public-url: %q
		admin: {listen: "${ADMIN_LISTEN}", roles: [admin]}
		auth:
			oidc: {issuer: %q, client-id: guardian-web, client-secret: made-up-secret, login-parameters: {prompt: consent}}
			authorization-server: {enabled: true}
			browser-session: {recheck-interval: 1s}
		servers:
			tracker: {name: %q, url: %q, credential: {type: oauth}}
			db: {name: Sample database, command: [%[5]q, -stdio]}
			payroll: {command: [%[5]q, -stdio]}
		policy:
			rules: [{name: payroll-for-admins, action: DENY, servers: payroll, exempt-roles: admin}]`,
		g.URL, addresses[1], trackerName, addresses[2], harness.GetBinaryPath("sample-db")))
	g.Restart()

	cmd := harness.NewNodeCommand(t, "oauth_browser.mjs", harness.EncodeJSON(map[string]string{
		"chromium": chromium, "gateway": g.URL, "console": g.AdminURL, "trackerName": trackerName, "home": t.TempDir(),
		"python": getFastMCPCommand(t)[0], "mcpRemote": harness.GetToolPath(t, "npm", "node_modules", ".bin", "mcp-remote"),
	}))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s\ngateway: %s\nproviders: %s", err, output, g.Log(), services.Log())
	}
	for _, user := range []string{"ann", "ben", "cy"} {
		g.WaitForRecord("the call of "+user, func(r audit.Record) bool {
			return r.Tool == "whoami" && r.UserID == user && r.Issuer == addresses[1]
		})
	}
}

func TestReplicasShareBrowserSessions(t *testing.T) {
	c := startAuthorizationCluster(t)
	browser, pageURL := harness.NewBrowser(t), c.client.GatewayURL+"/connect"
	page := browser.OpenPage(pageURL) // consecutive requests of the sign-in reach different replicas
	browser.StopAt = c.issuer.URL
	expectStatusOnReplicas := func(expected int) {
		t.Helper()
		for index, replica := range c.replicas {
			if status := browser.OpenPage(replica.URL + "/connect").Status; status != expected {
				t.Fatalf("replica %d: status %d, expected %d", index, status, expected)
			}
		}
	}
	expectStatusOnReplicas(http.StatusOK)

	cookies := browser.Jar.Cookies(page.URL)
	token := regexp.MustCompile(`name="csrf" value="(.*)"`).FindStringSubmatch(page.Body)[1]
	browser.SubmitForm(pageURL+"/sign-out", url.Values{"csrf": {token}})
	browser.Jar.SetCookies(page.URL, cookies)
	expectStatusOnReplicas(http.StatusSeeOther)
}
