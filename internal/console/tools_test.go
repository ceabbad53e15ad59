package console

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/protocol/mcp"
)

func TestInventedToolNamesDoNotDisplaceExistingTools(t *testing.T) {
	collector := toolCollector{cfg: &config.Config{Servers: map[string]*config.Server{"db": {}}}, tools: map[toolKey]*Tool{}}
	addCall := func(name string, outcome chain.Outcome) bool {
		return collector.addRecord(&audit.Record{ServerID: "db", Method: mcp.CallTool, Tool: name, Outcome: outcome})
	}
	for i := range maxTrackedTools + 1 {
		if isTracked := addCall(fmt.Sprint("invented", i), chain.Denied); isTracked != (i < maxTrackedTools) {
			t.Fatalf("invented name %d: tracked is %t", i, isTracked)
		}
	}
	addCall("called", chain.Succeeded)
	collector.addListing("db", pin.Tools{"listed": nil}, time.Now())
	tools := collector.listTools()
	for name, expectedCalls := range map[string]int{"called": 1, "listed": 0} {
		if !slices.ContainsFunc(tools, func(tool *Tool) bool { return tool.Name == name && tool.Calls == expectedCalls }) {
			t.Errorf("expected the tool %q with %d calls", name, expectedCalls)
		}
	}
}
