package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"iter"
	"os"
	"time"

	"github.com/moby/sys/atomicwriter"
)

// journalVersion 2 adds the generation to the header and requires a checkpoint. Entries are as in version 1.
const journalVersion = 2

// minEntriesPerRewrite is the minimum number of entries appended between two rewrites.
const minEntriesPerRewrite = 1024

// A journal persists entries of type E across a restart or crash. The file is a header line followed by JSON
// lines; a later entry overrides an earlier one. It is created with the first entry.
type journal[E any] struct {
	path           string
	format         string
	status         *journalStatus // part of the checkpoint
	saveCheckpoint func() error
	entries        iter.Seq[E] // the current entries, for rewriteFile

	file             *os.File // nil before the first rewrite and after a write error
	remainingEntries int      // appends until the next rewrite
}

type journalHeader struct {
	Format     string `json:"format"`
	Version    int    `json:"version"`
	Generation uint64 `json:"generation"` // counts the rewrites
}

// A journalStatus is the checkpoint data of one journal. It is saved after each write, so after a crash the file
// may have more entries than it records, but never fewer.
type journalStatus struct {
	Generation uint64    `json:"generation"`
	Size       int       `json:"size"`
	Checksum   uint32    `json:"crc32"` // of the first Size bytes
	LostAt     time.Time `json:"lostAt,omitzero"`
}

// loadEntries calls load for every valid entry. It returns an error that wraps errCorrupt if entries may be
// missing.
func (j *journal[E]) loadEntries(hasCheckpoint bool, load func(E)) error {
	data, err := os.ReadFile(j.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && j.status.Generation == 0:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return j.newCorruptionError("the file is missing")
	case err != nil:
		return err
	}
	var header journalHeader
	firstLine, body, _ := bytes.Cut(data, []byte("\n"))
	if json.Unmarshal(firstLine, &header) != nil || header.Format != j.format {
		return j.newCorruptionError("the header is invalid")
	}
	if header.Version > journalVersion {
		return newVersionError(j.path, header.Version)
	}
	expected := *j.status
	j.status.Generation = max(expected.Generation, header.Generation)
	if err := j.parseEntries(body, load); err != nil {
		return err
	}
	switch {
	case header.Version > 1 && !hasCheckpoint:
		return j.newCorruptionError("its checkpoint is missing")
	case header.Generation > expected.Generation:
		return nil // crashed between a rewrite and its checkpoint
	case header.Generation < expected.Generation:
		return j.newCorruptionError("the file was replaced by an earlier copy")
	case len(data) < expected.Size:
		return j.newCorruptionError(fmt.Sprintf("it has %d of %d bytes", len(data), expected.Size))
	case crc32.ChecksumIEEE(data[:max(0, expected.Size)]) != expected.Checksum:
		return j.newCorruptionError("it does not match its checksum")
	}
	return nil
}

func (j *journal[E]) parseEntries(body []byte, load func(E)) (err error) {
	lineNumber := 1
	for line := range bytes.Lines(body) {
		lineNumber++
		var entry E
		switch {
		case !bytes.HasSuffix(line, []byte("\n")): // a torn write, which the checkpoint does not cover
		case json.Unmarshal(line, &entry) == nil:
			load(entry)
		case err == nil:
			err = j.newCorruptionError(fmt.Sprintf("line %d is invalid", lineNumber))
		}
	}
	return err
}

func (j *journal[E]) newCorruptionError(cause string) error {
	return fmt.Errorf("%s is %w: %s", j.path, errCorrupt, cause)
}

// appendEntry appends entry and saves the checkpoint. It first rewrites the file if it is not open or
// remainingEntries is 0.
func (j *journal[E]) appendEntry(entry E) error {
	if j.file == nil || j.remainingEntries == 0 {
		if err := j.rewriteFile(); err != nil {
			return err
		}
	}
	line := appendLine(nil, entry)
	if _, err := j.file.Write(line); err != nil {
		return errors.Join(err, j.close())
	}
	j.remainingEntries--
	j.status.Size += len(line)
	j.status.Checksum = crc32.Update(j.status.Checksum, crc32.IEEETable, line)
	return j.saveCheckpoint()
}

func (j *journal[E]) rewriteFile() (err error) {
	// Save the checkpoint first: the new file requires one, and no longer shows the corruption.
	if err := errors.Join(j.close(), j.saveCheckpoint()); err != nil {
		return err
	}
	data := appendLine(nil, journalHeader{j.format, journalVersion, j.status.Generation + 1})
	j.remainingEntries = minEntriesPerRewrite
	for entry := range j.entries {
		data = appendLine(data, entry)
		j.remainingEntries++
	}
	if err := atomicwriter.WriteFile(j.path, data, 0o600); err != nil {
		return err
	}
	j.status.Generation++
	j.status.Size, j.status.Checksum = len(data), crc32.ChecksumIEEE(data)
	j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	return errors.Join(err, j.saveCheckpoint())
}

func appendLine[T any](dst []byte, value T) []byte {
	encoded, _ := json.Marshal(value) // strings, integers and times always encode
	return append(append(dst, encoded...), '\n')
}

func (j *journal[E]) close() (err error) {
	if j.file != nil {
		err, j.file = j.file.Close(), nil
	}
	return err
}
