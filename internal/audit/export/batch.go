package export

import "mcp-guardian/internal/audit/store"

// A recordBatch holds copies of lines in a reused buffer.
type recordBatch struct {
	text  []byte
	lines [][]byte
}

func (b *recordBatch) clearLines() { b.text, b.lines = b.text[:0], b.lines[:0] }

func (b *recordBatch) readLines(c *store.Cursor, end store.Position) error {
	for len(b.lines) < MaxBatchRecords && len(b.text) < maxBatchBytes {
		line, err := c.ReadLine(end)
		if line == nil {
			return err
		}
		b.text = append(b.text, line...)
		b.lines = append(b.lines, b.text[len(b.text)-len(line):])
	}
	return nil
}
