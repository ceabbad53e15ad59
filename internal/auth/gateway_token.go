package auth

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

// gatewayTokenPrefix starts an access token of the gateway's authorization server. The digit is the format version.
const gatewayTokenPrefix = "mcpg_at1_"

func isGatewayToken(raw string) bool { return strings.HasPrefix(raw, gatewayTokenPrefix) }

// A GatewayToken is the content of an access token that the gateway issues. It holds the provider's claims, which
// pass the same mapping to a user as those of a provider's token.
type GatewayToken struct {
	FamilyID  string          `json:"family"` // the sign-in from which the token descends
	Issuer    string          `json:"iss"`    // the provider
	ClientID  string          `json:"client"`
	Resource  string          `json:"resource"`
	Scopes    []string        `json:"scopes,omitempty"`
	ExpiresAt time.Time       `json:"exp"`
	Claims    json.RawMessage `json:"claims"`
	// SubjectToken becomes chain.User.SubjectToken.
	SubjectToken string `json:"subjectToken,omitempty"`
}

// GatewayTokens encrypts and decrypts the gateway's access tokens, and holds the families that are revoked.
// Verifying a token needs neither the store nor the provider.
type GatewayTokens struct {
	box *seal.Box

	mu      sync.Mutex                           // serializes the writers of revoked
	revoked atomic.Pointer[map[string]time.Time] // family ID to the expiry of its last access token; copied on write
}

// AcceptGatewayTokens makes v accept the tokens of the returned value, and name the gateway as the authorization
// server in its metadata. It must be called before v is used.
func (v *Verifier) AcceptGatewayTokens(keys seal.Keys) *GatewayTokens {
	v.gatewayTokens = &GatewayTokens{box: keys.NewBox("access token")}
	v.gatewayTokens.revoked.Store(&map[string]time.Time{})
	return v.gatewayTokens
}

// SealToken returns token as text. It returns false if that would exceed bearer.MaxTokenSize.
func (g *GatewayTokens) SealToken(token *GatewayToken) (string, bool) {
	plaintext, err := json.Marshal(token)
	raw := gatewayTokenPrefix + base64.RawURLEncoding.EncodeToString(g.box.Seal(plaintext))
	return raw, err == nil && len(raw) <= bearer.MaxTokenSize
}

// OpenToken returns the content of raw, or nil if it is not authentic. It does not check expiry or revocation.
func (g *GatewayTokens) OpenToken(raw string) *GatewayToken {
	encoded, found := strings.CutPrefix(raw, gatewayTokenPrefix)
	if !found || len(raw) > bearer.MaxTokenSize {
		return nil
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if err != nil {
		return nil
	}
	var token GatewayToken
	plaintext, isAuthentic := g.box.Open(sealed)
	if !isAuthentic || json.Unmarshal(plaintext, &token) != nil {
		return nil
	}
	return &token
}

// AddRevocations rejects the access tokens of each family in expiries until its time. It returns the number
// of revoked families.
func (g *GatewayTokens) AddRevocations(expiries map[string]time.Time) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	next, now := maps.Clone(*g.revoked.Load()), time.Now()
	maps.Copy(next, expiries)
	maps.DeleteFunc(next, func(_ string, expiry time.Time) bool { return now.After(expiry) })
	g.revoked.Store(&next)
	return len(next)
}

// IsRevoked reports whether the gateway issued the token of user, and has revoked it since.
func (v *Verifier) IsRevoked(user *chain.User) bool { return v.gatewayTokens.isRevoked(user.FamilyID) }

// isRevoked reports whether familyID is revoked. g may be nil if familyID is empty.
func (g *GatewayTokens) isRevoked(familyID string) bool {
	if familyID == "" {
		return false
	}
	_, isRevoked := (*g.revoked.Load())[familyID]
	return isRevoked
}

// openGatewayToken is parseAndVerify for a token that the gateway issued.
func (v *Verifier) openGatewayToken(raw string) (*verifiedToken, *Rejection) {
	if v.gatewayTokens == nil {
		return nil, newInvalidTokenRejection("the token is from a gateway's authorization server, which is not running here",
			"only serve with auth.authorization-server enabled can verify it; use a token of the provider")
	}
	token := v.gatewayTokens.OpenToken(raw)
	switch {
	case token == nil:
		return nil, newInvalidTokenRejection("the token was not issued by this gateway", "none of its keys decrypts it")
	case !time.Now().Before(token.ExpiresAt):
		return nil, newInvalidTokenRejection("the token has expired", "that was at %v", token.ExpiresAt)
	case v.gatewayTokens.isRevoked(token.FamilyID):
		return nil, newInvalidTokenRejection("the token has been revoked", "")
	}
	issuer := v.findIssuer(token.Issuer)
	if issuer == nil {
		return nil, newInvalidTokenRejection("the token is not from an issuer that this gateway trusts",
			"its user signed in at %q, which is no longer in auth.oidc", token.Issuer)
	}
	claims, _ := rawjson.Parse(token.Claims, rawjson.Limits{Depth: maxClaimDepth}) // buildUser rejects the zero Value
	user, rejected := issuer.buildUser(claims, token.ExpiresAt)
	if rejected != nil {
		return nil, rejected
	}
	user.ClientID, user.Resource, user.Scopes = token.ClientID, token.Resource, token.Scopes
	user.SubjectToken, user.FamilyID = token.SubjectToken, token.FamilyID
	return &verifiedToken{user: user, issuer: issuer}, nil
}

// checkGatewayAudience is checkAudience for a token that the gateway issued. isCovered reports whether its resource
// includes the requested endpoint. A server's own audience stays the provider's decision: the provider's token at
// sign-in must have named it.
func checkGatewayAudience(user *chain.User, server *config.Server, isCovered bool) *Rejection {
	const reason = "the token is meant for another audience"
	if !isCovered {
		return newInvalidTokenRejection(reason, "it was issued for the resource %q", user.Resource)
	}
	isServerAudience := func(audience string) bool { return slices.Contains(server.Audience, audience) }
	if server != nil && len(server.Audience) > 0 && !slices.ContainsFunc(user.Audience, isServerAudience) {
		return newInvalidTokenRejection(reason,
			"the provider's token had the aud %q, expected one of %q", user.Audience, server.Audience)
	}
	return nil
}
