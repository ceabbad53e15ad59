package app

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// gcHeadroom is how many bytes may be allocated between two collections, in addition to
	// Go's default of one live heap. The gateway's live heap is a few megabytes, so under
	// load the default would mark the whole policy many times a second.
	gcHeadroom = 24 << 20
	// minLiveHeap is the runtime's minimum heap size, which also scales with GOGC.
	minLiveHeap = 4 << 20
	// gcAdjustInterval is the interval at which GOGC is adjusted to the live heap.
	gcAdjustInterval = 100 * time.Millisecond
	// gcPercentStep rounds GOGC, since each change stops the world.
	gcPercentStep = 50

	// baseMemory is the part of the runtime's memory limit for what limits.bytes-in-flight
	// does not count: the policy, caches, connections and goroutine stacks.
	baseMemory = 512 << 20
)

// configureGC sets GOGC and GOMEMLIMIT, each unless the environment sets it. The
// memory limit bounds garbage, which could otherwise double a full budget's memory.
func (a *App) configureGC() {
	go debug.FreeOSMemory() // an idle gateway would keep the garbage of its start for minutes
	if os.Getenv("GOGC") == "" {
		ctx, cancel := context.WithCancel(context.Background())
		go adjustGCPercent(ctx)
		a.addStopFunc(cancel)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		previous := debug.SetMemoryLimit(int64(a.cfg.Limits.InFlight) + baseMemory)
		a.addStopFunc(func() { debug.SetMemoryLimit(previous) })
	}
}

// adjustGCPercent keeps GOGC at computeGCPercent of the live heap until ctx ends.
// A constant GOGC that suits a small heap would multiply the memory of large messages.
func adjustGCPercent(ctx context.Context) {
	const defaultPercent = 100
	defer debug.SetGCPercent(defaultPercent)
	liveHeap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	activePercent := defaultPercent
	for tick := time.Tick(gcAdjustInterval); ; {
		metrics.Read(liveHeap)
		if percent := computeGCPercent(liveHeap[0].Value.Uint64()); percent != activePercent {
			debug.SetGCPercent(percent)
			activePercent = percent
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// computeGCPercent returns the GOGC that allows up to liveBytes + gcHeadroom of allocation between collections.
func computeGCPercent(liveBytes uint64) int {
	extraPercent := int(100 * gcHeadroom / max(liveBytes, minLiveHeap))
	return 100 + extraPercent/gcPercentStep*gcPercentStep
}
