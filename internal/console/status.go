package console

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/upstream"
)

// Status is the response to GET /api/status.
type Status struct {
	Version        string       `json:"version"`
	PolicyRevision string       `json:"policyRevision"`
	LoadedAt       time.Time    `json:"loadedAt"`          // of the active configuration, policy and lock file
	ReloadError    string       `json:"trouble,omitempty"` // why the configuration on disk is not active
	BytesInFlight  int          `json:"bytesInFlight"`
	Processes      int          `json:"processes"`
	Servers        []Server     `json:"servers"`
	Audit          store.Status `json:"audit"`
}

// Server is the state of one server.
type Server struct {
	ID        string           `json:"id"`
	Name      string           `json:"name,omitempty"`
	Transport config.Transport `json:"transport,omitempty"`
	upstream.Health
	HasHealthCheck bool      `json:"healthCheck"`
	LastAnswered   time.Time `json:"lastAnswered,omitzero"` // when the last answered call was forwarded
}

type readinessResponse struct {
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

func (c adminHandler) getReadiness(ctx *echo.Context) error {
	if err := c.Gateway.CheckReady(); err != nil {
		return ctx.JSON(http.StatusServiceUnavailable, readinessResponse{"DOWN", err.Error()})
	}
	return ctx.JSON(http.StatusOK, readinessResponse{Status: "UP"})
}

// buildStatus returns the gateway's status with each server's LastAnswered.
func (c adminHandler) buildStatus() Status {
	status := c.Gateway.Status()
	for i := range status.Servers {
		status.Servers[i].LastAnswered = c.Activity.getLastAnswered(status.Servers[i].ID)
	}
	return status
}

func (c adminHandler) getStatus(ctx *echo.Context) error {
	status := c.buildStatus()
	status.Audit = c.Audit.Status()
	status.Audit.DiskForecast, _ = c.Audit.ForecastDisk() // status.Audit reports an unusable log directory
	return ctx.JSON(http.StatusOK, status)
}

func (c adminHandler) listServers(ctx *echo.Context) error {
	return ctx.JSON(http.StatusOK, c.buildStatus().Servers)
}

func (c adminHandler) reloadConfig(ctx *echo.Context) error {
	if err := c.Gateway.Reload(ctx.Request().Context(), getUser(ctx).ID); err != nil {
		return echo.NewHTTPError(http.StatusUnprocessableEntity, err.Error())
	}
	return c.getStatus(ctx)
}
