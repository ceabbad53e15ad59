package test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestEndpointReportsLostStateAfterAnotherRefusal(t *testing.T) {
	t.Parallel()
	var isExpired atomic.Bool
	keys := startFilteringProxy(t, h.NewServer(t, h.PlainJSON), func(r *http.Request, _ string) int {
		return map[bool]int{true: http.StatusNotFound}[r.Header.Get("Mcp-Session-Id") != "" && isExpired.Swap(false)]
	})
	g := h.StartGateway(t, `
		servers: {db: {`+keys+`}}
		policy: {rules: [{name: no-drop, action: DENY, methods: tools/call, keywords: drop}]}`)
	c := openEndpoint(t, g.URL+"/mcp", "")
	assertBodyContains(t, c.callTool("db__echo", `{"text":"begin"}`), "begin")
	isExpired.Store(true)
	assertBodyContains(t, c.sendRequest("tools/list", "{}"), "db__echo") // the list finds the expired session
	assertBodyContains(t, c.callTool("db__echo", `{"text":"drop"}`), "no-drop")
	assertBodyContains(t, c.callTool("db__echo", `{"text":"update"}`), "-31009", `"not_run"`)
	assertBodyContains(t, c.callTool("db__echo", `{"text":"begin again"}`), "begin again")
}

func TestEndpointRefusesQualifiedNameOfAbsentServer(t *testing.T) {
	t.Parallel()
	newMember := func(toolName string) string {
		return startScriptedMember(t, map[string]string{
			"initialize": initializeResult, "tools/list": `{"tools":[{"name":"` + toolName + `"}]}`, "tools/call": receivedResult,
		})
	}
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s, enabled: false}, other: {%s}}", newMember("query"), newMember("db__query")))
	c := openEndpoint(t, g.URL+"/mcp", "")
	assertBodyContains(t, c.callTool("db__query", "{}"), "Unknown tool", `"not_run"`)
	assertBodyContains(t, c.callTool("other__db__query", "{}"), `\"name\":\"db__query\"`)
}
