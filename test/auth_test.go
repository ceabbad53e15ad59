package test

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/test/harness"
)

// An authenticatedGateway has one trusted issuer and the upstream db.
type authenticatedGateway struct {
	*harness.Gateway
	issuer *harness.Issuer
	server *harness.Server
}

// startAuthenticatedGateway appends oidc to auth.oidc, server to servers.db, and more to the configuration.
func startAuthenticatedGateway(t *testing.T, oidc, server, more string) authenticatedGateway {
	t.Helper()
	g := authenticatedGateway{issuer: harness.NewIssuer(t), server: harness.NewServer(t, harness.Streamable)}
	g.Gateway = harness.StartGateway(t, fmt.Sprintf("auth: {oidc: {issuer: %q, audience: guardian, %s}}\nservers: {db: {%s, %s}}\n%s",
		g.issuer.URL, oidc, g.server.Keys, server, more))
	return g
}

func (g authenticatedGateway) getCallStatus(token string) int {
	return g.CallTool("db", token, "echo", `{}`).Status
}

// readLogsAndState returns the gateway's log output and stored files as one string.
func (g authenticatedGateway) readLogsAndState(t *testing.T) string {
	t.Helper()
	g.Stop()
	text := g.Log()
	files, _ := filepath.Glob(filepath.Join(g.DataDir(), "audit", "*"))
	for _, file := range files {
		data, _ := os.ReadFile(file)
		text += string(data)
	}
	return text
}

func buildUnsignedToken(header, claims harness.Claims) string {
	b64 := func(part harness.Claims) string {
		return base64.RawURLEncoding.EncodeToString([]byte(harness.EncodeJSON(part)))
	}
	return b64(header) + "." + b64(claims) + "."
}

func TestInvalidTokensAreRejectedAndAuditedWithoutTheToken(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "", "", "")
	with := func(name string, value any) string { return g.issuer.IssueTokenWithClaims(harness.Claims{name: value}) }
	key := g.issuer.Key()
	public, _ := x509.MarshalPKIXPublicKey(key.Public().Key)
	tokens := map[string]string{
		"no token":       "",
		"expired":        with("exp", time.Now().Unix()-1),
		"no expiry":      with("exp", nil),
		"not yet valid":  with("nbf", time.Now().Unix()+120),
		"wrong audience": with("aud", g.Endpoint("db")),
		"no audience":    with("aud", nil),
		"wrong issuer":   with("iss", g.issuer.URL+"/other"),
		"no issuer":      with("iss", nil),
		"no subject":     with("sub", nil),
		"alg none":       buildUnsignedToken(harness.Claims{"alg": "none"}, g.issuer.BuildClaims(nil)),
		"HS256":          harness.SignJWT(t, jose.JSONWebKey{Key: public, KeyID: key.KeyID, Algorithm: "HS256"}, "JWT", g.issuer.BuildClaims(nil)),
	}
	refused := func(what string, r *harness.Reply) {
		t.Helper()
		if r.Status != http.StatusUnauthorized || r.ErrorCode() != chain.CodeUnauthenticated || strings.Contains(r.Body, harness.Marker) ||
			!strings.HasPrefix(r.Header.Get("WWW-Authenticate"), "Bearer resource_metadata=") {
			t.Errorf("%s: %v", what, r)
		}
	}
	for name, token := range tokens {
		refused(name, harness.PostMessage(t, g.Endpoint("db"), harness.InitializeRequest, harness.FormatBearerHeader(token)...))
	}
	tokens["in the query"] = g.issuer.IssueToken("alice")
	refused("in the query", harness.PostMessage(t, g.Endpoint("db")+"?access_token="+tokens["in the query"], harness.InitializeRequest))
	refused("user headers", harness.PostMessage(t, g.Endpoint("db"), harness.InitializeRequest, "X-User-Id: alice", "X-User-Roles: admin"))
	routes := []string{"GET db", "DELETE db", "GET db/sse", "POST db/message", "POST unknown"}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		refused(route, harness.DoRequest(t, method, g.Endpoint(path), ""))
	}

	written := g.readLogsAndState(t)
	for name, token := range tokens {
		if token != "" && strings.Contains(written, strings.Split(token, ".")[1]) {
			t.Errorf("%s: the token was written down", name)
		}
	}
	failures := slices.DeleteFunc(g.ReadRecords(), func(r audit.Record) bool { return r.Outcome != chain.Unauthenticated || r.UserVerified })
	if expected := len(tokens) + 1 + len(routes); len(failures) != expected || !strings.Contains(written, "the token has expired") {
		t.Errorf("%d records of failed sign-ins, expected %d with their reasons", len(failures), expected)
	}
	if seen := g.server.ReceivedText(); seen != "" {
		t.Errorf("the server saw %s", seen)
	}
}

