package gateway

import (
	"maps"
	"slices"
	"sync"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/quota"
)

// cancelGracePeriod is how long a cancelled call still waits for the server's response.
const cancelGracePeriod = time.Second

// A requestTable maps the id of each pending request in a session to its exchange. An id
// stays reserved while the server may still respond to it: otherwise that response would
// be processed as the response to a new call, under that call's settings.
type requestTable struct {
	budget        *quota.Budget
	detachTimeout time.Duration

	mu        sync.Mutex
	exchanges map[requestKey]*exchange
}

type requestKey struct{ scope, id string }

// A requestEntry is an exchange's state in the requestTable. Only the exchange's
// own goroutine writes it, and holds requestTable.mu to do so.
type requestEntry struct {
	key         requestKey
	lease       *quota.Lease // nil unless the request is detached
	detachTimer *time.Timer  // nil unless the request is detached
}

func newRequestTable(budget *quota.Budget, detachTimeout time.Duration) *requestTable {
	return &requestTable{budget: budget, detachTimeout: detachTimeout, exchanges: map[requestKey]*exchange{}}
}

// registerRequest adds x if it is a request in a session. It returns false if the id is in use.
func (t *requestTable) registerRequest(x *exchange) bool {
	scope := x.pipeline.client.session.scope
	if scope == "" || x.in.id == nil {
		return true
	}
	key := requestKey{scope, jsonrpc.BuildIDKey(x.in.msg.ID)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.exchanges[key] != nil {
		return false
	}
	t.exchanges[key], x.entry.key = x, key
	return true
}

func (t *requestTable) findRequest(scope, id string) *exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exchanges[requestKey{scope, id}]
}

// cancelRequest finishes a detached request now, and a running one after cancelGracePeriod.
func (t *requestTable) cancelRequest(scope, id string) {
	x := t.findRequest(scope, id)
	if x == nil || x.isCancelled.Swap(true) {
		return
	}
	if x.operation.hasEnded.Load() {
		x.finishWithoutResponse(chain.Cancelled)
	} else {
		time.AfterFunc(cancelGracePeriod, func() { x.operation.cancel(nil) })
	}
}

// detachRequest keeps a request that has lost its stream, until its response arrives
// on another stream or detachTimeout has passed.
func (t *requestTable) detachRequest(x *exchange) {
	if x.entry.key.scope == "" { // no other stream can carry its response
		x.finishWithoutResponse(chain.Disconnected)
		return
	}
	size := callOverhead + x.dropParams()
	lease := new(t.budget.NewLease(x.pipeline.client.user, quota.Request, 0))
	t.mu.Lock()
	isDetached := t.exchanges[x.entry.key] == x && lease.TryAcquire(size)
	if isDetached {
		x.entry.lease = lease
		x.entry.detachTimer = time.AfterFunc(t.detachTimeout, func() {
			x.finishWithoutResponse(chain.Disconnected)
			t.unregisterRequest(x)
		})
	}
	t.mu.Unlock()
	if !isDetached {
		x.finishWithoutResponse(chain.Disconnected)
	}
}

// dropParams replaces the message of a sent request with its id and method, so
// that the request's buffer can be freed. It returns the bytes that x still holds.
func (x *exchange) dropParams() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	var params []byte
	if x.call.Facts.Approval.Spent != nil { // the next round of an approved call is matched by its params
		params = x.in.msg.Params.Raw()
	}
	x.in.msg = jsonrpc.NewRequest(x.in.id, x.in.msg.Method, params)
	x.call.Message = x.in.msg
	size := 2*len(x.in.msg.Root.Raw()) + x.in.msg.Root.IndexMemory() + len(x.call.Tool)
	for _, restored := range x.call.Scan.Restored {
		size += len(restored.Value)
	}
	return size
}

// unregisterUnlessDetached removes x when its relayMessage returns.
func (t *requestTable) unregisterUnlessDetached(x *exchange) {
	if x.entry.key.scope != "" && x.entry.detachTimer == nil {
		t.unregisterRequest(x)
	}
}

// unregisterRequest removes x, and releases its memory if it is detached.
func (t *requestTable) unregisterRequest(x *exchange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.exchanges[x.entry.key] != x {
		return
	}
	delete(t.exchanges, x.entry.key)
	if x.entry.detachTimer != nil {
		x.entry.detachTimer.Stop()
		x.entry.lease.ReleaseAll()
	}
}

// interruptDetachedRequests finishes the remaining requests at shutdown.
func (t *requestTable) interruptDetachedRequests() {
	t.mu.Lock()
	remaining := slices.Collect(maps.Values(t.exchanges))
	t.mu.Unlock()
	for _, x := range remaining {
		x.finishWithoutResponse(chain.Interrupted)
		t.unregisterRequest(x)
	}
}
