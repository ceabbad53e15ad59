package app

import (
	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

// trackProcessState lets the servers detect and audit lost process state.
func (a *App) trackProcessState() (err error) {
	a.resources.OnReplace = func(serverID string, user *chain.User, reason string) {
		event := audit.Event{Kind: audit.KindProcess, Action: "replace", User: user, Server: serverID, Detail: reason}
		if err := a.audit.RecordEvent(event); err != nil {
			a.Log.Error("the replacement of a process could not be recorded", "server", serverID, "error", err)
		}
	}
	a.resources.Owners, err = state.OpenOwners(a.cfg, a.store)
	return err
}

// registerPoolGauges exports the usage and the limit of each resource pool.
func (a *App) registerPoolGauges() {
	a.telemetry.RegisterLabeledGauge("guardian_pool_used", "Units in use of each resource pool.", "pool", func() map[string]float64 {
		return map[string]float64{
			"processes": float64(a.resources.Processes.Used()),
			"sessions":  float64(a.resources.Sessions.Used()),
			"streams":   float64(a.gateway.CountStreams()),
			"bytes":     float64(a.resources.Bytes.Used()),
		}
	})
	a.telemetry.RegisterLabeledGauge("guardian_pool_limit", "The capacity of each resource pool.", "pool", func() map[string]float64 {
		limits := a.cfg.Limits
		return map[string]float64{
			"processes": float64(limits.Processes),
			"sessions":  float64(limits.Sessions),
			"streams":   float64(limits.Sessions),
			"bytes":     float64(limits.InFlight),
		}
	})
	a.telemetry.RegisterLabeledGauge("guardian_upstream_processes", "Running processes of each stdio server.", "server",
		a.resources.CountProcessesByServer)
}
