package login

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/idp"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

const (
	// metadataTTL is how long the discovery document is cached, and metadataErrorTTL a failure to fetch it.
	metadataTTL      = time.Minute
	metadataErrorTTL = time.Second
	// defaultTokenLifetime applies to a token response without expires_in.
	defaultTokenLifetime = time.Hour
	// tokenTimeout bounds a token request. It exceeds idp.RequestTimeout, because an issuer that rotates refresh
	// tokens has invalidated the old one even if the gateway abandons the response.
	tokenTimeout = 20 * time.Second
	// RefreshTimeout bounds RefreshIdentity, which does not end with its caller's context.
	RefreshTimeout = tokenTimeout + 2*idp.RequestTimeout
	// maxQuotedLength bounds the characters of an issuer's error that are shown.
	maxQuotedLength = 300
)

// A provider is the gateway's OAuth client at the issuer.
type provider struct {
	settings    *config.OIDC
	verifier    *auth.Verifier
	client      *http.Client // for the token endpoint
	redirectURL string

	mu              sync.Mutex // held during a fetch, so that unauthenticated requests cause one at a time
	metadata        *auth.LoginMetadata
	metadataErr     error
	metadataExpires time.Time
}

func newProvider(settings *config.OIDC, verifier *auth.Verifier, redirectURL string) (*provider, error) {
	client, err := idp.NewClient(settings.TLS, settings.InsecureHTTP)
	if err != nil {
		return nil, err
	}
	client.Timeout = tokenTimeout
	// A redirect would send the client secret to another URL.
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &provider{settings: settings, verifier: verifier, client: client, redirectURL: redirectURL}, nil
}

func (p *provider) getMetadata(ctx context.Context) (*auth.LoginMetadata, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().After(p.metadataExpires) {
		p.metadata, p.metadataErr = p.verifier.FetchLoginMetadata(context.WithoutCancel(ctx))
		p.metadataExpires = time.Now().Add(metadataTTL)
		if p.metadataErr != nil {
			p.metadataExpires = time.Now().Add(metadataErrorTTL)
		}
	}
	return p.metadata, p.metadataErr
}

// buildClientConfig sets the authentication style explicitly, because its detection would send a single-use code or
// refresh token twice.
func (p *provider) buildClientConfig(metadata *auth.LoginMetadata) *oauth2.Config {
	style := oauth2.AuthStyleInHeader
	if p.settings.ClientSecret == "" || slices.Contains(metadata.AuthMethods, "client_secret_post") {
		style = oauth2.AuthStyleInParams
	}
	return &oauth2.Config{
		ClientID: p.settings.ClientID, ClientSecret: string(p.settings.ClientSecret), RedirectURL: p.redirectURL,
		Endpoint: oauth2.Endpoint{AuthURL: string(metadata.AuthorizationURL), TokenURL: string(metadata.TokenURL), AuthStyle: style},
	}
}

// listScopes returns the scopes to request. A default scope is omitted if the issuer lists its scopes without it,
// as Google does for offline_access.
func (p *provider) listScopes(metadata *auth.LoginMetadata, extraScopes []string) []string {
	scopes := p.settings.LoginScopes
	if !p.settings.Has("login-scopes") {
		scopes = slices.DeleteFunc([]string{"profile", "email", "offline_access"}, func(scope string) bool {
			return metadata.Scopes != nil && !slices.Contains(metadata.Scopes, scope)
		})
		scopes = append(scopes, p.settings.AdvertisedScopes...)
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat([]string{"openid"}, scopes, extraScopes))))
}

// buildAuthorizationURL adds no resource parameter, which Entra ID refuses, unless login-parameters has one.
func (p *provider) buildAuthorizationURL(metadata *auth.LoginMetadata, stateID string, f *flow) string {
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(f.Verifier), oauth2.SetAuthURLParam("nonce", f.getNonce())}
	for name, value := range p.settings.LoginParameters {
		options = append(options, oauth2.SetAuthURLParam(name, value))
	}
	client := p.buildClientConfig(metadata)
	client.Scopes = f.Scopes
	return client.AuthCodeURL(stateID, options...)
}

// redeemCode completes f with the query of the issuer's successful authorization response.
func (p *provider) redeemCode(ctx context.Context, query url.Values, f *flow) (Identity, error) {
	metadata, err := p.getMetadata(ctx)
	if err != nil {
		return Identity{}, err
	}
	if (metadata.SendsIssuer || query.Has("iss")) && query.Get("iss") != string(p.settings.Issuer) {
		return Identity{}, fmt.Errorf("the response has the iss %.*q, expected %q", maxQuotedLength, query.Get("iss"), p.settings.Issuer)
	}
	if query.Get("code") == "" {
		return Identity{}, errors.New("the response has no code")
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, p.client)
	token, err := p.buildClientConfig(metadata).Exchange(ctx, query.Get("code"), oauth2.VerifierOption(f.Verifier))
	if err != nil {
		return Identity{}, describeTokenError(metadata, err)
	}
	claims, err := p.readIDToken(ctx, token)
	switch {
	case err != nil:
		return Identity{}, err
	case claims == nil:
		return Identity{}, errors.New("the token response has no ID token")
	case claims.GetString("nonce") != f.getNonce():
		return Identity{}, errors.New("the ID token has the nonce of another sign-in")
	}
	user, err := p.resolveUser(ctx, metadata, token, claims, f.Scopes)
	return Identity{User: user, RefreshToken: token.RefreshToken, AccessToken: token.AccessToken}, err
}

