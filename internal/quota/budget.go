package quota

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"mcp-guardian/internal/chain"
)

// A Phase is the use of a lease. Work in one phase may wait for memory of a
// later phase, and never for memory of an earlier one.
type Phase uint8

// The phases, in order.
const (
	Request    Phase = iota // a client's message and its index, held until the call ends
	Reply                   // a server's message and its index, held until it is written
	Inspection              // DLP findings, edits and OPA terms
	phaseCount
)

// MaxSmallLease is the size of the largest lease that may use the memory reserved for small calls.
const MaxSmallLease = 256 << 10

// fairShareDivisor divides Limits.Total to give the usage above which a user's waiters are served last.
const fairShareDivisor = 8

// Limits configures a Budget. Sizes are in bytes.
type Limits struct {
	Total    int
	PerUser  int // applies to verified users only
	PerLease int // also bounds the sum of the leases that overdraw Total
}

// A Budget limits the memory that messages hold, in total and per user. A lease
// that does not fit waits. The oldest is served first, but users who hold less
// than 1/fairShareDivisor of the total go before the others.
//
// Leases grow while they are held, so all holders could end up waiting for each
// other. To prevent that deadlock, one lease per phase may overdraw a limit. It
// waits only for a later phase, so it always finishes or fails.
type Budget struct {
	limits Limits

	mu           sync.Mutex
	total        limitScope
	users        map[string]*limitScope
	waiters      []*waiter // ordered by Lease.sequence
	lastSequence uint64
}

// A limitScope is the usage of one limit: the total, or one user's.
type limitScope struct {
	limit      int
	largeLimit int // the part of limit that leases above MaxSmallLease may fill
	used       int
	leaseCount int
	overdrafts [phaseCount]*Lease
}

type waiter struct {
	lease *Lease
	size  int
	done  chan struct{}
	err   error // set before done is closed
}

// NewBudget returns a budget with nothing in use. Large leases share half of
// limits.Total; the other half is for small leases and for the overdrafts.
func NewBudget(limits Limits) *Budget {
	return &Budget{
		limits: limits,
		total:  limitScope{limit: limits.Total, largeLimit: limits.Total / 2},
		users:  map[string]*limitScope{},
	}
}

// Used returns the number of bytes that leases hold.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total.used
}

// IsReplyLimitExceeded reports whether user holds replies above Limits.PerUser.
func (b *Budget) IsReplyLimitExceeded(user *chain.User) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	scope := b.users[user.Key]
	return scope != nil && scope.overdrafts[Reply] != nil
}

// hasCapacity reports whether lease can grow by size without an overdraft. A nil scope has no limit.
func (s *limitScope) hasCapacity(lease *Lease, size int) bool {
	if s == nil {
		return true
	}
	used := s.used + size - sumReservedBytes(s.overdrafts[:])
	if lease.reserved+size <= MaxSmallLease {
		return used <= s.limit
	}
	return used <= s.largeLimit
}

func sumReservedBytes(leases []*Lease) (sum int) {
	for _, lease := range leases {
		if lease != nil {
			sum += lease.reserved
		}
	}
	return sum
}

func (s *limitScope) canOverdraw(lease *Lease) bool {
	holder := s.overdrafts[lease.phase]
	return holder == nil || holder == lease
}

// addUsage records that lease has changed by delta bytes, and ends the overdrafts that are no longer needed.
func (s *limitScope) addUsage(lease *Lease, delta int) {
	if s == nil {
		return
	}
	s.used += delta
	if s.used <= s.largeLimit {
		clear(s.overdrafts[:])
	} else if lease.reserved == 0 && s.overdrafts[lease.phase] == lease {
		s.overdrafts[lease.phase] = nil
	}
}

// registerLease gives lease its position in the queue and its user's scope, unless it has them.
func (b *Budget) registerLease(lease *Lease) {
	if lease.sequence != 0 {
		return
	}
	b.lastSequence++
	lease.sequence = b.lastSequence
	if !lease.user.IsVerified() {
		return
	}
	lease.userScope = b.users[lease.user.Key]
	if lease.userScope == nil {
		lease.userScope = &limitScope{limit: b.limits.PerUser, largeLimit: b.limits.PerUser - b.limits.PerUser/8}
		b.users[lease.user.Key] = lease.userScope
	}
	lease.userScope.leaseCount++
}

