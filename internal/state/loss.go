package state

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
)

// minDurablePeriod is the minimum Bucket.Period for which a counter is persisted and fails closed after a loss.
const minDurablePeriod = time.Minute

// Losses holds when a store last found its labels and its rate limit counters missing or damaged.
// A time is zero if that has not happened, or if an administrator has reset the loss.
type Losses struct{ Labels, Limits time.Time }

// A LossHandler is called once for each loss that a store detects. detail names no user. It must not call the store.
type LossHandler func(detail string)

// ErrCountersLost is returned by AcquireToken, with the wait time, for a bucket that is empty within Bucket.Period
// of a loss. A lost bucket may have been empty, so every bucket counts as empty at the time of the loss and
// refills from then.
var ErrCountersLost = errors.New("the rate limit counters were lost")

func (b Bucket) isDurable() bool { return b.Period >= minDurablePeriod }

// NewLossRefusal returns the refusal for a call that depends on lost state, which contents names.
func NewLossRefusal(contents string, retryAfter time.Duration) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable, RetryAfter: retryAfter,
		Message: "The gateway lost its stored " + contents + ", and this call depends on them.",
		RetryHint: fmt.Sprintf(`Try again in %v, or ask an administrator to run "mcp-guardian state reset".`,
			(retryAfter + time.Second - 1).Truncate(time.Second)),
	}
}

// NewLabelsRefusal returns the refusal for a call whose decision depends on unknown labels.
// lostFor is how much longer they count as lost, or zero if the store is down.
func NewLabelsRefusal(lostFor time.Duration) *chain.Refusal {
	if lostFor > 0 {
		return NewLossRefusal("labels", lostFor)
	}
	return NewUnavailableError("the policy cannot read input.labels")
}