func TestIdentityComesOnlyFromTheToken(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "", "identity-headers: true", harness.DropRule)
	token := g.issuer.IssueToken("bob@example.com", "viewer")
	forged := append(harness.FormatBearerHeader(token), "X-User-Id: root", "X-User-Role: admin", "X-User-Roles: admin",
		"X-Guardian-User: root", "X-Guardian-Roles: admin", "Connection: X-Guardian-User", "Cookie: id=root")
	call := func(text string) *harness.Reply {
		return harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatToolCall("1", "echo", `{"text":"`+text+`"}`), forged...)
	}
	if r := call("drop it"); r.ErrorCode() != chain.CodeDenied {
		t.Errorf("with role headers: %v", r)
	}
	g.WaitForRecord("the denial", func(r audit.Record) bool { return r.PolicyBlocked && r.UserID == "bob@example.com" && r.UserVerified })
	if r := call("hi"); r.Text() != "hi" {
		t.Fatalf("got %v", r)
	}
	seen := g.server.ReceivedText()
	if !strings.Contains(seen, "X-Guardian-User: bob@example.com\r\n") || !strings.Contains(seen, "X-Guardian-Roles: viewer\r\n") ||
		regexp.MustCompile(`: (id=)?root|admin|Authorization`).MatchString(seen) || strings.Contains(seen, token) {
		t.Errorf("the server saw %s", seen)
	}
	if r := g.CallTool("db", g.issuer.IssueToken("root", "admin"), "echo", `{"text":"drop it"}`); r.Text() != "drop it" {
		t.Errorf("with the role in the token: %v", r)
	}
}

func TestAdminAPIRequiresIssuerScopes(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "required-scopes: mcp", "", "admin: {listen: '127.0.0.1:0', roles: admin}")
	for scope, admitted := range map[string]bool{"mcp": true, "other": false} {
		token := g.issuer.IssueTokenWithClaims(harness.Claims{"roles": "admin", "scope": scope})
		if r := harness.DoRequest(t, http.MethodGet, g.AdminURL+"/api/audit", "", harness.FormatBearerHeader(token)...); (r.Status == http.StatusOK) != admitted {
			t.Errorf("with the scope %s: %v", scope, r)
		}
	}
}

func TestServerRequiringAuthIsUnavailableUntilAuthIsActive(t *testing.T) {
	t.Parallel()
	issuer, server := harness.NewIssuer(t), harness.NewServer(t, harness.Streamable)
	g := authenticatedGateway{Gateway: harness.StartGateway(t, "servers: {open: {"+server.Keys+"}}")}
	g.WriteConfig(harness.FormatAuthConfig(issuer) + "\nservers: {db: {" + server.Keys + ", required-scopes: db}}")
	g.Reload()
	if got := g.getCallStatus(""); got == http.StatusOK || server.ReceivedText() != "" {
		t.Errorf("after the reload: %d, and the server saw %q", got, server.ReceivedText())
	}
	g.Restart()
	if got := g.getCallStatus(issuer.IssueTokenWithClaims(harness.Claims{"scope": "db"})); got != http.StatusOK {
		t.Errorf("after the restart: %d", got)
	}
}

