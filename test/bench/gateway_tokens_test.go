//go:build bench && linux

package bench

import (
	"fmt"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// compareTokens prints the CPU time of a small call with a provider's token and with one that the gateway issued.
func (r *testbed) compareTokens(b *testing.B) {
	r.issuer.EnableLogin()
	claims := h.Claims{"sub": "user", "roles": []string{"analyst"}}
	r.issuer.SetLoginClaims(claims)
	address := h.FindFreeAddress(b)
	config := fmt.Sprintf("listen: %s\n%sservers: {db: {url: %s}}\npolicy:\n  rules:\n%s",
		address, h.FormatAuthorizationServerConfig(r.issuer, address, "", ""), startEndpointMember(b), rules)
	var g *h.Gateway
	r.runOnProxyCore(func() { g = h.StartGateway(b, config) })
	defer g.Stop()

	body := h.FormatToolCall("1", "report_0", "{}")
	newSender := func(token string) func() {
		session := h.OpenSession(b, g.Endpoint("db"), h.FormatBearerHeader(token)...)
		return func() {
			if reply := h.PostMessage(b, g.Endpoint("db"), body, session...); !strings.Contains(reply.Body, h.Marker) {
				b.Fatalf("got %v", reply)
			}
		}
	}
	gatewayToken := h.RegisterOAuthClient(b, g.URL, "").SignIn("resource", g.Endpoint("db")).AccessToken
	fmt.Printf("\n%-13s %12s %12s\n", "tokens", "provider's", "gateway's")
	printCPUTimes("call", &proxyProcess{pid: g.Cmd.Process.Pid},
		newSender(r.issuer.IssueTokenWithClaims(claims)), newSender(gatewayToken))
}
