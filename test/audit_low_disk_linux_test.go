package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/test/audittest"
	"mcp-guardian/test/harness"
)

func startOnSmallDisk(t *testing.T) (*harness.Gateway, *harness.Issuer, *audittest.Disk) {
	t.Helper()
	t.Parallel()
	disk := audittest.MountDisk(t, 4<<20)
	issuer, server := harness.NewIssuer(t), harness.NewServer(t, harness.PlainJSON)
	settings := fmt.Sprintf("servers: {db: {%s}}\naudit: {sync-interval: 20ms}\n%s\n%s",
		server.Keys, harness.FormatAuthConfig(issuer), harness.DropRule)
	return harness.StartGatewayIn(t, disk.GatewayDirectory, settings), issuer, disk
}

// fillDiskUntilUnready returns once the gateway has failed to write its log.
func fillDiskUntilUnready(t *testing.T, g *harness.Gateway, disk *audittest.Disk, token string) {
	t.Helper()
	harness.WaitUntil(t, "the log to become unwritable", func() bool {
		disk.FillSpace(0)
		g.CallTool("db", token, "echo", largeArguments)
		return g.GetAdmin("/ready").Status != http.StatusOK
	})
}

func TestLowDiskSpaceRejectsTheLargestWriterFirst(t *testing.T) {
	g, issuer, _ := startOnSmallDisk(t)
	token := issuer.IssueToken("mallory")
	var reply *harness.Reply
	for range 2000 {
		if reply = g.CallTool("db", token, "echo", largeArguments); reply.ErrorCode() != 0 {
			break
		}
	}
	if reply.ErrorCode() != chain.CodeUnavailable || !strings.Contains(reply.Body, "share") {
		t.Errorf("expected a refusal for the disk share, got %v", reply)
	}
	if r := harness.PostMessage(t, g.Endpoint("db")+"/message", harness.FormatRequest("1", "ping", "{}"), harness.FormatBearerHeader(token)...); r.ErrorCode() == 0 {
		t.Errorf("the heaviest writer can still fill the disk with pings: %v", r)
	}
	if r := g.CallTool("db", issuer.IssueToken("alice"), "echo", `{"text":"served"}`); r.Text() != "served" {
		t.Errorf("another user was refused: %v", r)
	}
}

func TestServiceResumesWhenLittleSpaceIsFreedAfterManyRefusals(t *testing.T) {
	const userCount, callsPerUser = 8, 60
	g, issuer, disk := startOnSmallDisk(t)
	fillDiskUntilUnready(t, g, disk, issuer.IssueToken("bob"))
	for index := range userCount {
		token := issuer.IssueToken(fmt.Sprint("user", index))
		for range callsPerUser {
			g.CallTool("db", token, "drop", largeArguments)
		}
	}
	g.CallTool("db", issuer.IssueToken("alice"), "drop", `{"text":"denied to alice"}`)

	disk.FillSpace(300 << 10)
	harness.WaitUntil(t, "readiness", func() bool { return g.GetAdmin("/ready").Status == http.StatusOK })
	if r := g.CallTool("db", issuer.IssueToken("user0"), "echo", `{"text":"served"}`); r.Text() != "served" {
		t.Errorf("after the recovery: %v", r)
	}
	g.Stop()
	if actual := countAuditedCalls(g, "user1"); actual != callsPerUser {
		t.Errorf("%d calls are recorded or counted; expected %d", actual, callsPerUser)
	}
	assertAuditCommand(t, g, 0, "denied to alice", "search", "--user", "alice", "--json")
	assertAuditCommand(t, g, 0, "are intact", "verify")
}

func TestRecordsLostByStoppingOnAFullDiskAreReported(t *testing.T) {
	g, issuer, disk := startOnSmallDisk(t)
	fillDiskUntilUnready(t, g, disk, issuer.IssueToken("bob"))
	g.CallTool("db", issuer.IssueToken("alice"), "drop", largeArguments)
	g.Stop()
	disk.FreeSpace()
	g.Restart()
	assertAuditCommand(t, g, 1, "the gateway stopped while the log could not be written", "verify")
}
