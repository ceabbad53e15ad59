package cli

import (
	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
)

func newSchemaCommand(e *commandEnv) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of the configuration file, for editors",
		Example: "  mcp-guardian schema > guardian.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			text, err := config.GenerateSchema()
			if err == nil {
				_, err = e.stdout.Write(text)
			}
			return err
		},
	}
}
