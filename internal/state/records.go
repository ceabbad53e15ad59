package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"
)

// KeepTTL is the TTL that leaves the expiry of a replaced record unchanged.
const KeepTTL time.Duration = -1

// ErrConflict is returned by a compare-and-swap whose record differs from the expected one.
var ErrConflict = errors.New("the record was created, changed or deleted concurrently")

// A RecordKind is a namespace of records. Each kind has its own capacity, so one cannot crowd out another.
type RecordKind struct {
	Name     string // lower-case letters and hyphens
	Version  byte   // the format of the values; a Table refuses a later one
	Capacity Capacity
	// IsVolatile keeps the records of a single gateway out of the data-dir, so a restart drops them.
	IsVolatile bool
}

// A Record is an opaque value under a key.
type Record struct {
	Key   string
	Value []byte
	// Owner is charged for the record. It is read only at creation, and is not returned.
	Owner string
	// TTL is zero for a permanent record. It is not returned.
	TTL time.Duration
}

// Records stores expiring or permanent records. Table adds types and encryption.
type Records interface {
	// GetRecord returns the value of key, or nil if it is absent or has expired.
	GetRecord(ctx context.Context, kind RecordKind, key string) ([]byte, error)
	// ListRecords returns the records of owner, or all records if owner is empty, in no particular order.
	ListRecords(ctx context.Context, kind RecordKind, owner string) ([]Record, error)
	// CompareAndSwapRecord stores next if the value of next.Key equals old, and otherwise returns ErrConflict.
	// An empty value means absent, so an empty old creates the record and an empty next.Value deletes it.
	// A creation beyond kind.Capacity returns ErrFull. The write is durable when the call returns.
	CompareAndSwapRecord(ctx context.Context, kind RecordKind, old []byte, next Record) error
}

// HashKey returns a record key for parts that does not reveal them.
func HashKey(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}
