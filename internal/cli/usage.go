package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
)

// newCommandGroup returns a command that only groups subcommands.
func newCommandGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}

// configureUsage registers server id completion and the unknown-subcommand error on cmd and its descendants.
func (e *commandEnv) configureUsage(cmd *cobra.Command) {
	if cmd.HasParent() && cmd.HasSubCommands() {
		cmd.Args, cmd.RunE = cobra.ArbitraryArgs, handleMissingSubcommand
	}
	if cmd.Flags().Lookup("server") != nil {
		_ = cmd.RegisterFlagCompletionFunc("server", e.completeServer) // fails only for an undefined flag
	}
	if strings.Contains(cmd.Use, "SERVER") {
		cmd.ValidArgsFunction = e.completeServer
	}
	for _, sub := range cmd.Commands() {
		e.configureUsage(sub)
	}
}

// handleMissingSubcommand prints help, or returns an error for an unknown subcommand, for which Cobra would exit
// with 0.
func handleMissingSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return fmt.Errorf("%s has no command %q; %s", cmd.Name(), args[0], config.SuggestName(args[0], names))
}

func (e *commandEnv) completeServer(*cobra.Command, []string, string) (ids []string, _ cobra.ShellCompDirective) {
	if cfg, err := e.loadConfig(); err == nil {
		ids = cfg.ServerIDs()
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// simplifyBoolFlagUsage removes from the help text the "[=true|false]" that pflag appends to boolean flags.
func simplifyBoolFlagUsage(root *cobra.Command) {
	const boolSuffix = "[=true|false]"
	cobra.AddTemplateFunc("plain", strings.NewReplacer(boolSuffix, strings.Repeat(" ", len(boolSuffix))).Replace)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", ".FlagUsages | plain"))
}
