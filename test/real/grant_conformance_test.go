//go:build real

package real_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	h "mcp-guardian/test/harness"
)

// A clientScenario is a running scenario of the suite's client command.
type clientScenario struct {
	Name, URL    string
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	done         chan struct{}
}

// listRequiredAuthScenarios returns the auth scenarios that revision requires of a client.
func listRequiredAuthScenarios(t *testing.T, revision string) []string {
	var requirements struct{ Client []string }
	data, err := os.ReadFile(filepath.Join(filepath.Dir(h.FindPackageScript(t, "conformance")), "..", "requirements", revision+".yaml"))
	if err != nil || yaml.Unmarshal(data, &requirements) != nil {
		t.Fatalf("the requirements of %s cannot be read: %v", revision, err)
	}
	return slices.DeleteFunc(requirements.Client, func(name string) bool { return !strings.HasPrefix(name, "auth/") })
}

// A conformanceDriver makes one gateway the OAuth client of each scenario's server in turn.
type conformanceDriver struct {
	*h.Gateway
	issuer     *h.Issuer
	browser    *h.Browser
	baseConfig string
}

// runScenario lists the tools and calls one, and connects each time that the gateway asks, as a user would.
func (d *conformanceDriver) runScenario(t *testing.T, scenario clientScenario, mode h.ClientMode) (lastOutput string) {
	id := strings.TrimPrefix(scenario.Name, "auth/")
	if id == "basic-cimd" {
		// The suite expects this URL and does not fetch it. The gateway's own document needs a public host.
		scenario.ClientID = "https://conformance-test.local/client-metadata.json"
	}
	d.WriteConfig(fmt.Sprintf("%sservers: {%s: {url: %q, credential: {type: oauth, client-id: %q, client-secret: %q}}}",
		d.baseConfig, id, scenario.URL, scenario.ClientID, scenario.ClientSecret))
	if !d.Reload() {
		t.Fatal(d.Log())
	}
	session := h.ConnectClient(t, mode, d.Endpoint(id), d.issuer.IssueToken("alice"), nil)
	defer session.Close()
	for range 5 { // more than the suite's retry limit, which the gateway must keep by itself
		tools, err := session.ListTools(t.Context(), nil)
		if err != nil || len(tools.Tools) == 0 {
			return fmt.Sprint(err)
		}
		text, err := h.CallTool(t.Context(), session, tools.Tools[0].Name, "{}")
		if lastOutput = fmt.Sprint(text, err); !strings.Contains(lastOutput, "/connect?server=") {
			break
		}
		if page := d.browser.ConnectServer(d.URL, id); page.Status != http.StatusOK {
			_, message, _ := strings.Cut(page.Body, `role="alert">`)
			return message
		}
	}
	return lastOutput
}

func TestTheGatewayPassesTheRequiredClientAuthScenarios(t *testing.T) {
	for revision, mode := range map[string]h.ClientMode{"2025-11-25": h.Sessions, "2026-07-28": h.Stateless} {
		t.Run(revision, func(t *testing.T) {
			required, address := listRequiredAuthScenarios(t, revision), h.FindFreeAddress(t)
			d := &conformanceDriver{issuer: h.NewIssuer(t), browser: h.NewBrowser(t)}
			d.issuer.EnableLogin()
			d.baseConfig = "listen: " + address + "\n" + h.FormatLoginConfig(d.issuer, address)
			d.Gateway = h.StartGateway(t, d.baseConfig+"servers: {unused: {url: "+d.issuer.URL+"/mcp}}")

			scenarios := make(chan clientScenario, len(required))
			driverURL := h.StartHTTPServer(t, func(_ http.ResponseWriter, r *http.Request) {
				scenario := clientScenario{done: make(chan struct{})}
				if json.NewDecoder(r.Body).Decode(&scenario) == nil && slices.Contains(required, scenario.Name) {
					scenarios <- scenario
					select {
					case <-scenario.done:
					case <-r.Context().Done():
					}
				}
			})
			outputDirectory := t.TempDir()
			script := filepath.Join(h.GetProjectRoot(), "test", "real", "scripts", "conformance-client.mjs")
			suite := h.StartProcess(t, h.NewNodeCommand(t, h.FindPackageScript(t, "conformance"), "client", "--requirements", revision,
				"--command", "node "+script+" "+driverURL, "--timeout", "180000", "-o", outputDirectory))
			outputs := map[string]string{}
			for range required {
				scenario := h.ReceiveValue(t, scenarios)
				outputs[scenario.Name] = d.runScenario(t, scenario, mode)
				close(scenario.done)
			}
			suite.Wait() // its exit code includes the scenarios that are not about authorization

			passCount := 0
			for _, name := range required {
				passCount += countPassedChecks(t, filepath.Join(outputDirectory, name+"-2*", "checks.json"), outputs[name])
			}
			t.Logf("%d checks pass in %d scenarios", passCount, len(required))
		})
	}
}

// countPassedChecks fails the test unless the one result file that matches pattern has a pass and no failure or warning.
func countPassedChecks(t *testing.T, pattern, gatewayOutput string) (passCount int) {
	files, _ := filepath.Glob(pattern)
	if len(files) != 1 {
		t.Fatalf("%d files match %s, expected 1", len(files), pattern)
	}
	var checks []struct{ ID, Status, Description string }
	data, _ := os.ReadFile(files[0]) // without data, decoding fails
	if err := json.Unmarshal(data, &checks); err != nil {
		t.Fatal(err)
	}
	for _, check := range checks {
		if check.Status == "SUCCESS" {
			passCount++
		} else if check.Status != "INFO" {
			t.Errorf("%s: %+v; the gateway said %.300q", filepath.Base(filepath.Dir(files[0])), check, gatewayOutput)
		}
	}
	if passCount == 0 {
		t.Errorf("%s has no passed check", files[0])
	}
	return passCount
}
