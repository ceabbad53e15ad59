package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxOwners bounds the keys of each kind. The least recently used one is dropped.
	maxOwners = 100_000

	sessionKeyPrefix = "s"
	userKeyPrefix    = "u"
)

// ownerFile keeps owners in memory and appends each change to a file, as a line
// "<prefix><hash of the name> <owner>". The last line for a key holds.
type ownerFile struct {
	path     string
	capacity int

	mu              sync.Mutex
	sessions, users *simplelru.LRU[string, string]
	lineCount       int
	needsNewline    bool // the file may end in a partial line
}

func openOwnerFile(path string, capacity int) (*ownerFile, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f := &ownerFile{path: path, capacity: capacity, needsNewline: len(data) > 0 && data[len(data)-1] != '\n'}
	f.sessions, _ = simplelru.NewLRU[string, string](capacity, nil) // fails only for a capacity below 1
	f.users, _ = simplelru.NewLRU[string, string](capacity, nil)
	for line := range strings.Lines(string(data)) {
		f.lineCount++
		// A truncated owner matches no process, so its state counts as lost.
		if fields := strings.Fields(line); len(fields) == 2 {
			f.selectCache(fields[0]).Add(fields[0], fields[1])
		}
	}
	return f, nil
}

func (f *ownerFile) selectCache(hashedKey string) *simplelru.LRU[string, string] {
	if strings.HasPrefix(hashedKey, sessionKeyPrefix) {
		return f.sessions
	}
	return f.users
}

func hashOwnerKey(key OwnerKey) string {
	prefix := userKeyPrefix
	if key.IsSession {
		prefix = sessionKeyPrefix
	}
	hash := sha256.Sum256([]byte(key.Name))
	return fmt.Sprintf("%s%x", prefix, hash[:16])
}

// GetOwner implements Owners.
func (f *ownerFile) GetOwner(_ context.Context, key OwnerKey) (string, error) {
	hashedKey := hashOwnerKey(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	owner, _ := f.selectCache(hashedKey).Get(hashedKey)
	return owner, nil
}

// SwapOwner implements Owners. It writes to the disk only if the owner changes.
func (f *ownerFile) SwapOwner(_ context.Context, key OwnerKey, owner string) (string, error) {
	previous, err := f.storeOwner(hashOwnerKey(key), owner)
	if err != nil || previous == owner {
		return previous, err
	}
	// Call fsync outside f.mu, so that other callers are not blocked. If it fails, the line survives a process
	// crash but may not survive a power failure.
	_ = writeOwnerFile(f.path, os.O_APPEND, nil, true)
	return previous, nil
}

func (f *ownerFile) storeOwner(hashedKey, owner string) (previous string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	cache := f.selectCache(hashedKey)
	previous, _ = cache.Get(hashedKey)
	if previous == owner {
		return previous, nil
	}
	if err := f.appendLine(hashedKey + " " + owner + "\n"); err != nil {
		return "", err
	}
	cache.Add(hashedKey, owner)
	return previous, nil
}

// appendLine succeeds even if compaction fails, which needs more free space than one line.
func (f *ownerFile) appendLine(line string) error {
	if f.lineCount >= 4*f.capacity && f.compactFile() != nil {
		f.lineCount -= f.capacity // retry after that many lines
	}
	if f.needsNewline {
		line = "\n" + line
	}
	err := writeOwnerFile(f.path, os.O_APPEND, []byte(line), false)
	f.lineCount++
	f.needsNewline = err != nil
	return err
}

// compactFile replaces the file with one line for each key in memory.
func (f *ownerFile) compactFile() error {
	var data []byte
	for _, cache := range []*simplelru.LRU[string, string]{f.sessions, f.users} {
		for _, hashedKey := range cache.Keys() {
			owner, _ := cache.Peek(hashedKey)
			data = fmt.Appendln(data, hashedKey, owner)
		}
	}
	temporaryPath := f.path + ".tmp"
	if err := writeOwnerFile(temporaryPath, os.O_TRUNC, data, true); err != nil {
		return errors.Join(err, os.Remove(temporaryPath))
	}
	if err := os.Rename(temporaryPath, f.path); err != nil {
		return err
	}
	f.lineCount, f.needsNewline = f.sessions.Len()+f.users.Len(), false
	return nil
}

func writeOwnerFile(path string, openFlag int, data []byte, shouldSync bool) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|openFlag, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil && shouldSync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
