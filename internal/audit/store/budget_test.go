package store_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
)

func newUserCall(t testing.TB, user, tool string) *chain.Call {
	call := storetest.NewToolCall(t, tool)
	call.User = &chain.User{Key: user, ID: user, Issuer: "https://login.example.com"}
	return call
}

// countCallsByUser returns the number of calls that have a record or are counted in a summary.
func countCallsByUser(records []*audit.Record) map[string]int {
	counts := map[string]int{}
	for _, record := range records {
		if record.Kind == audit.KindCall || record.Kind == audit.KindSummary {
			counts[record.UserID] += max(record.Count, 1)
		}
	}
	return counts
}

// For any sequence of refusals, flushes and crashes after a flush, each refusal is recorded or counted once.
func TestEveryRefusalIsRecordedOrCountedOnce(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		f := storetest.OpenFixture(t, "refusal-budget: 2KiB")
		defer func() { f.Log.SimulateCrash() }()
		expected := map[string]int{}
		for index, step := range rapid.SliceOfN(rapid.IntRange(0, 19), 1, 40).Draw(rt, "steps") {
			switch step {
			case 0:
				f.Log.RunMaintenance()
				f.Log.SimulateCrash()
				f.Open()
			case 1:
				f.Log.ExpireJournal()
				f.Log.RunMaintenance()
			case 2:
				f.Log.FlushSummaries()
			default:
				call := newUserCall(t, fmt.Sprint("user", step%2), fmt.Sprint("tool", index%3))
				if step%3 == 0 { // journalled, and then not sent
					storetest.AssertNoError(t, f.Stage.Request(t.Context(), call))
				}
				storetest.AssertNoError(t, f.FinishCall(call, chain.Failed))
				expected[call.User.ID]++
			}
		}
		storetest.AssertNoError(t, f.Log.Close())
		if actual := countCallsByUser(f.ReadRecords()); fmt.Sprint(actual) != fmt.Sprint(expected) || f.VerifyLog().Break != nil {
			rt.Fatalf("counted %v, expected %v, break %+v", actual, expected, f.VerifyLog().Break)
		}
	})
}

func TestTheNumberOfOpenSummariesIsBounded(t *testing.T) {
	f := storetest.OpenFixture(t, "refusal-budget: 1")
	for index := range 100 {
		storetest.AssertNoError(t, f.FinishCall(newUserCall(t, "alice", fmt.Sprint("tool", index)), chain.Denied))
	}
	storetest.AssertEqual(t, f.Log.CountOpenSummaries(), store.MaxUserSummaries+1)
	for index := range store.MaxSummaries + 100 {
		storetest.AssertNoError(t, f.FinishCall(newUserCall(t, fmt.Sprint("user", index), "tool"), chain.Denied))
	}
	storetest.AssertEqual(t, f.Log.CountOpenSummaries(), store.MaxSummaries+1)
	storetest.AssertNoError(t, f.Log.Close())
	counts := countCallsByUser(f.ReadRecords())
	storetest.AssertEqual(t, counts["alice"], 100)
	storetest.AssertEqual(t, counts[""], 100+store.MaxUserSummaries+1)
}

func TestRefusalsPastTheBufferBoundAreCountedInSummaries(t *testing.T) {
	const userCount = 300
	f := storetest.OpenFixture(t, "")
	running := f.ForwardCall(storetest.NewToolCall(t, "running"))
	restoreDisk := f.Log.InjectDiskFailure(t)
	for index := range userCount {
		call := newUserCall(t, fmt.Sprint("user", index), "denied")
		call.Scan.Params = strings.Repeat("x", audit.MaxParamsBytes)
		storetest.AssertNoError(t, f.FinishCall(call, chain.Denied))
	}
	_ = f.FinishCall(running, chain.Succeeded)
	if status := f.Log.Status(); status.Lost > 0 || status.Summarized == 0 || status.Buffered+int(status.Summarized) != userCount+1 {
		t.Fatalf("%+v", status)
	}
	restoreDisk(f.Log)
	storetest.AssertNoError(t, f.Log.Close())
	storetest.AssertEqual(t, len(countCallsByUser(f.ReadRecords())), userCount+1)
	storetest.AssertEqual(t, f.VerifyLog().Break, nil)
}

func TestShrinkBufferSummarizesTheUserWithMostBytesFirst(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	restoreDisk := f.Log.InjectDiskFailure(t)
	for range 100 {
		storetest.AssertNoError(t, f.FinishCall(newUserCall(t, "heavy", "retry"), chain.Denied))
	}
	storetest.AssertNoError(t, f.FinishCall(newUserCall(t, "light", "once"), chain.Denied))
	bufferedBytes := f.Log.ShrinkBuffer(10 << 10)
	if bufferedBytes > 10<<10 {
		t.Fatalf("%d bytes are still buffered", bufferedBytes)
	}
	restoreDisk(f.Log)
	storetest.AssertNoError(t, f.Log.Close())
	storetest.AssertEqual(t, fmt.Sprint(countCallsByUser(f.ReadRecords())), "map[heavy:100 light:1]")
	storetest.AssertContains(t, storetest.SummarizeRecords(f.ReadRecords()), "once:denied summary")
}
