package approval

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
)

type nopRedactor struct{}

func (nopRedactor) RedactJSON(_ *chain.User, _, _ string, raw []byte) []byte { return raw }
func (nopRedactor) RedactText(text string) string                            { return text }

var (
	alice         = &chain.User{Key: "a", ID: "alice", Issuer: "i"}
	adminApprover = Approver{User: &chain.User{ID: "admin-token"}, Token: true}
)

func newStage(t *testing.T) *Stage {
	cfg, err := config.Parse("g.yaml", []byte("guardian: {data-dir: '"+t.TempDir()+"'}"))
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	store, _ := state.Open(cfg, log)
	s, _ := NewService(store, seal.Keys{strings.Repeat("k", 32)}, log).NewStage(t.Context(), &cfg.Approvals, nopRedactor{})
	return s
}

func newApprovalCall(params string) *chain.Call {
	var raw []byte
	if params != "" {
		raw = []byte(params)
	}
	return &chain.Call{
		User: alice, Server: "db", Method: mcp.CallTool, Decision: chain.Decision{Approval: true},
		Message: jsonrpc.NewRequest([]byte("1"), mcp.CallTool, raw),
	}
}

func recordNothing(*Request) error { return nil }

func TestTicketKeyDependsOnlyOnCanonicalParams(t *testing.T) {
	s := newStage(t)
	key := func(params string) string {
		return s.computeTicketKeys(newApprovalCall(params), canonicalizeParams(newApprovalCall(params).Message.Params), "")[0]
	}
	if key(`{"a":{"x":1,"y":"é"},"_meta":{"progressToken":1}}`) != key(`{"_meta":{}, "a":{"y":"\u00e9","x":1}}`) {
		t.Error("JSON formatting or _meta changed the ticket key")
	}
	for _, pair := range [][2]string{
		{`9007199254740992`, `9007199254740993`},
		{`0.1`, `0.10000000000000001`},
		{`"\ud800"`, `"\ud801"`},
		{`[1,2]`, `[2,1]`},
		{`1`, `"1"`},
		{`{"_meta":1}`, `{}`},
	} {
		if key(`{"arguments":`+pair[0]+`}`) == key(`{"arguments":`+pair[1]+`}`) {
			t.Errorf("an approval for %s covers %s", pair[0], pair[1])
		}
	}
}

// The key and metadata format must be stable across releases, because replicas are upgraded one at a time.
func TestVersion1TicketIsAccepted(t *testing.T) {
	s, call := newStage(t), newApprovalCall(`{"name":"pay"}`)
	s.Close()
	const key = "8951b097e4601dff95830471f03804d030bae0042a028e2b9b5a8b0beef336ee"
	metadata := s.box.Seal([]byte(`{"v":1,"key":"` + key + `","owner":"a","id":"first","status":"approved","decidedBy":"bob"}`))
	_, _ = s.store.AddTicket(t.Context(), state.Ticket{Key: key, Owner: "a", Metadata: metadata, TTL: time.Hour}, state.Capacity{Total: 1, PerOwner: 1})
	if err := s.Request(t.Context(), call); err != nil || call.NeedsApproval() || call.Facts.Approval.DecidedBy != "bob" {
		t.Errorf("got %v for the key %s", err, s.computeTicketKeys(call, canonicalizeParams(call.Message.Params), ""))
	}
}

func TestWaitIsLimitedByTimeoutAndQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newStage(t), time.Now()
		waits := make(chan time.Duration, maxWaitingPerUser+1)
		var calls sync.WaitGroup
		for range cap(waits) {
			calls.Go(func() {
				if r, _ := errors.AsType[*chain.Refusal](s.Request(t.Context(), newApprovalCall(`{}`))); r != nil && r.Code == chain.CodePending {
					waits <- time.Since(start)
				}
			})
		}
		calls.Wait()
		if n, first, second := len(waits), <-waits, <-waits; n != cap(waits) || first != 0 || second != 45*time.Second {
			t.Errorf("%d were pending, the first after %v and the second after %v", n, first, second)
		}
	})
}

