//go:build bench && linux

package bench

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	h "mcp-guardian/test/harness"
)

const (
	endpointMemberCount = 50
	toolsPerMember      = 20
)

// startEndpointMember starts a server with sessions, toolsPerMember tools and a 1 KiB result.
func startEndpointMember(b *testing.B) (url string) {
	tools := repeatFormat(toolsPerMember, `,{"name":"report_%[1]d","description":"Returns report number %[1]d for a customer.",`+
		`"inputSchema":{"type":"object","properties":{"customer":{"type":"string","description":"The customer's id"}}}}`)
	results := map[string]string{
		"initialize": initializeResult, "tools/list": `{"tools":[` + tools[1:] + `]}`, "tools/call": string(buildRowsResult(1 << 10)),
	}
	return h.StartHTTPServer(b, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		body, _ := io.ReadAll(r.Body)
		result := results[extractTextBetween(body, `"method":"`, '"')]
		if result == "" {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		w.Header().Set("Mcp-Session-Id", "session")
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, formatResponsePrefix(extractTextBetween(body, `"id":`, ','))+result+"}")
	}) + "/mcp"
}

// compareEndpoint prints the CPU time of a call and of a whole list, by /mcp and by the members' own routes.
func (r *testbed) compareEndpoint(b *testing.B) {
	servers := repeatFormat(endpointMemberCount, "  s%d: {url: "+startEndpointMember(b)+"}\n")
	var g *h.Gateway
	r.runOnProxyCore(func() {
		g = h.StartGateway(b, "servers:\n"+servers+h.FormatAuthConfig(r.issuer)+"\npolicy:\n  rules:\n"+rules)
	})
	defer g.Stop()
	gateway, token := &proxyProcess{pid: g.Cmd.Process.Pid}, h.FormatBearerHeader(r.issuer.IssueToken("user", "analyst"))
	newSender := func(url, body, expected string) func() {
		session := h.OpenSession(b, url, token...)
		return func() {
			if reply := h.PostMessage(b, url, body, session...); !strings.Contains(reply.Body, expected) {
				b.Fatalf("%s: got %v", url, reply)
			}
		}
	}
	list := h.FormatRequest("1", "tools/list", "{}")
	var ownLists []func()
	for i := range endpointMemberCount {
		ownLists = append(ownLists, newSender(g.Endpoint(fmt.Sprint("s", i)), list, `"report_19"`))
	}
	listEachMember := func() {
		for _, send := range ownLists {
			send()
		}
	}
	fmt.Printf("\n%-13s %12s %12s\n", "endpoint", "own routes", "/mcp")
	printCPUTimes("call", gateway, newSender(g.Endpoint("s0"), h.FormatToolCall("1", "report_0", "{}"), h.Marker),
		newSender(g.URL+"/mcp", h.FormatToolCall("1", "s0__report_0", "{}"), h.Marker))
	printCPUTimes("1000 tools", gateway, listEachMember, newSender(g.URL+"/mcp", list, `"s49__report_19"`))
}

// printCPUTimes runs the senders in alternating time slices, and prints the CPU time of p for one run of each.
func printCPUTimes(name string, p *proxyProcess, senders ...func()) {
	cpuTimes, runCounts := make([]time.Duration, len(senders)), make([]int, len(senders))
	for range max(*duration/sliceDuration, 1) {
		for i, send := range senders {
			send() // warms connections and caches
			cpu := p.getCPUTime()
			for start := time.Now(); time.Since(start) < sliceDuration; runCounts[i]++ {
				send()
			}
			cpuTimes[i] += p.getCPUTime() - cpu
		}
	}
	fmt.Printf("%-13s", name)
	for i := range senders {
		fmt.Printf(" %9.0f µs", cpuTimes[i].Seconds()*1e6/float64(runCounts[i]))
	}
	fmt.Println()
}
