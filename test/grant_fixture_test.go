package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	h "mcp-guardian/test/harness"
)

// A grantFixture is a gateway with browser sign-in, and an OAuth-only server with the id "tracker".
type grantFixture struct {
	*h.Gateway
	t        *testing.T
	issuer   *h.Issuer
	server   *h.OAuthServer
	provider *h.OAuthProvider
	address  string
}

func newGrantFixture(t *testing.T, kind h.ServerKind) *grantFixture {
	t.Helper()
	f := &grantFixture{t: t, issuer: h.NewIssuer(t), server: h.NewOAuthServer(t, kind), address: h.FindFreeAddress(t)}
	f.provider = f.server.Provider
	f.issuer.EnableLogin()
	return f
}

func (f *grantFixture) formatConfig(serverKeys, credentialKeys, otherKeys string) string {
	return fmt.Sprintf("listen: %s\n%sservers: {tracker: {%s, credential: {type: oauth, %s}}}\n%s",
		f.address, h.FormatLoginConfig(f.issuer, f.address), serverKeys, credentialKeys, otherKeys)
}

// startGrantFixture starts a fixture whose credential and configuration have the given further keys.
func startGrantFixture(t *testing.T, kind h.ServerKind, credentialKeys, otherKeys string) *grantFixture {
	t.Helper()
	f := newGrantFixture(t, kind)
	f.Gateway = h.StartGateway(t, f.formatConfig(f.server.Keys, credentialKeys, otherKeys))
	return f
}

// signIn returns a browser in which user is signed in. The provider will consent as "<user>-account".
func (f *grantFixture) signIn(user string) *h.Browser {
	f.t.Helper()
	f.issuer.SetLoginClaims(h.Claims{"sub": user})
	f.provider.Configure(func(s *h.ProviderSettings) { s.Account = user + "-account" })
	browser := h.NewBrowser(f.t)
	expectPage(f.t, browser.OpenPage(f.URL+"/connect"), http.StatusOK, "tracker")
	return browser
}

func (f *grantFixture) connectUser(user string) *h.Browser {
	f.t.Helper()
	browser := f.signIn(user)
	expectPage(f.t, browser.ConnectServer(f.URL, "tracker"), http.StatusOK, "Disconnect")
	return browser
}

func (f *grantFixture) callAs(user, tool string) *h.Reply {
	return f.CallTool("tracker", f.issuer.IssueToken(user), tool, "{}")
}

func (f *grantFixture) expectAccount(user string) {
	f.t.Helper()
	if reply := f.callAs(user, "whoami"); reply.Text() != user+"-account" {
		f.t.Fatalf("%s did not reach their account: %s", user, reply)
	}
}

func (f *grantFixture) formatLink() string { return f.URL + "/connect?server=tracker" }

// expectLink fails unless reply asks the user to connect, for reason.
func (f *grantFixture) expectLink(reply *h.Reply, reason string) {
	f.t.Helper()
	message := reply.Error.Get("message").Str()
	if reply.ErrorCode() != chain.CodeNotConnected || !strings.Contains(message, reason) ||
		!strings.Contains(message, "Open "+f.formatLink()+" ") {
		f.t.Fatalf("expected the link and %q: %s", reason, reply)
	}
}

func (f *grantFixture) expectRequestCount(name string, expected int) {
	f.t.Helper()
	if count := len(f.provider.ListRequests(name)); count != expected {
		f.t.Fatalf("the provider got %d requests of %s, expected %d", count, name, expected)
	}
}

func expectPage(t *testing.T, page h.Page, status int, text string) {
	t.Helper()
	if page.Status != status || !strings.Contains(page.Body, text) {
		t.Fatalf("expected status %d and %q, got %d from %s:\n%s", status, text, page.Status, page.URL, page.Body)
	}
}

func newStaticHandler(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func (f *grantFixture) runGrantsCommand(args ...string) h.CommandResult {
	return f.Run("", append([]string{"grants", "--url", f.AdminURL}, args...)...)
}
