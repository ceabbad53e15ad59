package login

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
	"mcp-guardian/test/harness"
)

// A fixture is a service behind a listener. /start runs a flow whose results are kept, and /me needs a session.
type fixture struct {
	*Service
	issuer  *harness.Issuer
	url     string
	results chan Result
}

func newFixture(t *testing.T, issuerKeys string) *fixture {
	t.Helper()
	routes, log := http.NewServeMux(), slog.New(slog.DiscardHandler)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	f := &fixture{issuer: harness.NewIssuer(t), url: server.URL, results: make(chan Result, 100)}
	f.issuer.EnableLogin()
	f.issuer.SetLoginClaims(harness.Claims{"sub": "alice", "roles": []string{"admin"}})
	cfg, err := config.Parse("guardian.yaml", fmt.Appendf(nil,
		"guardian: {public-url: %q, data-dir: %q, auth: {oidc: {issuer: %q, audience: guardian, client-id: %s, client-secret: %s, %s}}}",
		f.url, t.TempDir(), f.issuer.URL, harness.LoginClientID, harness.LoginClientSecret, issuerKeys))
	requireNoError(t, err)
	verifier, err := auth.New(cfg, log)
	requireNoError(t, err)
	t.Cleanup(verifier.Close)
	store, err := state.Open(cfg, log)
	requireNoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	f.Service, err = New(Options{
		Config: cfg, Verifier: verifier, Keys: seal.Keys{strings.Repeat("k", 32)}, Store: store, Log: log,
		RecordEvent: func(audit.Event) error { return nil }, GetClientAddress: func(r *http.Request) string { return r.RemoteAddr },
	}, routes)
	requireNoError(t, err)

	f.RegisterConsumer("test", func(w http.ResponseWriter, _ *http.Request, result Result) {
		f.results <- result
		if result.Err != nil {
			result.Err.Render(w)
		}
	})
	routes.HandleFunc("/start", func(w http.ResponseWriter, r *http.Request) {
		f.StartFlow(w, r, "test", []byte(r.FormValue("payload")), "extra")
	})
	routes.HandleFunc("/me", func(w http.ResponseWriter, r *http.Request) {
		if user, ok := f.RequireUser(w, r); ok {
			_, _ = fmt.Fprint(w, user.ID, user.Roles)
		}
	})
	routes.HandleFunc("/sign-out", func(w http.ResponseWriter, r *http.Request) { f.SignOut(w, r) })
	routes.HandleFunc("GET /form", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, f.IssueCSRFToken(w, r, "a")) })
	routes.HandleFunc("POST /form", func(w http.ResponseWriter, r *http.Request) { f.CheckCSRFToken(w, r, r.URL.RawQuery) })
	return f
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectPage(t *testing.T, page harness.Page, status int, text string) {
	t.Helper()
	if _, body, _ := strings.Cut(page.Body, "<main>"); page.Status != status || !strings.Contains(page.Body, text) {
		t.Fatalf("expected status %d and %q, got %d: %s", status, text, page.Status, body)
	}
}

// openUntil starts a flow, and returns the first redirect to a URL with prefix.
func (f *fixture) openUntil(browser *harness.Browser, prefix string) string {
	browser.StopAt = prefix
	defer func() { browser.StopAt = "" }()
	return browser.OpenPage(f.url + "/start").Header.Get("Location")
}

