//go:build real

package real_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestTheAuthorizationServerPassesTheConformanceSuite(t *testing.T) {
	issuer, address := h.NewIssuer(t), h.FindFreeAddress(t)
	issuer.EnableLogin()
	g := h.StartGateway(t, fmt.Sprintf("listen: %s\nservers: {db: {%s}}\n%s",
		address, h.NewServer(t, h.PlainJSON).Keys, h.FormatAuthorizationServerConfig(issuer, address, "", "")))

	outputDirectory := t.TempDir()
	_, callbackPort, _ := net.SplitHostPort(h.FindFreeAddress(t))
	suite := h.StartProcess(t, h.NewNodeCommand(t, h.FindPackageScript(t, "conformance"), "authorization", "--url", g.URL,
		"--client-id", h.RegisterOAuthClient(t, g.URL, "").ID, "--resource", g.URL+"/mcp", "--port", callbackPort, "-o", outputDirectory))
	var authorizationURL string
	h.WaitUntil(t, "the authorization URL", func() bool {
		authorizationURL = regexp.MustCompile(`\S+/oauth/authorize\?\S+\n`).FindString(suite.Stdout())
		return authorizationURL != ""
	})
	h.WaitForListener(t, "127.0.0.1:"+callbackPort)
	browser := h.NewBrowser(t)
	browser.SubmitConsent(authorizationURL[:len(authorizationURL)-1], "allow")
	browser.CloseIdleConnections()
	if code := suite.Wait(); code != 0 {
		t.Errorf("the suite exited with %d: %s", code, suite.Stdout())
	}

	var passed []string
	files, _ := filepath.Glob(filepath.Join(outputDirectory, "*", "checks.json"))
	for _, file := range files {
		var checks []struct{ ID, Status, ErrorMessage string }
		data, _ := os.ReadFile(file)
		if err := json.Unmarshal(data, &checks); err != nil {
			t.Fatal(err)
		}
		for _, check := range checks {
			if check.Status == "SUCCESS" {
				passed = append(passed, check.ID)
			} else {
				t.Errorf("%+v", check)
			}
		}
	}
	for _, id := range []string{"authorization-server-metadata", "authorization-server-metadata-cimd", "authorization-code-grant"} {
		if !slices.Contains(passed, id) {
			t.Errorf("%s is not among the passed checks %v", id, passed)
		}
	}
}

// An authorizationCluster is three replicas with Valkey, behind a proxy that sends each request to the next one.
type authorizationCluster struct {
	replicas [3]*h.Gateway
	issuer   *h.Issuer
	client   *h.OAuthClient

	store                        *h.Process
	storeAddress, storeDirectory string
}

func startAuthorizationCluster(t *testing.T) *authorizationCluster {
	c := &authorizationCluster{issuer: h.NewIssuer(t), storeAddress: h.FindFreeAddress(t), storeDirectory: t.TempDir()}
	c.issuer.EnableLogin()
	c.store = startValkey(t, c.storeAddress, c.storeDirectory)
	var requestCount atomic.Int64
	var targets [3]atomic.Pointer[url.URL]
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(targets[requestCount.Add(1)%3].Load()) }}
	front, _ := url.Parse(h.StartHTTPServer(t, proxy.ServeHTTP))
	config := h.FormatAuthorizationServerConfig(c.issuer, front.Host, "", "") +
		fmt.Sprintf("servers: {db: {%s}}\nkeys: [%s]\nstate: {redis: {url: 'redis://:sesame@%s', timeout: 3s}}",
			h.NewServer(t, h.PlainJSON).Keys, oldKey, c.storeAddress)
	for i := range c.replicas {
		c.replicas[i] = h.StartGateway(t, config)
		target, _ := url.Parse(c.replicas[i].URL)
		targets[i].Store(target)
	}
	c.client = h.RegisterOAuthClient(t, front.String(), "")
	return c
}

// countAcceptingReplicas returns how many replicas forward a call with accessToken.
func (c *authorizationCluster) countAcceptingReplicas(accessToken string) (count int) {
	for _, replica := range c.replicas {
		if replica.CallTool("db", accessToken, "echo", `{"text":"ok"}`).Text() == "ok" {
			count++
		}
	}
	return count
}

// countRefreshTokens sends 30 concurrent requests, and counts each refresh token, or "" for an error, in the responses.
func countRefreshTokens(send func() h.Tokens) map[string]int {
	var mu sync.Mutex
	var requests sync.WaitGroup
	counts := map[string]int{}
	for range 30 {
		requests.Go(func() {
			tokens := send()
			mu.Lock()
			defer mu.Unlock()
			counts[tokens.RefreshToken]++
		})
	}
	requests.Wait()
	return counts
}

func TestReplicasShareTheAuthorizationServer(t *testing.T) {
	c := startAuthorizationCluster(t)
	client := c.client

	code := client.ObtainCode()
	if counts := countRefreshTokens(func() h.Tokens { return client.RedeemCode(code) }); len(counts) != 2 || counts[""] != 29 {
		t.Errorf("one code was redeemed as %v", counts)
	}

	// Each replica refuses a callback whose state has been used, even with the flow's cookie.
	client.Browser.StopAt = client.GatewayURL + "/oauth/callback"
	callback, _ := url.Parse(client.Browser.SubmitConsent(client.BuildAuthorizationURL(), "allow").Header.Get("Location"))
	cookies := client.Browser.Jar.Cookies(callback)
	client.Browser.StopAt = client.RedirectURI
	first := client.RedeemCode(client.Browser.OpenPage(callback.String()).ParseLocationQuery().Get("code"))
	for range c.replicas {
		client.Browser.Jar.SetCookies(callback, cookies)
		if page := client.Browser.OpenPage(callback.String()); page.Status != http.StatusBadRequest {
			t.Errorf("a repeated callback: %d %v", page.Status, page.Header)
		}
	}

	counts := countRefreshTokens(func() h.Tokens { return client.RefreshTokens(first.RefreshToken) })
	second := client.RefreshTokens(first.RefreshToken)
	if second.RefreshToken == "" || counts[second.RefreshToken] != 30 || c.issuer.Refreshes.Load() != 1 {
		t.Fatalf("concurrent refreshes gave %v, with %d at the provider", counts, c.issuer.Refreshes.Load())
	}

	c.store.Kill()
	if got := client.RefreshTokens(second.RefreshToken); got.Error != "temporarily_unavailable" {
		t.Errorf("a refresh without the store: %+v", got)
	}
	if count := c.countAcceptingReplicas(second.AccessToken); count != 3 {
		t.Errorf("without the store, %d replicas accept the access token", count)
	}
	startValkey(t, c.storeAddress, c.storeDirectory)
	var third h.Tokens
	h.WaitUntil(t, "a refresh after the outage", func() bool {
		third = client.RefreshTokens(second.RefreshToken)
		return third.Error != "temporarily_unavailable"
	})
	if count := c.countAcceptingReplicas(third.AccessToken); count != 3 {
		t.Fatalf("%d replicas accept %+v", count, third)
	}

	h.WaitUntil(t, "reuse detection", func() bool { return client.RefreshTokens(first.RefreshToken).Error == "invalid_grant" })
	h.WaitUntil(t, "the revocation on every replica", func() bool { return c.countAcceptingReplicas(third.AccessToken) == 0 })
}
