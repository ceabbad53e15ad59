package console

import (
	"reflect"
	"strconv"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
)

func newDeniedCall(rule string) *chain.Call {
	return &chain.Call{Outcome: chain.Denied, Refusal: chain.NewDenial(rule, "no")}
}

func sumSteps(h ActivityHistory) (total CallCounts) {
	for _, step := range h.Steps {
		total = CallCounts{total.Calls + step.Calls, total.Denied + step.Denied, total.Findings + step.Findings}
	}
	return total
}

func TestWindowExcludesOlderCalls(t *testing.T) {
	var a Activity
	now := time.Date(2027, 1, 2, 12, 0, 5, 0, time.UTC)
	for _, age := range []time.Duration{24 * time.Hour, 2 * time.Hour, 15 * time.Minute, 10 * time.Second} {
		a.countCall(newDeniedCall("old"), now.Add(-age))
	}
	a.countCall(&chain.Call{Scan: chain.ScanResult{
		Request: []chain.Finding{{Detector: "email", Count: 1}},
		Reply:   []chain.Finding{{Detector: "card", Count: 2}, {Detector: "email", Count: 3}},
	}}, now)
	for name, expected := range map[string]CallCounts{"15m": {2, 1, 6}, "1h": {3, 2, 6}, "24h": {4, 3, 6}} {
		h, _ := a.getHistory(name, now)
		if sumSteps(h) != expected || h.Steps[len(h.Steps)-1] != (CallCounts{1, 0, 6}) {
			t.Errorf("%s: got %v, expected %v in all", name, h.Steps, expected)
		}
		if !reflect.DeepEqual(h.Detectors, []RankEntry{{"email", 4}, {"card", 2}}) || !reflect.DeepEqual(h.Rules, []RankEntry{{"old", expected.Denied}}) {
			t.Errorf("%s: ranked %v and %v", name, h.Detectors, h.Rules)
		}
		if end := h.Start.Add(time.Duration(h.StepSeconds) * time.Second * time.Duration(len(h.Steps)-1)); !end.Equal(now.Truncate(time.Minute)) {
			t.Errorf("%s: the last step starts at %v", name, end)
		}
	}
	if h, _ := a.getHistory("24h", now.Add(48*time.Hour)); sumSteps(h) != (CallCounts{}) {
		t.Errorf("two days later there are still %v", sumSteps(h))
	}
}

func TestASlowCallCountsInTheStepOfItsStart(t *testing.T) {
	var a Activity
	now := time.Now()
	for _, age := range []time.Duration{0, time.Minute, 15 * time.Minute} { // the last shares a ring index with the first
		_ = a.Finish(&chain.Call{Started: now.Add(-age)})
	}
	h, _ := a.getHistory("15m", now)
	if h.Steps[59].Calls != 1 || h.Steps[55].Calls != 1 || sumSteps(h).Calls != 2 {
		t.Errorf("got %v", h.Steps)
	}
}

func TestNamesOverTheLimitCountAsOther(t *testing.T) {
	var a Activity
	now := time.Now()
	for i := range maxNames + 7 {
		a.countCall(newDeniedCall(strconv.Itoa(i)), now)
	}
	if h, _ := a.getHistory("1h", now); len(h.Rules) != maxNames+1 || h.Rules[0] != (RankEntry{otherName, 7}) {
		t.Errorf("%d rules, led by %v", len(h.Rules), h.Rules[0])
	}
}

func TestAControlNotificationCountsOnlyIfRefused(t *testing.T) {
	var a Activity
	passed, refused := &chain.Call{}, newDeniedCall("rule")
	passed.Message = &jsonrpc.Message{Kind: jsonrpc.Notification}
	refused.Message = passed.Message
	passed.Method, passed.Started, refused.Started = "notifications/initialized", time.Now(), time.Now()
	_, _ = a.Finish(passed), a.Finish(refused)
	if h, _ := a.getHistory("15m", time.Now()); sumSteps(h) != (CallCounts{1, 1, 0}) {
		t.Errorf("got %v", sumSteps(h))
	}
}

func BenchmarkActivity(b *testing.B) {
	var a Activity
	call := &chain.Call{Scan: chain.ScanResult{Reply: []chain.Finding{{Detector: "email", Count: 1}}}}
	for b.Loop() {
		_ = a.Finish(call)
	}
}