func TestFlowReturnsTheSameUserForBothKindsOfAccessToken(t *testing.T) {
	f := newFixture(t, "")
	payload := "\n" + strings.Repeat("p", MaxPayloadSize-1)
	for _, isOpaque := range []bool{false, true} {
		f.issuer.OpaqueTokens.Store(isOpaque)
		expectPage(t, harness.NewBrowser(t).OpenPage(f.url+"/start?payload="+url.QueryEscape(payload)), http.StatusOK, "")
		result := <-f.results
		refreshed, err := f.RefreshIdentity(t.Context(), result.Identity)
		requireNoError(t, err)
		for _, identity := range []Identity{result.Identity, refreshed} {
			user := identity.User
			if user.Key != f.issuer.URL+"#alice" || !slices.Equal(user.Roles, []string{"admin"}) ||
				strings.Join(user.Scopes, " ") != "email extra offline_access openid profile" {
				t.Errorf("opaque %v: user %+v", isOpaque, user)
			}
		}
		if string(result.Payload) != payload || refreshed.RefreshToken == result.RefreshToken {
			t.Errorf("opaque %v: the payload differs or the refresh token was not rotated", isOpaque)
		}
		if _, err := f.RefreshIdentity(t.Context(), result.Identity); !errors.Is(err, ErrRevoked) {
			t.Errorf("a used refresh token: %v, expected ErrRevoked", err)
		}
	}
	expectPage(t, harness.NewBrowser(t).OpenPage(f.url+"/start?payload=x"+url.QueryEscape(payload)), http.StatusBadRequest, "too long")
}

func TestStateIsBoundToTheBrowserAndSingleUse(t *testing.T) {
	f := newFixture(t, "")
	browser, copied := harness.NewBrowser(t), harness.NewBrowser(t)
	authorizationURL := f.openUntil(browser, f.issuer.URL)
	expectPage(t, harness.NewBrowser(t).OpenPage(authorizationURL), http.StatusBadRequest, "another browser")

	address := config.URL(f.url).Parsed()
	copied.Jar.SetCookies(address, browser.Jar.Cookies(address))
	expectPage(t, browser.OpenPage(authorizationURL), http.StatusOK, "")
	expectPage(t, copied.OpenPage(authorizationURL), http.StatusBadRequest, "already been used")
	if len(f.results) != 1 || len(browser.Jar.Cookies(address)) != 0 {
		t.Errorf("%d results, cookies %v; expected one result and no cookie", len(f.results), browser.Jar.Cookies(address))
	}
}

func TestResponseMustMatchTheFlow(t *testing.T) {
	f := newFixture(t, "")
	browser := harness.NewBrowser(t)
	otherNonce := strings.Replace(f.openUntil(browser, f.issuer.URL), "nonce=", "nonce=x", 1)
	expectPage(t, browser.OpenPage(otherNonce), http.StatusBadGateway, "nonce of another sign-in")
	for _, replacement := range []string{"iss=x", "other="} {
		callback := strings.Replace(f.openUntil(browser, f.url+CallbackPath), "iss=", replacement, 1)
		expectPage(t, browser.OpenPage(callback), http.StatusBadGateway, "the response has the iss")
	}
}

func TestUnfinishedFlowsAreBounded(t *testing.T) {
	f := newFixture(t, "")
	browser := harness.NewBrowser(t)
	var authorizationURLs []string
	for range 40 {
		authorizationURLs = append(authorizationURLs, f.openUntil(browser, f.issuer.URL))
	}
	expectPage(t, browser.OpenPage(authorizationURLs[0]), http.StatusBadRequest, "expired")
	expectPage(t, browser.OpenPage(authorizationURLs[35]), http.StatusOK, "")
}

