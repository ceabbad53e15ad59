//go:build real

package real_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/test/audittest"
	h "mcp-guardian/test/harness"
)

func TestThreeReplicasShareOneGrant(t *testing.T) {
	storeAddress, storeDirectory := h.FindFreeAddress(t), t.TempDir()
	store := startValkey(t, storeAddress, storeDirectory)
	issuer, server, collector := h.NewIssuer(t), h.NewOAuthServer(t, h.Streamable), audittest.NewCollector(t, "http/protobuf")
	issuer.EnableLogin()
	addresses := []string{h.FindFreeAddress(t), h.FindFreeAddress(t), h.FindFreeAddress(t)}
	formatConfig := func(index int, keys string) string {
		return fmt.Sprintf("listen: %s\n%skeys: [%s]\nstate: {redis: {url: \"redis://:sesame@%s\", timeout: 10s}}\n"+
			"servers: {tracker: {%s, credential: {type: oauth}}}",
			addresses[index], h.FormatLoginConfig(issuer, addresses[0]), keys, storeAddress, server.Keys)
	}
	var replicas []*h.Gateway
	for index := range addresses {
		replicas = append(replicas, h.StartGateway(t, formatConfig(index, oldKey), collector.Env...))
	}
	provider, token := server.Provider, issuer.IssueToken("alice")
	var output strings.Builder // everything that must not contain a token
	expectAccount := func(expectedRefreshCount int) {
		t.Helper()
		for _, g := range replicas {
			if reply := g.CallTool("tracker", token, "whoami", "{}"); reply.Text() != "account-1" {
				t.Fatal(reply)
			}
			output.WriteString(g.CallTool("tracker", token, "token", "{}").Body)
		}
		if count := len(provider.ListRequests("refresh_token")); count != expectedRefreshCount {
			t.Fatalf("the provider got %d refresh requests, expected %d", count, expectedRefreshCount)
		}
	}

	provider.Configure(func(s *h.ProviderSettings) { s.TokenTTL = time.Second })
	if page := h.NewBrowser(t).ConnectServer(replicas[0].URL, "tracker"); page.Status != http.StatusOK {
		t.Fatal(page.Body)
	}
	provider.Configure(func(s *h.ProviderSettings) { s.TokenTTL = time.Hour })
	provider.WaitForTokenExpiry(t)
	provider.OverrideEndpoint("/token", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(500 * time.Millisecond) // so that calls arrive at every replica during the refresh
		provider.OverrideEndpoint("/token", nil)
		provider.ServeHTTP(w, r)
	})
	var calls sync.WaitGroup
	for index := range 200 {
		calls.Go(func() {
			reply, err := h.TryRequest(t.Context(), http.MethodPost, replicas[index%3].Endpoint("tracker")+"/message",
				h.FormatToolCall("1", "whoami", "{}"), h.FormatBearerHeader(token)...)
			if err != nil || reply.Text() != "account-1" {
				t.Error(reply, err)
			}
		})
	}
	calls.Wait()
	expectAccount(1)

	// Every process is killed, and the old key is then replaced.
	store.Kill()
	for _, keys := range []string{newKey + ", " + oldKey, newKey} {
		for _, g := range replicas {
			g.Kill()
			output.WriteString(g.Log())
		}
		if store.HasExited() {
			store = startValkey(t, storeAddress, storeDirectory)
		}
		for index, g := range replicas {
			g.WriteConfig(formatConfig(index, keys))
			if g.Restart(); keys != newKey {
				g.WaitForLog("all grants are encrypted under the first key")
			}
		}
	}
	provider.InvalidateTokens("access_token")
	expectAccount(2)

	// Without the provider's help, only the expiry of their caches stops the other replicas.
	provider.OverrideEndpoint("/revoke", http.NotFound)
	if result := replicas[2].Run("", "grants", "revoke", "--user", "alice", "--url", replicas[2].AdminURL); result.Code != 0 {
		t.Fatalf("grants revoke: %+v", result)
	}
	for _, g := range replicas {
		h.WaitUntil(t, "the revocation", func() bool {
			return g.CallTool("tracker", token, "whoami", "{}").ErrorCode() == chain.CodeNotConnected
		})
	}

	for _, g := range replicas {
		g.Stop()
		output.WriteString(g.Log() + g.Stdout() + h.ReadAllFiles(t, g.DataDir()))
	}
	stored := h.ReadAllFiles(t, storeDirectory)
	if !strings.Contains(stored, "record:grants:") || !strings.Contains(collector.Text(), "tools/call token") {
		t.Fatal("the store's files or the spans are incomplete")
	}
	text := output.String() + stored + collector.Text()
	for _, secret := range append(provider.ListSecrets(), "planted") {
		if index := strings.Index(text, secret); index >= 0 {
			t.Errorf("a secret is in clear in: %q", text[max(0, index-200):index+len(secret)])
		}
	}
}
