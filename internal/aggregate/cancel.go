package aggregate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// disconnectGracePeriod is how long a call outlives its client's connection. Some
// clients disconnect first, and then send the notifications/cancelled that the member needs.
const disconnectGracePeriod = 5 * time.Second

// errCancelledByClient is the cause of a call's context after notifications/cancelled.
var errCancelledByClient = fmt.Errorf("the client cancelled the request: %w", context.Canceled)

func isCancelledByClient(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), errCancelledByClient)
}

// registerCall returns a context that ends with cancelCall, or after requestContext.
// unregister is nil if a running request has this id.
func (s *session) registerCall(requestContext context.Context, id rawjson.Value) (_ context.Context, unregister func()) {
	key := jsonrpc.BuildIDKey(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runningCalls[key] != nil {
		return requestContext, nil
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(requestContext))
	stop := context.AfterFunc(requestContext, func() {
		cause := context.Cause(requestContext)
		if errors.Is(cause, context.Canceled) {
			sleepUnlessDone(ctx, disconnectGracePeriod)
		}
		cancel(cause)
	})
	s.runningCalls[key] = func() { cancel(errCancelledByClient) }
	return ctx, func() {
		stop()
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.runningCalls, key)
	}
}

func (s *session) cancelCall(id rawjson.Value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.runningCalls[jsonrpc.BuildIDKey(id)]; cancel != nil {
		cancel()
	}
}
