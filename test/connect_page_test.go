package test

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/test/harness"
)

const connectPageSettings = `servers:
			db: {url: "http://127.0.0.1:1/db", name: "<img src=x> & \"db\""}
			editor-only: {url: "http://127.0.0.1:1/editor"}
			payroll: {url: "http://127.0.0.1:1/payroll", credential: {type: oauth}}
			retired: {url: "http://127.0.0.1:1/retired", enabled: false}
			scoped: {url: "http://127.0.0.1:1/scoped", required-scopes: reports}
			tracker: {url: "http://127.0.0.1:1/tracker", credential: {type: oauth}}
		policy:
			default-action: DENY
			rules:
				- {name: everyone, action: ALLOW, servers: [db, scoped, tracker]}
				- {name: one-client, action: ALLOW, servers: editor-only, clients: editor}
				- {name: admins, action: ALLOW, servers: payroll, only-roles: admin}`

func findSubmatches(pattern, text string) (values []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		values = append(values, match[1])
	}
	return values
}

func TestConnectPageListsOnlyPermittedServers(t *testing.T) {
	t.Parallel()
	g, issuer := startLoginGateway(t, connectPageSettings)
	g.WaitForLog(regexp.QuoteMeta(g.URL + "/gateway/connect   (in a browser"))
	const db = "&lt;img src=x&gt; &amp; &#34;db&#34;"
	for _, test := range []struct {
		claims   harness.Claims
		query    string
		expected []string
	}{
		{harness.Claims{"sub": "ann"}, "", []string{db, "editor-only", "scoped", "tracker"}},
		{harness.Claims{"sub": "ann", "scope": "openid"}, "?server=tracker", []string{"tracker", db, "editor-only"}},
		{harness.Claims{"sub": "ann", "scope": "openid"}, "?server=payroll", []string{db, "editor-only", "tracker"}},
		{harness.Claims{"sub": "root", "roles": []string{"admin"}}, "", []string{db, "editor-only", "payroll", "scoped", "tracker"}},
	} {
		issuer.SetLoginClaims(test.claims)
		page := harness.NewBrowser(t).OpenPage(g.URL + "/gateway/connect" + test.query)
		if names := findSubmatches(`<h3>(.*)</h3>`, page.Body); !slices.Equal(names, test.expected) {
			t.Errorf("%v%s: status %d, servers %q, expected %q", test.claims, test.query, page.Status, names, test.expected)
		}
		if strings.Contains(page.Body, "names no server") != (test.query == "?server=payroll") {
			t.Errorf("%v%s: the notice about the link is wrong", test.claims, test.query)
		}
		if !strings.Contains(page.Body, g.URL+"/gateway/mcp&#34;") {
			t.Errorf("%v: the page has no client entry", test.claims)
		}
	}
}

func TestConnectFormsAreChecked(t *testing.T) {
	t.Parallel()
	g, issuer := startLoginGateway(t, connectPageSettings)
	browser, pageURL := harness.NewBrowser(t), g.URL+"/gateway/connect"
	tokens := findSubmatches(`name="csrf" value="(.*)"`, browser.OpenPage(pageURL).Body)
	signOutForm, connectForm := url.Values{"csrf": tokens[:1]}, url.Values{"csrf": tokens[1:]}
	browser.StopAt = issuer.URL
	for _, test := range []struct {
		path   string
		form   url.Values
		status int
		text   string
	}{
		{"?server=tracker", nil, http.StatusForbidden, "Form not accepted"},
		{"?server=tracker", signOutForm, http.StatusForbidden, "Form not accepted"},
		{"?server=payroll", connectForm, http.StatusNotFound, "no server that you may connect"},
		{"?server=absent", connectForm, http.StatusNotFound, "no server that you may connect"},
		{"?server=tracker", connectForm, http.StatusBadGateway, "Not connected"},
		{"/sign-out", nil, http.StatusForbidden, "Form not accepted"},
		{"/sign-out", signOutForm, http.StatusOK, "Signed out"},
		{"?server=tracker", connectForm, http.StatusSeeOther, ""},
	} {
		page := browser.SubmitForm(pageURL+test.path, test.form)
		if _, content, _ := strings.Cut(page.Body, "<main>"); page.Status != test.status || !strings.Contains(content, test.text) {
			t.Errorf("%s: status %d, %s; expected %d and %q", test.path, page.Status, content, test.status, test.text)
		}
	}
}
