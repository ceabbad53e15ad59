package store

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// An fileAppender appends complete lines to a file. Log.mu guards it.
type fileAppender struct {
	file       *os.File
	size       int64     // without the terminator
	terminator string    // follows the last line, and is overwritten by the next
	modTime    time.Time // the file's modification time when it was opened
}

func openAppender(path string) (*fileAppender, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &fileAppender{file: f, size: info.Size(), modTime: info.ModTime()}, nil
}

// appendLines writes all of lines or none. It may use the spare capacity of lines.
func (a *fileAppender) appendLines(lines []byte) error {
	if _, err := a.file.WriteAt(append(lines, a.terminator...), a.size); err != nil {
		// If the rollback fails too, the next line overwrites the partial write.
		_ = a.file.Truncate(a.size + int64(len(a.terminator)))
		_, _ = a.file.WriteAt([]byte(a.terminator), a.size)
		return err
	}
	a.size += int64(len(lines))
	return nil
}

// isUnmodified reports whether the path still names the open file, and the file has the expected size.
func (a *fileAppender) isUnmodified() bool {
	opened, err := a.file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(a.file.Name())
	return err == nil && os.SameFile(opened, named) && named.Size() == a.size+int64(len(a.terminator))
}

// syncFile flushes the file to disk. If entry is true, it also flushes the directory entry.
func (a *fileAppender) syncFile(entry bool) error {
	if err := a.file.Sync(); err != nil || !entry {
		return err
	}
	return syncDir(filepath.Dir(a.file.Name()))
}
