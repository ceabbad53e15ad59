//go:build bench && linux

package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// compareGrants prints the CPU time of a call to a server without a credential, and with a user's grant.
func (r *testbed) compareGrants(b *testing.B) {
	issuer, provider, upstream := h.NewIssuer(b), h.NewOAuthProvider(b), startEndpointMember(b)
	issuer.EnableLogin()
	address := h.FindFreeAddress(b)
	var g *h.Gateway
	r.runOnProxyCore(func() {
		g = h.StartGateway(b, fmt.Sprintf("listen: %s\n%sservers:\n  plain: {url: %s}\n"+
			"  granted: {url: %[3]s, credential: {type: oauth, issuer: %s}}\npolicy:\n  rules:\n%s",
			address, h.FormatLoginConfig(issuer, address), upstream, provider.URL, rules))
	})
	defer g.Stop()
	if page := h.NewBrowser(b).ConnectServer(g.URL, "granted"); page.Status != http.StatusOK {
		b.Fatal(page.Body)
	}
	token, call := h.FormatBearerHeader(issuer.IssueToken("alice", "analyst")), h.FormatToolCall("1", "report_0", "{}")
	newSender := func(server string) func() {
		session := h.OpenSession(b, g.Endpoint(server), token...)
		return func() {
			if reply := h.PostMessage(b, g.Endpoint(server), call, session...); !strings.Contains(reply.Body, h.Marker) {
				b.Fatalf("%s: got %v", server, reply)
			}
		}
	}
	fmt.Printf("\n%-13s %12s %12s\n", "grants", "no grant", "grant")
	printCPUTimes("call", &proxyProcess{pid: g.Cmd.Process.Pid}, newSender("plain"), newSender("granted"))
}
