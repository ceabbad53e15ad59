//go:build unix

package store

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func getFreeDiskBytes(dir string) (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return uint64(stat.Bavail) * uint64(stat.Bsize), err //nolint:unconvert // the types differ between systems
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Sync(); !errors.Is(err, unix.EINVAL) { // some network file systems do not support fsync on a directory
		return err
	}
	return nil
}
