package rawjson

import "sync"

// A Workspace is memory that one document after another uses for its index and for the edits of a Splicer.
// Each Parse invalidates the values of the previous document.
type Workspace struct {
	nodes   []node
	spliced []byte // the texts of merged splices
}

// Bounds on the memory of a Workspace, in bytes.
const (
	maxPooledIndexSize = 4 << 20
	maxSplicedSize     = 256 << 10
)

// maxExcessFactor bounds the memory of a Workspace as a multiple of what its document needs.
const maxExcessFactor = 2

var workspacePool = sync.Pool{New: func() any { return new(Workspace) }}

// NewWorkspace returns a Workspace for one call of Parse.
func NewWorkspace() *Workspace { return workspacePool.Get().(*Workspace) }

// Release makes w available to a later NewWorkspace. The values of its document are invalid from then on.
func (w *Workspace) Release() {
	w.spliced = w.spliced[:0]
	workspacePool.Put(w)
}

// allocateNodes returns an empty slice with the given capacity. It may share the memory of the previous result.
func (w *Workspace) allocateNodes(capacity int) []node {
	if w == nil || capacity*nodeSize > maxPooledIndexSize {
		return make([]node, 0, capacity)
	}
	if capacity > cap(w.nodes) {
		w.nodes = make([]node, 0, capacity)
	}
	return w.nodes[:0:capacity]
}

// dropExcessMemory frees what w retains from a larger document, because no Meter is charged for that. It returns nodes,
// the index of a text of srcSize bytes, or a copy.
func (w *Workspace) dropExcessMemory(nodes []node, srcSize int) []node {
	if w == nil {
		return nodes
	}
	if cap(w.spliced) > maxExcessFactor*getSplicedSize(srcSize) {
		w.spliced = nil
	}
	if cap(w.nodes) > maxExcessFactor*cap(nodes) {
		w.nodes = append(make([]node, 0, cap(nodes)), nodes...)
		return w.nodes
	}
	return nodes
}

// getSplicedSize returns the capacity for the merged splices of a text of srcSize bytes.
func getSplicedSize(srcSize int) int { return min(2*srcSize, maxSplicedSize) }
