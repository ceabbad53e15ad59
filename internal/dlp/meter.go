package dlp

import (
	"context"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/quota"
)

// A scanMeter is the match.MemoryMeter of one message. It aborts the scan when ctx ends or budget returns an
// error. An abort unwinds to recoverAbort, so no caller can mistake partial findings for complete ones.
type scanMeter struct {
	ctx    context.Context
	budget jsonrpc.Budget // nil disables the meter

	scanBytes       int // released with the redactor
	editBytes       int // released with the message
	checkpointCount int
}

// checkpointInterval is the number of calls of Checkpoint between two checks of the context. A match.Text makes one
// call for several of its own steps.
const checkpointInterval = 32

// scanAbort is the panic value of an aborted scan.
type scanAbort struct{ cause error }

func (m *scanMeter) acquireOrAbort(size int) {
	if m.budget == nil {
		return
	}
	if err := m.budget.Acquire(m.ctx, size); err != nil {
		panic(scanAbort{err})
	}
}

// Acquire implements match.MemoryMeter.
func (m *scanMeter) Acquire(size int) {
	m.acquireOrAbort(size)
	m.scanBytes += size
}

// Release implements match.MemoryMeter.
func (m *scanMeter) Release(size int) {
	m.scanBytes -= size
	if m.budget != nil {
		m.budget.Release(size)
	}
}

// Checkpoint implements match.MemoryMeter.
func (m *scanMeter) Checkpoint() {
	m.checkpointCount++
	if m.checkpointCount%checkpointInterval == 0 && m.budget != nil && m.ctx.Err() != nil {
		panic(scanAbort{context.Cause(m.ctx)})
	}
}

// chargeEdits acquires the memory by which the edits of v's text have grown.
func (m *scanMeter) chargeEdits(v rawjson.Value) {
	if size := v.EditMemory(); size > m.editBytes {
		m.acquireOrAbort(size - m.editBytes)
		m.editBytes = size
	}
}

// recoverAbort must be deferred. It turns an aborted scan of msg into a refusal in *err.
func recoverAbort(msg *jsonrpc.Message, err *error) {
	switch value := recover().(type) {
	case nil:
	case scanAbort:
		msg.Budget.ReleaseAll()
		*err = quota.ToRefusal(value.cause)
	default:
		panic(value)
	}
}
