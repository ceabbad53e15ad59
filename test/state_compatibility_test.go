package test

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit/export/elastic/elastictest"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// Values that release 0.1.0 sealed with the key in testdata/state_v1, for the anonymous user and the server crm.
const (
	v1SessionID = "8QsS3mVf0EIWug6Y15BbBwUCpwZ9ezTwrimU2gC-EJFakg"
	v1TaskID    = "kSDEnqkTbVn_MXqltbhuR1uByi5iCzDUEzJwxPUXdA"
	v1DLPToken  = "[EMAIL_g14b7o6sh3rtot65pqqyjczrcfdsirrf46gdd2rnmcrvlzarvrtbxo5dy]"
)

// v1ToolList differs from testdata/state_v1/tools.lock.json in the description of lookup and in the tool added.
const v1ToolList = `{"tools":[
	{"name":"echo","description":"Version 1.","inputSchema":{"type":"object"}},
	{"name":"lookup","description":"Version 2.","inputSchema":{"type":"object"}},
	{"name":"added","description":"Version 1.","inputSchema":{"type":"object"}}]}`

// readV1File returns the content of a file in testdata/state_v1.
func readV1File(t *testing.T, name string) string {
	t.Helper()
	return readTextFile(t, "testdata", "state_v1", name)
}

// startWithV1State starts a gateway on a copy of testdata/state_v1, with auditSettings added under audit.
// The channel receives the session id and the params of each upstream request other than tools/list.
func startWithV1State(t *testing.T, auditSettings string) (*h.Gateway, <-chan string) {
	t.Helper()
	directory := t.TempDir()
	if err := os.CopyFS(directory, os.DirFS(filepath.Join("testdata", "state_v1"))); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"key", "admin-token"} { // Git does not store these modes
		if err := os.Chmod(filepath.Join(directory, "data", name), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	requests := make(chan string, 8)
	url := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, request *jsonrpc.Message) {
		result := v1ToolList
		if request.Method != "tools/list" {
			requests <- r.Header.Get("Mcp-Session-Id") + " " + string(request.Params.Raw())
			result = h.FormatTextResult("ok")
		}
		fmt.Fprint(w, h.FormatResponse(request, result))
	})
	config := strings.TrimPrefix(readV1File(t, "guardian.yaml"), "guardian:\n")
	config = strings.Replace(config, "audit: {", "audit: {"+auditSettings, 1)
	return h.StartGatewayIn(t, directory, config, "UPSTREAM_URL="+url), requests
}

func TestV1AuditLogAndJournalAreRecovered(t *testing.T) {
	t.Parallel()
	g, _ := startWithV1State(t, "")
	g.CallTool("crm", "", "echo", `{}`)
	g.Stop()

	var summaries []string
	var lines bytes.Buffer
	for _, r := range g.ReadRecords() {
		summaries = append(summaries, fmt.Sprintf("%d %s %s %s %s forwarded=%t",
			r.Seq, r.ServerID, r.Method, r.Tool, r.Outcome, r.Forwarded))
		fmt.Fprintf(&lines, "%s\n", r.Line)
	}
	expected := []string{
		"1 crm initialize  success forwarded=true",
		"2 crm tools/call lookup success forwarded=true",
		"3 crm tools/call export success forwarded=true", // also in the journal, and not recovered again
		"4 mail tools/call echo denied forwarded=false",
		"5 crm tools/call wait unknown forwarded=true", // only in the journal
		"6 crm tools/call echo success forwarded=true",
	}
	if !slices.Equal(summaries, expected) {
		t.Fatalf("records are %q, expected %q", summaries, expected)
	}
	if !strings.HasPrefix(lines.String(), readV1File(t, "data/audit/0000000000000001.jsonl")) {
		t.Errorf("the stored records were modified:\n%s", &lines)
	}
	if recovered := g.ReadRecords()[4]; recovered.ParamsSummary != `{"name":"wait","arguments":{"text":"in flight"}}` {
		t.Errorf("the recovered record lacks its params: %s", recovered.Line)
	}
	result := runV1Command(t, g, "audit", "verify")
	if result.Code != 0 || !strings.Contains(result.Stdout, "Records 1 to 6 are intact") {
		t.Errorf("audit verify: %+v", result)
	}
}

