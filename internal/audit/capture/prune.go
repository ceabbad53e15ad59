package capture

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// PruneFiles deletes the archives whose newest member is past the retention. Then, while the total exceeds the size
// limit, it deletes the least recently written archive of the owner who has the most bytes. It returns the time of the
// newest deleted member, or the zero time.
func (s *Store) PruneFiles() (newestDeleted time.Time, err error) {
	if !s.isLoaded {
		if err := s.loadArchives(); err != nil {
			return newestDeleted, err
		}
		s.isLoaded = true
	}
	for _, a := range s.removePrunableArchives(time.Now()) {
		removeErr := os.Remove(filepath.Join(s.dir, a.name))
		if removeErr != nil && !errors.Is(removeErr, fs.ErrNotExist) {
			err, s.isLoaded = errors.Join(err, removeErr), false // the next call finds the archive again
		} else if a.modified.After(newestDeleted) {
			newestDeleted = a.modified
		}
	}
	return newestDeleted, err
}

// removePrunableArchives removes the archives to delete from s.owners, and returns them.
func (s *Store) removePrunableArchives(now time.Time) (removed []*archive) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var totalBytes int64
	for _, o := range s.owners {
		for s.retention > 0 && len(o.idleArchives) > 0 && now.Sub(o.idleArchives[0].modified) > s.retention {
			removed = append(removed, s.removeOldestArchive(o))
		}
		totalBytes += o.size
	}
	if totalBytes > s.maxBytes {
		removed = append(removed, s.removeExcessArchives(totalBytes-s.maxBytes)...)
	}
	maps.DeleteFunc(s.owners, func(_ string, o *owner) bool { return len(o.idleArchives)+o.writerCount == 0 })
	return removed
}

// removeExcessArchives removes and returns archives of at least excessBytes, each from the owner who then has the most
// bytes. The caller holds s.mu, so the owners are sorted once instead of being searched for each archive.
func (s *Store) removeExcessArchives(excessBytes int64) (removed []*archive) {
	compareSizes := func(x, y *owner) int { return cmp.Compare(x.size, y.size) }
	owners := slices.SortedFunc(maps.Values(s.owners), compareSizes)
	for last := len(owners) - 1; excessBytes > 0; {
		largest := owners[last]
		if len(largest.idleArchives) == 0 {
			break // until its write has ended
		}
		excessBytes -= largest.idleArchives[0].size
		removed = append(removed, s.removeOldestArchive(largest))
		i, _ := slices.BinarySearchFunc(owners[:last], largest, compareSizes)
		owners = slices.Insert(owners[:last], i, largest)
	}
	return removed
}

// removeOldestArchive removes and returns the first idle archive of o. The caller holds s.mu.
func (s *Store) removeOldestArchive(o *owner) *archive {
	oldest := o.idleArchives[0]
	o.idleArchives, o.size = o.idleArchives[1:], o.size-oldest.size
	delete(s.archiveNames, oldest.name)
	return oldest
}

// loadArchives adds the archives on disk that s.owners lacks.
func (s *Store) loadArchives() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		ownerID, isArchive := parseOwnerID(entry.Name())
		if !isArchive {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		s.addArchive(ownerID, &archive{name: entry.Name(), size: roundUp(info.Size(), diskBlockSize), modified: info.ModTime()})
	}
	return nil
}

// addArchive adds a to the archives of ownerID, unless it is among them.
func (s *Store) addArchive(ownerID string, a *archive) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.archiveNames[a.name] {
		return
	}
	s.archiveNames[a.name] = true
	o := s.getOrAddOwner(ownerID)
	// File systems have coarse timestamps, so the name, which starts with the creation time, breaks a tie.
	i, _ := slices.BinarySearchFunc(o.idleArchives, a, func(x, y *archive) int {
		return cmp.Or(x.modified.Compare(y.modified), strings.Compare(x.name, y.name))
	})
	o.idleArchives, o.size = slices.Insert(o.idleArchives, i, a), o.size+a.size
}

// parseOwnerID returns the owner in the name of an archive. isArchive is false for any other name.
func parseOwnerID(name string) (ownerID string, isArchive bool) {
	name, hasExtension := strings.CutSuffix(name, archiveExtension)
	created, ownerID, _ := strings.Cut(name, ownerSeparator)
	_, err := time.Parse(archiveTimeLayout, created)
	return ownerID, hasExtension && err == nil
}