// discoverResourceMetadata fetches the metadata that the 401 from url refers to, as the official Go client does.
func discoverResourceMetadata(t *testing.T, method, url string) *oauthex.ProtectedResourceMetadata {
	t.Helper()
	challenges, err := oauthex.ParseWWWAuthenticate(harness.DoRequest(t, method, url, "").Header.Values("WWW-Authenticate"))
	if err != nil || len(challenges) != 1 || challenges[0].Params["error"] != "" {
		t.Fatalf("%s: challenges %v, %v", url, challenges, err)
	}
	metadata, err := oauthex.GetProtectedResourceMetadata(t.Context(), challenges[0].Params["resource_metadata"], url, nil)
	if err != nil {
		t.Fatalf("%s: %v", url, err)
	}
	if got := challenges[0].Params["scope"]; got != strings.Join(metadata.ScopesSupported, " ") {
		t.Errorf("%s: the challenge has the scopes %q and the metadata %q", url, got, metadata.ScopesSupported)
	}
	return metadata
}

func TestClientDiscoversIssuerFrom401(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "required-scopes: mcp, advertised-scopes: 'api://gw/mcp'", "required-scopes: db", "")
	for path, method := range map[string]string{"db": "POST", "db/": "POST", "db/sse": "GET", "db/message": "POST"} {
		metadata := discoverResourceMetadata(t, method, g.Endpoint(path))
		if !slices.Equal(metadata.AuthorizationServers, []string{g.issuer.URL}) || !slices.Equal(metadata.ScopesSupported, []string{"api://gw/mcp", "db"}) {
			t.Errorf("%s: got %+v", path, metadata)
		}
	}
	if _, err := oauthex.GetProtectedResourceMetadata(t.Context(), g.URL+"/.well-known/oauth-protected-resource", g.URL, nil); err != nil {
		t.Errorf("at the root: %v", err)
	}
	if got := harness.PostMessage(t, g.Endpoint("db/message?sessionId=x"), "").Header.Get("WWW-Authenticate"); !strings.Contains(got, `/mcp/db/sse"`) {
		t.Errorf("an HTTP+SSE client is sent to %s", got)
	}

	r := g.CallTool("db", g.issuer.IssueTokenWithClaims(harness.Claims{"scp": "mcp"}), "echo", `{}`)
	if r.Status != http.StatusForbidden || !strings.Contains(r.Header.Get("WWW-Authenticate"), `scope="api://gw/mcp db", error="insufficient_scope"`) {
		t.Errorf("without a scope: %v, %v", r, r.Header)
	}
	g.WaitForRecord("the missing scope", func(r audit.Record) bool { return r.Outcome == chain.Unauthenticated && r.UserID == "alice" })
	if got := g.getCallStatus(g.issuer.IssueTokenWithClaims(harness.Claims{"scp": "mcp db"})); got != http.StatusOK {
		t.Errorf("with both scopes: %d", got)
	}
}

