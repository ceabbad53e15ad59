package jsonrpc

import (
	"context"
	"errors"
	"io"
	"math/bits"
	"sync"
)

// ErrTooLarge reports a message that exceeds the Limit of its Buffer.
var ErrTooLarge = errors.New("the message is too large")

// maxDiscardedBytes is the number of bytes of a dropped message that are scanned for its id before Write fails.
const maxDiscardedBytes = 64 << 20

// A Budget accounts for the memory of one message. Sizes are in bytes.
type Budget interface {
	// Acquire may wait for memory until ctx ends.
	Acquire(ctx context.Context, size int) error
	Release(size int)
	ReleaseAll()
}

// A Buffer collects one message of at most Limit bytes. Above that, or if its Budget returns an error, it drops the
// message and scans the remaining bytes only for the id. It is also the rawjson.Meter for the message's index.
type Buffer struct {
	Limit   int
	Budget  Budget
	Context context.Context // ends a wait for Budget
	Pool    *Pool           // with nil, the bytes stay valid after Reset

	data           []byte
	dropReason     error
	idScanner      *IDScanner
	discardedBytes int
}

// Acquire charges size bytes to the Budget until Release or Reset.
func (b *Buffer) Acquire(size int) error { return b.Budget.Acquire(b.Context, size) }

// Release returns size bytes to the Budget.
func (b *Buffer) Release(size int) { b.Budget.Release(size) }

// Write implements io.Writer. It fails only after maxDiscardedBytes of a dropped message.
func (b *Buffer) Write(p []byte) (int, error) {
	b.checkLimit(len(b.data) + len(p))
	if b.dropReason == nil {
		b.ensureCapacity(len(p))
	}
	if b.dropReason == nil {
		b.data = append(b.data, p...)
		return len(p), nil
	}
	b.idScanner.scanBytes(p)
	b.discardedBytes += len(p)
	if b.discardedBytes > maxDiscardedBytes {
		return len(p), b.dropReason
	}
	return len(p), nil
}

// checkLimit drops the message if length exceeds Limit.
func (b *Buffer) checkLimit(length int) {
	if b.dropReason == nil && length > b.Limit {
		b.DropMessage(ErrTooLarge)
	}
}

// DropMessage frees the message and its memory, and keeps only its id. Bytes then returns reason.
func (b *Buffer) DropMessage(reason error) {
	b.data, b.dropReason, b.idScanner = nil, reason, ScanID(b.data)
	b.Budget.ReleaseAll()
}

// ReadMessage reads r until EOF or until the message is dropped. size is the declared length, or negative if unknown. Since
// size is untrusted, at most maxPreallocation bytes are allocated before data arrives.
func (b *Buffer) ReadMessage(r io.Reader, size int64, maxPreallocation int) error {
	if size > int64(b.Limit) {
		b.DropMessage(ErrTooLarge)
	}
	for b.dropReason == nil {
		if len(b.data) == cap(b.data) {
			if size >= int64(len(b.data)) {
				b.reallocateData(selectCapacity(int(size)+1, max(maxPreallocation, growthFactor*len(b.data))))
			} else {
				b.ensureCapacity(minPooledSize)
			}
			continue
		}
		n, err := r.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		b.checkLimit(len(b.data))
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// growthFactor bounds the memory of a message of declared length, as a multiple of the bytes that have arrived.
const growthFactor = 8

// selectCapacity returns finalSize divided by the lowest power of growthFactor that makes it fit in limit. The slices
// that precede the final one then total a seventh of it.
func selectCapacity(finalSize, limit int) int {
	capacity := finalSize
	for capacity > max(limit, 1) {
		capacity = (capacity + growthFactor - 1) / growthFactor
	}
	return capacity
}

// ensureCapacity ensures capacity for n more bytes. It grows by a factor of four, so that the discarded slices of a
// large message total a fraction of its size.
func (b *Buffer) ensureCapacity(n int) {
	if need := len(b.data) + n; need > cap(b.data) {
		b.reallocateData(max(need, min(4*len(b.data), b.Limit+1)))
	}
}

// reallocateData moves the bytes to a larger slice, or drops the message if the Budget does not grant that.
func (b *Buffer) reallocateData(capacity int) {
	if err := b.Acquire(b.Pool.roundCapacity(capacity)); err != nil {
		b.DropMessage(err)
		return
	}
	old := b.data
	b.data = append(b.Pool.Get(capacity), old...)
	b.Pool.Put(old)
	b.Release(cap(old))
}

// Bytes returns the message, or the reason why it was dropped.
func (b *Buffer) Bytes() ([]byte, error) { return b.data, b.dropReason }

// ScanID returns the scan result for a message that was dropped or does not parse.
func (b *Buffer) ScanID() *IDScanner {
	if b.idScanner == nil {
		return ScanID(b.data)
	}
	return b.idScanner
}

// Reset empties the buffer and returns all of its memory to the budget.
func (b *Buffer) Reset() {
	b.Pool.Put(b.data)
	b.Budget.ReleaseAll()
	*b = Buffer{Limit: b.Limit, Budget: b.Budget, Context: b.Context, Pool: b.Pool}
}

const (
	minPooledSize  = 4 << 10
	sizeClassCount = 15 // powers of two up to 64 MiB
)

// A Pool keeps byte slices for reuse. A nil Pool allocates each one.
type Pool struct{ bySize [sizeClassCount]sync.Pool }

func getSizeClass(size int) int { return bits.Len(uint(max(size-1, 0) / minPooledSize)) }

// roundCapacity returns the capacity of the slice that Get returns for size.
func (p *Pool) roundCapacity(size int) int {
	if c := getSizeClass(size); p != nil && c < sizeClassCount {
		return minPooledSize << c
	}
	return size
}

// Get returns an empty slice with a capacity of at least size.
func (p *Pool) Get(size int) []byte {
	c := getSizeClass(size)
	if p == nil || c >= sizeClassCount {
		return make([]byte, 0, size)
	}
	if pooled, ok := p.bySize[c].Get().(*[]byte); ok {
		return (*pooled)[:0]
	}
	return make([]byte, 0, minPooledSize<<c)
}

// Put adds b to the pool if its capacity is a size class. The caller must not use b afterwards.
func (p *Pool) Put(b []byte) {
	if c := getSizeClass(cap(b)); p != nil && c < sizeClassCount && cap(b) == minPooledSize<<c {
		pooled := b
		p.bySize[c].Put(&pooled)
	}
}
