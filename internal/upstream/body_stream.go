package upstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/protocol/sse"
)

// A bodyStream decodes an HTTP response, either a single body or an event stream, into events.
type bodyStream struct {
	*Resources
	ctx          context.Context
	resp         *http.Response
	events       *sse.Reader // nil unless the response is an event stream
	buf          *replyBuffer
	requestIDKey string  // jsonrpc.BuildIDKey of the request's id, or "" if no response is expected
	queued       []Event // decoded events that Next has not returned
	isBodyRead   bool
}

func (c *httpClient) newBodyStream(ctx context.Context, resp *http.Response, buf *replyBuffer) *bodyStream {
	buf.Context = ctx
	b := &bodyStream{Resources: c.Resources, ctx: ctx, resp: resp, buf: buf}
	if isEventStream(resp) && resp.StatusCode/100 == 2 && resp.ContentLength != 0 {
		b.events = sse.NewReader(resp.Body, c.Buffers)
	}
	return b
}

func (b *bodyStream) Next() (Event, error) {
	for len(b.queued) == 0 {
		b.buf.Reset()
		read := b.readBody
		if b.events != nil {
			read = b.readEvent
		}
		err := read()
		if errors.Is(err, io.EOF) {
			return Event{}, io.EOF
		}
		if err != nil {
			return Event{}, b.translateNetworkError(b.ctx, err)
		}
	}
	ev := b.queued[0]
	if ev.Dropped != nil && b.ctx.Err() != nil { // the call ended during a wait for memory
		return Event{}, context.Cause(b.ctx)
	}
	b.queued = b.queued[1:]
	ev.Final = b.isFinalEvent(ev)
	return ev, nil
}

// isFinalEvent reports whether ev is the response to the request, or replaces that response.
func (b *bodyStream) isFinalEvent(ev Event) bool {
	switch {
	case ev.Dropped != nil:
		return b.events == nil || b.requestIDKey != "" && !ev.Dropped.Request
	case ev.Message == nil:
		return b.events == nil
	case ev.Message.Kind != jsonrpc.Response:
		return false
	}
	// An error for the whole HTTP request has a null id, or an id that the server generated.
	key := jsonrpc.BuildIDKey(ev.Message.ID)
	return key == b.requestIDKey && key != "" || b.resp.StatusCode/100 != 2 || key == "" && ev.Message.IsError()
}

func (b *bodyStream) readBody() error {
	if b.isBodyRead || b.resp.ContentLength == 0 {
		return io.EOF
	}
	b.isBodyRead = true
	if err := b.buf.ReadMessage(b.resp.Body, b.resp.ContentLength, b.buf.Limit); err != nil {
		return err
	}
	data, dropReason := b.buf.Bytes()
	if dropReason == nil && len(bytes.TrimSpace(data)) == 0 {
		return io.EOF
	}
	b.queued = b.decodeMessages(b.buf)
	mayBePlainText := b.resp.StatusCode/100 != 2 || b.requestIDKey == ""
	isWithheld := len(b.queued) == 1 && b.queued[0].Dropped != nil && b.queued[0].Dropped.Refusal == errTokenEcho
	if dropReason == nil && mayBePlainText && !isWithheld && (len(b.queued) != 1 || !isResponse(b.queued[0].Message)) {
		b.queued = b.decodeText(b.buf)
	}
	return nil
}

// isResponse reports whether m is a JSON-RPC response, as opposed to an error body such as {"error":"Not Found"}.
func isResponse(m *jsonrpc.Message) bool {
	return m != nil && (m.Result.Exists() || m.Error.Kind() == rawjson.Object)
}

func (b *bodyStream) readEvent() error {
	fields, err := b.events.Next(b.buf)
	if err != nil {
		return err
	}
	data, dropReason := b.buf.Bytes()
	switch {
	case dropReason == nil && len(bytes.TrimSpace(data)) == 0:
	case dropReason == nil && !fields.IsMessage():
		b.queued = b.decodeText(b.buf)
	default:
		b.queued = b.decodeMessages(b.buf)
		data, dropReason = b.buf.Bytes()
		if dropReason == nil && isHeartbeat(data, b.queued) {
			b.queued, fields.Type, fields.HasData = nil, "", false
		}
	}
	if len(b.queued) == 0 {
		b.queued = []Event{{}}
	}
	if tokens := b.buf.tokens; tokens != nil {
		fields.ID, fields.Type = tokens.maskString(fields.ID), tokens.maskString(fields.Type)
		fields.Comment = tokens.maskString(fields.Comment)
	}
	// The last message of a batch carries the event id, so that resuming from that id skips no message.
	b.queued[len(b.queued)-1].Event = fields
	return nil
}

func (b *bodyStream) Close() {
	b.resp.Body.Close()
	b.buf.Reset()
}
