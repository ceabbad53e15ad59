//go:build !amd64

package keyword

// skipText returns the length of a prefix of text that is ASCII, and in which no keyword starts.
// Without vector instructions the prefilter itself is faster, so it skips nothing.
func (*nibbleFilter) skipText([]byte) int { return 0 }
