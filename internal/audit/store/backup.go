package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-guardian/internal/audit/capture"
)

// captureDir is the directory of the capture archives, relative to the data-dir.
const captureDir = auditDir + string(filepath.Separator) + capture.DirName

// maxBackupAttempts bounds the retries of a copy that overlapped a journal rotation or a pruning.
const maxBackupAttempts = 20

// errLogChanged means that the gateway deleted or rewrote a file while it was being copied.
var errLogChanged = errors.New("the audit log was rotated or pruned during the copy")

// BackUpDataDir copies dataDir to destination, which must not exist, such that the copy's audit log
// verifies. The gateway may be running. After an error, destination does not exist.
func BackUpDataDir(dataDir, destination string) error {
	if !IsDir(filepath.Join(dataDir, auditDir)) {
		return fmt.Errorf("there is no audit log in the data-dir %s", dataDir)
	}
	destination = filepath.Clean(destination)
	if _, err := os.Lstat(destination); err == nil {
		return fmt.Errorf("the destination %s already exists; name a new directory", destination)
	}
	staging, err := os.MkdirTemp(filepath.Dir(destination), filepath.Base(destination)+".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	// These files come first, so that no shipping checkpoint is ahead of the copied segments.
	if err := copyOtherFiles(dataDir, staging, "."); err != nil {
		return err
	}
	err = errLogChanged
	for attempt := 0; attempt < maxBackupAttempts && errors.Is(err, errLogChanged); attempt++ {
		err = copyLog(filepath.Join(dataDir, auditDir), filepath.Join(staging, auditDir))
	}
	if err != nil {
		return err
	}
	// These come last, because a body is written before the record that refers to it.
	if IsDir(filepath.Join(dataDir, captureDir)) {
		err := copyOtherFiles(dataDir, staging, captureDir)
		if err = errors.Join(err, syncDir(filepath.Join(staging, auditDir))); err != nil {
			return err
		}
	}
	if err := os.Rename(staging, destination); err != nil {
		return err
	}
	return errors.Join(syncDir(destination), syncDir(filepath.Dir(destination)))
}

// copyOtherFiles copies the regular files below subdirectory of source. It skips the lock, the indexes, the files that
// copyLog copies, and captureDir unless that is subdirectory.
func copyOtherFiles(source, destination, subdirectory string) error {
	destinationInfo, err := os.Stat(destination)
	if err != nil {
		return err
	}
	var copyDirectory func(relative string) error
	copyDirectory = func(relative string) error {
		entries, err := os.ReadDir(filepath.Join(source, relative))
		if err = errors.Join(err, os.MkdirAll(filepath.Join(destination, relative), 0o700)); err != nil {
			return err
		}
		for _, entry := range orderCheckpointsFirst(entries) {
			path := filepath.Join(relative, entry.Name())
			info, err := os.Stat(filepath.Join(source, path))
			switch {
			case err != nil, path == lockFile, path == captureDir, isLogFile(path), isIndexFile(path):
			case os.SameFile(info, destinationInfo):
				return fmt.Errorf("the destination must be outside the data-dir %s", source)
			case info.IsDir():
				err = copyDirectory(path)
			case info.Mode().IsRegular():
				err = copyFile(filepath.Join(source, path), filepath.Join(destination, path))
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) { // a temporary file can be gone by now
				return err
			}
		}
		return syncDir(filepath.Join(destination, relative))
	}
	return copyDirectory(subdirectory)
}

// orderCheckpointsFirst moves checkpoint files to the front. A checkpoint refers to earlier content
// of the files beside it, so its copy must not be newer than theirs.
func orderCheckpointsFirst(entries []os.DirEntry) []os.DirEntry {
	var checkpoints, others []os.DirEntry
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), "-checkpoint.json") {
			checkpoints = append(checkpoints, entry)
		} else {
			others = append(others, entry)
		}
	}
	return append(checkpoints, others...)
}

// isLogFile reports whether path, relative to the data-dir, is a segment, a journal file or the head.
func isLogFile(path string) bool {
	_, isSegment := ParseSegmentName(filepath.Base(path))
	return isSegment && filepath.Dir(path) == auditDir || path == GetHeadPath(auditDir) ||
		strings.HasPrefix(path, filepath.Join(auditDir, StateDir, journalPrefix))
}

// copyLog copies the head, the journal and the segments, in this order: each refers only to data that
// was written to the next one earlier. It returns errLogChanged if the copy must be repeated.
func copyLog(source, destination string) error {
	state, err := readStateFiles(source)
	if err != nil {
		return err
	}
	segments, err := ListSegments(source)
	if err != nil {
		return err
	}
	// A pruning updates the head before it deletes, so an unchanged head proves the list complete.
	copiedHead, _ := decodeStateFile(trimLine(state[filepath.Base(GetHeadPath(source))]))
	if currentHead, _, _ := readStateFile(GetHeadPath(source)); currentHead.First != copiedHead.First {
		return errLogChanged
	}
	for _, s := range segments {
		err := copyFile(s.Path(source), s.Path(destination))
		if errors.Is(err, fs.ErrNotExist) {
			return errLogChanged
		} else if err != nil {
			return err
		}
	}
	for name, data := range state {
		if err := writeSyncedFile(filepath.Join(destination, StateDir, name), bytes.NewReader(data)); err != nil {
			return err
		}
	}
	return errors.Join(syncDir(destination), syncDir(filepath.Join(destination, StateDir)))
}

// readStateFiles returns a consistent snapshot of the head and the journal files, by base name.
func readStateFiles(dir string) (map[string][]byte, error) {
	files := map[string][]byte{}
	headData, err := os.ReadFile(GetHeadPath(dir))
	if err == nil {
		files[filepath.Base(GetHeadPath(dir))] = headData
	} else if !errors.Is(err, fs.ErrNotExist) { // Verify reports a missing head
		return nil, err
	}
	paths, err := listJournalFiles(dir)
	if err != nil {
		return nil, err
	}
	// The second read detects a torn read of the head, and a rotation before the listing.
	if again, _ := os.ReadFile(GetHeadPath(dir)); !bytes.Equal(again, headData) {
		return nil, errLogChanged
	}
	for _, path := range paths {
		files[filepath.Base(path)], err = readJournalSnapshot(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errLogChanged
		} else if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// readJournalSnapshot returns a journal file's content. If the file grows during the read, the result
// is its complete entries and a terminator. Otherwise it is verbatim, so that damage stays detectable.
func readJournalSnapshot(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, before.Size()))
	if err != nil || hasTerminator(data) {
		return data, err
	}
	// Sync gives a write that is in progress time to complete. If none is, its error is irrelevant.
	_ = file.Sync()
	after, err := file.Stat()
	if err != nil || after.Size() == before.Size() {
		return data, err
	}
	return slices.Concat(data[:bytes.LastIndexByte(data, '\n')+1], []byte(journalTerminator)), nil
}

// copyFile copies the bytes that source has when it is opened, and its modification time, which retention uses.
func copyFile(source, destination string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := writeSyncedFile(destination, io.LimitReader(file, info.Size())); err != nil {
		return err
	}
	return os.Chtimes(destination, info.ModTime(), info.ModTime())
}

func writeSyncedFile(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
