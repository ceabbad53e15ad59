package gateway

import (
	"context"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

// responseFraming is the body format of an HTTP response.
type responseFraming uint8

const (
	framingUndecided responseFraming = iota
	framingEventStream
	framingJSONArray // a JSON array, written incrementally
	framingClosed
)

const (
	// headerDelay postpones the flush of the headers, so that a fast response shares their packet.
	headerDelay = 20 * time.Millisecond
	// writeChunkSize is how many bytes a client must read within limits.client-timeout.
	writeChunkSize = 1 << 20
	// renderBufferSize bounds the buffer in which an edited message is assembled.
	renderBufferSize = 256 << 10
)

// A responseWriter writes one HTTP response. It implements replySink and httpResponder,
// and several calls may share it.
type responseWriter struct {
	limits  *config.Limits
	buffers *jsonrpc.Pool
	w       http.ResponseWriter
	control http.ResponseController
	request *http.Request

	mu             sync.Mutex
	framing        responseFraming
	canStream      bool // the client reads event streams
	hasWritten     bool // the headers have been flushed, or an array element written
	bodySize       int  // the bytes written so far
	keepAliveTimer *time.Timer
}

func newResponseWriter(w http.ResponseWriter, r *http.Request, limits *config.Limits, buffers *jsonrpc.Pool) *responseWriter {
	return &responseWriter{limits: limits, buffers: buffers, w: w, request: r, control: *http.NewResponseController(w)}
}

func (rw *responseWriter) newReplyTarget(mode responseMode) replyTarget {
	return replyTarget{mode: mode, sink: rw, http: rw}
}

func (rw *responseWriter) acceptsEvents() bool { return rw.canStream }

// forwardEvent writes an inspected event, unless it is empty.
func (rw *responseWriter) forwardEvent(ev upstream.Event) error {
	switch {
	case ev.Message != nil:
		return rw.writeMessageEvent(ev.Event, ev.Message)
	case ev.Event == sse.Event{}:
		return nil
	}
	return rw.writeEvent(ev.Event, sse.NewSingleChunk(ev.Text))
}

func acceptsEventStream(r *http.Request) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header["Accept"], ",")), sse.ContentType)
}

// Write extends the write deadline for each chunk, so that only a stalled client times out.
func (rw *responseWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var written int
		if n > 0 {
			rw.extendWriteDeadline()
		}
		written, err = rw.writeChunk(p[n:min(n+writeChunkSize, len(p))])
		n += written
	}
	rw.bodySize += n
	return n, err
}

// writeChunk writes p, if possible with one system call for it and the bytes that net/http has buffered.
func (rw *responseWriter) writeChunk(p []byte) (n int, err error) {
	if len(p) <= serverBufferSize {
		return rw.w.Write(p)
	}
	conn := findCoalescingConn(rw.request.Context())
	if conn == nil {
		return rw.w.Write(p)
	}
	buf := rw.buffers.Get(serverBufferSize)
	defer rw.buffers.Put(buf)
	err = conn.coalesceWrites(buf, func() (err error) {
		n, err = rw.w.Write(p)
		return err
	})
	return n, err
}

// extendWriteDeadline allows limits.client-timeout for the next write. It skips a closed
// response, because HTTP/2 panics if a deadline is set after the handler has returned.
func (rw *responseWriter) extendWriteDeadline() {
	if rw.framing != framingClosed {
		_ = rw.control.SetWriteDeadline(time.Now().Add(rw.limits.ClientTimeout))
	}
}

// flushResponse flushes and clears the write deadline, because the stream may now be idle. If err
// (from the preceding write) is not nil or the flush fails, it returns context.Canceled.
func (rw *responseWriter) flushResponse(err error) error {
	rw.hasWritten = true
	if err != nil || rw.control.Flush() != nil {
		rw.framing = framingClosed
		return context.Canceled
	}
	_ = rw.control.SetWriteDeadline(time.Time{})
	return nil
}

// addHeaders adds h to the response, unless the status has been written.
func (rw *responseWriter) addHeaders(h http.Header) {
	rw.mu.Lock()
	defer rw.mu.Unlock()
	if rw.framing == framingUndecided {
		maps.Copy(rw.w.Header(), h)
	}
}

// scheduleEventStream makes the response an event stream, either immediately
// or if its framing is still undecided after limits.keep-alive.
func (rw *responseWriter) scheduleEventStream(immediately bool) {
	rw.mu.Lock()
	defer rw.mu.Unlock()
	if !rw.canStream || rw.framing != framingUndecided {
		return
	}
	delay := rw.limits.KeepAlive
	if immediately {
		rw.beginEventStream()
		delay = headerDelay
	}
	rw.keepAliveTimer = time.AfterFunc(delay, rw.sendKeepAlive)
}

func (rw *responseWriter) beginEventStream() {
	if rw.framing != framingUndecided {
		return
	}
	h := rw.w.Header()
	h["Content-Type"] = []string{sse.ContentType}
	h["Cache-Control"] = []string{"no-cache"}
	h["X-Accel-Buffering"] = []string{"no"}
	rw.w.WriteHeader(http.StatusOK)
	rw.framing = framingEventStream
}

