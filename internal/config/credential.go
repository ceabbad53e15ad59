package config

import (
	"net/http"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Credential configures the source of the token that is sent to an upstream server.
type Credential struct {
	Pos
	Type   CredentialType `yaml:"type" doc:"Where the token comes from."`
	Header string         `yaml:"header" default:"Authorization" doc:"The header that the server reads it from. In Authorization it follows the word Bearer."`
	Env    string         `yaml:"env" doc:"For a server with a command: the environment variable that it reads the token from."`

	FromHeader string `yaml:"from-header" doc:"For user-token: the header in which each client sends its user's own token."`

	TokenURL     URL        `yaml:"token-url" doc:"The provider's token endpoint."`
	ClientID     string     `yaml:"client-id" doc:"The gateway's client ID at the provider. Without it, the type oauth registers a client."`
	ClientSecret Secret     `yaml:"client-secret" doc:"That client's secret."`
	Scopes       []string   `yaml:"scopes" doc:"The scopes to ask for."`
	Audience     string     `yaml:"audience" doc:"The audience to ask for."`
	Resource     string     `yaml:"resource" doc:"The RFC 8707 resource to ask for."`
	TLS          *ClientTLS `yaml:"tls" doc:"The TLS settings for connections to the token endpoint."`
	InsecureHTTP bool       `yaml:"insecure-http" doc:"Allows a token endpoint on another machine to use plain HTTP."`

	Issuer URL `yaml:"issuer" doc:"For oauth: the only authorization server that the server may name. It may have a private address."`
}

// CredentialType is a way to get a server's token.
type CredentialType string

// The types of credential.
const (
	ClientCredentials CredentialType = "client-credentials" // one token, the gateway's own
	TokenExchange     CredentialType = "token-exchange"     // RFC 8693
	OnBehalfOf        CredentialType = "on-behalf-of"       // Entra ID's kind of exchange
	UserToken         CredentialType = "user-token"         // sent by the client, in a header of its own
	OAuth             CredentialType = "oauth"              // each user's own grant, which the gateway stores
)

// Choices implements Enum.
func (CredentialType) Choices() []string {
	return []string{string(ClientCredentials), string(TokenExchange), string(OnBehalfOf), string(UserToken), string(OAuth)}
}

// IsPerUser reports whether each user has a token of their own. c may be nil.
func (c *Credential) IsPerUser() bool { return c != nil && c.Type != ClientCredentials }

// IsOAuth reports whether each user connects their own account. c may be nil.
func (c *Credential) IsOAuth() bool { return c != nil && c.Type == OAuth }

// Validate implements Validator.
func (c *Credential) Validate() error {
	switch {
	case c.Type == "":
		return c.Errorf("credential needs a type: %s", strings.Join(c.Type.Choices(), ", "))
	case !httpguts.ValidHeaderFieldName(c.Header):
		return c.At("header").Errorf("%q is not the name of a header", c.Header)
	}
	c.Header, c.FromHeader = http.CanonicalHeaderKey(c.Header), http.CanonicalHeaderKey(c.FromHeader)
	if c.Type == UserToken {
		return c.validateUserToken()
	}
	if c.Has("from-header") {
		return c.At("from-header").Errorf("from-header applies only to the type user-token; remove it")
	}
	if c.Type == OAuth {
		return c.validateOAuth()
	}
	if err := c.rejectKeys("issuer"); err != nil {
		return err
	}
	if c.TokenURL == "" || c.ClientID == "" {
		return c.Errorf("%s needs token-url and client-id", c.Type)
	}
	if c.Type == OnBehalfOf && len(c.Scopes) == 0 {
		return c.Errorf("on-behalf-of needs scopes, such as api://SERVER_APP_ID/.default")
	}
	return checkSecureTransport(c.At("token-url"), c.TokenURL, c.InsecureHTTP)
}

// reservedHeader matches the client headers that the gateway records or relays to every server, and Authorization,
// which carries the token for the gateway.
var reservedHeader = regexp.MustCompile(`^(Authorization|Cookie|Host|Origin|User-Agent|Traceparent|Tracestate|Baggage|Last-Event-Id|` +
	`X-Session-Id|X-User-Id|(Accept|Content|Mcp|X-Forwarded|X-Guardian)(-.*)?)$`)

func (c *Credential) validateUserToken() error {
	if !httpguts.ValidHeaderFieldName(c.FromHeader) || reservedHeader.MatchString(c.FromHeader) {
		return c.At("from-header").Errorf("user-token needs from-header to name a header with no other use, such as X-GitHub-Token")
	}
	return c.rejectKeys("token-url", "client-id", "client-secret", "scopes", "audience", "resource", "tls", "insecure-http", "issuer")
}

func (c *Credential) validateOAuth() error {
	if c.ClientSecret != "" && c.ClientID == "" {
		return c.At("client-secret").Errorf("client-secret needs client-id")
	}
	if c.Issuer != "" {
		if err := checkSecureTransport(c.At("issuer"), c.Issuer, c.InsecureHTTP); err != nil {
			return err
		}
	}
	return c.rejectKeys("token-url", "audience")
}

// rejectKeys returns an error if any of keys is present.
func (c *Credential) rejectKeys(keys ...string) error {
	for _, key := range keys {
		if c.Has(key) {
			return c.At(key).Errorf("%s does not apply to the type %s; remove it", key, c.Type)
		}
	}
	return nil
}

// validateCredentialTarget checks that the server's credential suits its transport.
func (s *Server) validateCredentialTarget() error {
	c := s.Credential
	if c == nil {
		return nil
	}
	if s.URL != "" {
		if c.Has("env") {
			return c.At("env").Errorf("env applies only to a server with a command; remove it")
		}
		if c.IsOAuth() {
			return checkSecureTransport(s.At("url"), s.URL, c.InsecureHTTP)
		}
		return nil
	}
	_, isDuplicate := s.Env[c.Env]
	switch {
	case !variableName.MatchString(c.Env):
		return c.At("env").Errorf("a server with a command needs credential.env to name an environment variable, such as GITHUB_TOKEN")
	case isDuplicate:
		return c.At("env").Errorf("both env and credential set %s; remove one", c.Env)
	case c.Has("header"):
		return c.At("header").Errorf("header applies only to a server with a url; remove it")
	case c.IsOAuth() && c.Issuer == "":
		return c.Errorf("oauth needs issuer for a server with a command, which has no metadata to discover it from")
	}
	return nil
}
