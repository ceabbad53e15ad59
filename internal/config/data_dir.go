package config

import "path/filepath"

// AdminTokenFile is the file in the data-dir that holds the admin listener's credential.
const AdminTokenFile = "admin-token"

// KeyFile is the file in the data-dir that holds the key that is used when no keys are configured.
const KeyFile = "key"

// DataFile returns the path of a file or directory in the data-dir.
func (c *Config) DataFile(name string) string { return filepath.Join(string(c.DataDir), name) }
