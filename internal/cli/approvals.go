package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/control/approval"
	"mcp-guardian/internal/visible"
)

func newApprovalsCommand(e *commandEnv) *cobra.Command {
	api := &adminClient{commandEnv: e}
	cmd := newCommandGroup("approvals", "See and decide the calls that wait for approval", newApprovalsListCommand(api),
		newApprovalsDecideCommand(api, "approve", "Let a call run, once"),
		newApprovalsDecideCommand(api, "deny", "Refuse a call, or withdraw an approval that has not been used"))
	cmd.Long = "See and decide the calls that wait for approval, through the admin listener of a running gateway.\n" +
		"The credential is the access token in " + tokenVariable + ", or else the admin token in the configured data-dir."
	api.addFlags(cmd)
	return cmd
}

func newApprovalsListCommand(api *adminClient) *cobra.Command {
	cmd := &cobra.Command{Use: "list [ID]", Short: "Show the pending requests with their whole arguments", Args: cobra.MaximumNArgs(1)}
	all := cmd.Flags().Bool("all", false, "also show those that are denied, or approved and not yet used")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		views := make([]approval.RequestView, len(args))
		if len(args) == 1 {
			err = api.sendRequest(cmd.Context(), http.MethodGet, "/api/approvals/"+url.PathEscape(args[0]), nil, &views[0])
		} else {
			err = api.sendRequest(cmd.Context(), http.MethodGet, "/api/approvals", nil, &views)
			views = slices.DeleteFunc(views, func(v approval.RequestView) bool { return !*all && v.Status != approval.Pending })
		}
		switch {
		case err != nil:
			return err
		case api.json:
			return printJSON(api.stdout, views)
		case len(views) == 0:
			fmt.Fprintln(api.stderr, "No call waits for approval.")
		}
		for i := range views {
			printApproval(api.stdout, &views[i])
		}
		return nil
	}
	return cmd
}

func newApprovalsDecideCommand(api *adminClient, action, short string) *cobra.Command {
	cmd := &cobra.Command{Use: action + " ID", Short: short, Args: cobra.ExactArgs(1)}
	comment := cmd.Flags().StringP("comment", "m", "", "a `text` for the audit log, which a denied caller also gets")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		body, _ := json.Marshal(map[string]string{"comment": *comment}) // strings always encode
		var view approval.RequestView
		if err := api.sendRequest(cmd.Context(), http.MethodPost, "/api/approvals/"+url.PathEscape(args[0])+"/"+action, body, &view); err != nil {
			return err
		} else if api.json {
			return printJSON(api.stdout, view)
		}
		printApproval(api.stdout, &view)
		return nil
	}
	return cmd
}

// printApproval prints a request, with control characters in caller-supplied values escaped.
func printApproval(w io.Writer, v *approval.RequestView) {
	status := string(v.Status)
	if v.DecidedBy != "" {
		status += " by " + visible.EscapeText(v.DecidedBy)
	}
	fmt.Fprintf(w, "%s  %s, expires in %v\n", visible.EscapeText(v.ID), status, time.Until(v.Expires).Round(time.Second))
	for _, row := range [][2]string{
		{"user", v.UserID},
		{"call", cmp.Or(v.Tool, v.Method) + " on " + v.Server},
		{"rule", v.Rule + ": " + v.Reason},
		{"has read", strings.Join(v.Labels, ", ")},
		{"comment", v.Comment},
	} {
		if row[1] != "" {
			fmt.Fprintf(w, "  %-9s %s\n", row[0], visible.EscapeText(row[1]))
		}
	}
	for _, line := range formatJSONLines(v.Params) {
		fmt.Fprintln(w, " ", line)
	}
	fmt.Fprintln(w)
}

// formatJSONLines returns raw as indented lines, with invisible characters escaped.
func formatJSONLines(raw []byte) []string {
	text := jsontext.Value(bytes.Clone(raw))
	_ = text.Format(jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) // malformed JSON is printed unformatted
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		lines[i] = visible.EscapeText(line)
	}
	return lines
}
