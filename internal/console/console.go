// Package console implements the admin listener: the web page, the admin API, metrics and readiness.
package console

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"slices"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/authserver"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/approval"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/credential/grant"
	"mcp-guardian/internal/dryrun"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/state"
)

// Gateway is the part of the running gateway that the admin API uses.
type Gateway interface {
	CheckReady() error
	Status() Status
	Reload(ctx context.Context, cause string) error
	ActiveConfig() (*config.Config, *policy.Stage)
	ActiveLock() *pin.Lock // nil without a lock file
	ListServerTools(ctx context.Context, id string) (pin.Tools, error)
	NewEvaluator() (*dryrun.Evaluator, error)
	StateStore() state.Store
}

// Options are the dependencies and credentials of the admin listener.
type Options struct {
	Token    string         // the admin token
	Roles    []string       // OIDC roles that grant admin access
	Audience []string       // of the issuers' tokens for the admin API
	Login    *login.Service // nil without browser sign-in
	Link     *SignInLink
	Verifier *auth.Verifier
	Audit    *store.Log
	DataDir  string // contains the audit log
	TraceURL config.URL
	Activity *Activity
	Metrics  http.Handler
	Gateway  Gateway
	Log      *slog.Logger

	Grants     *grant.Manager
	AuthServer *authserver.Server // nil if it is disabled

	Approvals func() *approval.Stage // returns the stage of the active configuration
}

type adminHandler struct {
	Options
	started         time.Time
	searchSemaphore chan struct{} // semaphore: one search of the log on disk at a time
	backfill        *activityBackfill
}

// New returns the handler of the admin listener.
func New(options Options) http.Handler {
	c := adminHandler{
		Options: options, started: time.Now().UTC(), searchSemaphore: make(chan struct{}, 1),
		backfill: &activityBackfill{lastSeq: options.Audit.GetLastSeq(), done: make(chan struct{})},
	}
	e := echo.NewWithConfig(echo.Config{Logger: c.Log})
	registerPageRoutes(e)
	e.GET("/ready", c.getReadiness)
	e.GET("/metrics", echo.WrapHandler(c.Metrics))
	c.registerSessionRoutes(e)
	c.registerApprovalRoutes(e)
	api := e.Group("/api", c.requireRoles("admin.roles", c.isAdmin))
	api.GET("/audit", c.listRecentRecords)
	api.GET("/audit/search", c.searchRecords)
	api.GET("/audit/export", c.exportRecords)
	api.GET("/access", c.getAccess)
	api.GET("/tools", c.getTools)
	api.GET("/activity", c.getActivity)
	api.GET("/policy", c.getPolicy)
	api.POST("/policy/try", c.evaluateRequest)
	api.GET("/status", c.getStatus)
	api.GET("/servers", c.listServers)
	api.POST("/reload", c.reloadConfig)
	api.POST("/state/reset", c.resetStateLosses)
	api.GET("/grants", c.listGrants)
	api.POST("/grants/revoke", c.revokeGrants)
	// Profiles contain stack traces and sizes, never memory contents.
	api.GET("/debug/profile", echo.WrapHandler(http.HandlerFunc(pprof.Profile)))
	api.GET("/debug/heap", echo.WrapHandler(pprof.Handler("heap")))
	api.GET("/debug/goroutine", echo.WrapHandler(pprof.Handler("goroutine")))
	return e
}

// userContextKey is the key of the authenticated *chain.User in Echo's context.
const userContextKey = "admin"

func getUser(ctx *echo.Context) *chain.User { return ctx.Get(userContextKey).(*chain.User) }

func (c adminHandler) isAdmin(user *chain.User) bool {
	return slices.ContainsFunc(user.Roles, func(role string) bool { return slices.Contains(c.Roles, role) })
}

// recordAdminEvent writes e to the audit log, with the request's user and address.
func (c adminHandler) recordAdminEvent(ctx *echo.Context, e audit.Event) error {
	e.Kind, e.User, e.ClientAddress = audit.KindAdmin, getUser(ctx), echo.ExtractIPDirect()(ctx.Request())
	return c.Audit.RecordEvent(e)
}

func readJSON[T any](ctx *echo.Context, limit int64, target *T) error {
	decoder := json.NewDecoder(http.MaxBytesReader(ctx.Response(), ctx.Request().Body, limit))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(target); err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, "The body cannot be read: "+err.Error())
	}
	return nil
}