// runV1Command runs a command with a configuration that has no variables, on the data-dir of g.
func runV1Command(t *testing.T, g *h.Gateway, args ...string) h.CommandResult {
	t.Helper()
	g.WriteConfig("servers: {crm: {command: [unused]}}")
	return g.Run("", args...)
}

func TestV1CheckpointsResumeExport(t *testing.T) {
	t.Parallel()
	var cluster elastictest.Cluster
	url := h.StartHTTPServer(t, cluster.ServeHTTP)
	g, _ := startWithV1State(t, fmt.Sprintf("stdout: true, sync-interval: 10ms, elasticsearch: {urls: %q}, ", url))
	h.WaitUntil(t, "the export of the recovered record", func() bool {
		return strings.Contains(g.Stdout(), "in flight") && len(cluster.State().Documents) >= 3
	})
	g.Stop()

	var expectedIDs []string
	var expectedOutput strings.Builder
	for _, record := range g.ReadRecords()[2:] { // both checkpoints are at record 2
		expectedIDs = append(expectedIDs, record.ID)
		fmt.Fprintf(&expectedOutput, "%s\n", record.Line)
	}
	slices.Sort(expectedIDs)
	if ids := slices.Sorted(maps.Keys(cluster.State().Documents)); !slices.Equal(ids, expectedIDs) {
		t.Errorf("indexed ids are %q, expected %q", ids, expectedIDs)
	}
	if g.Stdout() != expectedOutput.String() {
		t.Errorf("stdout is\n%s\nexpected\n%s", g.Stdout(), &expectedOutput)
	}
}

func TestV1LabelsAreEnforced(t *testing.T) {
	t.Parallel()
	g, _ := startWithV1State(t, "")
	newToolReply(g.CallTool("mail", "", "echo", `{}`)).assertResult(t, chain.CodeDenied, "no-leak")
	records := g.ReadRecords()
	labels, expected := records[len(records)-1].ReadLabels, []string{"confidential", "email", "pii"}
	if !slices.Equal(labels, expected) {
		t.Errorf("labels are %q, expected %q", labels, expected)
	}
}

func TestV1LockFileIsEnforced(t *testing.T) {
	t.Parallel()
	g, _ := startWithV1State(t, "")
	newToolReply(g.CallTool("crm", "", "echo", `{}`)).assertResult(t, 0, "ok")
	newToolReply(g.CallTool("crm", "", "lookup", `{}`)).assertResult(t, chain.CodeDenied, "has changed")
	newToolReply(g.CallTool("crm", "", "added", `{}`)).assertResult(t, chain.CodeDenied, "has not been reviewed")
}

func TestV1KeyOpensSealedValues(t *testing.T) {
	t.Parallel()
	g, requests := startWithV1State(t, "")
	for request, expectedParams := range map[string]string{
		h.FormatToolCall("1", "echo", `{"to":"`+v1DLPToken+`"}`):       `"arguments":{"to":"` + h.Secret + `"}`,
		h.FormatRequest("2", "tasks/get", `{"taskId":"`+v1TaskID+`"}`): `"taskId":"upstream-task-1"`,
	} {
		if reply := h.PostMessage(t, g.Endpoint("crm"), request, "Mcp-Session-Id: "+v1SessionID); reply.Text() != "ok" {
			t.Fatalf("%s: %v", request, reply)
		}
		sessionID, params, _ := strings.Cut(h.ReceiveValue(t, requests), " ")
		if sessionID != "upstream-session-1" || !strings.Contains(params, expectedParams) {
			t.Errorf("upstream received session %q and params %s, expected upstream-session-1 and %s",
				sessionID, params, expectedParams)
		}
	}
	if token, expected := g.AdminToken(), strings.TrimSpace(readV1File(t, "data/admin-token")); token != expected {
		t.Errorf("the admin token is %q, expected %q", token, expected)
	}
	if reply := g.GetAdmin("/api/status"); reply.Status != http.StatusOK {
		t.Errorf("the stored admin token was rejected: %v", reply)
	}
}
