package bundle

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
	"github.com/open-policy-agent/opa/v1/util"

	"mcp-guardian/internal/config"
)

// LoadCachedBundle returns the result of compile for the cached archive of a remote bundle. If there is no cached archive,
// or compile rejects it (for example after a key rotation), it downloads the archive and caches it once compile
// has accepted it.
func LoadCachedBundle[T any](ctx context.Context, cfg *config.Config, compile func(archive []byte) (*T, error)) (*T, error) {
	var cacheErr error
	cached, err := os.ReadFile(getCachePath(cfg))
	if err == nil {
		compiled, err := compile(cached)
		if err == nil {
			return compiled, nil
		}
		cacheErr = err
	}
	archive, _, err := downloadArchive(ctx, cfg, "")
	if err != nil {
		return nil, errors.Join(cacheErr, err)
	}
	compiled, err := compile(archive)
	if err != nil {
		return nil, err
	}
	if err := writeCache(cfg, archive); err != nil {
		return nil, err
	}
	return compiled, nil
}

// getCachePath returns the file that stores the last valid archive of policy.bundle.url, byte for byte.
// Its name is a digest of the JSON-encoded URL.
func getCachePath(cfg *config.Config) string {
	digest := sha256.Sum256(util.MustMarshalJSON(cfg.Policy.Bundle.URL))
	return filepath.Join(string(cfg.DataDir), "bundles", hex.EncodeToString(digest[:8])+".tar.gz")
}

func writeCache(cfg *config.Config, archive []byte) error {
	path := getCachePath(cfg)
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = atomicwriter.WriteFile(path, archive, 0o600)
	}
	if err != nil {
		return cfg.Policy.Bundle.Errorf("the bundle cannot be cached in data-dir: %v", err)
	}
	return nil
}
