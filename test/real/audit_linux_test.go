//go:build real

package real_test

import (
	"testing"

	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

func TestGatewayRecoversFromFullDisk(t *testing.T) {
	disk := audittest.MountDisk(t, 2<<20)
	dir, fill, free := disk.GatewayDirectory, func() { disk.FillSpace(0) }, disk.FreeSpace

	server := harness.NewServer(t, harness.PlainJSON)
	g := harness.StartGatewayIn(t, dir, "servers: {db: {"+server.Keys+"}}\naudit: {sync-interval: 50ms}")
	g.WaitForLog("disk is nearly full")
	audittest.CheckFullDiskRecovery(t, g, server, fill, free)

	// The gateway also starts on a full disk, and recovers a call that was in flight at a crash.
	go harness.TryRequest(t.Context(), "POST", g.Endpoint("db")+"/message", harness.FormatToolCall("1", "wait", `{"text":"x"}`)) //nolint:errcheck // it is cut off
	server.WaitForReceivedText(t, "waiting: x")
	fill()
	g.Kill()
	g.Restart()
	free()
	harness.WaitUntil(t, "service", func() bool { return g.CallTool("db", "", "echo", `{"text":"back"}`).Text() == "back" })
	if r := g.Run("", "audit", "search", "--tool", "wait", "--outcome", "unknown"); r.Stdout == "" || g.Run("", "audit", "verify").Code != 0 {
		t.Errorf("%+v", r)
	}
}
