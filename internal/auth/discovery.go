package auth

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"mcp-guardian/internal/auth/idp"
	"mcp-guardian/internal/config"
)

// Limits on an identity provider's documents and keys.
const (
	maxDocumentSize = 1 << 20
	maxKeys         = 100
	minRSABits      = 2048
)

// A discoveryDocument holds the fields of the OpenID provider metadata that the gateway uses.
type discoveryDocument struct {
	LoginMetadata
	Issuer                   string     `json:"issuer"`
	JWKSURL                  config.URL `json:"jwks_uri"`
	RegistrationURL          string     `json:"registration_endpoint"`
	SupportsMetadataDocument bool       `json:"client_id_metadata_document_supported"`
	PKCEMethods              []string   `json:"code_challenge_methods_supported"`
}

// A fetchResult holds the documents fetched from an issuer.
type fetchResult struct {
	discovery *discoveryDocument // nil where jwks-url is configured
	keys      []jose.JSONWebKey
	hasKeySet bool // a key set was received; it replaces the previous keys even if it is empty
}

func fetchKeys(ctx context.Context, client *http.Client, settings *config.OIDC) (result fetchResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, idp.RequestTimeout)
	defer cancel()
	address := settings.JWKSURL
	if address == "" {
		if result.discovery, err = fetchDiscoveryDocument(ctx, client, string(settings.Issuer)); err != nil {
			return result, err
		}
		address = result.discovery.JWKSURL
	}
	// Keys are decoded individually, so that an unsupported key does not invalidate the set.
	var document struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := getJSON(ctx, client, address, "", &document); err != nil {
		return result, err
	}
	if document.Keys == nil || len(document.Keys) > maxKeys {
		return result, fmt.Errorf("%s is not a key set of at most %d keys", address.Redacted(), maxKeys)
	}
	result.hasKeySet = true
	for _, raw := range document.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && isSigningKey(key) {
			result.keys = append(result.keys, key)
		}
	}
	if len(result.keys) == 0 {
		return result, fmt.Errorf("%s has no public signing key that is RSA of %d bits or more, EC or Ed25519",
			address.Redacted(), minRSABits)
	}
	return result, nil
}

func isSigningKey(key jose.JSONWebKey) bool {
	if public, ok := key.Key.(*rsa.PublicKey); ok && public.N.BitLen() < minRSABits {
		return false
	}
	return key.IsPublic() && key.Valid() && (key.Use == "" || key.Use == "sig")
}

func fetchDiscoveryDocument(ctx context.Context, client *http.Client, issuer string) (*discoveryDocument, error) {
	address := config.URL(strings.TrimSuffix(issuer, "/") + "/.well-known/openid-configuration")
	var d discoveryDocument
	switch err := getJSON(ctx, client, address, "", &d); {
	case err != nil:
		return nil, err
	case d.Issuer != issuer:
		return nil, fmt.Errorf("the discovery document has the issuer %q; set issuer to exactly that value", d.Issuer)
	case d.JWKSURL == "":
		return nil, fmt.Errorf("%s has no jwks_uri; set jwks-url", address)
	}
	return &d, nil
}

// getJSON fetches address into document. It sends accessToken unless that is "".
func getJSON[T any](ctx context.Context, client *http.Client, address config.URL, accessToken string, document *T) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(address), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Cache-Control", "no-cache")
	if accessToken != "" {
		request.Header.Set("Authorization", "Bearer "+accessToken)
	}
	response, err := client.Do(request)
	if err != nil {
		return idp.WrapRequestError(address, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentSize+1))
	switch {
	case err != nil:
		return idp.WrapRequestError(address, err)
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answers with HTTP %d", address.Redacted(), response.StatusCode)
	case len(body) > maxDocumentSize:
		return fmt.Errorf("%s answers with more than %v", address.Redacted(), config.Size(maxDocumentSize))
	case json.Unmarshal(body, document) != nil:
		return fmt.Errorf("%s does not answer with the expected JSON", address.Redacted())
	}
	return nil
}

// An IssuerReport is the result of CheckIssuer.
type IssuerReport struct {
	Keys  int
	Notes []string // provider settings that may prevent automatic client login
}

// CheckIssuer fetches an issuer's keys and, with client-id, its sign-in endpoints, as the gateway would.
func CheckIssuer(ctx context.Context, settings *config.OIDC) (IssuerReport, error) {
	client, err := idp.NewClient(settings.TLS, settings.InsecureHTTP)
	if err != nil {
		return IssuerReport{}, err
	}
	defer client.CloseIdleConnections()
	result, err := fetchKeys(ctx, client, settings)
	if err == nil && settings.ClientID != "" {
		_, err = fetchLoginMetadata(ctx, client, settings)
	}
	report := IssuerReport{Keys: len(result.keys)}
	if d := result.discovery; d != nil {
		if d.RegistrationURL == "" && !d.SupportsMetadataDocument {
			report.Notes = append(report.Notes, "clients cannot register themselves here, "+
				"so enable auth.authorization-server or give each a registered client ID")
		}
		if !slices.Contains(d.PKCEMethods, "S256") {
			report.Notes = append(report.Notes, "it does not advertise PKCE with S256, and some MCP clients will not sign in without that")
		}
	}
	return report, err
}
