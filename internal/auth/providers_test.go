package auth

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/test/harness"
)

func TestDocumentedProviderConfigsParseProviderTokens(t *testing.T) {
	page, err := os.ReadFile("../../docs/providers.md")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("OIDC_SECRET", "made-up-secret")
	signer := harness.NewIssuer(t)
	for provider, c := range map[string]struct {
		claims   claims
		expected string // user, client and roles
	}{
		"Keycloak": {claims{
			"iss": "https://login.example.com/realms/corp", "aud": []string{"guardian", "account"}, "sub": "5f0c", "typ": "Bearer", "azp": "app",
			"scope": "profile mcp", "preferred_username": "ann", "realm_access": claims{"roles": []string{"offline_access", "dba"}},
		}, "ann app dba,offline_access"},
		"Entra ID": {claims{
			"iss": "https://login.microsoftonline.com/11111111-1111-1111-1111-111111111111/v2.0", "aud": "22222222-2222-2222-2222-222222222222",
			"sub": "pairwise", "azp": "app", "scp": "mcp", "preferred_username": "ann@example.com", "ver": "2.0",
			"roles": []string{"admin"}, "groups": []string{"33333333-3333-3333-3333-333333333333"},
		}, "ann@example.com app admin,dba"},
		"Google": {claims{
			"iss": "https://accounts.google.com", "aud": "https://mcp.example.com", "sub": "1077", "azp": "app",
			"hd": "example.com", "email": "ann@example.com", "email_verified": true,
		}, "ann@example.com app admin"},
		"A headless CI agent": {claims{
			"iss": "https://login.microsoftonline.com/11111111-1111-1111-1111-111111111111/v2.0", "aud": "22222222-2222-2222-2222-222222222222",
			"sub": "5f0c", "azp": "agent", "roles": []string{"ci"},
		}, "5f0c agent ci"},
		"Okta": {claims{
			"iss": "https://example.okta.com/oauth2/default", "aud": "api://default", "sub": "ann@example.com", "cid": "app", "ver": 1,
			"scp": []string{"openid", "mcp"}, "groups": []string{"Everyone", "Database Admins"},
		}, "ann@example.com app admin,dba"},
		"Auth0": {claims{
			"iss": "https://example.eu.auth0.com/", "aud": []string{"https://mcp.example.com", "https://example.eu.auth0.com/userinfo"},
			"sub": "auth0|7", "azp": "app", "permissions": []string{"read:db"}, "https://example.com/roles": []string{"dba"},
		}, "auth0|7 app dba,read:db"},
		"Dex": {claims{
			"iss": "https://dex.example.com", "aud": []string{"guardian", "app"}, "azp": "app", "sub": "CgNhbm4SBGxkYXA",
			"at_hash": "x4Q8HQ2_VFbPslkQ", "email": "ann@example.com", "email_verified": true, "groups": []string{"dba"},
		}, "ann@example.com app dba"},
		"Cognito": {claims{
			"iss": "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_EXAMPLE", "aud": nil, "client_id": "1example23456789",
			"sub": "5f0c", "token_use": "access", "scope": "openid", "username": "ann", "cognito:groups": []string{"dba"},
		}, "ann 1example23456789 dba"},
	} {
		example := regexp.MustCompile("(?s)## " + provider + ".*?```yaml(.*?)```").FindSubmatch(page)
		cfg, err := config.Parse(provider, example[1])
		if err != nil {
			t.Fatal(err)
		}
		cfg.Auth.OIDC[0].JWKSURL = config.URL(signer.URL + "/keys") // the real provider is never contacted
		user := mustVerifyToken(t, startVerifier(t, cfg), harness.SignJWT(t, signer.Key(), "JWT", signer.BuildClaims(c.claims)))
		if got := user.ID + " " + user.ClientID + " " + strings.Join(user.Roles, ","); got != c.expected {
			t.Errorf("%s: got %q, expected %q", provider, got, c.expected)
		}
	}
}
