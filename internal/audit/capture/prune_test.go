package capture

import (
	"fmt"
	"testing"
	"time"
)

// newStoreWithArchives returns a store whose owner number i has getArchiveCount(i) archives of one disk block.
func newStoreWithArchives(maxBlocks int64, ownerCount int, getArchiveCount func(int) int) *Store {
	s := NewStore("", maxBlocks*diskBlockSize, 0)
	for i := range ownerCount {
		for j := range getArchiveCount(i) {
			s.addArchive(fmt.Sprint(i), &archive{name: fmt.Sprint(i, j), size: diskBlockSize, modified: time.Unix(int64(j), 0)})
		}
	}
	return s
}

func TestSizeLimitReducesTheLargestOwnersToAnEqualSize(t *testing.T) {
	s := newStoreWithArchives(1+2+3+4+6*5, 10, func(i int) int { return i + 1 })
	s.removePrunableArchives(time.Now())
	for i := range 10 {
		if count := len(s.owners[fmt.Sprint(i)].idleArchives); count != min(i+1, 5) {
			t.Errorf("owner %d has %d archives, expected %d", i, count, min(i+1, 5))
		}
	}
}

// Writes are blocked for the measured time.
func BenchmarkRemoveOneArchiveOfEachOf10000Owners(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		s := newStoreWithArchives(10_000, 10_000, func(int) int { return 2 })
		b.StartTimer()
		s.removePrunableArchives(time.Now())
	}
}
