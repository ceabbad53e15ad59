package quota

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/chain"
)

const (
	mebibyte    = 1 << 20
	testTimeout = time.Minute
)

var testLimits = Limits{Total: 64 * mebibyte, PerUser: 16 * mebibyte, PerLease: 48 * mebibyte}

func newUser(name string) *chain.User { return &chain.User{Key: name, Issuer: "https://issuer.test"} }

// acquireLease returns a lease of size bytes, which the budget must grant without a wait.
func acquireLease(t *testing.T, budget *Budget, user *chain.User, phase Phase, size int) *Lease {
	t.Helper()
	lease, start := new(budget.NewLease(user, phase, testTimeout)), time.Now()
	if err := lease.Acquire(t.Context(), size); err != nil || time.Since(start) > 0 {
		t.Fatalf("Acquire(%d) for %s returned %v after %v", size, user.Key, err, time.Since(start))
	}
	return lease
}

// startWaiter starts an Acquire that must block, and returns the channel of its result.
func startWaiter(ctx context.Context, t *testing.T, lease *Lease, size int) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- lease.Acquire(ctx, size) }()
	synctest.Wait()
	if len(result) > 0 {
		t.Fatalf("Acquire(%d) did not wait: %v", size, <-result)
	}
	return result
}

// exhaustUserLimit takes all of user's limit for large leases, and the overdraft of phase.
func exhaustUserLimit(t *testing.T, budget *Budget, user *chain.User, phase Phase) (regular, overdraft *Lease) {
	t.Helper()
	return acquireLease(t, budget, user, phase, 14*mebibyte-maxSurplus), acquireLease(t, budget, user, phase, 20*mebibyte)
}

func assertEmpty(t *testing.T, budget *Budget) {
	t.Helper()
	if budget.Used() != 0 || len(budget.users) != 0 || len(budget.waiters) != 0 {
		t.Errorf("%d bytes, %d users and %d waiters remain", budget.Used(), len(budget.users), len(budget.waiters))
	}
}

func TestWaitersAreServedOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, user := NewBudget(testLimits), newUser("ana")
		_, overdraft := exhaustUserLimit(t, budget, user, Reply)
		older := acquireLease(t, budget, user, Reply, 1)
		newerResult := startWaiter(t.Context(), t, new(budget.NewLease(user, Reply, testTimeout)), mebibyte)
		olderResult := startWaiter(t.Context(), t, older, mebibyte)
		overdraft.ReleaseAll()
		if err := <-olderResult; err != nil || len(newerResult) > 0 {
			t.Fatalf("the older lease got %v; %d results for the newer one", err, len(newerResult))
		}
		older.ReleaseAll()
		if err := <-newerResult; err != nil {
			t.Errorf("the newer lease got %v", err)
		}
	})
}

func TestAcquireFailsOnTimeoutCancellationAndSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, user := NewBudget(testLimits), newUser("ana")
		regular, overdraft := exhaustUserLimit(t, budget, user, Request)
		lease, start := new(budget.NewLease(user, Request, testTimeout)), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), testTimeout/4)
		defer cancel()
		if err := lease.Acquire(ctx, mebibyte); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with an expired context: %v", err)
		}
		if err := lease.Acquire(t.Context(), mebibyte); !errors.Is(err, ErrTimeout) || time.Since(start) != testTimeout {
			t.Errorf("got %v after %v in all, expected ErrTimeout after %v", err, time.Since(start), testTimeout)
		}
		if err := overdraft.Acquire(t.Context(), testLimits.PerLease); !errors.Is(err, ErrLeaseTooLarge) {
			t.Errorf("past PerLease: %v", err)
		}
		if lease.TryAcquire(mebibyte) {
			t.Error("TryAcquire exceeded the limit")
		}
		regular.ReleaseAll()
		overdraft.ReleaseAll()
		assertEmpty(t, budget)
	})
}

func TestLargeLeasesDoNotDelaySmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, user := NewBudget(testLimits), chain.NewAnonymousUser()
		acquireLease(t, budget, user, Request, 31*mebibyte)
		for phase := range phaseCount {
			acquireLease(t, budget, user, phase, 15*mebibyte)
		}
		result := startWaiter(t.Context(), t, new(budget.NewLease(user, Request, testTimeout)), 2*mebibyte)
		for range 100 {
			acquireLease(t, budget, user, Request, 64<<10)
			acquireLease(t, budget, newUser("bo"), Reply, 64<<10)
		}
		if err := <-result; !errors.Is(err, ErrTimeout) {
			t.Errorf("the large lease got %v", err)
		}
	})
}

func TestOneUserDoesNotDelayAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget(testLimits)
		exhaustUserLimit(t, budget, newUser("ana"), Reply)
		acquireLease(t, budget, newUser("bo"), Reply, 13*mebibyte)
	})
}

func TestTransferMovesTheOverdraft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, user := NewBudget(testLimits), newUser("ana")
		regular, source := exhaustUserLimit(t, budget, user, Reply)
		target, _ := source.TransferToUser(user)
		result := startWaiter(t.Context(), t, source, mebibyte)
		target.ReleaseAll()
		if err := <-result; err != nil {
			t.Fatal(err)
		}
		source.ReleaseAll()
		regular.ReleaseAll()
		assertEmpty(t, budget)
	})
}

// Each call holds its request while its reply grows, and its reply while its findings grow.
func TestGrowingLeasesNeverDeadlockAndStayBounded(t *testing.T) {
	const callCount, stepCount, maxStepSize = 60, 4, 5 * mebibyte
	limits := testLimits
	limits.PerLease = int(phaseCount) * stepCount * (maxStepSize + maxSurplus)
	maxUsed := limits.Total + limits.PerLease
	users := []*chain.User{chain.NewAnonymousUser(), newUser("ana"), newUser("bo"), newUser("cy")}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				budget := NewBudget(limits)
				var calls sync.WaitGroup
				for index := range uint64(callCount) {
					calls.Go(func() {
						random := rand.New(rand.NewPCG(seed, index))
						user := users[random.IntN(len(users))]
						for phase := range phaseCount {
							lease := budget.NewLease(user, phase, time.Hour)
							defer lease.ReleaseAll()
							for range stepCount {
								size := random.IntN(maxStepSize >> random.IntN(8))
								if err := lease.Acquire(t.Context(), size); err != nil || budget.Used() > maxUsed {
									t.Errorf("Acquire returned %v with %d bytes in use", err, budget.Used())
								}
								time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
								lease.Release(random.IntN(size/4 + 1))
							}
						}
					})
				}
				calls.Wait()
				assertEmpty(t, budget)
			})
		})
	}
}

func TestSumOfOverdraftsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, user := NewBudget(testLimits), chain.NewAnonymousUser()
		regular := acquireLease(t, budget, user, Request, 31*mebibyte)
		inspection := acquireLease(t, budget, user, Inspection, 30*mebibyte)
		reply := new(budget.NewLease(user, Reply, testTimeout))
		result := startWaiter(t.Context(), t, reply, 30*mebibyte)
		inspection.ReleaseAll()
		if err := <-result; err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		if err := inspection.Acquire(t.Context(), 30*mebibyte); !errors.Is(err, ErrTimeout) || time.Since(start) > 0 {
			t.Errorf("a lease that would wait for an earlier phase got %v after %v", err, time.Since(start))
		}
		reply.ReleaseAll()
		regular.ReleaseAll()
		assertEmpty(t, budget)
	})
}

func TestWaiterOfAUserBelowTheFairShareIsServedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, heavyUser := NewBudget(testLimits), newUser("ana")
		acquireLease(t, budget, heavyUser, Request, 9*mebibyte)
		acquireLease(t, budget, chain.NewAnonymousUser(), Request, 22*mebibyte)
		overdraft := acquireLease(t, budget, newUser("bo"), Request, 2*mebibyte)
		olderResult := startWaiter(t.Context(), t, new(budget.NewLease(heavyUser, Request, testTimeout)), 2*mebibyte)
		newerResult := startWaiter(t.Context(), t, new(budget.NewLease(newUser("cy"), Request, testTimeout)), 2*mebibyte)
		overdraft.ReleaseAll()
		if newerErr, olderErr := <-newerResult, <-olderResult; newerErr != nil || olderErr == nil {
			t.Errorf("the user below the share got %v, and the user above it %v", newerErr, olderErr)
		}
	})
}