// unregisterIfEmpty undoes registerLease for a lease that holds nothing.
func (b *Budget) unregisterIfEmpty(lease *Lease) {
	if lease.reserved > 0 {
		return
	}
	if lease.userScope != nil {
		lease.userScope.leaseCount--
		if lease.userScope.leaseCount == 0 {
			delete(b.users, lease.user.Key)
		}
	}
	lease.sequence, lease.userScope = 0, nil
}

var errMustWait = errors.New("the lease must wait for memory")

// tryGrant grows a registered lease by size if it fits or may overdraw. Otherwise it returns errMustWait, or
// ErrTimeout if a wait could deadlock.
func (b *Budget) tryGrant(lease *Lease, size int) error {
	user := lease.userScope
	fitsUser, fitsTotal := user.hasCapacity(lease, size), b.total.hasCapacity(lease, size)
	// The holder of the total's overdraft must not wait for its user's, whose holder may be waiting for it.
	blockedByUser := !fitsUser && !user.canOverdraw(lease) && b.total.overdrafts[lease.phase] != lease
	if blockedByUser || !fitsTotal && !b.total.canOverdraw(lease) {
		return errMustWait
	}
	if !fitsTotal || b.total.overdrafts[lease.phase] == lease {
		earlier, later := sumReservedBytes(b.total.overdrafts[:lease.phase]), sumReservedBytes(b.total.overdrafts[lease.phase+1:])
		if required := earlier + lease.reserved + size - maxSurplus; required > b.limits.PerLease {
			return ErrTimeout
		} else if required+later > b.limits.PerLease {
			return errMustWait
		}
	}
	if !fitsUser && user.canOverdraw(lease) {
		user.overdrafts[lease.phase] = lease
	}
	if !fitsTotal {
		b.total.overdrafts[lease.phase] = lease
	}
	b.resizeLease(lease, size)
	return nil
}

func (b *Budget) resizeLease(lease *Lease, delta int) {
	lease.reserved += delta
	b.total.addUsage(lease, delta)
	lease.userScope.addUsage(lease, delta)
}

// grantOrEnqueue returns the result of tryGrant, or an entry in the queue if lease must wait.
func (b *Budget) grantOrEnqueue(lease *Lease, size int) (*waiter, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.registerLease(lease)
	if err := b.tryGrant(lease, size); !errors.Is(err, errMustWait) {
		b.unregisterIfEmpty(lease)
		return nil, err
	}
	entry := &waiter{lease: lease, size: size, done: make(chan struct{})}
	index, _ := slices.BinarySearchFunc(b.waiters, lease.sequence, func(other *waiter, sequence uint64) int {
		return cmp.Compare(other.lease.sequence, sequence)
	})
	b.waiters = slices.Insert(b.waiters, index, entry)
	return entry, nil
}

// dequeueWaiter removes entry from the queue. It returns false if entry is done already.
func (b *Budget) dequeueWaiter(entry *waiter, waited time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	entry.lease.waited += waited
	index := slices.Index(b.waiters, entry)
	if index < 0 {
		return false
	}
	b.waiters = slices.Delete(b.waiters, index, index+1)
	b.unregisterIfEmpty(entry.lease)
	return true
}

// shrinkLease takes size bytes from lease and passes them on to the waiters.
func (b *Budget) shrinkLease(lease *Lease, size int) {
	b.resizeLease(lease, -size)
	b.unregisterIfEmpty(lease)
	b.serveWaiters(b.limits.Total / fairShareDivisor)
	b.serveWaiters(math.MaxInt)
}

// serveWaiters calls tryGrant for the waiters whose user holds at most maxUserUsage bytes, oldest first.
func (b *Budget) serveWaiters(maxUserUsage int) {
	b.waiters = slices.DeleteFunc(b.waiters, func(entry *waiter) bool {
		if user := entry.lease.userScope; user != nil && user.used > maxUserUsage {
			return false
		}
		err := b.tryGrant(entry.lease, entry.size)
		if errors.Is(err, errMustWait) {
			return false
		}
		entry.err = err
		b.unregisterIfEmpty(entry.lease)
		close(entry.done)
		return true
	})
}
