package app

import "testing"

func TestGCPercentFallsToDefaultAsLiveHeapGrows(t *testing.T) {
	for liveBytes, expected := range map[uint64]int{0: 700, 4 << 20: 700, 8 << 20: 400, 24 << 20: 200, 64 << 20: 100} {
		if actual := computeGCPercent(liveBytes); actual != expected {
			t.Errorf("computeGCPercent(%d) = %d, expected %d", liveBytes, actual, expected)
		}
	}
}