func TestProviderFailuresGetAnErrorPage(t *testing.T) {
	f := newFixture(t, "")
	f.issuer.OpaqueTokens.Store(true)
	otherAudience := harness.SignJWT(t, f.issuer.Key(), "JWT", f.issuer.BuildClaims(harness.Claims{"aud": "other"}))
	for _, test := range []struct {
		path           string
		status         int
		body, expected string
	}{
		{"/token", 500, "planted", "answers with HTTP 500"},
		{"/token", 200, "<html>planted", "does not answer with a token response"},
		{"/token", 401, `{"error":"invalid_client"}`, "own client-id or client-secret"},
		{"/token", 200, `{"access_token":"planted"}`, "no ID token"},
		{"/token", 200, `{"access_token":"planted","id_token":"` + otherAudience + `"}`, "expected audience"},
		{"/userinfo", 200, `{"sub":"bob"}`, "different subjects"},
		{"/userinfo", 200, `[]`, "expected JSON"},
	} {
		f.issuer.OverrideEndpoint(test.path, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, test.body)
		})
		page := harness.NewBrowser(t).OpenPage(f.url + "/start")
		expectPage(t, page, http.StatusBadGateway, test.expected)
		if strings.Contains(page.Body, "planted") {
			t.Errorf("the page quotes the response %q", test.body)
		}
		f.issuer.OverrideEndpoint(test.path, nil)
	}

	f.issuer.DisableUser("alice")
	expectPage(t, harness.NewBrowser(t).OpenPage(f.url+"/start"), http.StatusForbidden, "declined")
	down := newFixture(t, "")
	down.issuer.Down.Store(true)
	expectPage(t, harness.NewBrowser(t).OpenPage(down.url+"/start"), http.StatusBadGateway, "HTTP 503")
}

func TestRequiredClaimsApplyToSignInAndRefresh(t *testing.T) {
	f := newFixture(t, "required-claims: {hd: example.com}")
	for _, isOpaque := range []bool{false, true} {
		f.issuer.OpaqueTokens.Store(isOpaque)
		f.issuer.SetLoginClaims(harness.Claims{"sub": "alice", "hd": "example.com"})
		expectPage(t, harness.NewBrowser(t).OpenPage(f.url+"/start"), http.StatusOK, "")
		identity := (<-f.results).Identity
		for _, claims := range []harness.Claims{{"sub": "alice"}, {"sub": "alice", "hd": "example.org"}} {
			f.issuer.SetLoginClaims(claims)
			expectPage(t, harness.NewBrowser(t).OpenPage(f.url+"/start"), http.StatusForbidden, "required-claims")
			<-f.results
		}
		if _, err := f.RefreshIdentity(t.Context(), identity); !errors.Is(err, ErrRevoked) {
			t.Errorf("opaque %v: %v, expected ErrRevoked", isOpaque, err)
		}
	}
}

func TestSlowProviderGetsAnErrorPage(t *testing.T) {
	f := newFixture(t, "")
	f.provider.client.Timeout = 50 * time.Millisecond
	f.issuer.OverrideEndpoint("/token", func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm() // net/http detects a disconnection only after the body is read
		<-r.Context().Done()
	})
	expectPage(t, harness.NewBrowser(t).OpenPage(f.url+"/start"), http.StatusBadGateway, "did not answer within")
}

// expireChecks makes the next request of each session recheck it.
func (f *fixture) expireChecks(t *testing.T) {
	t.Helper()
	rows, err := f.sessions.List(t.Context(), "")
	requireNoError(t, err)
	for _, row := range rows {
		value := row.Value
		value.CheckedAt = value.CheckedAt.Add(-f.sessionSettings.RecheckInterval)
		_, err = f.sessions.Replace(t.Context(), row, value, state.KeepTTL)
		requireNoError(t, err)
	}
}

func TestSessionIsRecheckedOnceAndSurvivesAnOutage(t *testing.T) {
	f := newFixture(t, "")
	browser := harness.NewBrowser(t)
	page := browser.OpenPage(f.url + "/me?server=a")
	expectPage(t, page, http.StatusOK, "alice[admin]")
	if page.URL.RawQuery != "server=a" {
		t.Errorf("the sign-in returned to %v", page.URL)
	}
	browser.StopAt = f.issuer.URL
	f.issuer.SetLoginClaims(harness.Claims{"sub": "alice", "roles": []string{"viewer"}})
	expectPage(t, browser.OpenPage(f.url+"/me"), http.StatusOK, "alice[admin]")

	f.expireChecks(t)
	f.issuer.OverrideEndpoint("/token", http.NotFound)
	expectPage(t, browser.OpenPage(f.url+"/me"), http.StatusBadGateway, "HTTP 404")
	f.issuer.OverrideEndpoint("/token", nil)
	pages := make([]harness.Page, 10)
	var requests sync.WaitGroup
	for index := range pages {
		requests.Go(func() { pages[index] = browser.OpenPage(f.url + "/me") })
	}
	requests.Wait()
	for _, page := range pages {
		expectPage(t, page, http.StatusOK, "alice[viewer]")
	}
	if count := f.issuer.Refreshes.Load(); count != 1 {
		t.Errorf("%d refreshes, expected 1", count)
	}

	f.issuer.DisableUser("alice")
	f.expireChecks(t)
	expectPage(t, browser.OpenPage(f.url+"/me"), http.StatusSeeOther, "")
}

