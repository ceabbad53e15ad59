package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"mcp-guardian/internal/clientconfig"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp"
	"mcp-guardian/internal/keyring"
	"mcp-guardian/internal/visible"
)

// An initReport is the result of init --from.
type initReport struct {
	Files       []string                `json:"files"`
	Servers     []string                `json:"servers"`
	Variables   []clientconfig.Variable `json:"variables,omitempty"`
	Warnings    []string                `json:"warnings,omitempty"`
	ClientEntry json.RawMessage         `json:"clientEntry"`
}

var (
	scaffoldServers  = regexp.MustCompile(`(?m)(^    .*\n)+`) // its first match is the value of guardian.servers
	scaffoldServerID = regexp.MustCompile(`(?m)"db-tools"|\b(db-tools|file-tools|github)$`)
)

// initFromServerList writes the scaffold files with the servers of a client's list in place of the sample servers.
func (e *commandEnv) initFromServerList(listFile, configFile string, files map[string]string) error {
	conversion, err := convertServerList(listFile, configFile)
	if err != nil {
		return err
	}
	report := initReport{Files: slices.Sorted(maps.Keys(files)), ClientEntry: conversion.ClientEntry()}
	configFile = filepath.Clean(configFile)
	template := files[configFile]
	delete(files, configFile)
	if err := os.MkdirAll(filepath.Join(filepath.Dir(configFile), "policies"), 0o755); err != nil {
		return err
	}
	conversion.DisableRejectedServers()
	report.Servers, report.Variables = conversion.ListServerIDs(), conversion.ListVariables()
	report.Warnings = conversion.Warnings

	// The sample rule and the test cases must name a configured server.
	for path, text := range files {
		files[path] = scaffoldServerID.ReplaceAllLiteralString(text, `"`+conversion.GetSampleServerID()+`"`)
	}
	servers, err := conversion.FormatServers("    ")
	if err != nil {
		return err
	}
	files[configFile] = strings.Replace(template, scaffoldServers.FindString(template), servers, 1)
	if err := createFiles(files); err != nil {
		return err
	}
	if e.json {
		return printJSON(e.stdout, report)
	}
	return e.printInitReport(report, listFile, configFile)
}

func convertServerList(listFile, configFile string) (*clientconfig.Conversion, error) {
	defaults, err := config.Parse(configFile, []byte("guardian: {}"))
	if err != nil {
		return nil, err
	}
	redactor, err := dlp.New(defaults, keyring.NewEphemeral())
	if err != nil {
		return nil, err
	}
	return clientconfig.Convert(listFile, clientconfig.Options{
		ConfigFile:   configFile,
		EndpointURL:  "http://" + defaults.Listen + "/mcp",
		DetectSecret: func(text string) bool { return redactor.RedactSecrets(text) != text },
	})
}

// printInitReport prints the client entry to standard output, and the rest to standard error.
func (e *commandEnv) printInitReport(report initReport, listFile, configFile string) error {
	fmt.Fprintf(e.stderr, "Wrote %s and a policy with tests. Enabled servers: %s\n",
		configFile, cmp.Or(strings.Join(report.Servers, ", "), "none"))
	for _, warning := range report.Warnings {
		fmt.Fprintln(e.stderr, "warning:", visible.EscapeText(warning))
	}
	if len(report.Variables) > 0 {
		fmt.Fprintf(e.stderr, "\nSet these environment variables. No value was copied from %s.\n", listFile)
		table := tabwriter.NewWriter(e.stderr, 0, 0, 2, ' ', 0)
		for _, variable := range report.Variables {
			fmt.Fprintf(table, "  %s\t%s\n", variable.Name, visible.EscapeText(variable.Source))
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	fmt.Fprintf(e.stderr, "\nRun:\n%s\nThen replace the servers in %s with:\n", formatNextCommands(configFile), listFile)
	_, err := fmt.Fprintf(e.stdout, "%s\n", report.ClientEntry)
	return err
}
