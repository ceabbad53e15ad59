package grant

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/oauthclient"
	"mcp-guardian/internal/state"
)

const (
	// leaseTTL is how long a replica that crashes during a refresh blocks the others.
	leaseTTL          = oauthclient.TokenTimeout + 10*time.Second
	leasePollInterval = 50 * time.Millisecond
	// refreshWaitTimeout is how long a call waits for a refresh, which continues without it.
	refreshWaitTimeout = 10 * time.Second
	// failureTTL is how long a failed refresh is not repeated.
	failureTTL = 2 * time.Second
	// rejectedRefreshInterval is the minimum time between two refreshes for a server that rejects fresh tokens too.
	rejectedRefreshInterval = 30 * time.Second
	// saveTimeout is how long new tokens are kept in memory while the store is unavailable.
	saveTimeout = time.Hour
)

type refreshFailure struct {
	grantID  string
	err      error
	failedAt time.Time
}

func newRefreshRefusal(reason string) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUpstream, Status: http.StatusBadGateway, RetryHint: chain.RetryLater,
		Message: "The gateway could not refresh your token for the server: " + reason + ". Your account stays connected.",
	}
}

var errRefreshTimeout = newRefreshRefusal("its provider did not answer within " + refreshWaitTimeout.String())

// GetFreshGrant returns the grant of user for server with an unexpired access token.
func (m *Manager) GetFreshGrant(ctx context.Context, user *chain.User, server *config.Server) (*Grant, error) {
	now := time.Now()
	grant, err := m.findGrant(ctx, grantKey{user.Key, server.ID}, server, now)
	switch {
	case err != nil:
		return nil, err
	case grant.Tokens.Refresh == "" || !grant.expiresWithin(maxRefreshMargin, now):
		return grant, nil
	case grant.expiresWithin(maxTransitMargin, now):
		return m.waitForRefresh(ctx, server, grant)
	}
	m.startRefresh(server, grant)
	return grant, nil
}

// ReplaceRejectedToken returns the grant with another access token than the one in grant, to which the server
// responded with 401. If there is none, it returns the error of MarkRejected.
func (m *Manager) ReplaceRejectedToken(ctx context.Context, server *config.Server, grant *Grant) (*Grant, error) {
	current, err := m.readUsableGrant(ctx, grant.getKey(), server)
	switch {
	case err != nil:
		return nil, err
	case current.Tokens.Access != grant.Tokens.Access:
		return current, nil
	case current.Tokens.Refresh == "", current.IsRejected && time.Since(current.Tokens.IssuedAt) < rejectedRefreshInterval:
		return nil, m.MarkRejected(ctx, current)
	}
	return m.waitForRefresh(ctx, server, current)
}

// MarkRejected records that the server rejects even a fresh token of grant, and returns a *ConsentError. The tokens
// are kept, because the fault may be the server's.
func (m *Manager) MarkRejected(ctx context.Context, grant *Grant) error {
	if !grant.IsRejected {
		_, _ = m.updateGrant(ctx, grant, func(g *Grant) { g.IsRejected = true }) // the next rejection tries again
	}
	return errRejected
}

// MarkAccepted reverses MarkRejected.
func (m *Manager) MarkAccepted(ctx context.Context, grant *Grant) {
	if grant.IsRejected {
		_, _ = m.updateGrant(ctx, grant, func(g *Grant) { g.IsRejected = false }) // the next call tries again
	}
}

// RequireScopes handles the server's insufficient_scope challenge. If a new consent can add scopes, it records them
// and returns a *ConsentError. Otherwise it returns a refusal, so that the user is not sent to connect in a loop.
func (m *Manager) RequireScopes(ctx context.Context, server *config.Server, grant *Grant, scopes []string) error {
	missing := slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool {
		return slices.Contains(grant.RequestedScopes, scope) || strings.Contains(scope, grant.Tokens.Access)
	})
	isForbidden := func(scope string) bool { return !slices.Contains(listConfiguredScopes(server), scope) }
	refusal := &chain.Refusal{Outcome: chain.Failed, Code: chain.CodeUpstream, Status: http.StatusBadGateway}
	switch {
	case len(missing) == 0:
		refusal.Message = "The server needs a scope that its provider did not grant to your account."
		return refusal
	case server.Credential.Has("scopes") && slices.ContainsFunc(missing, isForbidden):
		refusal.Message = "The server needs scopes that the gateway's credential.scopes does not list: " + strings.Join(missing, " ")
		return refusal
	}
	if len(oauthclient.MergeScopes(grant.MissingScopes, missing)) > len(grant.MissingScopes) {
		addScopes := func(g *Grant) { g.MissingScopes = oauthclient.MergeScopes(g.MissingScopes, missing) }
		if _, err := m.updateGrant(ctx, grant, addScopes); errors.Is(err, errStore) {
			return err
		}
	}
	return ErrMissingScopes
}

type refreshResult struct {
	grant *Grant
	err   error
}

