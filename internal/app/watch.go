package app

import (
	"context"
	"fmt"
	"hash/maphash"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"mcp-guardian/internal/policy/bundle"
)

// pollInterval is the interval at which the watched files are checked. Polling, unlike
// change notification, works on network mounts and for a ConfigMap's symlink swap.
const pollInterval = 300 * time.Millisecond

// startWatchers starts the goroutines that reload when a file changes after loaded, or a remote bundle changes.
func (a *App) startWatchers(loaded time.Time) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { a.watchFiles(ctx, loaded) })
	watching.Go(func() { a.watchBundle(ctx) })
	a.addStopFunc(func() {
		cancel()
		watching.Wait()
	})
}

// watchFiles reloads when a change has been stable for one pollInterval, because a
// partly written file may be valid and lack its last rules.
func (a *App) watchFiles(ctx context.Context, loaded time.Time) {
	seed := maphash.MakeSeed()
	first := a.computeFingerprint(seed)
	activeSum, previousSum := first.sum, first.sum
	if first.newest.After(loaded) && first.newest.Before(time.Now()) {
		activeSum = 0
	}
	for tick := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		now := a.computeFingerprint(seed).sum
		if now == previousSum && now != activeSum {
			activeSum = now
			_ = a.Reload(ctx, "file") // Reload logs and audits its error
		}
		previousSum = now
	}
}

// watchBundle polls the active policy's remote bundle, and reloads when it changes.
func (a *App) watchBundle(ctx context.Context) {
	for ctx.Err() == nil {
		g := a.current.Load()
		until, stop := context.WithCancel(ctx)
		stopAfterFunc := context.AfterFunc(g.replaced, stop)
		bundle.PollBundle(until, g.cfg, a.Log, g.policy, func() { _ = a.Reload(ctx, "bundle") })
		<-until.Done()
		stopAfterFunc()
		stop()
	}
}

// A fileFingerprint is a hash of the paths, sizes and modification times of files.
type fileFingerprint struct {
	hash               maphash.Hash
	sum                uint64
	newest             time.Time
	visitedDirectories map[string]bool
}

func (a *App) computeFingerprint(seed maphash.Seed) *fileFingerprint {
	g := a.current.Load()
	paths := g.cfg.WatchedPaths()
	if cfg := a.lastParsedConfig.Load(); cfg != nil {
		paths = append(paths, cfg.WatchedPaths()...) // a change to these may fix a failed reload
	}
	slices.Sort(paths)
	s := &fileFingerprint{visitedDirectories: map[string]bool{string(a.cfg.DataDir): true}}
	s.hash.SetSeed(seed)
	for _, path := range slices.Compact(paths) {
		s.addPath(path)
	}
	s.sum = s.hash.Sum64()
	return s
}

func (s *fileFingerprint) addPath(path string) {
	target, _ := filepath.EvalSymlinks(path)
	info, err := os.Stat(target)
	if err != nil {
		return
	}
	if !info.IsDir() {
		fmt.Fprintln(&s.hash, path, target, info.Size(), info.ModTime().UnixNano())
		if info.ModTime().After(s.newest) {
			s.newest = info.ModTime()
		}
		return
	}
	if s.visitedDirectories[target] {
		return
	}
	s.visitedDirectories[target] = true
	entries, _ := os.ReadDir(target) // an unreadable directory hashes like an empty one
	for _, entry := range entries {
		name := entry.Name()
		loadable := entry.Type()&(os.ModeDir|os.ModeSymlink) != 0 || slices.Contains(policyExtensions, strings.ToLower(filepath.Ext(name)))
		if loadable && !strings.HasPrefix(name, ".") {
			s.addPath(filepath.Join(path, name))
		}
	}
}

// policyExtensions keeps other files in a policy directory, such as the gateway's own log, from causing reloads.
var policyExtensions = []string{".rego", ".json", ".yaml", ".yml"}
