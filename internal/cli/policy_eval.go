package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/protocol/rawjson"
)

func newPolicyEvalCommand(e *commandEnv) *cobra.Command {
	var c policyCase
	cmd := &cobra.Command{
		Use:   "eval [FILE]",
		Short: "Show one request's input, its decision and the deciding rule",
		Long:  "Decides one request, given by flags or as a JSON-RPC message in FILE (- for standard input). No server is called.",
		Example: `  mcp-guardian policy eval --server db-tools --tool query_db --arguments '{"sql":"DROP TABLE users"}' --role analyst` + "\n" +
			"  mcp-guardian policy eval --server db-tools --user alice request.json",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			message, err := e.readEvalMessage(&c, args)
			if err != nil {
				return err
			}
			r, err := e.loadPolicyEvaluator(cmd.Context())
			if err != nil {
				return err
			}
			explanation, err := r.ExplainMessage(cmd.Context(), &c.Request, message)
			if err != nil {
				return err
			}
			if e.json {
				return printJSON(e.stdout, explanation)
			}
			return printExplanation(e.stdout, explanation)
		},
	}
	flags := cmd.Flags()
	jsonFlag := func(target *json.RawMessage, name, usage string) {
		flags.Func(name, usage, func(text string) error {
			*target = []byte(text)
			_, err := rawjson.Parse(*target, rawjson.Limits{})
			return err
		})
	}
	flags.StringVar(&c.Server, "server", "", "the server's `id`, if there are several")
	flags.StringVar(&c.Tool, "tool", "", "the `name` of the tool to call")
	jsonFlag(&c.Arguments, "arguments", "the tool's arguments, as `JSON`")
	flags.StringVar(&c.Method, "method", "", "the `name` of a method other than tools/call")
	jsonFlag(&c.Params, "params", "the method's params, as `JSON`")
	flags.StringVar(&c.User.ID, "user", "", "the user's `id` (default anonymous)")
	flags.StringSliceVar(&c.User.Roles, "role", nil, "the user's `roles`")
	flags.StringSliceVar(&c.User.Scopes, "scope", nil, "the token's `scopes`")
	jsonFlag(&c.User.Claims, "claims", "the token's claims, as `JSON`")
	flags.StringVar(&c.Client, "client", "", "the OAuth client's `id`")
	jsonFlag(&c.Response, "response", "the facts of the server's response, as `JSON` with bytes, is_error and findings")
	flags.StringSliceVar(&c.Labels, "label", nil, "the `labels` of what the user has recently read")
	flags.Func("pin", "the tool's `state` in the lock file: locked, changed, new or unverified", func(text string) error {
		if c.Pin = config.PinState(strings.ToLower(text)); !slices.Contains(c.Pin.Choices(), string(c.Pin)) {
			return errors.New(config.SuggestName(text, c.Pin.Choices()))
		}
		return nil
	})
	flags.TimeVar(&c.Time, "time", time.Time{}, []string{time.RFC3339}, "the `time` of the request, as in 2027-01-04T09:30:00Z (default now)")
	return cmd
}

func (e *commandEnv) readEvalMessage(c *policyCase, args []string) (message []byte, err error) {
	switch {
	case len(args) == 0:
		return c.BuildMessage()
	case c.Tool != "" || c.Method != "" || c.Arguments != nil || c.Params != nil:
		return nil, errors.New("give the request either in a file or by flags")
	case args[0] == "-":
		message, err = io.ReadAll(e.stdin)
	default:
		message, err = os.ReadFile(args[0])
	}
	return bytes.TrimPrefix(message, []byte("\uFEFF")), err
}

func printExplanation(w io.Writer, explanation *policy.Explanation) error {
	var text bytes.Buffer
	if explanation.Input != nil {
		text.WriteString("input: ")
		if err := json.Indent(&text, explanation.Input, "", "  "); err != nil {
			return err
		}
		text.WriteString("\n")
	}
	printRuleResults(&text, explanation.Rules)
	fmt.Fprintf(&text, "decision: %s\nrule: %s\n", explanation.Action, formatRuleLocation(explanation))
	if explanation.Message != "" {
		fmt.Fprintln(&text, "message:", explanation.Message)
	}
	if explanation.WouldDeny != nil {
		fmt.Fprintln(&text, "would deny:", strings.Join(explanation.WouldDeny, ", "))
	}
	if explanation.Rewrites != nil {
		fmt.Fprintln(&text, "rewritten by:", strings.Join(explanation.Rewrites, ", "))
		fmt.Fprintf(&text, "rewritten arguments: %s\n", explanation.RewrittenArguments)
	}
	if explanation.Notice != "" {
		fmt.Fprintln(&text, "notice:", explanation.Notice)
	}
	if explanation.WouldRewrite != nil {
		fmt.Fprintln(&text, "would rewrite:", strings.Join(explanation.WouldRewrite, ", "))
	}
	for _, l := range explanation.Limits {
		fmt.Fprintf(&text, "limit: %s, %d in %s by %v\n", l.Rule, l.Calls, config.FormatDuration(l.Period()), l.By)
	}
	if explanation.Failure != nil {
		fmt.Fprintln(&text, "failure:", explanation.Failure)
	}
	fmt.Fprintln(&text, "revision:", explanation.Revision)
	_, err := text.WriteTo(w)
	return err
}

func printRuleResults(text *bytes.Buffer, results []policy.RuleResult) {
	if results != nil {
		text.WriteString("rules:\n")
	}
	for _, result := range results {
		outcome := "matches"
		if result.Condition != "" {
			outcome = "fails on " + result.Condition + ": " + result.Reason
		}
		fmt.Fprintf(text, "  %s (%s) %s\n", result.Rule, result.Action, outcome)
	}
}

func formatRuleLocation(explanation *policy.Explanation) string {
	if explanation.File == "" {
		return explanation.Rule
	}
	return fmt.Sprintf("%s (%s:%d)", explanation.Rule, explanation.File, explanation.Line)
}
