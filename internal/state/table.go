package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"mcp-guardian/internal/seal"
)

const (
	// maxRowSize is the maximum size of a row's JSON, in bytes.
	maxRowSize = 64 << 10
	// maxDeleteRounds bounds how often DeleteByOwner lists rows that changed while it deleted them.
	maxDeleteRounds = 16
)

// ErrUnreadable is returned for a row that is damaged, or that none of the gateway's keys decrypts.
var ErrUnreadable = errors.New("the record cannot be decrypted with any configured key")

// A Table stores values of type T as records of one kind. A record's value is one byte, kind.Version, followed by
// the JSON of T, encrypted under the gateway's key and bound to the kind, version and record key.
type Table[T any] struct {
	records Records
	kind    RecordKind
	box     *seal.Box
}

// A Row is a value as it was read or written. It is the expected state of a later Replace or Delete.
type Row[T any] struct {
	Key    string
	Value  T
	stored []byte
}

// NewTable returns the table of kind in records. It reads nothing.
func NewTable[T any](records Records, keys seal.Keys, kind RecordKind) *Table[T] {
	return &Table[T]{records: records, kind: kind, box: keys.NewBox("records " + kind.Name)}
}

func (t *Table[T]) sealValue(key string, version byte, plaintext []byte) []byte {
	return append([]byte{version}, t.box.Seal(plaintext, key, string(rune(version)))...)
}

func (t *Table[T]) openValue(key string, stored []byte) ([]byte, bool) {
	return t.box.Open(stored[1:], key, string(rune(stored[0])))
}

func (t *Table[T]) decodeRow(key string, stored []byte) (*Row[T], error) {
	row := &Row[T]{Key: key, stored: stored}
	plaintext, isAuthentic := t.openValue(key, stored)
	switch {
	case isAuthentic && stored[0] > t.kind.Version:
		return nil, newVersionError("a record of kind "+t.kind.Name, int(stored[0]))
	case !isAuthentic || json.Unmarshal(plaintext, &row.Value) != nil:
		return &Row[T]{Key: key, stored: stored}, ErrUnreadable
	}
	return row, nil
}

// Get returns the row of key, or nil if it is absent or has expired. With ErrUnreadable it returns a row with a
// zero Value, which can be replaced or deleted.
func (t *Table[T]) Get(ctx context.Context, key string) (*Row[T], error) {
	stored, err := t.records.GetRecord(ctx, t.kind, key)
	if err != nil || len(stored) == 0 {
		return nil, err
	}
	return t.decodeRow(key, stored)
}

// List returns the readable rows of owner, or of all owners if owner is empty.
func (t *Table[T]) List(ctx context.Context, owner string) ([]*Row[T], error) {
	records, err := t.records.ListRecords(ctx, t.kind, owner)
	if err != nil {
		return nil, err
	}
	var rows []*Row[T]
	for _, record := range records {
		row, err := t.decodeRow(record.Key, record.Value)
		if err == nil {
			rows = append(rows, row)
		} else if !errors.Is(err, ErrUnreadable) {
			return nil, err
		}
	}
	return rows, nil
}

// Create stores value under key, which is stored in clear, for ttl, or permanently if ttl is zero.
// It returns ErrConflict if key exists, and ErrFull if the kind or owner is at capacity.
func (t *Table[T]) Create(ctx context.Context, key, owner string, value T, ttl time.Duration) (*Row[T], error) {
	return t.swapRow(ctx, nil, Record{Key: key, Owner: owner, TTL: ttl}, value)
}

// Replace stores value in place of row. ttl may be KeepTTL. It returns ErrConflict if row is no longer current.
func (t *Table[T]) Replace(ctx context.Context, row *Row[T], value T, ttl time.Duration) (*Row[T], error) {
	return t.swapRow(ctx, row.stored, Record{Key: row.Key, TTL: ttl}, value)
}

func (t *Table[T]) swapRow(ctx context.Context, old []byte, next Record, value T) (*Row[T], error) {
	plaintext, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	if len(plaintext) > maxRowSize {
		return nil, fmt.Errorf("a record of kind %s has %d bytes; the maximum is %d", t.kind.Name, len(plaintext), maxRowSize)
	}
	next.Value = t.sealValue(next.Key, t.kind.Version, plaintext)
	if err := t.records.CompareAndSwapRecord(ctx, t.kind, old, next); err != nil {
		return nil, err
	}
	return &Row[T]{Key: next.Key, Value: value, stored: next.Value}, nil
}

// Delete deletes row. It returns ErrConflict if row is no longer current, so only one caller succeeds.
func (t *Table[T]) Delete(ctx context.Context, row *Row[T]) error {
	return t.records.CompareAndSwapRecord(ctx, t.kind, row.stored, Record{Key: row.Key})
}

// DeleteByOwner deletes every row of owner, and returns those that were readable, also together with an error.
func (t *Table[T]) DeleteByOwner(ctx context.Context, owner string) (deleted []*Row[T], err error) {
	if owner == "" {
		return nil, errors.New("DeleteByOwner requires a non-empty owner")
	}
	for range maxDeleteRounds {
		records, err := t.records.ListRecords(ctx, t.kind, owner)
		if err != nil || len(records) == 0 {
			return deleted, err
		}
		for _, record := range records {
			err := t.records.CompareAndSwapRecord(ctx, t.kind, record.Value, Record{Key: record.Key})
			if errors.Is(err, ErrConflict) {
				continue
			} else if err != nil {
				return deleted, err
			}
			if row, err := t.decodeRow(record.Key, record.Value); err == nil {
				deleted = append(deleted, row)
			}
		}
	}
	return deleted, ErrConflict
}

// ResealRows encrypts under the active key every row that an earlier key encrypted, so that the earlier key can
// be removed. A concurrent Replace or Delete of such a row gets ErrConflict.
func (t *Table[T]) ResealRows(ctx context.Context) error {
	records, err := t.records.ListRecords(ctx, t.kind, "")
	if err != nil {
		return err
	}
	for _, record := range records {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		plaintext, isAuthentic := t.openValue(record.Key, record.Value)
		next := Record{Key: record.Key, Value: t.sealValue(record.Key, record.Value[0], plaintext), TTL: KeepTTL}
		if !isAuthentic || bytes.Equal(next.Value, record.Value) {
			continue
		}
		err := t.records.CompareAndSwapRecord(ctx, t.kind, record.Value, next)
		if err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}
