// Package chain runs every message, on every transport and in both directions,
// through one list of interceptors (stages). It also defines Call, in which the
// stages share their results.
package chain

import (
	"context"

	"mcp-guardian/internal/protocol/jsonrpc"
)

// An Interceptor is one stage. Its methods run concurrently for different calls
// and never for the same one. The bytes of a message are reused once it has been
// relayed, so a stage copies what it retains after the call.
type Interceptor interface {
	// Name labels the stage in spans and logs.
	Name() string

	// Begin is called first for every call, including one that the gateway has refused and
	// whose Message may be nil.
	Begin(call *Call)

	// Request is called in chain order for the client's message, and may edit it.
	// Any error stops the message; a *Refusal also sets the error response.
	Request(ctx context.Context, call *Call) error

	// Reply is called in reverse order for each message to the client, and may edit it:
	// results, errors, the gateway's own refusals, and the server's notifications
	// and requests. For a message that belongs to no known request, call.Message
	// is nil. Any error withholds the message.
	Reply(ctx context.Context, call *Call, msg *jsonrpc.Message) error

	// Finish is called once for each Begin, in chain order, after the call's
	// outcome is known and before its last reply is released. An error withholds that reply.
	Finish(call *Call) error
}

// NopInterceptor does nothing at each step. A stage embeds it and defines the steps that it needs.
type NopInterceptor struct{}

// Begin implements Interceptor.
func (NopInterceptor) Begin(*Call) {}

// Request implements Interceptor.
func (NopInterceptor) Request(context.Context, *Call) error { return nil }

// Reply implements Interceptor.
func (NopInterceptor) Reply(context.Context, *Call, *jsonrpc.Message) error { return nil }

// Finish implements Interceptor.
func (NopInterceptor) Finish(*Call) error { return nil }
