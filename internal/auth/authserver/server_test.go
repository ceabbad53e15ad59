package authserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
	"mcp-guardian/test/harness"
)

// A fixture is a server behind a listener, whose store and audit log can be made to fail.
type fixture struct {
	*Server
	state.Records
	provider *harness.Issuer
	verifier *auth.Verifier
	client   *harness.OAuthClient

	failingWriteCount atomic.Int32
	isAuditFailing    atomic.Bool
}

func (f *fixture) CompareAndSwapRecord(ctx context.Context, kind state.RecordKind, old []byte, next state.Record) error {
	if f.failingWriteCount.Add(-1) >= 0 {
		return errors.New("connection refused")
	}
	return f.Records.CompareAndSwapRecord(ctx, kind, old, next)
}

func (f *fixture) recordAuditEvent(audit.Event) error {
	if f.isAuditFailing.Load() {
		return errors.New("disk full")
	}
	return nil
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	routes, log, keys := http.NewServeMux(), slog.New(slog.DiscardHandler), seal.Keys{strings.Repeat("k", 32)}
	listener := httptest.NewServer(routes)
	t.Cleanup(listener.Close)
	f := &fixture{provider: harness.NewIssuer(t)}
	f.provider.EnableLogin()
	text := harness.FormatAuthorizationServerConfig(f.provider, listener.Listener.Addr().String(), "", "")
	cfg, err := config.Parse("guardian.yaml", []byte(harness.FormatConfig(text+fmt.Sprintf("data-dir: %q", t.TempDir()))))
	requireNoError(t, err)
	f.verifier, err = auth.New(cfg, log)
	requireNoError(t, err)
	t.Cleanup(f.verifier.Close)
	store, err := state.Open(cfg, log)
	requireNoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	f.Records = store
	loginService, err := login.New(login.Options{Config: cfg, Verifier: f.verifier, Keys: keys, Store: store, Log: log}, routes)
	requireNoError(t, err)
	f.Server, err = New(Options{
		Config: cfg, GetActiveConfig: func() *config.Config { return cfg }, Keys: keys, Records: f,
		Tokens: f.verifier.AcceptGatewayTokens(keys), Login: loginService, RecordEvent: f.recordAuditEvent,
		GetClientAddress: func(r *http.Request) string { return r.RemoteAddr }, Log: log,
		CancelRevokedOperations: func() {},
	})
	requireNoError(t, err)
	t.Cleanup(f.Close)
	f.AddRoutes(routes)
	f.client = harness.RegisterOAuthClient(t, listener.URL, "")
	return f
}

func (f *fixture) isAccepted(accessToken string) bool {
	_, rejected := f.verifier.VerifyToken(context.Background(), accessToken, nil)
	return rejected == nil
}

// editFamily changes the stored family of refreshToken.
func (f *fixture) editFamily(t *testing.T, refreshToken string, edit func(*family)) {
	h, _ := f.openHandle(refreshTokenPrefix, refreshToken)
	_, err := f.updateFamily(t.Context(), h.familyID, state.KeepTTL, func(stored *family) error { edit(stored); return nil })
	requireNoError(t, err)
}

func TestARepeatAfterTheWindowRevokesTheFamily(t *testing.T) {
	f := newFixture(t)
	first := f.client.SignIn()
	second := f.client.RefreshTokens(first.RefreshToken)
	if repeat := f.client.RefreshTokens(first.RefreshToken); repeat.RefreshToken != second.RefreshToken || !f.isAccepted(repeat.AccessToken) {
		t.Errorf("within the window: got %+v, expected the successor in %+v", repeat, second)
	}
	f.editFamily(t, first.RefreshToken, func(stored *family) { stored.RotatedAt = stored.RotatedAt.Add(-reuseWindow) })
	for _, token := range []string{first.RefreshToken, second.RefreshToken} {
		if got := f.client.RefreshTokens(token); got.Error != codeInvalidGrant {
			t.Errorf("after the window: %+v", got)
		}
	}
	if f.isAccepted(second.AccessToken) {
		t.Error("the family's access token is still accepted")
	}
}

