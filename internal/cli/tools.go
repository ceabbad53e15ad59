package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/connector"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/credential"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/upstream"
	"mcp-guardian/internal/visible"
)

func newToolsCommand(e *commandEnv) *cobra.Command {
	s := &toolLockChecker{commandEnv: e}
	lock := &cobra.Command{
		Use: "lock [SERVER...]", Short: "Write the servers' tools to the lock file, for review",
		Long: "Write the tools of these servers, or of all, to the lock file. From then on the gateway hides and refuses\n" +
			"a tool of theirs that is new or has changed. Review the file and commit it.",
		RunE: func(cmd *cobra.Command, args []string) error { return s.lockServers(cmd.Context(), args) },
	}
	compare := &cobra.Command{
		Use: "diff [SERVER...]", Short: "Show how the servers' tools differ from the lock file, and exit with 1 if they do",
		RunE: func(cmd *cobra.Command, args []string) error { return s.diffServers(cmd.Context(), args) },
	}
	cmd := newCommandGroup("tools", "Pin the definitions of tools", lock, compare)
	cmd.Long = "Pin the definitions of tools. A server that needs a user's credential gets it for the access token in " + tokenVariable + ",\n" +
		"or gets the user's own token for it from " + serverTokenVariable + "."
	return cmd
}

const serverTokenVariable = "GUARDIAN_SERVER_TOKEN"

// allClientCapabilities is declared in the handshake, so that a server also lists the tools that depend on a client
// capability.
const allClientCapabilities = `{"roots":{},"sampling":{"tools":{}},"elicitation":{"form":{},"url":{}},` +
	`"tasks":{"requests":{"sampling":{"createMessage":{}},"elicitation":{"create":{}}}}}`

// A toolLockChecker compares the servers' tools with the lock file.
type toolLockChecker struct {
	*commandEnv
	cfg     *config.Config
	lock    *pin.Lock
	reports []toolReport
}

type toolReport struct {
	Server   string           `json:"server"`
	Changes  []pin.ToolChange `json:"changes"`
	Concerns []pin.Concern    `json:"concerns"`
	tools    pin.Tools
}

// loadFiles loads the configuration and the lock file. A missing lock file is treated as empty.
func (s *toolLockChecker) loadFiles() (missing bool, err error) {
	if s.cfg, err = s.loadConfig(); err != nil {
		return false, err
	}
	if s.lock, err = pin.Load(string(s.cfg.Pins.Lock)); errors.Is(err, fs.ErrNotExist) {
		s.lock = &pin.Lock{Version: pin.Version, Servers: map[string]pin.Tools{}}
		return true, nil
	}
	return false, err
}

func (s *toolLockChecker) filterEnabledServers(ids []string) []string {
	return slices.DeleteFunc(ids, func(id string) bool { return s.cfg.Servers[id] == nil || !s.cfg.Servers[id].Enabled })
}

func (s *toolLockChecker) lockServers(ctx context.Context, ids []string) error {
	if _, err := s.loadFiles(); err != nil {
		return err
	}
	if len(ids) == 0 {
		ids = s.filterEnabledServers(s.cfg.ServerIDs())
		maps.DeleteFunc(s.lock.Servers, func(id string, _ pin.Tools) bool { return s.cfg.Servers[id] == nil })
	}
	if err := s.compareServers(ctx, ids); err != nil {
		return fmt.Errorf("%w\nThe lock file was not modified", err)
	}
	if err := s.printReports(); err != nil {
		return err
	}
	for _, r := range s.reports {
		s.lock.Servers[r.Server] = r.tools
	}
	if err := s.lock.SaveFile(string(s.cfg.Pins.Lock)); err != nil {
		return err
	}
	fmt.Fprintf(s.stderr, "Wrote %s. Review it and commit it.\n", s.cfg.Pins.Lock)
	return nil
}

func (s *toolLockChecker) diffServers(ctx context.Context, ids []string) error {
	if missing, err := s.loadFiles(); err != nil {
		return err
	} else if missing {
		return fmt.Errorf("there is no %s; write it with \"mcp-guardian tools lock\"", s.cfg.Pins.Lock)
	}
	if len(ids) == 0 {
		ids = s.filterEnabledServers(slices.Collect(maps.Keys(s.lock.Servers)))
	}
	if err := s.compareServers(ctx, ids); err != nil {
		return err
	}
	if err := s.printReports(); err != nil || !slices.ContainsFunc(s.reports, func(r toolReport) bool { return len(r.Changes) > 0 }) {
		return err
	}
	return errFinding
}

