package cli

import (
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/console"
)

func newStateCommand(e *commandEnv) *cobra.Command {
	api := &adminClient{commandEnv: e}
	reset := &cobra.Command{
		Use:   "reset",
		Short: "Accept a loss of labels or rate limit counters, and admit the calls that depend on them",
		Long: "Accept a loss of labels or rate limit counters, through the admin listener of a running gateway.\n" +
			"Lost labels then count as absent, and lost counters as unused. State that was not lost is kept.",
		Args: cobra.NoArgs,
	}
	reset.RunE = func(cmd *cobra.Command, _ []string) error {
		var result console.StateReset
		switch err := api.sendRequest(cmd.Context(), http.MethodPost, "/api/state/reset", nil, &result); {
		case err != nil:
			return err
		case e.json:
			return printJSON(e.stdout, result)
		case result == console.StateReset{}:
			fmt.Fprintln(e.stdout, "There is no loss to reset.")
		default:
			fmt.Fprintln(e.stdout, "The loss is reset. Lost labels count as absent, and lost rate limit counters as unused.")
		}
		return nil
	}
	cmd := newCommandGroup("state", "Manage the stored labels and rate limit counters", reset)
	api.addFlags(cmd)
	return cmd
}
