package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"mcp-guardian/internal/config"
)

// ownerTTL is how long Valkey keeps an owner after its last use.
const ownerTTL = 30 * 24 * time.Hour

// An OwnerKey names the calls that depend on the state of one server process.
type OwnerKey struct {
	Name string
	// IsSession distinguishes session keys, which a user can create without limit, from user keys. Each kind has
	// its own capacity, so neither evicts the other.
	IsSession bool
}

// Owners records which server process holds the state for each key. It outlives a restart of the gateway.
type Owners interface {
	// SwapOwner stores owner, a non-empty word, and returns the previous one, or "" if key is unknown.
	SwapOwner(ctx context.Context, key OwnerKey, owner string) (previous string, err error)
	// GetOwner returns the stored owner, or "" if key is unknown.
	GetOwner(ctx context.Context, key OwnerKey) (string, error)
}

// OpenOwners returns the Owners in store if replicas share it, and otherwise those in the data-dir.
func OpenOwners(cfg *config.Config, store Store) (Owners, error) {
	if cfg.State.Redis == nil {
		return openOwnerFile(cfg.DataFile("process-owners"), maxOwners)
	}
	owners, ok := store.(Owners)
	if !ok {
		return nil, fmt.Errorf("the state store %T does not implement Owners", store)
	}
	return owners, nil
}

// SwapOwner implements Owners with the string "<prefix>:1:owner:<name>".
func (s *redisStore) SwapOwner(ctx context.Context, key OwnerKey, owner string) (string, error) {
	return s.runOperation(ctx, func(ctx context.Context) (string, error) {
		options := redis.SetArgs{Get: true, TTL: ownerTTL}
		previous, err := s.client.SetArgs(ctx, s.hashKey("owner", key.Name), owner, options).Result()
		if errors.Is(err, redis.Nil) {
			return "", nil
		}
		return previous, err
	})
}

// GetOwner implements Owners.
func (s *redisStore) GetOwner(ctx context.Context, key OwnerKey) (string, error) {
	return s.runOperation(ctx, func(ctx context.Context) (string, error) {
		owner, err := s.client.Get(ctx, s.hashKey("owner", key.Name)).Result()
		if errors.Is(err, redis.Nil) {
			return "", nil
		}
		return owner, err
	})
}
