package authserver

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"mcp-guardian/internal/auth/idp"
	"mcp-guardian/internal/state"
	"mcp-guardian/test/harness"
)

// addRevocations stores count revocations of alice.
func (f *fixture) addRevocations(t *testing.T, count int) {
	t.Helper()
	for index := range count {
		_, err := f.revocations.Create(t.Context(), fmt.Sprint(index), f.provider.URL+"#alice", time.Now().Add(time.Hour), time.Hour)
		requireNoError(t, err)
	}
}

// useVolatileRevocations keeps revocations in memory, where hundreds are written quickly.
func (f *fixture) useVolatileRevocations(capacity state.Capacity) {
	f.Close() // the poll reads f.revocations
	kind := state.RecordKind{Name: "test-revocations", Version: 1, Capacity: capacity, IsVolatile: true}
	f.revocations = state.NewTable[time.Time](f.Records, f.options.Keys, kind)
}

func TestAUserCannotFillTheirRevocationList(t *testing.T) {
	f := newFixture(t)
	f.useVolatileRevocations(getRevocationKind().Capacity)
	f.addRevocations(t, maxRevocationsAtSignIn-1)
	first, second := f.client.SignIn(), f.client.SignIn()
	f.client.PostForm(revokePath, "token", first.RefreshToken)
	query := f.client.Browser.SubmitConsent(f.client.BuildAuthorizationURL(), "allow").ParseLocationQuery()
	if query.Has("code") || !strings.Contains(query.Get("error_description"), "too many sign-ins") {
		t.Errorf("a further sign-in got %v", query)
	}
	if count, err := f.RevokeUser(t.Context(), f.provider.URL+"#alice"); count != 1 || err != nil || f.isAccepted(second.AccessToken) {
		t.Errorf("RevokeUser returned %d, %v, expected it to end the remaining sign-in", count, err)
	}
	f.provider.SetLoginClaims(harness.Claims{"sub": "bob"})
	f.client.SignIn()
}

func TestAFullRevocationListIsReportedAndStillEndsTokensHere(t *testing.T) {
	f := newFixture(t)
	f.useVolatileRevocations(state.Capacity{Total: 1, PerOwner: maxRevocationsPerUser})
	f.addRevocations(t, 1)
	tokens := f.client.SignIn()
	if count, err := f.RevokeUser(t.Context(), f.provider.URL+"#alice"); count != 1 || !errors.Is(err, ErrRevocationsFull) {
		t.Errorf("RevokeUser returned %d, %v", count, err)
	}
	if f.isAccepted(tokens.AccessToken) || f.client.RefreshTokens(tokens.RefreshToken).Error != codeInvalidGrant {
		t.Error("a token is still valid")
	}
}

func TestARevocationOutlastsTokensOfAnEarlierLifetime(t *testing.T) {
	f := newFixture(t)
	token := f.options.Tokens.OpenToken(f.client.SignIn().AccessToken)
	f.settings.AccessTokenLifetime = time.Second
	_, err := f.RevokeUser(t.Context(), f.provider.URL+"#alice")
	requireNoError(t, err)
	row, err := f.revocations.Get(t.Context(), token.FamilyID)
	requireNoError(t, err)
	if row.Value.Before(token.ExpiresAt) {
		t.Errorf("the revocation ends at %v, and the token at %v", row.Value, token.ExpiresAt)
	}
}

func TestOneUsersRefreshesAreRateLimited(t *testing.T) {
	f := newFixture(t)
	first := f.client.SignIn()
	limiter := f.getRefreshLimiter(f.provider.URL + "#alice")
	limiter.SetLimit(rate.Every(time.Hour))
	limiter.AllowN(time.Now(), maxRefreshBurst-1)
	second := f.client.RefreshTokens(first.RefreshToken)
	if repeat := f.client.RefreshTokens(first.RefreshToken); !f.isAccepted(repeat.AccessToken) {
		t.Errorf("a repeat got %+v", repeat)
	}
	if got := f.client.RefreshTokens(second.RefreshToken); got.Status != http.StatusServiceUnavailable || f.provider.Refreshes.Load() != 1 {
		t.Errorf("beyond the limit: %+v after %d requests to the provider", got, f.provider.Refreshes.Load())
	}
	f.provider.SetLoginClaims(harness.Claims{"sub": "bob"})
	if got := f.client.RefreshTokens(f.client.SignIn().RefreshToken); !f.isAccepted(got.AccessToken) {
		t.Errorf("another user got %+v", got)
	}
	f.refreshLimiters.Purge()
	if got := f.client.RefreshTokens(second.RefreshToken); !f.isAccepted(got.AccessToken) {
		t.Errorf("the retry got %+v", got)
	}
}

func TestASlowProviderLosesNoSignIn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tokens := f.client.SignIn()
	f.provider.OverrideEndpoint("/token", func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(idp.RequestTimeout + 200*time.Millisecond)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"refresh_token":"rotated"}`, f.provider.IssueToken("alice"))
	})
	if got := f.client.RefreshTokens(tokens.RefreshToken); !f.isAccepted(got.AccessToken) {
		t.Errorf("got %+v", got)
	}
}
