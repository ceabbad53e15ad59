package dlp

import (
	"bytes"
	"hash/maphash"
	"slices"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
)

const (
	// MaxValueHashes bounds chain.ScanResult.ValueHashes.
	MaxValueHashes = 64
	// distinctEntrySize is the memory for one entry of a distinctCounter, in bytes.
	distinctEntrySize = 64
)

// EnableDistinctCounts makes Reply set chain.ScanResult.Distinct. It must be called before the stage is used.
func (s *Stage) EnableDistinctCounts() { s.countsDistinct = true }

// SetValueHasher makes Request pass each value that it finds, decoded, to hash, and store the results in
// chain.ScanResult.ValueHashes. hash must be safe for concurrent use and must not retain value. SetValueHasher must
// be called before the stage is used.
func (s *Stage) SetValueHasher(hash func(value []byte) string) { s.hashValue = hash }

// A valueCollector receives the decoded value of each finding that a redactor counts. It must not retain value.
type valueCollector func(detector *detect.Detector, value []byte)

// collectValues passes findings, which are in text, to r.collector.
func (r *redactor) collectValues(text *match.Text, findings []detect.Finding) {
	for _, f := range findings {
		if f.Encoded != nil {
			r.collectValues(&match.Text{Raw: f.Encoded.Text}, f.Encoded.Findings)
			continue
		}
		r.scratch = text.AppendDecoded(r.scratch[:0], f.Span)
		r.collector(f.Detector, r.scratch)
	}
}

// newHashCollector returns a collector that adds distinct hashes to scan.
func newHashCollector(scan *chain.ScanResult, hashValue func([]byte) string) valueCollector {
	return func(_ *detect.Detector, value []byte) {
		if scan.ValueHashesTruncated {
			return
		}
		switch hash := hashValue(value); {
		case slices.Contains(scan.ValueHashes, hash):
		case len(scan.ValueHashes) == MaxValueHashes:
			scan.ValueHashesTruncated = true
		default:
			scan.ValueHashes = append(scan.ValueHashes, hash)
		}
	}
}

// newDistinctCollector returns a collector that counts distinct values in scan.Distinct, by detector and by group.
// Letter case is ignored in personal data.
func newDistinctCollector(scan *chain.ScanResult, meter match.MemoryMeter) valueCollector {
	type entry struct {
		name string
		hash uint64
	}
	seed, seen := maphash.MakeSeed(), map[entry]struct{}{}
	scan.Distinct = map[string]int{}
	return func(detector *detect.Detector, value []byte) {
		if detector.Group == detect.PII || detector.Group == detect.Personal {
			value = bytes.ToLower(value)
		}
		hash := maphash.Bytes(seed, value)
		for _, name := range [...]string{detector.Name, detector.Group} {
			if _, isSeen := seen[entry{name, hash}]; !isSeen && name != "" {
				meter.Acquire(distinctEntrySize)
				seen[entry{name, hash}] = struct{}{}
				scan.Distinct[name]++
			}
		}
	}
}
