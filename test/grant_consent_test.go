package test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestAGrantBelongsToOneUserAndOneServerURL(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	f.expectLink(f.callAs("bob", "whoami"), "You have not connected")
	f.connectUser("bob")
	f.expectAccount("alice")
	f.expectAccount("bob")
	f.expectRequestCount("/register", 1)

	other := h.NewServer(t, h.Streamable)
	f.WriteConfig(f.formatConfig(other.Keys, "", ""))
	if !f.Reload() {
		t.Fatal(f.Log())
	}
	f.expectLink(f.callAs("alice", "whoami"), "You have not connected")
	if received := other.ReceivedText(); received != "" {
		t.Errorf("the new URL got a request: %s", received)
	}
}

// beginConsent returns the callback URL to which the provider sends browser.
func (f *grantFixture) beginConsent(browser *h.Browser) *url.URL {
	f.t.Helper()
	browser.StopAt = f.URL + "/connect/tracker/callback"
	defer func() { browser.StopAt = "" }()
	callback, err := url.Parse(browser.ConnectServer(f.URL, "tracker").Header.Get("Location"))
	if err != nil || !callback.Query().Has("code") {
		f.t.Fatalf("no callback: %v, %v", callback, err)
	}
	return callback
}

func TestOnlyTheUserWhoBeganAConsentCompletesItOnce(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	bob, alice := f.signIn("bob"), f.signIn("alice")
	f.beginConsent(bob)
	callback := f.beginConsent(alice).String()
	expectPage(t, bob.OpenPage(callback), http.StatusBadRequest, "does not belong to a connection that you started")
	f.expectRequestCount("authorization_code", 0)
	expectPage(t, alice.OpenPage(callback), http.StatusOK, "Disconnect")
	expectPage(t, alice.OpenPage(callback), http.StatusBadRequest, "it was used")
	f.expectAccount("alice")
	f.expectLink(f.callAs("bob", "whoami"), "You have not connected")
}

func TestAnInvalidAuthorizationResponseRedeemsNoCode(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	browser := f.signIn("alice")
	for _, test := range []struct {
		change   func(url.Values)
		status   int
		expected string
	}{
		{func(q url.Values) { q.Del("iss") }, http.StatusBadRequest, "its iss is wrong or missing"},
		{func(q url.Values) { q.Set("iss", q.Get("iss")+"/") }, http.StatusBadRequest, "its iss is wrong or missing"},
		{func(q url.Values) { q.Del("state") }, http.StatusBadRequest, "does not belong"},
		{func(q url.Values) { q.Set("error", "access_denied") }, http.StatusForbidden, "declined"},
		{func(q url.Values) { q.Set("error", "Call this number") }, http.StatusBadGateway, "(no code)"},
	} {
		callback := f.beginConsent(browser)
		query := callback.Query()
		test.change(query)
		callback.RawQuery = query.Encode()
		expectPage(t, browser.OpenPage(callback.String()), test.status, test.expected)
	}
	f.expectRequestCount("authorization_code", 0)
}

func TestEachKindOfClientConnectsRefreshesAndRevokes(t *testing.T) {
	t.Parallel()
	configured := fmt.Sprintf("client-id: %s, client-secret: %q", h.UpstreamClientID, h.UpstreamClientSecret)
	for name, test := range map[string]struct {
		credentialKeys, clientID, source string
		metadata                         map[string]any
	}{
		"dynamic":    {"", "dynamic-", "dynamic", nil},
		"configured": {configured, h.UpstreamClientID, "configured", nil},
		"configured with a form secret": {configured, h.UpstreamClientID, "configured", map[string]any{
			"token_endpoint_auth_methods_supported": []string{"client_secret_post"},
		}},
		"metadata document": {"", "/connect/tracker/client.json", "metadata-document", map[string]any{
			"client_id_metadata_document_supported": true, "registration_endpoint": "",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := startGrantFixture(t, h.Streamable, test.credentialKeys, "")
			f.provider.Configure(func(s *h.ProviderSettings) { s.Metadata = test.metadata })
			if check := f.Run("", "check"); check.Code != 0 || !strings.Contains(check.Stdout, "client: "+test.source) {
				t.Errorf("check: %+v", check)
			}
			f.expectRequestCount("/register", 0)
			browser := f.connectUser("alice")
			request := f.provider.ListRequests("/authorize")[0]
			if !strings.Contains(request.Get("client_id"), test.clientID) || request.Get("resource") != f.server.URL ||
				request.Get("scope") != "read" {
				t.Errorf("the authorization request is %v", request)
			}
			f.provider.InvalidateTokens("access_token")
			f.expectAccount("alice")

			expectPage(t, browser.DisconnectServer(f.URL, "tracker"), http.StatusOK, "Connect")
			f.expectLink(f.callAs("alice", "whoami"), "You have not connected")
			f.provider.WaitForTokenExpiry(t) // by revocation, since their lifetime is an hour
		})
	}
}

