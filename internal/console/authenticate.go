package console

import (
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
)

// requireRoles returns middleware that accepts the admin token, and signed-in users for whom isAuthorized is true.
// setting names the roles' configuration key in the 403 message. A credential is required on loopback too, because
// an MCP client may run on the same host.
func (c adminHandler) requireRoles(setting string, isAuthorized func(*chain.User) bool) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(ctx *echo.Context) error {
			user, failure := c.identifyUser(ctx.Request())
			if failure != nil {
				if failure.Code == http.StatusUnauthorized {
					ctx.Response().Header().Set("WWW-Authenticate", "Bearer")
				}
				return failure
			}
			if user.IsVerified() && !isAuthorized(user) {
				subject := "This token"
				if c.isSessionToken(getToken(ctx.Request())) {
					subject = "Your account"
				}
				return echo.NewHTTPError(http.StatusForbidden, subject+" has none of the roles in "+setting+".")
			}
			ctx.Set(userContextKey, user)
			return next(ctx)
		}
	}
}

func getToken(r *http.Request) string {
	token, _ := bearer.CutScheme(r.Header.Get("Authorization"))
	return token
}

func (c adminHandler) isSessionToken(token string) bool {
	return c.Login != nil && strings.HasPrefix(token, login.ConsoleTokenPrefix)
}

// identifyUser returns the user of r. Only the user of the admin token is not verified.
func (c adminHandler) identifyUser(r *http.Request) (*chain.User, *echo.HTTPError) {
	token := getToken(r)
	message := "This token is not accepted. It may have expired, or be another gateway's."
	var user *chain.User
	switch {
	case token == "":
		message = "Send the token in <data-dir>/admin-token as a Bearer token."
	case subtle.ConstantTimeCompare([]byte(token), []byte(c.Token)) == 1:
		return &chain.User{Key: "admin-token", ID: "admin-token"}, nil
	case c.isSessionToken(token):
		var failure *login.Error
		if user, failure = c.Login.GetConsoleUser(r.Context(), token); failure != nil {
			return nil, echo.NewHTTPError(failure.Status, failure.Message)
		}
	case c.Login != nil || len(c.Audience) > 0:
		cfg, _ := c.Gateway.ActiveConfig()
		user = c.Verifier.IdentifyAdminUser(r, c.Audience, cfg)
		message += " An access token must be meant for admin.audience, and not for MCP clients."
	default:
		user, _ = c.Verifier.IdentifyUser(r, nil)
	}
	if user == nil || !user.IsVerified() {
		return nil, echo.NewHTTPError(http.StatusUnauthorized, message)
	}
	return user, nil
}
