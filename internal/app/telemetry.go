package app

import (
	"context"
	"os"
	"time"

	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/telemetry"
	"mcp-guardian/internal/upstream"
)

// exportTimeout bounds the export of buffered spans at shutdown.
const exportTimeout = 3 * time.Second

func (a *App) openTelemetry(ctx context.Context) (err error) {
	redact := func(text string) string { return a.current.Load().dlp.RedactText(text) }
	spanOutput := a.Stdout
	if a.cfg.Audit.Stdout { // standard output then carries audit records only
		spanOutput = os.Stderr
	}
	if a.telemetry, err = telemetry.New(ctx, a.Version, redact, spanOutput, a.Log); err != nil {
		return err
	}
	a.addStopFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), exportTimeout)
		defer cancel()
		if err := a.telemetry.Close(ctx); err != nil {
			a.Log.Warn("the last spans were not exported", "error", err)
		}
	})
	a.telemetry.RegisterLabeledGauge("guardian_upstream_up", "1 for a server that is up, 0 for one that is down.", "server", a.readUpstreamHealth)
	a.registerAuditGauges()
	return nil
}

func (a *App) registerAuditGauges() {
	gauge := func(name, help string, read func(store.Status) float64) {
		a.telemetry.RegisterGauge("guardian_audit_"+name, help, func() float64 { return read(a.audit.Status()) })
	}
	gauge("writable", "0 while calls are refused because the audit log cannot be written.", func(s store.Status) float64 {
		if s.Writable {
			return 1
		}
		return 0
	})
	gauge("disk_free_bytes", "Free space for the audit log.", func(s store.Status) float64 { return float64(s.FreeDisk) })
	gauge("shipping_lag_records", "Records that have not been shipped.", func(s store.Status) float64 { return float64(s.Lag) })
	gauge("shipping_lag_seconds", "The age of the oldest record that is being tried.", func(s store.Status) float64 { return s.LagSeconds })
	gauge("set_aside", "Records that Elasticsearch rejected for good.", func(s store.Status) float64 { return float64(s.DeadLetters) })
	gauge("lost_records_total", "Records that did not fit in memory while the disk failed.", func(s store.Status) float64 { return float64(s.Lost) })
}

func (a *App) readUpstreamHealth() map[string]float64 {
	up := map[string]float64{}
	for id, target := range a.current.Load().connectors {
		switch target.Server.Health().State {
		case upstream.Up:
			up[id] = 1
		case upstream.Down:
			up[id] = 0
		}
	}
	return up
}
