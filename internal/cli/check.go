package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/credential"
	"mcp-guardian/internal/dlp"
	"mcp-guardian/internal/keyring"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/bundle"
	"mcp-guardian/internal/visible"
)

// A checkResult is the result of checking one component of the configuration.
type checkResult struct {
	Status  checkStatus `json:"status"`
	Part    string      `json:"part"`
	Name    string      `json:"name,omitempty"`
	Message string      `json:"message"`
	Details []string    `json:"details,omitempty"`
	User    *tokenUser  `json:"user,omitempty"`
}

type checkStatus string

const (
	checkOK      checkStatus = "ok"
	checkWarning checkStatus = "warn" // valid, but probably unintended
	checkFailed  checkStatus = "fail"
	checkSkipped checkStatus = "skip"
)

// A configChecker collects the results of the check command for cfg.
type configChecker struct {
	cfg     *config.Config
	dlp     *dlp.Stage
	results []checkResult
}

func newCheckCommand(e *commandEnv) *cobra.Command {
	var offline, requireToken bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the configuration, and reach each issuer and server",
		Long: "Loads the configuration, DLP and policy as serve would, and reads each rule back as a sentence.\n" +
			"It then reaches each issuer, each server, Elasticsearch and the state store, starting stdio servers to do so.\n" +
			"Given an access token on standard input, it shows the user that the gateway would see, or why there is none.",
		Example: "  mcp-guardian check --offline\n  mcp-guardian check --token < token.txt",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("check takes no arguments; a file goes after --config, and a token on standard input")
			}
			cfg, err := e.loadConfig()
			if err != nil {
				return err
			}
			c := &configChecker{cfg: cfg}
			if err := c.loadComponents(cmd.Context(), offline); err != nil {
				return err
			}
			c.checkAuditLog()
			if !offline {
				token, err := e.readToken(requireToken)
				if err != nil {
					return err
				}
				c.checkConnections(cmd.Context(), token)
			}
			return c.printResults(e)
		},
	}
	cmd.Flags().BoolVar(&offline, "offline", false, "check only the files: connect to nothing and start nothing")
	cmd.Flags().BoolVar(&requireToken, "token", false, "wait for an access token on standard input, and fail without one")
	cmd.MarkFlagsMutuallyExclusive("offline", "token")
	return cmd
}

func (c *configChecker) addResult(status checkStatus, part, message string, details ...string) {
	c.results = append(c.results, checkResult{Status: status, Part: part, Message: message, Details: details})
}

// loadComponents loads the certificates, detectors, policy and lock file, and returns the first error that would
// prevent startup.
func (c *configChecker) loadComponents(ctx context.Context, offline bool) (err error) {
	if err := c.loadCertificates(); err != nil {
		return err
	}
	c.addResult(checkOK, "config", fmt.Sprintf("%s has %s and %s", c.cfg.File,
		english.Plural(len(c.cfg.Servers), "server", ""), english.Plural(len(c.cfg.Auth.OIDC), "issuer", "")))
	c.checkListenerExposure()

	// No sealed value is stored, so an ephemeral key is sufficient.
	if c.dlp, err = dlp.New(c.cfg, keyring.NewEphemeral()); err != nil {
		return err
	}
	c.addResult(checkOK, "dlp", "every detector compiles")

	lock, lockErr := pin.LoadForConfig(c.cfg)
	if offline && bundle.IsRemote(c.cfg) {
		// Local rules may use the bundle's rules and data, so they cannot be compiled without it.
		c.addResult(checkSkipped, "policy", "not compiled: --offline does not download policy.bundle.url")
	} else if err := c.loadPolicy(ctx, lock); err != nil {
		return err
	}
	if lock == nil {
		return lockErr
	}
	pinned := slices.DeleteFunc(c.cfg.ServerIDs(), func(id string) bool { return lock.Servers[id] == nil })
	c.addResult(checkOK, "pins", fmt.Sprintf("%s pins %d of the servers", c.cfg.Pins.Lock, len(pinned)), pinned...)
	if len(pinned) < len(lock.Servers) {
		c.addResult(checkWarning, "pins", "the lock file has a server that is not configured; if it was renamed, lock it again")
	}
	return nil
}

func (c *configChecker) loadPolicy(ctx context.Context, lock *pin.Lock) error {
	rules, err := policy.Load(ctx, c.cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	rules.SetLock(lock)
	c.addResult(checkOK, "policy", "revision "+rules.Revision(), rules.DescribeRules()...)
	for _, warning := range rules.Warnings() {
		c.addResult(checkWarning, "policy", warning)
	}
	return nil
}

func (c *configChecker) loadCertificates() error {
	for _, listener := range []*config.ListenerTLS{c.cfg.TLS, c.cfg.Admin.TLS} {
		if listener != nil {
			if _, err := listener.LoadConfig(); err != nil {
				return err
			}
		}
	}
	var clients []*config.ClientTLS
	if webhook := c.cfg.Approvals.Webhook; webhook != nil {
		clients = append(clients, webhook.TLS)
	}
	if redis := c.cfg.State.Redis; redis != nil {
		clients = append(clients, redis.TLS)
	}
	for _, issuer := range c.cfg.Auth.OIDC {
		clients = append(clients, issuer.TLS)
	}
	for _, id := range c.cfg.ServerIDs() {
		if server := c.cfg.Servers[id]; server.Enabled {
			if _, err := credential.New(server); err != nil {
				return err
			}
			clients = append(clients, server.TLS)
		}
	}
	for _, client := range clients {
		if _, err := client.LoadConfig(); err != nil {
			return err
		}
	}
	return nil
}

func (c *configChecker) checkListenerExposure() {
	switch cfg := c.cfg; {
	case len(cfg.Servers) == 0:
		c.addResult(checkWarning, "config", "serve needs at least one server")
	case config.IsLoopbackHost(cfg.Listen):
	case len(cfg.Auth.OIDC) == 0:
		c.addResult(checkWarning, "config", "anyone who can reach "+cfg.Listen+" can call the servers without signing in")
	case cfg.TLS == nil && cfg.PublicURL.Parsed().Scheme != "https":
		c.addResult(checkWarning, "config", "clients are told to send their tokens over plain HTTP; set tls, or an https public-url behind a load balancer")
	}
}

// printResults prints the results, and returns errFinding if any has the status checkFailed.
func (c *configChecker) printResults(e *commandEnv) error {
	failed := slices.ContainsFunc(c.results, func(r checkResult) bool { return r.Status == checkFailed })
	if e.json {
		if err := printJSON(e.stdout, struct {
			OK      bool          `json:"ok"`
			Results []checkResult `json:"results"`
		}{!failed, c.results}); err != nil {
			return err
		}
	} else {
		for _, r := range c.results {
			r.printText(e.stdout)
		}
	}
	if failed {
		return errFinding
	}
	return nil
}

// printText prints r, with control characters from servers, issuers and tokens escaped.
func (r checkResult) printText(w io.Writer) {
	status := string(r.Status)
	if r.Status == checkFailed {
		status = strings.ToUpper(status)
	}
	fmt.Fprintf(w, "%-4s  %s: %s\n", status, strings.TrimSpace(r.Part+" "+r.Name), visible.EscapeText(r.Message))
	for _, detail := range r.Details {
		fmt.Fprintf(w, "        %s\n", visible.EscapeText(detail))
	}
}
