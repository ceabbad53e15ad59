package oauthclient

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"mcp-guardian/internal/config"
)

// The token endpoint authentication methods of RFC 7591.
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
)

// A ClientSource says how the gateway became a client of a provider.
type ClientSource string

// The sources of a client.
const (
	Configured       ClientSource = "configured"
	MetadataDocument ClientSource = "metadata-document"
	Dynamic          ClientSource = "dynamic"
)

// A Client is the gateway's registration with a provider.
type Client struct {
	Source     ClientSource `json:"source"`
	ID         string       `json:"id"`
	Secret     string       `json:"secret,omitempty"` // of a Dynamic client; a Configured one uses the active setting
	AuthMethod string       `json:"authMethod"`
	ExpiresAt  time.Time    `json:"expiresAt,omitzero"` // of Secret
}

// A ClientDocument is the gateway's client metadata, for RFC 7591 and for a Client ID Metadata Document.
type ClientDocument struct {
	ClientID        string   `json:"client_id"`
	Name            string   `json:"client_name"`
	RedirectURIs    []string `json:"redirect_uris"`
	GrantTypes      []string `json:"grant_types"`
	ResponseTypes   []string `json:"response_types"`
	AuthMethod      string   `json:"token_endpoint_auth_method"`
	ApplicationType string   `json:"application_type"`
}

// NewClientDocument returns the document that is served at documentURL.
func NewClientDocument(documentURL, redirectURL string) *ClientDocument {
	applicationType := "web"
	if config.IsLoopbackHost(config.URL(redirectURL).Parsed().Host) {
		applicationType = "native" // OpenID providers allow a loopback redirect only for this type
	}
	return &ClientDocument{
		ClientID: documentURL, Name: "MCP Guardian", RedirectURIs: []string{redirectURL},
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		AuthMethod: authNone, ApplicationType: applicationType,
	}
}

// SelectClient returns the client for settings. For the source Dynamic it has no ID until RegisterClient.
// A metadata document takes precedence only if the provider is likely to reach documentURL.
func (d *Discovery) SelectClient(ctx context.Context, settings *config.Credential, documentURL string) (Client, error) {
	canRegister := d.Metadata.RegistrationEndpoint != ""
	switch {
	case settings.ClientID != "":
		return Client{Source: Configured, ID: settings.ClientID, AuthMethod: d.selectSecretMethod()}, nil
	case d.Metadata.ClientIDMetadataDocumentSupported && (!canRegister || isPublicURL(ctx, config.URL(documentURL))):
		return Client{Source: MetadataDocument, ID: documentURL, AuthMethod: authNone}, nil
	case canRegister:
		return Client{Source: Dynamic}, nil
	}
	return Client{}, newError("%s does not let clients register; create one there, and set credential.client-id", quoteURL(d.Issuer))
}

func (d *Discovery) selectSecretMethod() string {
	methods := d.Metadata.TokenEndpointAuthMethodsSupported
	if slices.Contains(methods, authPost) && !slices.Contains(methods, authBasic) {
		return authPost
	}
	return authBasic
}

// RegisterClient registers document with the provider (RFC 7591).
func (d *Discovery) RegisterClient(ctx context.Context, server *config.Server, document *ClientDocument) (Client, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	method, methods := d.selectSecretMethod(), d.Metadata.TokenEndpointAuthMethodsSupported
	if len(methods) > 0 && !slices.Contains(methods, method) {
		method = authNone
	}
	endpoint := d.Metadata.RegistrationEndpoint
	response, err := oauthex.RegisterClient(ctx, endpoint, &oauthex.ClientRegistrationMetadata{
		ClientName: document.Name, RedirectURIs: document.RedirectURIs, GrantTypes: document.GrantTypes,
		ResponseTypes: document.ResponseTypes, TokenEndpointAuthMethod: method, ApplicationType: document.ApplicationType,
	}, newHTTPClient(server, d.Zone))
	if refusal, ok := errors.AsType[*oauthex.ClientRegistrationError](err); ok {
		return Client{}, newError("%s refused the gateway's registration (%s); create a client there, and set credential.client-id",
			quoteURL(endpoint), cmp.Or(SanitizeErrorCode(refusal.ErrorCode), "no error code"))
	} else if err != nil {
		return Client{}, describeFailure(endpoint, err)
	}
	client := Client{
		Source: Dynamic, ID: response.ClientID, Secret: response.ClientSecret,
		AuthMethod: cmp.Or(response.TokenEndpointAuthMethod, method),
	}
	if response.ClientSecretExpiresAt.Unix() > 0 {
		client.ExpiresAt = response.ClientSecretExpiresAt
	}
	return client, nil
}
