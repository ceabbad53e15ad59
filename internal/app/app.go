// Package app assembles a running gateway from its parts, and reloads and stops it.
package app

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/authserver"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/console"
	"mcp-guardian/internal/control/approval"
	"mcp-guardian/internal/control/task"
	"mcp-guardian/internal/credential/grant"
	"mcp-guardian/internal/gateway"
	"mcp-guardian/internal/keyring"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/telemetry"
	"mcp-guardian/internal/upstream"
)

// Options holds the parameters of Start.
type Options struct {
	// Load reads the configuration, at the start and for each reload.
	Load    func() (*config.Config, error)
	Version string
	Stdout  io.Writer
	Log     *slog.Logger
}

// An App is a running gateway. Its components live until Stop; a generation holds those that a reload replaces.
type App struct {
	Options
	URL, AdminURL string
	AdminToken    string

	cfg             *config.Config // the configuration at startup
	keys            seal.Keys
	verifier        *auth.Verifier
	audit           *store.Log
	telemetry       *telemetry.Stage
	tasks           *task.Stage
	store           state.Store
	grants          *grant.Manager
	approvalService *approval.Service
	resources       *upstream.Resources
	gateway         *gateway.Gateway
	webRoutes       *http.ServeMux     // nil without browser sign-in
	authServer      *authserver.Server // nil unless it is enabled
	login           *login.Service     // nil without browser sign-in
	activity        console.Activity
	signInLink      console.SignInLink

	listenerErrors chan error

	current          atomic.Pointer[generation]
	reloadLock       sync.Mutex
	retiredServers   []*upstream.Server            // guarded by reloadLock
	lastParsedConfig atomic.Pointer[config.Config] // active or not
	reloadError      atomic.Pointer[string]        // why the files are not active, or nil
	closers          []func() error                // called in reverse order
}

// Start starts a gateway, and returns once it listens.
func Start(ctx context.Context, options Options) (*App, error) {
	a := &App{Options: options}
	if err := a.startComponents(ctx); err != nil {
		return nil, errors.Join(err, a.closeComponents())
	}
	return a, nil
}

func (a *App) startComponents(ctx context.Context) (err error) {
	loaded := time.Now()
	if a.cfg, err = a.Load(); err != nil {
		return err
	}
	if len(a.cfg.Servers) == 0 {
		return a.cfg.Errorf("guardian.servers is empty: configure at least one server")
	}
	if err := a.openDataDir(); err != nil {
		return err
	}
	if a.verifier, err = auth.New(a.cfg, a.Log); err != nil {
		return err
	}
	a.addStopFunc(a.verifier.Close)
	newShippers := export.NewShipperFactory(a.cfg.Audit, a.Stdout, a.Log)
	if a.audit, err = store.Open(a.cfg, a.keys, a.Log, newShippers); err != nil {
		return err
	}
	a.addCloser(a.audit.Close)
	if err := a.openTelemetry(ctx); err != nil {
		return err
	}
	if err := a.openState(ctx); err != nil {
		return err
	}
	a.openGrants()
	a.tasks = task.New(a.keys)
	a.resources = upstream.NewResources(a.cfg.ResolveLimits(), a.Version, a.Log)
	a.resources.Redact = func(line string) string { return a.current.Load().dlp.RedactText(line) }
	if err := a.trackProcessState(); err != nil {
		return err
	}

	first, err := a.buildGeneration(ctx, a.cfg, nil)
	if err != nil {
		return err
	}
	a.current.Store(first)
	a.addStopFunc(a.closeServers)
	a.gateway = gateway.New(a.cfg, &first.State, a.verifier, a.keys, a.resources)
	a.registerPoolGauges()
	if err := a.startWebRoutes(); err != nil {
		return err
	}
	if err := a.startAuthorizationServer(); err != nil {
		return err
	}
	if err := a.startListeners(); err != nil {
		return err
	}
	a.startWatchers(loaded)
	a.configureGC()
	return nil
}

func (a *App) openDataDir() (err error) {
	if err := os.MkdirAll(string(a.cfg.DataDir), 0o700); err != nil {
		return a.cfg.At("data-dir").Errorf("data-dir cannot be used: %v", err)
	}
	if err := store.CheckKeyFile(a.cfg); err != nil {
		return err
	}
	if a.keys, err = keyring.LoadOrCreate(a.cfg); err != nil {
		return err
	}
	a.AdminToken, err = seal.LoadOrCreate(a.cfg.DataFile(config.AdminTokenFile))
	return err
}

// listStages returns g's stages in request order. Replies pass them in reverse,
// so a list is filtered before DLP scans it.
func (a *App) listStages(g *generation) []chain.Interceptor {
	return slices.DeleteFunc([]chain.Interceptor{
		a.telemetry,
		&a.activity,
		g.labelStage,
		g.responseStage,
		g.dlp,
		a.tasks,
		g.pinStage,
		g.policy,
		g.rewriteSummaryStage,
		g.approvalStage,
		g.limitStage,
		audit.NewStage(a.audit, g.cfg, g.dlp),
	}, func(stage chain.Interceptor) bool { return stage == nil })
}

// Stop lets calls in flight finish, for up to limits.drain-timeout or until ctx ends, and then closes everything.
func (a *App) Stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, a.cfg.Limits.DrainTimeout)
	defer cancel()
	a.approvalService.Close() // a call that waits for an approver would delay the drain
	a.gateway.DrainCalls(ctx)
	return a.closeComponents()
}

func (a *App) addCloser(closer func() error) { a.closers = append(a.closers, closer) }

func (a *App) addStopFunc(stop func()) { a.addCloser(func() error { stop(); return nil }) }

func (a *App) closeComponents() (err error) {
	for _, closer := range slices.Backward(a.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (a *App) closeServers() {
	a.reloadLock.Lock()
	defer a.reloadLock.Unlock()
	var closing sync.WaitGroup
	for _, server := range a.retiredServers {
		closing.Go(server.Close)
	}
	for _, target := range a.current.Load().connectors {
		closing.Go(target.Server.Close)
	}
	closing.Wait()
}
