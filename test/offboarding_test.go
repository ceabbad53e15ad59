package test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	h "mcp-guardian/test/harness"
)

func TestRevokingASignInEndsOnlyItsStreams(t *testing.T) {
	t.Parallel()
	f := startAuthorizationFixture(t, "", "", "servers: {db: {UPSTREAM}, events: {"+h.NewServer(t, h.Streamable).Keys+"}}")
	client := f.registerClient("")
	revoked, other := client.SignIn(), client.SignIn()
	var streams []*h.Stream
	for _, endpoint := range []string{f.Endpoint("events"), f.URL + "/mcp"} {
		headers := h.OpenSession(t, endpoint, h.FormatBearerHeader(revoked.AccessToken)...)
		streams = append(streams, h.OpenStream(t, http.MethodGet, endpoint, "", headers...))
	}
	otherHeader := h.FormatBearerHeader(other.AccessToken)
	otherStream := h.OpenStream(t, http.MethodGet, f.Endpoint("events")+"/sse", "", otherHeader...)
	messagePath := otherStream.Next().Data

	client.PostForm("/oauth/revoke", "token", revoked.RefreshToken)
	for _, stream := range streams {
		if stream.Status != http.StatusOK {
			t.Fatalf("the stream has status %d", stream.Status)
		}
		for event := stream.Next(); event != nil; event = stream.Next() {
			t.Logf("before its end the stream got %q", event.Data)
		}
	}
	if reply := h.PostMessage(t, f.URL+messagePath, h.FormatRequest("1", "ping", "{}"), otherHeader...); reply.Status != http.StatusAccepted {
		t.Errorf("the stream of the other sign-in has ended: %v", reply)
	}
}

func TestGrantsRevokeEndsBrowserSessions(t *testing.T) {
	t.Parallel()
	g, issuer := startLoginGateway(t, consoleLoginSettings)
	openPage := func(user string) *h.Browser {
		issuer.SetLoginClaims(h.Claims{"sub": user, "roles": []string{"admin"}})
		browser := h.NewBrowser(t)
		expectPage(t, browser.OpenPage(g.URL+"/gateway/connect"), http.StatusOK, user)
		browser.StopAt = issuer.URL
		return browser
	}
	otherBrowser, browser := openPage("bob"), openPage("alice")
	token := redeemConsoleCode(t, g, openConsoleSignIn(t, g, g.AdminURL+"/", "verifier"), "verifier")
	revocation := h.DoRequest(t, http.MethodPost, g.AdminURL+"/api/grants/revoke", `{"user":"alice"}`, h.FormatBearerHeader(g.AdminToken())...)
	if strings.Count(revocation.Body, `"userId":"alice"`) != 2 {
		t.Errorf("expected two sessions: %v", revocation)
	}
	if reply := h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/status", "", h.FormatBearerHeader(token)...); reply.Status != http.StatusUnauthorized {
		t.Errorf("the console's session got status %d", reply.Status)
	}
	expectPage(t, browser.OpenPage(g.URL+"/gateway/connect"), http.StatusSeeOther, "")
	expectPage(t, otherBrowser.OpenPage(g.URL+"/gateway/connect"), http.StatusOK, "bob")
}

func TestAUserWhoLostAccessCanOnlyDisconnect(t *testing.T) {
	t.Parallel()
	f := startGrantFixture(t, h.Streamable, "", "")
	browser := f.connectUser("alice")
	f.WriteConfig(f.formatConfig(f.server.Keys, "", "policy: {default-action: DENY}"))
	if !f.Reload() {
		t.Fatal("the reload failed")
	}
	expectPage(t, browser.OpenPage(f.formatLink()), http.StatusOK, "no longer use this server")
	expectPage(t, browser.ConnectServer(f.URL, "tracker"), http.StatusNotFound, "no server that you may connect")
	expectPage(t, browser.DisconnectServer(f.URL, "tracker"), http.StatusOK, "You may use no server")
	f.WaitForRecord("the disconnection", func(r audit.Record) bool { return r.Kind == audit.KindGrant && r.Method == "disconnect" })
}

func TestBrowserSignInsAndSignOutsAreAudited(t *testing.T) {
	t.Parallel()
	g, _ := startLoginGateway(t, consoleLoginSettings)
	browser, pageURL := h.NewBrowser(t), g.URL+"/gateway/connect"
	browser.SubmitForm(pageURL+"/sign-out", url.Values{"csrf": {browser.FetchCSRFToken(pageURL)}})
	token := redeemConsoleCode(t, g, openConsoleSignIn(t, g, g.AdminURL+"/", "verifier"), "verifier")
	h.DoRequest(t, http.MethodDelete, g.AdminURL+"/api/session", "", h.FormatBearerHeader(token)...)
	for _, expected := range []string{"sign-in /connect", "sign-out /connect", "sign-in console", "sign-out console"} {
		g.WaitForRecord(expected, func(r audit.Record) bool {
			return r.Kind == audit.KindToken && r.UserID == "alice" && r.Method+" "+r.Detail == expected
		})
	}
}

func TestFailedSignInsDoNotFloodTheLog(t *testing.T) {
	t.Parallel()
	const requestCount = 20
	g, issuer := startLoginGateway(t, consoleLoginSettings)
	browser := h.NewBrowser(t)
	browser.StopAt = issuer.URL
	for range requestCount {
		state := browser.OpenPage(g.URL + "/gateway/connect").ParseLocationQuery().Get("state")
		expectPage(t, browser.OpenPage(g.URL+"/gateway/oauth/callback?error=other&state="+state), http.StatusBadGateway, "other")
	}
	g.Stop()
	if count := strings.Count(g.Log(), "browser sign-in failed"); count == 0 || count > requestCount/2 {
		t.Errorf("%d requests caused %d log lines", requestCount, count)
	}
}
