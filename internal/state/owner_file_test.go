package state

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestOwnerFileIsBoundedAndSurvivesReopeningAndTruncation(t *testing.T) {
	const capacity = 3
	path := filepath.Join(t.TempDir(), "owners")
	openFile := func() *ownerFile {
		f, err := openOwnerFile(path, capacity)
		if err != nil {
			t.Fatal(err)
		}
		return f
	}
	f := openFile()
	checkSwap := func(key OwnerKey, owner, expected string) {
		t.Helper()
		if previous, err := f.SwapOwner(t.Context(), key, owner); previous != expected || err != nil {
			t.Fatalf("SwapOwner(%v) = %q, %v; expected %q", key, previous, err, expected)
		}
	}
	user := OwnerKey{Name: "user"}
	checkSwap(user, "first", "")
	for i := range 10 * capacity {
		checkSwap(OwnerKey{strconv.Itoa(i), true}, "process", "")
	}
	data, _ := os.ReadFile(path)
	if lineCount := bytes.Count(data, []byte("\n")); lineCount > 4*capacity {
		t.Errorf("the file has %d lines", lineCount)
	}
	if err := os.WriteFile(path, append(data, "s12"...), 0o600); err != nil {
		t.Fatal(err)
	}
	f = openFile()
	checkSwap(user, "second", "first")
	f = openFile()
	checkSwap(user, "second", "second")
	checkSwap(OwnerKey{strconv.Itoa(10*capacity - 1), true}, "other", "process")
	checkSwap(OwnerKey{"0", true}, "other", "")
}

func TestOwnerFileRecoversFromAFailedAppendWithoutCompaction(t *testing.T) {
	path := filepath.Join(t.TempDir(), "owners")
	f, err := openOwnerFile(path, 1)
	if err != nil {
		t.Fatal(err)
	}
	// A directory makes a write to its path fail.
	if err := errors.Join(os.Mkdir(path, 0o700), os.MkdirAll(filepath.Join(path+".tmp", "child"), 0o700)); err != nil {
		t.Fatal(err)
	}
	key := OwnerKey{Name: "user"}
	if _, err := f.SwapOwner(t.Context(), key, "first"); err == nil {
		t.Fatal("the append succeeded")
	}
	if err := errors.Join(os.Remove(path), os.WriteFile(path, []byte("u12"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for i := range 10 {
		if _, err := f.SwapOwner(t.Context(), key, strconv.Itoa(i)); err != nil {
			t.Fatal(err)
		}
		reopened, err := openOwnerFile(path, 1)
		if err != nil {
			t.Fatal(err)
		}
		if previous, _ := reopened.SwapOwner(t.Context(), key, strconv.Itoa(i)); previous != strconv.Itoa(i) {
			t.Fatalf("the file has the owner %q, expected %d", previous, i)
		}
	}
}