// startRefresh replaces the access token of stale, unless this replica is already doing so.
func (m *Manager) startRefresh(server *config.Server, stale *Grant) (wait func(context.Context) refreshResult) {
	key := stale.getKey()
	results := m.refreshes.DoChan(stale.ID+stale.Tokens.Access, func() (any, error) {
		m.workLock.RLock()
		defer m.workLock.RUnlock()
		failure, _ := m.refreshFailures.Get(key)
		if failure.grantID == stale.ID && time.Since(failure.failedAt) < failureTTL {
			return refreshResult{err: failure.err}, nil
		}
		grant, err := m.refreshUnderLease(server, stale)
		if _, isRefusal := errors.AsType[*chain.Refusal](err); isRefusal || errors.Is(err, errRejected) {
			m.refreshFailures.Add(key, refreshFailure{stale.ID, err, time.Now()})
			m.options.Log.Warn("a grant could not be refreshed", "server", server.ID, "error", err)
		}
		return refreshResult{grant, err}, nil
	})
	return func(ctx context.Context) refreshResult {
		select {
		case shared := <-results:
			return shared.Val.(refreshResult)
		case <-ctx.Done():
			return refreshResult{err: context.Cause(ctx)}
		}
	}
}

func (m *Manager) waitForRefresh(ctx context.Context, server *config.Server, stale *Grant) (*Grant, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, refreshWaitTimeout, errRefreshTimeout)
	defer cancel()
	result := m.startRefresh(server, stale)(ctx)
	return result.grant, result.err
}

// refreshUnderLease returns the grant once its tokens differ from those of stale. It refreshes them itself if it
// gets the lease, and otherwise waits for the replica that holds it.
func (m *Manager) refreshUnderLease(server *config.Server, stale *Grant) (*Grant, error) {
	ctx, key := context.Background(), stale.getKey()
	for deadline := time.Now().Add(2 * leaseTTL); m.background.Err() == nil && time.Now().Before(deadline); {
		lease, err := m.leases.Create(ctx, key.formatRecordKey(), key.userKey, rand.Text(), leaseTTL)
		if err != nil && !errors.Is(err, state.ErrConflict) {
			return nil, errStore
		}
		grant, err := m.readUsableGrant(ctx, key, server)
		isStale := err == nil && grant.ID == stale.ID && grant.Tokens.IssuedAt.Equal(stale.Tokens.IssuedAt)
		if lease != nil {
			if isStale {
				grant, err = m.refreshGrant(ctx, server, grant)
			}
			_ = m.leases.Delete(ctx, lease) // otherwise it expires
		}
		if lease != nil || !isStale {
			return grant, err
		}
		time.Sleep(leasePollInterval)
	}
	return nil, errRefreshTimeout
}

// refreshGrant requests new tokens, and stores them before it returns them. The caller holds the lease.
func (m *Manager) refreshGrant(ctx context.Context, server *config.Server, grant *Grant) (*Grant, error) {
	tokens, err := grant.RefreshTokens(ctx, server, grant.Tokens)
	if failure, isFailure := errors.AsType[*oauthclient.Error](err); isFailure {
		return nil, m.handleRefreshFailure(ctx, grant, failure)
	}
	delays := backoff.ExponentialBackOff{InitialInterval: leasePollInterval, Multiplier: 2, MaxInterval: time.Second}
	for deadline := time.Now().Add(saveTimeout); ; time.Sleep(delays.NextBackOff()) {
		saved, err := m.updateGrant(ctx, grant, func(g *Grant) {
			// An attempt that reported an error may have been stored, and another replica may have refreshed since.
			if g.Tokens.Refresh == grant.Tokens.Refresh || g.Tokens.Refresh == "" {
				g.Tokens = tokens
			}
		})
		switch {
		case errors.Is(err, errNotConnected):
			return m.handleConcurrentChange(ctx, server, grant, tokens)
		case err == nil || m.background.Err() != nil || time.Now().After(deadline):
			return saved, err
		}
	}
}

// handleConcurrentChange returns the grant that replaced grant during its refresh. If grant was revoked instead,
// it revokes the tokens from that refresh.
func (m *Manager) handleConcurrentChange(
	ctx context.Context, server *config.Server, grant *Grant, tokens oauthclient.Tokens,
) (*Grant, error) {
	current, err := m.readUsableGrant(ctx, grant.getKey(), server)
	if errors.Is(err, errNotConnected) {
		_ = grant.RevokeTokens(ctx, server, tokens) // they were never stored or used
	}
	return current, err
}

// handleRefreshFailure ends grant if the provider has, and otherwise leaves it unchanged.
func (m *Manager) handleRefreshFailure(ctx context.Context, grant *Grant, failure *oauthclient.Error) error {
	switch {
	case failure.IsClientInvalid() && grant.Client.Source == oauthclient.Dynamic:
		m.deleteRegistration(ctx, grant.ServerID, &grant.Authorization)
		return m.MarkRejected(ctx, grant)
	case failure.IsClientInvalid():
		return newRefreshRefusal("the provider refused the gateway's own client (credential.client-id and client-secret); " + failure.Reason)
	case !failure.IsGrantInvalid():
		return newRefreshRefusal("the provider at " + failure.Reason)
	}
	_, err := m.updateGrant(ctx, grant, func(g *Grant) {
		if g.Tokens.Refresh == grant.Tokens.Refresh { // a replica whose lease expired may have stored a successor
			g.Tokens = oauthclient.Tokens{}
		}
	})
	if err == nil {
		_ = m.recordEvent(grant, "expire", chain.Succeeded, failure.Reason) // on error the record stays buffered
		m.options.OnChange(grant.UserKey, grant.ServerID)
	}
	return errExpired
}
