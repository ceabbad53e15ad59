package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth/authserver"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/credential/grant"
)

// maxRevocationSize bounds the body of POST /api/grants/revoke.
const maxRevocationSize = 4 << 10

// A GrantList is the reply to GET /api/grants, and to POST /api/grants/revoke, where it holds what was revoked.
type GrantList struct {
	Grants  []grant.Summary     `json:"grants"`
	SignIns []authserver.SignIn `json:"signIns"` // at the gateway's authorization server

	Sessions []login.SessionSummary `json:"sessions"` // of browsers
}

// A GrantFilter selects grants and sign-ins. It is the body of POST /api/grants/revoke, which requires User.
type GrantFilter struct {
	User   string `json:"user"`   // a user's id in any letter case, or key
	Server string `json:"server"` // if set, no sign-in or session matches
}

func (f GrantFilter) matchesUser(key, id string) bool {
	return f.User == "" || f.User == key || strings.EqualFold(f.User, id)
}

func (c adminHandler) findGrants(ctx context.Context, filter GrantFilter) (GrantList, error) {
	cfg, _ := c.Gateway.ActiveConfig()
	grants, grantsErr := c.Grants.ListGrants(ctx, cfg.Servers)
	signIns, signInsErr := c.AuthServer.ListSignIns(ctx)
	sessions, sessionsErr := c.Login.ListSessions(ctx)
	if errors.Join(grantsErr, signInsErr, sessionsErr) != nil {
		return GrantList{}, echo.NewHTTPError(http.StatusServiceUnavailable, "The state store cannot be read; see the gateway's log.")
	}
	return GrantList{
		Grants: slices.DeleteFunc(grants, func(g grant.Summary) bool {
			return !filter.matchesUser(g.UserKey, g.UserID) || filter.Server != "" && filter.Server != g.ServerID
		}),
		SignIns: slices.DeleteFunc(append([]authserver.SignIn{}, signIns...), func(s authserver.SignIn) bool {
			return !filter.matchesUser(s.UserKey, s.UserID) || filter.Server != ""
		}),
		Sessions: slices.DeleteFunc(sessions, func(s login.SessionSummary) bool {
			return !filter.matchesUser(s.UserKey, s.UserID) || filter.Server != ""
		}),
	}, nil
}

func (c adminHandler) listGrants(ctx *echo.Context) error {
	list, err := c.findGrants(ctx.Request().Context(), GrantFilter{ctx.QueryParam("user"), ctx.QueryParam("server")})
	if err != nil {
		return err
	}
	return ctx.JSON(http.StatusOK, list)
}

// findUserKey returns the key of the only user in l. An id need not be unique, for example across issuers.
func (l GrantList) findUserKey() (string, error) {
	set := map[string]struct{}{}
	for _, g := range l.Grants {
		set[g.UserKey] = struct{}{}
	}
	for _, s := range l.SignIns {
		set[s.UserKey] = struct{}{}
	}
	for _, s := range l.Sessions {
		set[s.UserKey] = struct{}{}
	}
	switch keys := slices.Sorted(maps.Keys(set)); len(keys) {
	case 0:
		return "", echo.NewHTTPError(http.StatusNotFound, `No grant or sign-in matches; "mcp-guardian grants list" shows all.`)
	case 1:
		return keys[0], nil
	default:
		return "", echo.NewHTTPError(http.StatusConflict, fmt.Sprintf("Several users have this id; name one by key: %q.", keys))
	}
}

// revokeGrants revokes even while the audit log cannot be written, whose record then stays buffered.
func (c adminHandler) revokeGrants(ctx *echo.Context) error {
	var filter GrantFilter
	if err := readJSON(ctx, maxRevocationSize, &filter); err != nil {
		return err
	}
	if filter.User == "" {
		return echo.NewHTTPError(http.StatusBadRequest, "The body needs a non-empty user.")
	}
	requestCtx := context.WithoutCancel(ctx.Request().Context())
	list, err := c.findGrants(requestCtx, filter)
	if err != nil {
		return err
	}
	userKey, err := list.findUserKey()
	if err != nil {
		return err
	}
	var sessionCount, signInCount int
	var sessionsErr, signInsErr error
	if filter.Server == "" {
		// Sessions end first, because one can create a grant.
		sessionCount, sessionsErr = c.Login.EndUserSessions(requestCtx, userKey)
		signInCount, signInsErr = c.AuthServer.RevokeUser(requestCtx, userKey)
	}
	cfg, _ := c.Gateway.ActiveConfig()
	list.Grants, err = c.Grants.RevokeGrants(requestCtx, userKey, filter.Server, cfg.Servers)
	event := audit.Event{
		Action: "grants-revoke", Server: filter.Server,
		Detail: fmt.Sprintf("user %q, grants: %d, sign-ins: %d, browser sessions: %d",
			userKey, len(list.Grants), signInCount, sessionCount),
	}
	if err = cmp.Or(err, sessionsErr, signInsErr); err != nil {
		event.Outcome = chain.Failed
	}
	_ = c.recordAdminEvent(ctx, event)
	switch {
	case errors.Is(err, authserver.ErrRevocationsFull):
		return echo.NewHTTPError(http.StatusServiceUnavailable, "The user's grants and refresh tokens are revoked, but "+err.Error()+".")
	case err != nil:
		return echo.NewHTTPError(http.StatusServiceUnavailable, "The state store failed, so the revocation is incomplete. Repeat it.")
	}
	return ctx.JSON(http.StatusOK, list)
}
