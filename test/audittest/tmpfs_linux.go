package audittest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// A Disk is a small tmpfs at the data-dir of a gateway that is started in GatewayDirectory.
type Disk struct {
	GatewayDirectory string

	t          *testing.T
	size       int
	fillerPath string
}

// MountDisk mounts a tmpfs of size bytes until the test ends. It skips the test without the privilege to mount.
func MountDisk(t *testing.T, size int) *Disk {
	t.Helper()
	directory := t.TempDir()
	dataDir := filepath.Join(directory, "data")
	if err := os.Mkdir(dataDir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mount("tmpfs", dataDir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=0700", size)); err != nil {
		t.Skip("a tmpfs cannot be mounted here:", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dataDir, syscall.MNT_DETACH) })
	return &Disk{GatewayDirectory: directory, t: t, size: size, fillerPath: filepath.Join(dataDir, "filler")}
}

// FillSpace grows a filler file until the disk is full, and then shrinks it by freeBytes.
func (d *Disk) FillSpace(freeBytes int64) {
	d.t.Helper()
	file, err := os.OpenFile(d.fillerPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		d.t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.Write(make([]byte, d.size)); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal("expected ENOSPC, got", err)
	}
	info, err := file.Stat()
	if err == nil {
		err = file.Truncate(info.Size() - freeBytes)
	}
	if err != nil {
		d.t.Fatal(err)
	}
}

// FreeSpace deletes the filler file.
func (d *Disk) FreeSpace() {
	d.t.Helper()
	if err := os.Remove(d.fillerPath); err != nil {
		d.t.Fatal(err)
	}
}
