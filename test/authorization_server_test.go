package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	h "mcp-guardian/test/harness"
)

// An authorizationFixture is a gateway with the authorization server, its provider and one upstream server.
type authorizationFixture struct {
	*h.Gateway
	issuer   *h.Issuer
	upstream *h.Server
	t        *testing.T
	config   string
}

// startAuthorizationFixture starts a gateway. In config, UPSTREAM stands for the keys of the upstream server;
// if it names no servers, there is one, db.
func startAuthorizationFixture(t *testing.T, issuerKeys, serverKeys, config string) *authorizationFixture {
	t.Helper()
	f := &authorizationFixture{issuer: h.NewIssuer(t), upstream: h.NewServer(t, h.PlainJSON), t: t}
	f.issuer.EnableLogin()
	f.issuer.SetLoginClaims(h.Claims{"sub": "alice", "roles": []string{"analyst"}, "department": "sales"})
	if !strings.Contains(config, "UPSTREAM") {
		config += "\nservers: {db: {UPSTREAM}}"
	}
	address := h.FindFreeAddress(t)
	f.config = "listen: " + address + "\n" + h.FormatAuthorizationServerConfig(f.issuer, address, issuerKeys, serverKeys) +
		strings.ReplaceAll(config, "UPSTREAM", f.upstream.Keys)
	f.Gateway = h.StartGateway(t, f.config)
	return f
}

func (f *authorizationFixture) registerClient(metadata string) *h.OAuthClient {
	f.t.Helper()
	return h.RegisterOAuthClient(f.t, f.URL, metadata)
}

// callEcho calls echo on server, and returns "ok" or the HTTP status and JSON-RPC error.
func (f *authorizationFixture) callEcho(server, token string) string {
	reply := f.CallTool(server, token, "echo", `{"text":"ok"}`)
	if reply.Text() == "ok" {
		return "ok"
	}
	return reply.String()
}

func (f *authorizationFixture) expectCall(server, token, expected string) {
	f.t.Helper()
	if got := f.callEcho(server, token); !strings.HasPrefix(got, expected) {
		f.t.Errorf("call to %s: got %s, expected %s", server, got, expected)
	}
}

// listEndpointServers returns the servers whose echo tool the aggregated endpoint at path lists, or nil if it
// refuses token.
func (f *authorizationFixture) listEndpointServers(path, token string) (servers []string) {
	request, header := h.FormatRequest("1", "tools/list", "{}"), h.FormatBearerHeader(token)
	if status := h.PostMessage(f.t, f.URL+path, request, header...).Status; status == 401 || status == 403 {
		return nil
	}
	reply := h.PostMessage(f.t, f.URL+path, request, h.OpenSession(f.t, f.URL+path, header...)...)
	for tool := range reply.Result.Get("tools").Elements() {
		if server, found := strings.CutSuffix(tool.Get("name").Str(), "__echo"); found {
			servers = append(servers, server)
		}
	}
	slices.Sort(servers)
	return servers
}

func expectTokenError(t *testing.T, description string, got h.Tokens, status int, code string) {
	t.Helper()
	if got.Status != status || got.Error != code || got.AccessToken != "" {
		t.Errorf("%s: got %+v, expected %d %s", description, got, status, code)
	}
}

func TestEveryRouteLeadsToTheAuthorizationServer(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "virtual-servers: {data: {servers: [db]}}\nallowed-origins: [https://app.example.com]")
	for _, path := range []string{"/mcp", "/mcp/data", "/mcp/db"} {
		challenge := h.PostMessage(t, f.URL+path, h.FormatRequest("1", "ping", "{}")).Header.Get("WWW-Authenticate")
		address := strings.Split(challenge, `"`)[1]
		expected := fmt.Sprintf(`{"resource":%q,"resource_name":"MCP Guardian","authorization_servers":[%q]`, f.URL+path, f.URL)
		if got := h.DoRequest(t, http.MethodGet, address, ""); !strings.HasPrefix(got.Body, expected) {
			t.Errorf("%s: got %v, expected %s", address, got, expected)
		}
	}
	metadata := h.DoRequest(t, http.MethodGet, f.URL+"/.well-known/oauth-authorization-server", "", "Origin: https://app.example.com")
	for _, expected := range []string{
		`"issuer":"` + f.URL + `"`, `"registration_endpoint":"` + f.URL + `/oauth/register"`,
		`"code_challenge_methods_supported":["S256"]`, `"authorization_response_iss_parameter_supported":true`,
		`"client_id_metadata_document_supported":true`,
	} {
		if !strings.Contains(metadata.Body, expected) {
			t.Errorf("the metadata %s lacks %s", metadata.Body, expected)
		}
	}
	for _, path := range []string{"/.well-known/oauth-authorization-server", "/oauth/register", "/oauth/token", "/oauth/revoke"} {
		for origin, expected := range map[string]string{"https://app.example.com": "https://app.example.com", "https://other.example.com": ""} {
			header := h.DoRequest(t, http.MethodOptions, f.URL+path, "", "Origin: "+origin, "Access-Control-Request-Method: POST").Header
			if got := header.Get("Access-Control-Allow-Origin"); got != expected || header.Get("Access-Control-Allow-Credentials") != "" {
				t.Errorf("preflight of %s from %s: %v", path, origin, header)
			}
		}
	}
	if metadata.Header.Get("Access-Control-Allow-Origin") == "" {
		t.Error("an allowed origin cannot read the metadata")
	}
}

