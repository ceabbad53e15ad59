package upstream

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/quota"
)

// An eventQueue buffers the events of one stream, up to limits.message-size bytes. It implements Stream.
type eventQueue struct {
	ctx      context.Context
	limit    int
	user     *chain.User
	log      *slog.Logger
	overflow overflowAction
	onClose  func()
	ready    chan struct{}

	inspection quota.Lease // for the event that Next returned last; only the reader uses it

	mu           sync.Mutex
	smallEvents  quota.Lease // for the events without a lease of their own
	events       []queuedEvent
	queuedBytes  int
	currentEvent queuedEvent // the event that Next returned last
	err          error
	drained      chan struct{} // not nil while events exceed the budget under overflowWait
	droppedCount int           // of notifications
}

// A queuedEvent is an event with the memory that it holds.
type queuedEvent struct {
	Event
	lease        *quota.Lease // taken over from the connection, or nil
	chargedBytes int          // charged to eventQueue.smallEvents
}

// selectOverflowAction returns the action for the queue of a call, or of a listener or subscription.
func (d *duplexTransport) selectOverflowAction(isCall bool) overflowAction {
	switch {
	case !d.cfg.Isolation.IsPooled():
		return overflowWait
	case isCall:
		return overflowDrop
	}
	return overflowEnd
}

func (s *Resources) newEventQueue(
	ctx context.Context, user *chain.User, overflow overflowAction, onClose func(),
) *eventQueue {
	return &eventQueue{
		ctx: ctx, limit: int(s.Limits.MessageSize), user: user, log: s.Log, overflow: overflow,
		inspection:  s.Bytes.NewLease(user, quota.Inspection, s.Limits.SilenceTimeout),
		smallEvents: s.Bytes.NewLease(user, quota.Reply, 0),
		onClose:     sync.OnceFunc(onClose), ready: make(chan struct{}, 1),
	}
}

// eventOverhead is the approximate memory of an event in bytes, excluding its message.
const eventOverhead = 512

func estimateEventSize(ev Event) int {
	if ev.Message == nil {
		return eventOverhead
	}
	return eventOverhead + len(ev.Message.Root.Raw())
}

// An overflowAction is what a queue does with a small event for which the memory budget has no capacity.
type overflowAction uint8

const (
	overflowEnd  overflowAction = iota // end the stream, which waits for no response, with an error
	overflowWait                       // accept the event; the connection's reader must then call waitUntilDrained
	overflowDrop                       // drop the event, because other clients depend on the connection's reader
)

// pushEvent appends ev without blocking. If the queue is full, it ends the stream with an error instead.
func (q *eventQueue) pushEvent(ev Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.err != nil:
	case q.queuedBytes > q.limit:
		q.endLocked(NewFailure("The server sent more than limits.message-size while the client was not reading."))
	default:
		q.chargeAndEnqueue(queuedEvent{Event: ev})
	}
	q.signalReader()
}

// chargeAndEnqueue charges entry to the memory budget and appends it. It does not block, because the connection's
// reader has already waited for the memory. An event above maxBacklogEventSize takes over the reader's lease; a
// smaller one may come from the backlog, where that lease no longer covers it.
func (q *eventQueue) chargeAndEnqueue(entry queuedEvent) {
	isCharged := true
	if entry.source != nil && estimateEventSize(entry.Event) > maxBacklogEventSize {
		entry.lease, isCharged = entry.source.TransferToUser(q.user)
	}
	if isCharged && entry.lease == nil {
		isCharged = q.chargeSmallEvent(&entry)
	}
	switch m := entry.Message; {
	case isCharged:
	case q.overflow == overflowEnd && !entry.Final:
		q.endLocked(quota.ErrTimeout)
		return
	case m == nil || m.Kind == jsonrpc.Notification:
		q.droppedCount++
		return
	default: // the client gets an error for a response, and the server for a request
		dropped := &DroppedMessage{ID: bytes.Clone(m.ID.Raw()), Request: !entry.Final, Refusal: quota.ErrTimeout}
		entry = queuedEvent{Dropped: dropped, Final: entry.Final, chargedBytes: eventOverhead}
		q.smallEvents.ForceAcquire(eventOverhead)
	}
	q.events = append(q.events, entry)
	q.queuedBytes += estimateEventSize(entry.Event)
}

