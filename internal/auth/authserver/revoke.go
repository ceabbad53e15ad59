package authserver

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

const (
	// revocationPollInterval is how long another replica may still accept a revoked access token.
	revocationPollInterval = 2 * time.Second
	maxRevocations         = 20_000
	maxRevocationsPerUser  = 4 * maxFamiliesPerUser
	// maxRevocationsAtSignIn is the number of a user's revocations at which they get no further family. The rest of
	// maxRevocationsPerUser is reserved for their families and concurrent sign-ins, so that those can be revoked.
	maxRevocationsAtSignIn = 2 * maxFamiliesPerUser
)

// ErrRevocationsFull reports a revocation that only this process enforces on access tokens.
var ErrRevocationsFull = errors.New("the revocation list is full, so on other replicas and after a restart " +
	"the access tokens of a revoked sign-in stay valid until they expire")

func getRevocationKind() state.RecordKind {
	return state.RecordKind{
		Name: "token-revocations", Version: 1, Capacity: state.Capacity{Total: maxRevocations, PerOwner: maxRevocationsPerUser},
	}
}

// handleRevocation serves RFC 7009. Either kind of token revokes its whole family. An unknown token is no error.
func (s *Server) handleRevocation(w http.ResponseWriter, r *http.Request) {
	if err := s.revokeRequestedToken(w, r); err != nil && !errors.Is(err, errGrantEnded) {
		s.writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, struct{}{})
}

func (s *Server) revokeRequestedToken(w http.ResponseWriter, r *http.Request) error {
	if err := parseForm(w, r); err != nil {
		return err
	}
	raw := r.PostForm.Get("token")
	if raw == "" {
		return newError(codeInvalidRequest, "token is missing")
	}
	h, isAuthentic := s.openHandle(refreshTokenPrefix, raw)
	if accessToken := s.options.Tokens.OpenToken(raw); accessToken != nil {
		h.familyID, isAuthentic = accessToken.FamilyID, true
	}
	if !isAuthentic {
		return errGrantEnded
	}
	row, err := s.getFamily(r.Context(), h.familyID)
	if err != nil {
		return err
	}
	if err := s.authenticateClient(r, row.Value.ClientID); err != nil {
		return err
	}
	return s.revokeAndRecord(r, row, chain.Succeeded, "the client asked for it")
}

// revokeAndRecord revokes row and audits that with reason. It completes even if the client disconnects.
func (s *Server) revokeAndRecord(r *http.Request, row *state.Row[family], outcome chain.Outcome, reason string) error {
	isDeleted, err := s.revokeFamily(context.WithoutCancel(r.Context()), row)
	if isDeleted {
		_ = s.recordEvent(r, "revoke", outcome, &row.Value, reason) // the record stays buffered while the log is unwritable
	}
	if errors.Is(err, ErrRevocationsFull) {
		s.options.Log.Warn(err.Error(), "user", row.Value.User.ID)
		return nil
	}
	return err
}

// revokeFamily invalidates the access tokens of row and deletes it. isDeleted is false if another request did.
func (s *Server) revokeFamily(ctx context.Context, row *state.Row[family]) (isDeleted bool, err error) {
	id := row.Key
	// The margin covers a refresh that commits before the deletion, and clock skew between replicas.
	ttl := max(row.Value.MaxAccessLifetime, s.settings.AccessTokenLifetime) + time.Minute
	expiry := time.Now().Add(ttl)
	_, err = s.revocations.Create(ctx, id, row.Value.User.Key, expiry, ttl)
	var capacityErr error
	switch {
	case errors.Is(err, state.ErrFull):
		capacityErr = ErrRevocationsFull
	case err != nil && !errors.Is(err, state.ErrConflict):
		return false, err
	}
	s.options.Tokens.AddRevocations(map[string]time.Time{id: expiry})
	for range maxSwapAttempts {
		if err := s.families.Delete(ctx, row); !errors.Is(err, state.ErrConflict) {
			return err == nil, cmp.Or(err, capacityErr)
		}
		if row, err = s.families.Get(ctx, id); row == nil {
			return false, err
		}
	}
	return false, errContention
}

// checkRevocationCapacity returns an error unless a further family of the user with userKey could be revoked.
func (s *Server) checkRevocationCapacity(ctx context.Context, userKey string) error {
	rows, err := s.revocations.List(ctx, userKey)
	if len(rows) >= maxRevocationsAtSignIn {
		return newError(codeUnavailable, "too many sign-ins of this user were revoked within access-token-lifetime; retry later")
	}
	return err
}

// loadRevocations passes the stored revocations, including those of other replicas, to the verifier.
func (s *Server) loadRevocations(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, revocationPollInterval)
	defer cancel()
	rows, err := s.revocations.List(ctx, "")
	expiries := make(map[string]time.Time, len(rows))
	for _, row := range rows {
		expiries[row.Key] = row.Value
	}
	if s.options.Tokens.AddRevocations(expiries) > 0 {
		s.options.CancelRevokedOperations()
	}
	return err
}

// watchRevocations calls loadRevocations until ctx ends, and logs the first of consecutive errors.
// err is the result of the load at startup.
func (s *Server) watchRevocations(ctx context.Context, err error) {
	for hadFailed := false; ; err = s.loadRevocations(ctx) {
		if err != nil && !hadFailed && ctx.Err() == nil {
			s.options.Log.Warn("cannot read revocations: access tokens revoked on other replicas stay valid", "error", err)
		}
		hadFailed = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(revocationPollInterval):
		}
	}
}

// A SignIn is one user's authorization of one client.
type SignIn struct {
	UserKey   string    `json:"userKey"`
	UserID    string    `json:"userId"`
	ClientID  string    `json:"clientId"`
	CreatedAt time.Time `json:"createdAt"`
}

// ListSignIns returns the sign-ins of all users. s may be nil.
func (s *Server) ListSignIns(ctx context.Context) ([]SignIn, error) {
	if s == nil {
		return nil, nil
	}
	rows, err := s.families.List(ctx, "")
	var signIns []SignIn
	for _, row := range rows {
		signIns = append(signIns, SignIn{row.Value.User.Key, row.Value.User.ID, row.Value.ClientID, row.Value.CreatedAt})
	}
	return signIns, err
}

// RevokeUser revokes every sign-in of the user with the given chain.User.Key, with its refresh and access tokens,
// and returns their number. It returns ErrRevocationsFull only if no other error occurred. The caller audits it.
// s may be nil.
func (s *Server) RevokeUser(ctx context.Context, userKey string) (count int, err error) {
	if s == nil || userKey == "" {
		return 0, nil
	}
	rows, err := s.families.List(ctx, userKey)
	var capacityErr error
	for _, row := range rows {
		isDeleted, revokeErr := s.revokeFamily(ctx, row)
		if errors.Is(revokeErr, ErrRevocationsFull) {
			capacityErr, revokeErr = revokeErr, nil
		}
		if err = errors.Join(err, revokeErr); isDeleted {
			count++
		}
	}
	return count, cmp.Or(err, capacityErr)
}
