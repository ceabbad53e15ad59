package capture_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"

	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/audit/store/storetest"
)

// smallArchiveSize is the disk block that an archive with one small member occupies.
const smallArchiveSize = 4096

type fixture struct {
	t          *testing.T
	dir        string
	identity   *age.HybridIdentity
	userKey    string   // of the next bodies
	references []string // by record number
}

func newFixture(t *testing.T) *fixture {
	identity, err := age.GenerateHybridIdentity()
	storetest.AssertNoError(t, err)
	return &fixture{t: t, dir: t.TempDir(), identity: identity}
}

func (f *fixture) writeBodies(store *capture.Store, count int) {
	for range count {
		reference, _, err := store.Write(f.userKey, f.newBody(fmt.Sprint(len(f.references)), slices.Chunk([]byte("a result"), 3)))
		storetest.AssertNoError(f.t, err)
		f.references = append(f.references, reference)
	}
}

func (f *fixture) readBody(number int, identity age.Identity) ([]byte, error) {
	return capture.Read(f.dir, fmt.Sprint(number), capture.Result, f.references[number], []age.Identity{identity})
}

func (f *fixture) listReadableBodies() (numbers []int) {
	for number := range f.references {
		if body, err := f.readBody(number, f.identity); err == nil && bytes.Equal(body, []byte("a result")) {
			numbers = append(numbers, number)
		} else if !errors.Is(err, capture.ErrMissing) {
			f.t.Fatalf("body %d: %q, %v", number, body, err)
		}
	}
	return numbers
}

func (f *fixture) listArchives() []string {
	paths, err := filepath.Glob(filepath.Join(f.dir, capture.DirName, "*"))
	storetest.AssertNoError(f.t, err)
	return paths
}

func (f *fixture) newBody(recordID string, chunks iter.Seq[[]byte]) capture.Body {
	return capture.Body{RecordID: recordID, Part: capture.Result, Recipients: []age.Recipient{f.identity.Recipient()}, Chunks: chunks}
}

func TestReadNeedsTheIdentityAndTheOriginalMember(t *testing.T) {
	f := newFixture(t)
	f.writeBodies(capture.NewStore(f.dir, 1<<20, 0), 2)
	if _, err := f.readBody(0, newFixture(t).identity); err == nil {
		t.Error("another identity decrypted the body")
	}
	path := f.listArchives()[0]
	original, err := os.ReadFile(path)
	storetest.AssertNoError(t, err)
	const headerSize = 512
	memberSize := len(original) / 2
	for name, modified := range map[string][]byte{
		"the content of another member": slices.Concat(original[:headerSize], original[memberSize+headerSize:]),
		"a removed member":              original[memberSize:],
		"a truncated member":            original[:headerSize+100],
		"a corrupt header":              slices.Concat([]byte("x"), original[1:]),
	} {
		storetest.AssertNoError(t, os.WriteFile(path, modified, 0o600))
		if _, err := f.readBody(0, f.identity); !errors.Is(err, capture.ErrModified) {
			t.Errorf("%s: %v", name, err)
		}
	}
	f.references[0] = strings.Replace(f.references[0], "-", "-/../", 1)
	if _, err := f.readBody(0, f.identity); err == nil || !strings.Contains(err.Error(), "name of an archive") {
		t.Errorf("a reference with a path: %v", err)
	}
}

// A power loss can leave any block of an archive unwritten.
func TestADamagedMemberDoesNotHideLaterOnes(t *testing.T) {
	f := newFixture(t)
	f.writeBodies(capture.NewStore(f.dir, 1<<20, 0), 2)
	path := f.listArchives()[0]
	data, err := os.ReadFile(path)
	storetest.AssertNoError(t, err)
	clear(data[:len(data)/2])
	storetest.AssertNoError(t, os.WriteFile(path, data, 0o600))
	if _, err := f.readBody(0, f.identity); !errors.Is(err, capture.ErrModified) {
		t.Errorf("the zeroed member: %v", err)
	}
	body, err := f.readBody(1, f.identity)
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, string(body), "a result")
}

func TestTarExtractsAgeFilesAfterAnInterruptedWrite(t *testing.T) {
	f := newFixture(t)
	store := capture.NewStore(f.dir, 1<<30, 0)
	f.writeBodies(store, 2)
	// When the iterator runs, the archive is as a killed process would leave it.
	_, _, err := store.Write(f.userKey, f.newBody("interrupted", func(yield func([]byte) bool) {
		yield(make([]byte, 200<<10))
		storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[0 1]")
		encrypted, err := exec.CommandContext(t.Context(), "tar", "-xOf", f.listArchives()[0], "1.result.age").Output()
		storetest.AssertNoError(t, err)
		decrypted, err := age.Decrypt(bytes.NewReader(encrypted), f.identity)
		storetest.AssertNoError(t, err)
		body, err := io.ReadAll(decrypted)
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, string(body), "a result")
	}))
	storetest.AssertNoError(t, err)
}

