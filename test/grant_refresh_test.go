package test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/test/audittest"
	h "mcp-guardian/test/harness"
)

func TestConcurrentCallsShareOneRefresh(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.PlainJSON, "", "")
	f.provider.Configure(func(s *h.ProviderSettings) { s.TokenTTL = time.Second })
	f.connectUser("alice")
	f.provider.Configure(func(s *h.ProviderSettings) { s.TokenTTL = time.Hour })
	f.provider.WaitForTokenExpiry(t)
	var calls sync.WaitGroup
	header := h.FormatBearerHeader(f.issuer.IssueToken("alice"))
	for range 30 {
		calls.Go(func() {
			reply, err := h.TryRequest(t.Context(), http.MethodPost, f.Endpoint("tracker")+"/message", h.FormatToolCall("1", "whoami", "{}"), header...)
			if err != nil || reply.Text() != "alice-account" {
				t.Error(reply, err)
			}
		})
	}
	calls.Wait()
	f.expectRequestCount("refresh_token", 1)
}

func TestARefreshOutlivesItsCaller(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	f.provider.InvalidateTokens("access_token")
	ctx, cancel := context.WithCancel(t.Context())
	isReleased := make(chan struct{})
	f.provider.OverrideEndpoint("/token", func(w http.ResponseWriter, r *http.Request) {
		f.provider.OverrideEndpoint("/token", nil)
		cancel()
		<-isReleased
		f.provider.ServeHTTP(w, r)
	})
	_, err := h.TryRequest(ctx, http.MethodPost, f.Endpoint("tracker")+"/message", h.FormatToolCall("1", "whoami", "{}"),
		h.FormatBearerHeader(f.issuer.IssueToken("alice"))...)
	if err == nil {
		t.Fatal("the call ended before its refresh")
	}
	f.WaitForRecord("the abandoned call", func(r audit.Record) bool { return r.Tool == "whoami" })
	close(isReleased)
	f.Restart() // a graceful stop waits for the new tokens
	f.expectAccount("alice")
	f.expectRequestCount("refresh_token", 1)
}

func TestAFailingProviderLosesNoGrant(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "client-id: "+h.UpstreamClientID+", client-secret: "+h.EncodeJSON(h.UpstreamClientSecret), "")
	f.provider.Configure(func(s *h.ProviderSettings) { s.OmitsRefreshToken = true })
	failures := []struct {
		user     string
		handler  http.HandlerFunc
		expected string
	}{
		{"ann", newStaticHandler(503, `{"error":"invalid_grant"}`), "answered with HTTP status 503"},
		{"bob", newStaticHandler(200, "<html>"), "sent an invalid response"},
		{"cat", newStaticHandler(401, `{"error":"invalid_client"}`), "the gateway's own client"},
		{"dan", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "cannot be reached"},
	}
	for _, failure := range failures {
		f.connectUser(failure.user)
	}
	f.provider.InvalidateTokens("access_token")
	for _, failure := range failures {
		f.provider.OverrideEndpoint("/token", failure.handler)
		assertBodyContains(t, f.callAs(failure.user, "whoami"), failure.expected, "Your account stays connected. The call has not run.")
	}
	f.provider.OverrideEndpoint("/token", nil)
	for range 2 { // the second refresh needs the refresh token that the first response omitted
		for _, failure := range failures {
			h.WaitUntil(t, "the refresh", func() bool { return f.callAs(failure.user, "whoami").Text() == failure.user+"-account" })
		}
		f.provider.InvalidateTokens("access_token")
	}
}

func TestInvalidGrantAsksTheUserToConnectAgain(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	f.provider.InvalidateTokens("access_token", "refresh_token")
	for range 2 {
		f.expectLink(f.callAs("alice", "whoami"), "has expired or was revoked")
	}
	f.expectRequestCount("refresh_token", 1)
	f.WaitForRecord("the expiry", func(r audit.Record) bool { return r.Kind == audit.KindGrant && r.Method == "expire" })
	f.connectUser("alice")
	f.expectAccount("alice")
}

func TestAServerThatRejectsFreshTokensAsksToConnectAndKeepsTheGrant(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	f.connectUser("alice")
	f.provider.OverrideEndpoint("/mcp", newStaticHandler(http.StatusUnauthorized, ""))
	for range 3 {
		f.expectLink(f.callAs("alice", "whoami"), "no longer accepts")
	}
	f.expectRequestCount("refresh_token", 1)
	assertBodyContains(t, f.GetAdmin("/api/grants"), `"state":"expired"`)
	f.provider.OverrideEndpoint("/mcp", nil)
	f.expectAccount("alice")
	assertBodyContains(t, f.GetAdmin("/api/grants"), `"state":"connected"`)
}

