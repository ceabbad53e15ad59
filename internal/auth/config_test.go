package auth

import (
	"strings"
	"testing"

	"mcp-guardian/internal/config"
)

func TestUnsafeSettingsAreRejectedWithLineNumber(t *testing.T) {
	const (
		issuer = "  auth:\n    oidc:\n      issuer: https://login.example.com\n"
		oidc   = issuer + "      audience: guardian\n"
		server = "  servers:\n    db:\n      url: http://127.0.0.1:1\n"
		grant  = server + "      credential:\n        client-id: gw\n        token-url: https://login.example.com/token\n"
	)
	for _, c := range [][2]string{
		{"  listen: 0.0.0.0:8080\n", "2: other machines can reach"},
		{"  listen: ':8080'\n", "2: other machines can reach"},
		{"  listen: ':8080'\n  auth: {insecure-anonymous: true}\n", ""},
		{"  listen: ':8080'\n" + oidc, ""},
		{"  allowed-origins: '*'\n", `2: "*" is not an origin`},
		{"  allowed-origins: app.example.com\n", `2: "app.example.com" is not an origin`},
		{"  auth:\n    oidc:\n", "3: oidc has no value"},
		{"  auth:\n    oidc: []\n", "3: oidc names no issuer"},
		{issuer, "3: oidc needs audience"},
		{issuer + "      audience: ${UNSET_AUDIENCE:}\n", "5: oidc needs audience"},
		{oidc + "    insecure-anonymous: true\n", "6: with oidc every caller needs a token"},
		{oidc + "      required-scopes: a, b\n", "6: required-scopes holds something"},
		{oidc + "      required-scopes: ''\n", "6: required-scopes holds something"},
		{oidc + "      roles-claim: []\n", "3: a roles claim has no name"},
		{oidc + "      key-refresh: 2d\n", "6: key-refresh must lie"},
		{strings.Replace(oidc, "https", "http", 1), "4: http://login.example.com uses plain HTTP to a non-loopback host"},
		{strings.Replace(oidc, "https", "http", 1) + "      insecure-http: true\n", ""},
		{strings.Replace(oidc, ".com", ".com/.well-known/openid-configuration", 1), "4: write the issuer as"},
		{oidc + "      required-claims: {hd: ''}\n", `6: the required claim "hd" has no value`},
		{oidc + "      client-id: web\n", "6: client-id needs public-url"},
		{oidc + "      client-secret: x\n", "6: browser sign-in needs client-id"},
		{oidc + "      client-id: web\n  public-url: http://mcp.example.com\n", "7: browser sign-in sets cookies"},
		{oidc + "      client-id: web\n      login-parameters: {state: x}\n", "7: the gateway sets the parameter state"},
		{oidc + "  admin: {audience: guardian}\n", "6: MCP clients hold tokens for the audience"},
		{oidc + "  admin: {public-url: 'https://console.example.com'}\n", "6: admin.public-url is used only by browser sign-in"},
		{server + "      credential: {type: oauth}\n" + oidc, "5: users connect an oauth server at /connect"},

		{server + "      required-scopes: db\n", "5: required-scopes needs callers to sign in"},
		{server + "      identity-headers: true\n", "5: identity-headers needs callers to sign in"},
		{server + "      audience: []\n" + oidc, "5: audience is empty"},
		{server + "      credential: {type: user-token, from-header: authorization}\n", "5: user-token needs from-header"},
		{server + "      credential: {type: user-token, from-header: X-Session-ID}\n", "5: user-token needs from-header"},
		{grant, "5: credential needs a type"},
		{grant + "        type: token-exchange\n", "8: token-exchange gives each user their own token"},
		{grant + "        type: client-credentials\n      headers: {authorization: x}\n", "9: both headers and credential"},
		{"  servers:\n    db:\n      command: x\n      credential: {type: user-token, from-header: X}", "5: a server with a command needs credential.env"},
	} {
		text, expected := c[0], c[1]
		_, err := config.Parse("g.yaml", []byte("guardian:\n"+text))
		if (err == nil) != (expected == "") || err != nil && !strings.HasPrefix(err.Error(), "g.yaml:"+expected) {
			t.Errorf("%sgot %v, expected %q", text, err, expected)
		}
	}
}