func TestTheAuthorizationServerIsOffByDefault(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	token := f.registerClient("").SignIn().AccessToken
	f.WriteConfig(strings.Replace(f.config, "enabled: true,", "", 1))
	f.Restart()
	f.expectCall("db", token, "401")
	for _, path := range []string{"/.well-known/oauth-authorization-server", "/oauth/authorize"} {
		if got := h.DoRequest(t, http.MethodGet, f.URL+path, ""); got.Status != http.StatusNotFound {
			t.Errorf("%s: %v", path, got)
		}
	}
	if got := h.DoRequest(t, http.MethodGet, f.URL+"/.well-known/oauth-protected-resource/mcp", ""); !strings.Contains(got.Body, f.issuer.URL) {
		t.Errorf("the metadata does not name the provider: %v", got)
	}
}

func TestAuthorizationServerUnderAPathPrefix(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	base := f.URL + "/gateway"
	f.WriteConfig(strings.Replace(f.config, "public-url: "+f.URL, "public-url: "+base, 1))
	f.Restart()
	metadata := h.DoRequest(t, http.MethodGet, f.URL+"/.well-known/oauth-authorization-server/gateway", "")
	if !strings.Contains(metadata.Body, `"token_endpoint":"`+base+`/oauth/token"`) {
		t.Errorf("metadata: %v", metadata)
	}
	f.expectCall("db", h.RegisterOAuthClient(t, base, "").SignIn("resource", base+"/mcp/db").AccessToken, "ok")
}

func TestAUserHasOneIdentityByEitherKindOfToken(t *testing.T) {
	t.Parallel()
	for _, isOpaque := range []bool{false, true} {
		f := startAuthorizationFixture(t, "role-map: {analyst: [reader]}",
			"clients: [{client-id: editor, redirect-uris: ['http://127.0.0.1/callback']}]",
			"policy: {default-action: DENY, rules: [{name: sales, action: ALLOW, only-roles: reader, claims: {department: sales}}]}")
		f.issuer.OpaqueTokens.Store(isOpaque)
		// The mock provider refuses the parameter resource, as Entra ID does.
		tokens := h.NewOAuthClient(t, f.URL, "editor").SignIn("resource", f.Endpoint("db"))
		providerToken := f.issuer.IssueTokenWithClaims(h.Claims{"sub": "alice", "roles": []string{"analyst"}, "department": "sales"})

		// A session belongs to one user key.
		session := h.OpenSession(t, f.URL+"/mcp", h.FormatBearerHeader(providerToken)...)
		sessionHeaders := slices.DeleteFunc(session, func(header string) bool { return strings.HasPrefix(header, "Authorization") })
		wideToken := f.registerClient("").SignIn().AccessToken
		reply := h.PostMessage(t, f.URL+"/mcp", h.FormatToolCall("2", "db__echo", `{"text":"ok"}`),
			append(sessionHeaders, h.FormatBearerHeader(wideToken)...)...)
		if reply.Text() != "ok" {
			t.Errorf("opaque %v: the session of the provider's token: %v", isOpaque, reply)
		}

		f.expectCall("db", tokens.AccessToken, "ok")
		call := f.WaitForRecord("the call", func(r audit.Record) bool { return r.Kind == audit.KindCall && r.ClientID == "editor" })
		if call.UserID != "alice" || call.Issuer != f.issuer.URL || !slices.Equal(call.Roles, []string{"reader"}) {
			t.Errorf("opaque %v: record %+v", isOpaque, call)
		}
		f.WaitForRecord("the authorization", func(r audit.Record) bool {
			return r.Kind == audit.KindToken && r.Method == "authorize" && r.UserID == "alice" && r.ClientID == "editor" &&
				r.ClientAddress != "" && strings.Contains(r.Detail, h.ClientRedirectURI)
		})
		if text := f.Log() + h.EncodeJSON(f.ReadRecords()) + f.upstream.ReceivedText(); strings.Contains(text, "mcpg_") {
			t.Errorf("a token is in the log, a record or an upstream request: %s", text)
		}
	}
}

