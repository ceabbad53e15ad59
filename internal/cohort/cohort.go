// Package cohort schedules concurrent calls in cohorts: all runnable calls execute one part of the request path before
// any of them executes the next.
//
// The code of a whole call does not fit in a core's instruction cache and branch predictor, so a goroutine that runs
// it alone finds every part cold. In a cohort, only the first call does.
package cohort

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// skipCountAfterEmptyYield is the number of calls that do not yield after a yield met no other call.
	skipCountAfterEmptyYield = 8
	// skipCountAfterSlowYield is the number of calls that do not yield after a yield took maxYieldDuration.
	skipCountAfterSlowYield = 256
	// maxYieldDuration is the runtime's time slice. A yield that takes this long has waited for a long computation,
	// such as the scan of a large reply, and each further yield would wait for another slice.
	maxYieldDuration = 10 * time.Millisecond
	// maxMessageSize is the size in bytes above which a message in the data cache is worth more than warm code.
	maxMessageSize = 128 << 10
)

// epoch allows reading only the monotonic clock, which takes half as long as time.Now.
var epoch = time.Now()

// A YieldPoint is the boundary between two parts of the request path. The zero value is ready for concurrent use.
type YieldPoint struct {
	eventCount atomic.Uint64 // calls of Yield, plus resumptions
	skipUntil  atomic.Uint64 // the eventCount up to which Yield returns at once
}

// Yield lets the other runnable goroutines run first, unless that has recently been useless or slow. It never waits
// for a goroutine that is not runnable. The caller should hold no lock.
func (p *YieldPoint) Yield() { p.yieldWith(runtime.Gosched) }

// YieldIfSmall calls Yield unless the caller works on a message of more than maxMessageSize bytes.
func (p *YieldPoint) YieldIfSmall(messageSize int) {
	if messageSize <= maxMessageSize {
		p.Yield()
	}
}

func (p *YieldPoint) yieldWith(yield func()) {
	arrival := p.eventCount.Add(1)
	if arrival <= p.skipUntil.Load() {
		return
	}
	start := time.Since(epoch)
	yield()
	resumption := p.eventCount.Add(1)
	switch {
	case time.Since(epoch)-start >= maxYieldDuration:
		p.skipUntil.Store(resumption + skipCountAfterSlowYield)
	case resumption == arrival+1:
		p.skipUntil.Store(resumption + skipCountAfterEmptyYield)
	}
}

// An OrderedYieldPoint is a YieldPoint at which a call can avoid overtaking the calls that arrived before it.
type OrderedYieldPoint struct {
	point    YieldPoint
	yielding sync.RWMutex // read-locked by each call until it resumes
}

// YieldIfSmall is like [YieldPoint.YieldIfSmall].
func (p *OrderedYieldPoint) YieldIfSmall(messageSize int) {
	if messageSize <= maxMessageSize {
		p.yieldWith(runtime.Gosched)
	}
}

func (p *OrderedYieldPoint) yieldWith(yield func()) {
	p.yielding.RLock()
	defer p.yielding.RUnlock()
	p.point.yieldWith(yield)
}

// WaitForEarlierCalls returns once every call that is yielding at p has resumed. Those calls are all runnable.
// Meanwhile, later calls with a small message wait at p, so they cannot prolong the wait.
func (p *OrderedYieldPoint) WaitForEarlierCalls() {
	p.yielding.Lock()
	defer p.yielding.Unlock()
}
