package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"mcp-guardian/internal/config"
)

// retryInterval is the minimum time between two attempts during an outage. Other operations fail immediately.
const retryInterval = 250 * time.Millisecond

// redisStore is the store in Valkey or Redis. Its keys start with "<prefix>:1:", where 1 is the version of this layout:
//
//	labels:<user>   a sorted set of labels, scored by expiry
//	buckets:<user>  a sorted set of the buckets that count against a user, scored by expiry
//	ticket:<key>    a hash with the fields "note" (the metadata) and "payload"
//	tickets         a sorted set of every ticket's key, scored by expiry
//	tickets:<user>  the same for one owner
//	integrity       a hash of lostAt, resetAt and the last key's expiry
//	writers         a sorted set of gateways, scored by their latest write
//
// A bucket's key has "rate:" before the prefix. Times are the server's, so the replicas' clocks do not matter.
type redisStore struct {
	client      *redis.Client
	prefix      string
	timeout     time.Duration
	log         *slog.Logger
	outage      atomic.Pointer[outage] // nil while the server is available
	integrity   *integrityTracker
	monitor     sync.WaitGroup
	stopMonitor context.CancelFunc
}

type redisOperation[T any] func(context.Context) (T, error)

type outage struct {
	cause   error
	retryAt time.Time
}

func getKeyPrefix(cfg *config.Redis) string { return cfg.Prefix + ":1:" }