func TestDiscoveryWorksBehindAPathPrefix(t *testing.T) {
	t.Parallel()
	for _, stripped := range []string{"", "/gw"} {
		target := make(chan string, 1)
		public := harness.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
			url := <-target
			target <- url
			http.StripPrefix(stripped, httputil.NewSingleHostReverseProxy(config.URL(url).Parsed())).ServeHTTP(w, r)
		}) + "/gw"
		g := startAuthenticatedGateway(t, "", "", "public-url: "+public+"/")
		target <- g.URL
		discoverResourceMetadata(t, http.MethodPost, public+"/mcp/db")
		discoverResourceMetadata(t, http.MethodGet, public+"/mcp/db/sse")
		for _, path := range []string{"", "/mcp/db"} { // the metadata paths of RFC 9728
			if _, err := oauthex.GetProtectedResourceMetadata(t.Context(), g.URL+"/.well-known/oauth-protected-resource/gw"+path, public+path, nil); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestOnlyListedOriginsMayCallFromABrowser(t *testing.T) {
	t.Parallel()
	const origin = "https://app.example.com"
	g := startAuthenticatedGateway(t, "", "", "allowed-origins: HTTPS://App.example.com:443/\npublic-url: https://mcp.example.com")
	url, from, signedIn := g.Endpoint("db"), "Origin: "+origin, harness.FormatBearerHeader(g.issuer.IssueToken("alice"))[0]

	r := harness.DoRequest(t, http.MethodOptions, url, "", from, "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: authorization,mcp-param-a")
	if r.Status != http.StatusNoContent || r.Header.Get("Access-Control-Allow-Origin") != origin ||
		r.Header.Get("Access-Control-Allow-Headers") != "authorization,mcp-param-a" {
		t.Errorf("preflight: %v, %v", r, r.Header)
	}
	for name, r := range map[string]*harness.Reply{
		"WWW-Authenticate": harness.PostMessage(t, url, harness.InitializeRequest, from),
		"Mcp-Session-Id":   harness.PostMessage(t, url, harness.InitializeRequest, from, signedIn),
	} {
		if r.Header.Get(name) == "" || r.Header.Get("Access-Control-Allow-Origin") != origin || !strings.Contains(r.Header.Get("Access-Control-Expose-Headers"), name) {
			t.Errorf("a page cannot read %s: %v", name, r.Header)
		}
	}
	for header, expected := range map[string]int{
		"Origin: " + g.URL:                     http.StatusOK,
		"Origin: https://mcp.example.com":      http.StatusOK,
		"Host: MCP.example.com:443":            http.StatusOK,
		"Host: other.example.com":              http.StatusForbidden,
		"Origin: http://app.example.com":       http.StatusForbidden,
		"Origin: " + origin + ".other.example": http.StatusForbidden,
		"Origin: http://localhost:1":           http.StatusForbidden,
		"Origin: null":                         http.StatusForbidden,
	} {
		r := harness.PostMessage(t, url, harness.InitializeRequest, signedIn, header)
		if r.Status != expected || expected != http.StatusOK && r.Header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s: %v, %v", header, r, r.Header)
		}
	}
	if r := harness.PostMessage(t, url, harness.InitializeRequest, signedIn, "Host: mcp.example.com:81", "Origin: http://mcp.example.com:81"); r.Status != http.StatusForbidden {
		t.Errorf("an Origin that only equals the Host: %v", r)
	}
	g.WaitForRecord("a refused origin", func(r audit.Record) bool { return strings.Contains(string(r.Line), "allowed-origins") })
}

func TestUnknownKeyIDsCauseBoundedFetchesAndRecords(t *testing.T) {
	t.Parallel()
	const flood = 1000
	g := startAuthenticatedGateway(t, "", "", "")
	for i := range flood {
		token := buildUnsignedToken(harness.Claims{"alg": "RS256", "kid": strconv.Itoa(i)}, g.issuer.BuildClaims(nil)) + "c2ln"
		if r := g.CallTool("db", token, "echo", `{}`); r.Status != http.StatusUnauthorized || r.Header.Get("WWW-Authenticate") == "" {
			t.Fatalf("token %d: %v", i, r)
		}
		if i%100 == 0 && g.getCallStatus(g.issuer.IssueToken("alice")) != http.StatusOK {
			t.Fatalf("a valid user was refused after %d tokens", i)
		}
	}
	fetches := g.issuer.KeyFetches.Load()
	g.Stop()
	recorded, tallied := 0, 0
	for _, r := range g.ReadRecords() {
		if match := regexp.MustCompile(`(\d+) more requests`).FindSubmatch(r.Line); match != nil {
			n, _ := strconv.Atoi(string(match[1]))
			tallied += n
		} else if r.Outcome == chain.Unauthenticated {
			recorded++
		}
	}
	if t.Logf("%d key fetches; %d failures recorded and %d tallied", fetches, recorded, tallied); fetches > 3 || recorded > 32 || recorded+tallied != flood {
		t.Fail()
	}
}

