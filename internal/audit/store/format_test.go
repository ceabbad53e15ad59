package store_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/seal"
)

// The files in testdata/v1 were written by the first release. They never change.
func TestFormat1OpensWithAllRecords(t *testing.T) {
	var stdout storetest.LockedBuffer
	f := storetest.NewFixture(t, "stdout: true")
	f.Stdout = &stdout
	storetest.AssertNoError(t, os.CopyFS(f.DataDir, os.DirFS("testdata/v1")))
	f.AssertRecords("query_db:success drop:denied reload")
	first := f.ReadRecords()[0]
	if first.UserID != "alice" || first.ReplyFindings[0] != (audit.Finding{Detector: "email", Count: 2}) || string(first.Replay) != `{"keywords":[]}` {
		t.Errorf("the first record reads as %+v", first)
	}

	f.Open().CallTools("new")
	storetest.AssertNoError(t, f.Log.Close())
	f.AssertRecords("query_db:success drop:denied reload slow:unknown new:success")
	storetest.AssertEqual(t, strings.Count(stdout.String(), "\n"), 3) // the checkpoint is at 2
}

func TestEncodingMatchesFormat1(t *testing.T) {
	signer := store.NewSigner(seal.Keys{storetest.Key}, store.PurposeRecord)
	var prev *store.Digest
	for r, err := range query.SearchRecords(query.Filter{}, "testdata/v1") {
		storetest.AssertNoError(t, err)
		var line []byte
		line, prev = store.SignBody(signer, r.AppendBody(nil), r.Seq, prev)
		storetest.AssertEqual(t, string(line), string(r.Line)+"\n")
	}
}

func TestOpenRejectsALaterFormatVersion(t *testing.T) {
	for _, file := range []string{"head.json", "stdout-checkpoint.json", "journal-x.ndjson"} {
		f := storetest.OpenFixture(t, "stdout: true")
		storetest.AssertNoError(t, f.Log.Close())
		storetest.AssertNoError(t, os.WriteFile(f.GetLogDir()+"/state/"+file, []byte(`{"version":2}`+"\n"), 0o600))
		if _, err := f.TryOpen(); !audit.IsUnsupportedVersion(err) || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func FuzzVerifyLine(f *testing.F) {
	signer := store.NewSigner(seal.Keys{storetest.Key}, store.PurposeRecord)
	record := audit.Record{ID: "id", UserID: "alice"}
	signed, _ := store.SignBody(signer, record.AppendBody(nil), 7, nil)
	signed = bytes.TrimSpace(signed)
	f.Add(signed)
	f.Add(signed[bytes.Index(signed, []byte(`,"seq":`))-1:])
	f.Fuzz(func(t *testing.T, line []byte) {
		if _, err := signer.VerifyLine(line); (err == nil) != bytes.Equal(line, signed) {
			t.Fatalf("VerifyLine returned %v", err)
		}
	})
}