func TestPolicyReadsTheMCPClient(t *testing.T) {
	t.Parallel()
	rego := h.WriteFile(t, t.TempDir(), "client.rego",
		"package guardian.rules.client\n\ndeny contains \"unknown client\" if input.client != \"editor\"\n")
	f := startAuthorizationFixture(t, "", "clients: [{client-id: editor, redirect-uris: ['http://127.0.0.1/callback']}]",
		fmt.Sprintf("policy: {paths: [%q]}", rego))
	f.expectCall("db", h.NewOAuthClient(t, f.URL, "editor").SignIn().AccessToken, "ok")
	impostor := f.registerClient(`"client_id":"editor","client_name":"editor"`).SignIn()
	if got := f.callEcho("db", impostor.AccessToken); !strings.Contains(got, "unknown client") {
		t.Errorf("a dynamic client named editor: %s", got)
	}
}

func TestConsentPrecedesTheProviderAndIsBoundToTheBrowser(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "advertised-scopes: [mcp]", "", "")
	c := f.registerClient(`"client_name":"<script>x</script>\u202e"`)
	address := c.BuildAuthorizationURL("state", "a&b=c", "scope", "mcp directory:write")
	c.Browser.StopAt = f.issuer.URL
	consent := c.Browser.OpenPage(address)
	for _, expected := range []string{`&lt;script&gt;x&lt;/script&gt;\u202e`, "http://127.0.0.1:1", "<dd>mcp</dd>", "Not verified"} {
		if !strings.Contains(consent.Body, expected) {
			t.Errorf("the page lacks %s: %s", expected, consent.Body)
		}
	}
	if !strings.Contains(consent.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'") || consent.Header.Get("X-Frame-Options") != "DENY" {
		t.Errorf("the page can be framed: %v", consent.Header)
	}

	otherBrowser := h.NewBrowser(t)
	for description, token := range map[string]string{
		"no token":                  "",
		"another browser's token":   otherBrowser.FetchCSRFToken(address),
		"another request's token":   c.Browser.FetchCSRFToken(c.BuildAuthorizationURL()),
		"another client's token":    c.Browser.FetchCSRFToken(f.registerClient("").BuildAuthorizationURL("state", "a&b=c")),
		"a token that is not valid": "AAAA",
	} {
		if got := c.Browser.SubmitForm(address, url.Values{"csrf": {token}, "decision": {"allow"}}); got.Status != http.StatusForbidden {
			t.Errorf("%s: status %d", description, got.Status)
		}
	}

	toProvider := c.Browser.SubmitConsent(address, "allow")
	if query := toProvider.ParseLocationQuery(); query.Has("resource") || query.Get("scope") != "email mcp offline_access openid profile" {
		t.Errorf("the provider got %v", query)
	}
	c.Browser.StopAt, otherBrowser.StopAt = f.URL, c.RedirectURI
	callback := c.Browser.OpenPage(toProvider.Header.Get("Location")).Header.Get("Location")
	if got := otherBrowser.OpenPage(callback); got.Status != http.StatusBadRequest {
		t.Errorf("the callback in a browser that did not consent: %d %v", got.Status, got.Header)
	}
	callbackURL, _ := url.Parse(callback)
	cookies := c.Browser.Jar.Cookies(callbackURL)
	c.Browser.StopAt = c.RedirectURI
	if query := c.Browser.OpenPage(callback).ParseLocationQuery(); query.Get("code") == "" || query.Get("state") != "a&b=c" || query.Get("iss") != f.URL {
		t.Errorf("authorization response: %v", query)
	}
	c.Browser.Jar.SetCookies(callbackURL, cookies)
	if got := c.Browser.OpenPage(callback); got.Status != http.StatusBadRequest {
		t.Errorf("the second use of state: %d %v", got.Status, got.Header)
	}
	if got := c.Browser.OpenPage(address); got.Status != http.StatusOK {
		t.Errorf("a second authorization skipped the consent page: %d", got.Status)
	}

	denied := c.Browser.SubmitConsent(address, "deny").ParseLocationQuery()
	f.issuer.DisableUser("alice")
	for _, query := range []url.Values{denied, c.Browser.SubmitConsent(address, "allow").ParseLocationQuery()} {
		if query.Get("error") != "access_denied" || query.Has("code") || query.Get("state") != "a&b=c" || query.Get("iss") != f.URL {
			t.Errorf("denial: %v", query)
		}
	}
}

