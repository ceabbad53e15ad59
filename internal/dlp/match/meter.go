package match

// A MemoryMeter accounts for the memory of a scan, in bytes. Acquire and Checkpoint
// abort the scan by panicking, so the code that sets a Meter must recover.
type MemoryMeter interface {
	Acquire(size int)
	Release(size int)
	// Checkpoint is called at least once in checkpointInterval short steps, so that a cancelled scan ends soon.
	Checkpoint()
}

// Acquire calls t.Meter, if there is one.
func (t *Text) Acquire(size int) {
	if t.Meter != nil {
		t.Meter.Acquire(size)
	}
}

// Release calls t.Meter, if there is one.
func (t *Text) Release(size int) {
	if t.Meter != nil {
		t.Meter.Release(size)
	}
}

// checkpointInterval is the number of short steps between two calls of MemoryMeter.Checkpoint.
const checkpointInterval = 32

// Checkpoint is called between short steps. It calls t.Meter, if there is one, every checkpointInterval steps.
func (t *Text) Checkpoint() {
	if t.stepCount++; t.stepCount%checkpointInterval == 1 && t.Meter != nil {
		t.Meter.Checkpoint()
	}
}