func TestAGrantSurvivesACrashAndAKeyRotation(t *testing.T) {
	t.Parallel()
	oldKey, newKey := strings.Repeat("o", 32), strings.Repeat("n", 32)
	f := startGrantFixture(t, h.Streamable, "", "keys: ["+oldKey+"]")
	f.connectUser("alice")
	f.provider.InvalidateTokens("access_token")
	f.expectAccount("alice")
	f.Kill()
	f.WriteConfig(f.formatConfig(f.server.Keys, "", "keys: ["+newKey+", "+oldKey+"]"))
	f.Restart()
	f.WaitForLog("all grants are encrypted under the first key")
	f.WriteConfig(f.formatConfig(f.server.Keys, "", "keys: ["+newKey+"]"))
	f.Restart()
	f.provider.InvalidateTokens("access_token")
	f.expectAccount("alice")
}

func TestNoUpstreamTokenLeavesTheGateway(t *testing.T) {
	t.Parallel()
	for _, kind := range []h.ServerKind{h.Streamable, h.PlainJSON, h.SSE} {
		t.Run(string(kind), func(t *testing.T) {
			f, collector := newGrantFixture(t, kind), audittest.NewCollector(t, "http/protobuf")
			f.Gateway = h.StartGateway(t, f.formatConfig(f.server.Keys, "", ""), collector.Env...)
			browser := f.connectUser("alice")
			reply := f.callAs("alice", "token")
			if strings.Count(reply.Text(), h.Marker) != 3 {
				t.Errorf("expected three markers: %s", reply)
			}
			output := reply.Body + browser.OpenPage(f.formatLink()).Body + f.runGrantsCommand("list", "--json").Stdout
			if kind != h.SSE {
				f.provider.OverrideEndpoint("/mcp", func(w http.ResponseWriter, r *http.Request) {
					http.Error(w, "failed for "+r.Header.Get("Authorization"), http.StatusInternalServerError)
				})
				reply = f.callAs("alice", "whoami")
				assertBodyContains(t, reply, "failed for Bearer")
				f.provider.OverrideEndpoint("/mcp", nil)
			}
			output += reply.Body + h.ReadAllFiles(t, f.DataDir())
			f.provider.InvalidateTokens("access_token", "refresh_token") // the provider's error quotes the refresh token
			output += f.callAs("alice", "whoami").Body
			f.Stop()
			output += f.Log() + f.Stdout() + collector.Text() + h.ReadAllFiles(t, f.DataDir())
			if index := strings.Index(output, "planted"); index >= 0 {
				t.Errorf("a token is in: %s", output[max(0, index-200):index+20])
			}
		})
	}
}

func TestGrantsRevokeEndsAUsersGrantsAndSignIns(t *testing.T) {
	t.Parallel()
	f := newGrantFixture(t, h.Streamable)
	f.Gateway = h.StartGateway(t, strings.Replace(f.formatConfig(f.server.Keys, "", ""),
		h.FormatLoginConfig(f.issuer, f.address), h.FormatAuthorizationServerConfig(f.issuer, f.address, "", ""), 1))
	f.connectUser("bob")
	f.connectUser("alice")
	client := h.RegisterOAuthClient(t, f.URL, "")
	tokens := client.SignIn()
	list := f.runGrantsCommand("list", "--user", "Alice")
	if !strings.Contains(list.Stdout, "tracker") || !strings.Contains(list.Stdout, "(gateway)") || strings.Contains(list.Stdout, "bob") {
		t.Errorf("grants list: %+v", list)
	}
	if result := f.runGrantsCommand("revoke", "--user", "alice"); result.Stdout != "Revoked 1 grant, 1 sign-in and 1 browser session.\n" {
		t.Errorf("grants revoke: %+v", result)
	}
	f.expectLink(f.callAs("alice", "whoami"), "You have not connected")
	f.expectAccount("bob")
	if refreshed := client.RefreshTokens(tokens.RefreshToken); refreshed.Status != http.StatusBadRequest {
		t.Errorf("the refresh token of the sign-in still works: %+v", refreshed)
	}
	if result := f.runGrantsCommand("revoke", "--user", "alice"); result.Code != 1 || !strings.Contains(result.Stderr, "No grant") {
		t.Errorf("a second revocation: %+v", result)
	}
	for _, action := range []string{"connect", "revoke"} {
		f.WaitForRecord(action, func(r audit.Record) bool {
			return r.Kind == audit.KindGrant && r.Method == action && r.UserID == "alice" && r.ServerID == "tracker"
		})
	}

	f.provider.OverrideEndpoint("/revoke", newStaticHandler(http.StatusServiceUnavailable, ""))
	if result := f.runGrantsCommand("revoke", "--user", "bob", "--server", "tracker"); !strings.Contains(result.Stdout, "did not revoke them") {
		t.Errorf("a revocation while the provider is down: %+v", result)
	}
	f.expectLink(f.callAs("bob", "whoami"), "You have not connected")
}
