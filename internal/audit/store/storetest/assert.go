package storetest

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"
)

// AssertNoError fails the test if err is not nil.
func AssertNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// AssertEqual fails the test if actual differs from expected.
func AssertEqual[T comparable](t testing.TB, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("actual   %+v\nexpected %+v", actual, expected)
	}
}

// AssertContains fails the test if part is not a substring of text.
func AssertContains(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q is not in %q", part, text)
	}
}

// WaitUntil polls isDone until it returns true, and fails the test after 30 seconds.
func WaitUntil(t testing.TB, description string, isDone func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !isDone(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timeout waiting until", description)
		}
	}
}

// A LockedBuffer is a bytes.Buffer that is safe for concurrent use.
type LockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *LockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *LockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}
