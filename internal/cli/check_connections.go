package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"mcp-guardian/internal/audit/export"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/connector"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/upstream"
)

const (
	maxConcurrentChecks = 16
	// The probe of an HTTP server times out after limits.connect-timeout plus responseTimeout. A stdio server gets
	// commandTimeout, because launchers such as npx install the package first.
	responseTimeout = 5 * time.Second
	commandTimeout  = time.Minute
	maxLogLines     = 10 // stderr lines reported for a failed stdio server
)

// checkConnections checks each issuer and server, Elasticsearch and the state store concurrently. token may be "".
func (c *configChecker) checkConnections(ctx context.Context, token string) {
	var (
		tokenResults []checkResult
		callers      map[string]connector.Caller
		checks       []func() checkResult
	)
	if token != "" {
		tokenResults, callers = c.checkToken(ctx, token)
	}
	for _, issuer := range c.cfg.Auth.OIDC {
		checks = append(checks, func() checkResult { return c.checkIssuer(ctx, issuer) })
	}
	for _, id := range c.cfg.ServerIDs() {
		checks = append(checks, func() checkResult { return c.checkServer(ctx, c.cfg.Servers[id], callers[id]) })
	}
	if c.cfg.Audit.Elasticsearch != nil {
		checks = append(checks, func() checkResult {
			warnings, err := export.CheckShipping(ctx, c.cfg)
			return addWarnings(newCheckResult("elasticsearch", "", "it accepts the gateway's credentials", err), warnings)
		})
	}
	if c.cfg.State.Redis != nil {
		checks = append(checks, func() checkResult { return checkStateStore(ctx, c.cfg.State.Redis) })
	}

	results := make([]checkResult, len(checks))
	var workers errgroup.Group
	workers.SetLimit(maxConcurrentChecks)
	for i, check := range checks {
		workers.Go(func() error { results[i] = check(); return nil })
	}
	_ = workers.Wait() // errors are stored in results
	c.results = slices.Concat(c.results, results, tokenResults)
}

func checkStateStore(ctx context.Context, cfg *config.Redis) checkResult {
	warnings, err := state.CheckServer(ctx, cfg)
	return addWarnings(newCheckResult("state", "", "the store answers", err), warnings)
}

func addWarnings(result checkResult, warnings []string) checkResult {
	if result.Status == checkOK && len(warnings) > 0 {
		result.Status = checkWarning
	}
	result.Details = append(result.Details, warnings...)
	return result
}

func newCheckResult(part, name, successMessage string, err error) checkResult {
	if err != nil {
		return checkResult{Status: checkFailed, Part: part, Name: name, Message: err.Error()}
	}
	return checkResult{Status: checkOK, Part: part, Name: name, Message: successMessage}
}

func (c *configChecker) checkIssuer(ctx context.Context, issuer *config.OIDC) checkResult {
	report, err := auth.CheckIssuer(ctx, issuer)
	result := newCheckResult("issuer", string(issuer.Issuer), english.Plural(report.Keys, "signing key", ""), err)
	if !c.cfg.Auth.AuthorizationServer.Enabled { // otherwise clients do not sign in at the issuer
		result.Details = report.Notes
	}
	if issuer.ClientID != "" {
		redirectURI := strings.TrimSuffix(c.cfg.PublicURL.Redacted(), "/") + login.CallbackPath
		result.Details = append(result.Details, "the client "+issuer.ClientID+" needs the redirect URI "+redirectURI)
	}
	return result
}

func (c *configChecker) checkServer(ctx context.Context, cfg *config.Server, caller connector.Caller) checkResult {
	if !cfg.Enabled {
		return checkResult{Status: checkSkipped, Part: "server", Name: cfg.ID, Message: "it is disabled"}
	}
	if cfg.Credential.IsOAuth() {
		return c.checkOAuthServer(ctx, cfg)
	}
	isPerUser := cfg.Credential.IsPerUser()
	if isPerUser && cfg.Credential.Type == config.UserToken {
		caller.Header = nil // check has no server-specific user token
	}
	if isPerUser && caller.Header == nil && cfg.Transport == config.Stdio {
		return checkResult{Status: checkSkipped, Part: "server", Name: cfg.ID, Message: "its command runs only with a user's token"}
	}
	var stderrTail logTail
	resources := upstream.NewResources(c.cfg.Limits, getVersion(), slog.New(slog.DiscardHandler))
	resources.Redact = func(line string) string { return stderrTail.appendText(c.dlp.RedactText(line)) }

	description, nameDetails, err := probeServer(ctx, cfg, resources, caller)
	result := newCheckResult("server", cfg.ID, c.dlp.RedactText(description), err)
	switch {
	case err == nil:
		for _, line := range nameDetails {
			result.Details = append(result.Details, c.dlp.RedactText(line))
		}
	case (isPerUser && caller.Header == nil || cfg.IdentityHeaders && caller.User == nil) && errors.Is(err, upstream.ErrCredential):
		result.Status, result.Message = checkSkipped, "it can be reached, but answers only a user's request"
	case cfg.URL != "":
		result.Details = []string{"url: " + cfg.URL.Redacted()}
		if cfg.HealthCheckURL != "" {
			result.Details = append(result.Details, "health-check-url: "+cfg.HealthCheckURL.Redacted())
		}
	default:
		result.Details = stderrTail.getLines()
	}
	return result
}

// probeServer runs a handshake with the credential for caller, which is zero if no token was given.
// It also returns the lines of describeShortenedNames.
func probeServer(
	ctx context.Context, cfg *config.Server, resources *upstream.Resources, caller connector.Caller,
) (description string, nameDetails []string, err error) {
	target, err := connector.New(cfg, resources, nil)
	if err != nil {
		return "", nil, err
	}
	defer target.Server.Close()
	header, err := target.BuildHeader(ctx, caller)
	if err != nil {
		return "", nil, err
	}
	timeout := resources.Limits.ConnectTimeout + responseTimeout
	if cfg.Transport == config.Stdio {
		timeout = commandTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no response within %v", timeout))
	defer cancel()
	description, err = target.ProbeServer(ctx, header.Clone())
	if err != nil {
		return "", nil, err
	}
	user := cmp.Or(caller.User, chain.NewAnonymousUser())
	sendRequest := func(ctx context.Context, method string, params []byte) (*jsonrpc.Message, error) {
		return target.Server.SendInternalRequest(ctx, user, header.Clone(), method, params)
	}
	return description, describeShortenedNames(ctx, cfg.ID, sendRequest), nil
}

// A logTail buffers the last maxLogLines lines of a process's standard error.
type logTail struct {
	mu    sync.Mutex
	lines []string
}

func (t *logTail) appendText(text string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines, strings.Split(text, "\n")...)
	t.lines = t.lines[max(0, len(t.lines)-maxLogLines):]
	return text
}

func (t *logTail) getLines() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.lines)
}
