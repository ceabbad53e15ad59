package app

import (
	"context"
	"slices"
	"strings"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/upstream"
)

// Reload loads the configuration and activates it atomically. On an error the previous
// configuration stays active. cause names the user or event that requested the reload.
func (a *App) Reload(ctx context.Context, cause string) error {
	a.reloadLock.Lock()
	defer a.reloadLock.Unlock()
	previous := a.current.Load()
	next, err := a.loadGeneration(ctx, previous)
	if err != nil {
		a.reloadError.Store(new("The last reload failed: " + err.Error()))
		a.recordReload(cause, previous.policy.Revision(), err)
		a.Log.Error("reload failed; the last good configuration stays in force", "cause", cause, "error", err)
		return err
	}
	a.current.Store(next)
	previous.markReplaced()
	a.gateway.SwapState(ctx, &next.State)
	a.retiredServers = slices.DeleteFunc(a.retiredServers, (*upstream.Server).IsUnused)
	for _, server := range previous.listServersNotIn(next) {
		server.StopBackgroundWork()
		a.retiredServers = append(a.retiredServers, server)
	}
	a.reloadError.Store(nil)
	if keys := strings.Join(a.cfg.ListRestartKeys(next.cfg), ", "); keys != "" {
		a.reloadError.Store(new("These settings have changed and are not in force until a restart: " + keys))
		a.Log.Error("these settings have changed and are not in force until a restart", "settings", keys)
	}
	a.recordReload(cause, next.policy.Revision(), nil)
	a.Log.Info("reloaded", "cause", cause, "revision", next.policy.Revision())
	return nil
}

func (a *App) loadGeneration(ctx context.Context, previous *generation) (*generation, error) {
	cfg, err := a.Load()
	if err != nil {
		return nil, err
	}
	a.lastParsedConfig.Store(cfg)
	return a.buildGeneration(ctx, cfg, previous)
}

func (a *App) recordReload(cause, revision string, failure error) {
	e := audit.Event{Kind: audit.KindReload, Action: "reload", Actor: cause, Revision: revision}
	if failure != nil {
		e.Outcome, e.Detail = chain.Failed, a.current.Load().dlp.RedactText(failure.Error())
	}
	if err := a.audit.RecordEvent(e); err != nil {
		a.Log.Error("a reload could not be recorded", "error", err)
	}
}