// sendKeepAlive flushes the headers or, after that, writes a comment so that proxies keep the stream open.
func (rw *responseWriter) sendKeepAlive() {
	rw.mu.Lock()
	defer rw.mu.Unlock()
	rw.beginEventStream()
	if rw.framing != framingEventStream {
		return
	}
	var err error
	rw.extendWriteDeadline()
	if rw.hasWritten {
		err = sse.Write(rw, sse.Event{HasComment: true, Comment: " keep-alive"}, nil)
	}
	switch {
	case rw.flushResponse(err) != nil:
	case rw.keepAliveTimer == nil: // an event began the stream before scheduleEventStream
		rw.keepAliveTimer = time.AfterFunc(rw.limits.KeepAlive, rw.sendKeepAlive)
	default:
		rw.keepAliveTimer.Reset(rw.limits.KeepAlive)
	}
}

// writeEvent writes and flushes one event, if the client accepts event streams.
func (rw *responseWriter) writeEvent(e sse.Event, data sse.ChunkSeq) error {
	rw.mu.Lock()
	defer rw.mu.Unlock()
	if !rw.canStream {
		return nil
	}
	rw.beginEventStream()
	if rw.framing != framingEventStream {
		return context.Canceled
	}
	rw.extendWriteDeadline()
	if !rw.hasWritten && rw.keepAliveTimer != nil {
		rw.keepAliveTimer.Reset(rw.limits.KeepAlive)
	}
	return rw.flushResponse(sse.Write(rw, e, data))
}

// writeMessageEvent writes a message that does not end the response.
func (rw *responseWriter) writeMessageEvent(e sse.Event, msg *jsonrpc.Message) error {
	return rw.writeEvent(newMessageEvent(e), rw.renderMessage(msg))
}

func newMessageEvent(e sse.Event) sse.Event {
	e.Type, e.HasData = "message", true
	return e
}

// renderMessage yields the bytes of msg with its edits applied.
func (rw *responseWriter) renderMessage(msg *jsonrpc.Message) sse.ChunkSeq {
	return func(yield func([]byte, bool) bool) {
		var buf []byte
		if msg.Root.IsEdited() {
			buf = rw.buffers.Get(min(msg.Root.MaxEditedSize(), renderBufferSize))
			defer rw.buffers.Put(buf)
		}
		for piece, isLast := range msg.Root.Chunks(buf) {
			if !yield(piece, isLast) {
				return
			}
			if !isLast {
				rw.extendWriteDeadline()
			}
		}
	}
}

// writeResponse writes msg in the current framing. If that is undecided, msg is
// the whole body and status is the HTTP status.
func (rw *responseWriter) writeResponse(e sse.Event, msg *jsonrpc.Message, status int, isLast bool) {
	data := rw.renderMessage(msg)
	rw.mu.Lock()
	defer rw.mu.Unlock()
	var err error
	rw.extendWriteDeadline()
	switch rw.framing {
	case framingUndecided:
		rw.writeFullResponse(status, "application/json", data)
	case framingEventStream:
		err = sse.Write(rw, newMessageEvent(e), data)
	case framingJSONArray:
		if rw.hasWritten {
			_, _ = rw.Write([]byte(","))
		}
		for piece := range data {
			if _, err = rw.Write(piece); err != nil {
				break
			}
		}
	case framingClosed:
	}
	if rw.framing != framingClosed && !isLast {
		_ = rw.flushResponse(err) // a disconnect cancels the request's context
	}
}

// beginBatchResponse starts an event stream or, if the client accepts none, a JSON array.
func (rw *responseWriter) beginBatchResponse() {
	rw.scheduleEventStream(true)
	if !rw.canStream {
		rw.w.Header().Set("Content-Type", "application/json")
		_, _ = rw.Write([]byte("["))
		rw.framing = framingJSONArray
	}
}

// writeText writes status and a text body. It returns false if the response has already begun.
func (rw *responseWriter) writeText(status int, text string) bool {
	rw.mu.Lock()
	defer rw.mu.Unlock()
	if rw.framing != framingUndecided {
		return false
	}
	rw.extendWriteDeadline()
	rw.w.Header().Set("X-Content-Type-Options", "nosniff")
	rw.writeFullResponse(status, "text/plain; charset=utf-8", sse.NewSingleChunk([]byte(text)))
	return true
}

// writeFullResponse writes status and body, with Content-Length if body is one chunk.
func (rw *responseWriter) writeFullResponse(status int, contentType string, body sse.ChunkSeq) {
	for piece, isLast := range body {
		if h := rw.w.Header(); !rw.hasWritten {
			if len(piece) > 0 {
				h["Content-Type"] = []string{contentType}
			}
			if len(piece) > 0 && isLast {
				h["Content-Length"] = []string{strconv.Itoa(len(piece))}
			}
			rw.w.WriteHeader(status)
			rw.hasWritten = true
		}
		if _, err := rw.Write(piece); err != nil {
			break // the client has disconnected
		}
	}
	rw.framing = framingClosed
}

// close ends the response. If nothing has been written, the status is 202.
func (rw *responseWriter) close() {
	rw.mu.Lock()
	defer rw.mu.Unlock()
	rw.extendWriteDeadline()
	switch rw.framing {
	case framingUndecided:
		rw.w.WriteHeader(http.StatusAccepted)
	case framingJSONArray:
		_, _ = rw.Write([]byte("]"))
	case framingEventStream, framingClosed:
	}
	rw.framing = framingClosed
	if rw.keepAliveTimer != nil {
		rw.keepAliveTimer.Stop()
	}
}
