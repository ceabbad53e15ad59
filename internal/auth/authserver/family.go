package authserver

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

const (
	maxFamilies        = 200_000
	maxFamiliesPerUser = 100 // a further sign-in revokes the user's least recently used one
	codeLifetime       = 2 * time.Minute
	// maxSwapAttempts bounds the retries of a compare-and-swap that conflicts.
	maxSwapAttempts = 16

	codePrefix         = "mcpg_ac1_"
	refreshTokenPrefix = "mcpg_rt1_"
	generationSize     = 8 // bytes
)

func getFamilyKind() state.RecordKind {
	return state.RecordKind{
		Name: "token-families", Version: 1, Capacity: state.Capacity{Total: maxFamilies, PerOwner: maxFamiliesPerUser},
	}
}

// A family is the stored state of one authorization: its code, and the tokens that descend from it.
type family struct {
	authorization
	User          storedUser `json:"user"`
	ProviderToken string     `json:"providerToken,omitempty"` // the provider's refresh token
	// SubjectToken is the provider's access token, which is stored only for a token exchange.
	SubjectToken  string    `json:"subjectToken,omitempty"`
	SubjectExpiry time.Time `json:"subjectExpiry,omitzero"`
	// MaxAccessLifetime is the longest access-token-lifetime under which the family was used. A revocation lasts as long.
	MaxAccessLifetime time.Duration `json:"maxAccessLifetime,omitempty"`
	// Generation is 0 until the code is redeemed, and then the number of the current refresh token.
	Generation uint64    `json:"generation"`
	CreatedAt  time.Time `json:"createdAt"`
	ExpiresAt  time.Time `json:"expiresAt,omitzero"`  // set when the code is redeemed
	RotatedAt  time.Time `json:"rotatedAt"`           // when Generation last changed
	LeaseEnd   time.Time `json:"leaseEnd,omitzero"`   // until then, one request is asking the provider
	LeaseOwner string    `json:"leaseOwner,omitzero"` // a random ID of that request
}

// A storedUser is the stored form of a chain.User, as the provider last described them.
type storedUser struct {
	Key     string          `json:"key"`
	ID      string          `json:"id"`
	Issuer  string          `json:"issuer"`
	Subject string          `json:"subject"`
	Roles   []string        `json:"roles,omitempty"`
	Scopes  []string        `json:"scopes,omitempty"`
	Claims  json.RawMessage `json:"claims"`
}

func newStoredUser(u *chain.User) storedUser {
	return storedUser{u.Key, u.ID, u.Issuer, u.Subject, u.Roles, u.Scopes, u.Claims}
}

func (u *storedUser) buildUser() *chain.User {
	return &chain.User{
		Key: u.Key, ID: u.ID, Issuer: u.Issuer, Subject: u.Subject, Roles: u.Roles, Scopes: u.Scopes, Claims: u.Claims,
	}
}

func (s *Server) newFamily(granted authorization, identity login.Identity) family {
	now := time.Now()
	f := family{authorization: granted, ProviderToken: identity.RefreshToken, CreatedAt: now, RotatedAt: now}
	s.setFamilyUser(&f, identity)
	return f
}

func (s *Server) setFamilyUser(f *family, identity login.Identity) {
	f.User, f.SubjectToken, f.SubjectExpiry = newStoredUser(identity.User), "", time.Time{}
	if s.usesTokenExchange(f.ResourcePath) {
		f.SubjectToken, f.SubjectExpiry = identity.AccessToken, identity.User.Expires
	}
}

// listTokenScopes returns the scopes that both the provider and the user granted.
func (f *family) listTokenScopes() []string { return intersectScopes(f.User.Scopes, f.Scopes) }

// A handle is the content of a code or a refresh token.
type handle struct {
	familyID   string
	generation uint64
}

// sealHandle returns h as a token with prefix. The encryption is deterministic, so every replica derives the same
// successor of a refresh token, and none is stored.
func (s *Server) sealHandle(prefix string, h handle) string {
	plaintext := append(binary.BigEndian.AppendUint64(nil, h.generation), h.familyID...)
	return prefix + base64.RawURLEncoding.EncodeToString(s.handleBox.Seal(plaintext, prefix, s.issuer))
}

// openHandle returns the content of token, and whether sealHandle produced it with prefix.
func (s *Server) openHandle(prefix, token string) (handle, bool) {
	encoded, found := strings.CutPrefix(token, prefix)
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if !found || err != nil {
		return handle{}, false
	}
	plaintext, isAuthentic := s.handleBox.Open(sealed, prefix, s.issuer)
	if !isAuthentic {
		return handle{}, false
	}
	return handle{string(plaintext[generationSize:]), binary.BigEndian.Uint64(plaintext)}, true
}

// createFamily stores f and returns its code.
func (s *Server) createFamily(r *http.Request, f family) (code string, err error) {
	if err := s.checkRevocationCapacity(r.Context(), f.User.Key); err != nil {
		return "", err
	}
	id := rand.Text()
	for range maxSwapAttempts {
		if _, err = s.families.Create(r.Context(), id, f.User.Key, f, codeLifetime); !errors.Is(err, state.ErrFull) {
			break
		}
		rows, listErr := s.families.List(r.Context(), f.User.Key)
		if listErr != nil {
			return "", listErr
		}
		if len(rows) < maxFamiliesPerUser {
			continue // the store is full, or a concurrent request has freed a slot
		}
		oldest := slices.MinFunc(rows, func(a, b *state.Row[family]) int {
			return a.Value.RotatedAt.Compare(b.Value.RotatedAt)
		})
		if err := s.revokeAndRecord(r, oldest, chain.Succeeded, "the user has too many sign-ins"); err != nil {
			return "", err
		}
	}
	return s.sealHandle(codePrefix, handle{familyID: id}), err
}

// getFamily returns the family with id, or an invalid_grant error if there is none.
func (s *Server) getFamily(ctx context.Context, id string) (*state.Row[family], error) {
	row, err := s.families.Get(ctx, id)
	if errors.Is(err, state.ErrUnreadable) || err == nil && row == nil {
		return nil, errGrantEnded
	}
	return row, err
}

// recordEvent writes an audit record about f. Its error is an *oauthError.
func (s *Server) recordEvent(r *http.Request, action string, outcome chain.Outcome, f *family, detail string) error {
	user := f.User.buildUser()
	user.ClientID, user.Scopes = f.ClientID, f.listTokenScopes()
	err := s.options.RecordEvent(audit.Event{
		Kind: audit.KindToken, Action: action, Outcome: outcome, User: user,
		ClientAddress: s.options.GetClientAddress(r), Detail: detail,
	})
	if err != nil {
		return newError(codeUnavailable, "the gateway cannot write its audit log; retry later")
	}
	return nil
}
