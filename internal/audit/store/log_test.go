package store_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export"
	"mcp-guardian/internal/audit/export/elastic/elastictest"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
)

func TestOpenFailsWhileTheDataDirIsLocked(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	_, err := f.TryOpen()
	storetest.AssertContains(t, fmt.Sprint(err), "another gateway is using the data-dir")
	storetest.AssertNoError(t, f.Log.Close())
	f.Open()
}

func TestRecoveryRecordsOpenCallsAsUnknownOnce(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.ForwardCall(storetest.NewToolCall(t, "early"))
	f.CallTools("done")
	f.ForwardCall(storetest.NewToolCall(t, "late"))
	for range 2 {
		f.Log.SimulateCrash()
		f.Open().AssertRecords("done:success early:unknown late:unknown")
	}
}

func TestCrashDuringRecoveryCreatesNoDuplicates(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.ForwardCall(storetest.NewToolCall(t, "open"))
	path := f.Log.GetJournalFile()
	journal, err := os.ReadFile(path)
	storetest.AssertNoError(t, err)
	f.Log.SimulateCrash()
	f.Open().Log.SimulateCrash()
	storetest.AssertNoError(t, os.WriteFile(path, append(journal, journal[:40]...), 0o600))
	f.Open().AssertRecords("open:unknown")
}

func TestCallOpenAtCloseIsRecordedAtTheNextStart(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	call := f.ForwardCall(storetest.NewToolCall(t, "slow"))
	storetest.AssertNoError(t, f.Log.Close())
	if f.FinishCall(call, chain.Succeeded) == nil {
		t.Error("the reply was released without a record")
	}
	f.Open().AssertRecords("slow:unknown")
}

func TestRotationBoundsTheJournalSize(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.ForwardCall(storetest.NewToolCall(t, "slow"))
	f.CallTools(storetest.NewToolNames(500)...)
	f.Log.RunMaintenance()
	files, err := filepath.Glob(store.GetJournalPath(f.GetLogDir(), "*"))
	storetest.AssertNoError(t, err)
	if len(files) != 1 || f.Log.GetJournalSize() > 1000 {
		t.Errorf("%d files, the last of %d bytes", len(files), f.Log.GetJournalSize())
	}
	f.Log.SimulateCrash()
	storetest.AssertEqual(t, storetest.SummarizeRecords(f.Open().ReadRecords()[500:]), "slow:unknown")
}

func TestAForgedJournalEntryIsNotSignedAsACall(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.ForwardCall(storetest.NewToolCall(t, "read"))
	f.Log.SimulateCrash()
	journal, err := os.ReadFile(f.Log.GetJournalFile())
	storetest.AssertNoError(t, err)
	storetest.AssertNoError(t, os.WriteFile(f.Log.GetJournalFile(), []byte(strings.ReplaceAll(string(journal), "read", "drop")), 0o600))
	storetest.AssertEqual(t, storetest.SummarizeRecords(f.Open().ReadRecords()), "damage")
	storetest.AssertEqual(t, f.VerifyLog().Break.Problem, "damage")
}

// For any order of calls, flushes, disk failures and crashes, each forwarded call has exactly one record and the
// hash chain verifies.
func TestEveryForwardedCallHasOneRecord(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		f := storetest.OpenFixture(t, "segment-size: 1KiB")
		defer func() { f.Log.SimulateCrash() }()
		var open []*chain.Call
		var forwarded []string
		restoreDisk := func(*store.Log) {}
		for i, step := range rapid.SliceOfN(rapid.IntRange(0, 11), 1, 25).Draw(rt, "steps") {
			switch {
			case step < 4:
				if call := storetest.NewToolCall(t, fmt.Sprint("t", i)); f.Stage.Request(t.Context(), call) == nil {
					open, forwarded = append(open, call), append(forwarded, call.Tool)
				}
			case step < 7 && len(open) > 0:
				_ = f.FinishCall(open[i%len(open)], chain.Succeeded)
				open = slices.Delete(open, i%len(open), i%len(open)+1)
			case step == 7:
				f.Log.ExpireJournal()
				f.Log.RunMaintenance()
			case step == 8:
				restoreDisk = f.Log.InjectDiskFailure(t)
			case step == 9:
				restoreDisk(f.Log)
			case step == 10:
				f.Log.SimulateCrash()
				f.Open()
				open = nil
			}
		}
		f.Log.SimulateCrash()
		var recorded []string
		for _, r := range f.Open().ReadRecords() {
			recorded = append(recorded, r.Tool)
		}
		slices.Sort(recorded)
		slices.Sort(forwarded)
		if v := f.VerifyLog(); !slices.Equal(recorded, forwarded) || v.Break != nil {
			rt.Fatalf("forwarded %v, recorded %v, %+v", forwarded, recorded, v.Break)
		}
	})
}

