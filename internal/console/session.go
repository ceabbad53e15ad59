package console

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// Session is the response to /api/session: the token's user and the page's settings.
type Session struct {
	User     string     `json:"user"`
	Admin    bool       `json:"admin"` // false for a user with only an approver role
	Version  string     `json:"version"`
	Started  time.Time  `json:"started"` // start of the gateway
	TraceURL config.URL `json:"traceUrl,omitempty"`
}

// maxLinkSize bounds the body that holds the code of a link or of a browser sign-in.
const maxLinkSize = 1 << 10

func (c adminHandler) registerSessionRoutes(e *echo.Echo) {
	e.POST("/api/link", c.redeemLink)
	e.GET("/api/login", c.getLoginSettings)
	e.POST("/api/login", c.redeemLoginCode)
	e.DELETE("/api/session", c.endSession)
	e.Match([]string{http.MethodGet, http.MethodPost}, "/api/session", c.getSession, c.requireRoles("admin.roles or approvals.roles", func(user *chain.User) bool {
		return c.isAdmin(user) || c.Approvals().IsApprover(user)
	}))
}

func (c adminHandler) redeemLink(ctx *echo.Context) error {
	var body struct {
		Code string `json:"code"`
	}
	if err := readJSON(ctx, maxLinkSize, &body); err != nil {
		return err
	}
	if !c.Link.redeemCode(body.Code, time.Now()) {
		return echo.NewHTTPError(http.StatusForbidden, "This link has been used or has expired.")
	}
	return ctx.JSON(http.StatusOK, map[string]string{"token": c.Token})
}

// getLoginSettings responds with the URL that starts a browser sign-in, or "".
func (c adminHandler) getLoginSettings(ctx *echo.Context) error {
	address := ""
	if c.Login != nil {
		address = c.Login.BuildURL(login.ConsolePath)
	}
	return ctx.JSON(http.StatusOK, map[string]string{"url": address})
}

func (c adminHandler) redeemLoginCode(ctx *echo.Context) error {
	if c.Login == nil {
		return echo.NewHTTPError(http.StatusNotFound, "Browser sign-in is not configured: set auth.oidc.client-id.")
	}
	var body struct {
		Code     string `json:"code"`
		Verifier string `json:"verifier"`
	}
	if err := readJSON(ctx, maxLinkSize, &body); err != nil {
		return err
	}
	token, failure := c.Login.RedeemConsoleCode(ctx.Request().Context(), body.Code, body.Verifier)
	if failure != nil {
		return echo.NewHTTPError(failure.Status, failure.Message)
	}
	return ctx.JSON(http.StatusOK, map[string]string{"token": token})
}

// endSession invalidates the token of a browser sign-in, also while the issuer is down. Other tokens are unaffected.
func (c adminHandler) endSession(ctx *echo.Context) error {
	if token := getToken(ctx.Request()); c.isSessionToken(token) {
		if failure := c.Login.EndConsoleSession(ctx.Request(), token); failure != nil {
			return echo.NewHTTPError(failure.Status, failure.Message)
		}
	}
	return ctx.NoContent(http.StatusNoContent)
}

func (c adminHandler) getSession(ctx *echo.Context) error {
	user := getUser(ctx)
	if ctx.Request().Method == http.MethodPost {
		// Sign-in must succeed while the audit log is unwritable, so that the page can report it. The record stays
		// buffered.
		_ = c.recordAdminEvent(ctx, audit.Event{Action: "sign-in"})
	}
	return ctx.JSON(http.StatusOK, Session{user.ID, !user.IsVerified() || c.isAdmin(user), c.Gateway.Status().Version, c.started, c.TraceURL})
}
