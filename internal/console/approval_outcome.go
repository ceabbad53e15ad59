package console

import (
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/control/approval"
)

// defaultOutcomeAge is how far back the log is searched for a request whose creation time is not given.
const defaultOutcomeAge = 24 * time.Hour

// ApprovalOutcome is the response to GET /api/approvals/{id}/outcome.
type ApprovalOutcome struct {
	// State is open, running, ran, expired, lost or unknown.
	State       string          `json:"state"`
	Decision    approval.Status `json:"decision,omitempty"`
	DecidedBy   string          `json:"decidedBy,omitempty"`
	CallOutcome chain.Outcome   `json:"callOutcome,omitempty"`
	RecordID    string          `json:"recordId,omitempty"` // of the call that ran
}

// getApprovalOutcome reconstructs from the audit log what became of a request, because the state store deletes a
// request when it is used or expires. The optional parameters created and expires are the request's last known values.
func (c adminHandler) getApprovalOutcome(ctx *echo.Context) error {
	id := strings.ToLower(ctx.Param("id"))
	created, err := parseTimeParam(ctx, "created", time.Now().Add(-defaultOutcomeAge))
	if err != nil {
		return err
	}
	expires, err := parseTimeParam(ctx, "expires", time.Time{})
	if err != nil {
		return err
	}
	// The sources are read in the order in which a request passes through them, so that none is missed.
	isOpen, err := c.Approvals().IsOpen(ctx.Request().Context(), id)
	if err != nil {
		return translateApprovalError(err)
	}
	if isOpen {
		return ctx.JSON(http.StatusOK, ApprovalOutcome{State: "open"})
	}
	if approver, isRunning := c.Approvals().FindRunningCall(id); isRunning {
		return ctx.JSON(http.StatusOK, ApprovalOutcome{State: "running", Decision: approval.Approved, DecidedBy: approver})
	}

	cfg, _ := c.Gateway.ActiveConfig()
	var outcome ApprovalOutcome
	filter := query.Filter{Texts: []string{id}, Since: created.Add(-time.Minute)} // a call starts before its request
	err = c.scanRecords(ctx.Request().Context(), filter, func(r *audit.Record) bool {
		decision := map[string]approval.Status{"approve": approval.Approved, "deny": approval.Denied}[r.Method]
		switch {
		case r.Kind == audit.KindAdmin && decision != "" && strings.HasPrefix(r.Detail, "request "+id+" "):
			outcome.Decision, outcome.DecidedBy = decision, r.UserID
			expires = r.Timestamp.Add(cfg.Approvals.Expiry)
		case r.ApprovalID != id:
		case r.Forwarded:
			outcome = ApprovalOutcome{"ran", approval.Approved, r.Approver, r.Outcome, r.ID}
		case expires.IsZero():
			expires = r.Timestamp.Add(cfg.Approvals.Expiry)
		}
		return true
	})
	switch {
	case err != nil:
		return err
	case outcome.State != "":
	case expires.IsZero():
		outcome.State = "unknown"
	case time.Until(expires) > time.Second: // the store's clock and rounding may delete a request slightly early
		outcome.State = "lost"
	default:
		outcome.State = "expired"
	}
	return ctx.JSON(http.StatusOK, outcome)
}

func parseTimeParam(ctx *echo.Context, key string, fallback time.Time) (time.Time, error) {
	if ctx.QueryParam(key) == "" {
		return fallback, nil
	}
	parsed, err := time.Parse(time.RFC3339, ctx.QueryParam(key))
	if err != nil {
		return parsed, echo.NewHTTPError(http.StatusBadRequest, key+" takes a time such as 2027-01-02T15:04:05Z")
	}
	return parsed, nil
}
