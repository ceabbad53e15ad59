package app

import (
	"net/http"

	"mcp-guardian/internal/auth/login"
)

// startWebRoutes mounts the browser pages and OAuth endpoints, if browser sign-in is configured.
func (a *App) startWebRoutes() (err error) {
	if a.cfg.Auth.GetLoginIssuer() == nil {
		return nil
	}
	a.webRoutes = http.NewServeMux()
	a.gateway.SetWebHandler(a.webRoutes)
	a.login, err = login.New(login.Options{
		Config: a.cfg, Verifier: a.verifier, Keys: a.keys, Store: a.store, Log: a.Log,
		RecordEvent: a.audit.RecordEvent, GetClientAddress: a.gateway.GetClientAddress,
	}, a.webRoutes)
	if err != nil {
		return err
	}
	a.addConnectRoutes()
	return nil
}
