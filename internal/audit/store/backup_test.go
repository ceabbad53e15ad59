package store_test

import (
	"context"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
)

func TestBackupDuringCallsHasTheCaptureOfEachRecord(t *testing.T) {
	const maxCallCount = 2000
	identity, err := age.GenerateHybridIdentity()
	storetest.AssertNoError(t, err)
	f := storetest.OpenFixture(t, "capture: full, capture-recipients: "+identity.Recipient().String())
	f.CallTools("before")
	destination := filepath.Join(t.TempDir(), "backup")
	backupCtx, finishBackup := context.WithCancel(t.Context())
	go func() {
		defer finishBackup()
		err = store.BackUpDataDir(f.DataDir, destination)
	}()
	for i := 0; i < maxCallCount && backupCtx.Err() == nil; i++ {
		f.CallTools("during")
	}
	<-backupCtx.Done()
	storetest.AssertNoError(t, err)

	captureCount := 0
	for r, err := range query.SearchRecords(query.Filter{}, destination) {
		storetest.AssertNoError(t, err)
		if r.ParamsCapture != "" {
			_, err = capture.Read(store.ResolveLogDir(destination), r.ID, capture.Params, r.ParamsCapture, []age.Identity{identity})
			storetest.AssertNoError(t, err)
			captureCount++
		}
	}
	if captureCount == 0 {
		t.Error("the backup has no record with a capture")
	}
}