func TestStalledUnauthenticatedClientIsRejectedAndDisconnected(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "", "", "limits: {client-timeout: 2s}")
	for url, status := range map[string]string{g.Endpoint("db"): "401", g.URL + "/elsewhere": "404", g.AdminURL + "/api/reload": "401"} {
		target := config.URL(url).Parsed()
		conn, err := net.Dial("tcp", target.Host)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(harness.DefaultTimeout / 3))
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{", target.Path)
		if answer, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(answer), "HTTP/1.1 "+status) {
			t.Errorf("%s: got %q, %v", target.Path, answer, err)
		}
	}
}

func TestVerificationHandlesKeyRotationAndIssuerOutage(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "key-refresh: 1s", "", "")
	expect := func(what, token string, expected int) {
		t.Helper()
		harness.WaitUntil(t, what, func() bool { return g.getCallStatus(token) == expected })
	}
	old := g.issuer.IssueToken("alice")
	expect("the first key", old, http.StatusOK)
	g.issuer.RotateKey()
	g.issuer.WithdrawOldKeys()
	expect("the withdrawal of a cached token's key", old, http.StatusUnauthorized)

	g.issuer.Down.Store(true)
	g.WaitForLog("cannot fetch the issuer's keys")
	token := g.issuer.IssueToken("alice")
	if got := g.getCallStatus(token); got != http.StatusOK {
		t.Errorf("a known key during the outage: %d", got)
	}
	g.Restart()
	if r := harness.PostMessage(t, g.Endpoint("db"), harness.InitializeRequest, harness.FormatBearerHeader(token)...); r.Status != http.StatusServiceUnavailable ||
		r.Header.Get("Retry-After") == "" || r.Header.Get("WWW-Authenticate") != "" {
		t.Errorf("with no key known: %v, %v", r, r.Header)
	}
	g.issuer.Down.Store(false)
	g.WaitForLog("the key fetch succeeded after a failure")
	expect("the recovery", token, http.StatusOK)
}

