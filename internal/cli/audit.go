package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit/export/elastic"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/keyring"
	"mcp-guardian/internal/seal"
)

func newAuditCommand(e *commandEnv) *cobra.Command {
	return newCommandGroup("audit", "Read and verify the audit log",
		newAuditTailCommand(e), newAuditSearchCommand(e), newAuditShowCommand(e), newAuditReportCommand(e),
		newAuditExportCommand(e), newAuditVerifyCommand(e), newAuditBackupCommand(e), newAuditTemplateCommand(e))
}

// resolveAuditPaths returns the paths on the command line, or else the configured data-dir.
func (e *commandEnv) resolveAuditPaths(args []string) ([]string, error) {
	if len(args) > 0 {
		return args, nil
	}
	cfg, err := e.loadConfigOrDefault()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(string(cfg.DataDir)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no audit log in %s; name the gateway's configuration with --config, or its data-dir as an argument", cfg.DataDir)
	}
	return []string{string(cfg.DataDir)}, nil
}

func newAuditTailCommand(e *commandEnv) *cobra.Command {
	cmd := &cobra.Command{
		Use: "tail [DATA-DIR]", Short: "Show the newest records", Args: cobra.MaximumNArgs(1),
		Example: "  mcp-guardian audit tail -f --outcome denied",
	}
	flags := addAuditQueryFlags(cmd).addCSVFlag(cmd)
	count := cmd.Flags().Uint32P("lines", "n", 20, "show this `many` records")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on showing records as they are written")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths, filter, err := flags.resolveQuery(e, args)
		if err != nil {
			return err
		}
		p := flags.newPrinter(e, e.stdout)
		records, last, err := query.ReadTail(cmd.Context(), paths[0], int(*count), filter)
		if err != nil {
			return err
		}
		for _, r := range records {
			p.print(r)
		}
		if err := p.out.Flush(); err != nil || !*follow {
			return err
		}
		for r, err := range query.FollowLog(cmd.Context(), paths[0], last, filter) {
			if err == nil {
				p.print(r)
				err = p.out.Flush()
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func newAuditVerifyCommand(e *commandEnv) *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify [DATA-DIR | EXTRACT | FILE...]", Short: "Find the first record that was edited, removed or reordered",
		Long: "Find the first record that was edited, removed or reordered, and exit with 1 if there is one.\n" +
			"It trusts the configured keys, or if there are none the key in the data-dir.",
	}
	from := cmd.Flags().Uint64("from", 0, "start at the record with this `seq`, to look past a known break")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		paths, err := e.resolveAuditPaths(args)
		if err != nil {
			return err
		}
		return e.verifyAuditLog(paths, *from)
	}
	return cmd
}

// verifyAuditLog prints the result of verifying paths from seq from, and returns errFinding for a break.
func (e *commandEnv) verifyAuditLog(paths []string, from uint64) error {
	keys, err := e.loadAuditKeys(paths[0])
	if err != nil {
		return err
	}
	progress := e.newProgressLine("Verifying")
	result, err := query.VerifyWithProgress(keys, from, progress.updateProgress, paths...)
	progress.eraseLine()
	if err != nil {
		return err
	}
	return e.reportVerifyResult(result)
}

// reportVerifyResult prints result, and returns errFinding for a break.
func (e *commandEnv) reportVerifyResult(result *query.VerifyResult) (err error) {
	switch {
	case e.json:
		err = printEscapedJSON(e.stdout, result)
	case result.Extract != nil:
		printExtractSummary(e.stdout, result)
	default:
		printVerifyResult(e.stdout, result)
	}
	if err == nil && result.Break != nil {
		return errFinding
	}
	return err
}

// loadAuditKeys returns the configured keys, or else the one in the data-dir. It
// never returns both, because anyone with write access to the log can replace the key file.
func (e *commandEnv) loadAuditKeys(path string) (seal.Keys, error) {
	keys, trustedCount, err := e.loadKeyring(path)
	return keys[:trustedCount], err
}

// loadKeyring returns all keys of the log at path, of which the first trustedCount may verify it.
func (e *commandEnv) loadKeyring(path string) (keys seal.Keys, trustedCount int, err error) {
	cfg, err := e.loadConfigOrDefault()
	if err != nil {
		return nil, 0, err
	}
	if _, err := os.Stat(filepath.Join(path, config.KeyFile)); err == nil {
		cfg.DataDir = config.Path(path)
	}
	keys, err = keyring.Load(cfg)
	if err != nil {
		return nil, 0, fmt.Errorf("this command needs the log's key; name the gateway's configuration with --config: %w", err)
	}
	return keys, max(len(cfg.Keys), 1), nil
}

func newAuditTemplateCommand(e *commandEnv) *cobra.Command {
	return &cobra.Command{
		Use: "template", Short: "Print the Elasticsearch index template, for an administrator to install", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cfg, err := e.loadConfig()
			if err != nil {
				return err
			}
			if cfg.Audit.Elasticsearch == nil {
				return cfg.Audit.Errorf("audit.elasticsearch is not set, so there is no data stream to write a template for")
			}
			_, err = e.stdout.Write(elastic.BuildTemplate(cfg.Audit.Elasticsearch.DataStream))
			return err
		},
	}
}