// RefreshIdentity asks the issuer for the current claims of previous.User. An error that wraps ErrRevoked is final;
// any other is transient. A non-empty RefreshToken in the result replaces the previous one even with an error,
// because the issuer may have rotated it. The caller must not refresh one identity concurrently.
func (s *Service) RefreshIdentity(ctx context.Context, previous Identity) (Identity, error) {
	p := s.provider
	if previous.RefreshToken == "" || previous.User.Issuer != string(p.settings.Issuer) {
		return Identity{}, ErrRevoked
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), RefreshTimeout)
	defer cancel()
	metadata, err := p.getMetadata(ctx)
	if err != nil {
		return Identity{}, err
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, p.client)
	token, err := p.buildClientConfig(metadata).TokenSource(ctx, &oauth2.Token{RefreshToken: previous.RefreshToken}).Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && isFinalRefusal(refusal) {
		return Identity{}, ErrRevoked
	}
	if err != nil {
		return Identity{}, describeTokenError(metadata, err)
	}
	next := Identity{RefreshToken: token.RefreshToken, AccessToken: token.AccessToken}
	next.User, err = p.resolveRefreshedUser(ctx, metadata, token, previous.User)
	return next, err
}

// isFinalRefusal reports whether the issuer has refused the user's grant, as opposed to the gateway's client.
func isFinalRefusal(refusal *oauth2.RetrieveError) bool {
	codes := []string{"invalid_grant", "access_denied", "interaction_required", "login_required", "consent_required"}
	return refusal.Response.StatusCode < http.StatusInternalServerError && slices.Contains(codes, refusal.ErrorCode)
}

func (p *provider) resolveRefreshedUser(
	ctx context.Context, metadata *auth.LoginMetadata, token *oauth2.Token, previous *chain.User,
) (*chain.User, error) {
	claims, err := p.readIDToken(ctx, token)
	if err != nil {
		return nil, err
	}
	user, err := p.resolveUser(ctx, metadata, token, claims, previous.Scopes)
	switch {
	case auth.IsAccountRefusal(err):
		return nil, fmt.Errorf("%w: %w", ErrRevoked, err)
	case err != nil:
		return nil, err
	case user.Key != previous.Key:
		return nil, fmt.Errorf("%w: the refreshed token has another subject", ErrRevoked)
	case claims == nil && len(previous.Roles) > 0 && p.verifier.CheckRolesClaim(user) != nil:
		// The roles may have come from the first ID token. Without them, rules with only-roles would not apply.
		return nil, fmt.Errorf("%w: the refresh response has no ID token and no roles", ErrRevoked)
	}
	return user, nil
}

// readIDToken returns the claims of the ID token in token, or nil if it has none.
func (p *provider) readIDToken(ctx context.Context, token *oauth2.Token) (auth.Claims, error) {
	raw, _ := token.Extra("id_token").(string)
	if raw == "" {
		return nil, nil
	}
	return p.verifier.VerifyIDToken(ctx, raw)
}

// resolveUser prefers the access token, so that the user has the same identity as when a client presents such a
// token. idClaims may be nil. scopes apply if the token response names none.
func (p *provider) resolveUser(
	ctx context.Context, metadata *auth.LoginMetadata, token *oauth2.Token, idClaims auth.Claims, scopes []string,
) (*chain.User, error) {
	user, err := p.verifier.ReadLoginAccessToken(ctx, token.AccessToken)
	if user != nil || err != nil {
		return user, err
	}
	claims := auth.Claims{}
	if metadata.UserInfoURL != "" {
		userInfo, err := p.verifier.FetchUserInfo(ctx, metadata, token.AccessToken)
		if err != nil {
			return nil, err
		}
		if idClaims != nil && userInfo.GetString("sub") != idClaims.GetString("sub") {
			return nil, errors.New("the UserInfo response and the ID token have different subjects")
		}
		maps.Copy(claims, userInfo)
	} else if idClaims == nil {
		return nil, fmt.Errorf("%w: it has no UserInfo endpoint and sent no ID token", ErrRevoked)
	}
	maps.Copy(claims, idClaims)
	for _, name := range []string{"nonce", "at_hash", "c_hash"} {
		delete(claims, name)
	}
	claims["iss"], _ = json.Marshal(p.settings.Issuer) // a string always encodes
	if granted, _ := token.Extra("scope").(string); granted != "" {
		scopes = strings.Fields(granted)
	}
	return p.verifier.BuildLoginUser(claims, scopes, cmp.Or(token.Expiry, time.Now().Add(defaultTokenLifetime)))
}

// describeTokenError omits the body of the token endpoint's response, which may contain tokens.
func describeTokenError(metadata *auth.LoginMetadata, err error) error {
	address := metadata.TokenURL.Redacted()
	refusal, isRefusal := errors.AsType[*oauth2.RetrieveError](err)
	networkErr, isNetworkError := errors.AsType[*url.Error](err)
	switch {
	case isNetworkError && networkErr.Timeout():
		return fmt.Errorf("%s did not answer within %v", address, tokenTimeout)
	case isNetworkError:
		return idp.WrapRequestError(metadata.TokenURL, err)
	case !isRefusal:
		return fmt.Errorf("%s does not answer with a token response", address)
	case refusal.ErrorCode == "invalid_client" || refusal.ErrorCode == "unauthorized_client":
		return fmt.Errorf("%s refuses the gateway's own client-id or client-secret (%s)", address, refusal.ErrorCode)
	case refusal.ErrorCode != "":
		return fmt.Errorf("%s answers with the error %.*q", address, maxQuotedLength, refusal.ErrorCode)
	}
	return fmt.Errorf("%s answers with HTTP %d", address, refusal.Response.StatusCode)
}
