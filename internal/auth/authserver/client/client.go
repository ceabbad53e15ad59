// Package client resolves the client_id of an MCP client to its metadata. A client is configured by the operator,
// registered dynamically (RFC 7591), or described by a Client ID Metadata Document.
package client

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"unicode/utf8"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/visible"
)

// Limits of the metadata that a client supplies.
const (
	maxNameLength    = 100 // in characters
	maxRedirectCount = 20
)

// Source is the origin of a client's metadata.
type Source int

// The sources, in descending order of trust.
const (
	Configured Source = iota + 1
	Document
	Dynamic
)

// A Client is the validated metadata of an OAuth client.
type Client struct {
	// ID is input.client and the audit record's clientId. It equals the client_id, except that a dynamic
	// client has a digest of it.
	ID           string
	Name         string // with invisible characters escaped
	Source       Source
	RedirectURIs []string

	secretHash []byte // SHA-256; nil for a public client
}

// CheckSecret reports whether secret authenticates c. A public client needs none.
func (c *Client) CheckSecret(secret string) bool {
	return c.secretHash == nil || subtle.ConstantTimeCompare(hashSecret(secret), c.secretHash) == 1
}

func hashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

var (
	// ErrUnavailable is wrapped by the errors of ResolveClient after which a retry may succeed.
	ErrUnavailable = errors.New("the client's metadata document cannot be fetched")
	// ErrRedirectURI is wrapped by the errors about redirect_uris.
	ErrRedirectURI = errors.New("invalid redirect URI")

	errUnknownClient = errors.New("client_id is not registered at this gateway")
)

// A Registry resolves and registers clients. It stores nothing but a bounded cache of metadata documents.
type Registry struct {
	settings   *config.AuthorizationServer
	configured map[string]*Client
	documents  *documentFetcher // nil if metadata documents are disabled
}

// NewRegistry returns the registry for settings.
func NewRegistry(settings *config.AuthorizationServer, log *slog.Logger) (*Registry, error) {
	r := &Registry{settings: settings, configured: map[string]*Client{}}
	for _, entry := range settings.Clients {
		c := &Client{
			ID: entry.ClientID, Name: formatName(entry.Name, entry.ClientID),
			Source: Configured, RedirectURIs: entry.RedirectURIs,
		}
		if entry.ClientSecret != "" {
			c.secretHash = hashSecret(string(entry.ClientSecret))
		}
		r.configured[c.ID] = c
	}
	var err error
	if settings.MetadataDocuments.Enabled {
		r.documents, err = newDocumentFetcher(&settings.MetadataDocuments, settings.RedirectSchemes, log)
	}
	return r, err
}

// ResolveClient returns the client with the given client_id. Its errors are safe to show to the caller.
// isSignedIn means that the caller holds a code or token of this client, and exempts it from the fetch rate limit.
func (r *Registry) ResolveClient(ctx context.Context, clientID string, isSignedIn bool) (*Client, error) {
	switch configured := r.configured[clientID]; {
	case configured != nil:
		return configured, nil
	case r.settings.DynamicRegistration && strings.HasPrefix(clientID, dynamicIDPrefix):
		return decodeDynamicClient(clientID, r.settings.RedirectSchemes)
	case r.documents != nil && strings.HasPrefix(clientID, "https://"):
		return r.documents.resolveClient(ctx, clientID, isSignedIn)
	}
	return nil, errUnknownClient
}

// Metadata holds the fields of RFC 7591, section 2, that the gateway reads.
type Metadata struct {
	ClientID      string   `json:"client_id"`
	Name          string   `json:"client_name,omitempty"`
	RedirectURIs  []string `json:"redirect_uris"`
	AuthMethod    string   `json:"token_endpoint_auth_method"`
	GrantTypes    []string `json:"grant_types"`
	ResponseTypes []string `json:"response_types"`
}

// selectRedirectURIs validates m and returns its redirect URIs that schemes allows. One is enough, because editors
// register a private scheme together with a loopback URI.
func (m *Metadata) selectRedirectURIs(schemes []string) ([]string, error) {
	switch {
	case len(m.GrantTypes) > 0 && !slices.Contains(m.GrantTypes, "authorization_code"):
		return nil, errors.New("grant_types must include authorization_code")
	case len(m.ResponseTypes) > 0 && !slices.Contains(m.ResponseTypes, "code"):
		return nil, errors.New("response_types must include code")
	case len(m.RedirectURIs) == 0 || len(m.RedirectURIs) > maxRedirectCount:
		return nil, fmt.Errorf("%w: redirect_uris must have 1 to %d items", ErrRedirectURI, maxRedirectCount)
	}
	var allowed []string
	var lastErr error
	for _, uri := range m.RedirectURIs {
		if lastErr = config.CheckRedirectURI(uri, schemes); lastErr == nil {
			allowed = append(allowed, uri)
		}
	}
	if len(allowed) == 0 {
		return nil, fmt.Errorf("%w: %w", ErrRedirectURI, lastErr)
	}
	return allowed, nil
}

// formatName returns name, or fallback if it is blank, with invisible characters escaped and at most maxNameLength
// characters.
func formatName(name, fallback string) string {
	if name = strings.TrimSpace(name); name == "" {
		name = fallback
	}
	name = visible.EscapeText(name)
	if utf8.RuneCountInString(name) > maxNameLength {
		return string([]rune(name)[:maxNameLength-1]) + "…"
	}
	return name
}