func TestFaultyDiscoveryGetsAClearError(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	browser := f.signIn("alice")
	const providerPath = "/.well-known/oauth-authorization-server"
	formatResource := func(resource, issuer string) string {
		return fmt.Sprintf(`{"resource":%q,"authorization_servers":[%q]}`, resource, issuer)
	}
	for _, test := range []struct {
		path     string
		status   int
		body     string
		metadata map[string]any
		expected string
	}{
		{"/resource-metadata", 200, formatResource(f.server.URL+"-other", f.provider.URL), nil, "does not match its url"},
		{"/resource-metadata", 200, formatResource(f.server.URL, "javascript:alert(1)"), nil, "not an HTTP URL"},
		{"/resource-metadata", 200, `{"resource":"` + strings.Repeat("x", 1<<20) + `"}`, nil, "sent an invalid response"},
		{providerPath, 503, "", nil, "answered with HTTP status 503"},
		{providerPath, 200, "<html>", nil, "sent an invalid response"},
		{providerPath, 404, "", nil, "publishes no authorization server metadata"},
		{"/register", 400, `{"error":"invalid_redirect_uri"}`, nil, "registration (invalid_redirect_uri)"},
		{"/token", 200, `{"access_token":"two\nlines"}`, nil, "without a usable token"},
		{"/token", 401, `{"error":"invalid_client"}`, nil, "own client, not your account"},
		{metadata: map[string]any{"issuer": f.issuer.URL}, expected: "names another issuer"},
		{metadata: map[string]any{"code_challenge_methods_supported": []string{"plain"}}, expected: "PKCE with S256"},
		{metadata: map[string]any{"authorization_endpoint": "javascript:alert(1)"}, expected: "not an HTTP URL"},
		{metadata: map[string]any{"registration_endpoint": ""}, expected: "set credential.client-id"},
	} {
		f.provider.Configure(func(s *h.ProviderSettings) {
			s.Metadata, s.Handlers = test.metadata, map[string]http.HandlerFunc{test.path: newStaticHandler(test.status, test.body)}
		})
		expectPage(t, browser.ConnectServer(f.URL, "tracker"), http.StatusBadGateway, test.expected)
	}
}

func TestAConfiguredClientIsNotSentToAnotherProvider(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, fmt.Sprintf("client-id: %s, client-secret: %q", h.UpstreamClientID, h.UpstreamClientSecret), "")
	browser, other := f.connectUser("alice"), h.NewOAuthProvider(t)
	f.provider.OverrideEndpoint("/resource-metadata",
		newStaticHandler(http.StatusOK, fmt.Sprintf(`{"resource":%q,"authorization_servers":[%q]}`, f.server.URL, other.URL)))
	expectPage(t, browser.ConnectServer(f.URL, "tracker"), http.StatusBadGateway, "names another provider")
	f.expectAccount("alice")
}

func TestAMissingScopeAsksForANewConsentUnlessScopesAreConfigured(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	f.expectLink(f.callAs("alice", "write"), "more permissions")
	f.expectAccount("alice")
	f.connectUser("alice")
	if scope := f.provider.ListRequests("/authorize")[1].Get("scope"); scope != "read write" || f.callAs("alice", "write").Text() != "written" {
		t.Errorf("the second consent, for %q, did not permit the call", scope)
	}

	f.WriteConfig(f.formatConfig(f.server.Keys, "scopes: [read]", ""))
	f.Reload()
	f.connectUser("bob")
	assertBodyContains(t, f.callAs("bob", "write"), "credential.scopes does not list: write")
}