func TestInvalidAuthorizationRequests(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	c := f.registerClient("")
	c.Browser.StopAt = c.RedirectURI
	for _, test := range [][]string{
		{"invalid_request", "code_challenge", ""},
		{"invalid_request", "code_challenge", "short"},
		{"invalid_request", "code_challenge_method", ""},
		{"invalid_request", "code_challenge_method", "plain"},
		{"invalid_request", "state", strings.Repeat("s", 3000)},
		{"unsupported_response_type", "response_type", "token"},
		{"invalid_target", "resource", "https://other.example.com/mcp"},
		{"invalid_target", "resource", f.URL + "/api"},
		{"invalid_target", "resource", f.URL + "/mcp/db/../../api"},
		{"invalid_target", "resource", f.URL + "/mcp#fragment"},
	} {
		query := c.Browser.OpenPage(c.BuildAuthorizationURL(test[1:]...)).ParseLocationQuery()
		if query.Get("error") != test[0] || query.Get("iss") != f.URL {
			t.Errorf("%.60v: got %.200v", test, query)
		}
	}

	// These must not redirect. The browser would stop before the named host.
	hosted := f.registerClient(`"redirect_uris":["https://app.example.com/callback"]`)
	hosted.RedirectURI, c.Browser.StopAt = "https://app.example.com/callback", "http"
	for _, address := range []string{
		c.BuildAuthorizationURL("client_id", "unknown"),
		c.BuildAuthorizationURL("redirect_uri", c.RedirectURI+"/other"),
		c.BuildAuthorizationURL("redirect_uri", hosted.RedirectURI),
		c.BuildAuthorizationURL() + "&redirect_uri=" + url.QueryEscape(hosted.RedirectURI),
		hosted.BuildAuthorizationURL("response_type", "token"),
	} {
		if got := c.Browser.OpenPage(address); got.Status != http.StatusBadRequest || got.Header.Get("Location") != "" {
			t.Errorf("%s: %d %v", address, got.Status, got.Header)
		}
	}
}

func TestLoopbackPortsAndPrivateSchemes(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "redirect-schemes: [Cursor]", "")
	c := f.registerClient(`"redirect_uris":["http://localhost:1/callback?window=1","cursor://editor/callback","vscode://editor/callback"]`)
	for _, c.RedirectURI = range []string{"http://localhost:2/callback?window=1", "cursor://editor/callback"} {
		f.expectCall("db", c.SignIn().AccessToken, "ok")
	}
	c.RedirectURI = "vscode://editor/callback"
	if got := c.Browser.OpenPage(c.BuildAuthorizationURL()); got.Status != http.StatusBadRequest || !strings.Contains(got.Body, "redirect-schemes") {
		t.Errorf("a scheme that is not allowed: %d %s", got.Status, got.Body)
	}
	refusal := h.PostMessage(t, f.URL+"/oauth/register", `{"redirect_uris":["vscode://editor/callback"]}`)
	var body struct{ Error string }
	if _ = json.Unmarshal([]byte(refusal.Body), &body); body.Error != "invalid_redirect_uri" {
		t.Errorf("registration with that scheme: %v", refusal)
	}
}

