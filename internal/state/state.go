// Package state stores the data that controls share between calls: labels, rate limit counters, approval
// tickets and encrypted records. The store is in process memory, or in Valkey or Redis for multiple replicas.
package state

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// A Store is safe for concurrent use, and each operation is atomic. Every entry but a record expires.
// Implementations log their own errors.
type Store interface {
	Records

	// AddLabels adds labels to user for at least the duration window.
	AddLabels(ctx context.Context, user string, labels []string, window time.Duration) error
	// GetLabels returns a user's labels, sorted.
	GetLabels(ctx context.Context, user string) ([]string, error)

	// AcquireToken removes one token from b. If b is empty, it returns the time until a token is available, with
	// ErrCountersLost if a loss is the cause.
	AcquireToken(ctx context.Context, b Bucket) (wait time.Duration, err error)
	// RefundToken reverses one successful AcquireToken.
	RefundToken(ctx context.Context, b Bucket) error

	// AddTicket stores t unless t.Key exists, and returns the metadata now stored under t.Key. It returns ErrFull
	// if t would exceed capacity.
	AddTicket(ctx context.Context, t Ticket, capacity Capacity) (metadata []byte, err error)
	// GetTicketMetadata returns the metadata of the ticket key, or nil if it does not exist.
	GetTicketMetadata(ctx context.Context, key string) ([]byte, error)
	// ListTicketMetadata returns the metadata of every ticket, by key.
	ListTicketMetadata(ctx context.Context) (map[string][]byte, error)
	// GetTicketPayload returns a ticket's payload, or nil.
	GetTicketPayload(ctx context.Context, key string) ([]byte, error)
	// CompareAndSwapTicket sets the metadata and TTL of the ticket next.Key to those of next if its metadata
	// equals old. The payload is unchanged. If next.Metadata is nil, it deletes the ticket.
	CompareAndSwapTicket(ctx context.Context, old []byte, next Ticket) (swapped bool, err error)

	// GetLosses returns the times of the latest state loss. GetLabels does not check them; its caller must.
	GetLosses() Losses
	// ResetLosses clears the recorded losses, so that missing labels count as absent and missing buckets as full.
	ResetLosses(ctx context.Context) error

	// Ping returns an error if the store is unavailable.
	Ping(ctx context.Context) error
	Close() error
}

// A Bucket is a token bucket that holds Calls tokens and refills at a constant rate over Period.
type Bucket struct {
	Key    string
	Calls  int
	Period time.Duration

	// Owner is set if callers can choose Key. A bucket that is not full then counts against the user who first
	// used it, who may have at most Capacity such buckets.
	Owner    string
	Capacity int
}

// A Ticket is an expiring record with small mutable Metadata and an immutable Payload.
type Ticket struct {
	Key, Owner        string
	Metadata, Payload []byte
	TTL               time.Duration
}

// Capacity is the maximum number of tickets or records, in total and per owner.
type Capacity struct{ Total, PerOwner int }

// ErrFull is returned when the store is at capacity. Unexpired entries are never evicted.
var ErrFull = errors.New("the state store is full")

// ErrOwnerFull is returned when Bucket.Owner already has Bucket.Capacity buckets.
var ErrOwnerFull = errors.New("the user has too many rate counters")

// Open is OpenWithLossHandler with a handler that only logs.
func Open(cfg *config.Config, log *slog.Logger) (Store, error) {
	return OpenWithLossHandler(cfg, log, func(string) {})
}

// OpenWithLossHandler returns the configured store, which calls onLoss for each state loss that it detects. It
// succeeds even if the Valkey or Redis server is unreachable.
func OpenWithLossHandler(cfg *config.Config, log *slog.Logger, onLoss LossHandler) (Store, error) {
	reportLoss := func(detail string) {
		log.Error(`state was lost; calls that depend on it are refused until it would have expired, `+
			`or until "mcp-guardian state reset"`, "detail", detail)
		onLoss(detail)
	}
	if cfg.State.Redis != nil {
		return openRedis(cfg.State.Redis, cfg.DataFile(redisCheckpointFile), log, reportLoss)
	}
	return openMemoryStore(string(cfg.DataDir), log, reportLoss)
}

// NewUnavailableError returns the 503 refusal for a store failure. consequence completes its message.
func NewUnavailableError(consequence string) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable,
		Message: "The gateway's state store is unavailable, so " + consequence + ".",
	}
}
