package store

import (
	"fmt"
	"os"
	"path/filepath"
)

// The log is in auditDir below the data-dir. Files other than segments are in StateDir below that.
const (
	auditDir = "audit"
	StateDir = "state"
)

// lockFile is the file in the data-dir that a running gateway locks.
const lockFile = "lock"

// ResolveLogDir returns the audit directory, given either that directory or the data-dir.
func ResolveLogDir(path string) string {
	if inner := filepath.Join(path, auditDir); IsDir(inner) {
		return inner
	}
	return path
}

// IsDir reports whether path is an existing directory.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ListFiles expands paths to record files, in order. Each path is a data-dir, its audit directory, or a file.
func ListFiles(paths ...string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			return nil, err
		} else if !IsDir(path) {
			files = append(files, path)
			continue
		}
		dir := ResolveLogDir(path)
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		before := len(files)
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".jsonl" {
				files = append(files, filepath.Join(dir, entry.Name()))
			}
		}
		if len(files) == before && !IsDir(filepath.Join(dir, StateDir)) {
			return nil, fmt.Errorf("there is no audit log in %s", path)
		}
	}
	return files, nil
}
