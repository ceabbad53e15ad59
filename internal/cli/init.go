package cli

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
)

//go:embed all:scaffold
var scaffold embed.FS

func newInitCommand(e *commandEnv) *cobra.Command {
	var serverListFile string
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a configuration, a policy directory with tests, and a CI workflow",
		Long: "Writes " + config.DefaultFile + ", policies/ and .github/workflows/policy.yml. It never replaces a file.\n" +
			"With --from, the servers are those of a client's list, and its secrets become environment variables.",
		Example: "  mcp-guardian init\n  mcp-guardian init --from .vscode/mcp.json guardian",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			configFile := filepath.Join(append(args, config.DefaultFile)...)
			if e.configFile != "" && len(args) > 0 {
				return errors.New("give either a directory or --config")
			} else if e.configFile != "" {
				configFile = e.configFile
			}
			files, err := readScaffold(configFile)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("from") {
				return e.initFromServerList(serverListFile, configFile, files)
			}
			if err := createFiles(files); err != nil {
				return err
			}
			paths := slices.Sorted(maps.Keys(files))
			if e.json {
				return printJSON(e.stdout, map[string][]string{"files": paths})
			}
			fmt.Fprintln(e.stdout, strings.Join(paths, "\n"))
			fmt.Fprintf(e.stderr, "\nPut your servers into %s, then:\n%s", configFile, formatNextCommands(configFile))
			return nil
		},
	}
	cmd.Flags().StringVar(&serverListFile, "from", "", "take the servers from this Claude, Cursor or VS Code `file`")
	return cmd
}

func formatNextCommands(configFile string) string {
	flag := ""
	if configFile != config.DefaultFile {
		flag = " --config " + configFile
	}
	return fmt.Sprintf("  mcp-guardian check%s\n  mcp-guardian policy test%[1]s\n  mcp-guardian serve%[1]s\n", flag)
}

// readScaffold returns the text of each scaffold file by its path next to configFile. It returns an error if one of
// the paths exists.
func readScaffold(configFile string) (map[string]string, error) {
	files := map[string]string{}
	rename := strings.NewReplacer(config.DefaultFile, filepath.Base(configFile))
	return files, fs.WalkDir(scaffold, "scaffold", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(filepath.Dir(configFile), rename.Replace(strings.TrimPrefix(name, "scaffold/")))
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists, so nothing was written; name an empty directory, as in \"mcp-guardian init guardian\"", path)
		}
		text, err := scaffold.ReadFile(name)
		files[path] = rename.Replace(string(text))
		return err
	})
}

func createFiles(textByPath map[string]string) error {
	for path, text := range textByPath {
		if err := createFile(path, text, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// createFile creates path and its parent directories. It returns an error if path exists.
func createFile(path, text string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
