// Package cli holds the commands of mcp-guardian and their output.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
)

// errFinding is returned by a command that ran and reported a negative result, such as a failed test or a broken
// hash chain. Its exit code is 1; that of any other error is 2.
var errFinding = errors.New("finding")

// commandEnv holds the standard streams and global flags of a command.
type commandEnv struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	configFile     string // as named by --config, or ""
	json           bool
}

// Run runs one command line and returns the exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	e := &commandEnv{stdin: stdin, stdout: stdout, stderr: stderr}
	root := &cobra.Command{
		Use:           "mcp-guardian",
		Short:         "A security gateway for the Model Context Protocol",
		Version:       getBuildInfo().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVarP(&e.configFile, "config", "c", "", "the configuration `file` (default "+config.DefaultFile+")")
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml") // fails only for an undefined flag
	root.PersistentFlags().BoolVar(&e.json, "json", false, "write results as JSON")
	root.AddCommand(newServeCommand(e), newInitCommand(e), newCheckCommand(e), newPolicyCommand(e), newRedactCommand(e), newAuditCommand(e),
		newToolsCommand(e), newApprovalsCommand(e), newGrantsCommand(e), newStateCommand(e), newSchemaCommand(e), newVersionCommand(e))
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetVersionTemplate("{{.Version}}\n")
	root.InitDefaultCompletionCmd()
	e.configureUsage(root)
	simplifyBoolFlagUsage(root)

	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errFinding):
		return 1
	default:
		fmt.Fprintln(stderr, "mcp-guardian:", err)
		return 2
	}
}

// loadConfig loads the configuration file.
func (e *commandEnv) loadConfig() (*config.Config, error) {
	if e.configFile != "" {
		return config.Load(e.configFile)
	}
	cfg, err := config.Load(config.DefaultFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoConfig
	}
	return cfg, err
}

var errNoConfig = errors.New("there is no " + config.DefaultFile + " here; name a file with --config, or write one with \"mcp-guardian init\"")

// loadConfigOrDefault is loadConfig, but returns the defaults if --config is unset and the default file is absent.
func (e *commandEnv) loadConfigOrDefault() (*config.Config, error) {
	cfg, err := e.loadConfig()
	if errors.Is(err, errNoConfig) {
		return config.Parse(config.DefaultFile, []byte("guardian: {}"))
	}
	return cfg, err
}

// printJSON writes one result as a line of JSON.
func printJSON[T any](w io.Writer, result T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
