//go:build real

package real_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	h "mcp-guardian/test/harness"
)

// runConformanceSuite runs the official suite against a URL, and counts the passes of each check.
func runConformanceSuite(t *testing.T, url, revision string) (passes map[string]int, failures map[string]string) {
	t.Helper()
	out := t.TempDir()
	run := h.RunCommand(t, h.NewNodeCommand(t, h.FindPackageScript(t, "conformance"), "server", "--url", url, "--requirements", revision, "-o", out))
	files, _ := filepath.Glob(filepath.Join(out, "*", "checks.json"))
	if len(files) == 0 {
		t.Fatalf("the suite left no results: %s%s", run.Stdout, run.Stderr)
	}
	passes, failures = map[string]int{}, map[string]string{}
	for _, file := range files {
		var checks []struct{ ID, Status, ErrorMessage string }
		data, _ := os.ReadFile(file)
		if err := json.Unmarshal(data, &checks); err != nil {
			t.Fatal(err)
		}
		scenario := regexp.MustCompile(`-\d{4}-\d\d-\d\dT.*`).ReplaceAllString(filepath.Base(filepath.Dir(file)), "")
		for _, check := range checks {
			if name := scenario + "/" + check.ID; check.Status == "SUCCESS" {
				passes[name]++
			} else if check.Status != "INFO" {
				failures[name] = check.ErrorMessage
			}
		}
	}
	return passes, failures
}

func TestEveryConformanceCheckThatPassesDirectlyPassesThroughTheGateway(t *testing.T) {
	server := filepath.Join(t.TempDir(), "everything-server")
	build := exec.Command("go", "build", "-o", server, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
	if r := h.RunCommand(t, build); r.Code != 0 {
		t.Fatal(r.Stderr)
	}
	for revision, stateless := range map[string]bool{"2025-11-25": false, "2026-07-28": true} {
		t.Run(revision, func(t *testing.T) {
			start := func() string {
				address := h.FindFreeAddress(t)
				h.StartProcess(t, exec.Command(server, "-http="+address, fmt.Sprint("-stateless=", stateless)))
				h.WaitForListener(t, address)
				return "http://" + address + "/mcp"
			}
			direct, _ := runConformanceSuite(t, start(), revision)
			g := h.StartGateway(t, "servers: {everything: {url: "+start()+"}}\n"+h.DropRule)
			guarded, failures := runConformanceSuite(t, g.Endpoint("everything"), revision)
			var expected, got int
			for check, n := range direct {
				if expected, got = expected+n, got+min(n, guarded[check]); guarded[check] < n {
					t.Errorf("%s passes only directly: %s", check, failures[check])
				}
			}
			if t.Logf("%d checks pass directly, and %d of them through the gateway", expected, got); expected < 80 {
				t.Error("too few checks pass directly for the comparison to mean much")
			}
		})
	}
}
