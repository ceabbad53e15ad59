package audittest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/test/harness"
)

// CheckFullDiskRecovery calls a gateway's server db before, while and after its disk is full.
func CheckFullDiskRecovery(t *testing.T, g *harness.Gateway, server *harness.Server, fill, free func()) {
	t.Helper()
	calls := 0
	call := func() *harness.Reply {
		calls++
		return g.CallTool("db", "", "echo", fmt.Sprintf(`{"text":"call-%d."}`, calls))
	}
	ready := func() bool { return g.GetAdmin("/ready").Status == http.StatusOK }
	call()
	fill()
	harness.WaitUntil(t, "the disk to fill", func() bool { return call().ErrorCode() == chain.CodeUnavailable })
	if r := call(); r.Status != http.StatusServiceUnavailable || strings.Contains(server.ReceivedText(), fmt.Sprintf("call-%d.", calls)) {
		t.Errorf("a call was forwarded without a record: %v", r)
	}
	if ready() || GetMetric(g, "guardian_audit_writable") != 0 {
		t.Error("the gateway says that it is ready")
	}

	free()
	harness.WaitUntil(t, "the gateway to be ready", ready)
	if r := call(); r.Text() == "" {
		t.Errorf("afterwards: %v", r)
	}
	records := g.ReadRecords()
	for i, r := range records {
		if text := fmt.Sprintf("call-%d.", i+1); !strings.Contains(r.ParamsSummary, text) || r.Forwarded != strings.Contains(server.ReceivedText(), text) {
			t.Errorf("the record of %s is %s", text, r.Line)
		}
	}
	if r := g.Run("", "audit", "verify"); r.Code != 0 || len(records) != calls {
		t.Errorf("%d records of %d calls; verify says %+v", len(records), calls, r)
	}
}
