package export_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mcp-guardian/internal/audit/export/elastic/elastictest"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
)

func TestOnlyFailedItemsAreRetried(t *testing.T) {
	f, cluster := storetest.OpenWithCluster(t, "", "")
	sent := 0
	cluster.UpdateState(func(s *elastictest.State) {
		s.Item = func(string) string { sent++; return map[bool]string{true: `{"status":429}`}[sent%2 == 0] }
	})
	f.CallTools(storetest.NewToolNames(4)...)
	f.WaitUntilShipped()
	storetest.AssertEqual(t, len(cluster.State().Documents), 4)
	storetest.AssertEqual(t, sent, 7)
}

func TestCloseShipsRemainingRecords(t *testing.T) {
	f, cluster := storetest.OpenWithCluster(t, "", "")
	f.CallTools("last")
	storetest.AssertNoError(t, f.Log.Close())
	storetest.AssertEqual(t, len(cluster.State().Documents), 1)
}

func TestRejectedRecordsAreDeadLetteredOnceAndLogged(t *testing.T) {
	f, cluster := storetest.OpenWithCluster(t, "", "")
	cluster.UpdateState(func(s *elastictest.State) {
		s.Item = func(document string) string {
			return map[bool]string{true: `{"status":400,"error":{"type":"mapper_parsing_exception","reason":"a payload"}}`}[strings.Contains(document, "odd")]
		}
	})
	storetest.SetClusterDown(cluster, true)
	f.CallTools("a", "odd", "damaged", "b")
	storetest.AssertNoError(t, f.Log.Close())
	f.RewriteFirstSegment(func(lines []string) []string { lines[2] = "junk\n"; return lines })
	storetest.SetClusterDown(cluster, false)
	for range 2 {
		f.Open().WaitUntilShipped()
		storetest.AssertEqual(t, f.Log.Status().DeadLetters, 2)
		storetest.AssertNoError(t, f.Log.Close())
	}
	storetest.AssertEqual(t, len(cluster.State().Documents), 2)
	deadLetters, err := os.ReadFile(filepath.Join(f.GetLogDir(), store.StateDir, "elasticsearch-rejected.ndjson"))
	storetest.AssertNoError(t, err)
	storetest.AssertContains(t, string(deadLetters), `"error":"mapper_parsing_exception","reason":"a payload","line":"{\"version\":1,`)
	storetest.AssertContains(t, f.Messages.String(), "dead letter file")
	storetest.AssertEqual(t, strings.Contains(f.Messages.String(), "payload"), false)
}

func TestShippingSkipsMissingRecords(t *testing.T) {
	f, cluster := storetest.OpenWithCluster(t, "", "")
	storetest.SetClusterDown(cluster, true)
	f.CallTools("a", "b", "c")
	storetest.AssertNoError(t, f.Log.Close())
	f.RewriteFirstSegment(func(lines []string) []string { return lines[2:] })
	storetest.SetClusterDown(cluster, false)
	f.Open().WaitUntilShipped()
	storetest.AssertEqual(t, len(cluster.State().Documents), 1)
}

func TestInvalidCheckpointResendsAllRecords(t *testing.T) {
	for _, checkpoint := range []string{"", "junk", `{"version":1,"shipped":99}`} {
		f, cluster := storetest.OpenWithCluster(t, "", "")
		f.CallTools("a")
		storetest.AssertNoError(t, f.Log.Close())
		checkpointPath := filepath.Join(f.GetLogDir(), store.StateDir, "elasticsearch-checkpoint.json")
		storetest.AssertNoError(t, os.WriteFile(checkpointPath, []byte(checkpoint), 0o600))
		cluster.UpdateState(func(s *elastictest.State) { s.Documents = nil })
		f.Open().WaitUntilShipped()
		storetest.AssertEqual(t, len(cluster.State().Documents), 1)
	}
}

func TestBlockedStdoutDoesNotBlockCalls(t *testing.T) {
	reader, writer := io.Pipe()
	f := storetest.NewFixture(t, "stdout: true")
	f.Stdout = writer
	f.Open().FillSegments(storetest.NewToolNames(20)...)
	go func() {
		f.Log.Close()
		writer.Close()
	}()
	printed, err := io.ReadAll(reader)
	storetest.AssertNoError(t, err)
	stored, err := os.ReadFile(store.Segment(1).Path(f.GetLogDir()))
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, string(printed), string(stored))
}
