// Package ratelimit enforces the rate limits that policy has attached to a call.
package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/state"
)

// maxToolBuckets limits the per-tool buckets of one user. A caller can send arbitrary tool names, and could
// otherwise fill the store for all users.
const maxToolBuckets = 10_000

// Stage must follow the policy and approval stages, so that a denied or pending call consumes no tokens.
type Stage struct {
	chain.NopInterceptor
	store state.Store
}

// New returns the stage.
func New(store state.Store) *Stage { return &Stage{store: store} }

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "limits" }

// Request acquires one token from the bucket of each limit in call.Decision.Limits.
func (s *Stage) Request(ctx context.Context, call *chain.Call) error {
	var refusal *chain.Refusal
	d, result := &call.Decision, &call.Facts.RateLimit
	for i := range d.Limits {
		limit := &d.Limits[i]
		wait, err := s.store.AcquireToken(ctx, buildBucket(call, limit))
		limit.Acquired = err == nil && wait == 0
		switch {
		case limit.Acquired:
		case limit.Shadow:
			if err == nil {
				result.WouldDeny = append(result.WouldDeny, limit.Rule)
			}
		case errors.Is(err, state.ErrOwnerFull):
			return &chain.Refusal{
				Outcome: chain.Invalid, Code: chain.CodeLimit, Rule: limit.Rule,
				Message:   "You have called too many different tools for the gateway to count another.",
				RetryHint: chain.RetryLater,
			}
		case errors.Is(err, state.ErrCountersLost):
			return state.NewLossRefusal("rate limit counters", wait)
		case err != nil:
			return state.NewUnavailableError("the call's rate limit cannot be checked")
		case refusal == nil || wait > refusal.RetryAfter: // report the longest wait
			refusal = newRateLimitRefusal(limit, wait)
		}
	}
	if refusal == nil {
		return nil
	}
	result.Exceeded = true
	return refusal
}

func newRateLimitRefusal(limit *chain.Limit, wait time.Duration) *chain.Refusal {
	reason := cmp.Or(strings.TrimRight(limit.Message, "."), fmt.Sprintf("The rule %s allows %s in %s",
		limit.Rule, english.Plural(limit.Calls, "call", ""), config.FormatDuration(limit.Period())))
	return &chain.Refusal{
		Outcome: chain.Denied, Code: chain.CodeRateLimited, Rule: limit.Rule, RetryAfter: wait,
		Message: reason, RetryHint: fmt.Sprintf("Try again in %v.", time.Duration(math.Ceil(wait.Seconds()))*time.Second),
	}
}

// Finish refunds the acquired tokens if the call was not sent upstream.
func (s *Stage) Finish(call *chain.Call) error {
	for _, limit := range call.Decision.Limits {
		if limit.Acquired && call.Delivery() == chain.NotSent {
			_ = s.store.RefundToken(context.Background(), buildBucket(call, &limit)) // on failure, the bucket refills normally
		}
	}
	return nil
}

// buildBucket returns the bucket of limit for call. The key includes the limit's calls and period, so a changed
// limit starts with a full bucket.
func buildBucket(call *chain.Call, limit *chain.Limit) state.Bucket {
	key := fmt.Appendf(make([]byte, 0, 256), "%q %d %d", limit.Rule, limit.Calls, limit.Period())
	for _, by := range limit.By {
		switch by {
		case "user":
			key = fmt.Appendf(key, " user %q", call.User.Key)
		case "server":
			key = fmt.Appendf(key, " server %q", call.Server)
		case "tool":
			key = fmt.Appendf(key, " tool %q", call.Tool)
		}
	}
	b := state.Bucket{Key: string(key), Calls: limit.Calls, Period: limit.Period()}
	if slices.Contains(limit.By, "tool") && call.User.IsVerified() { // all unauthenticated callers share one user
		b.Owner, b.Capacity = call.User.Key, maxToolBuckets
	}
	return b
}
