package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"mcp-guardian/internal/audit"
)

// A Shipper copies fsynced records to another system. The Log starts it, and prunes only what it has shipped.
type Shipper interface {
	// Start ships in the background until Close. Cancelling ctx aborts the request in progress.
	Start(ctx context.Context)
	// Wake signals that the synced position has advanced. It is called with the Log's lock held and must not block.
	Wake()
	// GetProgress returns the current state. It is safe for concurrent use.
	GetProgress() ShippingProgress
	// Close ships the remaining records, within a timeout.
	Close()
}

// A ShipperFactory creates the shippers of a log. Open calls it once, after it has found the last record.
type ShipperFactory func(*Log) ([]Shipper, error)

// ShippingProgress is the state of one Shipper.
type ShippingProgress struct {
	ShippedSeq      uint64    // the checkpoint
	OldestPending   time.Time // the timestamp of the first record in the current batch, or zero
	DeadLetterCount uint64
	Err             error // of the last attempt, or a warning about the destination
}

// GetSyncedPosition returns the end of the fsynced records, up to which a Shipper may read.
func (l *Log) GetSyncedPosition() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.syncedEnd
}

// ReadCheckpoint returns the seq of the last shipped record from the state file at path.
func ReadCheckpoint(path string) (uint64, error) {
	state, _, err := readStateFile(path)
	return state.Shipped, err
}

// WriteCheckpoint writes seq to the state file at path and fsyncs it.
func WriteCheckpoint(path string, seq uint64) error {
	return writeStateFile(path, fmt.Appendf(nil, `{"version":%d,"shipped":%d}`, audit.Version, seq), true)
}

// AppendSyncedLines appends all of lines or none to the file at path, which it creates if needed, and fsyncs it.
func AppendSyncedLines(path string, lines []byte) error {
	writer, err := openAppender(path)
	if err != nil {
		return err
	}
	defer writer.file.Close()
	return errors.Join(writer.appendLines(lines), writer.syncFile(true))
}
