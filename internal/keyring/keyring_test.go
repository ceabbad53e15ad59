package keyring

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
)

func TestKeyFileIsCreatedOnlyOnRequestAndFollowsConfiguredKeys(t *testing.T) {
	configuredKey := strings.Repeat("k", seal.MinKeyLength)
	withoutKeys := &config.Config{DataDir: config.Path(t.TempDir())}
	withKeys := &config.Config{DataDir: withoutKeys.DataDir, Keys: []config.Secret{config.Secret(configuredKey)}}

	keys, err := LoadOrCreate(withKeys)
	if err != nil || !slices.Equal(keys, seal.Keys{configuredKey}) {
		t.Fatalf("LoadOrCreate with a configured key returned %d keys and %v", len(keys), err)
	}
	_, err = Load(withoutKeys)
	if !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Load without a key file returned %v, expected fs.ErrNotExist", err)
	}
	created, err := LoadOrCreate(withoutKeys)
	if err != nil || len(created) != 1 {
		t.Fatalf("LoadOrCreate returned %d keys and %v", len(created), err)
	}
	keys, err = Load(withKeys)
	if err != nil || !slices.Equal(keys, seal.Keys{configuredKey, created[0]}) {
		t.Errorf("Load returned %d keys and %v, expected the configured key and then the file's key", len(keys), err)
	}
}
