package cli

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/dlp"
	"mcp-guardian/internal/keyring"
)

func newRedactCommand(e *commandEnv) *cobra.Command {
	var stream dlp.Stream
	cmd := &cobra.Command{
		Use:   "redact",
		Short: "Redact standard input as the gateway redacts a reply",
		Long: "Copies standard input to standard output with its sensitive values replaced.\n" +
			"With --json it lists the findings instead, one a line and without their values.",
		Example: "  mcp-guardian redact < app.log\n  git diff | mcp-guardian redact --json",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return e.redactInput(stream) },
	}
	cmd.Flags().StringVar(&stream.Server, "server", "", "use the settings of the server with this `id`")
	cmd.Flags().StringVar(&stream.Tool, "tool", "", "use the settings of that server's tool with this `name`")
	return cmd
}

func (e *commandEnv) redactInput(stream dlp.Stream) error {
	cfg, err := e.loadConfigOrDefault()
	switch {
	case err != nil:
		return err
	case stream.Server == "" && stream.Tool != "":
		return errors.New("--tool needs --server")
	case stream.Server != "":
		if _, err := cfg.FindServer(stream.Server); err != nil {
			return err
		}
	}
	keys, err := keyring.Load(cfg)
	if err != nil { // without a stored key, tokens need only be consistent within this run
		keys = keyring.NewEphemeral()
	}
	stage, err := dlp.New(cfg, keys)
	if err != nil {
		return err
	}
	if e.json {
		out := bufio.NewWriter(e.stdout)
		stream.Found = func(f dlp.StreamFinding) error { return printJSON(out, f) }
		return stage.RedactStream(findingsFlusher{out}, e.stdin, stream)
	}
	err = stage.RedactStream(e.stdout, e.stdin, stream)
	if blocked, ok := errors.AsType[*dlp.BlockedError](err); ok {
		fmt.Fprintln(e.stderr, "mcp-guardian:", blocked)
		return errFinding
	}
	return err
}

// A findingsFlusher discards redacted text, and flushes the buffered findings on each write.
type findingsFlusher struct{ findings *bufio.Writer }

func (f findingsFlusher) Write(text []byte) (int, error) { return len(text), f.findings.Flush() }
