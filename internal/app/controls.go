package app

import (
	"context"
	"fmt"
	"io/fs"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/connector"
	"mcp-guardian/internal/control/approval"
	"mcp-guardian/internal/control/label"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/control/ratelimit"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/state"
)

// controlStages holds the optional stages. One that is not configured is nil, and is left out of the chain.
type controlStages struct {
	labelStage, pinStage, approvalStage, limitStage chain.Interceptor
	responseStage, rewriteSummaryStage              chain.Interceptor

	approvals *approval.Stage // serves the admin API, even if no rule requires approval
	lock      *pin.Lock       // nil without a lock file
}

func (a *App) openState(ctx context.Context) (err error) {
	if a.store, err = state.OpenWithLossHandler(a.cfg, a.Log, a.recordStateLoss); err != nil {
		return err
	}
	a.addCloser(a.store.Close)
	a.approvalService = approval.NewService(a.store, a.keys, a.Log)
	a.addStopFunc(a.approvalService.Close)
	up := func() float64 {
		if a.store.Ping(ctx) != nil {
			return 0
		}
		return 1
	}
	a.telemetry.RegisterGauge("guardian_state_up", "0 while the state store does not answer.", up)
	a.telemetry.RegisterGauge("guardian_state_loss_timestamp_seconds",
		"When labels or rate limit counters were last lost; 0 if never, or after a reset.", func() float64 {
			losses := a.store.GetLosses()
			return float64(max(losses.Labels.Unix(), losses.Limits.Unix(), 0))
		})
	return nil
}

func (a *App) recordStateLoss(detail string) {
	_ = a.audit.RecordDamage("state", detail) // after a write error the record stays buffered
}

// StateStore returns the store of labels, rate limit counters and requests for approval.
func (a *App) StateStore() state.Store { return a.store }

// buildControls sets g.controlStages. It requires g.dlp and g.policy; previous may be nil.
func (a *App) buildControls(g, previous *generation) (err error) {
	if g.approvals, err = a.approvalService.NewStage(g.replaced, &g.cfg.Approvals, g.dlp); err != nil {
		return err
	}
	needs := g.policy.Requirements()
	if needs.Approvals {
		g.approvalStage = g.approvals
	}
	if needs.Limits {
		g.limitStage = ratelimit.New(a.store)
	}
	g.responseStage = g.policy.NewResponseStage()
	if needs.ResponseFindings {
		g.dlp.EnableDistinctCounts()
	}
	if needs.Rewrites {
		g.rewriteSummaryStage = g.dlp.NewRewriteSummaryStage()
	}
	if labels := label.New(g.cfg, a.store, g.policy.Detectors()); needs.Labels || labels.HasDeclaredLabels() {
		g.labelStage = labels
	}

	lock, err := pin.LoadForConfig(g.cfg)
	switch {
	case err != nil:
		return err
	case lock == nil && previous != nil && previous.pinStage != nil:
		return fmt.Errorf("%s: %w; restore it, or restart the gateway to do without pinned tools", g.cfg.Pins.Lock, fs.ErrNotExist)
	case lock == nil:
		return nil
	}
	g.lock = lock
	g.policy.SetLock(lock)
	isBanned := func(ctx context.Context, call *chain.Call) bool { return g.IsBanned(ctx, call.User, call.Server) }
	options := pin.Options{NewRequester: g.newPinRequester, HidesTool: g.policy.HidesTool, IsBanned: isBanned, Log: a.Log}
	if pins := pin.New(g.cfg, lock, options); pins != nil {
		g.pinStage = pins
	}
	return nil
}

// newPinRequester returns a function that sends the pin stage's requests to call.Server as user.
func (g *generation) newPinRequester(call *chain.Call, user *chain.User) pin.RequestFunc {
	target := g.connectors[call.Server]
	caller := connector.Caller{User: user, Header: call.Header.Clone()}
	return func(ctx context.Context, method string, params []byte) (*jsonrpc.Message, error) {
		return target.SendRequest(ctx, caller, method, params)
	}
}

func (a *App) getApprovalStage() *approval.Stage { return a.current.Load().approvals }