func TestGatewayTokensOpenOnlyTheirResource(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", `admin: {listen: "127.0.0.1:0", roles: [analyst]}
servers: {db: {UPSTREAM}, files: {UPSTREAM}, payroll: {UPSTREAM, audience: [payroll-api]}}
virtual-servers: {data: {servers: [db]}}`)
	c := f.registerClient("")
	listReachable := func(token string) (routes []string) {
		for _, server := range []string{"db", "files", "payroll"} {
			if f.callEcho(server, token) == "ok" {
				routes = append(routes, server)
			}
		}
		for _, path := range []string{"/mcp", "/mcp/data"} {
			if servers := f.listEndpointServers(path, token); servers != nil {
				routes = append(routes, fmt.Sprint(path, servers))
			}
		}
		return routes
	}
	for resource, expected := range map[string]string{
		"":                      "[db files /mcp[db files] /mcp/data[db]]",
		f.URL + "/":             "[db files /mcp[db files] /mcp/data[db]]",
		f.URL + "/mcp":          "[/mcp[db files]]",
		f.URL + "/mcp/data":     "[/mcp/data[db]]",
		f.URL + "/mcp/files/":   "[files]",
		f.URL + "/mcp/db/sse":   "[db]",
		f.URL + "/mcp/payroll":  "[]",
		f.URL + "/mcp/database": "[]",
	} {
		token := c.SignIn("resource", resource).AccessToken
		if got := fmt.Sprint(listReachable(token)); got != expected {
			t.Errorf("resource %q opens %s, expected %s", resource, got, expected)
		}
		if got := h.DoRequest(t, http.MethodGet, f.AdminURL+"/api/status", "", h.FormatBearerHeader(token)...); got.Status != http.StatusUnauthorized {
			t.Errorf("resource %q on the admin API: %v", resource, got)
		}
	}

	narrow := c.SignIn("resource", f.Endpoint("db"))
	expectTokenError(t, "a wider resource", c.RefreshTokens(narrow.RefreshToken, "resource", f.URL), 400, "invalid_target")
	f.expectCall("db", narrow.RefreshToken, "401")
	expectTokenError(t, "an access token as refresh token", c.RefreshTokens(narrow.AccessToken), 400, "invalid_grant")
	f.expectCall("files", c.RedeemCode(c.ObtainCode(), "resource", f.Endpoint("db")).AccessToken, "401")

	f.issuer.SetLoginClaims(h.Claims{"sub": "alice", "aud": []string{"guardian", "payroll-api"}})
	f.expectCall("payroll", c.SignIn("resource", f.Endpoint("payroll")).AccessToken, "ok")
	f.expectCall("payroll", c.SignIn("resource", f.Endpoint("db")).AccessToken, "401")
	startAuthorizationFixture(t, "", "", "").expectCall("db", c.SignIn().AccessToken, "401")
}

func TestScopesNeedBothTheProviderAndTheUser(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "required-scopes: [mcp]", "", `servers:
  db: {UPSTREAM, required-scopes: [db]}
  files: {UPSTREAM, required-scopes: [files], advertised-scopes: ["api://guardian/files"]}`)
	c := f.registerClient("")

	f.issuer.SetLoginClaims(h.Claims{"sub": "alice", "scope": "mcp"})
	f.expectCall("db", c.SignIn("scope", "mcp db").AccessToken, "403")

	// Like Entra ID, the provider now returns every scope of the user, under its short name.
	f.issuer.SetLoginClaims(h.Claims{"sub": "alice", "scope": "mcp db files admin"})
	for requested, expected := range map[string]string{
		"mcp db admin": "db mcp", "mcp api://guardian/files": "files mcp", "": "db files mcp", "offline_access": "db files mcp",
	} {
		tokens := c.SignIn("scope", requested)
		servers := strings.Join(append(f.listEndpointServers("/mcp", tokens.AccessToken), "mcp"), " ")
		if tokens.Scope != expected || servers != expected {
			t.Errorf("requested %q: got the scopes %q and the servers %q, expected %q", requested, tokens.Scope, servers, expected)
		}
	}
	if got := c.RefreshTokens(c.SignIn("scope", "mcp db").RefreshToken, "scope", "mcp files"); got.Scope != "mcp" {
		t.Errorf("a refresh with other scopes: %+v", got)
	}
}

func TestGatewayTokensNeverOpenTheAdminAPI(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", `admin: {listen: "127.0.0.1:0", roles: [admin], audience: [console]}`)
	claims := h.Claims{"sub": "alice", "roles": []string{"admin"}, "aud": "console"}
	f.issuer.SetLoginClaims(claims)
	for token, expected := range map[string]int{
		f.issuer.IssueTokenWithClaims(claims):     http.StatusOK,
		f.registerClient("").SignIn().AccessToken: http.StatusUnauthorized,
	} {
		if got := h.DoRequest(t, http.MethodGet, f.AdminURL+"/api/status", "", h.FormatBearerHeader(token)...); got.Status != expected {
			t.Errorf("token %.12s: got %v, expected %d", token, got, expected)
		}
	}
}
