// Package keyring loads the gateway's secret keys from the configuration and the data-dir.
package keyring

import (
	"crypto/rand"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
)

// Load returns the configured keys, followed by the key in the data-dir, so that values sealed or signed with
// the latter stay valid after keys are configured. The key file is required only if no key is configured.
func Load(cfg *config.Config) (seal.Keys, error) {
	var keys seal.Keys
	for index, key := range cfg.Keys {
		if seal.IsZeroed(string(key)) {
			return nil, cfg.At("keys").Errorf("key %d under keys is zeroed; restore it from its source", index+1)
		}
		keys = append(keys, string(key))
	}
	fileKey, err := seal.Load(cfg.DataFile(config.KeyFile))
	if err == nil {
		return append(keys, fileKey), nil
	}
	if len(keys) > 0 {
		return keys, nil
	}
	return nil, err
}

// LoadOrCreate is Load, except that it first creates a missing key file if no key is configured.
func LoadOrCreate(cfg *config.Config) (seal.Keys, error) {
	if len(cfg.Keys) > 0 {
		return Load(cfg)
	}
	fileKey, err := seal.LoadOrCreate(cfg.DataFile(config.KeyFile))
	if err != nil {
		return nil, err
	}
	return seal.Keys{fileKey}, nil
}

// NewEphemeral returns a random key that is not stored. It cannot open values that a gateway sealed.
func NewEphemeral() seal.Keys { return seal.Keys{rand.Text() + rand.Text()} }
