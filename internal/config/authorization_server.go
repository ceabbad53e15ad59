package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	maxRedirectURISize     = 512
	maxAccessTokenLifetime = 24 * time.Hour
)

// AuthorizationServer configures the gateway's own OAuth authorization server for MCP clients.
type AuthorizationServer struct {
	Pos
	Enabled              bool           `yaml:"enabled" doc:"MCP clients register and sign in at the gateway, which sends the user to the first issuer."`
	Clients              []*OAuthClient `yaml:"clients" doc:"Clients that do not register themselves."`
	DynamicRegistration  bool           `yaml:"dynamic-registration" default:"true" doc:"Lets clients register themselves (RFC 7591)."`
	RedirectSchemes      []string       `yaml:"redirect-schemes" doc:"The private URI schemes, such as cursor, that a redirect URI may use."`
	AccessTokenLifetime  time.Duration  `yaml:"access-token-lifetime" default:"15m" doc:"The lifetime of an access token, and so how long a removed role can still work."`
	RefreshTokenLifetime time.Duration  `yaml:"refresh-token-lifetime" default:"720h" doc:"The time after which a client signs in again."`

	MetadataDocuments MetadataDocuments `yaml:"metadata-documents" doc:"Clients whose ID is the URL of a Client ID Metadata Document."`
}

// MetadataDocuments configures the fetch of Client ID Metadata Documents.
type MetadataDocuments struct {
	Pos
	Enabled         bool       `yaml:"enabled" default:"true" doc:"Fetches the document of such a client. The connection is direct, without a proxy."`
	Hosts           []string   `yaml:"hosts" doc:"The only host names from which documents are fetched. By default, any."`
	PrivateNetworks []Network  `yaml:"private-networks" doc:"Non-public addresses or ranges from which documents may be fetched."`
	TLS             *ClientTLS `yaml:"tls" doc:"The TLS settings for these fetches."`
}

// Validate implements Validator.
func (d *MetadataDocuments) Validate() error {
	isInvalid := func(host string) bool { return host == "" || strings.ContainsAny(host, "/*@ ") }
	if d.Has("hosts") && len(d.Hosts) == 0 || slices.ContainsFunc(d.Hosts, isInvalid) {
		return d.At("hosts").Errorf("hosts must list full host names, such as app.example.com")
	}
	return nil
}

// An OAuthClient is a configured client of the authorization server.
type OAuthClient struct {
	Pos
	ClientID     string   `yaml:"client-id" doc:"The client's ID."`
	Name         string   `yaml:"name" doc:"The name on the consent page. By default, the ID."`
	ClientSecret Secret   `yaml:"client-secret" doc:"The client's secret, unless it is a public one."`
	RedirectURIs []string `yaml:"redirect-uris" doc:"The client's redirect URIs. One on loopback matches any port."`
}

// CrossCheck implements CrossChecker.
func (s *AuthorizationServer) CrossCheck(c *Config) error {
	if s.Enabled && c.Auth.GetLoginIssuer() == nil {
		return s.At("enabled").Errorf("the authorization server signs users in at the issuer; set auth.oidc.client-id")
	}
	return nil
}

// privateScheme matches a URI scheme of RFC 3986 in lower case.
var privateScheme = regexp.MustCompile(`^[a-z][a-z0-9+.-]*$`)

// Validate implements Validator.
func (s *AuthorizationServer) Validate() error {
	if s.AccessTokenLifetime < time.Second || s.AccessTokenLifetime > maxAccessTokenLifetime {
		return s.At("access-token-lifetime").Errorf("access-token-lifetime must lie between 1s and %v", maxAccessTokenLifetime)
	}
	if s.RefreshTokenLifetime < s.AccessTokenLifetime {
		return s.At("refresh-token-lifetime").Errorf(
			"refresh-token-lifetime must be at least access-token-lifetime, which is %v", s.AccessTokenLifetime)
	}
	browserSchemes := []string{"about", "blob", "data", "file", "ftp", "http", "https", "javascript", "vbscript", "ws", "wss"}
	for i, scheme := range s.RedirectSchemes {
		s.RedirectSchemes[i] = strings.ToLower(scheme)
		if !privateScheme.MatchString(s.RedirectSchemes[i]) || slices.Contains(browserSchemes, s.RedirectSchemes[i]) {
			return s.At("redirect-schemes").Errorf("%q is not an application's private scheme; write one such as cursor", scheme)
		}
	}
	for i, c := range s.Clients {
		if slices.ContainsFunc(s.Clients[:i], func(earlier *OAuthClient) bool { return earlier.ClientID == c.ClientID }) {
			return c.At("client-id").Errorf("the client %q is listed twice", c.ClientID)
		}
		for _, uri := range c.RedirectURIs {
			if err := CheckRedirectURI(uri, s.RedirectSchemes); err != nil {
				return c.At("redirect-uris").Errorf("%q is not usable: %v", uri, err)
			}
		}
	}
	return nil
}

// Validate implements Validator.
func (c *OAuthClient) Validate() error {
	switch {
	case c.ClientID == "":
		return c.At("client-id").Errorf("a client needs client-id")
	case c.Has("client-secret") && c.ClientSecret == "":
		return c.At("client-secret").Errorf("client-secret is empty; set it, or remove it for a public client")
	case len(c.RedirectURIs) == 0:
		return c.At("redirect-uris").Errorf("a client needs redirect-uris, such as [http://127.0.0.1/callback]")
	}
	return nil
}

// CheckRedirectURI returns an error unless uri uses HTTPS, HTTP on a loopback host, or one of privateSchemes.
func CheckRedirectURI(uri string, privateSchemes []string) error {
	parsed, err := url.Parse(uri)
	switch {
	case len(uri) > maxRedirectURISize:
		return fmt.Errorf("a redirect URI has at most %d bytes", maxRedirectURISize)
	case err != nil || parsed.Scheme == "" || !IsURIText(uri):
		return errors.New("a redirect URI must be an absolute URI in ASCII")
	case parsed.User != nil || strings.Contains(uri, "#"):
		return errors.New("a redirect URI must not have a user name or a fragment")
	case parsed.Scheme == "https" && parsed.Hostname() != "", parsed.Scheme == "http" && IsLoopbackHost(parsed.Host):
	case parsed.Scheme == "https" || parsed.Scheme == "http":
		return errors.New("a redirect URI needs https:// and a host, or http:// and a loopback host")
	case !slices.Contains(privateSchemes, parsed.Scheme):
		return fmt.Errorf("the scheme %s is not in auth.authorization-server.redirect-schemes", parsed.Scheme)
	}
	return nil
}

// IsURIText reports whether uri has only the characters of RFC 3986, and none percent-encoded in its host.
// Browsers and net/url read other text differently, so a page could name one host and redirect to another.
func IsURIText(uri string) bool {
	isInvalid := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("\"<>\\^`{|}", r) }
	parsed, err := url.Parse(uri)
	return err == nil && !strings.ContainsFunc(uri, isInvalid) &&
		!strings.ContainsFunc(parsed.Host, isInvalid) && !strings.Contains(parsed.Host, "%")
}
