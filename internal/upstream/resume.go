package upstream

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
)

// A ResumeCursor records the last event id and the retry delay of a stream, which are needed to resume it.
type ResumeCursor struct {
	LastID     string
	retryDelay time.Duration
}

// The delay before a stream is resumed: the default, and the bounds of the server's retry field.
const (
	defaultRetryDelay = 500 * time.Millisecond
	minRetryDelay     = 50 * time.Millisecond
	maxRetryDelay     = time.Minute
)

// RecordEvent stores the id and the retry field of e, if it has them.
func (c *ResumeCursor) RecordEvent(e sse.Event) {
	if e.HasID {
		c.LastID = e.ID
	}
	if e.Retry != "" {
		ms, _ := strconv.ParseInt(e.Retry, 10, 32)
		c.retryDelay = min(max(time.Duration(ms)*time.Millisecond, minRetryDelay), maxRetryDelay)
	}
}

// WaitForRetry sleeps for the retry delay. It returns false if ctx is done first.
func (c *ResumeCursor) WaitForRetry(ctx context.Context) bool {
	select {
	case <-time.After(cmp.Or(c.retryDelay, defaultRetryDelay)):
		return true
	case <-ctx.Done():
		return false
	}
}

// A resumingStream reopens a response stream that ends before its final event, for a client that cannot resume.
// Servers close such streams deliberately, so that clients poll.
type resumingStream struct {
	Stream
	ctx       context.Context
	transport *streamableTransport
	req       *Request
	session   string
	cursor    ResumeCursor
}

func (r *resumingStream) Next() (Event, error) {
	for {
		ev, err := r.Stream.Next()
		if err == nil {
			r.cursor.RecordEvent(ev.Event)
			if ev.Final {
				r.session = ""
			}
			return ev, nil
		}
		if r.cursor.LastID == "" || r.session == "" || !r.reopenStream() {
			return Event{}, cmp.Or(context.Cause(r.ctx), err)
		}
	}
}

func (r *resumingStream) reopenStream() bool {
	if !r.cursor.WaitForRetry(r.ctx) {
		return false
	}
	// The GET request has no body. Its Message only supplies the id of the expected response.
	req := r.req.cloneWithMessage(r.req.Message)
	req.Session = r.session
	req.Header.Del("Content-Type")
	req.Header.Set(mcp.HeaderLastEvent, r.cursor.LastID)
	resp, err := r.transport.openStream(r.ctx, req)
	if err != nil {
		return false
	}
	r.Close()
	r.Stream = resp.Stream
	return resp.Streamed
}
