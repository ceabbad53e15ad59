package client

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

const (
	dynamicIDPrefix = "dynamic."
	// maxDynamicIDSize keeps an authorization URL within the 8 KiB that proxies commonly accept.
	maxDynamicIDSize = 3 << 10
	digestSize       = 16 // bytes of the digest in a dynamic client's ID
	unnamedClient    = "Unnamed client"
)

// A dynamicID is the content of a dynamic client's client_id. Because the id is the registration, registering
// stores nothing, and a client outlives a restart, a key rotation and the loss of the store.
//
// It needs no signature: anybody may register any metadata, an altered id is a different client, and the
// content is validated at each use.
type dynamicID struct {
	Nonce        string   `json:"i"`
	Name         string   `json:"n,omitempty"`
	RedirectURIs []string `json:"r"`
	SecretHash   []byte   `json:"s,omitempty"` // of a random secret, so it cannot be inverted
}

// A Registration is the response of RFC 7591, section 3.2.1.
type Registration struct {
	Metadata
	IssuedAt        int64  `json:"client_id_issued_at"`
	Secret          string `json:"client_secret,omitempty"`
	SecretExpiresAt *int64 `json:"client_secret_expires_at,omitempty"` // 0 means never
}

// RegisterClient validates requested and returns the registration of a new client.
func (r *Registry) RegisterClient(requested *Metadata) (*Registration, error) {
	redirectURIs, err := requested.selectRedirectURIs(r.settings.RedirectSchemes)
	if err != nil {
		return nil, err
	}
	registration := &Registration{
		IssuedAt: time.Now().Unix(),
		Name:     formatName(requested.Name, unnamedClient), RedirectURIs: redirectURIs, AuthMethod: requested.AuthMethod,
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
	}
	id := dynamicID{Nonce: rand.Text(), Name: registration.Name, RedirectURIs: redirectURIs}
	switch requested.AuthMethod {
	case "client_secret_basic", "client_secret_post":
		registration.Secret, registration.SecretExpiresAt = rand.Text()+rand.Text(), new(int64)
		id.SecretHash = hashSecret(registration.Secret)
	default: // RFC 7591 lets the server replace a requested value
		registration.AuthMethod = "none"
	}
	encoded, _ := json.Marshal(id) // strings and bytes always encode
	registration.ClientID = dynamicIDPrefix + base64.RawURLEncoding.EncodeToString(encoded)
	if len(registration.ClientID) > maxDynamicIDSize {
		return nil, fmt.Errorf("client_name and redirect_uris exceed %d bytes when encoded", maxDynamicIDSize)
	}
	return registration, nil
}

func decodeDynamicClient(clientID string, schemes []string) (*Client, error) {
	if len(clientID) > maxDynamicIDSize {
		return nil, errUnknownClient
	}
	var id dynamicID
	encoded, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(clientID, dynamicIDPrefix))
	if err != nil || json.Unmarshal(encoded, &id) != nil {
		return nil, errUnknownClient
	}
	metadata := Metadata{RedirectURIs: id.RedirectURIs}
	redirectURIs, err := metadata.selectRedirectURIs(schemes)
	if err != nil {
		return nil, err
	}
	return &Client{
		ID:   fmt.Sprintf("%s%x", dynamicIDPrefix, hashSecret(clientID)[:digestSize]),
		Name: formatName(id.Name, unnamedClient), Source: Dynamic, RedirectURIs: redirectURIs, secretHash: id.SecretHash,
	}, nil
}
