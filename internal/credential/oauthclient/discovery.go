// Package oauthclient is the gateway as an OAuth client of an upstream server's provider: discovery (RFC 9728 and
// RFC 8414), registration, and the authorization, token and revocation requests. It stores nothing, and treats
// every URL that it did not get from the configuration as untrusted. Every error that it returns is an *Error.
package oauthclient

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"mcp-guardian/internal/config"
)

const (
	// requestTimeout bounds a whole discovery, a registration or a revocation.
	requestTimeout  = 10 * time.Second
	maxMetadataSize = 256 << 10
	maxScopeCount   = 100

	resourceMetadataPath = "/.well-known/oauth-protected-resource"
)

// A Provider is what a grant needs to know of its authorization server after the user's consent.
type Provider struct {
	Issuer        string `json:"issuer"`
	TokenURL      string `json:"tokenUrl"`
	RevocationURL string `json:"revocationUrl,omitempty"`
	Resource      string `json:"resource,omitempty"` // the RFC 8707 parameter; "" omits it
	Zone          Zone   `json:"zone"`               // the addresses that its URLs may resolve to
}

// A Discovery is the result of DiscoverProvider.
type Discovery struct {
	Provider
	Metadata oauthex.AuthServerMeta
	Scopes   []string // those that the server asks for
}

// A Challenge holds the parameters of a server's Bearer challenge.
type Challenge struct {
	MetadataURL, Code string
	Scopes            []string
}

// ParseChallenge reads the WWW-Authenticate values of a response. It returns a zero Challenge if none is valid.
func ParseChallenge(values []string) Challenge {
	challenges, _ := oauthex.ParseWWWAuthenticate(values)
	for _, c := range challenges {
		if c.Scheme == "bearer" {
			return Challenge{c.Params["resource_metadata"], c.Params["error"], MergeScopes(strings.Fields(c.Params["scope"]))}
		}
	}
	return Challenge{}
}

// scopeToken is the scope-token of RFC 6749, section 3.3.
var scopeToken = regexp.MustCompile(`^[!#-\[\]-~]+$`)

// MergeScopes returns the first maxScopeCount distinct, valid scopes in lists.
func MergeScopes(lists ...[]string) (merged []string) {
	for _, scope := range slices.Concat(lists...) {
		isValid := len(scope) <= maxQuotedLength && scopeToken.MatchString(scope)
		if isValid && len(merged) < maxScopeCount && !slices.Contains(merged, scope) {
			merged = append(merged, scope)
		}
	}
	return merged
}

// DiscoverProvider finds the authorization server of server, whose credential has the type oauth.
func DiscoverProvider(ctx context.Context, server *config.Server) (*Discovery, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	settings := server.Credential
	d := &Discovery{}
	if server.URL != "" {
		if err := d.readResourceMetadata(ctx, server); err != nil {
			return nil, err
		}
	}
	if settings.Issuer != "" {
		d.Issuer, d.Zone = string(settings.Issuer), LoopbackZone
	}
	if settings.Has("resource") {
		d.Resource = settings.Resource
	}
	if err := d.readProviderMetadata(ctx, server); err != nil {
		return nil, err
	}
	d.Issuer, d.TokenURL, d.RevocationURL = d.Metadata.Issuer, d.Metadata.TokenEndpoint, d.Metadata.RevocationEndpoint
	return d, nil
}

// probeServer sends an MCP request without a token, and returns the challenge and the zone of the server.
func probeServer(ctx context.Context, server *config.Server, address *url.URL) (Challenge, Zone, error) {
	method, body := http.MethodPost, `{"jsonrpc":"2.0","id":0,"method":"tools/list"}`
	if server.Transport == config.SSE {
		method, body = http.MethodGet, ""
	}
	// The zone comes from the connection, which TLS authenticates. A separate lookup could get another answer.
	var peer netip.AddrPort
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		peer, _ = netip.ParseAddrPort(info.Conn.RemoteAddr().String())
	}}
	request, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), method, address.String(), strings.NewReader(body))
	if err != nil {
		return Challenge{}, PublicZone, describeFailure(address.String(), err)
	}
	for name, value := range server.Headers {
		request.Header.Set(name, string(value))
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	response, err := guardedTransport{server: server}.RoundTrip(request)
	if err != nil {
		return Challenge{}, PublicZone, describeFailure(address.String(), &url.Error{Err: err})
	}
	response.Body.Close()
	zone := classifyAddress(peer.Addr())
	if zone == reservedZone || usesProxy(request) {
		zone = PublicZone
	}
	return ParseChallenge(response.Header.Values("WWW-Authenticate")), zone, nil
}

