package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/audit"
	"mcp-guardian/test/harness"
)

// startLoginGateway starts a gateway with browser sign-in at a new issuer. settings has further top-level keys.
func startLoginGateway(t *testing.T, settings string) (*harness.Gateway, *harness.Issuer) {
	t.Helper()
	issuer := harness.NewIssuer(t)
	issuer.EnableLogin()
	g := harness.StartGateway(t, fmt.Sprintf(`
		public-url: "http://${LISTEN}/gateway"
		auth:
			oidc: {issuer: %q, audience: guardian, client-id: %s, client-secret: %s}
			browser-session: {recheck-interval: 1s}
		%s`, issuer.URL, harness.LoginClientID, harness.LoginClientSecret, settings))
	return g, issuer
}

const consoleLoginSettings = `admin: {listen: "${ADMIN_LISTEN}", roles: [admin], audience: guardian-admin}
		servers: {db: {url: "http://127.0.0.1:1/mcp"}}`

// openConsoleSignIn does what the console's page does when its button is pressed.
func openConsoleSignIn(t *testing.T, g *harness.Gateway, consoleURL, verifier string) harness.Page {
	t.Helper()
	browser := harness.NewBrowser(t)
	var settings struct{ URL string }
	if err := json.Unmarshal([]byte(browser.OpenPage(g.AdminURL+"/api/login").Body), &settings); err != nil {
		t.Fatal(err)
	}
	browser.StopAt = consoleURL
	query := url.Values{"console": {consoleURL}, "challenge": {oauth2.S256ChallengeFromVerifier(verifier)}}
	return browser.OpenPage(settings.URL + "?" + query.Encode())
}

// redeemConsoleCode returns the session token for the code in page's redirect, or "".
func redeemConsoleCode(t *testing.T, g *harness.Gateway, page harness.Page, verifier string) string {
	t.Helper()
	_, code, _ := strings.Cut(page.Header.Get("Location"), "/#login=")
	reply := harness.DoRequest(t, http.MethodPost, g.AdminURL+"/api/login", fmt.Sprintf(`{"code":%q,"verifier":%q}`, code, verifier))
	var body struct{ Token string }
	if err := json.Unmarshal([]byte(reply.Body), &body); err != nil {
		t.Fatal(reply)
	}
	return body.Token
}

func TestConsoleSignsInAtTheIssuer(t *testing.T) {
	t.Parallel()
	g, issuer := startLoginGateway(t, consoleLoginSettings)
	getStatus := func(method, token string) int {
		return harness.DoRequest(t, method, g.AdminURL+"/api/session", "", harness.FormatBearerHeader(token)...).Status
	}
	signIn := func() string {
		return redeemConsoleCode(t, g, openConsoleSignIn(t, g, g.AdminURL+"/", "verifier"), "verifier")
	}

	issuer.SetLoginClaims(harness.Claims{"sub": "root", "roles": []string{"admin"}})
	page := openConsoleSignIn(t, g, g.AdminURL+"/", "verifier")
	if redeemConsoleCode(t, g, page, "another verifier") != "" {
		t.Error("the code was accepted with another verifier")
	}
	if redeemConsoleCode(t, g, openConsoleSignIn(t, g, g.AdminURL+"/", ""), "") != "" {
		t.Error("a page that started no sign-in redeemed a code")
	}
	token := redeemConsoleCode(t, g, page, "verifier")
	if redeemConsoleCode(t, g, page, "verifier") != "" {
		t.Error("the code was accepted twice")
	}
	if status := getStatus(http.MethodPost, token); status != http.StatusOK {
		t.Fatalf("the session got status %d", status)
	}
	g.WaitForRecord("the sign-in", func(r audit.Record) bool { return r.Kind == audit.KindAdmin && r.UserID == "root" })
	if reply := g.CallTool("db", token, "query", "{}"); reply.Status != http.StatusUnauthorized {
		t.Errorf("an MCP route answered the console's token with %v", reply)
	}
	getStatus(http.MethodDelete, token)
	if status := getStatus(http.MethodGet, token); status != http.StatusUnauthorized {
		t.Errorf("status %d after sign-out", status)
	}

	token = signIn()
	issuer.SetLoginClaims(harness.Claims{"sub": "root"})
	harness.WaitUntil(t, "the removed role to take effect", func() bool { return getStatus(http.MethodGet, token) == http.StatusForbidden })
	issuer.DisableUser("root")
	harness.WaitUntil(t, "the session to end", func() bool { return getStatus(http.MethodGet, token) == http.StatusUnauthorized })
}

func TestConsoleSignInReturnsOnlyToTheConsole(t *testing.T) {
	t.Parallel()
	g, _ := startLoginGateway(t, consoleLoginSettings)
	for consoleURL, expected := range map[string]int{
		strings.Replace(g.AdminURL, "127.0.0.1", "localhost", 1) + "/": http.StatusSeeOther,
		g.AdminURL + "/other/":         http.StatusBadRequest,
		"http://127.0.0.1:1/":          http.StatusBadRequest,
		"https://console.example.com/": http.StatusBadRequest,
	} {
		if page := openConsoleSignIn(t, g, consoleURL, "verifier"); page.Status != expected {
			t.Errorf("%s: status %d, expected %d", consoleURL, page.Status, expected)
		}
	}
}

func TestAdminAPIRefusesTokensOfMCPClients(t *testing.T) {
	t.Parallel()
	g, issuer := startLoginGateway(t, consoleLoginSettings)
	for _, test := range []struct {
		audience []string
		expected int
	}{
		{[]string{"guardian-admin"}, http.StatusOK},
		{[]string{"guardian"}, http.StatusUnauthorized},
		{[]string{"other"}, http.StatusUnauthorized},
		{[]string{"guardian-admin", "guardian"}, http.StatusUnauthorized},
		{[]string{"guardian-admin", g.URL + "/gateway/mcp"}, http.StatusUnauthorized},
	} {
		token := issuer.IssueTokenWithClaims(harness.Claims{"aud": test.audience, "roles": []string{"admin"}})
		reply := harness.DoRequest(t, http.MethodGet, g.AdminURL+"/api/status", "", harness.FormatBearerHeader(token)...)
		if reply.Status != test.expected {
			t.Errorf("aud %q: %v, expected status %d", test.audience, reply, test.expected)
		}
	}
	if reply := g.GetAdmin("/api/status"); reply.Status != http.StatusOK {
		t.Errorf("the admin token: %v", reply)
	}
}

func TestCheckVerifiesBrowserSignIn(t *testing.T) {
	t.Parallel()
	issuer, directory := harness.NewIssuer(t), t.TempDir()
	harness.WriteFile(t, directory, "guardian.yaml", harness.FormatConfig(fmt.Sprintf(`
		public-url: https://mcp.example.com
		auth: {oidc: {issuer: %q, client-id: web}, authorization-server: {enabled: true}}
		servers: {db: {%s}}`, issuer.URL, harness.NewServer(t, harness.PlainJSON).Keys)))
	if run := harness.Run(t, directory, "", "check"); run.Code != 1 || !strings.Contains(run.Stdout, "lacks authorization_endpoint") {
		t.Errorf("without the endpoints: %+v", run)
	}
	issuer.EnableLogin()
	run := harness.Run(t, directory, "", "check")
	if run.Code != 0 || !strings.Contains(run.Stdout, "https://mcp.example.com/oauth/callback") || strings.Contains(run.Stdout, "cannot register") {
		t.Errorf("with the endpoints: %+v", run)
	}
}
