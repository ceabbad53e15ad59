package match

import "golang.org/x/sys/cpu"

// hasVectorKernels is true if the CPU has every instruction of this package's assembly. BMI2 implies LZCNT.
var hasVectorKernels = cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasBMI2 && cpu.X86.HasPOPCNT

//go:noescape
func scanChunksAVX2(s *prefilter, raw []byte, batch *hitBatch)

//go:noescape
func selectCandidatesAVX2(group *patternGroup, raw []byte, base int, hits []uint16, results *candidateBatch) uint64

// scanChunks is scanChunksPortable, in assembly if possible.
func (s *prefilter) scanChunks(raw []byte, batch *hitBatch) {
	if hasVectorKernels {
		scanChunksAVX2(s, raw, batch)
	} else {
		s.scanChunksPortable(raw, batch)
	}
}

// selectCandidates is selectCandidatesPortable, in assembly if possible.
func (g *patternGroup) selectCandidates(raw []byte, base int, hits []uint16, results *candidateBatch) uint64 {
	if hasVectorKernels {
		return selectCandidatesAVX2(g, raw, base, hits, results)
	}
	return g.selectCandidatesPortable(raw, base, hits, results)
}
