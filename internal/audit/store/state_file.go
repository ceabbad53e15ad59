package store

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"mcp-guardian/internal/audit"
)

// stateFileSize is one disk sector, which is written atomically.
const stateFileSize = 512

// writeStateFile overwrites the file at path in place, and fsyncs it if durable is true. Unlike a rename, this needs
// no free space, so shipping and pruning continue on a full disk.
func writeStateFile(path string, line []byte, durable bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, "%-*s\n", stateFileSize-1, bytes.TrimSpace(line))
	if durable && err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// stateFile holds the fields of every state file.
type stateFile struct {
	Version     int    `json:"version"`
	First       uint64 `json:"first"`
	Shipped     uint64 `json:"shipped"`
	Journal     string `json:"journal"`
	JournalSize int64  `json:"journalSize"`
	Unwritten   uint64 `json:"unwritten"`
}

func readStateFile(path string) (c stateFile, line []byte, err error) {
	line, err = os.ReadFile(path)
	if err != nil {
		return c, nil, err
	}
	line = trimLine(line)
	c, err = decodeStateFile(line)
	return c, line, err
}

func decodeStateFile(line []byte) (c stateFile, err error) {
	if json.Unmarshal(line, &c) != nil || c.Version < 1 {
		return c, errors.New("invalid state file: expected a JSON object with version >= 1")
	}
	if c.Version > audit.Version {
		return c, audit.UnsupportedVersionError(c.Version)
	}
	return c, nil
}

// A Head is the signed range of records that the log must contain. The hash chain alone cannot detect truncation at
// either end.
type Head struct {
	FirstSeq       uint64    // earlier records were pruned by the gateway
	Last           ChainLink // the last fsynced record
	journal        journalCheckpoint
	unwrittenCount uint64 // records that exist only in memory, because the log is unwritable
}

// GetHeadPath returns the path of the head file of the log in dir.
func GetHeadPath(dir string) string { return filepath.Join(dir, StateDir, "head.json") }

func (h Head) writeFile(dir string, s *Signer, durable bool) error {
	body := fmt.Appendf(nil, `{"version":%d,"first":%d`, audit.Version, h.FirstSeq)
	if h.journal.name != "" {
		body = fmt.Appendf(body, `,"journal":%q,"journalSize":%d`, h.journal.name, h.journal.size)
	}
	if h.unwrittenCount > 0 {
		body = fmt.Appendf(body, `,"unwritten":%d`, h.unwrittenCount)
	}
	line, _ := s.appendSignedLine(nil, body, h.Last.Seq, h.Last.Hash)
	return writeStateFile(GetHeadPath(dir), line, durable)
}

// ReadHead reads the head of the log in dir, and verifies its signature with s.
func ReadHead(dir string, s *Signer) (Head, error) {
	c, line, err := readStateFile(GetHeadPath(dir))
	if err != nil {
		return Head{}, err
	}
	t, err := s.VerifyLine(line)
	return Head{
		FirstSeq: c.First, Last: ChainLink{t.Link.Seq, t.Prev},
		journal: journalCheckpoint{c.Journal, c.JournalSize}, unwrittenCount: c.Unwritten,
	}, err
}
