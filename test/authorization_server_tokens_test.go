package test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"mcp-guardian/internal/audit"
	h "mcp-guardian/test/harness"
)

func TestACodeNeedsItsVerifierAndIsSingleUse(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	c := f.registerClient("")
	code := c.ObtainCode()
	for _, pair := range [][]string{
		{"code_verifier", ""},
		{"code_verifier", strings.Repeat("a", 43)},
		{"redirect_uri", "http://127.0.0.1:2/callback"},
		{"client_id", f.registerClient("").ID},
		{"code", code[:len(code)-4] + "AAAA"},
	} {
		expectTokenError(t, fmt.Sprint(pair), c.RedeemCode(code, pair...), 400, "invalid_grant")
	}
	expectTokenError(t, "a code as refresh token", c.RefreshTokens(code), 400, "invalid_grant")
	expectTokenError(t, "another grant", c.RedeemCode(code, "grant_type", "password"), 400, "unsupported_grant_type")

	tokens := c.RedeemCode(code)
	f.expectCall("db", tokens.AccessToken, "ok")
	expectTokenError(t, "the second use", c.RedeemCode(code), 400, "invalid_grant")
	f.expectCall("db", tokens.AccessToken, "401")
	expectTokenError(t, "a refresh after the second use", c.RefreshTokens(tokens.RefreshToken), 400, "invalid_grant")

	code = c.ObtainCode()
	results := runConcurrentRequests(20, func() h.Tokens { return c.RedeemCode(code) })
	if successes := slices.DeleteFunc(results, func(r h.Tokens) bool { return r.AccessToken == "" }); len(successes) != 1 {
		t.Errorf("%d concurrent requests redeemed one code", len(successes))
	}
}

func runConcurrentRequests(count int, send func() h.Tokens) []h.Tokens {
	results := make([]h.Tokens, count)
	var requests sync.WaitGroup
	for i := range results {
		requests.Go(func() { results[i] = send() })
	}
	requests.Wait()
	return results
}

func TestConfidentialClientsNeedTheirSecret(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "clients: [{client-id: portal, client-secret: 'a+b/c', redirect-uris: ['http://127.0.0.1/callback']}]", "")
	configured := h.NewOAuthClient(t, f.URL, "portal")
	configured.Secret = "a+b/c"
	for _, c := range []*h.OAuthClient{configured, f.registerClient(`"token_endpoint_auth_method":"client_secret_post"`)} {
		code := c.ObtainCode()
		expectTokenError(t, "no secret", c.RedeemCode(code, "client_secret", ""), 401, "invalid_client")
		refreshToken := c.RedeemCode(code).RefreshToken
		expectTokenError(t, "a wrong secret", c.RefreshTokens(refreshToken, "client_secret", "x"), 401, "invalid_client")
		expectTokenError(t, "revocation", c.PostForm("/oauth/revoke", "token", refreshToken, "client_secret", "x"), 401, "invalid_client")
		for _, secret := range []string{c.Secret, url.QueryEscape(c.Secret)} {
			reply := h.DoRequest(t, http.MethodPost, f.URL+"/oauth/token", "grant_type=refresh_token&refresh_token="+refreshToken,
				"Content-Type: application/x-www-form-urlencoded",
				"Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(c.ID+":"+secret)))
			if reply.Status != http.StatusOK || reply.Header.Get("Cache-Control") != "no-store" {
				t.Errorf("HTTP Basic with %q: %v", secret, reply)
			}
		}
	}
}

func TestRefreshTokensRotateAndReuseRevokesTheFamily(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	c := f.registerClient("")
	first, unrelated := c.SignIn(), c.SignIn()
	results := runConcurrentRequests(20, func() h.Tokens { return c.RefreshTokens(first.RefreshToken) })
	for _, result := range results {
		if result.RefreshToken == "" || result.RefreshToken == first.RefreshToken || result.RefreshToken != results[0].RefreshToken {
			t.Fatalf("concurrent refreshes got %+v and %+v", result, results[0])
		}
	}
	if count := f.issuer.Refreshes.Load(); count != 1 {
		t.Errorf("the provider got %d refreshes, expected 1", count)
	}
	third := c.RefreshTokens(results[0].RefreshToken)
	f.expectCall("db", third.AccessToken, "ok")

	expectTokenError(t, "a superseded token", c.RefreshTokens(first.RefreshToken), 400, "invalid_grant")
	expectTokenError(t, "the newest token of the family", c.RefreshTokens(third.RefreshToken), 400, "invalid_grant")
	f.expectCall("db", third.AccessToken, "401")
	f.expectCall("db", c.RefreshTokens(unrelated.RefreshToken).AccessToken, "ok")
	f.WaitForRecord("the revocation", func(r audit.Record) bool {
		return r.Kind == audit.KindToken && r.Method == "revoke" && r.Outcome == "denied" && r.UserID == "alice"
	})
}

