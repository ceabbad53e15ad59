package config

import (
	"os"
	"path/filepath"
	"strings"
)

// CrossCheck rejects a command with a directory argument that overlaps the data-dir or a watched path. A stdio
// server has the gateway's file permissions, so a caller could read the keys or modify the policy through it.
func (s *Server) CrossCheck(c *Config) error {
	if !s.Enabled || s.User != "" || len(s.Command) == 0 {
		return nil
	}
	dataDir := resolveSymlinks(string(c.DataDir))
	for _, argument := range s.Command[1:] {
		_, value, _ := strings.Cut(argument, "=")
		for _, name := range []string{argument, value} {
			directory, ok := s.resolveDirectoryArgument(name)
			if !ok {
				continue
			}
			if isInsideDirectory(directory, dataDir) || isInsideDirectory(dataDir, directory) {
				return s.newExposureError(argument, "the data-dir", dataDir)
			}
			for _, file := range c.WatchedPaths() {
				// For a symlink, both its own path and its target are checked.
				linkPath := filepath.Join(resolveSymlinks(filepath.Dir(file)), filepath.Base(file))
				if _, err := os.Stat(file); err == nil && (isInsideDirectory(linkPath, directory) || isInsideDirectory(resolveSymlinks(file), directory) || isInsideDirectory(directory, resolveSymlinks(file))) {
					return s.newExposureError(argument, "the gateway's configuration or policy", file)
				}
			}
		}
	}
	return nil
}

func (s *Server) newExposureError(argument, description, path string) error {
	return s.At("command").Errorf("the argument %q would let callers reach %s (%s); "+
		"keep the two apart, or run the server as another account with \"user\"", argument, description, path)
}

// resolveDirectoryArgument resolves argument as a path, and reports whether it is an existing directory.
func (s *Server) resolveDirectoryArgument(argument string) (string, bool) {
	path := strings.TrimPrefix(argument, "file://")
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		home, _ := os.UserHomeDir()
		path = home + rest
	}
	if path != "" && !filepath.IsAbs(path) {
		path = filepath.Join(string(s.Dir), path)
	}
	info, err := os.Stat(path)
	return resolveSymlinks(path), err == nil && info.IsDir()
}

// resolveSymlinks returns the absolute path with symlinks resolved. Its last elements need not exist.
func resolveSymlinks(path string) string {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	} else if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolveSymlinks(parent), filepath.Base(path))
	}
	return path
}

func isInsideDirectory(path, directory string) bool {
	rel, err := filepath.Rel(directory, path)
	return err == nil && filepath.IsLocal(rel)
}
