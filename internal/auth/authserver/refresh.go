package authserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

const (
	// reuseWindow is how long a rotated refresh token still yields its successor, for concurrent and retried requests.
	reuseWindow = 30 * time.Second
	// commitTimeout bounds the attempts to store the provider's result. A lease lasts for login.RefreshTimeout and
	// this, so that it expires only if its replica has stopped.
	commitTimeout = 10 * time.Second
	// maxLeaseWait bounds the wait for another request's lease.
	maxLeaseWait = 20 * time.Second

	// The token bucket of one user's rotations on a replica. Each costs a request under the gateway's one client at
	// the provider, whose rate limit all users share, and an audit record.
	maxRefreshesPerSecond = 1
	maxRefreshBurst       = maxFamiliesPerUser
	maxRefreshLimiters    = 10_000
)

// The results of acquireLease besides success.
var (
	errReused   = errors.New("the code or refresh token is superseded")
	errRepeated = errors.New("the refresh token was rotated within reuseWindow")
	errLeased   = errors.New("another request holds the lease")
)

var errRefreshRate = newError(codeUnavailable, "this user's tokens are refreshed too often; retry with the same refresh token")

func (s *Server) getRefreshLimiter(userKey string) *rate.Limiter {
	created := rate.NewLimiter(maxRefreshesPerSecond, maxRefreshBurst)
	existing, _, _ := s.refreshLimiters.PeekOrAdd(userKey, created)
	return cmp.Or(existing, created)
}

// retryStoreOperation calls operation until it returns retry false, ctx ends or timeout has passed.
// It returns the last result.
func retryStoreOperation(
	ctx context.Context, timeout time.Duration, operation func() (row *state.Row[family], retry bool, err error),
) (row *state.Row[family], err error) {
	delays := backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second / 2}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		row, retry, err := operation()
		if !retry {
			return row, err
		}
		select {
		case <-ctx.Done():
			return row, err
		case <-time.After(delays.NextBackOff()):
		}
	}
}

// redeemRefreshToken rotates the refresh token of row with the given generation. Only the request that holds the
// family's lease asks the provider, whose own refresh token may be single-use; concurrent requests get its result.
func (s *Server) redeemRefreshToken(r *http.Request, row *state.Row[family], generation uint64) (*state.Row[family], error) {
	// A disconnect must not abandon a lease, or a refresh token that the provider has rotated.
	ctx, owner := context.WithoutCancel(r.Context()), rand.Text()
	limiter := s.getRefreshLimiter(row.Value.User.Key)
	current, err := retryStoreOperation(r.Context(), maxLeaseWait, func() (*state.Row[family], bool, error) {
		current, err := s.updateFamily(ctx, row.Key, state.KeepTTL, func(f *family) error {
			err := f.acquireLease(generation, owner, time.Now())
			if err == nil && limiter.Tokens() < 1 {
				return errRefreshRate
			}
			return err
		})
		return current, errors.Is(err, errLeased), err
	})
	switch {
	case errors.Is(err, errRepeated):
		return current, nil
	case errors.Is(err, errReused):
		return nil, s.rejectGrant(r, current, "a refresh token was used again after its rotation")
	case errors.Is(err, errLeased):
		return nil, errContention
	case err != nil:
		return nil, err
	}
	limiter.Reserve() // only now, so that a repeat or a conflict costs nothing
	return s.rotateFamily(r.WithContext(ctx), current, generation)
}

// acquireLease gives owner the lease of f if generation is that of its current refresh token. A later generation
// counts too: it means that the store has lost writes, as in a failover.
func (f *family) acquireLease(generation uint64, owner string, now time.Time) error {
	switch {
	case generation+1 == f.Generation && now.Sub(f.RotatedAt) <= reuseWindow:
		return errRepeated
	case generation < f.Generation:
		return errReused
	case now.Before(f.LeaseEnd):
		return errLeased
	}
	f.LeaseOwner, f.LeaseEnd = owner, now.Add(login.RefreshTimeout+commitTimeout)
	return nil
}

// rotateFamily asks the provider about the user of the leased row, stores the result and releases the lease.
// After a transient error the client's refresh token stays valid.
func (s *Server) rotateFamily(r *http.Request, row *state.Row[family], generation uint64) (*state.Row[family], error) {
	next := row.Value
	identity, recheckErr := s.options.Login.RefreshIdentity(r.Context(),
		login.Identity{User: next.User.buildUser(), RefreshToken: next.ProviderToken})
	next.ProviderToken = cmp.Or(identity.RefreshToken, next.ProviderToken)
	next.LeaseOwner, next.LeaseEnd = "", time.Time{}
	switch {
	case errors.Is(recheckErr, login.ErrRevoked):
		return nil, s.rejectGrant(r, row, "the identity provider no longer accepts it")
	case recheckErr != nil:
		s.options.Log.Warn("cannot check a user with the provider, so a token refresh is postponed", "error", recheckErr)
		recheckErr = newError(codeUnavailable, "the identity provider is unavailable; retry with the same refresh token")
	default:
		s.setFamilyUser(&next, identity)
		if recheckErr = s.recordEvent(r, "refresh", chain.Succeeded, &next, ""); recheckErr == nil {
			next.Generation, next.RotatedAt = generation+1, time.Now()
		}
	}
	committed, err := s.commitFamily(r.Context(), row, next)
	return committed, cmp.Or(err, recheckErr)
}

// commitFamily stores next if the lease of row is still held. It retries while the store fails, because next may
// hold the only copy of the provider's refresh token.
func (s *Server) commitFamily(ctx context.Context, row *state.Row[family], next family) (*state.Row[family], error) {
	return retryStoreOperation(ctx, commitTimeout, func() (*state.Row[family], bool, error) {
		committed, err := s.updateFamily(ctx, row.Key, state.KeepTTL, func(f *family) error {
			if f.LeaseOwner != row.Value.LeaseOwner {
				return errContention
			}
			*f = next
			return nil
		})
		_, isFinal := errors.AsType[*oauthError](err)
		return committed, err != nil && !isFinal, err
	})
}
