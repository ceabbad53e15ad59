package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/upstream"
)

// shutdownFlushTimeout is how long calls that shutdown has cancelled may take to write their errors.
const shutdownFlushTimeout = 2 * time.Second

// An operationTracker holds every running call and stream, so that shutdown,
// a reload or token expiry can cancel it.
type operationTracker struct {
	streams       *quota.Pool // from clients
	memberStreams *quota.Pool // from the members of aggregated endpoints

	mu             sync.Mutex
	running        map[*operation]struct{}
	streamsByScope map[string][]*operation // the operations of each session that have an expiryTimer
	callCount      int                     // the operations that shutdown waits for
	draining       bool
	ended          chan struct{} // signalled when an operation ends while draining
}

// An operation is one call or stream.
type operation struct {
	tracker          *operationTracker
	endpointPath     string
	serverID         string // "" for a client's request on an aggregated endpoint
	scope            string
	isCall           bool
	beganDuringDrain bool
	cancel           context.CancelCauseFunc
	user             atomic.Pointer[chain.User]
	isLongLived      atomic.Bool
	hasEnded         atomic.Bool
	expiryTimer      *time.Timer // guarded by tracker.mu
}

func newOperationTracker(limits *config.Limits) *operationTracker {
	return &operationTracker{
		streams:        quota.New(limits.Sessions, limits.SessionsPerUser),
		memberStreams:  upstream.NewMemberPool(limits),
		running:        map[*operation]struct{}{},
		streamsByScope: map[string][]*operation{},
		ended:          make(chan struct{}, 1),
	}
}

// beginOperation registers an operation and returns its context. The caller must call endOperation.
func (t *operationTracker) beginOperation(ctx context.Context, client *clientContext, isCall bool) (context.Context, *operation) {
	op := &operation{
		tracker: t, endpointPath: client.endpointPath, serverID: client.serverID, scope: client.session.scope, isCall: isCall,
	}
	op.user.Store(client.user)
	ctx, op.cancel = context.WithCancelCause(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running[op], op.beganDuringDrain = struct{}{}, t.draining
	if isCall {
		t.callCount++
	}
	return ctx, op
}

func (op *operation) selectStreamPool() *quota.Pool {
	if op.endpointPath != "" && op.serverID != "" {
		return op.tracker.memberStreams
	}
	return op.tracker.streams
}

// markLongLived acquires one unit of the user's stream quota and schedules
// cancellation at token expiry. It returns false if the quota is exhausted.
func (op *operation) markLongLived() bool {
	t, user := op.tracker, op.user.Load()
	if !op.selectStreamPool().GetAccount(user).TryAcquire(1) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	op.isLongLived.Store(true)
	if user.IsVerified() {
		op.expiryTimer = time.AfterFunc(time.Until(user.Expires), func() { op.cancel(errTokenExpired) })
		if op.scope != "" {
			t.streamsByScope[op.scope] = append(t.streamsByScope[op.scope], op)
		}
	}
	return true
}

// extendTokenExpiry moves the streams of the session scope to user's token, if that expires later.
func (t *operationTracker) extendTokenExpiry(scope string, user *chain.User) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, op := range t.streamsByScope[scope] {
		if user.Expires.After(op.user.Load().Expires) {
			op.user.Store(user)
			op.expiryTimer.Reset(time.Until(user.Expires))
		}
	}
}

// endOperation cancels op's context, unregisters op and releases its quota.
func (op *operation) endOperation() {
	op.hasEnded.Store(true)
	op.cancel(nil)
	t := op.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.running, op)
	if op.isCall {
		t.callCount--
	}
	if op.isLongLived.Load() {
		op.selectStreamPool().GetAccount(op.user.Load()).Release(1)
	}
	if op.expiryTimer != nil {
		op.expiryTimer.Stop()
		t.streamsByScope[op.scope] = slices.DeleteFunc(t.streamsByScope[op.scope], func(o *operation) bool { return o == op })
		if len(t.streamsByScope[op.scope]) == 0 {
			delete(t.streamsByScope, op.scope)
		}
	}
	if t.draining {
		select {
		case t.ended <- struct{}{}:
		default:
		}
	}
}

func (t *operationTracker) listOperations() []*operation {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.running))
}

func (t *operationTracker) isDraining() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.draining
}

// drainOperations waits for the running calls until ctx ends, and then cancels every
// operation. Streams stay open during the wait, because they may carry responses.
func (t *operationTracker) drainOperations(ctx context.Context) {
	t.mu.Lock()
	t.draining = true
	t.mu.Unlock()
	t.waitUntil(ctx, func() bool { return t.callCount == 0 })
	for _, op := range t.listOperations() {
		op.cancel(errShutdown)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownFlushTimeout)
	defer cancel()
	t.waitUntil(ctx, func() bool { return len(t.running) == 0 })
}

// waitUntil returns when condition, which it evaluates under t.mu, is true, or when ctx ends.
func (t *operationTracker) waitUntil(ctx context.Context, condition func() bool) {
	for {
		t.mu.Lock()
		isMet := condition()
		t.mu.Unlock()
		if isMet {
			return
		}
		select {
		case <-t.ended:
		case <-ctx.Done():
			return
		}
	}
}
