package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// StreamableWithSessions is a kind of OAuthServer that has no revision without sessions.
const StreamableWithSessions ServerKind = "streamable-sessions"

// An OAuthServer is a Server that accepts only tokens of its Provider for its own URL, and binds each session to
// an account. It has three more tools: whoami returns the account, token returns the token in several encodings,
// and write needs the scope "write".
type OAuthServer struct {
	*Server
	Provider *OAuthProvider
}

// NewOAuthServer starts a server of a kind other than Stdio, and its provider.
func NewOAuthServer(t testing.TB, kind ServerKind) *OAuthServer {
	t.Helper()
	s := &OAuthServer{&Server{received: receiveLog(filepath.Join(t.TempDir(), "seen"))}, NewOAuthProvider(t)}
	handler, path := newHTTPHandler(s.newMCPServer(), kind)
	handler = auth.RequireBearerToken(func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		account, _ := s.Provider.FindAccount(token)
		return &auth.TokenInfo{UserID: account, Extra: map[string]any{"token": token}}, nil
	}, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})(handler)
	s.URL = StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		switch resource := "http://" + r.Host + path; {
		case s.Provider.serveOverride(w, r):
		case r.URL.Path == "/resource-metadata":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q],"scopes_supported":["read"]}`, resource, s.Provider.URL)
		case r.URL.Path != path:
			http.NotFound(w, r)
		case !s.checkToken(w, r, resource):
		case kind == StreamableWithSessions && r.Header.Get("Mcp-Protocol-Version") >= string(Stateless):
			http.Error(w, "unsupported protocol version", http.StatusBadRequest)
		default:
			handler.ServeHTTP(w, r)
		}
	}) + path
	s.Keys = "url: " + EncodeJSON(s.URL)
	return s
}

// checkToken responds with a challenge, and returns false, unless the token of r permits its body.
func (s *OAuthServer) checkToken(w http.ResponseWriter, r *http.Request, resource string) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch account, request := s.Provider.FindAccount(token); {
	case account == "" || request.Get("resource") != resource:
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer resource_metadata="http://%s/resource-metadata"`, r.Host))
		http.Error(w, "invalid token "+token, http.StatusUnauthorized)
	case bytes.Contains(body, []byte(`"name":"write"`)) && !slices.Contains(strings.Fields(request.Get("scope")), "write"):
		w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="write"`)
		w.WriteHeader(http.StatusForbidden)
	default:
		_, _ = fmt.Fprintf(s.received, "%s %s %s\n", account, r.Method, body)
		return true
	}
	return false
}

func (s *OAuthServer) newMCPServer() *mcp.Server {
	server := newMCPServer(s.received)
	for name, describe := range map[string]func(account, token string) string{
		"whoami": func(account, _ string) string { return account },
		"write":  func(string, string) string { return "written" },
		"token": func(_, token string) string {
			return fmt.Sprintf(`saw %s, %s and {"t":"%s"}`, token, url.QueryEscape(token), strings.ReplaceAll(token, "/", `\/`))
		},
	} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			info := auth.TokenInfoFromContext(ctx) // of the stream, for HTTP+SSE
			if req.Extra != nil {
				info = req.Extra.TokenInfo
			}
			return newTextResult(describe(info.UserID, info.Extra["token"].(string))), nil, nil
		})
	}
	return server
}

// FormatLoginConfig returns public-url and auth for a gateway at address whose users sign in at i in a browser.
func FormatLoginConfig(i *Issuer, address string) string {
	return fmt.Sprintf("public-url: http://%s\nauth: {oidc: {issuer: %q, audience: guardian, client-id: %s, client-secret: %s}}\n",
		address, i.URL, LoginClientID, LoginClientSecret)
}

// ConnectServer presses the button that connects server on a gateway's page /connect, and follows the redirects.
func (b *Browser) ConnectServer(gatewayURL, server string) Page {
	address := gatewayURL + "/connect?server=" + server
	return b.SubmitForm(address, url.Values{"csrf": {b.fetchConnectToken(address)}})
}

// DisconnectServer presses the button that disconnects server.
func (b *Browser) DisconnectServer(gatewayURL, server string) Page {
	address := gatewayURL + "/connect?server=" + server
	return b.SubmitForm(address, url.Values{"csrf": {b.fetchConnectToken(address)}, "disconnect": {""}})
}

// fetchConnectToken returns the last CSRF token on the page, since the first is that of the sign-out form.
func (b *Browser) fetchConnectToken(address string) string {
	parts := strings.Split(b.OpenPage(address).Body, `name="csrf" value="`)
	token, _, _ := strings.Cut(parts[len(parts)-1], `"`)
	return token
}
