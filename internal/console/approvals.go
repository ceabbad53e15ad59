package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/control/approval"
)

// maxDecisionSize bounds the body of an approval or a denial.
const maxDecisionSize = 8 << 10

// registerApprovalRoutes adds the routes for approvers and admins. An admin without an approver role has read-only
// access.
func (c adminHandler) registerApprovalRoutes(e *echo.Echo) {
	api := e.Group("/api/approvals", c.requireRoles("approvals.roles or admin.roles", func(user *chain.User) bool {
		return c.Approvals().IsApprover(user) || c.isAdmin(user)
	}))
	api.GET("", c.listApprovals)
	api.GET("/:id", c.getApproval)
	api.GET("/:id/outcome", c.getApprovalOutcome)
	api.POST("/preview", c.previewComment)
	api.POST("/:id/approve", c.newDecisionHandler("approve", approval.Approved))
	api.POST("/:id/deny", c.newDecisionHandler("deny", approval.Denied))
}

func getApprover(ctx *echo.Context) approval.Approver {
	user := getUser(ctx)
	return approval.Approver{User: user, Token: !user.IsVerified()}
}

func (c adminHandler) listApprovals(ctx *echo.Context) error {
	views, err := c.Approvals().ListRequests(ctx.Request().Context(), getApprover(ctx), !ctx.QueryParams().Has("brief"))
	if err != nil {
		return translateApprovalError(err)
	}
	return ctx.JSON(http.StatusOK, views)
}

func (c adminHandler) getApproval(ctx *echo.Context) error {
	view, err := c.Approvals().GetRequest(ctx.Request().Context(), getApprover(ctx), ctx.Param("id"))
	if err != nil {
		return translateApprovalError(err)
	}
	return ctx.JSON(http.StatusOK, view)
}

// A commentBody is the body of a decision, and the request and response of a preview.
type commentBody struct {
	Comment string `json:"comment"`
}

func (c adminHandler) previewComment(ctx *echo.Context) error {
	var body commentBody
	if err := readJSON(ctx, maxDecisionSize, &body); err != nil {
		return err
	}
	comment, err := c.Approvals().PrepareComment(body.Comment)
	if err != nil {
		return translateApprovalError(err)
	}
	return ctx.JSON(http.StatusOK, commentBody{comment})
}

func (c adminHandler) newDecisionHandler(action string, status approval.Status) echo.HandlerFunc {
	return func(ctx *echo.Context) error {
		var body commentBody
		r, decider := ctx.Request(), getApprover(ctx)
		if err := json.NewDecoder(io.LimitReader(r.Body, maxDecisionSize)).Decode(&body); err != nil && !errors.Is(err, io.EOF) {
			return echo.NewHTTPError(http.StatusBadRequest, `Send no body, or a short one such as {"comment": "why"}.`)
		}
		var recorded *audit.Event
		view, err := c.Approvals().DecideRequest(r.Context(), decider, ctx.Param("id"), status, body.Comment, func(q *approval.Request) error {
			if err := c.Audit.CheckReady(); err != nil {
				return err // a buffered record would report success once the disk recovers
			}
			recorded = &audit.Event{
				Action: action, Server: q.Server,
				Detail: fmt.Sprintf("request %s by %q in trace %s; comment %q", q.ID, q.UserID, q.TraceID, q.Comment),
			}
			return c.recordAdminEvent(ctx, *recorded)
		})
		if err != nil && recorded != nil {
			recorded.Outcome, recorded.Detail = chain.Failed, "the recorded decision was not confirmed: "+recorded.Detail
			_ = c.recordAdminEvent(ctx, *recorded) // on error the record stays buffered
		}
		if err != nil {
			return translateApprovalError(err)
		}
		return ctx.JSON(http.StatusOK, view)
	}
}

func translateApprovalError(err error) error {
	for cause, status := range map[error]int{
		approval.ErrNotFound: http.StatusNotFound, approval.ErrDecided: http.StatusConflict, approval.ErrComment: http.StatusBadRequest,
		approval.ErrNotApprover: http.StatusForbidden, approval.ErrOwnCall: http.StatusForbidden,
	} {
		if errors.Is(err, cause) {
			return echo.NewHTTPError(status, err.Error())
		}
	}
	return echo.NewHTTPError(http.StatusServiceUnavailable, "the state store or the audit log is unavailable; the gateway's log has the cause")
}
