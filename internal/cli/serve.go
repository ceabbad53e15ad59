package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"mcp-guardian/internal/app"
	"mcp-guardian/internal/config"
)

// serveFlags configure a single upstream server without a configuration file.
type serveFlags struct {
	url, name, listen, admin, dataDir string
	command                           []string
}

func newServeCommand(e *commandEnv) *cobra.Command {
	var options serveFlags
	cmd := &cobra.Command{
		Use:   "serve [--upstream URL | -- COMMAND...]",
		Short: "Run the gateway",
		Long: "Runs the gateway until SIGTERM or Ctrl-C, and reloads when its files change or on SIGHUP.\n" +
			"With --upstream or a command it needs no file, and guards that one server with the starter rules.",
		Example: "  mcp-guardian serve --config guardian.yaml\n" +
			"  mcp-guardian serve --upstream http://localhost:3001\n" +
			"  mcp-guardian serve -- npx -y @modelcontextprotocol/server-filesystem /srv/docs",
		RunE: func(cmd *cobra.Command, args []string) error {
			options.command = args
			load, err := e.selectConfigLoader(cmd, &options)
			if err != nil {
				return err
			}
			return e.runGateway(cmd.Context(), load)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // a command without "--" then gets that error, not an unknown-flag error
	flags.StringVar(&options.url, "upstream", "", "guard the server at this `URL`")
	flags.StringVar(&options.name, "name", "default", "without a file: the server's `id` in its URL")
	flags.StringVar(&options.listen, "listen", "", "without a file: the `address` for clients (default 127.0.0.1:8080)")
	flags.StringVar(&options.admin, "admin-listen", "", "without a file: the `address` of the console (default 127.0.0.1:8081)")
	flags.StringVar(&options.dataDir, "data-dir", "", "without a file: the `directory` for the audit log and the keys")
	return cmd
}

// selectConfigLoader validates the flags, and returns the function that loads the configuration from the file or
// from flags.
func (e *commandEnv) selectConfigLoader(cmd *cobra.Command, options *serveFlags) (func() (*config.Config, error), error) {
	switch hasCommand := len(options.command) > 0; {
	case hasCommand && cmd.ArgsLenAtDash() != 0:
		return nil, fmt.Errorf("unexpected argument %q; a server's command goes after \"--\", and a file after --config", options.command[0])
	case hasCommand && options.url != "", (hasCommand || options.url != "") && e.configFile != "":
		return nil, errors.New("give one of --config, --upstream and a command")
	case hasCommand:
		_, err := exec.LookPath(options.command[0]) // it would otherwise fail only at the first call
		return options.loadConfig, err
	case options.url != "":
		return options.loadConfig, nil
	}
	for _, flag := range []string{"name", "listen", "admin-listen", "data-dir"} {
		if cmd.Flags().Changed(flag) {
			return nil, fmt.Errorf("--%s goes with --upstream or a command; with a file, set it there", flag)
		}
	}
	isFirstLoad := true // a reload does not apply listen or data-dir
	return func() (*config.Config, error) {
		cfg, err := e.loadConfig()
		if err == nil && isFirstLoad {
			isFirstLoad = false
			err = checkDefaultDataDir(cfg)
		}
		return cfg, err
	}, nil
}

func (e *commandEnv) runGateway(ctx context.Context, load func() (*config.Config, error)) error {
	log := slog.New(slog.NewTextHandler(e.stderr, nil))
	if e.json {
		log = slog.New(slog.NewJSONHandler(e.stderr, nil))
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)

	startedInTerminal := e.isInTerminal()
	running, err := app.Start(ctx, app.Options{Load: load, Version: getVersion(), Stdout: e.stdout, Log: log})
	if err != nil {
		return err
	}
	cfg, _ := running.ActiveConfig()
	if err := recordConfigPath(cfg); err != nil {
		log.Warn("cannot record the configuration's path in data-dir", "error", err)
	}
	log.Info("ready", "url", running.URL, "admin", running.AdminURL, "version", getVersion())
	if !e.json {
		e.printBanner(running)
	}
	var listenerErr error
	for stopping := false; !stopping; {
		select {
		case listenerErr = <-running.ListenerErrors():
			log.Error("a listener has stopped", "error", listenerErr)
			stopping = true
		case received := <-signals:
			// Closing the terminal also sends SIGHUP. The gateway then stops, so that no orphan process holds its
			// ports.
			stopping = received != syscall.SIGHUP || e.isInTerminal() != startedInTerminal
			if !stopping {
				_ = running.Reload(ctx, "signal") // Reload logs and audits its error
			}
		}
	}
	log.Info("shutting down; calls in flight may finish")
	drainContext, stop := signal.NotifyContext(ctx, os.Interrupt) // a second Ctrl-C cancels the drain
	defer stop()
	return errors.Join(listenerErr, running.Stop(drainContext))
}

// isInTerminal reports whether standard error is a terminal that is still open.
func (e *commandEnv) isInTerminal() bool { return isTerminal(e.stderr) }

func isTerminal(w io.Writer) bool {
	out, ok := w.(*os.File)
	return ok && (isatty.IsTerminal(out.Fd()) || isatty.IsCygwinTerminal(out.Fd()))
}
