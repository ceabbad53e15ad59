package capture_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/audit/store/storetest"
)

// runWithLimit calls run while the soft limit of resource is value, for the whole process.
func runWithLimit(t *testing.T, resource int, value uint64, run func()) {
	var original syscall.Rlimit
	storetest.AssertNoError(t, syscall.Getrlimit(resource, &original))
	storetest.AssertNoError(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: value, Max: original.Max}))
	defer func() { storetest.AssertNoError(t, syscall.Setrlimit(resource, &original)) }()
	run()
}

// RLIMIT_FSIZE causes a short write and then an error, as a full disk does.
func TestAShortWriteLeavesOnlyWholeMembers(t *testing.T) {
	for _, freeBytes := range []int64{0, 100, 600, 5000, 70_000} {
		f := newFixture(t)
		store := capture.NewStore(f.dir, 1<<30, 0)
		// The limit also applies to the log file of "go test", so the archive must be the larger of the two.
		_, _, err := store.Write(f.userKey, f.newBody("padding", slices.Chunk(make([]byte, 4<<20), 4096)))
		storetest.AssertNoError(t, err)
		f.writeBodies(store, 1)
		path := f.listArchives()[0]
		before, err := os.Stat(path)
		storetest.AssertNoError(t, err)
		runWithLimit(t, syscall.RLIMIT_FSIZE, uint64(before.Size()+freeBytes), func() {
			_, _, err = store.Write(f.userKey, f.newBody("large", slices.Chunk(make([]byte, 100_000), 4096)))
		})
		if !errors.Is(err, syscall.EFBIG) {
			t.Fatalf("%d free bytes: %v", freeBytes, err)
		}
		after, err := os.Stat(path)
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, after.Size(), before.Size())
		names, err := exec.CommandContext(t.Context(), "tar", "-tf", path).CombinedOutput()
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, string(names), "padding.result.age\n0.result.age\n")
		f.writeBodies(store, 1)
		storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[0 1]")
	}
}

func TestArchivesArePrivateAndNotKeptOpen(t *testing.T) {
	const maxOpenFiles = 32
	f := newFixture(t)
	store := capture.NewStore(f.dir, 1<<30, 0)
	runWithLimit(t, syscall.RLIMIT_NOFILE, maxOpenFiles, func() {
		for number := range 4 * maxOpenFiles {
			f.userKey = fmt.Sprint("user", number)
			f.writeBodies(store, 1)
		}
	})
	for _, path := range append(f.listArchives(), filepath.Join(f.dir, capture.DirName)) {
		info, err := os.Stat(path)
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, info.Mode().Perm()&0o077, 0)
	}
}
