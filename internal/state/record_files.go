package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/atomicwriter"
)

const (
	recordsDirectory    = "records"
	recordFileVersion   = 1
	recordFileExtension = ".json"
)

// recordFiles implements Records in memory, with one file for each record in <directory>/<kind>. A damaged file
// therefore loses one record, and a deleted value does not remain in a journal.
type recordFiles struct {
	directory string
	logger    *slog.Logger
	sets      sync.Map // kind name to *recordSet
}

// A recordSet holds the records of one kind.
type recordSet struct {
	directory string // empty for a volatile kind

	mu        sync.Mutex
	byKey     map[string]*recordFile            // nil until the directory has been read
	byOwner   map[string]map[string]*recordFile // by owner hash, then key
	lastSweep time.Time
}

type recordFile struct {
	Version   int       `json:"version"`
	Key       string    `json:"key"`
	OwnerHash string    `json:"owner"`
	Value     []byte    `json:"value"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

func (r *recordFile) isLive(now time.Time) bool {
	return r != nil && (r.ExpiresAt.IsZero() || r.ExpiresAt.After(now))
}

// lockSet returns the locked set of kind, whose files it reads on first use.
func (f *recordFiles) lockSet(kind RecordKind) (*recordSet, error) {
	entry, exists := f.sets.Load(kind.Name)
	if !exists {
		set := &recordSet{}
		if !kind.IsVolatile {
			set.directory = filepath.Join(f.directory, kind.Name)
		}
		entry, _ = f.sets.LoadOrStore(kind.Name, set)
	}
	set := entry.(*recordSet)
	set.mu.Lock()
	if set.byKey != nil {
		return set, nil
	}
	if err := set.loadFiles(f.logger); err != nil {
		set.byKey = nil
		set.mu.Unlock()
		f.logger.Error("stored records cannot be read", "kind", kind.Name, "error", err)
		return nil, err
	}
	return set, nil
}

func (s *recordSet) loadFiles(log *slog.Logger) error {
	s.byKey, s.byOwner = map[string]*recordFile{}, map[string]map[string]*recordFile{}
	if s.directory == "" {
		return nil
	}
	if err := os.MkdirAll(s.directory, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.directory)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(s.directory, entry.Name())
		if strings.HasPrefix(entry.Name(), ".tmp-") {
			_ = os.Remove(path) // an interrupted write, which was never acknowledged
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var record recordFile
		err = json.Unmarshal(data, &record)
		switch {
		case record.Version > recordFileVersion:
			return newVersionError(path, record.Version)
		case err != nil || len(record.Value) == 0 || path != s.getFilePath(record.Key):
			log.Error("a record file is damaged, and is ignored", "path", path)
		default:
			s.indexRecord(&record)
		}
	}
	return nil
}

func (s *recordSet) getFilePath(key string) string {
	return filepath.Join(s.directory, HashKey(key)+recordFileExtension)
}

func (s *recordSet) indexRecord(record *recordFile) {
	if s.byOwner[record.OwnerHash] == nil {
		s.byOwner[record.OwnerHash] = map[string]*recordFile{}
	}
	s.byKey[record.Key], s.byOwner[record.OwnerHash][record.Key] = record, record
}

func (s *recordSet) writeRecord(record *recordFile) error {
	if s.directory != "" {
		if err := atomicwriter.WriteFile(s.getFilePath(record.Key), appendLine(nil, record), 0o600); err != nil {
			return err
		}
	}
	s.indexRecord(record)
	return nil
}

func (s *recordSet) deleteRecord(record *recordFile) error {
	if s.directory != "" {
		err := os.Remove(s.getFilePath(record.Key))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	delete(s.byKey, record.Key)
	delete(s.byOwner[record.OwnerHash], record.Key)
	if len(s.byOwner[record.OwnerHash]) == 0 {
		delete(s.byOwner, record.OwnerHash)
	}
	return nil
}

// syncDirectory makes a rename or removal survive a power failure, on the systems that can sync a directory.
func (s *recordSet) syncDirectory() {
	if s.directory == "" {
		return
	}
	if directory, err := os.Open(s.directory); err == nil {
		_ = directory.Sync()
		directory.Close()
	}
}

func (s *recordSet) deleteExpired(records map[string]*recordFile, now time.Time) {
	for _, record := range records {
		if !record.isLive(now) {
			_ = s.deleteRecord(record) // the next sweep tries again
		}
	}
}

// hasCapacity reports whether ownerHash may create a record. It first deletes the expired records that matter.
func (s *recordSet) hasCapacity(capacity Capacity, ownerHash string, now time.Time) bool {
	interval := sweepInterval
	if len(s.byKey) >= capacity.Total {
		interval = time.Duration(len(s.byKey)) * time.Microsecond // sweeps of a full set take a few percent of the time
	}
	if now.Sub(s.lastSweep) >= interval {
		s.lastSweep = now
		s.deleteExpired(s.byKey, now)
	}
	if len(s.byOwner[ownerHash]) >= capacity.PerOwner {
		s.deleteExpired(s.byOwner[ownerHash], now)
	}
	return len(s.byKey) < capacity.Total && len(s.byOwner[ownerHash]) < capacity.PerOwner
}

func (f *recordFiles) GetRecord(_ context.Context, kind RecordKind, key string) ([]byte, error) {
	set, err := f.lockSet(kind)
	if err != nil {
		return nil, err
	}
	defer set.mu.Unlock()
	if record := set.byKey[key]; record.isLive(time.Now()) {
		return record.Value, nil
	}
	return nil, nil
}

func (f *recordFiles) ListRecords(_ context.Context, kind RecordKind, owner string) ([]Record, error) {
	set, err := f.lockSet(kind)
	if err != nil {
		return nil, err
	}
	defer set.mu.Unlock()
	candidates := set.byKey
	if owner != "" {
		candidates = set.byOwner[HashKey(owner)]
	}
	var records []Record
	now := time.Now()
	for key, record := range candidates {
		if record.isLive(now) {
			records = append(records, Record{Key: key, Value: record.Value})
		}
	}
	return records, nil
}

func (f *recordFiles) CompareAndSwapRecord(_ context.Context, kind RecordKind, old []byte, next Record) error {
	set, err := f.lockSet(kind)
	if err != nil {
		return err
	}
	defer set.mu.Unlock()
	err = set.swapRecord(kind.Capacity, old, next)
	switch {
	case err == nil:
		set.syncDirectory()
	case !errors.Is(err, ErrConflict) && !errors.Is(err, ErrFull):
		f.logger.Error("a record could not be saved", "kind", kind.Name, "error", err)
		return fmt.Errorf("saving a record of kind %s: %w", kind.Name, err)
	}
	return err
}

func (s *recordSet) swapRecord(capacity Capacity, old []byte, next Record) error {
	now := time.Now()
	current := s.byKey[next.Key]
	if current != nil && !current.isLive(now) {
		if err := s.deleteRecord(current); err != nil {
			return err
		}
		current = nil
	}
	record := recordFile{Version: recordFileVersion, Key: next.Key, OwnerHash: HashKey(next.Owner)}
	if current != nil {
		record = *current
	}
	switch {
	case !bytes.Equal(record.Value, old):
		return ErrConflict
	case len(next.Value) == 0:
		return s.deleteRecord(&record)
	case current == nil && !s.hasCapacity(capacity, record.OwnerHash, now):
		return ErrFull
	case next.TTL > 0:
		record.ExpiresAt = now.Add(next.TTL)
	case next.TTL == 0:
		record.ExpiresAt = time.Time{}
	}
	record.Value = bytes.Clone(next.Value)
	return s.writeRecord(&record)
}
