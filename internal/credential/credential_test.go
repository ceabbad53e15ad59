package credential

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/test/harness"
)

// newTestCredential returns the credential of a server with the given YAML keys, in flow style.
func newTestCredential(t *testing.T, format string, args ...any) *Credential {
	t.Helper()
	cfg, err := config.Parse("guardian.yaml", fmt.Appendf(nil, "guardian: {auth: {oidc: {issuer: 'http://127.0.0.1:1', audience: a}}, "+
		"servers: {db: {url: 'http://127.0.0.1:1', "+format+"}}}", args...))
	if err != nil {
		t.Fatal(err)
	}
	c, err := New(cfg.Servers["db"])
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func newProviderCredential(t *testing.T, credentialType string, provider http.HandlerFunc) *Credential {
	t.Helper()
	url := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		provider(w, r)
	})
	return newTestCredential(t, "credential: {type: %s, token-url: %q, client-id: gw, client-secret: s3cret, scopes: [read, write], audience: db}", credentialType, url)
}

// applyCredential returns the upstream headers for an authenticated user with the request headers client.
func applyCredential(t *testing.T, c *Credential, client http.Header) (http.Header, error) {
	upstream := http.Header{}
	user := &chain.User{ID: "zoë@example.com", Issuer: "https://login.example.com", Subject: "auth0|7\r\nX: y", Roles: []string{"a,admin", "dba"}}
	return upstream, c.SetHeaders(t.Context(), user, client, upstream)
}

func startServer(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func newBearerHeader(token string) http.Header {
	return http.Header{"Authorization": {"Bearer " + token}}
}

func TestTokenRequestParametersMatchGrantType(t *testing.T) {
	for credentialType, expected := range map[string]string{
		"client-credentials": "grant_type=client_credentials&basic=gw:s3cret",
		"token-exchange": "grant_type=urn:ietf:params:oauth:grant-type:token-exchange&subject_token=callers&basic=gw:s3cret" +
			"&subject_token_type=" + accessTokenType + "&requested_token_type=" + accessTokenType,
		"on-behalf-of": "grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=callers&requested_token_use=on_behalf_of" +
			"&client_id=gw&client_secret=s3cret",
	} {
		c := newProviderCredential(t, credentialType, func(w http.ResponseWriter, r *http.Request) {
			_ = r.ParseForm()
			if id, secret, ok := r.BasicAuth(); ok {
				r.PostForm.Set("basic", id+":"+secret)
			}
			if form, _ := url.ParseQuery(expected + "&scope=read+write&audience=db"); !reflect.DeepEqual(r.PostForm, form) {
				t.Errorf("%s asked %v, expected %v", credentialType, r.PostForm, form)
			}
			_, _ = io.WriteString(w, `{"access_token":"servers"}`)
		})
		if got, err := applyCredential(t, c, newBearerHeader("callers")); err != nil || !reflect.DeepEqual(got, newBearerHeader("servers")) {
			t.Errorf("%s: got %v, %v", credentialType, got, err)
		}
	}
}

func TestSubjectTokenIsExchangedOnce(t *testing.T) {
	var requests atomic.Int32
	c := newProviderCredential(t, "token-exchange", func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_ = json.NewEncoder(w).Encode(harness.Claims{"access_token": "for-" + r.FormValue("subject_token"), "expires_in": 3600})
	})
	var calls sync.WaitGroup
	for i := range 100 {
		calls.Go(func() {
			token := fmt.Sprint("token-", i%4)
			if got, err := applyCredential(t, c, newBearerHeader(token)); err != nil || bearer.GetToken(got) != "for-"+token {
				t.Errorf("%s: got %v, %v", token, got, err)
			}
		})
	}
	calls.Wait()
	if probe, err := applyCredential(t, c, nil); err != nil || len(probe) > 0 {
		t.Errorf("the gateway's own probe got %v, %v", probe, err)
	}
	if got := requests.Load(); got != 4 {
		t.Errorf("%d exchanges for 4 tokens", got)
	}
}

