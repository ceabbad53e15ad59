package oauthclient

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/config"
)

// TokenTimeout bounds a token request. It is long, because a provider that rotates refresh tokens has invalidated
// the old one even if the gateway abandons the response.
const TokenTimeout = 30 * time.Second

const offlineAccessScope = "offline_access"

// An Authorization is the gateway's client at one provider, for one resource.
type Authorization struct {
	Provider Provider `json:"provider"`
	Client   Client   `json:"client"`
}

// Tokens is a token response.
type Tokens struct {
	Access    string    `json:"access,omitempty"`
	Refresh   string    `json:"refresh,omitempty"`
	IssuedAt  time.Time `json:"issuedAt,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"` // of Access; zero if the provider does not say
	Scopes    []string  `json:"scopes,omitempty"`   // nil if the provider does not say
}

// An AuthorizationRequest holds the parameters of BuildAuthorizationURL.
type AuthorizationRequest struct {
	ClientID, RedirectURL, State, Verifier string
	Scopes                                 []string
}

// AddOfflineAccess adds the scope that asks for a refresh token, if the provider has it. It leaves an empty list
// empty, which asks for the provider's default scopes.
func (d *Discovery) AddOfflineAccess(scopes []string) []string {
	if len(scopes) > 0 && slices.Contains(d.Metadata.ScopesSupported, offlineAccessScope) {
		return MergeScopes(scopes, []string{offlineAccessScope})
	}
	return scopes
}

// BuildAuthorizationURL returns the URL at which the user consents.
func (d *Discovery) BuildAuthorizationURL(request AuthorizationRequest) string {
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(request.Verifier)}
	if d.Resource != "" {
		options = append(options, oauth2.SetAuthURLParam("resource", d.Resource))
	}
	if slices.Contains(request.Scopes, offlineAccessScope) {
		options = append(options, oauth2.SetAuthURLParam("prompt", "consent")) // OpenID Connect Core, section 11
	}
	settings := oauth2.Config{
		ClientID: request.ClientID, RedirectURL: request.RedirectURL, Scopes: request.Scopes,
		Endpoint: oauth2.Endpoint{AuthURL: d.Metadata.AuthorizationEndpoint},
	}
	return settings.AuthCodeURL(request.State, options...)
}

// ExchangeCode redeems an authorization code.
func (a *Authorization) ExchangeCode(ctx context.Context, server *config.Server, code, verifier, redirectURL string) (Tokens, error) {
	return a.requestTokens(ctx, server, url.Values{
		"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {verifier}, "redirect_uri": {redirectURL},
	})
}

// RefreshTokens redeems previous.Refresh. A response without a refresh token or scopes keeps those of previous.
func (a *Authorization) RefreshTokens(ctx context.Context, server *config.Server, previous Tokens) (Tokens, error) {
	tokens, err := a.requestTokens(ctx, server, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {previous.Refresh}})
	if tokens.Refresh == "" {
		tokens.Refresh = previous.Refresh
	}
	if tokens.Scopes == nil {
		tokens.Scopes = previous.Scopes
	}
	return tokens, err
}

// getClientSecret returns the client's secret, and whether it is sent with HTTP Basic.
func (a *Authorization) getClientSecret(server *config.Server) (secret string, usesBasic bool) {
	secret = a.Client.Secret
	if settings := server.Credential; a.Client.Source == Configured && a.Client.ID == settings.ClientID {
		secret = string(settings.ClientSecret)
	}
	if a.Client.AuthMethod == authNone {
		return "", false
	}
	return secret, secret != "" && a.Client.AuthMethod != authPost
}

var visibleASCII = regexp.MustCompile(`^[!-~]+$`)

// requestTokens uses package clientcredentials for every grant type, since only it can add resource to a refresh.
func (a *Authorization) requestTokens(ctx context.Context, server *config.Server, params url.Values) (Tokens, error) {
	if a.Provider.Resource != "" {
		params.Set("resource", a.Provider.Resource)
	}
	secret, usesBasic := a.getClientSecret(server)
	request := clientcredentials.Config{
		TokenURL: a.Provider.TokenURL, ClientID: a.Client.ID, ClientSecret: secret, EndpointParams: params,
		AuthStyle: oauth2.AuthStyleInParams,
	}
	if usesBasic {
		request.AuthStyle = oauth2.AuthStyleInHeader
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, newHTTPClient(server, a.Provider.Zone))
	ctx, cancel := context.WithTimeout(ctx, TokenTimeout)
	defer cancel()
	token, err := request.Token(ctx)
	if err != nil {
		return Tokens{}, describeFailure(a.Provider.TokenURL, err)
	}
	if len(token.AccessToken)+len(token.RefreshToken) > bearer.MaxTokenSize || !visibleASCII.MatchString(token.AccessToken) {
		return Tokens{}, newError("%s answered without a usable token", quoteURL(a.Provider.TokenURL))
	}
	scope, _ := token.Extra("scope").(string)
	return Tokens{
		Access: token.AccessToken, Refresh: token.RefreshToken, IssuedAt: time.Now(), ExpiresAt: token.Expiry,
		Scopes: MergeScopes(strings.Fields(scope)),
	}, nil
}

// RevokeTokens asks the provider to revoke tokens (RFC 7009).
func (a *Authorization) RevokeTokens(ctx context.Context, server *config.Server, tokens Tokens) error {
	if a.Provider.RevocationURL == "" {
		return newError("%s has no revocation endpoint", quoteURL(a.Provider.Issuer))
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if tokens.Refresh == "" {
		return a.revokeToken(ctx, server, "access_token", tokens.Access)
	}
	err := a.revokeToken(ctx, server, "refresh_token", tokens.Refresh)
	_ = a.revokeToken(ctx, server, "access_token", tokens.Access) // RFC 7009 makes this kind optional
	return err
}

func (a *Authorization) revokeToken(ctx context.Context, server *config.Server, hint, token string) error {
	address := a.Provider.RevocationURL
	params := url.Values{"token": {token}, "token_type_hint": {hint}}
	secret, usesBasic := a.getClientSecret(server)
	if !usesBasic {
		params.Set("client_id", a.Client.ID)
		if secret != "" {
			params.Set("client_secret", secret)
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(params.Encode()))
	if err != nil {
		return describeFailure(address, err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if usesBasic {
		request.SetBasicAuth(url.QueryEscape(a.Client.ID), url.QueryEscape(secret))
	}
	response, err := newHTTPClient(server, a.Provider.Zone).Do(request)
	if err != nil {
		return describeFailure(address, err)
	}
	response.Body.Close()
	if response.StatusCode/100 != 2 {
		return newError("%s answered with HTTP status %d", quoteURL(address), response.StatusCode)
	}
	return nil
}