// readResourceMetadata sets the issuer, resource, scopes and zone from the server's protected resource metadata.
func (d *Discovery) readResourceMetadata(ctx context.Context, server *config.Server) error {
	address := server.URL.Parsed()
	address.User = nil
	if server.Transport == "" {
		address.Path = "/mcp" // the first path that endpoint discovery tries
	}
	challenge, zone, err := probeServer(ctx, server, address)
	if err != nil {
		return err
	}
	origin := address.Scheme + "://" + address.Host
	candidates := []string{
		origin + resourceMetadataPath + strings.TrimSuffix(address.EscapedPath(), "/"), origin + resourceMetadataPath,
	}
	if challenge.MetadataURL != "" {
		candidates = slices.Insert(candidates, 0, challenge.MetadataURL)
	}
	d.Zone, d.Scopes = zone, challenge.Scopes
	metadata, err := fetchFirstDocument[oauthex.ProtectedResourceMetadata](ctx, newHTTPClient(server, zone), candidates)
	if err != nil {
		return err
	}
	if metadata == nil { // in revision 2025-03-26, the server's origin is its issuer
		d.Issuer, d.Resource = origin, origin+address.EscapedPath()
		return nil
	}
	issuers, configured := metadata.AuthorizationServers, string(server.Credential.Issuer)
	switch {
	case !server.Credential.Has("resource") && !coversServer(metadata.Resource, server):
		return newError("the server's metadata names the resource %s, which does not match its url", quoteURL(metadata.Resource))
	case len(issuers) == 0:
		return newError("the server's metadata names no authorization server")
	case configured != "" && !slices.ContainsFunc(issuers, func(issuer string) bool { return isSameIssuer(issuer, configured) }):
		return newError("the server names the authorization server %s, which is not credential.issuer", quoteURL(issuers[0]))
	}
	d.Issuer, d.Resource = issuers[0], metadata.Resource
	if d.Scopes == nil {
		d.Scopes = MergeScopes(metadata.ScopesSupported)
	}
	return nil
}

// coversServer reports whether resource is the server's URL or a parent of it. If the URL is a base address, any
// path at its origin matches.
func coversServer(resource string, server *config.Server) bool {
	parsed := config.URL(resource).Parsed()
	isParent := strings.HasPrefix(server.URL.Parsed().Path+"/", strings.TrimSuffix(parsed.Path, "/")+"/")
	return hasOrigin(parsed, server.URL) && (isParent || server.Transport == "")
}

// isSameIssuer compares an issuer with a reference to it, in which providers differ by a final slash.
func isSameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

func (d *Discovery) readProviderMetadata(ctx context.Context, server *config.Server) error {
	issuer := config.URL(d.Issuer).Parsed()
	if err := checkURL(issuer, server.Credential); err != nil {
		return newError("the authorization server %s is refused, because %v", quoteURL(d.Issuer), err)
	}
	origin, path := issuer.Scheme+"://"+issuer.Host, strings.TrimSuffix(issuer.EscapedPath(), "/")
	candidates := slices.Compact([]string{
		origin + "/.well-known/oauth-authorization-server" + path,
		origin + "/.well-known/openid-configuration" + path,
		origin + path + "/.well-known/openid-configuration",
	})
	metadata, err := fetchFirstDocument[oauthex.AuthServerMeta](ctx, newHTTPClient(server, d.Zone), candidates)
	switch {
	case err != nil:
		return err
	case metadata == nil:
		return newError("%s publishes no authorization server metadata", quoteURL(d.Issuer))
	case !isSameIssuer(metadata.Issuer, d.Issuer):
		return newError("the metadata of %s names another issuer, %s", quoteURL(d.Issuer), quoteURL(metadata.Issuer))
	}
	// Some providers support PKCE without declaring it. An operator who names the issuer vouches for that.
	methods := metadata.CodeChallengeMethodsSupported
	if !slices.Contains(methods, "S256") && (len(methods) > 0 || server.Credential.Issuer == "") {
		return newError("%s does not declare PKCE with S256; if it supports that, set credential.issuer", quoteURL(d.Issuer))
	}
	for _, endpoint := range []string{metadata.AuthorizationEndpoint, metadata.TokenEndpoint} {
		if err := checkURL(config.URL(endpoint).Parsed(), server.Credential); err != nil {
			return newError("the endpoint %s of %s is refused, because %v", quoteURL(endpoint), quoteURL(d.Issuer), err)
		}
	}
	d.Metadata = *metadata
	return nil
}

// fetchFirstDocument returns the first JSON document at addresses. It returns nil and no error if each is absent.
func fetchFirstDocument[T any](ctx context.Context, client *http.Client, addresses []string) (*T, error) {
	var firstErr error
	for _, address := range addresses {
		document, err := fetchDocument[T](ctx, client, address)
		if document != nil {
			return document, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

func fetchDocument[T any](ctx context.Context, client *http.Client, address string) (*T, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, newError("the metadata address %s is not a URL", quoteURL(address))
	}
	request.Header.Set("Accept", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, describeFailure(address, err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status/100 == 4 && status != http.StatusTooManyRequests:
		return nil, nil
	case status != http.StatusOK:
		return nil, newError("%s answered with HTTP status %d", quoteURL(address), status)
	}
	document := new(T)
	if err := json.NewDecoder(io.LimitReader(response.Body, maxMetadataSize)).Decode(document); err != nil {
		return nil, describeFailure(address, err)
	}
	return document, nil
}
