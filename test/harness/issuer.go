package harness

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Audience is the aud claim of an Issuer's tokens.
const Audience = "guardian"

// An Issuer is an OpenID provider on loopback that signs arbitrary claims.
type Issuer struct {
	URL string
	// Down makes it answer 503 to everything.
	Down atomic.Bool
	// KeyFetches counts the requests for its key set.
	KeyFetches atomic.Int64
	// Refreshes counts the requests that present a refresh token.
	Refreshes atomic.Int64
	// OpaqueTokens makes the token endpoint issue access tokens that are not JWTs.
	OpaqueTokens atomic.Bool

	login atomic.Pointer[loginState] // nil until EnableLogin
	t     testing.TB
	mu    sync.Mutex
	keys  []jose.JSONWebKey // private, the newest last
}

// Claims are the claims of a token.
type Claims map[string]any

// NewIssuer starts an issuer with one RS256 key. It stops when the test ends.
func NewIssuer(t testing.TB) *Issuer {
	t.Helper()
	i := &Issuer{t: t}
	i.RotateKey()
	server := httptest.NewUnstartedServer(i)
	i.URL = "http://" + server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return i
}

// ServeHTTP serves the discovery document, the keys and the endpoints of EnableLogin.
func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch {
	case i.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(i.buildDiscoveryDocument())
	case r.URL.Path == "/keys":
		i.KeyFetches.Add(1)
		i.mu.Lock()
		defer i.mu.Unlock()
		var set jose.JSONWebKeySet
		for _, key := range i.keys {
			set.Keys = append(set.Keys, key.Public())
		}
		_ = json.NewEncoder(w).Encode(set)
	case i.login.Load() != nil:
		i.serveLogin(w, r)
	default:
		http.NotFound(w, r)
	}
}

// RotateKey publishes a new key and signs with it from now on.
func (i *Issuer) RotateKey() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		i.t.Fatal(err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = append(i.keys, jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: "RS256", Use: "sig"})
}

// WithdrawOldKeys stops publishing every key but the newest.
func (i *Issuer) WithdrawOldKeys() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

// Key returns the private key that signs.
func (i *Issuer) Key() jose.JSONWebKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.keys[len(i.keys)-1]
}

// IssueToken returns a new access token that is valid for an hour.
func (i *Issuer) IssueToken(subject string, roles ...string) string {
	return i.IssueTokenWithClaims(Claims{"sub": subject, "roles": append([]string{}, roles...)})
}

// IssueTokenWithClaims returns a token with the claims of i.BuildClaims(changes).
func (i *Issuer) IssueTokenWithClaims(changes Claims) string {
	return SignJWT(i.t, i.Key(), "at+jwt", i.BuildClaims(changes))
}

// BuildClaims returns the claims of a valid token for alice, with changes. A nil value removes a claim.
func (i *Issuer) BuildClaims(changes Claims) Claims {
	claims := Claims{"iss": i.URL, "aud": Audience, "sub": "alice", "jti": rand.Text(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return claims
}

// SignJWT returns a JWT of type typ, signed with the key's algorithm and naming its ID.
func SignJWT(t testing.TB, key jose.JSONWebKey, typ string, claims Claims) string {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	options := (&jose.SignerOptions{}).WithType(jose.ContentType(typ))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, options)
	must(err)
	payload, err := json.Marshal(claims)
	must(err)
	signed, err := signer.Sign(payload)
	must(err)
	token, err := signed.CompactSerialize()
	must(err)
	return token
}
