package store_test

import (
	"bytes"
	"log/slog"
	"testing"

	"mcp-guardian/internal/audit/export"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
)

func TestLogVerifiesAcrossKeyRotation(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	f.CallTools("old")
	f.ForwardCall(storetest.NewToolCall(t, "open"))
	f.Log.SimulateCrash()
	f.Keys = seal.Keys{"the next " + storetest.Key, storetest.Key}
	f.Open().CallTools("new")
	f.AssertRecords("old:success open:unknown new:success")

	f.Keys = f.Keys[:1]
	storetest.AssertEqual(t, storetest.SummarizeResult(f.VerifyLog()), "key 1 at line 1")
	rest, err := query.VerifyLog(f.Keys, 2, f.DataDir)
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, storetest.SummarizeResult(rest), "intact 2-3")
}

func TestHeadSignedWithAnUntrustedKeyIsReportedAsDamage(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	var third store.Trailer
	f.RewriteFirstSegment(func(lines []string) []string {
		third, _ = store.ParseTrailer(bytes.TrimSpace([]byte(lines[2])))
		return lines[:3]
	})
	untrustedKeys := seal.Keys{"untrusted " + storetest.Key}
	storetest.AssertNoError(t, store.WriteHead(f.GetLogDir(), untrustedKeys, third.Link))

	cfg, logger := f.ParseConfig(), slog.New(slog.DiscardHandler)
	cfg.Keys = []config.Secret{storetest.Key}
	l, err := store.Open(cfg, append(f.Keys, untrustedKeys...), logger, export.NewShipperFactory(cfg.Audit, nil, logger))
	storetest.AssertNoError(t, err)
	storetest.AssertNoError(t, l.Close())
	storetest.AssertEqual(t, storetest.SummarizeResult(f.VerifyLog()), "damage 4 at line 4")
}
