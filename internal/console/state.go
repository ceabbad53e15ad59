package console

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
)

// StateReset is the reply to POST /api/state/reset: the times of the losses that it accepted, if there were any.
type StateReset struct {
	LabelsLostAt time.Time `json:"labelsLostAt,omitzero"`
	LimitsLostAt time.Time `json:"limitsLostAt,omitzero"`
}

// resetStateLosses writes its audit record first, so that no reset takes effect without one.
func (c adminHandler) resetStateLosses(ctx *echo.Context) error {
	store := c.Gateway.StateStore()
	if store.Ping(ctx.Request().Context()) != nil {
		return echo.NewHTTPError(http.StatusServiceUnavailable, "The state store is unavailable; nothing was reset.")
	}
	losses := store.GetLosses()
	reset := StateReset{losses.Labels, losses.Limits}
	if reset == (StateReset{}) {
		return ctx.JSON(http.StatusOK, reset)
	}
	event := audit.Event{Action: "state-reset", Detail: "lost labels count as absent, and lost rate limit counters as unused"}
	if c.recordAdminEvent(ctx, event) != nil {
		return echo.NewHTTPError(http.StatusServiceUnavailable, "The audit log cannot be written; nothing was reset.")
	}
	if err := store.ResetLosses(ctx.Request().Context()); err != nil {
		event.Outcome, event.Detail = chain.Failed, err.Error()
		_ = c.recordAdminEvent(ctx, event) // on error the record stays buffered
		return echo.NewHTTPError(http.StatusServiceUnavailable, "The reset could not be stored: "+err.Error())
	}
	return ctx.JSON(http.StatusOK, reset)
}
