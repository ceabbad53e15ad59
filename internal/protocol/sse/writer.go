package sse

import (
	"bytes"
	"io"
	"iter"
	"strings"
)

// ChunkSeq yields chunks of bytes, each with a flag that is true for the last chunk.
type ChunkSeq = iter.Seq2[[]byte, bool]

// NewSingleChunk returns a Data that yields data as one chunk.
func NewSingleChunk(data []byte) ChunkSeq {
	return func(yield func([]byte, bool) bool) { yield(data, true) }
}

// Write writes one event. The id, type and retry must be single lines, as those of a Reader are.
func Write(w io.Writer, e Event, data ChunkSeq) error {
	head := make([]byte, 0, 64)
	if e.HasComment {
		for line := range strings.SplitSeq(strings.ReplaceAll(e.Comment, "\r", "\n"), "\n") {
			head = appendField(head, ":", line)
		}
	}
	if e.Type != "" {
		head = appendField(head, "event: ", e.Type)
	}
	if e.HasID {
		head = appendField(head, "id: ", e.ID)
	}
	if e.Retry != "" {
		head = appendField(head, "retry: ", e.Retry)
	}
	if e.HasData {
		lines := dataFieldWriter{w: w}
		lines.writeBytes(append(head, "data: "...))
		for chunk := range data {
			lines.writeChunk(chunk)
			if lines.err != nil {
				return lines.err
			}
		}
		head = append(head[:0], '\n')
	}
	_, err := w.Write(append(head, '\n'))
	return err
}

func appendField(dst []byte, name, value string) []byte {
	return append(append(append(dst, name...), value...), '\n')
}

// A dataFieldWriter starts a new data field at each line break. It stops writing after the first error.
type dataFieldWriter struct {
	w       io.Writer
	afterCR bool
	err     error
}

func (d *dataFieldWriter) writeChunk(chunk []byte) {
	for len(chunk) > 0 {
		if d.afterCR {
			chunk, d.afterCR = bytes.TrimPrefix(chunk, []byte("\n")), false
		}
		end := findLineEnd(chunk)
		d.writeBytes(chunk[:end])
		if end < len(chunk) {
			d.writeBytes([]byte("\ndata: "))
			d.afterCR = chunk[end] == '\r'
			end++
		}
		chunk = chunk[end:]
	}
}

func (d *dataFieldWriter) writeBytes(b []byte) {
	if d.err == nil {
		_, d.err = d.w.Write(b)
	}
}