func TestTheLeaseOfAStoppedReplicaExpires(t *testing.T) {
	f := newFixture(t)
	tokens := f.client.SignIn()
	f.editFamily(t, tokens.RefreshToken, func(stored *family) {
		stored.LeaseOwner, stored.LeaseEnd = "stopped", time.Now().Add(50*time.Millisecond)
	})
	if got := f.client.RefreshTokens(tokens.RefreshToken); !f.isAccepted(got.AccessToken) {
		t.Errorf("got %+v", got)
	}
}

func TestARefreshLosesNothingWhenADependencyFails(t *testing.T) {
	f := newFixture(t)
	tokens := f.client.SignIn()
	expectPostponement := func(cause string) {
		t.Helper()
		if got := f.client.RefreshTokens(tokens.RefreshToken); got.Status != http.StatusServiceUnavailable || !strings.Contains(got.Description, cause) {
			t.Errorf("got %+v, expected an error about the %s", got, cause)
		}
	}
	f.failingWriteCount.Store(1)
	expectPostponement("state store")
	f.isAuditFailing.Store(true)
	expectPostponement("audit log") // the provider has rotated its token
	f.isAuditFailing.Store(false)

	// The store fails between the provider's rotation and the commit.
	f.provider.OpaqueTokens.Store(true)
	f.provider.OverrideEndpoint("/userinfo", func(w http.ResponseWriter, _ *http.Request) {
		f.failingWriteCount.Store(3)
		_, _ = w.Write([]byte(`{"sub":"alice"}`))
	})
	for range 2 {
		if tokens = f.client.RefreshTokens(tokens.RefreshToken); !f.isAccepted(tokens.AccessToken) {
			t.Fatalf("got %+v", tokens)
		}
	}
}

func TestAnAccessTokenExpiresWithItsFamily(t *testing.T) {
	f := newFixture(t)
	tokens, end := f.client.SignIn(), time.Now().Add(time.Minute)
	f.editFamily(t, tokens.RefreshToken, func(stored *family) { stored.ExpiresAt = end })
	got := f.options.Tokens.OpenToken(f.client.RefreshTokens(tokens.RefreshToken).AccessToken)
	if got.ExpiresAt.Sub(end).Abs() > time.Second {
		t.Errorf("the token expires at %v, expected %v", got.ExpiresAt, end)
	}
}

func TestNoCodeIsIssuedWithoutAnAuditRecord(t *testing.T) {
	f := newFixture(t)
	f.isAuditFailing.Store(true)
	f.client.Browser.StopAt = f.client.RedirectURI
	query := f.client.Browser.SubmitConsent(f.client.BuildAuthorizationURL(), "allow").ParseLocationQuery()
	if query.Has("code") || query.Get("error") != codeUnavailable {
		t.Errorf("got %v", query)
	}
}

func TestRevokeUserEndsOnlyThatUsersSignIns(t *testing.T) {
	f := newFixture(t)
	tokens, pendingCode := f.client.SignIn(), f.client.ObtainCode()
	f.provider.SetLoginClaims(harness.Claims{"sub": "bob"})
	otherTokens := f.client.SignIn()
	if !f.isAccepted(tokens.AccessToken) { // this also caches the token
		t.Fatal("the token is not accepted before the revocation")
	}
	if count, err := f.RevokeUser(t.Context(), f.provider.URL+"#alice"); count != 2 || err != nil {
		t.Errorf("RevokeUser returned %d, %v", count, err)
	}
	if f.isAccepted(tokens.AccessToken) || f.client.RefreshTokens(tokens.RefreshToken).Error != codeInvalidGrant ||
		f.client.RedeemCode(pendingCode).Error != codeInvalidGrant {
		t.Error("a token or code of the user is still valid")
	}
	signIns, err := f.ListSignIns(t.Context())
	if len(signIns) != 1 || signIns[0].UserID != "bob" || err != nil || !f.isAccepted(otherTokens.AccessToken) {
		t.Errorf("the remaining sign-ins are %+v, %v", signIns, err)
	}
}

