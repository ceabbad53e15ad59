package store

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
)

// A Position is a line boundary in the log.
type Position struct {
	Segment Segment
	Offset  int64
	Seq     uint64 // of the record before it
}

// GetMaxPosition returns a position past the end of any log.
func GetMaxPosition() Position { return Position{Segment: math.MaxUint64} }

// A Cursor reads the lines of a log in order while it grows and rotates. It is not safe for concurrent use.
type Cursor struct {
	dir         string
	startAfter  uint64 // records up to this seq are skipped
	seq         uint64 // every record up to this one has been read or skipped
	isSkipping  bool   // the record with seq startAfter has not been reached
	segment     Segment
	file        *os.File
	lines       *lineReader
	nextSegment Segment // 0 until a later segment is known to exist
}

// NewCursor returns a cursor over the segments in dir that starts after the record whose seq is after.
func NewCursor(dir string, after uint64) *Cursor {
	return &Cursor{dir: dir, startAfter: after, seq: after, lines: newLineReader()}
}

// ReadLine returns the next line before end, or nil if there is none yet. The line is valid until the next call.
func (c *Cursor) ReadLine(end Position) ([]byte, error) {
	for c.segment < end.Segment || c.segment == end.Segment && c.lines.offset < end.Offset {
		line, err := c.readSegmentLine()
		if errors.Is(err, io.EOF) {
			hasMore, err := c.advanceSegment()
			if !hasMore {
				return nil, err
			}
			continue
		} else if err != nil {
			return nil, err
		}
		t, signed := ParseTrailer(line)
		if c.isSkipping && (!signed || t.Link.Seq <= c.startAfter) {
			c.isSkipping = !signed || t.Link.Seq < c.startAfter
			continue
		}
		c.isSkipping = false
		if len(line) == 0 {
			continue
		}
		if signed && t.Link.Seq == c.seq+1 { // so that an edited number cannot make a checkpoint jump
			c.seq++
		}
		return line, nil
	}
	c.seq = max(c.seq, end.Seq)
	return nil, nil
}

// Seq returns the number up to which every record has been read or skipped.
func (c *Cursor) Seq() uint64 { return c.seq }

func (c *Cursor) readSegmentLine() ([]byte, error) {
	if c.file == nil {
		return nil, io.EOF
	}
	line, err := c.lines.readLine()
	if err != nil {
		// Rewind to the start of the incomplete line, so that the next call reads all of it.
		c.lines.reader.Reset(io.NewSectionReader(c.file, c.lines.offset, math.MaxInt64-c.lines.offset))
	}
	return line, err
}

// advanceSegment reports whether more lines may be available. After it finds a later segment, it keeps the current
// one for one more read, because lines may have been appended just before the rotation.
func (c *Cursor) advanceSegment() (bool, error) {
	if c.nextSegment == 0 {
		segments, err := ListSegments(c.dir)
		for _, s := range segments {
			if s > c.segment && (c.nextSegment == 0 || uint64(s) <= c.startAfter+1) {
				c.nextSegment = s
			}
		}
		return c.nextSegment != 0, err
	}
	next := c.nextSegment
	c.nextSegment = 0
	f, err := os.Open(next.Path(c.dir))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist), err
	}
	c.Close()
	c.file, c.segment, c.seq = f, next, max(c.seq, uint64(next)-1)
	c.isSkipping = uint64(next) <= c.startAfter
	c.lines.reader.Reset(f)
	c.lines.offset = 0
	return true, nil
}

// Close closes the current segment file.
func (c *Cursor) Close() {
	if c.file != nil {
		c.file.Close()
	}
}
