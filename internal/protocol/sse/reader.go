// Package sse reads and writes server-sent events, as defined in
// https://html.spec.whatwg.org/multipage/server-sent-events.html.
package sse

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
)

// ContentType is the media type of an event stream.
const ContentType = "text/event-stream"

// An Event holds the fields of one event except its data, which may be large and is streamed.
type Event struct {
	Type    string
	ID      string
	Retry   string // a decimal number of milliseconds, at most maxRetryMilliseconds
	Comment string // the text after the colon, one line per comment

	// These distinguish an empty field from an absent one: an empty id resets the client's last event id.
	HasID, HasData, HasComment bool
}

// IsMessage reports whether clients read the event's data as a message.
func (e Event) IsMessage() bool { return e.Type == "" || e.Type == "message" }

// maxFieldSize bounds each field except data, in bytes. The text of a longer comment is discarded.
const maxFieldSize = 16 << 10

// maxRetryMilliseconds caps the retry field at one hour. DLP does not scan the field, so it must be too short for a
// value such as a card number.
const maxRetryMilliseconds = 60 * 60 * 1000

// ErrLongField reports an id, event or retry field of more than maxFieldSize bytes.
var ErrLongField = errors.New("an event has an id, event or retry field longer than 16 KiB")

// The read buffer grows when a read fills it, and shrinks between events, since most streams are idle.
const (
	minReadSize = 4 << 10
	maxReadSize = 128 << 10
)

// A Pool provides reusable byte slices. Get returns one with a capacity of at least size.
type Pool interface {
	Get(size int) []byte
	Put([]byte)
}

// A Reader parses events in bounded memory, independently of the chunk boundaries of its source.
type Reader struct {
	src          io.Reader
	pool         Pool
	buf          []byte
	unread       []byte
	isBufferFull bool  // the last read filled buf
	err          error // of the last read
	afterCR      bool
	isPastBOM    bool // a byte order mark can no longer come
	field        []byte
}

// NewReader returns a Reader of src. It gets its buffer from pool, and returns the buffer when src ends.
func NewReader(src io.Reader, pool Pool) *Reader { return &Reader{src: src, pool: pool} }

// Next reads one event and writes its data to data. A comment between events is returned as a separate event. An
// incomplete event at the end of the stream is discarded.
func (r *Reader) Next(data io.Writer) (Event, error) {
	if len(r.unread) == 0 && len(r.buf) > minReadSize {
		r.releaseBuffer()
	}
	var e Event
	for {
		name, hasValue, err := r.readFieldName()
		if err != nil {
			return Event{}, err
		}
		switch {
		case name == "" && !hasValue:
			if e != (Event{}) {
				return e, nil
			}
		case name == "data":
			if e.HasData {
				_, err = data.Write([]byte{'\n'})
			}
			e.HasData = true
			if hasValue && err == nil {
				err = r.copyFieldValue(data, true)
			}
		default:
			isFirstField := e == Event{}
			err = r.readMetadataField(&e, name, hasValue)
			if err == nil && isFirstField && e.HasComment {
				return e, nil
			}
		}
		if err != nil {
			return Event{}, err
		}
	}
}

// readMetadataField reads the value of a comment or of a field other than data into e.
func (r *Reader) readMetadataField(e *Event, name string, hasValue bool) error {
	var value boundedBuffer
	if hasValue {
		if err := r.copyFieldValue(&value, name != ""); err != nil {
			return err
		}
	}
	text, isTooLong := string(value), len(value) > maxFieldSize
	switch name {
	case "":
		if e.HasComment {
			text = e.Comment + "\n" + text
		}
		e.HasComment = true
		if len(text) <= maxFieldSize {
			e.Comment = text
		}
		return nil
	case "event":
		e.Type = text
	case "id":
		if !strings.Contains(text, "\x00") {
			e.ID, e.HasID = text, true
		}
	case "retry":
		if text != "" && strings.Trim(text, "0123456789") == "" {
			milliseconds, _ := strconv.ParseUint(text, 10, 64) // on overflow, it returns the maximum
			e.Retry = strconv.FormatUint(min(milliseconds, maxRetryMilliseconds), 10)
		}
	default:
		return nil
	}
	if isTooLong {
		return ErrLongField
	}
	return nil
}

// A boundedBuffer stores the first maxFieldSize+1 bytes that are written to it.
type boundedBuffer []byte

func (c *boundedBuffer) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), maxFieldSize+1-len(*c))]...)
	return len(p), nil
}

// readFieldName reads up to a colon or the end of the line. It truncates the name to 16 bytes, which is longer than
// every known field name.
func (r *Reader) readFieldName() (name string, hasValue bool, err error) {
	r.field = r.field[:0]
	for {
		if err := r.fillBuffer(); err != nil {
			return "", false, err
		}
		c := r.unread[0]
		r.unread = r.unread[1:]
		afterCR := r.afterCR
		r.afterCR = c == '\r'
		switch {
		case c == '\n' && afterCR:
		case c == ':' || c == '\n' || c == '\r':
			if !r.isPastBOM {
				r.field, r.isPastBOM = bytes.TrimPrefix(r.field, []byte("\uFEFF")), true
			}
			return string(r.field), c == ':', nil
		case len(r.field) < 16:
			r.field = append(r.field, c)
		}
	}
}

// copyFieldValue writes the rest of the line to w.
func (r *Reader) copyFieldValue(w io.Writer, trimSpace bool) error {
	for {
		if err := r.fillBuffer(); err != nil {
			return err
		}
		if trimSpace {
			r.unread, trimSpace = bytes.TrimPrefix(r.unread, []byte(" ")), false
		}
		end := findLineEnd(r.unread)
		if _, err := w.Write(r.unread[:end]); err != nil {
			return err
		}
		r.unread = r.unread[end:]
		if len(r.unread) > 0 {
			r.afterCR, r.unread = r.unread[0] == '\r', r.unread[1:]
			return nil
		}
	}
}

// findLineEnd returns the index of the first CR or LF, or len(b). It searches 1024 bytes at a time, so that input
// with only one of the two takes linear time.
func findLineEnd(b []byte) int {
	for offset := 0; offset < len(b); offset += 1024 {
		window := b[offset:min(offset+1024, len(b))]
		end := bytes.IndexByte(window, '\n')
		if end >= 0 {
			window = window[:end]
		}
		if cr := bytes.IndexByte(window, '\r'); cr >= 0 {
			end = cr
		}
		if end >= 0 {
			return offset + end
		}
	}
	return len(b)
}

func (r *Reader) fillBuffer() error {
	for len(r.unread) == 0 {
		if r.err != nil {
			r.releaseBuffer()
			return r.err
		}
		if r.buf == nil {
			r.buf = r.pool.Get(minReadSize)[:minReadSize]
		} else if r.isBufferFull && len(r.buf) < maxReadSize {
			r.releaseBuffer()
			r.buf = r.pool.Get(maxReadSize)[:maxReadSize]
		}
		n, err := r.src.Read(r.buf)
		r.unread, r.isBufferFull, r.err = r.buf[:n], n == len(r.buf), err
	}
	return nil
}

func (r *Reader) releaseBuffer() {
	r.pool.Put(r.buf)
	r.buf, r.unread = nil, nil
}
