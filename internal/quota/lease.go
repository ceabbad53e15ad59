package quota

import (
	"context"
	"errors"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
)

// The errors of Lease.Acquire, besides the cause of its context.
var (
	ErrTimeout = &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeLimit, Status: http.StatusTooManyRequests, RetryHint: chain.RetryLater,
		Message: "There are too many bytes in flight (limits.bytes-in-flight or limits.bytes-in-flight-per-user).",
	}
	ErrLeaseTooLarge = &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeLimit,
		Message: "The message needs more memory to inspect than limits.bytes-in-flight allows for one message.",
	}
	errCancelled = &chain.Refusal{
		Outcome: chain.Disconnected, Code: chain.CodeUnavailable,
		Message: "The call was cancelled while the gateway inspected a message.",
	}
)

// ToRefusal returns the refusal for an error of Lease.Acquire, or for the cause of a call's context.
func ToRefusal(err error) *chain.Refusal {
	if refusal, ok := errors.AsType[*chain.Refusal](err); ok {
		return refusal
	}
	return errCancelled
}

const (
	// minSurplus is reserved beyond each acquisition, so that a series of small ones takes the lock once.
	minSurplus = 2 << 10
	// maxSurplus is the most that a lease keeps reserved without using it.
	maxSurplus = 64 << 10
	// inspectionAllowance is the part of an Inspection lease that the fixed charge for each call covers.
	inspectionAllowance = 16 << 10
)

// A Lease is the memory that one message holds in one phase. It is not safe for
// concurrent use, and must not be copied while it holds memory.
type Lease struct {
	budget      *Budget
	user        *chain.User
	phase       Phase
	timeout     time.Duration
	allowance   int
	used        int
	minReserved int // set by Reserve

	// These are written under budget.mu.
	reserved  int
	waited    time.Duration
	sequence  uint64      // zero unless the lease is registered
	userScope *limitScope // nil for the anonymous user
}

// NewLease returns an empty lease. timeout bounds the sum of its waits between two calls of ReleaseAll.
func (b *Budget) NewLease(user *chain.User, phase Phase, timeout time.Duration) Lease {
	lease := Lease{budget: b, user: user, phase: phase, timeout: timeout}
	if phase == Inspection {
		lease.allowance = inspectionAllowance
	}
	return lease
}

// getShortfall returns the number of bytes that l must reserve before it can use size more.
func (l *Lease) getShortfall(size int) int { return l.used + size - l.reserved - l.allowance }

// Acquire adds size bytes to l, and waits for them if necessary. It returns
// ErrTimeout, ErrLeaseTooLarge or the cause of ctx, and then adds nothing.
func (l *Lease) Acquire(ctx context.Context, size int) error {
	if shortfall := l.getShortfall(size); shortfall > 0 {
		if l.used+size > l.budget.limits.PerLease {
			return ErrLeaseTooLarge
		}
		surplus := min(max(l.reserved/8, minSurplus), maxSurplus)
		if err := l.reserveBytes(ctx, shortfall+surplus); err != nil {
			return err
		}
	}
	l.used += size
	return nil
}

// ReserveBytes waits once until l holds size bytes, which later calls of Acquire then use without a wait. They stay
// reserved until EndReservation or ReleaseAll.
func (l *Lease) ReserveBytes(ctx context.Context, size int) error {
	size = min(size, l.budget.limits.PerLease)
	if size > l.reserved {
		if err := l.reserveBytes(ctx, size-l.reserved); err != nil {
			return err
		}
	}
	l.minReserved = size
	return nil
}

// EndReservation returns the unused part of a reservation to the budget.
func (l *Lease) EndReservation() {
	l.minReserved = 0
	l.Release(0)
}

// Used returns the number of bytes that l has acquired and not released.
func (l *Lease) Used() int { return l.used }

func (l *Lease) reserveBytes(ctx context.Context, size int) error {
	entry, err := l.budget.grantOrEnqueue(l, size)
	if entry == nil {
		return err
	}
	start := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, l.timeout-l.waited, ErrTimeout)
	defer cancel()
	select {
	case <-entry.done:
	case <-ctx.Done():
	}
	if l.budget.dequeueWaiter(entry, time.Since(start)) {
		return context.Cause(ctx)
	}
	return entry.err
}

// TryAcquire adds size bytes to l if they fit without a wait and without an overdraft.
func (l *Lease) TryAcquire(size int) bool { return l.acquireWithoutWaiting(size, false) }

// ForceAcquire adds size bytes to l whatever the limits. The caller must bound size.
func (l *Lease) ForceAcquire(size int) { l.acquireWithoutWaiting(size, true) }

func (l *Lease) acquireWithoutWaiting(size int, force bool) bool {
	if shortfall := l.getShortfall(size); shortfall > 0 {
		b := l.budget
		b.mu.Lock()
		defer b.mu.Unlock()
		b.registerLease(l)
		if !force && (!b.total.hasCapacity(l, shortfall) || !l.userScope.hasCapacity(l, shortfall)) {
			b.unregisterIfEmpty(l)
			return false
		}
		b.resizeLease(l, shortfall)
	}
	l.used += size
	return true
}

// Release takes size bytes from l, or all if it has fewer. A small surplus stays reserved until ReleaseAll.
func (l *Lease) Release(size int) {
	l.used = max(l.used-size, 0)
	surplus := min(-l.getShortfall(0), l.reserved-l.minReserved)
	if surplus > maxSurplus || surplus > 0 && surplus == l.reserved {
		l.returnToBudget(surplus)
	}
}

// ReleaseAll empties l, which can then be used again.
func (l *Lease) ReleaseAll() {
	l.used, l.waited, l.minReserved = 0, 0, 0
	if l.reserved > 0 {
		l.returnToBudget(l.reserved)
	}
}

func (l *Lease) returnToBudget(size int) {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.budget.shrinkLease(l, size)
}

// TransferToUser moves the memory and the overdrafts of l to a new lease of user. It returns nil if l is empty.
// If l belongs to another user, and the memory neither fits the limit of user nor can overdraw it, ok is false.
func (l *Lease) TransferToUser(user *chain.User) (target *Lease, ok bool) {
	if l.reserved == 0 {
		return nil, true
	}
	b := l.budget
	target = new(b.NewLease(user, l.phase, l.timeout))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.registerLease(target)
	if scope := target.userScope; scope != l.userScope && !scope.hasCapacity(target, l.reserved) {
		if !scope.canOverdraw(target) {
			b.unregisterIfEmpty(target)
			return nil, false
		}
		scope.overdrafts[l.phase] = target
	}
	target.used, l.used = l.used, 0
	if b.total.overdrafts[l.phase] == l {
		b.total.overdrafts[l.phase] = target
	}
	if l.userScope != nil && l.userScope == target.userScope && l.userScope.overdrafts[l.phase] == l {
		l.userScope.overdrafts[l.phase] = target
	}
	b.resizeLease(target, l.reserved)
	b.shrinkLease(l, l.reserved)
	return target, true
}
