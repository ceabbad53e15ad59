package state

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func openStoreWithLabelsFile(t *testing.T, content string) (*memoryStore, error) {
	t.Helper()
	directory := t.TempDir()
	path := filepath.Join(directory, labelsFile)
	if content != "" {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := openMemoryStore(directory, slog.New(slog.DiscardHandler), func(string) {})
	t.Cleanup(func() { s.Close() })
	return s, err
}

// version1Journal must open in every later release.
const version1Journal = `{"format":"mcp-guardian labels","version":1}
{"user":"alice","label":"pii","until":"2001-01-01T00:00:00Z"}
{"user":"alice","label":"confidential","until":"2200-01-01T00:00:00Z"}
`

func TestVersion1JournalIsMigrated(t *testing.T) {
	for content, expectedLoss := range map[string]bool{
		version1Journal:                    false,
		version1Journal + `{"user":"alice`: false,
		version1Journal + "invalid\n":      true,
	} {
		s, err := openStoreWithLabelsFile(t, content)
		for range 2 { // the second time, as it was migrated
			labels, _ := s.GetLabels(t.Context(), "alice")
			isLost := !s.GetLosses().Labels.IsZero()
			if err != nil || !slices.Equal(labels, []string{"confidential"}) || isLost != expectedLoss {
				t.Fatalf("%q gave %v, %v, lost: %v", content, labels, err, isLost)
			}
			s.Close()
			s, err = openMemoryStore(filepath.Dir(s.labelJournal.path), s.log, func(detail string) { t.Error(detail) })
		}
		s.Close()
	}
}

func TestNewerJournalVersionIsRejected(t *testing.T) {
	_, err := openStoreWithLabelsFile(t, strings.Replace(version1Journal, `"version":1`, `"version":3`, 1))
	if err == nil || !strings.Contains(err.Error(), "later release") {
		t.Error(err)
	}
}

func TestJournalSizeIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := openStoreWithLabelsFile(t, "")
		for range 3 * minEntriesPerRewrite {
			time.Sleep(10 * time.Minute)
			if err := s.AddLabels(t.Context(), "alice", []string{"pii"}, time.Hour); err != nil {
				t.Fatal(err)
			}
		}
		if data, _ := os.ReadFile(s.labelJournal.path); bytes.Count(data, []byte("\n")) > minEntriesPerRewrite+3 {
			t.Errorf("the journal has %d bytes", len(data))
		}
	})
}

func TestAddLabelsFailsIfJournalIsUnwritable(t *testing.T) {
	s, _ := openStoreWithLabelsFile(t, "")
	s.labelJournal.path = filepath.Join(s.labelJournal.path, "no", "such", "directory")
	for range 2 {
		if s.AddLabels(t.Context(), "alice", []string{"pii"}, time.Hour) == nil {
			t.Fatal("AddLabels succeeded, expected an error")
		}
	}
}

func TestRefilledBucketReleasesOwnerCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := openStoreWithLabelsFile(t, "")
		for _, key := range []string{"a", "b"} {
			if _, err := s.AcquireToken(t.Context(), Bucket{Key: key, Calls: 1, Period: time.Minute, Owner: "alice", Capacity: 1}); err != nil {
				t.Error(err)
			}
			time.Sleep(time.Minute + sweepInterval)
		}
	})
}

func TestFullStoreReturnsErrFullUntilEntriesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := openStoreWithLabelsFile(t, "")
		s.maxUsers, s.maxBuckets = 1, 1
		addLabelAndBucket := func(name string) (labelErr, acquireErr error) {
			_, acquireErr = s.AcquireToken(t.Context(), Bucket{Key: name, Calls: 1, Period: time.Minute})
			return s.AddLabels(t.Context(), name, []string{"pii"}, time.Minute), acquireErr
		}
		if err := errors.Join(addLabelAndBucket("alice")); err != nil {
			t.Fatal(err)
		}
		if labelErr, acquireErr := addLabelAndBucket("bob"); !errors.Is(labelErr, ErrFull) || !errors.Is(acquireErr, ErrFull) {
			t.Errorf("got %v and %v", labelErr, acquireErr)
		}
		time.Sleep(time.Minute + sweepInterval)
		if err := errors.Join(addLabelAndBucket("bob")); err != nil {
			t.Error(err)
		}
	})
}
