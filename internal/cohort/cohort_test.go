package cohort

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// countSkippedYields returns the number of calls that pass p before one yields.
func countSkippedYields(p *YieldPoint) (count int) {
	for hasYielded := false; ; count++ {
		p.yieldWith(func() { hasYielded = true })
		if hasYielded {
			return count
		}
	}
}

func TestYieldIsSkippedOnlyAfterAnEmptyOrSlowYield(t *testing.T) {
	for _, c := range []struct {
		name              string
		meetsOtherCall    bool
		duration          time.Duration
		expectedSkipCount int
	}{
		{"empty", false, 0, skipCountAfterEmptyYield},
		{"shared", true, maxYieldDuration - 1, 0},
		{"slow and empty", false, maxYieldDuration, skipCountAfterSlowYield},
		{"slow and shared", true, maxYieldDuration, skipCountAfterSlowYield},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var p YieldPoint
				firstResumed := make(chan struct{})
				p.yieldWith(func() {
					if c.meetsOtherCall {
						go p.yieldWith(func() { <-firstResumed })
					}
					synctest.Wait()
					time.Sleep(c.duration)
				})
				close(firstResumed)
				synctest.Wait()
				if count := countSkippedYields(&p); count != c.expectedSkipCount {
					t.Errorf("%d calls skipped the yield, expected %d", count, c.expectedSkipCount)
				}
			})
		})
	}
}

func TestWaitForEarlierCallsReturnsOnlyAfterTheyResume(t *testing.T) {
	var p OrderedYieldPoint
	hasReturned := make(chan struct{})
	p.yieldWith(func() {
		go func() {
			p.WaitForEarlierCalls()
			close(hasReturned)
		}()
		// synctest.Wait does not detect a goroutine that waits for a mutex, but TryRLock fails while one does.
		for p.yielding.TryRLock() {
			p.yielding.RUnlock()
			select {
			case <-hasReturned:
				t.Fatal("WaitForEarlierCalls returned while a call was yielding")
			default:
				runtime.Gosched()
			}
		}
		p.YieldIfSmall(maxMessageSize + 1) // a large message must not block
	})
	<-hasReturned
}
