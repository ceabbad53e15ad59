package capture

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"filippo.io/age"
)

// The errors of Read.
var (
	ErrMissing  = errors.New("the capture file does not exist; audit.retention or audit.capture-size may have deleted it")
	ErrModified = errors.New("the capture file does not match the hash in its record")
)

// A reference identifies a member. It has the offset, so that damage to an earlier member does not hide this one.
type reference struct {
	archiveName string
	offset      int64  // of the member's header
	digest      string // the SHA-256 of the age file, in hexadecimal
}

// String returns r as it is stored in a record.
func (r reference) String() string {
	return r.archiveName + ":" + strconv.FormatInt(r.offset, 10) + ":" + r.digest
}

func parseReference(text string) (reference, error) {
	archiveName, rest, _ := strings.Cut(text, ":")
	offsetText, digest, _ := strings.Cut(rest, ":")
	offset, err := strconv.ParseUint(offsetText, 10, 63)
	if _, isArchive := parseOwnerID(archiveName); !isArchive || filepath.Base(archiveName) != archiveName || err != nil {
		return reference{}, fmt.Errorf("the capture reference %q does not start with the name of an archive and an offset", text)
	}
	return reference{archiveName: archiveName, offset: int64(offset), digest: digest}, nil
}

// Read returns one decrypted part of a call from the log in logDir. referenceText is what Store.Write returned: anyone
// can encrypt to a recipient, so only the hash in it shows that the gateway wrote the file.
func Read(logDir, recordID string, part BodyPart, referenceText string, identities []age.Identity) ([]byte, error) {
	ref, err := parseReference(referenceText)
	if err != nil {
		return nil, err
	}
	encrypted, err := readMember(filepath.Join(logDir, DirName, ref.archiveName), ref.offset, getMemberName(recordID, part))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, ErrMissing
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, tar.ErrHeader):
		return nil, fmt.Errorf("the archive %s is truncated or corrupt: %w", ref.archiveName, ErrModified)
	case err != nil:
		return nil, err
	}
	if sum := sha256.Sum256(encrypted); hex.EncodeToString(sum[:]) != ref.digest {
		return nil, ErrModified
	}
	decrypted, err := age.Decrypt(bytes.NewReader(encrypted), identities...)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(decrypted)
}

// readMember returns the content of the member at offset in the archive at path, which must have this name.
func readMember(path string, offset int64, name string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, err
	}
	reader := tar.NewReader(file)
	header, err := reader.Next()
	if err != nil {
		return nil, err
	} else if header.Name != name {
		return nil, ErrModified
	}
	return io.ReadAll(reader)
}