func TestARefreshChecksTheUserWithTheProvider(t *testing.T) {
	t.Parallel()
	for _, isOpaque := range []bool{false, true} {
		f := startAuthorizationFixture(t, "", "",
			"policy: {default-action: DENY, rules: [{name: analysts, action: ALLOW, only-roles: analyst}]}")
		f.issuer.OpaqueTokens.Store(isOpaque)
		c := f.registerClient("")
		tokens := c.SignIn()

		// With opaque tokens, /userinfo fails after the provider has rotated its refresh token.
		failingPaths := map[bool][]string{false: {"/token"}, true: {"/token", "/userinfo"}}[isOpaque]
		for _, path := range failingPaths {
			for _, status := range []int{http.StatusServiceUnavailable, http.StatusOK} {
				f.issuer.OverrideEndpoint(path, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", status) })
				expectTokenError(t, fmt.Sprint(path, status), c.RefreshTokens(tokens.RefreshToken), 503, "temporarily_unavailable")
			}
			f.expectCall("db", tokens.AccessToken, "ok")
			f.issuer.OverrideEndpoint(path, nil)
			tokens = c.RefreshTokens(tokens.RefreshToken)
			f.expectCall("db", tokens.AccessToken, "ok")
		}

		f.issuer.SetLoginClaims(h.Claims{"sub": "alice", "roles": []string{"guest"}})
		tokens = c.RefreshTokens(tokens.RefreshToken)
		if got := f.callEcho("db", tokens.AccessToken); !strings.Contains(got, "-32602") {
			t.Errorf("opaque %v: after the role was removed: %s", isOpaque, got)
		}
		f.issuer.DisableUser("alice")
		expectTokenError(t, "a disabled user", c.RefreshTokens(tokens.RefreshToken), 400, "invalid_grant")
		f.expectCall("db", tokens.AccessToken, "401")
	}
}

func TestWithoutAProviderRefreshTokenAccessEndsAtExpiry(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "login-scopes: [profile]", "access-token-lifetime: 1s", "")
	tokens := f.registerClient("").SignIn()
	if tokens.RefreshToken != "" || tokens.ExpiresIn != 1 {
		t.Errorf("tokens: %+v", tokens)
	}
	f.WaitForLog("the provider issued no refresh token")
	h.WaitUntil(t, "the token's expiry", func() bool { return strings.Contains(f.callEcho("db", tokens.AccessToken), "has expired") })
}

func TestRevokingEitherTokenEndsTheSignIn(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	c := f.registerClient("")
	first, second := c.SignIn(), c.SignIn()
	expectTokenError(t, "another client", f.registerClient("").PostForm("/oauth/revoke", "token", first.AccessToken), 400, "invalid_grant")
	f.expectCall("db", first.AccessToken, "ok")
	for _, token := range []string{first.AccessToken, second.RefreshToken, second.RefreshToken, "unknown"} {
		expectTokenError(t, "revocation", c.PostForm("/oauth/revoke", "token", token), 200, "")
	}
	for range 2 {
		for _, tokens := range []h.Tokens{first, second} {
			f.expectCall("db", tokens.AccessToken, "401")
			expectTokenError(t, "a refresh", c.RefreshTokens(tokens.RefreshToken), 400, "invalid_grant")
		}
		f.Kill()
		f.Restart()
	}
}

func TestSignInsSurviveACrashAndAKeyRotation(t *testing.T) {
	t.Parallel()
	oldKey, newKey := strings.Repeat("o", 32), strings.Repeat("n", 32)
	f := startAuthorizationFixture(t, "", "", "keys: ["+oldKey+"]")
	c := f.registerClient(`"token_endpoint_auth_method":"client_secret_post"`)
	tokens, idle := c.SignIn(), c.SignIn()
	for _, keys := range []string{oldKey, newKey + ", " + oldKey, newKey} {
		f.Kill()
		f.WriteConfig(strings.Replace(f.config, oldKey, keys, 1))
		f.Restart()
		f.expectCall("db", tokens.AccessToken, "ok")
		tokens = c.RefreshTokens(tokens.RefreshToken)
	}
	f.expectCall("db", tokens.AccessToken, "ok")
	f.expectCall("db", idle.AccessToken, "401")
	expectTokenError(t, "a token of the removed key", c.RefreshTokens(idle.RefreshToken), 400, "invalid_grant")
}

