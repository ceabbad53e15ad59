package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// startWithIssuer starts a gateway with the server db and one issuer that has extra settings.
func startWithIssuer(t *testing.T, issuer *h.Issuer, settings string) *h.Gateway {
	t.Helper()
	return h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\nauth: {oidc: {issuer: %q, %s}}",
		h.NewServer(t, h.PlainJSON).Keys, issuer.URL, settings))
}

func assertTokenStatus(t *testing.T, g *h.Gateway, issuer *h.Issuer, server string, claims h.Claims, expected int) {
	t.Helper()
	if reply := g.CallTool(server, issuer.IssueTokenWithClaims(claims), "echo", `{}`); reply.Status != expected {
		t.Errorf("server %s, claims %v: got %v, expected status %d", server, claims, reply, expected)
	}
}

func TestTheAdvertisedResourceIsAnAudience(t *testing.T) {
	t.Parallel()
	const publicURL = "https://mcp.example.com/gateway"
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, fmt.Sprintf("public-url: %s\n%s\nservers: {db: {%s}, db2: {%[3]s}, hr: {%[3]s, audience: hr}}",
		publicURL, h.FormatAuthConfig(issuer), h.NewServer(t, h.PlainJSON).Keys))
	for _, path := range []string{"", "/mcp/db", "/mcp/db/", "/mcp/db/sse", "/mcp/db/message"} {
		metadata := h.DoRequest(t, http.MethodGet, g.URL+"/.well-known/oauth-protected-resource"+path, "").Body
		if !strings.Contains(metadata, `"resource":"`+publicURL+path+`"`) {
			t.Errorf("the metadata for %q is %s", path, metadata)
		}
		assertTokenStatus(t, g, issuer, "db", h.Claims{"aud": publicURL + path}, http.StatusOK)
	}
	for _, refused := range []struct{ server, audience string }{
		{"db2", publicURL + "/mcp/db"},
		{"db", publicURL + "/mcp/db2"},
		{"db", publicURL + "/mcp/db/other"},
		{"db", publicURL + "2"},
		{"db", "https://mcp.example.com"},
		{"db", g.Endpoint("db")},
		{"hr", publicURL},
		{"hr", publicURL + "/mcp/hr"},
	} {
		assertTokenStatus(t, g, issuer, refused.server, h.Claims{"aud": refused.audience}, http.StatusUnauthorized)
	}
}

func TestDexAccessTokensAreAccepted(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := startWithIssuer(t, issuer, "audience: guardian, allow-at-hash: true")
	assertTokenStatus(t, g, issuer, "db", h.Claims{"at_hash": "x4Q8"}, http.StatusOK)
	assertTokenStatus(t, g, issuer, "db", h.Claims{"at_hash": "x4Q8", "c_hash": "b2Lk"}, http.StatusUnauthorized)
}

func TestCognitoAccessTokensAreAccepted(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := startWithIssuer(t, issuer, "audience: app, fallback-audience-claim: client_id")
	assertTokenStatus(t, g, issuer, "db", h.Claims{"aud": nil, "client_id": "app", "token_use": "access"}, http.StatusOK)
	for _, claims := range []h.Claims{
		{"aud": nil, "client_id": "other-app", "token_use": "access"},
		{"aud": "https://other-api.example.com", "client_id": "app", "token_use": "access"},
		{"aud": "app", "token_use": "id"},
	} {
		assertTokenStatus(t, g, issuer, "db", claims, http.StatusUnauthorized)
	}
}

func TestCheckFailsATokenWithoutTheRolesClaim(t *testing.T) {
	t.Parallel()
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.PlainJSON)
	checkToken := func(settings string, claims h.Claims) h.CommandResult {
		directory := writeConfigDirectory(t, "servers: {db: {%s}}\nauth: {oidc: {issuer: %q, audience: guardian, %s}}",
			server.Keys, issuer.URL, settings)
		return h.Run(t, directory, issuer.IssueTokenWithClaims(claims), "check", "--token")
	}
	const keycloak = "roles-claim: [realm_access, roles]"
	assertCheckOutput(t, checkToken(keycloak, nil), 1, "FAIL  token roles", "realm_access.roles")
	assertCheckOutput(t, checkToken(keycloak, h.Claims{"realm_access": h.Claims{"roles": []string{}}}), 0, "ok    token")
	assertCheckOutput(t, checkToken("roles-claims: []", nil), 0, "ok    token")
}

func TestATokenWithoutARequiredRolesClaimIsRefused(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := startWithIssuer(t, issuer, "audience: guardian, require-roles-claim: true")
	assertTokenStatus(t, g, issuer, "db", nil, http.StatusForbidden)
	assertTokenStatus(t, g, issuer, "db", h.Claims{"roles": []string{}}, http.StatusOK)
}

func TestAFailedTokenExchangeReportsItsCause(t *testing.T) {
	t.Parallel()
	// The provider accepts one method of client authentication, and then fails with errorCode.
	startProvider := func(acceptsBasic bool, errorCode string) string {
		return h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if _, _, isBasic := r.BasicAuth(); isBasic != acceptsBasic {
				w.WriteHeader(http.StatusUnauthorized)
				fmt.Fprint(w, `{"error":"invalid_client"}`)
				return
			}
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":%q}`, errorCode)
		})
	}
	issuer, server := h.NewIssuer(t), h.NewServer(t, h.PlainJSON)
	configuration := h.FormatAuthConfig(issuer) + "\nservers:"
	expectedCodes := map[string]string{}
	for _, errorCode := range []string{"invalid_target", "invalid_grant"} {
		for _, acceptsBasic := range []bool{true, false} {
			id := fmt.Sprint("server", len(expectedCodes))
			expectedCodes[id] = errorCode
			configuration += fmt.Sprintf("\n  %s: {%s, credential: {type: token-exchange, token-url: %q, client-id: gw, client-secret: s}}",
				id, server.Keys, startProvider(acceptsBasic, errorCode))
		}
	}
	g := h.StartGateway(t, configuration)
	for id, expected := range expectedCodes {
		if reply := g.CallTool(id, issuer.IssueToken("alice"), "echo", `{}`); !strings.Contains(reply.Body, expected) {
			t.Errorf("%s: got %v, expected %s", id, reply, expected)
		}
	}
}

func TestTheGatewayIsNotReadyWithoutSigningKeys(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	issuer.Down.Store(true)
	g := startWithIssuer(t, issuer, "audience: guardian")
	if reply := g.GetAdmin("/ready"); reply.Status != http.StatusServiceUnavailable || !strings.Contains(reply.Body, "signing keys") {
		t.Fatalf("/ready during the outage: %v", reply)
	}
	issuer.Down.Store(false)
	h.WaitUntil(t, "readiness", func() bool { return g.GetAdmin("/ready").Status == http.StatusOK })
	assertTokenStatus(t, g, issuer, "db", nil, http.StatusOK)
}
