package auth

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	maxClaimDepth = 32
	// clockSkew is the tolerance for the nbf claim. There is none for exp.
	clockSkew = 30 * time.Second
)

// listAlgorithms returns the accepted signature algorithms, which are all asymmetric.
func listAlgorithms() []string {
	return []string{
		oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512,
		oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
	}
}

// A verifiedToken is the cached result of verifying an access token.
type verifiedToken struct {
	user   *chain.User
	issuer *issuer
	keys   *keySet // the key set that verified the signature; nil for a token that the gateway issued
}

// isValidAt reports whether t can be used at now without being verified again. It cannot after any later key
// fetch, which may have removed its signing key.
func (t *verifiedToken) isValidAt(now time.Time) bool {
	return now.Before(t.user.Expires) && (t.user.FamilyID != "" || t.keys == t.issuer.keys.Load())
}

// parseAndVerify runs the checks that do not depend on the target server. Checks that need no key run first, so
// that a token which fails them triggers no key fetch.
func (v *Verifier) parseAndVerify(ctx context.Context, raw string) (*verifiedToken, *Rejection) {
	header, claims, rejected := decodeUnverifiedClaims(raw)
	if rejected != nil {
		return nil, rejected
	}
	issuer := v.findIssuer(claims.Get("iss").Str())
	if issuer == nil {
		return nil, newInvalidTokenRejection("the token is not from an issuer that this gateway trusts",
			"its iss is %q, which must equal auth.oidc.issuer exactly", claims.Get("iss").Str())
	}
	if rejected := issuer.checkTokenType(header, claims); rejected != nil {
		return nil, rejected
	}
	expires, rejected := checkValidityPeriod(claims, time.Now())
	if rejected != nil {
		return nil, rejected
	}

	signature := &signatureVerifier{issuer: issuer}
	// go-oidc accepts a single audience, so VerifyToken checks the audience instead.
	settings := &oidc.Config{SupportedSigningAlgs: listAlgorithms(), SkipClientIDCheck: true}
	_, err := oidc.NewVerifier(string(issuer.Issuer), signature, settings).Verify(ctx, raw)
	if signature.rejected != nil {
		return nil, signature.rejected
	}
	if err != nil {
		return nil, newInvalidTokenRejection("the token is malformed", "%v", err)
	}
	user, rejected := issuer.buildUser(claims, expires)
	if rejected != nil {
		return nil, rejected
	}
	return &verifiedToken{user: user, issuer: issuer, keys: signature.keys}, nil
}

// decodeUnverifiedClaims parses the header and claims of the JWT raw without verifying its signature.
func decodeUnverifiedClaims(raw string) (header, claims rawjson.Value, rejected *Rejection) {
	if len(raw) > bearer.MaxTokenSize {
		return header, claims, newInvalidTokenRejection(fmt.Sprintf("the token is longer than %d bytes", bearer.MaxTokenSize), "")
	}
	if parts := strings.SplitN(raw, ".", 4); len(parts) == 3 {
		header, claims = decodeSegment(parts[0]), decodeSegment(parts[1])
	}
	if header.Kind() != rawjson.Object || claims.Kind() != rawjson.Object {
		return header, claims, newInvalidTokenRejection("the token is not a signed JWT",
			"providers issue opaque or encrypted tokens when no audience or resource is asked for")
	}
	if alg := header.Get("alg").Str(); !slices.Contains(listAlgorithms(), alg) {
		return header, claims, newInvalidTokenRejection("the token is not signed with a public-key algorithm",
			"its alg is %q, not one of %v", alg, listAlgorithms())
	}
	return header, claims, nil
}

// decodeSegment parses a base64url-encoded JSON segment. It returns the zero Value if part is invalid.
func decodeSegment(part string) rawjson.Value {
	text, err := base64.RawURLEncoding.DecodeString(part)
	if err != nil {
		return rawjson.Value{}
	}
	value, _ := rawjson.Parse(text, rawjson.Limits{Depth: maxClaimDepth})
	return value
}

// checkTokenType rejects the other tokens that an issuer signs with the same keys: ID, refresh and logout tokens,
// and tokens that require proof of possession.
func (i *issuer) checkTokenType(header, claims rawjson.Value) *Rejection {
	const reason = "the token is not an access token"
	typ := header.Get("typ").Str()
	if !slices.Contains([]string{"", "jwt", "at+jwt"}, strings.TrimPrefix(strings.ToLower(typ), "application/")) {
		return newInvalidTokenRejection(reason, "its header has the typ %q", typ)
	}
	for _, name := range []string{"typ", "token_use"} { // Keycloak's and Cognito's
		if use := claims.Get(name).Str(); slices.Contains([]string{"id", "refresh", "offline", "logout"}, strings.ToLower(use)) {
			return newInvalidTokenRejection(reason, "its %s is %q", name, use)
		}
	}
	if claims.Get("c_hash").Exists() {
		return newInvalidTokenRejection(reason, "only an ID token has the claim c_hash")
	}
	if claims.Get("at_hash").Exists() && !i.AllowAtHash {
		return newInvalidTokenRejection(reason,
			"the claim at_hash marks an ID token; for Dex, whose access tokens have it, set allow-at-hash")
	}
	if claims.Get("cnf").Exists() {
		return newInvalidTokenRejection("the token is bound to a key or certificate; only Bearer tokens are accepted",
			"it has the claim cnf")
	}
	return nil
}

func checkValidityPeriod(claims rawjson.Value, now time.Time) (expires time.Time, _ *Rejection) {
	expires, ok := parseNumericDate(claims.Get("exp"))
	if !ok {
		return expires, newInvalidTokenRejection("the token has no expiry", "it needs a date in the claim exp")
	}
	if !now.Before(expires) {
		return expires, newInvalidTokenRejection("the token has expired", "that was %v ago", now.Sub(expires).Round(time.Second))
	}
	if nbf := claims.Get("nbf"); nbf.Exists() {
		if starts, ok := parseNumericDate(nbf); !ok || starts.After(now.Add(clockSkew)) {
			return expires, newInvalidTokenRejection("the token is not valid yet",
				"its nbf is %s, and this machine's clock says %d", nbf.Raw(), now.Unix())
		}
	}
	return expires, nil
}

// parseNumericDate parses claim as Unix seconds. It rejects values after the year 9999, which indicate another
// unit.
func parseNumericDate(claim rawjson.Value) (time.Time, bool) {
	const year10000 = 253402300800
	seconds, err := strconv.ParseFloat(string(claim.Raw()), 64)
	return time.Unix(int64(seconds), 0), err == nil && seconds >= 0 && seconds < year10000
}