// chargeSmallEvent charges entry to q.smallEvents, and reports whether it did. It never fails for a response.
func (q *eventQueue) chargeSmallEvent(entry *queuedEvent) bool {
	entry.chargedBytes = estimateEventSize(entry.Event)
	if entry.Message != nil {
		entry.chargedBytes += entry.Message.Root.IndexMemory()
	}
	switch {
	case entry.Final || len(q.events) < minQueuedEvents:
	case q.smallEvents.TryAcquire(entry.chargedBytes):
		return true
	case q.overflow != overflowWait:
		return false
	case q.drained == nil:
		q.drained = make(chan struct{})
	}
	q.smallEvents.ForceAcquire(entry.chargedBytes)
	return true
}

// waitUntilDrained blocks while q holds events above the memory budget. After timeout it ends the stream.
func (q *eventQueue) waitUntilDrained(timeout time.Duration) {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained == nil {
		return
	}
	select {
	case <-drained:
	case <-time.After(timeout):
		q.endWithError(quota.ErrTimeout)
	}
}

// signalDrained ends waitUntilDrained. q.mu must be held.
func (q *eventQueue) signalDrained() {
	if q.drained != nil {
		close(q.drained)
		q.drained = nil
	}
}

// minQueuedEvents is the number of events that a queue accepts even if the memory budget is exhausted.
const minQueuedEvents = 4

// releaseEvent returns the memory of entry to the budget.
func (q *eventQueue) releaseEvent(entry queuedEvent) {
	if entry.lease != nil {
		entry.lease.ReleaseAll()
	}
	q.smallEvents.Release(entry.chargedBytes)
}

// endWithError makes Next return err after the queued events. The first error takes precedence.
func (q *eventQueue) endWithError(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.endLocked(err)
}

// endLocked is endWithError for a caller that holds q.mu.
func (q *eventQueue) endLocked(err error) {
	if q.err == nil {
		q.err = err
	}
	q.signalDrained()
	q.signalReader()
}

func (q *eventQueue) signalReader() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *eventQueue) Next() (Event, error) {
	for {
		if ev, ok, err := q.popEvent(); ok || err != nil {
			return ev, err
		}
		select {
		case <-q.ready:
		case <-q.ctx.Done():
			return Event{}, context.Cause(q.ctx)
		}
	}
}

// popEvent releases the memory of the previous event, and returns the next one if there is one.
func (q *eventQueue) popEvent() (ev Event, ok bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inspection.ReleaseAll()
	q.releaseEvent(q.currentEvent)
	q.currentEvent = queuedEvent{}
	if len(q.events) == 0 {
		q.signalDrained()
		return Event{}, false, q.err
	}
	q.currentEvent, q.events[0] = q.events[0], queuedEvent{}
	ev = q.currentEvent.Event
	q.events, q.queuedBytes = q.events[1:], q.queuedBytes-estimateEventSize(ev)
	if ev.Message != nil {
		ev.Message.Budget = &q.inspection
	}
	return ev, true, nil
}

func (q *eventQueue) Close() {
	q.mu.Lock()
	q.inspection.ReleaseAll()
	q.smallEvents.ReleaseAll()
	q.releaseEvent(q.currentEvent)
	for _, entry := range q.events {
		q.releaseEvent(entry)
	}
	q.events, q.queuedBytes, q.currentEvent, q.err = nil, 0, queuedEvent{}, io.EOF
	q.signalDrained()
	droppedCount := q.droppedCount
	q.droppedCount = 0
	q.mu.Unlock()
	if droppedCount > 0 {
		q.log.Warn("a call's notifications were dropped at limits.bytes-in-flight", "count", droppedCount)
	}
	q.onClose()
}
