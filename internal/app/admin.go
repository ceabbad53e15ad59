package app

import (
	"context"
	"errors"
	"net/http"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/console"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/dryrun"
	"mcp-guardian/internal/policy"
)

func (a *App) newConsole() http.Handler {
	return console.New(console.Options{
		Token: a.AdminToken, Roles: a.cfg.Admin.Roles, Link: &a.signInLink, Verifier: a.verifier,
		Audience: a.cfg.Admin.Audience, Login: a.login,
		DataDir: string(a.cfg.DataDir), TraceURL: a.cfg.Admin.TraceURL, Activity: &a.activity,
		Grants: a.grants, AuthServer: a.authServer,
		Audit: a.audit, Metrics: a.telemetry.MetricsHandler(), Gateway: a, Log: a.Log, Approvals: a.getApprovalStage,
	})
}

// ActiveConfig returns the active configuration and its policy.
func (a *App) ActiveConfig() (*config.Config, *policy.Stage) {
	g := a.current.Load()
	return g.cfg, g.policy
}

// ActiveLock returns the lock file in force, or nil.
func (a *App) ActiveLock() *pin.Lock { return a.current.Load().lock }

// NewEvaluator returns a dry-run evaluator with the active configuration, policy and lock file.
func (a *App) NewEvaluator() (*dryrun.Evaluator, error) {
	g := a.current.Load()
	return dryrun.New(g.cfg, g.policy, g.lock, a.Log)
}

// IssueSignInLink returns a URL that opens the console once without the admin token.
func (a *App) IssueSignInLink() string { return a.signInLink.IssueLink(a.AdminURL, time.Now()) }

// CheckReady returns why the gateway should get no traffic, or nil.
func (a *App) CheckReady() error {
	if a.gateway.IsDraining() {
		return errors.New("the gateway is shutting down")
	}
	if err := a.audit.CheckReady(); err != nil {
		return err
	}
	return a.verifier.CheckReady(context.Background())
}

// Status describes the gateway and its servers.
func (a *App) Status() console.Status {
	g := a.current.Load()
	status := console.Status{
		Version: a.Version, PolicyRevision: g.policy.Revision(), LoadedAt: g.loadedAt,
		BytesInFlight: a.resources.Bytes.Used(), Processes: a.resources.Processes.Used(),
	}
	if message := a.reloadError.Load(); message != nil {
		status.ReloadError = g.dlp.RedactText(*message)
	}
	for _, id := range g.cfg.ServerIDs() {
		cfg := g.cfg.Servers[id]
		s := console.Server{ID: id, Name: cfg.Name, Transport: cfg.Transport, HasHealthCheck: cfg.HealthCheckURL != ""}
		if server := g.findServer(id); server != nil {
			s.Transport, s.Health = server.Transport(), server.Health()
		} else {
			s.State = "DISABLED"
		}
		status.Servers = append(status.Servers, s)
	}
	return status
}
