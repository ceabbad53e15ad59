package store

import "bytes"

// RingSize is the number of records that stay in memory.
const RingSize = 1000

// A ringBuffer holds the newest lines, undecoded. It reuses their buffers, so that adding a line rarely allocates.
type ringBuffer struct {
	slots     [RingSize]ringSlot
	nextIndex int
}

type ringSlot struct {
	seq  uint64
	line []byte
}

func (r *ringBuffer) addLine(seq uint64, line []byte) {
	s := &r.slots[r.nextIndex]
	if cap(s.line) > 4*len(line) {
		s.line = nil
	}
	s.seq, s.line = seq, append(s.line[:0], line...)
	r.nextIndex = (r.nextIndex + 1) % RingSize
}

// CopyRecentLines returns copies of the lines in memory whose seq is above afterSeq, the oldest first,
// and the seq of the last record.
func (l *Log) CopyRecentLines(afterSeq uint64) (lines [][]byte, lastSeq uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range RingSize {
		if slot := l.recentLines.slots[(l.recentLines.nextIndex+i)%RingSize]; slot.seq > afterSeq {
			lines = append(lines, bytes.Clone(slot.line))
		}
	}
	return lines, l.lastLink.Seq
}
