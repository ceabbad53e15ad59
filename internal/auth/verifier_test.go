package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"pgregory.net/rapid"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/test/harness"
)

type claims = harness.Claims

// parseConfig parses the keys under guardian, given in YAML flow style.
func parseConfig(t testing.TB, format string, args ...any) *config.Config {
	t.Helper()
	cfg, err := config.Parse("guardian.yaml", fmt.Appendf(nil, "guardian: {"+format+"}", args...))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func startVerifier(t testing.TB, cfg *config.Config) *Verifier {
	t.Helper()
	v, err := New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(v.Close)
	return v
}

// startVerifierForIssuer returns a verifier for the issuer at url. more holds additional keys of the oidc section.
func startVerifierForIssuer(t testing.TB, url, more string) *Verifier {
	t.Helper()
	return startVerifier(t, parseConfig(t, "auth: {oidc: {issuer: %q, audience: guardian, %s}}", url, more))
}

func newRequest(path, token string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://gateway.test"+path, nil)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}

func getStatus(v *Verifier, token string) int {
	if _, refusal := v.IdentifyUser(newRequest("/mcp/db", token), nil); refusal != nil {
		return refusal.Status
	}
	return http.StatusOK
}

func mustVerifyToken(t testing.TB, v *Verifier, token string) *chain.User {
	t.Helper()
	user, rejected := v.VerifyToken(t.Context(), token, nil)
	if rejected != nil {
		t.Fatalf("%s: %s", rejected.Reason, rejected.Detail)
	}
	return user
}

func encodeSegment(part claims) string {
	text, _ := json.Marshal(part)
	return base64.RawURLEncoding.EncodeToString(text)
}

func TestUserIsAnonymousWithoutIssuer(t *testing.T) {
	v := startVerifier(t, parseConfig(t, ""))
	user, refusal := v.IdentifyUser(newRequest("/mcp/db", harness.NewIssuer(t).IssueToken("alice", "admin")), nil)
	if refusal != nil || user.IsVerified() || user.ID != "anonymous" || len(user.Roles) > 0 || v.Enabled() || !v.IsAuthorizedForServer(user, nil) {
		t.Errorf("got %+v, %v", user, refusal)
	}
}

func TestInvalidTokensAreRejectedWithReason(t *testing.T) {
	issuer, untrustedIssuer := harness.NewIssuer(t), harness.NewIssuer(t)
	v := startVerifierForIssuer(t, issuer.URL, "")
	good, key := issuer.BuildClaims(nil), issuer.Key()
	public, _ := x509.MarshalPKIXPublicKey(key.Public().Key)
	parts := strings.Split(issuer.IssueToken("alice"), ".")
	signWithKey := func(secret any, alg string) string {
		return harness.SignJWT(t, jose.JSONWebKey{Key: secret, KeyID: key.KeyID, Algorithm: alg}, "JWT", good)
	}

	for name, c := range map[string]struct{ token, reason string }{
		"expired":             {issuer.IssueTokenWithClaims(claims{"exp": time.Now().Unix() - 1}), "expired"},
		"no expiry":           {issuer.IssueTokenWithClaims(claims{"exp": nil}), "no expiry"},
		"expiry as text":      {issuer.IssueTokenWithClaims(claims{"exp": "99999999999"}), "no expiry"},
		"expiry in ms":        {issuer.IssueTokenWithClaims(claims{"exp": time.Now().UnixMilli()}), "no expiry"},
		"not yet valid":       {issuer.IssueTokenWithClaims(claims{"nbf": time.Now().Unix() + 60}), "not valid yet"},
		"unreadable nbf":      {issuer.IssueTokenWithClaims(claims{"nbf": "soon"}), "not valid yet"},
		"wrong audience":      {issuer.IssueTokenWithClaims(claims{"aud": []string{"Guardian", "guardian2"}}), "another audience"},
		"no audience":         {issuer.IssueTokenWithClaims(claims{"aud": nil}), "another audience"},
		"audience as AUD":     {issuer.IssueTokenWithClaims(claims{"aud": nil, "AUD": "guardian"}), "another audience"},
		"wrong issuer":        {untrustedIssuer.IssueToken("alice"), "not from an issuer"},
		"issuer with slash":   {issuer.IssueTokenWithClaims(claims{"iss": issuer.URL + "/"}), "not from an issuer"},
		"no issuer":           {issuer.IssueTokenWithClaims(claims{"iss": nil}), "not from an issuer"},
		"no subject":          {issuer.IssueTokenWithClaims(claims{"sub": nil}), "no subject"},
		"empty subject":       {issuer.IssueTokenWithClaims(claims{"sub": "", "Sub": "alice"}), "no subject"},
		"subject as number":   {issuer.IssueTokenWithClaims(claims{"sub": 7}), "malformed"},
		"alg none":            {encodeSegment(claims{"alg": "none"}) + "." + encodeSegment(good) + ".", "public-key algorithm"},
		"HS256 by public key": {signWithKey(public, "HS256"), "public-key algorithm"},
		"not the key's alg":   {signWithKey(key.Key, "PS256"), "signature is wrong"},
		"stranger's key":      {signWithKey(untrustedIssuer.Key().Key, "RS256"), "signature is wrong"},
		"unknown key":         {harness.SignJWT(t, untrustedIssuer.Key(), "JWT", good), "not one that the issuer publishes"},
		"changed claims":      {parts[0] + "." + encodeSegment(issuer.BuildClaims(claims{"roles": "admin"})) + "." + parts[2], "signature is wrong"},
		"no signature":        {parts[0] + "." + parts[1] + ".", "signature is wrong"},
		"opaque":              {"2YotnFZFEjr1zCsicMWpAA", "not a signed JWT"},
		"too long":            {issuer.IssueTokenWithClaims(claims{"pad": strings.Repeat("x", bearer.MaxTokenSize)}), "longer than"},
		"ID token":            {issuer.IssueTokenWithClaims(claims{"at_hash": "x"}), "not an access token"},
		"Keycloak ID token":   {issuer.IssueTokenWithClaims(claims{"typ": "ID"}), "not an access token"},
		"logout token":        {harness.SignJWT(t, key, "logout+jwt", good), "not an access token"},
		"DPoP token":          {issuer.IssueTokenWithClaims(claims{"cnf": claims{"jkt": "x"}}), "bound to a key"},
	} {
		for range 2 { // the second time, from the cache if it got there
			user, refusal := v.IdentifyUser(newRequest("/mcp/db", c.token), nil)
			if user != nil || refusal == nil || refusal.Status != http.StatusUnauthorized || !strings.Contains(refusal.Message, c.reason) ||
				!strings.Contains(refusal.Header.Get("WWW-Authenticate"), `error="invalid_token"`) {
				t.Errorf("%s: got %v, %+v; expected 401 for %q", name, user, refusal, c.reason)
			}
		}
	}
	if untrustedIssuer.KeyFetches.Load() > 0 {
		t.Error("a token made the gateway ask an issuer that is not configured")
	}
}

func TestTokenIsReadOnlyFromSingleAuthorizationHeader(t *testing.T) {
	issuer := harness.NewIssuer(t)
	v, token := startVerifierForIssuer(t, issuer.URL, ""), issuer.IssueToken("alice")
	for _, c := range []struct {
		query  string
		values []string
		ok     bool
	}{
		{"", []string{"bearer  " + token}, true},
		{"", []string{token}, false},
		{"", []string{"Basic " + token}, false},
		{"", []string{"Bearer " + token, "Bearer other"}, false},
		{"?access_token=" + token, nil, false},
	} {
		r := newRequest("/mcp/db"+c.query, "")
		r.Header["Authorization"] = c.values
		if _, refusal := v.IdentifyUser(r, nil); (refusal == nil) != c.ok {
			t.Errorf("%.20q%.20q: refusal %v", c.query, c.values, refusal)
		}
	}
}

func TestEachKeyTypeVerifies(t *testing.T) {
	ec, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	_, ed, _ := ed25519.GenerateKey(rand.Reader)
	issuer := harness.NewIssuer(t)
	keys := []jose.JSONWebKey{{Key: ec, Algorithm: "ES256"}, {Key: ed, Algorithm: "EdDSA"}, {Key: issuer.Key().Key, Algorithm: "PS384"}}
	set, _ := json.Marshal(claims{"keys": []any{claims{"kty": "future"}, keys[0].Public(), keys[1].Public(), keys[2].Public()}})
	v := startVerifierForIssuer(t, issuer.URL, fmt.Sprintf("jwks-url: %q", startStaticServer(t, string(set))))
	for _, key := range keys {
		mustVerifyToken(t, v, harness.SignJWT(t, key, "application/AT+JWT", issuer.BuildClaims(nil)))
	}
}

func TestUserKeyCombinesIssuerAndSubject(t *testing.T) {
	staff, partners := harness.NewIssuer(t), harness.NewIssuer(t)
	v := startVerifier(t, parseConfig(t, "auth: {oidc: [{issuer: %q, audience: [a, guardian]}, {issuer: %q, audience: b, roles-claims: []}]}", staff.URL, partners.URL))
	first, refreshed := mustVerifyToken(t, v, staff.IssueToken("a@example.com", "admin")), mustVerifyToken(t, v, staff.IssueToken("a@example.com"))
	other := mustVerifyToken(t, v, partners.IssueTokenWithClaims(claims{"sub": "a@example.com", "aud": "b", "roles": "admin"}))
	if first.Key != refreshed.Key || first.Key == other.Key || len(other.Roles) > 0 {
		t.Errorf("got %+v, %+v and %+v", first, refreshed, other)
	}
	for name, token := range map[string]string{
		"the other issuer's audience": partners.IssueToken("alice"),
		"the other issuer's key":      partners.IssueTokenWithClaims(claims{"iss": staff.URL}),
	} {
		if got := getStatus(v, token); got != http.StatusUnauthorized {
			t.Errorf("%s: %d", name, got)
		}
	}
}

func TestRolesAreReadFromConfiguredClaims(t *testing.T) {
	issuer := harness.NewIssuer(t)
	token := issuer.IssueTokenWithClaims(claims{
		"roles": []any{"dba", 7, "", "admin", "dba"}, "groups": []string{"g-1", "g-2"}, "role": "Help Desk",
		"realm_access":              claims{"roles": []string{"realm"}},
		"resource_access":           claims{"gw.example": claims{"roles": []string{"client"}}},
		"https://example.com/roles": []string{"url"},
	})
	for settings, expected := range map[string]string{
		"":                                         "admin,dba",
		"roles-claim: role":                        "Help Desk",
		"roles-claim: absent":                      "",
		"roles-claim: realm_access":                "",
		"roles-claim: realm_access.roles":          "realm",
		"roles-claim: [realm_access, roles]":       "realm",
		"roles-claim: 'https://example.com/roles'": "url",
		"roles-claims: [groups, [resource_access, gw.example, roles]]":                 "client,g-1,g-2",
		"roles-claims: [roles, groups], role-map: {g-1: [ops, dba]}":                   "admin,dba,g-2,ops",
		"roles-claims: [roles, groups], role-map: {g-1: ops}, only-mapped-roles: true": "ops",
	} {
		if got := strings.Join(mustVerifyToken(t, startVerifierForIssuer(t, issuer.URL, settings), token).Roles, ","); got != expected {
			t.Errorf("%s: got %q, expected %q", settings, got, expected)
		}
	}
}

func TestGroupOverageRejectsOnlyIfGroupsIsRolesClaim(t *testing.T) {
	issuer := harness.NewIssuer(t)
	for _, overage := range []claims{
		{"_claim_names": claims{"groups": "src1"}, "_claim_sources": claims{"src1": claims{"endpoint": issuer.URL}}},
		{"hasgroups": true},
	} {
		token := issuer.IssueTokenWithClaims(overage)
		mustVerifyToken(t, startVerifierForIssuer(t, issuer.URL, ""), token)
		_, refusal := startVerifierForIssuer(t, issuer.URL, "roles-claims: [roles, groups]").IdentifyUser(newRequest("/mcp/db", token), nil)
		if refusal == nil || refusal.Status != http.StatusForbidden || !strings.Contains(refusal.Message, "too many") {
			t.Errorf("%v: got %+v", overage, refusal)
		}
	}
}

func TestUserIDDefaultsToSubject(t *testing.T) {
	issuer := harness.NewIssuer(t)
	v := startVerifierForIssuer(t, issuer.URL, "user-claim: email")
	for _, c := range []struct {
		claims   claims
		expected string
	}{
		{claims{"email": "a@example.com"}, "a@example.com"},
		{claims{"email": "a@example.com", "email_verified": true}, "a@example.com"},
		{claims{"email": "boss@example.com", "email_verified": false}, "alice"},
		{claims{"email": "boss@example.com", "email_verified": "false"}, "alice"},
		{nil, "alice"},
	} {
		if user := mustVerifyToken(t, v, issuer.IssueTokenWithClaims(c.claims)); user.ID != c.expected || user.Subject != "alice" {
			t.Errorf("%v: got %+v", c.claims, user)
		}
	}
}

func TestCachedTokenIsCheckedForServerAudienceAndScopes(t *testing.T) {
	issuer := harness.NewIssuer(t)
	cfg := parseConfig(t, `auth: {oidc: {issuer: %q, audience: guardian, required-scopes: mcp}}, servers: {
		open: {command: x}, db: {command: x, required-scopes: "db:read db:write"}, hr: {command: x, audience: hr}}`, issuer.URL)
	v := startVerifier(t, cfg)
	for _, c := range []struct {
		claims   claims
		expected string
	}{
		{claims{"scope": "mcp db:read"}, "open"},
		{claims{"scp": "db:write mcp db:read"}, "db open"},
		{claims{"scp": []string{"mcp"}, "aud": []string{"hr", "guardian"}}, "hr open"},
		{claims{"scope": "mcp", "aud": "hr"}, "hr"},
		{claims{"scope": "MCP db:read db:write"}, ""},
	} {
		token := issuer.IssueTokenWithClaims(c.claims)
		got := slices.DeleteFunc(cfg.ServerIDs(), func(id string) bool {
			_, rejected := v.VerifyToken(t.Context(), token, cfg.Servers[id])
			if known, _ := v.verified.Get(token); v.IsAuthorizedForServer(known.user, cfg.Servers[id]) != (rejected == nil) {
				t.Errorf("%v on %s: Admits disagrees with %v", c.claims, id, rejected)
			}
			return rejected != nil
		})
		if strings.Join(got, " ") != c.expected {
			t.Errorf("%v reaches %v, expected %s", c.claims, got, c.expected)
		}
	}
}

func TestCachedTokenExpires(t *testing.T) {
	t.Parallel()
	issuer := harness.NewIssuer(t)
	v, token := startVerifierForIssuer(t, issuer.URL, ""), issuer.IssueTokenWithClaims(claims{"exp": time.Now().Unix() + 3})
	user := mustVerifyToken(t, v, token)
	if mustVerifyToken(t, v, token) != user {
		t.Error("the token was verified twice")
	}
	<-time.After(time.Until(user.Expires))
	if got := getStatus(v, token); got != http.StatusUnauthorized {
		t.Errorf("at its expiry: %d", got)
	}
}

func TestMutatedTokenNeverYieldsDifferentUser(t *testing.T) {
	issuer := harness.NewIssuer(t)
	v, token := startVerifierForIssuer(t, issuer.URL, ""), issuer.IssueToken("alice", "viewer")
	expected := mustVerifyToken(t, v, token)
	rapid.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(0, len(token)-1).Draw(t, "at")
		end := min(len(token), at+rapid.IntRange(0, 3).Draw(t, "cut"))
		changed := token[:at] + rapid.StringMatching(`[\w.= -]{0,3}`).Draw(t, "insert") + token[end:]
		if user, rejected := v.VerifyToken(t.Context(), changed, nil); rejected == nil && string(user.Claims) != string(expected.Claims) {
			t.Fatalf("admitted with the claims %s", user.Claims)
		}
	})
}

