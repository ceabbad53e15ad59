package store

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	// MaxLineBytes exceeds the size of any record within the field limits of package audit.
	MaxLineBytes = 4 << 20
	chunkSize    = 128 << 10
	// randomReadSize is the size of a read at an indexed offset, which holds a typical record.
	randomReadSize = 2 << 10
)

// A Segment identifies one file of the log by the seq of its first record.
type Segment uint64

// Path returns the path of the segment's file in dir.
func (s Segment) Path(dir string) string { return filepath.Join(dir, fmt.Sprintf("%016d.jsonl", s)) }

// ParseSegmentName returns the segment whose file has the base name name, and whether name has that format.
func ParseSegmentName(name string) (Segment, bool) {
	n, _ := strconv.ParseUint(strings.TrimSuffix(name, ".jsonl"), 10, 64)
	return Segment(n), n > 0 && Segment(n).Path("") == name
}

// ListSegments returns the segments in dir, the oldest first.
func ListSegments(dir string) ([]Segment, error) {
	entries, err := os.ReadDir(dir)
	var segments []Segment
	for _, entry := range entries {
		if s, ok := ParseSegmentName(entry.Name()); ok {
			segments = append(segments, s)
		}
	}
	return segments, err
}

// A lineReader reads lines in constant memory.
type lineReader struct {
	reader   *bufio.Reader
	overflow []byte // for a line that is longer than the buffer
	offset   int64  // of the byte after the last complete line
}

func newLineReader() *lineReader { return &lineReader{reader: bufio.NewReaderSize(nil, chunkSize)} }

// readLine returns the next line, which is valid until the next call. At the end of the file it returns io.EOF and
// the bytes after the last newline.
func (r *lineReader) readLine() ([]byte, error) {
	line, err := r.reader.ReadSlice('\n')
	size := len(line)
	if errors.Is(err, bufio.ErrBufferFull) {
		for r.overflow = append(r.overflow[:0], line...); errors.Is(err, bufio.ErrBufferFull); {
			line, err = r.reader.ReadSlice('\n')
			if size += len(line); size <= MaxLineBytes {
				r.overflow = append(r.overflow, line...)
			}
		}
		line = r.overflow
	}
	if size > MaxLineBytes {
		line = []byte("(a line too long to be a record)")
	}
	if err == nil {
		r.offset += int64(size)
	}
	return trimLine(line), err
}

// trimLine removes a byte order mark and surrounding whitespace, including a carriage return.
func trimLine(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))) }

// A FileLocation is a line of a file.
type FileLocation struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p FileLocation) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// ScanLines calls visit for each non-blank line of files until it returns false. It skips a segment's incomplete
// last line, which a running gateway may be writing, and files that were pruned after they were listed.
func ScanLines(files []string, visit func(location FileLocation, line []byte) bool) error {
	lines := newLineReader()
	for _, name := range files {
		f, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		lines.reader.Reset(f)
		_, isSegment := ParseSegmentName(filepath.Base(name))
		shouldContinue := true
		for location := (FileLocation{name, 1}); shouldContinue && err == nil; location.Line++ {
			var line []byte
			line, err = lines.readLine()
			if len(line) > 0 && (err == nil || !isSegment || !isTornLine(line)) {
				shouldContinue = visit(location, line)
			}
		}
		f.Close()
		if errors.Is(err, io.EOF) {
			err = nil
		}
		if !shouldContinue || err != nil {
			return err
		}
	}
	return nil
}

// ScanLinesAt calls visit with the non-blank line at each of offsets in the file at path, until it returns false.
// A line is valid until visit returns.
func ScanLinesAt(path string, offsets []uint32, visit func(line []byte) bool) error {
	if len(offsets) == 0 {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	lines := &lineReader{reader: bufio.NewReaderSize(nil, randomReadSize), offset: -1}
	for _, offset := range offsets {
		if distance := int64(offset) - lines.offset; lines.offset >= 0 && 0 <= distance && distance <= int64(lines.reader.Buffered()) {
			_, _ = lines.reader.Discard(int(distance)) // buffered bytes need no read
		} else {
			lines.reader.Reset(io.NewSectionReader(f, int64(offset), math.MaxInt64-int64(offset)))
		}
		lines.offset = int64(offset)
		line, err := lines.readLine()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(line) > 0 && !visit(line) {
			return nil
		}
	}
	return nil
}

// ScanLinesBackward calls visit with each non-blank line of the file at path, the last first, until it returns false.
func ScanLinesBackward(path string, visit func(line []byte) bool) error {
	return ScanFileBackward(path, func(line []byte, _ int64) bool {
		line = trimLine(line)
		return len(line) == 0 || visit(line)
	})
}

// readLogBackward yields the non-blank lines of the log in dir, the newest first. Each is valid until the next
// iteration.
func readLogBackward(dir string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		segments, err := ListSegments(dir)
		shouldContinue := true
		for i := len(segments) - 1; i >= 0 && shouldContinue && err == nil; i-- {
			err = ScanLinesBackward(segments[i].Path(dir), func(line []byte) bool {
				shouldContinue = yield(line, nil)
				return shouldContinue
			})
		}
		if err != nil && shouldContinue {
			yield(nil, err)
		}
	}
}

// ScanFileBackward calls visit with each line of the file at path and its offset, the last first, until it returns
// false. The first line is empty if the file ends in a newline. A line longer than MaxLineBytes is split.
func ScanFileBackward(path string, visit func(line []byte, offset int64) bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	end, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for buffer := make([]byte, min(end, chunkSize)); ; {
		start := max(0, end-int64(len(buffer)))
		chunk := buffer[:end-start]
		if _, err := f.ReadAt(chunk, start); err != nil {
			return err
		}
		for i := bytes.LastIndexByte(chunk, '\n'); i >= 0; i = bytes.LastIndexByte(chunk, '\n') {
			if !visit(chunk[i+1:], start+int64(i)+1) {
				return nil
			}
			chunk = chunk[:i]
		}
		if start == 0 || len(chunk) == MaxLineBytes {
			if !visit(chunk, start) || start == 0 {
				return nil
			}
			chunk = nil
		} else if len(chunk) == len(buffer) {
			buffer = make([]byte, min(2*len(buffer), MaxLineBytes))
		}
		end = start + int64(len(chunk))
	}
}