func TestTokenIsRenewedBeforeExpiry(t *testing.T) {
	for expiresIn, expected := range map[int]time.Duration{0: maxTokenTTL, 10: 5 * time.Second, 300: 270 * time.Second, 86400: maxTokenTTL} {
		var issued atomic.Int32
		c := newProviderCredential(t, "client-credentials", func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(harness.Claims{"access_token": fmt.Sprint(issued.Add(1)), "expires_in": expiresIn})
		})
		before := time.Now()
		first, _ := applyCredential(t, c, nil)
		cached := c.tokens.getCachedToken("")
		if cached.expiresAt.Before(before.Add(expected)) || cached.expiresAt.After(time.Now().Add(expected)) {
			t.Errorf("a token for %d s is kept for %v, expected %v", expiresIn, cached.expiresAt.Sub(before), expected)
		}
		cached.expiresAt = time.Now()
		if second, _ := applyCredential(t, c, nil); bearer.GetToken(first) != "1" || bearer.GetToken(second) != "2" {
			t.Errorf("got %v and then %v", first, second)
		}
	}
}

func TestFailedTokenRequestSetsNoHeaderAndLeaksNoToken(t *testing.T) {
	redirectTarget := startServer(t, func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	for _, c := range []struct {
		status         int
		body, expected string
	}{
		{400, `{"error":"invalid_grant","error_description":"AADSTS65001: no consent for callers"}`, "HTTP 400, invalid_grant, AADSTS65001."},
		{500, `callers broke it`, "HTTP 500."},
		{307, ``, "HTTP 307."},
		{200, `{"access_token":"callers"}`, "own token"},
		{200, `{"access_token":"a\r\nX: y"}`, "without a usable token"},
		{200, `{}`, "without a usable token"},
	} {
		var requests atomic.Int32
		cred := newProviderCredential(t, "on-behalf-of", func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Location", redirectTarget)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})
		for range 10 {
			got, err := applyCredential(t, cred, newBearerHeader("callers"))
			refusal, ok := errors.AsType[*chain.Refusal](err)
			if !ok || len(got) > 0 || !strings.Contains(refusal.Message, c.expected) || strings.Contains(err.Error(), "callers") {
				t.Fatalf("%s: got %v, %v", c.body, got, err)
			}
		}
		if got := requests.Load(); got != 1 {
			t.Errorf("%s: the provider was asked %d times", c.body, got)
		}
	}
}

func TestUserTokenIsForwardedUnlessItIsTheGatewayToken(t *testing.T) {
	c := newTestCredential(t, "credential: {type: user-token, from-header: x-github-token}")
	for sent, expected := range map[string]string{"own": "own", "Bearer own": "own", "": "", "callers": "", "bearer callers": ""} {
		client := newBearerHeader("callers")
		client.Set("X-GitHub-Token", sent)
		got, err := applyCredential(t, c, client)
		if bearer.GetToken(got) != expected || (expected == "") != (err != nil && strings.Contains(err.Error(), "X-Github-Token")) {
			t.Errorf("%q: got %v, %v", sent, got, err)
		}
	}
	c = newTestCredential(t, "credential: {type: user-token, from-header: X-GitLab-Token, header: private-token}")
	if got, _ := applyCredential(t, c, http.Header{"X-Gitlab-Token": {"own"}}); !reflect.DeepEqual(got, http.Header{"Private-Token": {"own"}}) {
		t.Errorf("in another header: %v", got)
	}
}

func TestIdentityHeadersArePercentEncoded(t *testing.T) {
	expected := http.Header{
		headerUser: {"zo%C3%AB@example.com"}, headerIssuer: {"https://login.example.com"},
		headerSubject: {"auth0%7C7%0D%0AX:%20y"}, headerRoles: {"a%2Cadmin,dba"},
	}
	if got, err := applyCredential(t, newTestCredential(t, "identity-headers: true"), newBearerHeader("callers")); err != nil || !reflect.DeepEqual(got, expected) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := applyCredential(t, newTestCredential(t, "name: plain"), newBearerHeader("callers")); err != nil || len(got) > 0 {
		t.Errorf("by default a server gets %v, %v", got, err)
	}
}
