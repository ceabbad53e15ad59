// Package pin compares a server's tool definitions with the reviewed ones in a lock file.
package pin

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/visible"
)

// Version is the format version of the lock file.
const Version = 1

// A Lock is the content of the lock file.
type Lock struct {
	Version int              `json:"version"`
	Servers map[string]Tools `json:"servers"`
}

// Tools maps tool names to their complete definitions, as canonical JSON.
type Tools map[string]jsontext.Value

// canonicalizeDefinition returns definition as JSON that is independent of key order, whitespace and escapes. A
// duplicate key or invalid Unicode is an error, because clients parse those differently.
func canonicalizeDefinition(definition []byte) (jsontext.Value, error) {
	v := jsontext.Value(bytes.Clone(definition))
	err := v.Format(jsontext.ReorderRawObjects(true), jsontext.CanonicalizeRawFloats(true))
	return v, err
}

// compareDefinition returns the pin state of the tool name with definition, relative to t.
func (t Tools) compareDefinition(name string, definition []byte) chain.PinState {
	locked, known := t[name]
	if !known {
		return chain.PinNew
	} else if v, err := canonicalizeDefinition(definition); err != nil || !bytes.Equal(v, locked) {
		return chain.PinChanged
	}
	return chain.PinLocked
}

// GetLockedState returns the pin state of tool, assuming that server matches the lock file. It returns "" if
// server is not pinned or l is nil.
func (l *Lock) GetLockedState(server, tool string) chain.PinState {
	if l == nil {
		return ""
	}
	switch tools, pinned := l.Servers[server]; {
	case !pinned:
		return ""
	case tools[tool] == nil:
		return chain.PinNew
	}
	return chain.PinLocked
}

// Load reads a lock file.
func Load(path string) (*Lock, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	var lock Lock
	err = json.Unmarshal(data, &lock, json.RejectUnknownMembers(true))
	at := config.Pos{File: path, Line: 1}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		at.Line += bytes.Count(data[:min(int(syntax.ByteOffset), len(data))], []byte("\n"))
	}
	switch {
	case lock.Version > Version:
		return nil, at.Errorf("format %d is from a later release of mcp-guardian; use that release", lock.Version)
	case err != nil || lock.Version != Version || lock.Servers == nil:
		return nil, at.Errorf("this is not a lock file in UTF-8 (%v); restore it, or delete it and run \"mcp-guardian tools lock\"",
			cmp.Or(err, errors.New("it needs version and servers")))
	}
	for _, tools := range lock.Servers {
		for name, definition := range tools {
			if tools[name], err = canonicalizeDefinition(definition); err != nil {
				return nil, at.Errorf("%v", err)
			}
		}
	}
	return &lock, nil
}

// LoadForConfig reads the lock file of cfg. It returns nil if the file does not exist and pins.file is not set.
func LoadForConfig(cfg *config.Config) (*Lock, error) {
	lock, err := Load(string(cfg.Pins.Lock))
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return lock, err
	case cfg.Pins.Has("file"):
		return nil, cfg.Pins.At("file").Errorf("there is no %s; write it with \"mcp-guardian tools lock\"", cfg.Pins.Lock)
	}
	return nil, nil
}

// Bytes returns the file content: sorted and indented JSON, with invisible characters escaped.
func (l *Lock) Bytes() []byte {
	data, _ := json.Marshal(l, json.Deterministic(true), jsontext.WithIndent("  ")) // the definitions are valid
	return append(visible.EscapeJSON(data), '\n')
}

// SaveFile atomically replaces the file at path, following symbolic links.
func (l *Lock) SaveFile(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return atomicwriter.WriteFile(path, l.Bytes(), 0o644)
}

// computeDigest returns the SHA-256 hash of the definitions in name order.
func (t Tools) computeDigest() []byte {
	h := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(t)) {
		h.Write(t[name])
	}
	return h.Sum(nil)
}
