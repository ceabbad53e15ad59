package harness

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/oauth2"
)

// The client that an OAuthProvider knows without registration.
const (
	UpstreamClientID     = "configured-client"
	UpstreamClientSecret = "configured secret/+"
)

// ProviderSettings controls an OAuthProvider and the OAuthServers that use it.
type ProviderSettings struct {
	Account           string         // the account that consents
	TokenTTL          time.Duration  // of new access tokens, in whole seconds
	OmitsRefreshToken bool           // a refresh returns no refresh token, and the old one stays valid
	Metadata          map[string]any // replaces members of the metadata
	// Handlers replaces the endpoints at these paths, of the provider or of a server.
	Handlers map[string]http.HandlerFunc
}

// An OAuthProvider is an upstream server's own authorization server. It consents without a form, requires PKCE,
// rotates refresh tokens, and ends a grant whose refresh token is used twice.
type OAuthProvider struct {
	URL string

	mu       sync.Mutex
	settings ProviderSettings
	clients  map[string]string         // secrets by id
	tokens   map[string]*providerToken // codes, access tokens and refresh tokens
	requests map[string][]url.Values   // by path, or by grant_type for the token endpoint
}

type providerGrant struct {
	account   string
	request   url.Values // of the authorization
	isRevoked bool
}

type providerToken struct {
	grant     *providerGrant
	kind      string // "authorization_code", "refresh_token" or "access_token"
	isUsed    bool
	expiresAt time.Time
}

// NewOAuthProvider starts a provider with dynamic registration.
func NewOAuthProvider(t testing.TB) *OAuthProvider {
	p := &OAuthProvider{
		settings: ProviderSettings{
			Account: "account-1", TokenTTL: time.Hour, Metadata: map[string]any{}, Handlers: map[string]http.HandlerFunc{},
		},
		clients: map[string]string{UpstreamClientID: UpstreamClientSecret},
		tokens:  map[string]*providerToken{}, requests: map[string][]url.Values{},
	}
	p.URL = StartHTTPServer(t, p.ServeHTTP)
	return p
}

// Configure changes the settings.
func (p *OAuthProvider) Configure(change func(*ProviderSettings)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.settings)
}

// OverrideEndpoint serves path with handler or, if that is nil, normally again.
func (p *OAuthProvider) OverrideEndpoint(path string, handler http.HandlerFunc) {
	p.Configure(func(s *ProviderSettings) { s.Handlers[path] = handler })
}

// ListRequests returns the parameters of each request to a path, or of each token request with a grant_type.
func (p *OAuthProvider) ListRequests(name string) []url.Values {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests[name])
}

// ListSecrets returns every code, token and client secret that the provider has issued.
func (p *OAuthProvider) ListSecrets() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(p.tokens)), maps.Values(p.clients))
}

// InvalidateTokens makes the existing tokens of the given kinds unusable, without telling their holders.
func (p *OAuthProvider) InvalidateTokens(kinds ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, token := range p.tokens {
		token.isUsed = token.isUsed || slices.Contains(kinds, token.kind)
	}
}

// WaitForTokenExpiry waits until no access token is valid.
func (p *OAuthProvider) WaitForTokenExpiry(t testing.TB) {
	t.Helper()
	WaitUntil(t, "the expiry of all access tokens", func() bool {
		return !slices.ContainsFunc(p.ListSecrets(), func(token string) bool {
			account, _ := p.FindAccount(token)
			return account != ""
		})
	})
}

// FindAccount returns the account and authorization request of a valid access token, or "".
func (p *OAuthProvider) FindAccount(accessToken string) (account string, request url.Values) {
	p.mu.Lock()
	defer p.mu.Unlock()
	token := p.tokens[accessToken]
	if token == nil || token.kind != "access_token" || token.isUsed || token.grant.isRevoked || time.Now().After(token.expiresAt) {
		return "", nil
	}
	return token.grant.account, token.grant.request
}

// serveOverride serves r if its path has a handler in the settings.
func (p *OAuthProvider) serveOverride(w http.ResponseWriter, r *http.Request) bool {
	p.mu.Lock()
	handler := p.settings.Handlers[r.URL.Path]
	p.mu.Unlock()
	if handler != nil {
		handler(w, r)
	}
	return handler != nil
}

