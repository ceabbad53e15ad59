// Package capture stores whole params and results beside the audit log, as age files that the gateway cannot decrypt.
//
// The age files are members of tar archives, because appending costs a fraction of creating a file. An archive holds
// the bodies of one user, is named by its creation time and a hash of the user's key, and is deleted as a whole.
package capture

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"filippo.io/age"
)

const (
	// DirName is the directory of the archives, below the log's directory.
	DirName = "capture"
	// archiveTimeLayout formats the start of an archive's name.
	archiveTimeLayout = "20060102T150405.000000000Z"
	archiveExtension  = ".tar"
	ownerSeparator    = "-"
	ownerIDBytes      = 12
	// archivesPerShare is the number of full archives that fit in one user's equal share of the size limit.
	archivesPerShare = 16
	// archivesPerRetention limits how long an archive receives members to this fraction of the retention, which is
	// how much longer than the retention its first member is kept.
	archivesPerRetention = 16
	// diskBlockSize is the unit to which an archive's size is rounded up, so that small ones count as they do on disk.
	diskBlockSize = 4 << 10
)

// A BodyPart is one of the two bodies of a call.
type BodyPart string

// The parts of a call.
const (
	Params BodyPart = "params"
	Result BodyPart = "result"
)

// A Body is one part of a call, to be encrypted to Recipients.
type Body struct {
	RecordID   string
	Part       BodyPart
	Recipients []age.Recipient
	Chunks     iter.Seq[[]byte]
}

func getMemberName(recordID string, part BodyPart) string {
	return recordID + "." + string(part) + ".age"
}

// A Store writes and prunes the archives of one log. Write is safe for concurrent use, also with one PruneFiles.
type Store struct {
	dir       string
	maxBytes  int64
	retention time.Duration // 0 means no limit

	isLoaded bool // PruneFiles has added the archives of earlier runs to owners

	mu           sync.Mutex        // guards the fields below, the owners and their archives
	owners       map[string]*owner // by the hash of the user's key
	archiveNames map[string]bool   // of the owners' archives; maxBytes/diskBlockSize bounds their number
}

// An owner is a user who has archives.
type owner struct {
	idleArchives []*archive // those without a writer, the least recently written first
	writerCount  int
	size         int64 // of all its archives, in bytes
}

type archive struct {
	name           string
	size           int64     // in bytes, rounded up to diskBlockSize
	appendDeadline time.Time // zero if it is from an earlier run or a write has failed
	modified       time.Time
}

// NewStore returns the store of the log in logDir. It creates nothing before the first Write.
func NewStore(logDir string, maxBytes int64, retention time.Duration) *Store {
	return &Store{
		dir: filepath.Join(logDir, DirName), maxBytes: maxBytes, retention: retention,
		owners: map[string]*owner{}, archiveNames: map[string]bool{},
	}
}

// Write encrypts body to a new member of an archive of userKey. It returns the reference that Read needs, and
// the number of bytes that it appended.
func (s *Store) Write(userKey string, body Body) (referenceText string, size int64, err error) {
	o, a := s.acquireArchive(userKey, time.Now().UTC())
	var m member
	defer func() { s.releaseArchive(o, a, m) }()
	if m, err = appendMember(filepath.Join(s.dir, a.name), body); err != nil {
		return "", 0, err
	}
	return reference{archiveName: a.name, offset: m.start, digest: m.digest}.String(), m.end - m.start, nil
}

// acquireArchive returns an archive of userKey, which is neither acquired again nor pruned before releaseArchive.
// A new one starts when the user's others are full, are past their appendDeadline or have a writer.
func (s *Store) acquireArchive(userKey string, now time.Time) (*owner, *archive) {
	digest := sha256.Sum256([]byte(userKey))
	ownerID := hex.EncodeToString(digest[:ownerIDBytes])
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.getOrAddOwner(ownerID)
	o.writerCount++
	fullSize := s.maxBytes / int64(len(s.owners)) / archivesPerShare
	// With concurrent writers, the last archive can be full while one shortly before it is not.
	for i := len(o.idleArchives) - 1; i >= max(0, len(o.idleArchives)-archivesPerShare); i-- {
		if a := o.idleArchives[i]; now.Before(a.appendDeadline) && a.size <= fullSize {
			o.idleArchives = slices.Delete(o.idleArchives, i, i+1)
			return o, a
		}
	}
	for ; ; now = now.Add(time.Nanosecond) { // a coarse clock repeats names
		name := now.Format(archiveTimeLayout) + ownerSeparator + ownerID + archiveExtension
		if !s.archiveNames[name] {
			s.archiveNames[name] = true
			return o, &archive{name: name, appendDeadline: s.computeAppendDeadline(now)}
		}
	}
}

// computeAppendDeadline returns when an archive stops receiving members, which is at the end of its UTC day at the latest.
func (s *Store) computeAppendDeadline(created time.Time) time.Time {
	const day = 24 * time.Hour
	remaining := day - created.Sub(created.Truncate(day))
	if s.retention > 0 {
		remaining = min(remaining, s.retention/archivesPerRetention)
	}
	return created.Add(remaining)
}

// releaseArchive returns a to its owner. written is the zero value if the write has failed.
func (s *Store) releaseArchive(o *owner, a *archive, written member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.writerCount--
	a.modified = time.Now() // also after a failure, so that idleArchives stays sorted
	if written.end == 0 {
		a.appendDeadline = time.Time{} // it may end in a partial member
	} else {
		size := roundUp(written.end, diskBlockSize)
		o.size += size - a.size
		a.size = size
	}
	if a.size > 0 {
		o.idleArchives = append(o.idleArchives, a)
	} else {
		delete(s.archiveNames, a.name) // appendMember has removed the file
	}
}

// getOrAddOwner returns the entry of id in s.owners. The caller holds s.mu.
func (s *Store) getOrAddOwner(id string) *owner {
	if s.owners[id] == nil {
		s.owners[id] = &owner{}
	}
	return s.owners[id]
}

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }
