package chain

import (
	"context"
	"sync/atomic"
	"time"
)

// Delivery says whether a call's message reached the server.
// Error responses, refunds of
// approvals and rate limits, and the audit record's forwarded field derive from it.
type Delivery uint8

// The delivery states of a call.
const (
	NotSent       Delivery = iota // no byte of the message reached a server, or the server rejected it unprocessed
	MaybeReceived                 // the message was written, at least in part, and no response arrived
	Answered                      // the server's response arrived
)

// deliveryTexts holds, for each Delivery, the value of error.data.callStatus and
// the sentence that is appended to error.message.
var deliveryTexts = [...]struct{ callStatus, sentence string }{
	NotSent:       {"not_run", "The call has not run."},
	MaybeReceived: {"may_have_run", "The call may or may not have run, so check its effect before repeating it."},
	Answered:      {"ran", "The call has run."},
}

// deliveryState is safe for concurrent use, since a transport may write in its own goroutine.
type deliveryState struct {
	writeCount atomic.Int32
	isAnswered atomic.Bool
	isRejected atomic.Bool // a write was undone by Write.Reject
}

// Delivery returns the current delivery state of the call's message.
func (c *Call) Delivery() Delivery {
	switch {
	case c.delivery.isRejected.Load() && c.delivery.writeCount.Load() == 0:
		return NotSent
	case c.delivery.isAnswered.Load():
		return Answered
	case c.delivery.writeCount.Load() > 0:
		return MaybeReceived
	}
	return NotSent
}

// IsWritten reports whether the call's message may have reached a server, even one that rejected it.
func (c *Call) IsWritten() bool { return c.Delivery() != NotSent || c.delivery.isRejected.Load() }

// MarkAnswered records that the server's response arrived. Chain.FinishWithResponse calls
// it; other callers use it for a response that could not be parsed.
func (c *Call) MarkAnswered() { c.delivery.isAnswered.Store(true) }

type deliveryKey struct{}

// TrackDelivery returns a context under which BeginWrite updates call's Delivery.
func TrackDelivery(ctx context.Context, call *Call) context.Context {
	return context.WithValue(ctx, deliveryKey{}, call)
}

// GetStartTime returns Call.Started of the call that ctx tracks, or else the current time.
func GetStartTime(ctx context.Context) time.Time {
	if call, _ := ctx.Value(deliveryKey{}).(*Call); call != nil {
		return call.Started
	}
	return time.Now()
}

// UntrackDelivery returns the context for a message of the gateway's own, such as
// a replayed handshake, that is written while a call waits.
func UntrackDelivery(ctx context.Context) context.Context {
	return context.WithValue(ctx, deliveryKey{}, (*Call)(nil))
}

// An UpstreamWrite is one attempt to write a message to a server.
type UpstreamWrite struct{ state *deliveryState }

// BeginWrite makes the call that ctx tracks, if any, MaybeReceived. A transport
// calls it immediately before it writes a message.
func BeginWrite(ctx context.Context) UpstreamWrite {
	call, _ := ctx.Value(deliveryKey{}).(*Call)
	if call == nil {
		return UpstreamWrite{}
	}
	call.delivery.writeCount.Add(1)
	return UpstreamWrite{&call.delivery}
}

// MarkNotWritten undoes BeginWrite. It may be called once, and only if no byte was written.
func (w UpstreamWrite) MarkNotWritten() {
	if w.state != nil {
		w.state.writeCount.Add(-1)
	}
}

// MarkRejected replaces MarkNotWritten for a message that the server received and refused to process.
func (w UpstreamWrite) MarkRejected() {
	if w.state != nil {
		w.state.isRejected.Store(true)
	}
	w.MarkNotWritten()
}
