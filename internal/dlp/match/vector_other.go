//go:build !amd64

package match

// findRun returns the offset of the first MinRunLength consecutive run bytes in raw, or -1.
func findRun(raw []byte) int { return findRunPortable(raw) }

// scanChunks filters whole chunks of raw.
func (s *prefilter) scanChunks(raw []byte, batch *hitBatch) { s.scanChunksPortable(raw, batch) }

// selectCandidates returns a bit for each of hits that is worth probing.
func (g *patternGroup) selectCandidates(raw []byte, base int, hits []uint16, results *candidateBatch) uint64 {
	return g.selectCandidatesPortable(raw, base, hits, results)
}

func measureRun(raw []byte) (length int, counters uint64) { return measureRunPortable(raw) }