// compareServers lists the tools of the servers ids concurrently and fills s.reports. It joins the errors of all
// servers.
func (s *toolLockChecker) compareServers(ctx context.Context, ids []string) error {
	if ids = slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) == 0 {
		return errors.New("cannot list tools: no server is enabled")
	}
	for _, id := range ids {
		if _, err := s.cfg.FindServer(id); err != nil {
			return err
		}
	}
	s.reports = make([]toolReport, len(ids))
	failures := make([]error, len(ids))
	var workers errgroup.Group
	workers.SetLimit(maxConcurrentChecks)
	for i, id := range ids {
		workers.Go(func() error {
			tools, err := s.listTools(ctx, s.cfg.Servers[id])
			if s.reports[i] = (toolReport{id, s.lock.Servers[id].ListChanges(tools), tools.FindConcerns(), tools}); err != nil {
				failures[i] = fmt.Errorf("%s: %s", id, visible.EscapeText(err.Error()))
			}
			return nil
		})
	}
	return errors.Join(workers.Wait(), errors.Join(failures...))
}

func (s *toolLockChecker) listTools(ctx context.Context, cfg *config.Server) (pin.Tools, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, commandTimeout, fmt.Errorf("no response within %v", commandTimeout))
	defer cancel()
	caller, err := s.authenticateCaller(ctx, cfg)
	if err != nil {
		return nil, err
	}
	resources := upstream.NewResources(s.cfg.Limits, getVersion(), slog.New(slog.DiscardHandler))
	resources.Redact = func(line string) string { return line } // the log is discarded
	resources.Capabilities = allClientCapabilities
	target, err := connector.New(cfg, resources, nil)
	if err != nil {
		return nil, err
	}
	defer target.Server.Close()
	header, err := target.BuildHeader(ctx, caller)
	if err != nil {
		return nil, fmt.Errorf("%w See \"mcp-guardian tools --help\"", err)
	}
	if cfg.Credential.IsOAuth() {
		token := os.Getenv(serverTokenVariable)
		if token == "" {
			return nil, fmt.Errorf("each user connects their own account on this server; put a token for it in %s", serverTokenVariable)
		}
		credential.SetToken(header, cfg.Credential, token)
	}
	return pin.ListTools(ctx, func(ctx context.Context, method string, params []byte) (*jsonrpc.Message, error) {
		return target.Server.SendInternalRequest(ctx, caller.User, header.Clone(), method, params)
	})
}

// authenticateCaller returns the caller for the server cfg, from tokenVariable and serverTokenVariable.
func (s *toolLockChecker) authenticateCaller(ctx context.Context, cfg *config.Server) (connector.Caller, error) {
	caller := connector.Caller{User: chain.NewAnonymousUser(), Header: http.Header{}}
	if cfg.Credential.IsPerUser() && cfg.Credential.Type == config.UserToken {
		caller.Header.Set(cfg.Credential.FromHeader, os.Getenv(serverTokenVariable))
	}
	token := readEnvironmentToken()
	if token == "" || !cfg.IdentityHeaders && !cfg.Credential.IsPerUser() {
		return caller, nil
	}
	caller.Header.Set("Authorization", "Bearer "+token)
	verifier, err := auth.New(s.cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return caller, err
	}
	defer verifier.Close()
	user, rejection := verifier.VerifyToken(ctx, token, cfg)
	if rejection != nil {
		return caller, fmt.Errorf("%s is not accepted: %s", tokenVariable, rejection.Reason)
	}
	caller.User = user
	return caller, nil
}

func (s *toolLockChecker) printReports() error {
	if s.json {
		return printJSON(s.stdout, s.reports)
	}
	for _, r := range s.reports {
		_, wasLocked := s.lock.Servers[r.Server]
		fmt.Fprintf(s.stdout, "%s: %s, %s\n", r.Server, english.Plural(len(r.tools), "tool", ""), english.Plural(len(r.Changes), "change", ""))
		for _, c := range r.Changes {
			// The diff is omitted for a server that was not locked, as it would repeat every definition.
			if fmt.Fprintf(s.stdout, "  %s: %s\n", c.Kind, visible.EscapeText(c.Tool)); wasLocked && c.Current != nil {
				printToolChange(s.stdout, c)
			}
		}
		for _, c := range r.Concerns {
			fmt.Fprintf(s.stdout, "  WARNING: %s %s: \"%s\"\n", visible.EscapeText(c.Tool), c.Problem, visible.EscapeText(c.Quote))
		}
	}
	return nil
}

func printToolChange(w io.Writer, c pin.ToolChange) {
	text := func(definition []byte) []byte {
		if definition == nil {
			return nil
		}
		return []byte(strings.Join(formatJSONLines(definition), "\n") + "\n")
	}
	_, hunks, _ := strings.Cut(string(diff.Diff("locked", text(c.Locked), "now", text(c.Current))), "+++ now\n")
	for line := range strings.Lines(hunks) {
		fmt.Fprint(w, "    ", line)
	}
}