func openRedis(cfg *config.Redis, checkpointPath string, log *slog.Logger, onLoss LossHandler) (*redisStore, error) {
	integrity, err := newIntegrityTracker(checkpointPath, log, onLoss)
	if err != nil {
		return nil, err
	}
	client, err := newRedisClient(cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &redisStore{
		client: client, prefix: getKeyPrefix(cfg), timeout: cfg.Timeout, log: log,
		integrity: integrity, stopMonitor: cancel,
	}
	s.monitor.Go(func() { s.monitorServer(ctx) })
	return s, nil
}

// runOperation runs operation with s.timeout and tracks outages. It ignores the cancellation of ctx, so that the
// outcome is known.
func (s *redisStore) runOperation[T any](ctx context.Context, operation redisOperation[T]) (result T, err error) {
	if o := s.outage.Load(); o != nil {
		// Only one caller retries. The others fail immediately.
		if time.Now().Before(o.retryAt) || !s.outage.CompareAndSwap(o, &outage{o.cause, time.Now().Add(s.timeout)}) {
			return result, o.cause
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
	defer cancel()
	if result, err = operation(ctx); err != nil && !errors.Is(err, redis.Nil) {
		if s.outage.Swap(&outage{err, time.Now().Add(retryInterval)}) == nil {
			s.log.Error("the state store is down; calls that need it are refused", "error", err)
		}
		return result, err
	}
	if s.outage.Load() != nil && s.outage.Swap(nil) != nil {
		s.log.Info("the state store is back")
	}
	return result, nil
}

// hashKey returns the Redis key for name, which is hashed because it may be long and may identify a user.
func (s *redisStore) hashKey(kind, name string) string {
	sum := sha256.Sum256([]byte(name))
	return s.prefix + kind + ":" + hex.EncodeToString(sum[:16])
}

// runScript runs script and returns the results of its body, in which keys and args are Lua tables of the same
// names.
func (s *redisStore) runScript(ctx context.Context, script script, keys []string, args ...any) ([]string, error) {
	keys = append([]string{s.prefix + integrityKey, s.prefix + "writers", s.prefix + "tickets"}, keys...)
	var operation redisOperation[[]string] = func(ctx context.Context) ([]string, error) {
		seen := s.integrity.getCheckpoint()
		preludeArgs := []any{s.formatTicketKey(""), seen.Writer, seen.OwnStamp, seen.NewestWriter, seen.NewestStamp, seen.Expiry}
		reply, err := script.Run(ctx, s.client, keys, append(preludeArgs, args...)...).StringSlice()
		if err != nil {
			return nil, err
		}
		return s.integrity.parseIntegrity(reply)
	}
	if script.isRepeatable {
		operation = retryOnClosedConnection(s.client, operation)
	}
	return s.runOperation(ctx, operation)
}

func (s *redisStore) listUnexpiredMembers(ctx context.Context, set string) ([]string, error) {
	return s.runScript(ctx, listUnexpiredScript, []string{set})
}

func (s *redisStore) AddLabels(ctx context.Context, user string, labels []string, window time.Duration) error {
	args := []any{window.Milliseconds()}
	for _, label := range labels {
		args = append(args, label)
	}
	_, err := s.runScript(ctx, addLabelsScript, []string{s.hashKey("labels", user)}, args...)
	return err
}

func (s *redisStore) GetLabels(ctx context.Context, user string) ([]string, error) {
	labels, err := s.listUnexpiredMembers(ctx, s.hashKey("labels", user))
	slices.Sort(labels)
	return labels, err
}

func (s *redisStore) runBucketScript(ctx context.Context, script script, b Bucket) ([]string, error) {
	keys := []string{"rate:" + s.hashKey("bucket", b.Key)}
	if b.Owner != "" {
		keys = append(keys, s.hashKey("buckets", b.Owner))
	}
	return s.runScript(ctx, script, keys, b.Period.Seconds(), b.Period.Seconds()/float64(b.Calls), b.isDurable(), b.Capacity)
}

func (s *redisStore) AcquireToken(ctx context.Context, b Bucket) (time.Duration, error) {
	refusal, err := s.runBucketScript(ctx, acquireTokenScript, b)
	if len(refusal) < 2 {
		return 0, err
	}
	microseconds, err := strconv.ParseInt(refusal[1], 10, 64)
	switch refusal[0] {
	case "owner":
		err = ErrOwnerFull
	case "lost":
		err = ErrCountersLost
	}
	return time.Duration(microseconds) * time.Microsecond, err
}

func (s *redisStore) RefundToken(ctx context.Context, b Bucket) error {
	_, err := s.runBucketScript(ctx, refundTokenScript, b)
	return err
}

func (s *redisStore) formatTicketKey(key string) string { return s.prefix + "ticket:" + key }

func (s *redisStore) runTicketScript(ctx context.Context, script script, t Ticket, extraArgs ...any) ([]string, error) {
	keys := []string{s.formatTicketKey(t.Key), s.hashKey("tickets", t.Owner)}
	return s.runScript(ctx, script, keys, append([]any{t.Key, t.TTL.Milliseconds(), t.Metadata}, extraArgs...)...)
}

func (s *redisStore) AddTicket(ctx context.Context, t Ticket, capacity Capacity) ([]byte, error) {
	results, err := s.runTicketScript(ctx, addTicketScript, t, t.Payload, capacity.Total, capacity.PerOwner)
	if err != nil {
		return nil, err
	} else if len(results) == 0 {
		return nil, ErrFull
	}
	return []byte(results[0]), nil
}

func (s *redisStore) CompareAndSwapTicket(ctx context.Context, old []byte, next Ticket) (bool, error) {
	results, err := s.runTicketScript(ctx, swapTicketScript, next, old)
	return len(results) > 0, err
}

func (s *redisStore) getTicketField(ctx context.Context, key, name string) ([]byte, error) {
	return s.runOperation(ctx, retryOnClosedConnection(s.client, func(ctx context.Context) ([]byte, error) {
		return s.client.HGet(ctx, s.formatTicketKey(key), name).Bytes()
	}))
}

func (s *redisStore) GetTicketMetadata(ctx context.Context, key string) ([]byte, error) {
	return s.getTicketField(ctx, key, "note")
}

func (s *redisStore) GetTicketPayload(ctx context.Context, key string) ([]byte, error) {
	return s.getTicketField(ctx, key, "payload")
}

func (s *redisStore) ListTicketMetadata(ctx context.Context) (map[string][]byte, error) {
	keys, err := s.listUnexpiredMembers(ctx, s.prefix+"tickets")
	if err != nil {
		return nil, err
	}
	return s.runOperation(ctx, func(ctx context.Context) (map[string][]byte, error) {
		batch, commands := s.client.Pipeline(), map[string]*redis.StringCmd{}
		for _, key := range keys {
			commands[key] = batch.HGet(ctx, s.formatTicketKey(key), "note")
		}
		_, err := batch.Exec(ctx)
		metadataByKey := map[string][]byte{}
		for key, cmd := range commands {
			if metadata, err := cmd.Bytes(); err == nil {
				metadataByKey[key] = metadata
			}
		}
		return metadataByKey, err
	})
}

func (s *redisStore) Ping(ctx context.Context) error {
	_, err := s.runScript(ctx, pingScript, nil)
	return err
}

func (s *redisStore) Close() error {
	s.stopMonitor()
	s.monitor.Wait()
	return errors.Join(s.client.Close(), s.integrity.close())
}
