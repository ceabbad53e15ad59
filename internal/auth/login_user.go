package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/rawjson"
)

// The methods in this file serve package login. They take tokens that the token endpoint of the first issuer has
// just returned to the gateway's own client, never tokens from a caller.

// FetchLoginMetadata fetches the discovery document of the first issuer.
func (v *Verifier) FetchLoginMetadata(ctx context.Context) (*LoginMetadata, error) {
	return fetchLoginMetadata(ctx, v.issuers[0].client, v.issuers[0].OIDC)
}

func fetchLoginMetadata(ctx context.Context, client *http.Client, settings *config.OIDC) (*LoginMetadata, error) {
	document, err := fetchDiscoveryDocument(ctx, client, string(settings.Issuer))
	if err != nil {
		return nil, err
	}
	if document.AuthorizationURL == "" || document.TokenURL == "" {
		return nil, errors.New("the discovery document lacks authorization_endpoint or token_endpoint")
	}
	if !settings.InsecureHTTP && !document.AuthorizationURL.IsSecureTransport() {
		return nil, errors.New("the authorization_endpoint uses plain HTTP to a host that is not loopback")
	}
	return &document.LoginMetadata, nil
}

// FetchUserInfo returns the claims that the first issuer's UserInfo endpoint has for accessToken.
func (v *Verifier) FetchUserInfo(ctx context.Context, metadata *LoginMetadata, accessToken string) (claims Claims, err error) {
	err = getJSON(ctx, v.issuers[0].client, metadata.UserInfoURL, accessToken, &claims)
	return claims, err
}

// ReadLoginAccessToken returns the user of the access token raw. It returns nil and no error if the token is opaque
// to the gateway: it does not verify, and does not claim to be meant for the gateway.
func (v *Verifier) ReadLoginAccessToken(ctx context.Context, raw string) (*chain.User, error) {
	i := v.issuers[0]
	_, claims, rejected := decodeUnverifiedClaims(raw)
	if isJWT := rejected == nil; !isJWT || claims.Get("iss").Str() != string(i.Issuer) {
		return nil, nil
	}
	token, rejected := v.parseAndVerify(ctx, raw)
	if rejected == nil {
		return token.user, nil
	}
	isForGateway := v.checkAudience(i, &chain.User{Audience: i.getAudience(claims)}, nil) == nil
	if rejected.kind == invalidToken && !isForGateway {
		return nil, nil
	}
	return nil, fmt.Errorf("the access token is not accepted: %w", rejected)
}

// VerifyIDToken verifies the signature, issuer, audience and expiry of the ID token raw, and returns its claims.
// The caller checks the nonce.
func (v *Verifier) VerifyIDToken(ctx context.Context, raw string) (claims Claims, err error) {
	i := v.issuers[0]
	signature := &signatureVerifier{issuer: i}
	settings := &oidc.Config{SupportedSigningAlgs: listAlgorithms(), ClientID: i.ClientID}
	token, err := oidc.NewVerifier(string(i.Issuer), signature, settings).Verify(ctx, raw)
	if signature.rejected != nil {
		err = signature.rejected
	}
	if err == nil {
		err = token.Claims(&claims)
	}
	if err != nil {
		return nil, fmt.Errorf("the ID token is not accepted: %w", err)
	}
	if party := claims.GetString("azp"); party != "" && party != i.ClientID {
		return nil, fmt.Errorf("the ID token is not accepted: its azp is %q, expected %q", party, i.ClientID)
	}
	return claims, nil
}

// BuildLoginUser maps the verified claims of an ID token or UserInfo response to a user with the granted scopes.
func (v *Verifier) BuildLoginUser(claims Claims, scopes []string, expires time.Time) (*chain.User, error) {
	parsed, err := claims.indexJSON()
	if err != nil {
		return nil, err
	}
	user, rejected := v.issuers[0].buildUser(parsed, expires)
	if rejected != nil {
		return nil, rejected
	}
	user.Scopes = sortUniqueStrings(slices.Clone(scopes))
	return user, nil
}

// IsAccountRefusal reports whether err rejects a user's claims, so that a new token would be rejected too.
func IsAccountRefusal(err error) bool {
	rejected, ok := errors.AsType[*Rejection](err)
	return ok && rejected.kind == unusableClaims
}

// HasRequiredScopes reports whether user has the scopes that their issuer and server require.
func (v *Verifier) HasRequiredScopes(user *chain.User, server *config.Server) bool {
	i := v.findIssuer(user.Issuer)
	return i != nil && checkScopes(i, user, server) == nil
}

// LoginMetadata holds the fields of an issuer's discovery document that browser sign-in uses.
type LoginMetadata struct {
	AuthorizationURL config.URL `json:"authorization_endpoint"`
	TokenURL         config.URL `json:"token_endpoint"`
	UserInfoURL      config.URL `json:"userinfo_endpoint"`
	Scopes           []string   `json:"scopes_supported"`
	AuthMethods      []string   `json:"token_endpoint_auth_methods_supported"`
	SendsIssuer      bool       `json:"authorization_response_iss_parameter_supported"`
}

// Claims are the claims of an ID token or UserInfo response, by name.
type Claims map[string]json.RawMessage

// GetString returns the claim name, or "" if it is not a string.
func (c Claims) GetString(name string) (value string) {
	_ = json.Unmarshal(c[name], &value) // an error leaves value empty
	return value
}

func (c Claims) indexJSON() (rawjson.Value, error) {
	text, err := json.Marshal(c)
	if err != nil {
		return rawjson.Value{}, err
	}
	if len(text) > bearer.MaxTokenSize {
		return rawjson.Value{}, fmt.Errorf("the user's claims exceed %d bytes", bearer.MaxTokenSize)
	}
	return rawjson.Parse(text, rawjson.Limits{Depth: maxClaimDepth})
}
