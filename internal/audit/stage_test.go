package audit_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
)

func TestRecordContainsTheFieldsOfItsCall(t *testing.T) {
	f, call := storetest.OpenFixture(t, ""), storetest.NewDetailedCall(t)
	call.Started, call.Scan.Params, call.Scan.Result = time.Date(2020, 1, 2, 3, 48, 28, 120e6, time.UTC), "{params}", "{result}"
	storetest.AssertNoError(t, f.FinishCall(f.ForwardCall(call), chain.Succeeded))
	r := f.ReadRecords()[0]
	if r.DurationMs < time.Since(call.Started).Milliseconds()-60_000 {
		t.Errorf("the duration is %d", r.DurationMs)
	}
	r.ID, r.DurationMs = "id", 42
	storetest.AssertEqual(t, string(r.AppendBody(nil)), `{"version":1,"id":"id","timestamp":"2020-01-02T03:48:28.120Z","kind":"call",`+
		`"traceId":"4bf92f3577b34da6a3ce929d0e0e4736","sessionId":"session-001","userId":"alice","serverId":"db","method":"tools/call",`+
		`"tool":"query_db","outcome":"success","paramsSummary":"{params}","resultSummary":"{result}","policyBlocked":false,"policyRule":null,`+
		`"dlpRedacted":true,"durationMs":42,"forwarded":true,"userVerified":true,"issuer":"https://login.example.com","subject":"u-1",`+
		`"clientId":"ide","roles":["analyst"],"clientAddress":"127.0.0.1","protocolVersion":"2025-11-25","replica":"one",`+
		`"spanId":"00f067aa0ba902b7","policyRevision":"3f9a12c4d5e6","replay":{"keywords":[]},"replySize":1024,`+
		`"replyFindings":[{"detector":"email","count":2}]`)
}

func TestControlNotificationsAndResponsesAreRecordedOnlyIfRefused(t *testing.T) {
	for _, c := range []struct {
		message           string
		refused, recorded bool
	}{
		{`{"id":1,"method":"ping"}`, false, true},
		{`{"method":"notifications/initialized"}`, false, false},
		{`{"method":"notifications/initialized"}`, true, true},
		{`{"method":"notifications/vendor"}`, false, true},
		{`{"method":"tools/call","params":{"name":"x"}}`, false, true},
		{`{"id":1,"result":{}}`, false, false},
		{`{"id":1,"result":{}}`, true, true},
	} {
		f, call := storetest.OpenFixture(t, ""), storetest.NewCall(t, c.message)
		if c.refused {
			call.Refusal = chain.NewDenial("rule", "no")
		} else {
			f.ForwardCall(call)
		}
		storetest.AssertNoError(t, f.FinishCall(call, chain.Succeeded))
		if actual := len(f.ReadRecords()) == 1; actual != c.recorded {
			t.Errorf("%+v: recorded is %v", c, actual)
		}
	}
}

func TestACallWithoutAMessageIsRecorded(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	storetest.AssertNoError(t, f.FinishCall(&chain.Call{User: chain.NewAnonymousUser(), Server: "\xff\n"}, chain.Succeeded))
	storetest.AssertEqual(t, f.ReadRecords()[0].ServerID, "\uFFFD\n")
}

func TestAClaimedUserIsMarkedAndNeverReplacesAVerifiedOne(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	for _, call := range []*chain.Call{storetest.NewToolCall(t, "x"), storetest.NewDetailedCall(t)} {
		call.ClaimedUserID = "mallory"
		storetest.AssertNoError(t, f.FinishCall(call, chain.Denied))
	}
	r := f.ReadRecords()
	if r[0].UserID != "mallory" || r[0].UserVerified || r[1].UserID != "alice" || !r[1].UserVerified {
		t.Errorf("%s\n%s", r[0].Line, r[1].Line)
	}
}

func TestCaptureSettingOmitsSummaries(t *testing.T) {
	for _, c := range []struct {
		settings, server string
		refused          bool
		expected         string
	}{
		{"", "db", false, "PR"},
		{"", "db", true, "PR"},
		{"", "arguments", false, "P"},
		{"", "results", false, "R"},
		{"", "results", true, ""},
		{"", "none", false, ""},
		{"capture: none", "db", false, ""},
		{"capture: none", "mistyped", true, ""},
		{"capture: none", "arguments", false, "P"},
	} {
		f, call := storetest.OpenFixture(t, c.settings), storetest.NewToolCall(t, "x")
		call.Server, call.Scan.Params, call.Scan.Result = c.server, "P", "R"
		if c.refused {
			call.Refusal = chain.NewDenial("rule", "no")
		}
		storetest.AssertNoError(t, f.FinishCall(call, chain.Errored))
		if r := f.ReadRecords()[0]; r.ParamsSummary+r.ResultSummary != c.expected || r.ParamsTruncated != (r.ParamsSummary == "") {
			t.Errorf("%+v: %s", c, r.Line)
		}
	}
}

func TestAuthenticationErrorIsRecordedWithoutCapture(t *testing.T) {
	f := storetest.OpenFixture(t, "capture: none")
	storetest.AssertNoError(t, f.FinishCall(&chain.Call{User: chain.NewAnonymousUser(), Refusal: &chain.Refusal{Message: "expired"}}, chain.Unauthenticated))
	storetest.AssertEqual(t, f.ReadRecords()[0].Detail, "expired")
}

func TestInvalidReplayMetadataIsOmitted(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	for _, replay := range []string{`{"a":`, "{\n}", `{"a":1,"a":2}`, "\"\xff\"", `"` + strings.Repeat("x", audit.MaxReplayBytes) + `"`} {
		call := storetest.NewToolCall(t, "x")
		call.Decision.Replay = replay
		storetest.AssertNoError(t, f.FinishCall(call, chain.Denied))
	}
	for _, r := range f.ReadRecords() {
		if r.Replay != nil || !r.FieldsTruncated {
			t.Errorf("%s", r.Line)
		}
	}
}

func BenchmarkRecordCall(b *testing.B) {
	for _, callers := range []int{1, 32} {
		b.Run(fmt.Sprint(callers, "-at-once"), func(b *testing.B) {
			f := storetest.OpenFixture(b, "")
			b.ReportAllocs()
			b.SetParallelism(callers)
			b.ResetTimer()
			b.RunParallel(func(next *testing.PB) {
				call := storetest.NewDetailedCall(b)
				before, after := chain.ScanResult{Params: call.Scan.Params}, call.Scan
				for call.Outcome = chain.Succeeded; next.Next(); {
					call.Scan = before
					err := f.Stage.Request(b.Context(), call)
					if call.Scan = after; err != nil || f.Stage.Finish(call) != nil {
						b.Error(f.Log.CheckReady())
					}
				}
			})
		})
	}
}
