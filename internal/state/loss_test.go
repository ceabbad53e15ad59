package state

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func openTestStore(t *testing.T, directory string) *memoryStore {
	t.Helper()
	s, err := openMemoryStore(directory, slog.New(slog.DiscardHandler), func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// copyDirectory returns the files as a crash would leave them.
func copyDirectory(t *testing.T, directory string) string {
	t.Helper()
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(directory)); err != nil {
		t.Fatal(err)
	}
	return copied
}

func TestAnyTruncationOrChangedByteIsDetected(t *testing.T) {
	directory := t.TempDir()
	s := openTestStore(t, directory)
	for i := range 3 {
		_, err := s.AcquireToken(t.Context(), Bucket{Key: fmt.Sprint(i), Calls: 1, Period: time.Hour})
		if err := errors.Join(err, s.AddLabels(t.Context(), fmt.Sprint(i), []string{"pii"}, time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	if losses := openTestStore(t, copyDirectory(t, directory)).GetLosses(); losses != (Losses{}) {
		t.Fatalf("intact files gave %v", losses)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 24 {
		copied, name := copyDirectory(t, directory), []string{labelsFile, limitsFile}[i%2]
		data, _ := os.ReadFile(filepath.Join(copied, name))
		offset := random.IntN(len(data))
		if i%4 < 2 {
			data = data[:offset]
		} else {
			data[offset] = 'X'
		}
		if err := os.WriteFile(filepath.Join(copied, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
		losses := openTestStore(t, copied).GetLosses()
		if losses.Labels.IsZero() == (name == labelsFile) || losses.Limits.IsZero() == (name == limitsFile) {
			t.Errorf("%s as %q gave %v", name, data, losses)
		}
	}
	if err := os.Remove(filepath.Join(directory, checkpointFile)); err != nil {
		t.Fatal(err)
	}
	if losses := openTestStore(t, directory).GetLosses(); losses.Labels.IsZero() || losses.Limits.IsZero() {
		t.Errorf("a missing checkpoint gave %v", losses)
	}
}

func TestCrashLosesAtMostOneSixteenthOfTokens(t *testing.T) {
	b := Bucket{Key: "a", Calls: 160, Period: 1600 * time.Hour}
	for _, acquiredCount := range []int{1, 11, 12, 100, 160} {
		directory := t.TempDir()
		s := openTestStore(t, directory)
		for range acquiredCount {
			if wait, err := s.AcquireToken(t.Context(), b); wait != 0 || err != nil {
				t.Fatal(wait, err)
			}
		}
		s = openTestStore(t, copyDirectory(t, directory))
		admittedCount := acquiredCount
		for range b.Calls {
			if wait, err := s.AcquireToken(t.Context(), b); wait == 0 && err == nil {
				admittedCount++
			}
		}
		if admittedCount > 160 || admittedCount < 150 {
			t.Errorf("a crash after %d calls admitted %d in all", acquiredCount, admittedCount)
		}
	}
}

func TestLostBucketsRefillFromEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory := t.TempDir()
		if err := os.WriteFile(filepath.Join(directory, limitsFile), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		s, b := openTestStore(t, directory), Bucket{Key: "a", Calls: 4, Period: time.Hour}
		for range 2 {
			wait, err := s.AcquireToken(t.Context(), b)
			if wait != 15*time.Minute || !errors.Is(err, ErrCountersLost) {
				t.Fatal(wait, err)
			}
			time.Sleep(wait)
			if wait, err := s.AcquireToken(t.Context(), b); wait != 0 || err != nil {
				t.Fatal(wait, err)
			}
		}
	})
}
