package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"mcp-guardian/internal/console"
	"mcp-guardian/internal/visible"
)

func newGrantsCommand(e *commandEnv) *cobra.Command {
	api := &adminClient{commandEnv: e}
	cmd := newCommandGroup("grants", "See and revoke users' accounts on OAuth servers, and their sign-ins",
		newGrantsListCommand(api), newGrantsRevokeCommand(api))
	api.addFlags(cmd)
	return cmd
}

func addGrantFilterFlags(cmd *cobra.Command) *console.GrantFilter {
	filter := new(console.GrantFilter)
	cmd.Flags().StringVar(&filter.User, "user", "", "the user's `id`, or ISSUER#SUBJECT")
	cmd.Flags().StringVar(&filter.Server, "server", "", "only the grant for this `server`, and no sign-ins")
	return filter
}

func newGrantsListCommand(api *adminClient) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show the grants and sign-ins of a running gateway", Args: cobra.NoArgs}
	filter := addGrantFilterFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var list console.GrantList
		query := url.Values{"user": {filter.User}, "server": {filter.Server}}
		switch err := api.sendRequest(cmd.Context(), http.MethodGet, "/api/grants?"+query.Encode(), nil, &list); {
		case err != nil:
			return err
		case api.json:
			return printJSON(api.stdout, list)
		case len(list.Grants)+len(list.SignIns)+len(list.Sessions) == 0:
			fmt.Fprintln(api.stderr, "No grant or sign-in matches.")
			return nil
		}
		table := tabwriter.NewWriter(api.stdout, 0, 0, 2, ' ', 0)
		printRow := func(user, target, state string, since time.Time, detail string) {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", escapeCell(user), target, state, since.Local().Format(time.DateTime), escapeCell(detail))
		}
		fmt.Fprintln(table, "USER\tSERVER\tSTATE\tSINCE\tSCOPES OR CLIENT")
		for _, g := range list.Grants {
			printRow(g.UserID, g.ServerID, string(g.State), g.ConnectedAt, strings.Join(g.Scopes, " "))
		}
		for _, s := range list.SignIns {
			printRow(s.UserID, "(gateway)", "signed-in", s.CreatedAt, s.ClientID)
		}
		for _, s := range list.Sessions {
			printRow(s.UserID, "(browser)", "signed-in", s.CreatedAt, "")
		}
		return table.Flush()
	}
	return cmd
}

// escapeCell returns text without control characters, so that it stays within one cell of a table.
func escapeCell(text string) string {
	return strings.NewReplacer("\t", `\t`, "\n", `\n`).Replace(visible.EscapeText(text))
}

func newGrantsRevokeCommand(api *adminClient) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke --user ID",
		Short: "End a user's grants, browser sessions and sign-ins at the gateway's authorization server",
		Long: "End a user's grants, browser sessions and sign-ins at the gateway's authorization server, through a running gateway.\n" +
			"Disable the user at your identity provider first, or they can sign in and connect again.",
		Args: cobra.NoArgs,
	}
	filter := addGrantFilterFlags(cmd)
	_ = cmd.MarkFlagRequired("user") // fails only for an undefined flag
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		body, _ := json.Marshal(filter) // strings always encode
		var list console.GrantList
		if err := api.sendRequest(cmd.Context(), http.MethodPost, "/api/grants/revoke", body, &list); err != nil {
			return err
		} else if api.json {
			return printJSON(api.stdout, list)
		}
		fmt.Fprintf(api.stdout, "Revoked %s, %s and %s.\n", english.Plural(len(list.Grants), "grant", ""),
			english.Plural(len(list.SignIns), "sign-in", ""), english.Plural(len(list.Sessions), "browser session", ""))
		for _, g := range list.Grants {
			if g.RevocationError != "" {
				fmt.Fprintf(api.stdout, "%s: the gateway deleted its tokens, but the provider did not revoke them: %s\n",
					g.ServerID, visible.EscapeText(g.RevocationError))
			}
		}
		return nil
	}
	return cmd
}