// ServeHTTP serves the metadata and the endpoints.
func (p *OAuthProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.serveOverride(w, r) {
		return
	}
	_ = r.ParseForm() // a missing parameter is refused below
	p.mu.Lock()
	defer p.mu.Unlock()
	name := cmp.Or(r.Form.Get("grant_type"), r.URL.Path)
	p.requests[name] = append(p.requests[name], r.Form)
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case "/.well-known/oauth-authorization-server":
		metadata := map[string]any{
			"issuer": p.URL, "authorization_endpoint": p.URL + "/authorize", "token_endpoint": p.URL + "/token",
			"registration_endpoint": p.URL + "/register", "revocation_endpoint": p.URL + "/revoke",
			"code_challenge_methods_supported": []string{"S256"}, "authorization_response_iss_parameter_supported": true,
		}
		maps.Copy(metadata, p.settings.Metadata)
		fmt.Fprint(w, EncodeJSON(metadata))
	case "/register":
		id := "dynamic-" + rand.Text()
		p.clients[id] = rand.Text()
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"client_id":%q,"client_secret":%q}`, id, p.clients[id])
	case "/authorize":
		p.serveAuthorization(w, r)
	case "/token":
		p.serveToken(w, r)
	case "/revoke":
		if token := p.tokens[r.Form.Get("token")]; token != nil && p.isClientOf(token.grant, r) {
			token.grant.isRevoked = true
		}
	default:
		http.NotFound(w, r)
	}
}

// issueToken returns a token with characters that JSON and URLs escape, and that no detector takes for a secret.
func (p *OAuthProvider) issueToken(grant *providerGrant, kind string) string {
	value := "planted/" + strings.ToLower(rand.Text()[:8]) + "+value"
	p.tokens[value] = &providerToken{grant: grant, kind: kind, expiresAt: time.Now().Add(p.settings.TokenTTL)}
	return value
}

func (p *OAuthProvider) serveAuthorization(w http.ResponseWriter, r *http.Request) {
	clientID, redirectURL := r.Form.Get("client_id"), r.Form.Get("redirect_uri")
	_, isKnown := p.clients[clientID]
	if config, err := url.Parse(clientID); err == nil && config.Hostname() == "127.0.0.1" {
		var document struct {
			ID           string   `json:"client_id"`
			RedirectURIs []string `json:"redirect_uris"`
		}
		reply, err := TryRequest(r.Context(), http.MethodGet, clientID, "")
		isKnown = err == nil && json.Unmarshal([]byte(reply.Body), &document) == nil &&
			document.ID == clientID && slices.Contains(document.RedirectURIs, redirectURL)
	}
	if !isKnown || r.Form.Get("code_challenge_method") != "S256" {
		http.Error(w, "unknown client, or no PKCE", http.StatusBadRequest)
		return
	}
	code := p.issueToken(&providerGrant{account: p.settings.Account, request: r.Form}, "authorization_code")
	query := url.Values{"code": {code}, "state": {r.Form.Get("state")}, "iss": {p.URL}}
	http.Redirect(w, r, redirectURL+"?"+query.Encode(), http.StatusFound)
}

func (p *OAuthProvider) isClientOf(grant *providerGrant, r *http.Request) bool {
	id, secret, hasBasic := r.BasicAuth()
	secret, _ = url.QueryUnescape(secret)
	if !hasBasic {
		id, secret = r.Form.Get("client_id"), r.Form.Get("client_secret")
	}
	return id == grant.request.Get("client_id") && secret == p.clients[id]
}

func (p *OAuthProvider) serveToken(w http.ResponseWriter, r *http.Request) {
	kind := r.Form.Get("grant_type")
	token := p.tokens[cmp.Or(r.Form.Get("code"), r.Form.Get("refresh_token"))]
	errorCode := ""
	switch {
	case token == nil || token.kind != kind || token.grant.isRevoked:
		errorCode = "invalid_grant"
	case !p.isClientOf(token.grant, r):
		errorCode = "invalid_client"
	case r.Form.Get("resource") != token.grant.request.Get("resource"):
		errorCode = "invalid_target"
	case token.isUsed, kind == "authorization_code" &&
		oauth2.S256ChallengeFromVerifier(r.Form.Get("code_verifier")) != token.grant.request.Get("code_challenge"):
		token.grant.isRevoked, errorCode = true, "invalid_grant"
	}
	if errorCode != "" {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, EncodeJSON(map[string]string{"error": errorCode, "error_description": "for " + r.Form.Encode()}))
		return
	}
	response := map[string]any{
		"token_type": "Bearer", "access_token": p.issueToken(token.grant, "access_token"),
		"expires_in": int(p.settings.TokenTTL.Seconds()),
	}
	if kind == "authorization_code" || !p.settings.OmitsRefreshToken {
		token.isUsed, response["refresh_token"] = true, p.issueToken(token.grant, "refresh_token")
	}
	fmt.Fprint(w, EncodeJSON(response))
}
