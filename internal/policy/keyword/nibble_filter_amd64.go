package keyword

import "golang.org/x/sys/cpu"

// skipText returns the length of a prefix of text that is ASCII, and in which no keyword starts.
func (f *nibbleFilter) skipText(text []byte) int {
	if cpu.X86.HasAVX2 {
		return skipBlocks(f, text)
	}
	return 0
}

// skipBlocks implements skipText with AVX2. It stops at the first window that f accepts, and before a block of 32
// windows that holds a non-ASCII byte or exceeds text.
//
//go:noescape
func skipBlocks(f *nibbleFilter, text []byte) int