func TestLargeBodyIsStreamedAndBlocksNeitherWritesNorPruning(t *testing.T) {
	const bodySize, chunkSize = 50 << 20, 1 << 20
	f := newFixture(t)
	store, chunk := capture.NewStore(f.dir, 1<<30, time.Nanosecond), make([]byte, chunkSize)
	f.writeBodies(store, 1)
	var before, after runtime.MemStats
	reference, _, err := store.Write(f.userKey, f.newBody("large", func(yield func([]byte) bool) {
		runtime.ReadMemStats(&before)
		for range bodySize / chunkSize {
			yield(chunk)
		}
		runtime.ReadMemStats(&after)
		f.writeBodies(store, 1)
		storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[0 1]")
		_, err := store.PruneFiles()
		storetest.AssertNoError(t, err)
	}))
	storetest.AssertNoError(t, err)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > chunkSize {
		t.Errorf("encrypting %d bytes allocated %d", bodySize, allocated)
	}
	body, err := capture.Read(f.dir, "large", capture.Result, reference, []age.Identity{f.identity})
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, len(body), bodySize)
}

func TestConcurrentWritesOfOneUserAreAllReadable(t *testing.T) {
	f := newFixture(t)
	store := capture.NewStore(f.dir, 1<<30, 0)
	f.references = make([]string, 64)
	var writers sync.WaitGroup
	for number := range f.references {
		writers.Go(func() {
			f.references[number], _, _ = store.Write("", f.newBody(fmt.Sprint(number), slices.Chunk([]byte("a result"), 3)))
		})
	}
	writers.Wait()
	storetest.AssertEqual(t, len(f.listReadableBodies()), len(f.references))
}

func TestWritesContinueAfterAFailureAndAfterDeletion(t *testing.T) {
	f := newFixture(t)
	store := capture.NewStore(f.dir, 1<<20, 0)
	// The name fails in the header, after the content was written.
	failingBody := f.newBody(strings.Repeat("x", 200), slices.Chunk([]byte("a result"), 3))
	for range 2 { // in a new archive, and after a member
		if _, _, err := store.Write(f.userKey, failingBody); err == nil {
			t.Fatal("the write did not fail")
		}
		storetest.AssertEqual(t, len(f.listArchives()), len(f.references))
		f.writeBodies(store, 1)
	}
	storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[0 1]")
	storetest.AssertNoError(t, os.RemoveAll(filepath.Join(f.dir, capture.DirName)))
	f.writeBodies(store, 1)
	_, err := f.readBody(2, f.identity)
	storetest.AssertNoError(t, err)
}

func TestSizeLimitDeletesTheOldestFilesAcrossRestarts(t *testing.T) {
	const maxBytes = 3 * smallArchiveSize
	f := newFixture(t)
	f.writeBodies(capture.NewStore(f.dir, maxBytes, 0), 3)
	restarted := capture.NewStore(f.dir, maxBytes, 0)
	f.writeBodies(restarted, 2)
	_, err := restarted.PruneFiles()
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[2 3 4]")
}

func TestRetentionDeletesExpiredFiles(t *testing.T) {
	f := newFixture(t)
	f.writeBodies(capture.NewStore(f.dir, 1<<20, 0), 2)
	expired := time.Now().Add(-2 * time.Hour)
	for _, path := range f.listArchives() {
		storetest.AssertNoError(t, os.Chtimes(path, expired, expired))
	}
	store := capture.NewStore(f.dir, 1<<20, time.Hour)
	f.writeBodies(store, 1)
	deletedUntil, err := store.PruneFiles()
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, deletedUntil.Unix(), expired.Unix())
	storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[2]")
}

func TestLaterWritesDoNotExtendTheRetentionOfABody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		store := capture.NewStore(f.dir, 1<<30, time.Hour)
		for range 5 {
			f.writeBodies(store, 1)
			time.Sleep(25 * time.Minute)
		}
		_, err := store.PruneFiles()
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), "[3 4]")
	})
}

func TestOneUserCannotEvictTheFilesOfAnother(t *testing.T) {
	const maxBytes = 6 * smallArchiveSize
	f := newFixture(t)
	f.userKey = "light"
	f.writeBodies(capture.NewStore(f.dir, maxBytes, 0), 2)
	f.userKey = "heavy"
	for _, expected := range []string{"[0 1 8 9 10 11]", "[0 1 18 19 20 21]"} {
		restarted := capture.NewStore(f.dir, maxBytes, 0)
		for range 2 {
			f.writeBodies(restarted, 5)
			_, err := restarted.PruneFiles()
			storetest.AssertNoError(t, err)
		}
		storetest.AssertEqual(t, fmt.Sprint(f.listReadableBodies()), expected)
	}
}
