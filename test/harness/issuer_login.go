package harness

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"
)

// The credentials of the one client that an Issuer knows.
const (
	LoginClientID     = "guardian-web"
	LoginClientSecret = "login-client-secret"
)

// loginState holds the users and grants of an Issuer.
type loginState struct {
	mu           sync.Mutex
	subject      string            // the user whom /authorize signs in
	users        map[string]Claims // by subject; a disabled user is absent
	grants       map[string]url.Values
	accessTokens map[string]string // subjects, by token
	overrides    map[string]http.HandlerFunc
}

// EnableLogin adds /authorize, /token and /userinfo. /authorize signs alice in without a form. Like Entra ID, it
// refuses the parameter resource. Codes and refresh tokens are single-use.
func (i *Issuer) EnableLogin() {
	i.login.Store(&loginState{
		subject: "alice", users: map[string]Claims{"alice": {"sub": "alice"}},
		grants: map[string]url.Values{}, accessTokens: map[string]string{}, overrides: map[string]http.HandlerFunc{},
	})
}

func (i *Issuer) updateLogin(update func(*loginState)) {
	login := i.login.Load()
	login.mu.Lock()
	defer login.mu.Unlock()
	update(login)
}

// SetLoginClaims sets the claims of the user claims["sub"], also for refreshes, and makes /authorize sign them in.
func (i *Issuer) SetLoginClaims(claims Claims) {
	i.updateLogin(func(l *loginState) {
		l.subject = claims["sub"].(string)
		l.users[l.subject] = claims
	})
}

// DisableUser makes sign-ins of subject fail with access_denied, and refreshes with invalid_grant.
func (i *Issuer) DisableUser(subject string) {
	i.updateLogin(func(l *loginState) { delete(l.users, subject) })
}

// OverrideEndpoint serves the login endpoint at path with handler or, if that is nil, normally again.
func (i *Issuer) OverrideEndpoint(path string, handler http.HandlerFunc) {
	i.updateLogin(func(l *loginState) { l.overrides[path] = handler })
}

func (i *Issuer) buildDiscoveryDocument() Claims {
	document := Claims{"issuer": i.URL, "jwks_uri": i.URL + "/keys", "code_challenge_methods_supported": []string{"S256"}}
	if i.login.Load() != nil {
		maps.Copy(document, Claims{
			"authorization_endpoint": i.URL + "/authorize", "token_endpoint": i.URL + "/token",
			"userinfo_endpoint": i.URL + "/userinfo", "authorization_response_iss_parameter_supported": true,
		})
	}
	return document
}

func (i *Issuer) serveLogin(w http.ResponseWriter, r *http.Request) {
	var override http.HandlerFunc
	i.updateLogin(func(l *loginState) { override = l.overrides[r.URL.Path] })
	if override != nil {
		override(w, r)
		return
	}
	i.updateLogin(func(l *loginState) {
		switch r.URL.Path {
		case "/authorize":
			i.serveAuthorization(l, w, r)
		case "/token":
			status, body := i.redeemGrant(l, r)
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(body)
		case "/userinfo":
			claims := l.users[l.accessTokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]]
			if claims == nil {
				w.WriteHeader(http.StatusUnauthorized)
			}
			_ = json.NewEncoder(w).Encode(claims)
		default:
			http.NotFound(w, r)
		}
	})
}

func (i *Issuer) serveAuthorization(l *loginState, w http.ResponseWriter, r *http.Request) {
	request := r.URL.Query()
	response := url.Values{"state": {request.Get("state")}, "iss": {i.URL}}
	switch {
	case request.Get("client_id") != LoginClientID || request.Get("code_challenge_method") != "S256" || request.Has("resource"):
		response.Set("error", "invalid_request")
	case l.users[l.subject] == nil:
		response.Set("error", "access_denied")
	default:
		response.Set("code", rand.Text())
		request.Set("sub", l.subject)
		l.grants[response.Get("code")] = request
	}
	http.Redirect(w, r, request.Get("redirect_uri")+"?"+response.Encode(), http.StatusFound)
}

func (i *Issuer) redeemGrant(l *loginState, r *http.Request) (status int, body Claims) {
	if id, secret, _ := r.BasicAuth(); id != LoginClientID || secret != LoginClientSecret {
		return http.StatusUnauthorized, Claims{"error": "invalid_client"}
	}
	key := r.PostFormValue("code") + r.PostFormValue("refresh_token")
	grant := l.grants[key]
	delete(l.grants, key)
	user := l.users[grant.Get("sub")]
	isCode := r.PostFormValue("grant_type") == "authorization_code"
	if !isCode {
		i.Refreshes.Add(1)
	}
	if user == nil || r.PostForm.Has("resource") || isCode && (r.PostFormValue("redirect_uri") != grant.Get("redirect_uri") ||
		oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier")) != grant.Get("code_challenge")) {
		return http.StatusBadRequest, Claims{"error": "invalid_grant"}
	}
	accessToken := rand.Text()
	if !i.OpaqueTokens.Load() {
		claims := Claims{"scope": grant.Get("scope"), "client_id": LoginClientID}
		maps.Copy(claims, user)
		accessToken = i.IssueTokenWithClaims(claims)
	}
	l.accessTokens[accessToken] = grant.Get("sub")
	idClaims := i.BuildClaims(Claims{"sub": grant.Get("sub"), "aud": LoginClientID, "nonce": grant.Get("nonce")})
	body = Claims{
		"access_token": accessToken, "token_type": "Bearer", "expires_in": 3600, "scope": grant.Get("scope"),
		"id_token": SignJWT(i.t, i.Key(), "JWT", idClaims),
	}
	if strings.Contains(grant.Get("scope"), "offline_access") {
		refreshToken := rand.Text()
		l.grants[refreshToken], body["refresh_token"] = grant, refreshToken
	}
	return http.StatusOK, body
}

// A Browser is an HTTP client with cookies.
type Browser struct {
	http.Client
	// StopAt, if not empty, is a URL prefix. A redirect to it is returned instead of followed.
	StopAt string

	t testing.TB
}

// A Page is the last response of a navigation.
type Page struct {
	Status int
	Header http.Header
	URL    *url.URL
	Body   string
}

// NewBrowser returns a browser without cookies.
func NewBrowser(t testing.TB) *Browser {
	const maxRedirects = 10
	b := &Browser{t: t}
	b.Jar, _ = cookiejar.New(nil) // never fails
	b.Timeout = DefaultTimeout
	b.CheckRedirect = func(r *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects || b.StopAt != "" && strings.HasPrefix(r.URL.String(), b.StopAt) {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return b
}

// OpenPage navigates to address.
func (b *Browser) OpenPage(address string) Page {
	b.t.Helper()
	return b.readPage(b.Get(address))
}

// SubmitForm posts form to address.
func (b *Browser) SubmitForm(address string, form url.Values) Page {
	b.t.Helper()
	return b.readPage(b.PostForm(address, form))
}

func (b *Browser) readPage(response *http.Response, err error) Page {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		b.t.Fatal(err)
	}
	return Page{Status: response.StatusCode, Header: response.Header, URL: response.Request.URL, Body: string(body)}
}
