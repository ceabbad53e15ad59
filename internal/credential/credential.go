// Package credential supplies the outbound credentials and identity headers of upstream requests.
// The caller's own access token is never sent upstream.
package credential

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// Identity headers. All values except the issuer are percent-encoded. Roles are separated by commas.
const (
	headerUser    = "X-Guardian-User"
	headerIssuer  = "X-Guardian-Issuer"
	headerSubject = "X-Guardian-Subject"
	headerRoles   = "X-Guardian-Roles"
)

// A Credential authenticates the gateway's requests to one upstream server.
type Credential struct {
	sendsIdentity bool
	settings      *config.Credential // nil if the server gets no token
	tokens        *tokenSource       // nil unless the token comes from a provider
}

// New returns the credential configured for server. It sends no request.
func New(server *config.Server) (*Credential, error) {
	c := &Credential{sendsIdentity: server.IdentityHeaders, settings: server.Credential}
	if c.settings == nil || c.settings.Type == config.UserToken || c.settings.IsOAuth() {
		return c, nil
	}
	var err error
	c.tokens, err = newTokenSource(c.settings)
	return c, err
}

// SetHeaders sets the server's token and the identity headers of user in upstream. client holds the caller's request
// headers; it is nil for the gateway's own requests, which get no per-user token. The error wraps a *chain.Refusal
// or is context.Cause(ctx). The token of the type oauth is set by connector.GrantServer instead.
func (c *Credential) SetHeaders(ctx context.Context, user *chain.User, client, upstream http.Header) error {
	if c.sendsIdentity && user != nil && user.IsVerified() {
		setIdentityHeaders(upstream, user)
	}
	if c.settings == nil || c.settings.IsOAuth() || client == nil && c.settings.IsPerUser() {
		return nil
	}
	token, err := c.getToken(ctx, user, client)
	if err != nil {
		return err
	}
	SetToken(upstream, c.settings, token)
	return nil
}

// SetToken sets token in the header that settings names. For a stdio server, package upstream moves it from there to
// the process's environment.
func SetToken(upstream http.Header, settings *config.Credential, token string) {
	if settings.Header == "Authorization" {
		token = "Bearer " + token
	}
	upstream.Set(settings.Header, token)
}

// ReportRejection shortens the TTL of the cached token that Apply set for the request headers client. Call it when
// the server rejects that token.
func (c *Credential) ReportRejection(client http.Header) {
	switch {
	case c.tokens == nil:
	case c.settings.Type == config.ClientCredentials:
		c.tokens.shortenTokenTTL("")
	default:
		c.tokens.shortenTokenTTL(bearer.GetToken(client))
	}
}

func setIdentityHeaders(upstream http.Header, user *chain.User) {
	roles := make([]string, len(user.Roles))
	for i, role := range user.Roles {
		roles[i] = url.PathEscape(role)
	}
	upstream.Set(headerUser, url.PathEscape(user.ID))
	upstream.Set(headerIssuer, user.Issuer)
	upstream.Set(headerSubject, url.PathEscape(user.Subject))
	upstream.Set(headerRoles, strings.Join(roles, ","))
}

func (c *Credential) getToken(ctx context.Context, user *chain.User, client http.Header) (string, error) {
	switch c.settings.Type {
	case config.ClientCredentials:
		return c.tokens.getToken(ctx, "", "")
	case config.UserToken:
		return c.getUserToken(client)
	}
	if user == nil || !user.IsVerified() || bearer.GetToken(client) == "" {
		return "", newMissingCredentialError("a signed-in user")
	}
	callerToken := bearer.GetToken(client)
	switch {
	case user.Resource == "":
		return c.tokens.getToken(ctx, callerToken, callerToken)
	case user.SubjectToken == "": // the gateway issued callerToken before a reload added this credential
		return "", newMissingCredentialError("a newer access token; refresh it or sign in again")
	}
	return c.tokens.getToken(ctx, callerToken, user.SubjectToken)
}

// getUserToken returns the token in the header named by from-header. It rejects the caller's access token for the
// gateway.
func (c *Credential) getUserToken(client http.Header) (string, error) {
	token := client.Get(c.settings.FromHeader)
	if rest, ok := bearer.CutScheme(token); ok {
		token = rest
	}
	if token == "" || len(token) > bearer.MaxTokenSize || token == bearer.GetToken(client) {
		return "", newMissingCredentialError(
			fmt.Sprintf("your own token for it, not the one for the gateway, in the header %s", c.settings.FromHeader))
	}
	return token, nil
}

// newMissingCredentialError returns a refusal that names requirement. Its status is not 401, because
// authenticating to the gateway again would not supply the credential.
func newMissingCredentialError(requirement string) *chain.Refusal {
	return &chain.Refusal{Outcome: chain.Invalid, Code: chain.CodeUnauthenticated, Message: "The server needs " + requirement + "."}
}