func TestConcurrentCallsFormOneChain(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 8KiB")
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { f.CallTools(storetest.NewToolNames(200)...) })
	}
	for range 10 {
		f.Log.RunMaintenance()
		query.ListRecordsAfter(f.Log, 0, store.RingSize, query.Filter{})
		if v := f.VerifyLog(); v.Break != nil {
			t.Errorf("while it runs: %+v", v.Break)
		}
	}
	callers.Wait()
	storetest.AssertEqual(t, f.VerifyLog().Records, 1600)
}

// Concurrent calls share one write, and therefore its error.
func TestConcurrentCallsHaveOneRecordEachThroughDiskFaults(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 8KiB")
	var callers sync.WaitGroup
	var mu sync.Mutex
	var faults atomic.Int32
	withheld := map[string]bool{} // by the tool of each call that was forwarded
	for caller := range 2 * store.MaxQueuedEntries {
		callers.Go(func() {
			for i := 0; faults.Load() < 5 && i < 1000; i++ {
				if call := storetest.NewToolCall(t, fmt.Sprint(caller, "-", i)); f.Stage.Request(t.Context(), call) == nil {
					err := f.FinishCall(call, chain.Succeeded)
					mu.Lock()
					withheld[call.Tool] = err != nil
					mu.Unlock()
				}
			}
		})
	}
	for ; faults.Load() < 5; faults.Add(1) {
		f.Log.RunMaintenance()
		f.Log.InjectDiskFailure(t)(f.Log)
	}
	callers.Wait()
	f.Log.RunMaintenance()
	f.Log.SimulateCrash()
	records := f.Open().ReadRecords()
	storetest.AssertEqual(t, len(records), len(withheld))
	for _, r := range records {
		if was, forwarded := withheld[r.Tool]; !forwarded || r.Outcome != chain.Succeeded || was != (r.Detail != "") {
			t.Fatalf("forwarded: %v, withheld: %v, %s", forwarded, was, r.Line)
		}
		delete(withheld, r.Tool)
	}
	storetest.AssertEqual(t, f.VerifyLog().Break, nil)
}

func TestATornLastLineIsRepaired(t *testing.T) {
	for name, c := range map[string]struct {
		tear     func(line string) string
		expected string
	}{
		"half a line":      {func(line string) string { return line[:100] }, "a:success repair b:unknown c:success"},
		"zeros":            {func(string) string { return "\x00\x00\x00" }, "a:success repair b:unknown c:success"},
		"only its newline": {strings.TrimSpace, "a:success b:success c:success"},
	} {
		t.Run(name, func(t *testing.T) {
			f := storetest.OpenFixture(t, "")
			f.CallTools("a", "b")
			f.Log.SimulateCrash()
			f.RewriteFirstSegment(func(lines []string) []string { return []string{lines[0], c.tear(lines[1])} })
			f.Open().CallTools("c")
			f.AssertRecords(c.expected)
		})
	}
}

func TestDiskFailureRefusesCallsAndBuffersRecords(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	running := f.ForwardCall(storetest.NewToolCall(t, "running"))
	restoreDisk := f.Log.InjectDiskFailure(t)

	refused := storetest.NewToolCall(t, "refused")
	refusal, _ := errors.AsType[*chain.Refusal](f.Stage.Request(t.Context(), refused))
	storetest.AssertEqual(t, refusal.Code, chain.CodeUnavailable)
	storetest.AssertNoError(t, f.FinishCall(refused, refusal.Outcome))
	storetest.AssertContains(t, fmt.Sprint(f.FinishCall(running, chain.Succeeded)), "withholds the reply")
	storetest.AssertNoError(t, f.FinishCall(f.ForwardCall(storetest.NewCall(t, `{"id":1,"method":"ping"}`)), chain.Succeeded))
	f.Log.RunMaintenance()
	if s := f.Log.Status(); f.Log.CheckReady() == nil || s.Writable || s.Buffered != 3 || s.LastError == "" {
		t.Errorf("%+v", s)
	}

	restoreDisk(f.Log)
	storetest.AssertNoError(t, f.Log.CheckReady())
	f.CallTools("after")
	f.AssertRecords("refused:failed running:success :success after:success")
	storetest.AssertContains(t, f.ReadRecords()[1].Detail, "withheld")
	storetest.AssertEqual(t, strings.Count(f.Messages.String(), "level=ERROR"), 1)
}

func TestEventsPastTheBufferBoundAreCountedInADamageRecord(t *testing.T) {
	const eventCount = store.MaxBufferedBytes / audit.MaxResultBytes
	f := storetest.OpenFixture(t, "")
	running := f.ForwardCall(storetest.NewToolCall(t, "running"))
	restoreDisk := f.Log.InjectDiskFailure(t)
	for range eventCount {
		_ = f.Log.RecordEvent(audit.Event{Kind: audit.KindAdmin, Detail: strings.Repeat("x", audit.MaxResultBytes)})
	}
	_ = f.FinishCall(running, chain.Succeeded)
	s := f.Log.Status()
	if s.Lost == 0 || s.Buffered+int(s.Lost) != eventCount+1 {
		t.Fatalf("%+v", s)
	}
	restoreDisk(f.Log)
	records := f.ReadRecords()
	storetest.AssertEqual(t, storetest.SummarizeRecords(records[len(records)-2:]), "running:success damage")
	storetest.AssertContains(t, f.VerifyLog().Break.Message, fmt.Sprint(s.Lost, " records"))
}

