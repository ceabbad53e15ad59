package app

import (
	"mcp-guardian/internal/auth/authserver"
	"mcp-guardian/internal/config"
)

// startAuthorizationServer mounts the authorization server on a.webRoutes, if it is enabled.
func (a *App) startAuthorizationServer() (err error) {
	if !a.cfg.Auth.AuthorizationServer.Enabled {
		return nil
	}
	a.authServer, err = authserver.New(authserver.Options{
		Config: a.cfg, GetActiveConfig: func() *config.Config { return a.current.Load().cfg },
		Keys: a.keys, Records: a.store, Tokens: a.verifier.AcceptGatewayTokens(a.keys), Login: a.login,
		RecordEvent: a.audit.RecordEvent, GetClientAddress: a.gateway.GetClientAddress, Log: a.Log,
		CancelRevokedOperations: a.gateway.CancelRevokedOperations,
	})
	if err != nil {
		return err
	}
	a.addStopFunc(a.authServer.Close)
	a.authServer.AddRoutes(a.webRoutes)
	return nil
}
