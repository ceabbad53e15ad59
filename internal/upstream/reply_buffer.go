package upstream

import (
	"cmp"
	"context"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/quota"
)

// A replyBuffer holds one message from a server, and its leases from the memory budget.
type replyBuffer struct {
	jsonrpc.Buffer
	lease      quota.Lease // for the bytes and their index
	inspection quota.Lease // for findings and edits
	tokens     *tokenFilter
	workspace  *rawjson.Workspace // for the index and edits of the message, until Reset
}

// minWorkspaceMessage is the size in bytes of the smallest message whose index and edits use pooled memory.
const minWorkspaceMessage = 4 << 10

// newReplyBuffer returns a buffer that waits for memory for up to limits.silence-timeout, because its call has run.
func (s *Resources) newReplyBuffer(user *chain.User) *replyBuffer {
	buf := &replyBuffer{
		lease:      s.Bytes.NewLease(user, quota.Reply, s.Limits.SilenceTimeout),
		inspection: s.Bytes.NewLease(user, quota.Inspection, s.Limits.SilenceTimeout),
	}
	buf.Buffer = jsonrpc.Buffer{
		Limit: int(s.Limits.MessageSize), Budget: &buf.lease, Context: context.Background(), Pool: s.Buffers,
	}
	return buf
}

// Reset empties the buffer and releases its workspace and both leases.
func (b *replyBuffer) Reset() {
	if b.workspace != nil {
		b.workspace.Release()
		b.workspace = nil
	}
	b.inspection.ReleaseAll()
	b.Buffer.Reset()
}

// decodeMessages returns the events for the message, or the batch, in a buffer.
func (s *Resources) decodeMessages(buf *replyBuffer) []Event {
	limits := rawjson.Limits{Depth: s.Limits.Nesting, Meter: buf}
	data, err := buf.Bytes()
	if err == nil {
		err = buf.tokens.filterMessage(data)
	}
	var parts [][]byte
	if err == nil {
		parts, _, err = jsonrpc.SplitBatch(data, s.Limits.Batch, limits)
	}
	if err != nil {
		return []Event{s.newDroppedEvent(buf.ScanID(), err)}
	}
	if buf.Pool != nil && len(parts) == 1 && len(data) >= minWorkspaceMessage {
		buf.workspace = rawjson.NewWorkspace()
		limits.Workspace = buf.workspace
	}
	events := make([]Event, len(parts))
	for i, part := range parts {
		message, err := jsonrpc.Parse(part, limits)
		if err != nil {
			events[i] = s.newDroppedEvent(jsonrpc.ScanID(part), err)
			continue
		}
		message.Budget = &buf.inspection
		events[i] = Event{Message: message, source: &buf.lease}
	}
	return events
}

// textMemoryFactor is the memory that is charged for each byte of free text. The chain
// inspects text as a message of its own, whose copies and findings no lease covers.
const textMemoryFactor = 8

// decodeText returns the event for a buffer that holds free text, such as an error page.
func (s *Resources) decodeText(buf *replyBuffer) []Event {
	data, _ := buf.Bytes()
	if err := cmp.Or(buf.tokens.filterMessage(data), buf.Acquire(textMemoryFactor*len(data))); err != nil {
		return []Event{s.newDroppedEvent(new(jsonrpc.IDScanner), err)}
	}
	return []Event{{Text: data}}
}

func (s *Resources) newDroppedEvent(scanner *jsonrpc.IDScanner, cause error) Event {
	refusal := s.newUnreadableMessageError(cause)
	return Event{Dropped: &DroppedMessage{ID: scanner.ID(), Request: scanner.HasMethod(), Refusal: refusal}}
}
