package auth

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/go-jose/go-jose/v4"

	"mcp-guardian/internal/auth/idp"
	"mcp-guardian/internal/config"
)

const (
	// minFetchInterval is the minimum time between two key fetches that tokens trigger, and the maximum retry
	// delay after a failed fetch.
	minFetchInterval  = 10 * time.Second
	initialRetryDelay = time.Second
)

// An issuer is a configured identity provider and its most recent key set. Only the watchKeys goroutine fetches
// keys. Verifying a token whose key is known never waits for a fetch.
type issuer struct {
	*config.OIDC
	client        *http.Client
	log           *slog.Logger
	keys          atomic.Pointer[keySet]
	fetchRequests chan struct{} // signals watchKeys to fetch now

	mu              sync.Mutex
	pending         chan struct{} // closed when the requested fetch ends; nil if none is requested
	lastRequestedAt time.Time     // when a token last triggered a fetch
}

// A keySet is the immutable result of one fetch.
type keySet struct {
	keys      []jose.JSONWebKey
	fetchedAt time.Time // when the issuer last returned these keys
	err       error     // the fetch error; if set, keys may be those of an earlier fetch
}

func newIssuer(settings *config.OIDC, log *slog.Logger) (*issuer, error) {
	client, err := idp.NewClient(settings.TLS, settings.InsecureHTTP)
	i := &issuer{
		OIDC:          settings,
		client:        client,
		log:           log.With("issuer", string(settings.Issuer)),
		fetchRequests: make(chan struct{}, 1),
		pending:       make(chan struct{}),
	}
	i.keys.Store(&keySet{})
	return i, err
}

// watchKeys fetches the keys immediately, then every key-refresh interval and on request, until ctx is done. It
// retries a failed fetch with exponential backoff.
func (i *issuer) watchKeys(ctx context.Context) {
	defer i.client.CloseIdleConnections()
	retryDelays := backoff.ExponentialBackOff{InitialInterval: initialRetryDelay, Multiplier: 2, MaxInterval: minFetchInterval}
	for {
		wait := i.KeyRefresh
		if i.refreshKeys(ctx) {
			retryDelays.Reset()
		} else {
			wait = min(wait, retryDelays.NextBackOff())
		}
		select {
		case <-ctx.Done():
			return
		case <-i.fetchRequests:
		case <-time.After(wait):
		}
	}
}

// refreshKeys fetches and stores a new key set, unblocks the waiters, and reports whether the fetch succeeded.
// After a failure it keeps the previous keys until they are older than max-key-age.
func (i *issuer) refreshKeys(ctx context.Context) bool {
	releaseWaiters := i.captureWaiters()
	defer releaseWaiters()
	before := i.keys.Load()
	result, err := fetchKeys(ctx, i.client, i.OIDC)
	next := &keySet{keys: result.keys, fetchedAt: time.Now(), err: err}
	if !result.hasKeySet && time.Since(before.fetchedAt) < i.MaxKeyAge {
		next.keys, next.fetchedAt = before.keys, before.fetchedAt
	}
	i.keys.Store(next)

	switch {
	case ctx.Err() != nil:
	case err != nil && (before.err == nil || len(next.keys) != len(before.keys)):
		i.log.Warn("cannot fetch the issuer's keys, and will keep trying", "error", err, "usable_keys", len(next.keys))
	case err == nil && before.err != nil:
		i.log.Info("the key fetch succeeded after a failure", "keys", len(next.keys))
	}
	return err == nil
}

// captureWaiters returns a function that unblocks the callers of waitForNewerKeys if a fetch is requested now. A
// request made later is served by the next fetch, because its key may be newer than this one.
func (i *issuer) captureWaiters() (release func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.pending == nil {
		return func() {}
	}
	select {
	case <-i.fetchRequests:
	default:
	}
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		close(i.pending)
		i.pending = nil
	}
}

// waitForNewerKeys requests a fetch if seen is the current key set and minFetchInterval has passed. It waits for
// any requested fetch and returns the current key set, which may still be seen.
func (i *issuer) waitForNewerKeys(ctx context.Context, seen *keySet) *keySet {
	i.mu.Lock()
	if i.pending == nil && i.keys.Load() == seen && time.Since(i.lastRequestedAt) >= min(minFetchInterval, i.KeyRefresh) {
		i.pending, i.lastRequestedAt = make(chan struct{}), time.Now()
		i.fetchRequests <- struct{}{} // never blocks: the buffer is empty while pending is nil
	}
	pending := i.pending
	i.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-ctx.Done():
		case <-time.After(2 * idp.RequestTimeout): // the verifier was closed
		}
	}
	return i.keys.Load()
}

// A signatureVerifier is the oidc.KeySet for one token. It records the key set used and the typed rejection, which
// go-oidc would convert to a string.
type signatureVerifier struct {
	issuer   *issuer
	keys     *keySet
	rejected *Rejection
}

// VerifySignature implements oidc.KeySet.
func (c *signatureVerifier) VerifySignature(ctx context.Context, raw string) ([]byte, error) {
	var allowed []jose.SignatureAlgorithm
	for _, name := range listAlgorithms() {
		allowed = append(allowed, jose.SignatureAlgorithm(name))
	}
	signed, err := jose.ParseSignedCompact(raw, allowed)
	if err != nil {
		return nil, err
	}
	seen := c.issuer.keys.Load()
	payload, known := seen.verifySignature(signed)
	c.keys = seen
	if payload == nil {
		c.keys = c.issuer.waitForNewerKeys(ctx, seen)
		if c.keys != seen {
			payload, known = c.keys.verifySignature(signed)
		}
	}
	switch id := signed.Signatures[0].Header.KeyID; {
	case payload != nil:
		return payload, nil
	case known:
		c.rejected = newInvalidTokenRejection("the token's signature is wrong", "it does not verify with the issuer's key %q", id)
	case c.keys.err != nil || len(c.keys.keys) == 0:
		// The token may be valid, so the response must not make the client authenticate again.
		c.rejected = &Rejection{
			kind:   issuerUnavailable,
			Reason: "the gateway cannot get the issuer's keys just now; try again shortly",
			Detail: fmt.Sprint(c.keys.err),
		}
	default:
		c.rejected = newInvalidTokenRejection("the token's signing key is not one that the issuer publishes", "its kid is %q", id)
	}
	return nil, c.rejected
}

// verifySignature returns the payload if a key in s signed it. known reports whether s has a key that matches the
// kid.
func (s *keySet) verifySignature(signed *jose.JSONWebSignature) (payload []byte, known bool) {
	header := signed.Signatures[0].Header
	for _, key := range s.keys {
		if header.KeyID != "" && header.KeyID != key.KeyID {
			continue
		}
		known = true
		if key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload, true
		}
	}
	return nil, known
}