func TestARevocationDuringARefreshIsNotUndone(t *testing.T) {
	f := newFixture(t)
	f.provider.OpaqueTokens.Store(true)
	tokens := f.client.SignIn()
	f.provider.OverrideEndpoint("/userinfo", func(w http.ResponseWriter, r *http.Request) {
		_, _ = f.RevokeUser(r.Context(), f.provider.URL+"#alice")
		_, _ = w.Write([]byte(`{"sub":"alice"}`))
	})
	if got := f.client.RefreshTokens(tokens.RefreshToken); got.Error != codeInvalidGrant {
		t.Errorf("got %+v", got)
	}
}

// FuzzAuthorizationRequest appends its input to a query that names a valid client.
func FuzzAuthorizationRequest(f *testing.F) {
	server := newFixture(f)
	valid := "response_type=code&code_challenge_method=S256&code_challenge=" + strings.Repeat("A", 43)
	f.Add(valid+"&state=%3C&scope=a+b", "/mcp/db/sse")
	f.Add(valid+"&redirect_uri=http://127.0.0.1:9/callback", "/mcp/../api")
	f.Add("state=%zz", "@other.example")
	f.Fuzz(func(t *testing.T, query, resourceSuffix string) {
		query += "&client_id=" + server.client.ID + "&resource=" + url.QueryEscape(server.issuer+resourceSuffix)
		request, err := server.parseAuthorizationRequest(&http.Request{URL: &url.URL{RawQuery: query}})
		if request != nil && config.URL(request.RedirectURI).Parsed().Hostname() != "127.0.0.1" {
			t.Fatalf("accepted the redirect URI %q", request.RedirectURI)
		}
		if err == nil && (len(request.Scopes) > 0 || request.Challenge == "" || strings.Count(request.ResourcePath, "/") > 2 ||
			request.ResourcePath != "" && !strings.HasPrefix(request.ResourcePath+"/", "/mcp/")) {
			t.Fatalf("accepted %+v", request)
		}
	})
}

// FuzzTokens checks that no other text than an issued token opens as one.
func FuzzTokens(f *testing.F) {
	server := newFixture(f)
	refreshToken := server.sealHandle(refreshTokenPrefix, handle{"family", 1})
	accessToken, _ := server.options.Tokens.SealToken(&auth.GatewayToken{FamilyID: "family"})
	for _, token := range []string{refreshToken, accessToken, codePrefix + strings.TrimPrefix(refreshToken, refreshTokenPrefix), codePrefix} {
		f.Add(token)
	}
	f.Fuzz(func(t *testing.T, token string) {
		canonical := strings.NewReplacer("\r", "", "\n", "").Replace(token) // base64 ignores both
		_, isCode := server.openHandle(codePrefix, token)
		_, isRefreshToken := server.openHandle(refreshTokenPrefix, token)
		isAccessToken := server.options.Tokens.OpenToken(token) != nil
		if isCode || isRefreshToken && canonical != refreshToken || isAccessToken && canonical != accessToken {
			t.Errorf("%q opens", token)
		}
	})
}

// BenchmarkFirstUse verifies tokens that are not in the verifier's cache.
func BenchmarkFirstUse(b *testing.B) {
	f := newFixture(b)
	content := f.options.Tokens.OpenToken(f.client.SignIn().AccessToken)
	for name, issueToken := range map[string]func(id string) string{
		"provider": func(id string) string {
			return f.provider.IssueTokenWithClaims(harness.Claims{"sub": "alice", "jti": id})
		},
		"gateway": func(id string) string {
			content.FamilyID = id
			token, _ := f.options.Tokens.SealToken(content)
			return token
		},
	} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				token := issueToken(fmt.Sprint(i))
				b.StartTimer()
				if !f.isAccepted(token) {
					b.Fatal("the token is not accepted")
				}
			}
		})
	}
}
