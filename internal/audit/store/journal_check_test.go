package store_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/config"
)

// Truncation at a page boundary past the last flush is what a killed write leaves, and is a repair.
func TestAnyTruncatedOrZeroedJournalIsReported(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		f := storetest.OpenFixture(t, "")
		defer func() { f.Log.SimulateCrash() }()
		for _, tool := range storetest.NewToolNames(rapid.IntRange(0, 12).Draw(rt, "calls")) {
			f.ForwardCall(storetest.NewToolCall(t, tool))
		}
		isFlushed := rapid.Bool().Draw(rt, "flushed")
		if isFlushed {
			f.Log.RunMaintenance()
		}
		f.Log.SimulateCrash()
		path := f.Log.GetJournalFile()
		data, err := os.ReadFile(path)
		storetest.AssertNoError(t, err)
		offset, expected := rapid.IntRange(0, len(data)-1).Draw(rt, "offset"), "damage"
		if rapid.Bool().Draw(rt, "zeroed") {
			clear(data[offset:])
		} else {
			data = data[:offset]
			if !isFlushed && offset > 0 && offset%store.MinPageSize == 0 {
				expected = "repair"
			}
		}
		storetest.AssertNoError(t, os.WriteFile(path, data, 0o600))
		if actual := storetest.SummarizeRecords(f.Open().ReadRecords()); !strings.HasPrefix(actual, expected) {
			rt.Fatalf("records %q, expected %s first", actual, expected)
		}
	})
}

func TestTruncationAtAPageBoundaryIsDamageOnlyBeforeTheLastFlush(t *testing.T) {
	for isFlushed, expected := range map[bool]audit.Kind{true: audit.KindDamage, false: audit.KindRepair} {
		f := storetest.OpenFixture(t, "")
		for _, tool := range storetest.NewToolNames(20) {
			f.ForwardCall(storetest.NewToolCall(t, tool))
		}
		if isFlushed {
			f.Log.RunMaintenance()
		}
		f.Log.SimulateCrash()
		storetest.AssertNoError(t, os.Truncate(f.Log.GetJournalFile(), store.MinPageSize))
		storetest.AssertEqual(t, f.Open().ReadRecords()[0].Kind, expected)
	}
}

func TestAJournalIsNotRequiredAfterACleanShutdown(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	storetest.AssertNoError(t, os.Remove(f.Log.GetJournalFile()))
	storetest.AssertEqual(t, storetest.SummarizeResult(f.Open().VerifyLog()), "intact 1-5")
}

func TestAHeadThatNamesAReplacedJournalIsNotDamage(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.CallTools("first")
	f.Log.RunMaintenance()
	earlierHead, err := os.ReadFile(store.GetHeadPath(f.GetLogDir()))
	storetest.AssertNoError(t, err)
	f.Log.ExpireJournal()
	f.Log.RunMaintenance()
	f.Log.SimulateCrash()
	storetest.AssertNoError(t, os.WriteFile(store.GetHeadPath(f.GetLogDir()), earlierHead, 0o600))
	f.Open().AssertRecords("first:success")
}

func TestRecordDamageIsDurableAndReported(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	storetest.AssertNoError(t, f.Log.RecordDamage("labels", "the file is missing"))
	storetest.AssertEqual(t, f.Log.GetSyncedPosition().Seq, 1)
	storetest.AssertEqual(t, f.VerifyLog().Break.Message, "record 1 says: the file is missing")
}

func TestTheForecastExtrapolatesTheLogsGrowth(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	info, err := os.Stat(store.Segment(1).Path(f.GetLogDir()))
	storetest.AssertNoError(t, err)
	twoDaysLater := f.ReadRecords()[0].Timestamp.Add(48 * time.Hour)
	forecast, err := store.ForecastDiskAt(f.GetLogDir(), f.ParseConfig().Audit, twoDaysLater)
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, forecast.BytesPerDay, uint64(info.Size()/2))
	storetest.AssertEqual(t, forecast.DaysLeft, forecast.FreeBytes/forecast.BytesPerDay)
	storetest.AssertEqual(t, fmt.Sprint(store.ForecastDiskAt(f.GetLogDir(), config.Audit{Retention: time.Hour}, twoDaysLater)), "<nil> <nil>")
	storetest.AssertEqual(t, fmt.Sprint(store.ForecastDiskAt(f.GetLogDir(), f.ParseConfig().Audit, twoDaysLater.Add(store.ForecastWindow))), "<nil> <nil>")
}
