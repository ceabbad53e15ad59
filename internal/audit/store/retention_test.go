package store_test

import (
	"testing"

	"mcp-guardian/internal/audit/store/storetest"
)

// fillPrunableSegments writes a segment for each of tools, and rotates the journal so that it refers to none.
func fillPrunableSegments(f *storetest.Fixture, tools ...string) {
	for _, tool := range tools {
		f.CallTools(tool)
		f.Log.ExpireJournal()
		f.Log.RunMaintenance()
	}
}

func TestSegmentsArePrunedOnlyWithRetentionSet(t *testing.T) {
	for settings, expected := range map[string]string{"": "a:success b:success c:success", "retention: 1d": "c:success prune"} {
		f := storetest.OpenFixture(t, "segment-size: 1, "+settings)
		fillPrunableSegments(f, "a", "b", "c")
		f.BackdateSegments(1, 2)
		storetest.AssertNoError(t, f.Log.PruneSegments())
		f.AssertRecords(expected)
		storetest.AssertNoError(t, f.Log.Close())
		f.Open().AssertRecords(expected)
	}
}

func TestOnlyShippedSegmentsArePruned(t *testing.T) {
	f, cluster := storetest.OpenWithCluster(t, "segment-size: 1, retention: 1d", "keep-shipped: 900")
	fillPrunableSegments(f, "a", "b")
	f.WaitUntilShipped()
	storetest.SetClusterDown(cluster, true)
	fillPrunableSegments(f, "c", "d")
	f.BackdateSegments(3, 4)
	storetest.AssertNoError(t, f.Log.PruneSegments())
	f.AssertRecords("b:success c:success d:success prune")
}