func TestLowDiskLogsAWarning(t *testing.T) {
	f := storetest.OpenFixture(t, "low-disk: 1EiB")
	storetest.AssertEqual(t, f.Log.Status().LowDisk, true)
	storetest.WaitUntil(t, "there is a warning", func() bool { return strings.Contains(f.Messages.String(), "nearly full") })
	storetest.AssertEqual(t, storetest.OpenFixture(t, "low-disk: 1").Log.Status().LowDisk, false)
}

func TestSegmentsRotateBySizeAndByDay(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 1KiB")
	f.CallTools("a", "b")
	f.Log.RunMaintenance()
	f.CallTools("c")
	f.Log.RunMaintenance()
	storetest.AssertEqual(t, fmt.Sprint(f.ListSegments()), "[1 3]")
	f.Log.SetSegmentTime(time.Now().Add(-25 * time.Hour))
	f.Log.RunMaintenance()
	storetest.AssertEqual(t, fmt.Sprint(f.ListSegments()), "[1 3 4]")
	storetest.AssertNoError(t, f.Log.Close())
	f.Open().CallTools("d")
	f.AssertRecords("a:success b:success c:success d:success")
}

func TestDeletedLogDirectoryIsRecreatedAndFailsVerification(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.CallTools("a")
	storetest.AssertNoError(t, os.RemoveAll(f.GetLogDir()))
	f.Log.RunMaintenance()
	f.CallTools("b")
	storetest.AssertEqual(t, storetest.SummarizeRecords(f.ReadRecords()), "b:success")
	storetest.AssertEqual(t, f.VerifyLog().Break.Message, "record 1 was removed")
}

func TestRingBufferHoldsTheNewestRecordsAcrossRestarts(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.CallTools(storetest.NewToolNames(store.RingSize + 5)...)
	for range 2 {
		recent, _ := query.ListRecordsAfter(f.Log, 0, 2*store.RingSize, query.Filter{})
		if len(recent) != store.RingSize || recent[0].Tool != "t6" || recent[store.RingSize-1].Tool != "t1005" {
			t.Fatalf("%d records from %s", len(recent), recent[0].Tool)
		}
		storetest.AssertNoError(t, f.Log.Close())
		f.Open()
	}
	records, last := query.ListRecordsAfter(f.Log, 1002, store.RingSize, query.Filter{Tools: []string{"t1002", "t1004"}})
	storetest.AssertEqual(t, storetest.SummarizeRecords(records), "t1004:success")
	storetest.AssertEqual(t, last, 1005)
	records, _ = query.ListRecordsAfter(f.Log, 0, 2, query.Filter{})
	storetest.AssertEqual(t, storetest.SummarizeRecords(records), "t1004:success t1005:success")
}

func TestEventRecordHasActorAndAction(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	storetest.AssertNoError(t, f.Log.RecordEvent(audit.Event{Kind: audit.KindAdmin, Action: "approve", User: storetest.NewDetailedCall(t).User, Detail: "why"}))
	r := f.ReadRecords()[0]
	storetest.AssertEqual(t, fmt.Sprintln(r.Kind, r.Method, r.UserID, r.UserVerified, r.Outcome, r.Detail), "admin approve alice true success why\n")
}

func TestShippingResumesFromTheCheckpointAfterOutageAndCrash(t *testing.T) {
	f, cluster := storetest.OpenWithCluster(t, "segment-size: 64KiB", "")
	f.CallTools("before")
	f.WaitUntilShipped()

	storetest.SetClusterDown(cluster, true)
	f.CallTools(storetest.NewToolNames(export.MaxBatchRecords + 500)...)
	f.Log.RunMaintenance()
	f.ForwardCall(storetest.NewToolCall(t, "open"))
	storetest.WaitUntil(t, "the outage shows", func() bool { return f.Log.Status().LastError != "" })
	if s := f.Log.Status(); s.Lag != export.MaxBatchRecords+500 || s.LagSeconds <= 0 || f.Log.CheckReady() != nil {
		t.Errorf("%+v", s)
	}
	f.Log.SimulateCrash()

	sent := 0
	cluster.UpdateState(func(s *elastictest.State) {
		s.Refuse, s.Item = nil, func(string) string { sent++; return "" }
	})
	f.Open().WaitUntilShipped()
	storetest.AssertEqual(t, len(cluster.State().Documents), export.MaxBatchRecords+502)
	storetest.AssertEqual(t, sent, export.MaxBatchRecords+501) // not the one before the checkpoint
	storetest.AssertEqual(t, f.Log.Status().LastError, "")
}
