package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	opa "github.com/open-policy-agent/opa/v1/version"
	"github.com/spf13/cobra"
)

// version is set by the linker in a release build.
var version string

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "dev")
	}
	return cmp.Or(version, "dev")
}

// A buildInfo is the output of the version command.
type buildInfo struct {
	Version  string `json:"version"`
	OPA      string `json:"opa"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func getBuildInfo() buildInfo {
	return buildInfo{getVersion(), opa.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (b buildInfo) String() string {
	return fmt.Sprintf("mcp-guardian %s (OPA %s, %s, %s)", b.Version, b.OPA, b.Go, b.Platform)
}

func newVersionCommand(e *commandEnv) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Show the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if e.json {
				return printJSON(e.stdout, getBuildInfo())
			}
			_, err := fmt.Fprintln(e.stdout, getBuildInfo())
			return err
		},
	}
}
