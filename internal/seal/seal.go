// Package seal derives purpose-specific keys from the gateway's secrets, and encrypts values with authenticated
// encryption that binds them to a context.
package seal

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tink-crypto/tink-go/v2/daead/subtle"
)

// MinKeyLength is the length of the shortest key, in bytes.
const MinKeyLength = 32

// Keys are the gateway's secrets. The first is the active key; the others only decrypt and verify data from before
// a key rotation.
type Keys []string

// LoadOrCreate returns the secret in the file at path. If the file does not exist, it creates it with a random
// secret and mode 0600.
func LoadOrCreate(path string) (string, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createSecretFile(path); err != nil {
			return "", err
		}
	}
	return Load(path)
}

// A CorruptSecretError reports a file whose content is unusable as a secret.
type CorruptSecretError struct {
	Path   string
	Reason string // a predicate, such as "is zeroed"
}

func (e *CorruptSecretError) Error() string {
	return fmt.Sprintf("%s %s; restore it, or delete it to get a new secret", e.Path, e.Reason)
}

// IsZeroed reports whether secret holds a run of NUL bytes, as a file does after a file system failure.
func IsZeroed(secret string) bool { return strings.Contains(secret, "\x00\x00\x00\x00") }

// Load returns the secret in a file, or a *CorruptSecretError if it is zeroed or too short.
func Load(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	if IsZeroed(secret) {
		return "", &CorruptSecretError{path, "is zeroed"}
	}
	if len(secret) < MinKeyLength {
		return "", &CorruptSecretError{path, fmt.Sprintf("holds fewer than %d characters", MinKeyLength)}
	}
	return secret, nil
}

// createSecretFile writes a random secret to a temporary file and renames it to path, so that a crash cannot leave
// a partial secret.
func createSecretFile(path string) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".secret-*")
	if err != nil {
		return err
	}
	_, err = f.WriteString(rand.Text() + rand.Text() + "\n")
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}

// DeriveSubkeys returns a 64-byte HKDF-SHA256 subkey for purpose from each key, in order.
func (k Keys) DeriveSubkeys(purpose string) [][]byte {
	derived := make([][]byte, len(k))
	for i, key := range k {
		derived[i] = must(hkdf.Key(sha256.New, []byte(key), nil, "mcp-guardian "+purpose, subtle.AESSIVKeySize))
	}
	return derived
}

// A Box encrypts with AES-SIV (RFC 5297). The ciphertext is deterministic for a value and context, and 16 bytes
// longer than the value.
type Box struct {
	ciphers []*subtle.AESSIV
}

// NewBox returns the box for a purpose. k must not be empty.
func (k Keys) NewBox(purpose string) *Box {
	var b Box
	for _, key := range k.DeriveSubkeys(purpose) {
		b.ciphers = append(b.ciphers, must(subtle.NewAESSIV(key)))
	}
	return &b
}

// Seal encrypts value for a context, such as a user and a server.
func (b *Box) Seal(value []byte, context ...string) []byte {
	return must(b.ciphers[0].EncryptDeterministically(value, encodeAssociatedData(context)))
}

// Open decrypts sealed with each key in turn. It returns false if no key authenticates it for context.
func (b *Box) Open(sealed []byte, context ...string) ([]byte, bool) {
	associated := encodeAssociatedData(context)
	for _, cipher := range b.ciphers {
		if value, err := cipher.DecryptDeterministically(sealed, associated); err == nil {
			return value, true
		}
	}
	return nil, false
}

func encodeAssociatedData(context []string) []byte {
	var out []byte
	for _, part := range context {
		out = append(binary.AppendUvarint(out, uint64(len(part))), part...)
	}
	return out
}

// must unwraps the result of a function that fails only on a wrong key size.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
