package store

import (
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/chain"
)

const (
	// minRecordCost is the least that one record consumes of a budget, in bytes.
	minRecordCost = 1 << 10
	// budgetWindow is the time in which a user's refusal budget refills, and the decay constant of recentBytes.
	budgetWindow = time.Hour

	// The token buckets of unidentified callers, in records: one per address, and one for all addresses.
	addressBurst         = 30
	addressInterval      = time.Minute
	unidentifiedBurst    = 300
	unidentifiedInterval = 6 * time.Second

	// The LRU capacities. An evicted user or address starts again with a full budget.
	maxAddresses = 4096
	maxUsers     = 1 << 16

	// Below audit.low-disk, each user's disk share is the free space divided by diskShareDivisor,
	// and at least minDiskShare. While the log is unwritable, it is outageDiskShare of the record buffer.
	diskShareDivisor = 8
	minDiskShare     = 64 << 10
	outageDiskShare  = 256 << 10
)

// A writeBudget limits the bytes that one caller can add to the log. It is safe for concurrent use.
type writeBudget struct {
	refusalBytes int          // audit.refusal-budget
	diskShare    atomic.Int64 // in bytes; 0 while the disk is neither low nor unwritable

	mu           sync.Mutex
	users        *simplelru.LRU[string, *userUsage]
	addresses    *simplelru.LRU[netip.Prefix, *rate.Limiter]
	unidentified *rate.Limiter
}

type userUsage struct {
	refusals    *rate.Limiter
	recentBytes float64 // of records of forwarded calls since the disk became low, decayed to updated
	updated     time.Time
}

func newWriteBudget(refusalBytes int) *writeBudget {
	// NewLRU fails only for a capacity below 1.
	users, _ := simplelru.NewLRU[string, *userUsage](maxUsers, nil)
	addresses, _ := simplelru.NewLRU[netip.Prefix, *rate.Limiter](maxAddresses, nil)
	return &writeBudget{
		refusalBytes: refusalBytes, users: users, addresses: addresses,
		unidentified: newByteLimiter(unidentifiedBurst*minRecordCost, unidentifiedBurst*unidentifiedInterval),
	}
}

// newByteLimiter returns a token bucket that holds capacity bytes and refills completely in refillTime.
func newByteLimiter(capacity int, refillTime time.Duration) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(capacity)/refillTime.Seconds()), capacity)
}

// allowRefusalRecord reports whether a refused call gets its own record of size bytes, and charges for it if so.
func (b *writeBudget) allowRefusalRecord(userKey, address string, size int, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if userKey != chain.UnidentifiedKey {
		return b.consumeTokens(b.getUserUsage(userKey, now).refusals, size, now)
	}
	// The address is charged first, so that one address cannot drain the shared bucket.
	return b.consumeTokens(b.getAddressLimiter(address), size, now) && b.consumeTokens(b.unidentified, size, now)
}

// consumeTokens scales the cost so that the limiter's effective capacity is at most diskShare.
func (b *writeBudget) consumeTokens(limiter *rate.Limiter, size int, now time.Time) bool {
	cost := float64(max(size, minRecordCost))
	if share := b.diskShare.Load(); share > 0 {
		cost *= max(1, float64(limiter.Burst())/float64(share))
	}
	return cost <= float64(limiter.Burst()) && limiter.AllowN(now, int(cost))
}

// chargeForwardedRecord adds size to the user's recent bytes. It takes no lock unless the disk is low.
func (b *writeBudget) chargeForwardedRecord(userKey string, size int) {
	if b.diskShare.Load() == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.getUserUsage(userKey, time.Now()).recentBytes += float64(size)
}

// exceedsDiskShare reports whether the disk is low and the user's recent bytes exceed diskShare.
// The share shrinks with the free space, so the users with the most bytes are refused first.
func (b *writeBudget) exceedsDiskShare(userKey string) bool {
	share := b.diskShare.Load()
	if share == 0 {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.getUserUsage(userKey, time.Now()).recentBytes > float64(share)
}

// resetRecentBytes lets every user make calls again after the log has recovered from a failure.
func (b *writeBudget) resetRecentBytes() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, usage := range b.users.Values() {
		usage.recentBytes = 0
	}
}

// getUserUsage returns the user's usage, decayed to now. The caller holds b.mu.
func (b *writeBudget) getUserUsage(userKey string, now time.Time) *userUsage {
	usage, found := b.users.Get(userKey)
	if !found {
		usage = &userUsage{refusals: newByteLimiter(b.refusalBytes, budgetWindow), updated: now}
		b.users.Add(userKey, usage)
	}
	if elapsed := now.Sub(usage.updated); elapsed > 0 {
		usage.recentBytes *= math.Exp(-elapsed.Seconds() / budgetWindow.Seconds())
		usage.updated = now
	}
	return usage
}

// getAddressLimiter returns the limiter of an IPv4 address or an IPv6 /64. The caller holds b.mu.
func (b *writeBudget) getAddressLimiter(address string) *rate.Limiter {
	ip, _ := netip.ParseAddr(address) // invalid addresses share the zero Prefix
	ip = ip.Unmap()
	network, _ := ip.Prefix(min(ip.BitLen(), 64))
	limiter, found := b.addresses.Get(network)
	if !found {
		limiter = newByteLimiter(addressBurst*minRecordCost, addressBurst*addressInterval)
		b.addresses.Add(network, limiter)
	}
	return limiter
}
