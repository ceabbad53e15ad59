package dlp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
)

const (
	// windowSize is the number of input bytes that are buffered for one scan.
	windowSize = 1 << 20
	// maxBufferedBytes bounds a line, and a key block or list that must be scanned whole.
	maxBufferedBytes = 256 << 20
	// maxContext bounds the bytes of preceding lines that are scanned again, because they may contain a value's key.
	maxContext = 1 << 10
	// idleFlushDelay is how long the input may be idle before the buffered lines are written.
	idleFlushDelay = 100 * time.Millisecond
	readSize       = 256 << 10
)

// A BlockedError reports a value whose action is block.
type BlockedError struct{ Detector string }

func (e *BlockedError) Error() string {
	return "the input contains sensitive data (" + e.Detector + ") whose action is block"
}

// A StreamFinding is a finding in a stream. It does not hold the value.
type StreamFinding struct {
	Detector string `json:"detector"`
	Line     int    `json:"line"`
	Column   int    `json:"column"` // in characters, from 1
	Start    int64  `json:"start"`  // in bytes, from 0
	End      int64  `json:"end"`
	Base64   bool   `json:"base64,omitempty"` // the value is inside the base64 at this position
}

// A Stream redacts text of any length as the gateway would for an anonymous caller.
type Stream struct {
	Server, Tool string // whose settings apply, if any
	// Found, if set, is called for each finding. Nothing is then blocked.
	Found func(StreamFinding) error

	redaction redactionContext
	out       io.Writer
	buf       []byte // context lines, followed by unwritten input
	context   int
	next      StreamFinding // the position of buf[context]
	output    []byte
}

// RedactStream redacts from in to out.
func (s *Stage) RedactStream(out io.Writer, in io.Reader, st Stream) error {
	st.redaction, st.out = s.newRedactionContext(s.getToolProfile(st.Server, st.Tool), chain.NewAnonymousUser(), st.Server), out
	st.next = StreamFinding{Line: 1, Column: 1}
	chunks, buffers := make(chan readResult, 1), make(chan []byte, 1)
	defer close(buffers)
	go readChunks(in, buffers, chunks)
	buffers <- make([]byte, readSize)

	idleTimer := time.NewTimer(idleFlushDelay)
	defer idleTimer.Stop()
	for bufferedBytes := 0; ; {
		select {
		case c := <-chunks:
			st.buf = append(st.buf, c.data...)
			if errors.Is(c.err, io.EOF) {
				return st.flushLines(true)
			} else if c.err != nil {
				return c.err
			}
			buffers <- c.data[:readSize]
			// Buffered input is scanned again only once it has doubled, which keeps the time linear.
			if idleTimer.Reset(idleFlushDelay + time.Duration(bufferedBytes)*time.Second/(32<<20)); len(st.buf) < min(max(windowSize, 2*bufferedBytes), maxBufferedBytes+1) {
				continue
			}
		case <-idleTimer.C:
		}
		if err := st.flushLines(false); err != nil {
			return err
		}
		if bufferedBytes = len(st.buf); bufferedBytes > maxBufferedBytes {
			return fmt.Errorf("line %d starts a line, a list or a key of more than %d MiB; split the input", st.next.Line, maxBufferedBytes>>20)
		}
	}
}

type readResult struct {
	data []byte
	err  error
}

// readChunks reads into each buffer from buffers and sends the result to chunks, so that the caller can detect
// idle input.
func readChunks(in io.Reader, buffers <-chan []byte, chunks chan<- readResult) {
	for buf := range buffers {
		n, err := in.Read(buf)
		chunks <- readResult{buf[:n], err}
	}
}

// flushLines redacts and writes the lines in buf whose findings cannot depend on later input, or all of buf if
// last is set.
func (st *Stream) flushLines(last bool) error {
	if st.next.Start == 0 && (bytes.HasPrefix(st.buf, []byte("\xFF\xFE")) || bytes.HasPrefix(st.buf, []byte("\xFE\xFF"))) {
		return errors.New("the input is UTF-16; convert it to UTF-8, for example with iconv -f utf-16 -t utf-8")
	}
	ready := match.Span{Start: st.context, End: len(st.buf)}
	if !last {
		ready.End = findLineStart(st.buf, len(st.buf))
	}
	if ready.Empty() {
		return nil
	}
	if err := st.checkEncoding(st.buf[ready.Start:ready.End]); err != nil {
		return err
	}
	r := newRedactor(st.redaction)
	defer r.releaseBuffers()
	r.scanInput(detect.Input{Raw: st.buf[:ready.End]})
	if !last && r.Open >= 0 {
		if ready.End = findLineStart(st.buf, r.Open); ready.Empty() {
			return nil
		}
	}
	if err := st.reportFindings(r, ready); err != nil {
		return err
	}
	if st.output = r.appendRedactedText(st.output[:0], ready); r.blocked != "" && st.Found == nil {
		return &BlockedError{r.blocked}
	}
	if _, err := st.out.Write(st.output); err != nil {
		return err
	}
	// The next scan starts with the header of an unfinished table, or else with the last two lines.
	context := match.Span{Start: findLineStart(st.buf, max(0, findLineStart(st.buf, ready.End-1)-1)), End: ready.End}
	if !r.Header.Empty() && r.Header.End <= ready.End {
		context = r.Header
	} else if context.Len() > maxContext {
		context.Start = context.End
	}
	st.context = copy(st.buf, st.buf[context.Start:context.End])
	st.buf = append(st.buf[:st.context], st.buf[ready.End:]...)
	return nil
}

// checkEncoding returns an error if lines, which start at st.next, are not UTF-8. Keys in another encoding would not
// be recognized, and their values would be written unchanged.
func (st *Stream) checkEncoding(lines []byte) error {
	if utf8.Valid(lines) {
		return nil
	}
	lineNumber := st.next.Line
	for line := range bytes.Lines(lines) {
		if !utf8.Valid(line) {
			break
		}
		lineNumber++
	}
	return fmt.Errorf("line %d is not UTF-8; convert the input, for example with iconv -f gbk -t utf-8", lineNumber)
}

func findLineStart(text []byte, i int) int { return bytes.LastIndexByte(text[:i], '\n') + 1 }

// reportFindings calls st.Found for each finding in ready, and advances st.next to ready.End.
func (st *Stream) reportFindings(r *redactor, ready match.Span) error {
	done := ready.Start
	moveTo := func(i int) {
		passed := st.buf[done:i]
		if lines := bytes.Count(passed, []byte("\n")); lines > 0 {
			st.next.Line, st.next.Column = st.next.Line+lines, 1
		}
		st.next.Column += utf8.RuneCount(passed[findLineStart(passed, len(passed)):])
		st.next.Start, done = st.next.Start+int64(len(passed)), i
	}
	for _, f := range r.Findings {
		if st.Found != nil && ready.Start <= f.Start && f.Start < ready.End {
			moveTo(f.Start)
			at := st.next
			at.End = at.Start + int64(f.Len())
			if err := st.reportFinding(f, at); err != nil {
				return err
			}
		}
	}
	moveTo(ready.End)
	return nil
}

func (st *Stream) reportFinding(f detect.Finding, at StreamFinding) error {
	if f.Encoded == nil {
		at.Detector = f.Detector.Name
		return st.Found(at)
	}
	at.Base64 = true
	for _, inner := range f.Encoded.Findings {
		if err := st.reportFinding(inner, at); err != nil {
			return err
		}
	}
	return nil
}
