package capture

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"filippo.io/age"
)

// tarBlockSize is the size of a member's header, and the unit to which its content is padded.
const tarBlockSize = 512

// A member is one age file in an archive.
type member struct {
	start, end int64  // the offsets of its header, and after its padding
	digest     string // the SHA-256 of the age file, in hexadecimal
}

// writerPool holds the buffers that collect the many small writes of an age header.
var writerPool = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}

// appendMember encrypts body to the end of the archive at path, which it creates if necessary. After an error it
// returns the zero member, and removes what it wrote.
func appendMember(path string, body Body) (member, error) {
	file, err := openArchive(path)
	if err != nil {
		return member{}, err
	}
	start, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return member{}, errors.Join(err, file.Close())
	}
	m, err := writeMember(file, start, body)
	switch err = errors.Join(err, file.Close()); {
	case err == nil:
		return m, nil
	case start == 0:
		return member{}, errors.Join(err, os.Remove(path))
	}
	return member{}, errors.Join(err, os.Truncate(path, start))
}

func openArchive(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
}

// writeMember streams the content first, because the header holds its size. If the process is killed between the two,
// the header's block is zero, which ends a tar archive.
func writeMember(file *os.File, start int64, body Body) (member, error) {
	content, hash := io.NewOffsetWriter(file, start+tarBlockSize), sha256.New()
	buffered := writerPool.Get().(*bufio.Writer)
	defer writerPool.Put(buffered)
	buffered.Reset(content)
	var size byteCounter
	if err := encryptBody(io.MultiWriter(buffered, hash, &size), body); err != nil {
		return member{}, err
	}
	paddedSize := roundUp(int64(size), tarBlockSize)
	_, _ = buffered.Write(make([]byte, paddedSize-int64(size))) // Flush repeats the error
	if err := buffered.Flush(); err != nil {
		return member{}, err
	}
	err := tar.NewWriter(io.NewOffsetWriter(file, start)).WriteHeader(&tar.Header{
		Name: getMemberName(body.RecordID, body.Part), Size: int64(size), Mode: 0o600, ModTime: time.Now(),
		Format: tar.FormatUSTAR, // whose header is always one block
	})
	return member{start: start, end: start + tarBlockSize + paddedSize, digest: hex.EncodeToString(hash.Sum(nil))}, err
}

func encryptBody(destination io.Writer, body Body) error {
	encrypted, err := age.Encrypt(destination, body.Recipients...)
	if err != nil {
		return err
	}
	for chunk := range body.Chunks {
		if _, err := encrypted.Write(chunk); err != nil {
			return err
		}
	}
	return encrypted.Close()
}

// A byteCounter counts the bytes that are written to it.
type byteCounter int64

func (c *byteCounter) Write(data []byte) (int, error) {
	*c += byteCounter(len(data))
	return len(data), nil
}