func TestSessionEndsAtSignOutAndWhenItIsTheOldest(t *testing.T) {
	f := newFixture(t, "login-scopes: [profile]")
	address := config.URL(f.url).Parsed()
	browsers := make([]*harness.Browser, maxSessionsPerUser+1)
	for index := range browsers {
		browsers[index] = harness.NewBrowser(t)
		expectPage(t, browsers[index].OpenPage(f.url+"/me"), http.StatusOK, "alice")
		browsers[index].StopAt = f.issuer.URL
	}
	expectPage(t, browsers[0].OpenPage(f.url+"/me"), http.StatusSeeOther, "")
	browser := browsers[1]
	expectPage(t, browser.OpenPage(f.url+"/me"), http.StatusOK, "alice")
	cookies := browser.Jar.Cookies(address)
	browser.OpenPage(f.url + "/sign-out")
	browser.Jar.SetCookies(address, cookies)
	expectPage(t, browser.OpenPage(f.url+"/me"), http.StatusSeeOther, "")
}

func TestSessionExpires(t *testing.T) {
	f := newFixture(t, "")
	// The first session ends with its lifetime. The second has no refresh token, so it ends with its access token.
	for lifetime, identity := range map[time.Duration]Identity{
		time.Second: {User: &chain.User{Key: "alice", Expires: time.Now().Add(time.Hour)}, RefreshToken: "refresh"},
		time.Hour:   {User: &chain.User{Key: "alice", Expires: time.Now()}},
	} {
		f.sessionSettings.Lifetime = lifetime
		token, failure := f.createSession(t.Context(), pageSessionKind, identity)
		if failure != nil {
			t.Fatal(failure)
		}
		harness.WaitUntil(t, "the session to expire", func() bool {
			_, failure := f.getSessionUser(t.Context(), pageSessionKind, token)
			return failure == ErrNoSession
		})
	}
}

func TestCSRFTokenIsBoundToBrowserAndContext(t *testing.T) {
	f := newFixture(t, "")
	browser, other := harness.NewBrowser(t), harness.NewBrowser(t)
	form := url.Values{"csrf": {browser.OpenPage(f.url + "/form").Body}}
	expectPage(t, browser.SubmitForm(f.url+"/form?a", form), http.StatusOK, "")
	expectPage(t, browser.SubmitForm(f.url+"/form?b", form), http.StatusForbidden, "Form not accepted")
	expectPage(t, browser.SubmitForm(f.url+"/form?a", nil), http.StatusForbidden, "Form not accepted")
	expectPage(t, other.SubmitForm(f.url+"/form?a", form), http.StatusForbidden, "Form not accepted")
	other.OpenPage(f.url + "/form")
	expectPage(t, other.SubmitForm(f.url+"/form?a", form), http.StatusForbidden, "Form not accepted")
}

func TestCookiesUnderHTTPSAreHostOnly(t *testing.T) {
	cookie := newCookieSettings("https://mcp.example.com/gateway").buildCookie("session", "v", 0).String()
	if !strings.HasPrefix(cookie, "__Host-") || !strings.HasSuffix(cookie, "=v; Path=/; HttpOnly; Secure; SameSite=Lax") {
		t.Errorf("cookie %q", cookie)
	}
}