func TestStreamClosesAtTokenExpiryUnlessRefreshed(t *testing.T) {
	t.Parallel()
	g := startAuthenticatedGateway(t, "", "", "")
	url, ping := g.Endpoint("db"), harness.FormatRequest("1", "ping", "{}")
	start := time.Now().Truncate(time.Second)
	first, second := start.Add(4*time.Second), start.Add(6*time.Second)
	until := func(subject string, expiry time.Time) []string {
		return harness.FormatBearerHeader(g.issuer.IssueTokenWithClaims(harness.Claims{"sub": subject, "exp": expiry.Unix()}))
	}
	short, fresh, stranger := until("a@example.com", first), until("a@example.com", second), until("mallory", start.Add(time.Hour))

	// Each function opens a stream and returns a function that sends another token in the same session.
	type show func(token []string) int
	transports := map[string]func() (*harness.Stream, show){
		"Streamable HTTP": func() (*harness.Stream, show) {
			session := harness.OpenSession(t, url, short...)
			return harness.OpenStream(t, http.MethodGet, url, "", session...), func(token []string) int {
				return harness.PostMessage(t, url, ping, append(session, token...)...).Status
			}
		},
		"HTTP+SSE": func() (*harness.Stream, show) {
			stream := harness.OpenStream(t, http.MethodGet, url+"/sse", "", short...)
			endpoint := g.URL + stream.Next().Data
			return stream, func(token []string) int {
				return harness.PostMessage(t, endpoint, harness.InitializeRequest, token...).Status
			}
		},
	}
	type ending struct {
		name         string
		at, expected time.Time
	}
	endings := make(chan ending)
	watch := func(name string, stream *harness.Stream, expected time.Time) {
		for stream.Next() != nil {
			continue
		}
		endings <- ending{name, time.Now(), expected}
	}
	for name, open := range transports {
		stream, show := open()
		if got := show(stranger); got != http.StatusNotFound {
			t.Errorf("%s: another user on the session got %d", name, got)
		}
		go watch(name, stream, first)
		stream, show = open()
		if got := show(fresh); got/100 != 2 {
			t.Errorf("%s: a refreshed token on the session got %d", name, got)
		}
		go watch(name+", refreshed", stream, second)
	}
	listen := harness.FormatRequest("1", "subscriptions/listen", `{"notifications":{"toolsListChanged":true},"_meta":{`+
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}`)
	go watch("subscriptions/listen", harness.OpenStream(t, http.MethodPost, url, listen,
		append(short, "Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: subscriptions/listen")...), first)

	for range 2*len(transports) + 1 {
		if e := harness.ReceiveValue(t, endings); e.at.Before(e.expected.Add(-50 * time.Millisecond)) {
			t.Errorf("%s ended %v early", e.name, e.expected.Sub(e.at))
		}
	}
}

func TestUpstreamReceivesItsCredentialAndNotTheCallerToken(t *testing.T) {
	t.Parallel()
	const own = "users-own-0123"
	issuer := harness.NewIssuer(t)
	token := issuer.IssueToken("alice")
	provider := harness.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		traded := r.FormValue("subject_token")+r.FormValue("assertion") == token
		fmt.Fprintf(w, `{"access_token":"granted-%t","expires_in":600}`, traded)
	})
	grant := fmt.Sprintf("token-url: %q, client-id: gw, client-secret: s3cret, scopes: read", provider)
	sent := map[string]string{"client-credentials": "granted-false", "token-exchange": "granted-true", "on-behalf-of": "granted-true", "user-token": own, "none": ""}

	settings, servers := harness.FormatAuthConfig(issuer)+"\nservers:", map[[2]string]*harness.Server{}
	for kind := range sent {
		credential := map[string]string{"none": " ", "user-token": "credential: {type: user-token, from-header: X-GitHub-Token}"}[kind]
		if credential == "" {
			credential = fmt.Sprintf("credential: {type: %s, %s}", kind, grant)
		}
		for _, transport := range []harness.ServerKind{harness.Streamable, harness.SSE} {
			server := harness.NewServer(t, transport)
			servers[[2]string{kind, string(transport)}] = server
			settings += fmt.Sprintf("\n  %s.%s: {%s, %s}", kind, transport, server.Keys, credential)
		}
	}
	g := authenticatedGateway{Gateway: harness.StartGateway(t, settings)}
	for name, server := range servers {
		id := name[0] + "." + name[1]
		r := harness.PostMessage(t, g.Endpoint(id)+"/message", harness.FormatToolCall("1", "echo", `{"text":"hi"}`), append(harness.FormatBearerHeader(token), "X-GitHub-Token: "+own)...)
		seen, expected := server.ReceivedText(), sent[name[0]]
		requests := len(regexp.MustCompile(`(?m)^(GET|POST) /`).FindAllString(seen, -1))
		if expected == "" {
			requests = 0
		}
		if r.Text() != "hi" || strings.Contains(seen, token) || expected != own && strings.Contains(seen, own) || strings.Count(seen, "Authorization: Bearer "+expected) != requests {
			t.Errorf("%s: %v; the server saw %s", id, r, seen)
		}
	}
	if r := g.CallTool("user-token.streamable", token, "echo", `{}`); r.Status != http.StatusOK || !strings.Contains(r.Body, "X-Github-Token") {
		t.Errorf("without the user's own token: %v", r)
	}
	if leak := regexp.MustCompile(own + "|granted-|s3cret|" + regexp.QuoteMeta(token)).FindString(g.readLogsAndState(t)); leak != "" {
		t.Errorf("the gateway wrote down %.20s", leak)
	}
}
