package detect

import (
	"bytes"
	"encoding/base64"
	"sort"
)

// A base64Batch holds the decoded texts of short base64 strings. A scan of its own would cost each several times more
// than its bytes do, so one pass first selects those that have a candidate for a match.
type base64Batch struct {
	texts [batchSize]byte // each text has a zero byte on both sides
	items []batchItem
	size  int // the end of the last text
}

const batchSize = 4 << 10

// A batchItem is one base64 string of a base64Batch.
type batchItem struct {
	run          span // in the scanned text
	text         span // in base64Batch.texts
	encoding     *base64.Encoding
	isBinary     bool
	hasCandidate bool
}

// addToBatch decodes code, the text of run, for scanBatch. It returns false if code is not valid in encoding. code has
// at most maxShortBase64 bytes.
func (s *scanState) addToBatch(run span, code []byte, encoding *base64.Encoding) bool {
	b := s.batch
	if b.size+maxShortBase64 > batchSize {
		s.scanBatch()
	}
	start := b.size + 1
	size, err := encoding.Decode(b.texts[start:], code)
	if err != nil {
		return false
	}
	b.size = start + size
	b.texts[b.size] = 0
	b.items = append(b.items, batchItem{})
	item := &b.items[len(b.items)-1] // as in addFinding
	item.run, item.text, item.encoding = run, span{Start: start, End: b.size}, encoding
	return true
}

// scanBatch scans the items of s.batch that are text, and empties it.
func (s *scanState) scanBatch() {
	b := s.batch
	items, texts := b.items, b.texts[:b.size]
	if len(items) == 0 {
		return
	}
	b.items, b.size = items[:0], 0
	for n := range items {
		if item := &items[n]; !isText(texts[item.text.Start:item.text.End]) {
			clear(texts[item.text.Start:item.text.End])
			item.isBinary = true
		}
	}
	s.scanner.set.VisitCandidates(texts, func(candidate span) {
		first := sort.Search(len(items), func(n int) bool { return items[n].text.End > candidate.Start })
		for n := first; n < len(items) && items[n].text.Start < candidate.End; n++ {
			items[n].hasCandidate = true
		}
	})
	for n := range items {
		if item := &items[n]; item.hasCandidate && !item.isBinary {
			s.scanDecodedText(item.run, bytes.Clone(texts[item.text.Start:item.text.End]), item.encoding)
		}
	}
}
