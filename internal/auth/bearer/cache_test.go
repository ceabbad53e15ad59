package bearer

import (
	"fmt"
	"testing"
)

func TestCacheEnforcesEntryAndByteLimits(t *testing.T) {
	for _, size := range []int{0, MaxTokenSize} {
		c := NewCache[int]()
		for i := range 2 * maxCachedTokens {
			c.Put(fmt.Sprintf("%08d", i/2*3), i, size) // each twice
			c.Put(fmt.Sprintf("%08d", i*3+1), i, size)
		}
		_, keptOldest := c.Get("00000001")
		if expected := min(maxCachedTokens, maxCachedBytes/(size+8)); c.entries.Len() != expected || c.bytes != expected*(size+8) || keptOldest {
			t.Errorf("size %d: %d entries of %d bytes, expected %d entries", size, c.entries.Len(), c.bytes, expected)
		}
	}
}
