package query_test

import (
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store/storetest"
)

func TestLimitSelectsTheNewestRecordsOfAllLogs(t *testing.T) {
	var paths []string
	for _, userIDs := range []string{"aef", "bcd", "g"} {
		f := storetest.OpenFixture(t, "segment-size: 1")
		for _, userID := range userIDs {
			commitRecords(t, f, audit.Record{UserID: string(userID), Timestamp: getFixtureTime(int(userID))})
			f.Log.RunMaintenance()
		}
		paths = append(paths, f.DataDir)
	}
	const all = "abcdefg"
	for limit := 1; limit <= len(all)+1; limit++ {
		var actual strings.Builder
		searcher := query.Searcher{Limit: limit}
		for r, err := range searcher.SearchRecords(paths...) {
			storetest.AssertNoError(t, err)
			actual.WriteString(r.UserID)
		}
		storetest.AssertEqual(t, actual.String(), all[max(0, len(all)-limit):])
		storetest.AssertEqual(t, searcher.IsTruncated, limit < len(all))
	}
}
