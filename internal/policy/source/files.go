package source

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/config"
)

// IsCaseFile reports whether a file's name marks it as YAML test cases.
func IsCaseFile(path string) bool {
	return strings.HasSuffix(path, "_test.yaml") || strings.HasSuffix(path, "_test.yml")
}

// addPaths loads policy.paths as "opa test" does: a data file is mounted at the path of its directory.
func (s *CompiledPolicy) addPaths() error {
	w := pathLoader{CompiledPolicy: s, seen: map[string]bool{}}
	for _, excluded := range []string{s.cfg.File, string(s.cfg.DataDir)} {
		if path, err := resolvePath(excluded); err == nil {
			w.seen[path] = true // skipped if it is inside a policy directory
		}
	}
	for _, path := range s.cfg.Policy.Paths {
		if err := w.loadPath(string(path), nil, true); err != nil {
			if _, ok := errors.AsType[*config.Error](err); !ok {
				err = s.cfg.Policy.At("paths").Errorf("%v", err)
			}
			return err
		}
	}
	return nil
}

type pathLoader struct {
	*CompiledPolicy
	seen map[string]bool
}

func resolvePath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// loadPath loads the file or directory at path, and mounts its data at mount. isRoot is true for an entry of
// policy.paths. It follows symbolic links and skips hidden names, because the files of a Kubernetes ConfigMap are
// links into a hidden directory.
func (w *pathLoader) loadPath(path string, mount []string, isRoot bool) error {
	target, err := resolvePath(path)
	if err != nil || w.seen[target] {
		return err
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		known, err := w.loadFile(path, mount)
		w.seen[target] = known
		if isRoot && !known {
			return errors.New(path + " is not a directory or a .rego, .json or .yaml file")
		}
		return err
	}
	w.seen[target] = true
	if !isRoot {
		mount = append(slices.Clip(mount), filepath.Base(path))
	}
	modules := len(w.Modules)
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err == nil && !strings.HasPrefix(entry.Name(), ".") {
			err = w.loadPath(filepath.Join(path, entry.Name()), mount, false)
		}
	}
	if err == nil && isRoot && len(w.Modules) == modules && !slices.ContainsFunc(entries, isDataFile) {
		w.addWarning(w.cfg.Policy.At("paths"), "%s contains no Rego and no data", shortenPath(path))
	}
	return err
}

var dataExtensions = []string{".json", ".yaml", ".yml"}

func isDataFile(entry os.DirEntry) bool {
	return slices.Contains(dataExtensions, strings.ToLower(filepath.Ext(entry.Name())))
}

func (w *pathLoader) loadFile(path string, mount []string) (known bool, err error) {
	extension := strings.ToLower(filepath.Ext(path))
	if extension != ".rego" && !slices.Contains(dataExtensions, extension) {
		return false, nil
	}
	path = shortenPath(path)
	if IsCaseFile(path) {
		w.Cases = append(w.Cases, path)
		return true, nil
	}
	text, err := os.ReadFile(path)
	switch {
	case err != nil:
		return true, err
	case extension == ".rego":
		return true, w.addModule(path, string(text), ast.RegoV1)
	}
	value, err := readData(path, bytes.TrimPrefix(text, []byte("\uFEFF")), extension == ".json")
	if err != nil || value == nil { // value is nil for a file with only comments
		return true, err
	}
	return true, w.addData(config.Pos{File: path, Line: 1}, mount, value)
}

// shortenPath returns path relative to the working directory if it is inside it, and otherwise unchanged.
func shortenPath(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if short, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(short) {
			return short
		}
	}
	return path
}
