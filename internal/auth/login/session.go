package login

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

const (
	// maxSessionsPerUser bounds one user's sessions. A further sign-in ends the oldest.
	maxSessionsPerUser = 20
	// maxUncheckedLifetime bounds a session that has no refresh token, and so cannot be rechecked.
	maxUncheckedLifetime = time.Hour
	// recheckLease covers one recheck and the write of its result.
	recheckLease      = RefreshTimeout + 5*time.Second
	leasePollInterval = 50 * time.Millisecond
)

// A session is a stored sign-in. Its key is the hash of its kind and its token, so a token of one kind is never
// accepted as another.
type session struct {
	Identity
	CreatedAt   time.Time
	CheckedAt   time.Time // when the issuer last confirmed User
	LeasedUntil time.Time // until then, another request is rechecking
}

// ErrNoSession reports a session token that is unknown, expired, signed out or revoked by the issuer.
var ErrNoSession = &Error{Status: http.StatusUnauthorized, Message: "The session has ended. Sign in again."}

// createSession stores a session of kind, and returns its token.
func (s *Service) createSession(ctx context.Context, kind string, identity Identity) (string, *Error) {
	ttl := s.sessionSettings.Lifetime
	if identity.RefreshToken == "" {
		ttl = min(ttl, maxUncheckedLifetime, max(time.Until(identity.User.Expires), time.Second))
	}
	token := rand.Text()
	return token, s.storeSession(ctx, state.HashKey(kind, token), identity, ttl)
}

func (s *Service) storeSession(ctx context.Context, key string, identity Identity, ttl time.Duration) *Error {
	value := session{Identity: identity, CreatedAt: time.Now(), CheckedAt: time.Now()}
	_, err := s.sessions.Create(ctx, key, identity.User.Key, value, ttl)
	if errors.Is(err, state.ErrFull) {
		s.deleteOldestSession(ctx, identity.User)
		_, err = s.sessions.Create(ctx, key, identity.User.Key, value, ttl)
	}
	if err != nil {
		return s.newStoreError(err)
	}
	return nil
}

// deleteOldestSession ignores errors, which the caller's next Create reports.
func (s *Service) deleteOldestSession(ctx context.Context, user *chain.User) {
	if rows, _ := s.sessions.List(ctx, user.Key); len(rows) > 0 {
		_ = s.sessions.Delete(ctx, slices.MinFunc(rows, func(a, b *state.Row[session]) int {
			return a.Value.CreatedAt.Compare(b.Value.CreatedAt)
		}))
	}
}

// loadSession returns the row at key, or ErrNoSession.
func (s *Service) loadSession(ctx context.Context, key string) (*state.Row[session], *Error) {
	row, err := s.sessions.Get(ctx, key)
	switch {
	case errors.Is(err, state.ErrUnreadable) || err == nil && row == nil:
		return nil, ErrNoSession
	case err != nil:
		return nil, s.newStoreError(err)
	}
	return row, nil
}

// getSessionUser returns the user of a session. After recheck-interval it first asks the issuer, in one request at a
// time across replicas, because the issuer may rotate the refresh token.
func (s *Service) getSessionUser(ctx context.Context, kind, token string) (*chain.User, *Error) {
	if token == "" {
		return nil, ErrNoSession
	}
	for deadline := time.Now().Add(recheckLease); ctx.Err() == nil && time.Now().Before(deadline); {
		row, failure := s.loadSession(ctx, state.HashKey(kind, token))
		if failure != nil {
			return nil, failure
		}
		value := row.Value
		if value.RefreshToken == "" || time.Since(value.CheckedAt) < s.sessionSettings.RecheckInterval {
			return value.User, nil
		}
		if time.Now().Before(value.LeasedUntil) {
			time.Sleep(leasePollInterval)
			continue
		}
		value.LeasedUntil = time.Now().Add(recheckLease)
		leased, err := s.sessions.Replace(ctx, row, value, state.KeepTTL)
		if err == nil {
			return s.recheckSession(context.WithoutCancel(ctx), leased)
		}
		if !errors.Is(err, state.ErrConflict) {
			return nil, s.newStoreError(err)
		}
	}
	return nil, &Error{Status: http.StatusServiceUnavailable, Message: "The identity provider has not confirmed the session yet. Try again shortly."}
}

// recheckSession refreshes the identity of the leased row. A transient failure refuses the request and keeps the
// session.
func (s *Service) recheckSession(ctx context.Context, row *state.Row[session]) (*chain.User, *Error) {
	value := row.Value
	identity, refreshErr := s.RefreshIdentity(ctx, value.Identity)
	if errors.Is(refreshErr, ErrRevoked) {
		_ = s.sessions.Delete(ctx, row) // if it remains, the next recheck fails too
		return nil, ErrNoSession
	}
	value.LeasedUntil, value.RefreshToken = time.Time{}, cmp.Or(identity.RefreshToken, value.RefreshToken)
	if refreshErr == nil {
		value.User, value.CheckedAt = identity.User, time.Now()
	}
	switch _, err := s.sessions.Replace(ctx, row, value, state.KeepTTL); {
	case errors.Is(err, state.ErrConflict): // signed out or expired meanwhile
		return nil, ErrNoSession
	case err != nil:
		return nil, s.newStoreError(err)
	case refreshErr != nil:
		return nil, s.newProviderError(refreshErr)
	}
	return value.User, nil
}

// recordSessionEvent audits action on a session of kind. It does not fail, because an administrator must be able to
// sign in while the audit log is unwritable. The record then stays buffered.
func (s *Service) recordSessionEvent(r *http.Request, action, kind string, user *chain.User) {
	detail := "/connect"
	if kind == consoleSessionKind {
		detail = "console"
	}
	_ = s.recordEvent(audit.Event{
		Kind: audit.KindToken, Action: action, User: user, ClientAddress: s.getClientAddress(r), Detail: detail,
	})
}

// deleteSession ends a session, if it exists, at the request r.
func (s *Service) deleteSession(r *http.Request, kind, token string) *Error {
	for {
		row, failure := s.loadSession(r.Context(), state.HashKey(kind, token))
		if failure == ErrNoSession {
			return nil
		}
		if failure != nil {
			return failure
		}
		switch err := s.sessions.Delete(r.Context(), row); {
		case err == nil:
			s.recordSessionEvent(r, "sign-out", kind, row.Value.User)
			return nil
		case !errors.Is(err, state.ErrConflict): // a conflict is a concurrent recheck
			return s.newStoreError(err)
		}
	}
}

// A SessionSummary describes a session of the console or of /connect to an administrator.
type SessionSummary struct {
	UserKey   string    `json:"userKey"`
	UserID    string    `json:"userId"`
	CreatedAt time.Time `json:"createdAt"`
}

// ListSessions returns the sessions of all users. s may be nil.
func (s *Service) ListSessions(ctx context.Context) ([]SessionSummary, error) {
	summaries := []SessionSummary{}
	if s == nil {
		return summaries, nil
	}
	rows, err := s.sessions.List(ctx, "")
	for _, row := range rows {
		summaries = append(summaries, SessionSummary{row.Value.User.Key, row.Value.User.ID, row.Value.CreatedAt})
	}
	return summaries, err
}

// EndUserSessions ends every session of the user with userKey, and returns their number. The caller audits it.
// s may be nil.
func (s *Service) EndUserSessions(ctx context.Context, userKey string) (int, error) {
	if s == nil {
		return 0, nil
	}
	rows, err := s.sessions.DeleteByOwner(ctx, userKey)
	return len(rows), err
}