func FuzzUnsignedTokensAreRejected(f *testing.F) {
	issuer := harness.NewIssuer(f)
	v := startVerifierForIssuer(f, issuer.URL, "")
	good, _ := json.Marshal(issuer.BuildClaims(nil))
	f.Add([]byte(`{"alg":"RS256","kid":"`+issuer.Key().KeyID+`"}`), good, []byte("signature"))
	f.Add([]byte(`{"alg":"none","alg":"ES256","crit":["b64"],"b64":false}`), good, []byte{})
	f.Fuzz(func(t *testing.T, header, payload, signature []byte) {
		b64 := base64.RawURLEncoding.EncodeToString
		if got := getStatus(v, b64(header)+"."+b64(payload)+"."+b64(signature)); got != http.StatusUnauthorized {
			t.Errorf("status %d", got)
		}
	})
}

func BenchmarkIdentifyUser(b *testing.B) {
	issuer := harness.NewIssuer(b)
	v := startVerifierForIssuer(b, issuer.URL, "")
	requests := make([]*http.Request, 100)
	for i := range requests {
		requests[i] = newRequest("/mcp/db", issuer.IssueToken(fmt.Sprint("user-", i), "viewer"))
	}
	for _, name := range []string{"cached", "new"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if name == "new" {
					v.verified = bearer.NewCache[*verifiedToken]()
				}
				if _, refusal := v.IdentifyUser(requests[i%len(requests)], nil); refusal != nil {
					b.Fatal(refusal)
				}
			}
		})
	}
}
