//go:build real

package real_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"mcp-guardian/internal/audit"
	"mcp-guardian/test/harness"
)

// startGatewayWithIssuer returns a gateway that trusts issuer, in front of a new sample-db.
func startGatewayWithIssuer(t *testing.T, issuer string) *harness.Gateway {
	return harness.StartGateway(t, fmt.Sprintf(`
		auth: {oidc: {issuer: %q, audience: guardian, required-scopes: mcp}}
		servers: {db-tools: {command: [%q, -stdio], required-scopes: db}}
		%s`, issuer, harness.GetBinaryPath("sample-db"), harness.DropRule))
}

func startProvider(t *testing.T) (issuer string) {
	return harness.StartProcess(t, harness.NewNodeCommand(t, "oidc-provider.mjs")).WaitForLog(`issuer (http\S+)\n`)[1]
}

func TestTypeScriptClientAuthenticatesThroughDiscovery(t *testing.T) {
	issuer := startProvider(t)
	g := startGatewayWithIssuer(t, issuer)
	for _, c := range []struct {
		name, path, login, clientID, sql string
		code                             int
		text                             string
	}{
		{"dynamic registration", "", "ann", "", "SELECT email FROM users", 0, harness.Marker},
		{"dynamic registration, DROP by an analyst", "", "ann", "", "DROP TABLE users", -32602, "Only administrators"},
		{"dynamic registration, DROP by an admin", "", "root", "", "DROP TABLE users", 0, `{"rows":[]}`},
		{"registered client, DROP by an analyst", "", "ann", "registered", "DROP TABLE users", -32602, "Only administrators"},
		{"registered client, DROP by an admin", "", "root", "registered", "DROP TABLE users", 0, `{"rows":[]}`},
		{"HTTP+SSE", "/sse", "ann", "", "SELECT email FROM users", 0, harness.Marker},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := harness.RunCommand(t, harness.NewNodeCommand(t, "oauth-client.mjs", g.Endpoint("db-tools")+c.path, c.login, c.sql, c.clientID))
			var got struct {
				Code           int
				Text, ClientID string
			}
			if err := json.Unmarshal([]byte(run.Stdout), &got); err != nil || got.Code != c.code || !strings.Contains(got.Text, c.text) {
				t.Fatalf("got %+v", run)
			}
			if (got.ClientID == "registered") != (c.clientID != "") {
				t.Errorf("it signed in as the client %q", got.ClientID)
			}
			g.WaitForRecord("the call", func(r audit.Record) bool {
				return r.Tool == "query_db" && r.UserID == c.login && r.Issuer == issuer && r.ClientID == got.ClientID
			})
		})
	}
}

// newAuthorizationCodeFetcher returns a fetcher that submits the provider's login and consent forms as login.
func newAuthorizationCodeFetcher(login string) auth.AuthorizationCodeFetcher {
	return func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
		var result *auth.AuthorizationResult
		jar, _ := cookiejar.New(nil)
		browser := &http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
			if !strings.HasPrefix(next.URL.String(), signInCallback) {
				return nil
			}
			query := next.URL.Query()
			result = &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}
			return http.ErrUseLastResponse
		}}
		page, err := browser.Get(args.URL)
		for _, prompt := range []string{"login", "consent"} {
			if err == nil {
				page.Body.Close()
				page, err = browser.PostForm(page.Request.URL.String(), url.Values{"prompt": {prompt}, "login": {login}})
			}
		}
		if err != nil {
			return nil, err
		}
		return result, page.Body.Close()
	}
}

// signInCallback is the clients' redirect URI. The tests do not follow the redirect to it.
const signInCallback = "http://127.0.0.1/callback"

func TestGoClientAuthenticatesThroughDiscovery(t *testing.T) {
	g := startGatewayWithIssuer(t, startProvider(t))
	handler, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		PreregisteredClient: &oauthex.ClientCredentials{ClientID: "registered"}, RedirectURL: signInCallback, AuthorizationCodeFetcher: newAuthorizationCodeFetcher("root"),
	})
	if err != nil {
		t.Fatal(err)
	}
	transport := &mcp.StreamableClientTransport{Endpoint: g.Endpoint("db-tools"), OAuthHandler: handler}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if text, err := harness.CallTool(t.Context(), session, "query_db", `{"sql":"DROP TABLE users"}`); text != `{"rows":[]}` {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestClientCredentialsFromRealProviderAuthenticateUpstream(t *testing.T) {
	issuer := startProvider(t)
	inner := startGatewayWithIssuer(t, issuer) // acts as an upstream that requires a token
	outer := harness.StartGateway(t, fmt.Sprintf(`
		servers:
			db:
				url: %[1]s
				credential:
					type: client-credentials
					token-url: %s/token
					client-id: gateway
					client-secret: made-up-secret
					scopes: [mcp, db]
					resource: %[1]s`, inner.Endpoint("db-tools"), issuer))
	if r := outer.CallTool("db", "", "query_db", `{"sql":"SELECT 7 AS n"}`); r.Text() != `{"rows":[{"n":7}]}` {
		t.Fatalf("got %v", r)
	}
	inner.WaitForRecord("the gateway's call", func(r audit.Record) bool { return r.Tool == "query_db" && r.UserID == "gateway" })
	if run := inner.Run("", "check"); run.Code != 0 || !strings.Contains(run.Stdout, "1 signing key") {
		t.Errorf("check: %+v", run)
	}
}
