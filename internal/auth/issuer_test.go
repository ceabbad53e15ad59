package auth

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"mcp-guardian/test/harness"
)

func startServer(t testing.TB, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// startStaticServer returns the URL of a server that responds to every request with body.
func startStaticServer(t testing.TB, body string) string {
	return startServer(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
}

func encodeKeySet(keys ...jose.JSONWebKey) string {
	text, _ := json.Marshal(jose.JSONWebKeySet{Keys: keys})
	return string(text)
}

// waitForStatus waits until a request with token gets the expected HTTP status.
func waitForStatus(t *testing.T, v *Verifier, token string, expected int) {
	t.Helper()
	deadline := time.After(10 * time.Second)
	for getStatus(v, token) != expected {
		select {
		case <-deadline:
			t.Fatalf("the status is still %d, not %d", getStatus(v, token), expected)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func TestRotatedKeyIsAcceptedImmediately(t *testing.T) {
	issuer := harness.NewIssuer(t)
	v, old := startVerifierForIssuer(t, issuer.URL, ""), issuer.IssueToken("alice")
	mustVerifyToken(t, v, old)
	issuer.RotateKey()
	mustVerifyToken(t, v, issuer.IssueToken("alice"))
	mustVerifyToken(t, v, old)
}

func TestRemovedKeyInvalidatesCachedTokens(t *testing.T) {
	t.Parallel()
	issuer := harness.NewIssuer(t)
	v, old := startVerifierForIssuer(t, issuer.URL, "key-refresh: 1s"), issuer.IssueToken("alice")
	mustVerifyToken(t, v, old)
	issuer.RotateKey()
	issuer.WithdrawOldKeys()
	waitForStatus(t, v, old, http.StatusUnauthorized)
	mustVerifyToken(t, v, issuer.IssueToken("alice"))
}

func TestEmptyKeySetRemovesAllKeys(t *testing.T) {
	t.Parallel()
	issuer := harness.NewIssuer(t)
	key := issuer.Key()
	var set atomic.Value
	set.Store(encodeKeySet(key.Public()))
	url := startServer(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, set.Load().(string)) })
	v, token := startVerifierForIssuer(t, issuer.URL, fmt.Sprintf("key-refresh: 1s, jwks-url: %q", url)), issuer.IssueToken("alice")
	mustVerifyToken(t, v, token)
	set.Store(`{"keys":[]}`)
	waitForStatus(t, v, token, http.StatusServiceUnavailable)
}

func TestCachedKeysAreUsedDuringOutageUntilMaxKeyAge(t *testing.T) {
	t.Parallel()
	issuer := harness.NewIssuer(t)
	known := issuer.IssueToken("alice")
	issuer.RotateKey()
	v := startVerifierForIssuer(t, issuer.URL, "key-refresh: 1s, max-key-age: 4s")
	mustVerifyToken(t, v, issuer.IssueToken("bob"))

	issuer.Down.Store(true)
	issuer.RotateKey()
	if got := getStatus(v, issuer.IssueToken("carol")); got != http.StatusServiceUnavailable {
		t.Errorf("a key that may be new gives %d", got)
	}
	mustVerifyToken(t, v, known)
	waitForStatus(t, v, known, http.StatusServiceUnavailable)
	issuer.Down.Store(false)
	waitForStatus(t, v, known, http.StatusOK)
}

func TestTokenWithKnownKeyDoesNotWaitForFetch(t *testing.T) {
	issuer := harness.NewIssuer(t)
	key, valid := issuer.Key(), issuer.IssueToken("bob")
	var fetches atomic.Int32
	fetching, release := make(chan struct{}), make(chan struct{})
	url := startServer(t, func(w http.ResponseWriter, _ *http.Request) {
		if fetches.Add(1) == 2 {
			close(fetching)
			<-release
		}
		_, _ = io.WriteString(w, encodeKeySet(key.Public()))
	})
	v := startVerifierForIssuer(t, issuer.URL, fmt.Sprintf("jwks-url: %q", url))
	mustVerifyToken(t, v, issuer.IssueToken("alice"))

	const flood = 1000
	statuses := make(chan int)
	for i := range flood {
		token := encodeSegment(claims{"alg": "RS256", "kid": fmt.Sprint(i)}) + "." + encodeSegment(issuer.BuildClaims(nil)) + ".c2ln"
		go func() { statuses <- getStatus(v, token) }()
	}
	<-fetching
	mustVerifyToken(t, v, valid)
	close(release)
	for range flood {
		if got := <-statuses; got != http.StatusUnauthorized {
			t.Errorf("an unknown key gives %d", got)
		}
	}
	if got := fetches.Load(); got != 2 {
		t.Errorf("%d fetches, expected one at the start and one for the flood", got)
	}
}

func TestCheckIssuerErrorsNameTheCause(t *testing.T) {
	issuer := harness.NewIssuer(t)
	weak, _ := rsa.GenerateKey(rand.Reader, 1024)
	key := issuer.Key()
	forEncryption := key.Public()
	forEncryption.Use = "enc"
	keysAt := func(body string) string {
		return fmt.Sprintf("issuer: %q, jwks-url: %q", issuer.URL, startStaticServer(t, body))
	}
	gone := httptest.NewServer(nil)
	gone.Close()

	for settings, expected := range map[string]string{
		fmt.Sprintf("issuer: %q", issuer.URL+"/"):                     fmt.Sprintf("discovery document has the issuer %q", issuer.URL),
		fmt.Sprintf("issuer: %q", issuer.URL+"/realms/x"):             "HTTP 404",
		fmt.Sprintf("issuer: %q", gone.URL):                           "cannot reach",
		keysAt("<html>"):                                              "expected JSON",
		keysAt("{}"):                                                  "not a key set",
		keysAt(`{"keys":[{}` + strings.Repeat(",{}", maxKeys) + `]}`): "at most 100 keys",
		keysAt(strings.Repeat(" ", maxDocumentSize) + "{}"):           "more than 1.0 MiB",
		keysAt(encodeKeySet(key, forEncryption, jose.JSONWebKey{Key: []byte("a shared secret")})): "no public signing key",
		keysAt(encodeKeySet(jose.JSONWebKey{Key: &weak.PublicKey})):                               "no public signing key",
	} {
		_, err := CheckIssuer(t.Context(), parseConfig(t, "auth: {oidc: {audience: a, %s}}", settings).Auth.OIDC[0])
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", settings, err, expected)
		}
	}
}

func TestIssuerCertificateMustBeTrusted(t *testing.T) {
	key := harness.NewIssuer(t).Key()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, encodeKeySet(key.Public()))
	}))
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for settings, trusted := range map[string]bool{"": false, fmt.Sprintf("tls: {ca: %q}", ca): true} {
		cfg := parseConfig(t, "auth: {oidc: {audience: a, issuer: %[1]q, jwks-url: %[1]q, %s}}", server.URL, settings)
		if _, err := CheckIssuer(t.Context(), cfg.Auth.OIDC[0]); (err == nil) != trusted {
			t.Errorf("%q: %v", settings, err)
		}
	}
}
