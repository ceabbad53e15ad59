package harness

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"golang.org/x/oauth2"
)

// ClientRedirectURI is the default redirect URI of an OAuthClient. Nothing connects to it.
const ClientRedirectURI = "http://127.0.0.1:1/callback"

// An OAuthClient is an MCP client of the gateway's authorization server, with its user's browser.
type OAuthClient struct {
	ID, Secret  string
	RedirectURI string
	Verifier    string // of PKCE
	GatewayURL  string
	Browser     *Browser

	t testing.TB
}

// Tokens is a response of the token endpoint.
type Tokens struct {
	Status       int    `json:"-"`
	AccessToken  string `json:"access_token"`
	RefreshToken string `json:"refresh_token"`
	ExpiresIn    int    `json:"expires_in"`
	Scope        string `json:"scope"`
	Error        string `json:"error"`
	Description  string `json:"error_description"`
}

// NewOAuthClient returns the client with the given client_id.
func NewOAuthClient(t testing.TB, gatewayURL, clientID string) *OAuthClient {
	return &OAuthClient{
		ID: clientID, RedirectURI: ClientRedirectURI, Verifier: oauth2.GenerateVerifier(),
		GatewayURL: gatewayURL, Browser: NewBrowser(t), t: t,
	}
}

// RegisterOAuthClient registers a client dynamically. metadata holds further JSON members, and may be empty.
func RegisterOAuthClient(t testing.TB, gatewayURL, metadata string) *OAuthClient {
	t.Helper()
	if metadata != "" {
		metadata = "," + metadata
	}
	reply := PostMessage(t, gatewayURL+"/oauth/register", fmt.Sprintf(`{"redirect_uris":[%q]%s}`, ClientRedirectURI, metadata))
	var registration struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
	}
	if reply.Status != http.StatusCreated || json.Unmarshal([]byte(reply.Body), &registration) != nil {
		t.Fatalf("registration: %v", reply)
	}
	c := NewOAuthClient(t, gatewayURL, registration.ID)
	c.Secret = registration.Secret
	return c
}

// setParameters sets each name and value of pairs in parameters. An empty value removes the name.
func setParameters(parameters url.Values, pairs []string) url.Values {
	for i := 0; i < len(pairs); i += 2 {
		if parameters.Del(pairs[i]); pairs[i+1] != "" {
			parameters.Set(pairs[i], pairs[i+1])
		}
	}
	return parameters
}

// BuildAuthorizationURL returns a valid authorization request, changed by pairs of a name and a value.
func (c *OAuthClient) BuildAuthorizationURL(pairs ...string) string {
	return c.GatewayURL + "/oauth/authorize?" + setParameters(url.Values{
		"response_type": {"code"}, "client_id": {c.ID}, "redirect_uri": {c.RedirectURI}, "state": {rand.Text()},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(c.Verifier)}, "code_challenge_method": {"S256"},
	}, pairs).Encode()
}

// SubmitConsent opens the consent page at address, and submits decision.
func (b *Browser) SubmitConsent(address, decision string) Page {
	b.t.Helper()
	return b.SubmitForm(address, url.Values{"csrf": {b.FetchCSRFToken(address)}, "decision": {decision}})
}

// FetchCSRFToken returns the field csrf of the page at address.
func (b *Browser) FetchCSRFToken(address string) string {
	b.t.Helper()
	page := b.OpenPage(address)
	match := regexp.MustCompile(`name="csrf" value="([^"]+)"`).FindStringSubmatch(page.Body)
	if match == nil {
		b.t.Fatalf("expected a form, got %d %s %s", page.Status, page.Header.Get("Location"), page.Body)
	}
	return html.UnescapeString(match[1])
}

// ParseLocationQuery returns the query of the URL to which p redirects.
func (p Page) ParseLocationQuery() url.Values {
	location, err := url.Parse(p.Header.Get("Location"))
	if err != nil {
		return nil
	}
	return location.Query()
}

// ObtainCode runs an authorization request, changed by pairs, and returns its code.
func (c *OAuthClient) ObtainCode(pairs ...string) string {
	c.t.Helper()
	c.Browser.StopAt = c.RedirectURI
	page := c.Browser.SubmitConsent(c.BuildAuthorizationURL(pairs...), "allow")
	code := page.ParseLocationQuery().Get("code")
	if code == "" {
		c.t.Fatalf("expected a code, got %d %s %s", page.Status, page.Header.Get("Location"), page.Body)
	}
	return code
}

// PostForm posts the client's credentials and pairs to path. It is safe for concurrent use.
func (c *OAuthClient) PostForm(path string, pairs ...string) Tokens {
	form := setParameters(url.Values{}, append([]string{"client_id", c.ID, "client_secret", c.Secret}, pairs...))
	reply, err := TryRequest(c.t.Context(), http.MethodPost, c.GatewayURL+path, form.Encode(),
		"Content-Type: application/x-www-form-urlencoded")
	if err != nil {
		return Tokens{Error: err.Error()}
	}
	tokens := Tokens{Status: reply.Status}
	if json.Unmarshal([]byte(reply.Body), &tokens) != nil {
		tokens.Description = reply.String()
	}
	return tokens
}

// RedeemCode sends a valid token request for code, changed by pairs.
func (c *OAuthClient) RedeemCode(code string, pairs ...string) Tokens {
	return c.PostForm("/oauth/token", append([]string{
		"grant_type", "authorization_code", "code", code, "code_verifier", c.Verifier, "redirect_uri", c.RedirectURI,
	}, pairs...)...)
}

// RefreshTokens sends a valid token request for refreshToken, changed by pairs.
func (c *OAuthClient) RefreshTokens(refreshToken string, pairs ...string) Tokens {
	return c.PostForm("/oauth/token", append([]string{"grant_type", "refresh_token", "refresh_token", refreshToken}, pairs...)...)
}

// SignIn runs the whole flow, with pairs in the authorization request.
func (c *OAuthClient) SignIn(pairs ...string) Tokens {
	c.t.Helper()
	tokens := c.RedeemCode(c.ObtainCode(pairs...))
	if tokens.AccessToken == "" {
		c.t.Fatalf("expected tokens, got %+v", tokens)
	}
	return tokens
}

// FormatAuthorizationServerConfig returns public-url and auth for a gateway at address whose users sign in at i.
// issuerKeys and serverKeys are further members of oidc and authorization-server in YAML flow style.
func FormatAuthorizationServerConfig(i *Issuer, address, issuerKeys, serverKeys string) string {
	return fmt.Sprintf("public-url: http://%s\nauth:\n  oidc: {issuer: %q, audience: guardian, client-id: %s, client-secret: %s, %s}\n"+
		"  authorization-server: {enabled: true, %s}\n", address, i.URL, LoginClientID, LoginClientSecret, issuerKeys, serverKeys)
}
