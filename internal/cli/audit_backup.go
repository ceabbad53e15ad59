package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit/store"
)

func newAuditBackupCommand(e *commandEnv) *cobra.Command {
	return &cobra.Command{
		Use: "backup DESTINATION", Short: "Copy the data-dir to a new directory, and verify the copy", Args: cobra.ExactArgs(1),
		Long: "Copy the configured data-dir, including its key and admin token, to a new directory and verify the copy's\n" +
			"audit log. The gateway may be running. If verification fails, the copy is kept and the exit code is 1.",
		Example: "  mcp-guardian audit backup /backup/guardian-2027-01-02",
		RunE: func(_ *cobra.Command, args []string) error {
			paths, err := e.resolveAuditPaths(nil)
			if err != nil {
				return err
			}
			if err := store.BackUpDataDir(paths[0], args[0]); err != nil {
				return err
			}
			fmt.Fprintf(e.stderr, "Copied %s to %s.\n", paths[0], args[0])
			return e.verifyAuditLog(args, 0)
		},
	}
}