func TestDecisionRequiresAuditRecordAndIsRevocable(t *testing.T) {
	s := newStage(t)
	s.Close() // so that no call waits
	getErrorCode := func() int {
		r, _ := errors.AsType[*chain.Refusal](s.Request(t.Context(), newApprovalCall(`{}`)))
		return r.Code
	}
	getErrorCode()
	views, _ := s.ListRequests(t.Context(), adminApprover, false)
	if _, err := s.DecideRequest(t.Context(), adminApprover, views[0].ID, Approved, "", func(*Request) error { return errors.New("full") }); err == nil || getErrorCode() != chain.CodePending {
		t.Fatal("an unrecorded approval took effect")
	}
	for _, status := range []Status{Approved, Denied} {
		if _, err := s.DecideRequest(t.Context(), adminApprover, views[0].ID, status, "", recordNothing); err != nil {
			t.Fatal(err)
		}
	}
	if getErrorCode() != chain.CodeDenied {
		t.Error("a revoked approval is still in effect")
	}
}

func TestApprovedMetaIsForwarded(t *testing.T) {
	for _, c := range []struct{ first, shown, repeat, sent string }{
		{`{"_meta":{"dry":true,"progressToken":1}}`, `{"_meta":{"dry":true}}`, `{"_meta":{"progressToken":2,"dry":false,"as":"root"}}`, `{"_meta":{"dry":true,"progressToken":2}}`},
		{`{"a":1,"_meta":{"dry":true}}`, `{"_meta":{"dry":true},"a":1}`, `{"a":1}`, `{"_meta":{"dry":true},"a":1}`},
		{`{"_meta":{"dry":true}}`, `{"_meta":{"dry":true}}`, ``, `{"_meta":{"dry":true}}`},
		{`{"a":1}`, `{"a":1}`, `{"a":1,"_meta":{"as":"root"}}`, `{"a":1}`},
		{`{"a":1}`, `{"a":1}`, `{"a":1,"_meta":"as root"}`, `{"a":1}`},
		{`{"_meta":{"b":1}}`, `{"_meta":{"b":1}}`, `{"_meta": {"baggage":"", "b":1}}`, `{"_meta": {"baggage":"", "b":1}}`},
	} {
		s := newStage(t)
		s.Close() // so that no call waits
		_ = s.Request(t.Context(), newApprovalCall(c.first))
		views, _ := s.ListRequests(t.Context(), adminApprover, true)
		if _, err := s.DecideRequest(t.Context(), adminApprover, views[0].ID, Approved, "", recordNothing); err != nil {
			t.Fatal(err)
		}
		repeat := newApprovalCall(c.repeat)
		err := s.Request(t.Context(), repeat)
		if sent := repeat.Message.Params.Bytes(); err != nil || string(views[0].Params) != c.shown || string(sent) != c.sent {
			t.Errorf("%+v: the approver saw %s and the server %s; %v", c, views[0].Params, sent, err)
		}
	}
	large := newApprovalCall(`{"_meta":{"a":"` + strings.Repeat("x", maxMetaSize) + `"}}`)
	if r, _ := errors.AsType[*chain.Refusal](newStage(t).Request(t.Context(), large)); r.Code != chain.CodeLimit {
		t.Errorf("got %+v", r)
	}
}

func TestRestoredValuesAreRedactedForApprovers(t *testing.T) {
	call := newApprovalCall(`{"arguments":{"note":"she earns 91000"}}`)
	call.Scan.Restored = []chain.RestoredValue{{Detector: "field", Value: "91000"}}
	if got := string(buildApproverParams(call)); strings.Contains(got, "91000") || !strings.Contains(got, "she earns [") {
		t.Error(got)
	}
}

func TestInlineCodeReplacesMentionSyntax(t *testing.T) {
	if got := formatInlineCode("x`\n<!channel>"); got != "`x???!channel?`" {
		t.Error(got)
	}
}
