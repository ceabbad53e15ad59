package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/source"
	"mcp-guardian/policies"
)

func newPolicyCommand(e *commandEnv) *cobra.Command {
	return newCommandGroup("policy", "Compile, test and try out the policy",
		newPolicyCompileCommand(e), newPolicyTestCommand(e), newPolicyEvalCommand(e), newPolicyReplayCommand(e),
		newPolicySuggestCommand(e), newPolicySchemaCommand(e))
}

// loadPolicy loads the configuration and its policy, and prints the policy's warnings.
func (e *commandEnv) loadPolicy(ctx context.Context) (*config.Config, *policy.Stage, error) {
	cfg, err := e.loadConfig()
	if err != nil {
		return nil, nil, err
	}
	stage, err := policy.Load(ctx, cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range stage.Warnings() {
		fmt.Fprintln(e.stderr, "warning:", warning)
	}
	return cfg, stage, nil
}

func newPolicySchemaCommand(e *commandEnv) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a policy's input",
		Example: "  mcp-guardian policy schema > input.json && opa check --schema input.json policies",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := io.WriteString(e.stdout, policies.InputSchema)
			return err
		},
	}
}

func newPolicyCompileCommand(e *commandEnv) *cobra.Command {
	var outputDirectory string
	cmd := &cobra.Command{
		Use:     "compile --out DIR",
		Short:   "Write the whole policy as Rego and data for stock OPA",
		Example: "  mcp-guardian policy compile --out build\n  opa test build && opa build --bundle build --signing-key private.pem",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, stage, err := e.loadPolicy(cmd.Context())
			if err != nil {
				return err
			}
			files, err := stage.ExportFiles()
			if err == nil {
				err = checkOutputDirectory(outputDirectory, cfg.Policy.Paths)
			}
			if err == nil {
				err = writeCompiledFiles(outputDirectory, files)
			}
			if err != nil {
				return err
			}
			paths := make([]string, len(files))
			for i, file := range files {
				paths[i] = filepath.Join(outputDirectory, file.Name)
			}
			if e.json {
				return printJSON(e.stdout, struct {
					Revision string   `json:"revision"`
					Files    []string `json:"files"`
				}{stage.Revision(), paths})
			}
			fmt.Fprintln(e.stdout, strings.Join(paths, "\n"))
			fmt.Fprintln(e.stderr, "Compiled revision", stage.Revision())
			return nil
		},
	}
	cmd.Flags().StringVarP(&outputDirectory, "out", "o", "", "the `directory` to write to")
	_ = cmd.MarkFlagRequired("out") // fails only for an undefined flag
	return cmd
}

func checkOutputDirectory(outputDirectory string, paths []config.Path) error {
	dir, err := filepath.Abs(outputDirectory)
	for _, path := range paths {
		if relativePath, _ := filepath.Rel(string(path), dir); filepath.IsLocal(relativePath) {
			return fmt.Errorf("%s is inside policy.paths, so the policy would load its own output; choose another directory", outputDirectory)
		}
	}
	return err
}

// compileManifestFile lists the files that compile wrote. The next compile replaces only those.
const compileManifestFile = ".compiled"

func writeCompiledFiles(dir string, files []source.File) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	list, _ := root.ReadFile(compileManifestFile) // absent before the first compile
	previousNames := strings.FieldsFunc(string(list), func(r rune) bool { return r == '\n' || r == '\r' })
	var names []string
	for _, file := range files {
		if _, err := root.Lstat(file.Name); err == nil && !slices.Contains(previousNames, file.Name) {
			return fmt.Errorf("%s exists and is not from an earlier compile; choose an empty directory", filepath.Join(dir, file.Name))
		}
		names = append(names, file.Name)
	}
	for _, name := range previousNames {
		if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, file := range slices.Insert(files, 0, source.File{Name: compileManifestFile, Text: strings.Join(names, "\n") + "\n"}) {
		if err := errors.Join(root.MkdirAll(filepath.Dir(file.Name), 0o755), root.WriteFile(file.Name, []byte(file.Text), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
