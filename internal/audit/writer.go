package audit

import (
	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/chain"
)

// A Writer stores the records that the stage builds. It must be safe for concurrent use.
type Writer interface {
	// ExceedsDiskShare reports whether the disk is low and the user has written more than their share.
	ExceedsDiskShare(userKey string) bool
	// NewEntry returns an entry whose record has only ID and Replica set.
	NewEntry() Entry
	// FindEntry returns the entry that was journalled for call and is not committed yet, or nil.
	FindEntry(call *chain.Call) Entry
	// GetHasher returns the Hasher of the key that signs new records.
	GetHasher() *Hasher
	// WriteCapture stores body, charges its size to the user's disk share, and returns the reference to it.
	WriteCapture(userKey string, body capture.Body) (string, error)
}

// An Entry is a record that has not been committed. The Writer pools entries and their buffers.
type Entry interface {
	// Record returns the record for the caller to fill in.
	Record() *Record
	// WriteJournal stores the record as it is now, to be appended to the log if the process exits before Commit.
	// Afterwards the fields that identify the call and its caller must not change.
	WriteJournal(call *chain.Call) error
	// Commit appends the record to the log and invalidates the entry. After an error the record is buffered
	// until the log is writable, with detailIfBuffered as its Detail unless that is empty.
	Commit(userKey, detailIfBuffered string) error
}
