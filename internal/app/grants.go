package app

import (
	"context"

	"mcp-guardian/internal/credential/grant"
)

// openGrants creates the manager of users' grants. After a key rotation, it encrypts them under the active key.
func (a *App) openGrants() {
	a.grants = grant.NewManager(grant.Options{
		Records: a.store, Keys: a.keys, PublicURL: a.cfg.PublicURL, Log: a.Log, RecordEvent: a.audit.RecordEvent,
		OnChange: func(userKey, serverID string) { a.gateway.HandleGrantChange(userKey, serverID) },
	})
	a.addStopFunc(a.grants.Close)
	if len(a.keys) == 1 || a.cfg.Auth.GetLoginIssuer() == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	a.addStopFunc(func() {
		cancel()
		<-done
	})
	go func() {
		defer close(done)
		if err := a.grants.ResealGrants(ctx); err == nil {
			a.Log.Info("all grants are encrypted under the first key")
		} else if ctx.Err() == nil {
			a.Log.Error("some grants still need an earlier key; keep it until a restart succeeds", "error", err)
		}
	}()
}
