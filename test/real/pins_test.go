//go:build real

package real_test

import (
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// server-everything lists some tools only to clients that can sample or elicit, and the script uses those.
func TestLockingServerEverythingHidesNothing(t *testing.T) {
	dir, config := t.TempDir(), "servers: {all: {"+startEverythingServer(t, "stdio")+"}}\n"+h.DropRule
	h.WriteFile(t, dir, "guardian.yaml", h.FormatConfig(config))
	if r := h.Run(t, dir, "", "tools", "lock"); r.Code != 0 || strings.Contains(r.Stdout, "WARNING") {
		t.Fatalf("%+v", r)
	}
	r := h.RunCommand(t, h.NewNodeCommand(t, "everything.mjs", h.StartGatewayIn(t, dir, config).Endpoint("all")))
	if !strings.Contains(r.Stdout, `"sampling":true,"elicitation":true`) {
		t.Errorf("the client saw %+v", r)
	}
}
