package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"mcp-guardian/internal/config"
)

// configPathFile, in a default data-dir, holds the path of the configuration file that last used it.
const configPathFile = "config-path"

// usesDefaultDataDir reports whether a configuration file's data-dir is derived from its listen address.
func usesDefaultDataDir(cfg *config.Config) bool {
	return cfg.File != config.CommandLine && !cfg.Has("data-dir")
}

// checkDefaultDataDir returns an error if a change of listen would replace the file's data-dir with a new, empty one.
func checkDefaultDataDir(cfg *config.Config) error {
	current := string(cfg.DataDir)
	if _, err := os.Stat(current); !usesDefaultDataDir(cfg) || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	configPath, err := filepath.Abs(cfg.File)
	if err != nil {
		return err
	}
	siblings, _ := os.ReadDir(filepath.Dir(current)) // absent before the first start
	for _, sibling := range siblings {
		previous := filepath.Join(filepath.Dir(current), sibling.Name())
		if recorded, _ := os.ReadFile(filepath.Join(previous, configPathFile)); string(recorded) == configPath {
			return cfg.At("listen").Errorf("listen has changed, and the default data-dir with it; to keep the audit log "+
				"and the key, set \"data-dir: %s\", or to start with empty ones, create %s", previous, current)
		}
	}
	return nil
}

// recordConfigPath writes configPathFile, which checkDefaultDataDir reads at a later start.
func recordConfigPath(cfg *config.Config) error {
	if !usesDefaultDataDir(cfg) {
		return nil
	}
	configPath, err := filepath.Abs(cfg.File)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(cfg.DataFile(configPathFile), []byte(configPath), 0o600)
}