func measureDirectorySize(t *testing.T, directory string) (size int64) {
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if entry != nil && entry.Name() == "audit" {
			return fs.SkipDir
		}
		if info, statErr := os.Stat(path); statErr == nil {
			size += info.Size()
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return size
}

func TestAnonymousCallersStoreNothing(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "")
	size, recordCount := measureDirectorySize(t, f.DataDir()), len(f.ReadRecords())
	for range 50 {
		c := f.registerClient("")
		c.Browser.StopAt = f.issuer.URL
		c.Browser.SubmitConsent(c.BuildAuthorizationURL(), "allow")
		expectTokenError(t, "an invented code", c.RedeemCode("mcpg_ac1_AAAA"), 400, "invalid_grant")
	}
	if got := measureDirectorySize(t, f.DataDir()); got != size || len(f.ReadRecords()) != recordCount {
		t.Errorf("the data-dir grew from %d to %d bytes, with the records %+v", size, got, f.ReadRecords())
	}
	for _, body := range []string{"", "[]", `{"client_name":"` + strings.Repeat("n", 70_000) + `"}`} {
		if got := h.PostMessage(t, f.URL+"/oauth/register", body); !strings.Contains(got.Body, "invalid_client_metadata") {
			t.Errorf("registration of %.20q: %v", body, got)
		}
	}
}

func TestAUsersOldestSignInIsRevokedAtTheLimit(t *testing.T) {
	t.Parallel()
	const signInLimit = 100
	f := startAuthorizationFixture(t, "", "", "")
	c := f.registerClient("")
	oldest, second := c.SignIn(), c.SignIn()
	for range signInLimit - 2 {
		c.SignIn()
	}
	f.expectCall("db", oldest.AccessToken, "ok")
	f.expectCall("db", c.SignIn().AccessToken, "ok")
	f.expectCall("db", oldest.AccessToken, "401")
	f.expectCall("db", c.RefreshTokens(second.RefreshToken).AccessToken, "ok")
}

func TestAClientWithAMetadataDocumentSignsIn(t *testing.T) {
	t.Parallel()
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"client_id":"https://%s/client.json","client_name":"Editor","redirect_uris":[%q]}`, r.Host, h.ClientRedirectURI)
	}))
	t.Cleanup(host.Close)
	authority := h.WriteFile(t, t.TempDir(), "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: host.Certificate().Raw})))
	f := startAuthorizationFixture(t, "",
		fmt.Sprintf("dynamic-registration: false, metadata-documents: {private-networks: [127.0.0.1], tls: {ca: %q}}", authority), "")
	if got := h.PostMessage(t, f.URL+"/oauth/register", "{}"); got.Status != http.StatusNotFound {
		t.Errorf("registration while it is disabled: %v", got)
	}
	c := h.NewOAuthClient(t, f.URL, host.URL+"/client.json")
	if page := c.Browser.OpenPage(c.BuildAuthorizationURL()); !strings.Contains(page.Body, host.Listener.Addr().String()) {
		t.Errorf("the page does not name the document's host: %s", page.Body)
	}
	code := c.ObtainCode()
	f.Restart() // the token endpoint must resolve the client itself
	tokens := c.RedeemCode(code)
	f.expectCall("db", tokens.AccessToken, "ok")
	f.WaitForRecord("the call", func(r audit.Record) bool { return r.Kind == audit.KindCall && r.ClientID == c.ID })

	host.Close()
	f.Restart()
	expectTokenError(t, "while the document is unavailable", c.RefreshTokens(tokens.RefreshToken), 503, "temporarily_unavailable")
}

func TestATokenExchangeGetsTheProvidersAccessToken(t *testing.T) {
	t.Parallel()
	subjects := make(chan string, 10)
	tokenURL := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		subjects <- r.PostFormValue("subject_token")
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"access_token":"exchanged-token","token_type":"Bearer"}`))
	})
	f := startAuthorizationFixture(t, "", "access-token-lifetime: 24h", "")
	c := f.registerClient("")
	earlier := c.SignIn()
	f.WriteConfig(strings.Replace(f.config, f.upstream.Keys,
		f.upstream.Keys+", credential: {type: token-exchange, client-id: gateway, client-secret: s, token-url: "+tokenURL+"}", 1))
	if !f.Reload() {
		t.Fatal("the reload failed")
	}
	if got := f.callEcho("db", earlier.AccessToken); !strings.Contains(got, "a newer access token") || len(subjects) > 0 {
		t.Errorf("a token from before the reload: %s, with %d exchanges", got, len(subjects))
	}

	tokens := c.RefreshTokens(earlier.RefreshToken)
	if tokens.ExpiresIn > 3600 {
		t.Errorf("the token lasts %d s, longer than the provider's", tokens.ExpiresIn)
	}
	f.expectCall("db", tokens.AccessToken, "ok")
	subject := h.ReceiveValue(t, subjects)
	f.expectCall("db", subject, "ok") // only the provider's token passes here besides the gateway's
	if strings.HasPrefix(subject, "mcpg_") || !strings.Contains(f.upstream.ReceivedText(), "Bearer exchanged-token") {
		t.Errorf("the exchange got %q, and the server %s", subject, f.upstream.ReceivedText())
	}
}
